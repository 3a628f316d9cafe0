"""Package exports that are imported at first use, so that nobody pays for what they skip.

A package names each export three times: in its imports under `if TYPE_CHECKING`, for type checkers
and editors; in the table that it gives to `lazy_exports`, for a running program; and in `__all__`.
tests/model/test_lazy_exports.py checks that the three lists agree.
"""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and `__dir__` of a package, as PEP 562 describes them.

    Args:
        package: The package's `__name__`.
        homes: For each exported name, the module that defines it, relative to the package.
    """
    module = sys.modules[package]

    def import_name(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], package), name)
        setattr(module, name, value)  # From now on, Python finds it without asking here.
        return value

    def list_names() -> list[str]:
        return sorted({*homes, *vars(module)})

    return import_name, list_names
