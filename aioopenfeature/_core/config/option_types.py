"""Turning text into the paths, numbers and booleans that a plugin's annotations ask for.

TOML has no type for a path, and an environment variable can hold only text.
"""

import ast
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import attrs
import msgspec

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._core.config.entry_points import parameters_of

_PATH_TYPES = {"Path", "PathLike"}
_TEXT_TYPES = {"str", "Any", "object"}
#: A scheme has two letters or more, so that `C://` is a path.
_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
_CONTROL_CHARACTER = re.compile(r"[\0-\x1f]")


def _read_bool(text: str) -> bool:
    return msgspec.convert(text.strip(), bool, strict=False)


#: For each type, in the order to try them: how errors describe it, and how to read it. `int` and
#: `float` take what variables often hold and JSON forbids, such as "007", ".5" and "8\n".
_READERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "int": ("a whole number", int),
    "float": ("a number", float),
    "bool": ("true or false", _read_bool),
}


@attrs.frozen
class _Accepted:
    """What an annotation mentions, at any depth."""

    #: The names of its types. For `list[Path] | None`, they include "list" and "Path".
    types: frozenset[str] = frozenset()
    #: The strings of its `Literal`s.
    words: frozenset[str] = frozenset()


def typed_options(
    factory: Callable[..., Any], options: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Convert the options that are meant for `factory`. Relative paths begin at `folder`."""
    typed = dict(options)
    for name, parameter in (parameters_of(factory) or {}).items():
        if name in typed:
            typed[name] = _convert(name, typed[name], _accepted_by(parameter.annotation), folder)
    return typed


def as_number(name: str, value: object, kind: type[int] | type[float]) -> object:
    """Read a number from text. Any other value is left for the caller to check."""
    if not isinstance(value, str):
        return value
    return _scalar(name, value, _accepted_by(kind))


def _convert(name: str, value: object, accepted: _Accepted, folder: Path) -> object:
    if isinstance(value, list):
        return [_convert(name, item, accepted, folder) for item in value]
    if not isinstance(value, str):
        return value
    if accepted.types & _PATH_TYPES:
        return _path_or_url(name, value, folder)
    return _scalar(name, value, accepted)


def _path_or_url(name: str, text: str, folder: Path) -> Path | str:
    if _URL.match(text):
        return text
    check_text(name, text)
    if _CONTROL_CHARACTER.search(text):  # In double quotes, "C:\temp" has a tab in it.
        raise ValueError(f"{name} has a control character: put backslashes in 'single quotes'")
    path = folder / os.path.expanduser(text)
    # An exporter's default name comes from its path, so `a/../b` must be spelt as `b` is. But if
    # `a` is a link, those two are different places.
    shortened = Path(os.path.normpath(path))
    return shortened if os.path.realpath(shortened) == os.path.realpath(path) else path


def _scalar(name: str, text: str, accepted: _Accepted) -> object:
    if accepted.types & _TEXT_TYPES or text in accepted.words:
        return text
    wanted = None
    for type_name, (description, read) in _READERS.items():
        if type_name in accepted.types:
            try:
                return read(text)
            except (ValueError, msgspec.ValidationError):
                wanted = description
    if wanted is None:
        return text
    choices = " or ".join([wanted, *map(repr, sorted(accepted.words))])
    raise ValueError(f"{name} must be {choices}")


def _accepted_by(annotation: Any) -> _Accepted:
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        return _accepted_by_text(annotation)
    if type(annotation).__name__ == "TypeAliasType":  # Python 3.11 lacks the class.
        return _accepted_by(annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        words = frozenset(one for one in arguments if isinstance(one, str))
        types = frozenset(type(one).__name__ for one in arguments if one not in words)
        return _Accepted(types, words)
    own = _Accepted(frozenset([getattr(origin or annotation, "__name__", "")]))
    return _union([own, *map(_accepted_by, arguments)])


def _accepted_by_text(annotation: str) -> _Accepted:
    """Read an annotation that could not be evaluated, as one of a name under `TYPE_CHECKING`."""
    try:
        tree = ast.parse(annotation.strip(), mode="eval")
    except (SyntaxError, ValueError):
        return _Accepted()
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            found.append(_Accepted(frozenset([node.id])))
        elif isinstance(node, ast.Attribute):
            found.append(_Accepted(frozenset([node.attr])))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            # It is a word of a `Literal`, or else an annotation in quotes.
            found += [_Accepted(words=frozenset([node.value])), _accepted_by_text(node.value)]
    return _union(found)


def _union(parts: Iterable[_Accepted]) -> _Accepted:
    whole = _Accepted()
    for part in parts:
        whole = _Accepted(whole.types | part.types, whole.words | part.words)
    return whole
