"""What is public in the `aioopenfeature` that is first on the path. As a script, it prints JSON.

griffe reads what only the source shows, such as the attributes that `__init__` sets. The package
is also imported, for what only exists when it runs: the constructors that attrs and msgspec
write, and the bound methods of `aioopenfeature.api`.
"""

import inspect
import json
import pkgutil
import sys
import typing
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import griffe

PACKAGE = "aioopenfeature"
#: The special methods that a caller relies on. Those that every object has are left out.
PROTOCOLS = {
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__call__", "__await__"),
    *("__iter__", "__aiter__", "__len__", "__getitem__", "__setitem__", "__delitem__"),
    "__contains__",
}
#: The SDK builds these and hands them out, so their constructors are private.
BUILT_BY_THE_SDK = {"AsyncClient", "SyncClient"}


def modules(name: str = PACKAGE) -> Iterator[ModuleType]:
    """Yield the package, then each module below it that has no private part in its name."""
    module = import_module(name)
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not found.name.startswith("_"):
            yield from modules(f"{name}.{found.name}")


def exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in sorted(getattr(module, "__all__", ()))}


@cache
def sources() -> griffe.Module:
    root = Path(import_module(PACKAGE).__file__).parents[1]
    return griffe.load(PACKAGE, search_paths=[root], try_relative_path=False)


def source_of(value: Any) -> griffe.Object | None:
    """Return griffe's view of a class or function, if this package's source defines it."""
    package, _, path = f"{value.__module__}.{value.__qualname__}".partition(".")
    try:
        return sources()[path] if package == PACKAGE else None
    except KeyError:
        return None


def is_public(name: str) -> bool:
    return not name.startswith("_") or name in PROTOCOLS


def declared_members(cls: type) -> dict[str, list[griffe.Object]]:
    """Map each public member that our source declares to its declarations, the nearest first."""
    members: dict[str, list[griffe.Object]] = {}
    for source in filter(None, map(source_of, cls.__mro__)):
        for name, member in source.members.items():
            if is_public(name) and not member.is_alias:
                members.setdefault(name, []).append(member)
    return members


def parameters_of(value: Any) -> list[inspect.Parameter]:
    """Return the public parameters, with each key of `**settings: Unpack[...]` as one of them."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # A built-in, such as an exception's constructor, may show none.
        return []
    found = []
    for parameter in parameters:
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            [keys] = typing.get_args(parameter.annotation)
            keyword = parameter.KEYWORD_ONLY
            found += [inspect.Parameter(key, keyword, default=...) for key in keys.__annotations__]
        elif is_public(parameter.name):
            found.append(parameter)
    return found


def _describe(value: Any) -> dict[str, Any]:
    if not (inspect.isclass(value) or (inspect.isroutine(value) and callable(value))):
        return {"kind": "an attribute", "parameters": []}
    kind = "an async function" if inspect.iscoroutinefunction(value) else "a function"
    parameters = [] if value.__name__ in BUILT_BY_THE_SDK else parameters_of(value)
    return {
        "kind": "a class" if inspect.isclass(value) else kind,
        "parameters": [(p.name, p.kind.name, p.default is p.empty) for p in parameters],
    }


def describe_all() -> dict[str, dict[str, Any]]:
    """Map the path of each public module, name and member to its kind and parameters."""
    found = {}
    for module in modules():
        found[module.__name__] = {"kind": "a module", "parameters": []}
        for name, value in exports(module).items():
            path = f"{module.__name__}.{name}"
            found[path] = _describe(value)
            if inspect.isclass(value):
                for member in sorted({*filter(is_public, dir(value)), *declared_members(value)}):
                    found[f"{path}.{member}"] = _describe(getattr(value, member, None))
                if issubclass(value, BaseException):  # `except` clauses rely on the bases.
                    for base in value.__mro__[1:]:
                        if is_public(base.__name__):
                            found[f"{path}'s base {base.__name__}"] = _describe(None)
    return found


if __name__ == "__main__":
    json.dump(describe_all(), sys.stdout)
