"""Package exports that are imported at first use, so that nobody pays for what they skip."""

import ast
import inspect
import sys
from importlib import import_module


def defer_imports(package: str) -> bool:
    """Export the names that `package` imports in its `if` block, and import each at first use.

    The block is the one list of the exports, for type checkers and for `__all__` too::

        if TYPE_CHECKING or not _defer_imports(__name__):
            from aioopenfeature.providers._file.provider import FileProvider as FileProvider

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
    homes = {
        alias.name: "." * line.level + (line.module or "")
        for line in block.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }
    namespace = vars(module)

    def get(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(homes[name], package), name)
        return namespace[name]

    namespace.update(
        __getattr__=get, __dir__=lambda: sorted({*homes, *namespace}), __all__=sorted(homes)
    )
    return True
