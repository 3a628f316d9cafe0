"""Package exports that are imported at first use, so that nobody pays for what they skip."""

import ast
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def defer_imports(package: str) -> bool:
    """Export the names that `package` imports in its `if` block, and import each at first use.

    The block is the one list of the exports, for type checkers and for `__all__` too::

        if TYPE_CHECKING or not _defer_imports(__name__):
            from aioopenfeature.providers._file import FileProvider as FileProvider

    Returns False if the package came without its source, as in a frozen application. The block
    then runs, and imports everything at once.
    """
    # The library `lazy-loader` does this from a stub file, but would be a required dependency.
    module = sys.modules[package]
    try:
        source = inspect.getsource(module)
    except OSError:
        return False
    [block] = [node for node in ast.parse(source).body if isinstance(node, ast.If)]
    modules: dict[str, tuple[str, ...]] = {}
    for line in block.body:
        if isinstance(line, ast.ImportFrom):
            home = "." * line.level + (line.module or "")
            modules[home] = (*modules.get(home, ()), *(alias.name for alias in line.names))
    get, names = lazy_exports(package, modules)
    exported = sorted(name for names in modules.values() for name in names)
    vars(module).update(__getattr__=get, __dir__=names, __all__=exported)
    return True


def lazy_exports(
    package: str, modules: Mapping[str, tuple[str, ...]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for `package`, given the names in each of its modules."""
    homes = {name: module for module, names in modules.items() for name in names}
    namespace = vars(sys.modules[package])

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(homes[name], package), name)
        return namespace[name]

    return get, lambda: sorted({*homes, *namespace})
