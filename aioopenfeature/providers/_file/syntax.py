"""Reading JSON, YAML or TOML as plain data. A fault is a `ValueError` that names its place."""

import json
import re
import tomllib
from typing import Any, NoReturn

import msgspec

from aioopenfeature.providers._engine.fields import Checker, finite
from aioopenfeature.providers._file.hints import hint_at
from aioopenfeature.providers._file.yaml import MAX_DEPTH, TextKeys, parse_yaml

#: Finds where NaN or Infinity stands in JSON, by passing over whatever is quoted.
_TEXT_OR_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)')
_MARKUP = re.compile(r"\s*<[!?a-zA-Z]")
_TOML_START = re.compile(r"""(\s*+#.*+)*+\s*+(\[[-\w."' ]+\]\s|[-\w."']+ *=)""")
#: tomllib's time grows with the square of the parts of a dotted key.
_DEEP_TOML_KEY = re.compile(
    rf"""(?m)(^|[{{,])[ \t\[]*+(([-\w]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}"""
)

_TOML_HINTS = {"`": "remove the Markdown fence", "\r": "end lines with LF or CRLF"}
_JSON_HINTS = {
    **dict.fromkeys("/#", "JSON has no comments; YAML has"),
    **dict.fromkeys("]},", "look for a comma too many"),
    **dict.fromkeys("'\u201c\u201d", "JSON needs straight double quotes"),
    "`": "remove the Markdown fence",
}


def decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line}: not valid {encoding}; save the file as UTF-8") from None
    return text.lstrip("\ufeff")


def parse(text: str, suffix: str, text_keys: TextKeys, checker: Checker) -> Any:
    """Parse as the suffix says, or else as the start suggests.

    The values at the top level, and those under `flags`, may be left packed.
    """
    start = text.lstrip()[:1]
    if not start:
        raise ValueError("the file is empty")
    if _MARKUP.match(text):
        raise ValueError("is an HTML or XML page, such as one for signing in, and not a flag file")
    suffix = suffix.lower()
    if suffix not in (".json", ".toml", ".yaml", ".yml"):
        suffix = ".json" if start == "{" else ".toml" if _TOML_START.match(text) else ".yaml"
    if suffix == ".json":
        return _parse_json(text, checker)
    if suffix == ".toml":
        return _parse_toml(text)
    return parse_yaml(text, text_keys, checker)


def _parse_json(text: str, checker: Checker) -> Any:
    """Only cut the text into its flags. Each is parsed when it is read, if it has changed."""
    document = _members("the top level", text, checker)
    if isinstance(document, dict) and type(flags := document.get("flags")) is msgspec.Raw:
        document["flags"] = _members("flags", str(flags, "utf-8"), checker)
    return document


class _Name:
    """A member's name that equals no other, so that a repeated one is not lost."""

    __slots__ = ("text",)

    def __init__(self, _: type, text: str) -> None:
        self.text = text


def _members(place: str, text: str, checker: Checker) -> Any:
    """Read JSON, leaving an object's values packed."""
    try:
        members = msgspec.json.decode(text, type=dict[_Name, msgspec.Raw], dec_hook=_Name)
    except (ValueError, msgspec.DecodeError):
        # It is no object, it holds half of a surrogate pair, or it is not JSON.
        _check_json(text)
        return checker.unpack(place, msgspec.Raw(text.lstrip()))
    names = [name.text for name in members]
    checker.unique(place, names)
    return dict(zip(names, members.values(), strict=True))


def _check_json(text: str) -> None:
    """Find a fault with Python's own parser, which names its line and column."""

    def refuse_constant(word: str) -> NoReturn:
        start = next(found.start() for found in _TEXT_OR_CONSTANT.finditer(text) if found[1])
        raise json.JSONDecodeError(f"{word} is not a finite number", text, start)

    try:
        # The hook keeps nothing. It is Python code, so the event loop's thread gets its turns.
        json.loads(text, object_pairs_hook=lambda _: None, parse_constant=refuse_constant)
    except json.JSONDecodeError as error:
        problem = error.msg + hint_at(text, error.lineno - 1, error.colno - 1, _JSON_HINTS)
        raise ValueError(f"line {error.lineno}, column {error.colno}: {problem}") from None


def _parse_toml(text: str) -> Any:
    if _DEEP_TOML_KEY.search(text):
        raise ValueError(f"a key is nested past {MAX_DEPTH} levels")
    try:
        return msgspec.to_builtins(tomllib.loads(text, parse_float=finite))  # Dates become text.
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        hint = hint_at(text, int(place[1]) - 1, int(place[2]) - 1, _TOML_HINTS) if place else ""
        raise ValueError(f"{error}{hint}") from None
