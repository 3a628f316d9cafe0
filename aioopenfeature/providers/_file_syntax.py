"""Reading a JSON or YAML file as plain data. A fault is a `ValueError` that names its place."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 16 * 2**20
_MAX_DEPTH = 100

# YAML 1.2's scalars. PyYAML's own are YAML 1.1's, where `on` and the country `NO` are booleans.
# Digits after a leading zero stay text, as a postcode or an id should.
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
#: What stands under these keys is text even if it looks like a number: version 1.10 is not 1.1.
_TEXT_KEYS = ("defaultVariant", "sem_ver", "starts_with", "ends_with")
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, *(_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}

_YAML_HINTS = {"\t": "indent with spaces, not tabs", "`": "remove the Markdown fence"}
_JSON_HINTS = {
    **dict.fromkeys("/#", "JSON has no comments; YAML has"),
    **dict.fromkeys("]},", "look for a comma too many"),
    **dict.fromkeys("'\u201c\u201d", "JSON needs straight double quotes"),
    "`": "remove the Markdown fence",
}


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # Opening a pipe would never return.
            raise ValueError("not a file")
        with path.open("rb") as file:
            # Asking for the limit outright would allocate it for each look at a small file.
            data = file.read(min(path.stat().st_size, MAX_BYTES) + 1)
    except OSError as error:
        raise ValueError(f"cannot be read ({error.strerror})") from None
    if len(data) > MAX_BYTES:
        raise ValueError("larger than the limit of 16 MB")
    return data


def parse(data: bytes, suffix: str) -> Any:
    """Parse as the suffix says, or else as the first character suggests."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line}: not valid {encoding}; save the file as UTF-8") from None
    text = text.lstrip("\ufeff")
    if not text.strip():
        raise ValueError("the file is empty")
    suffix = suffix.lower()
    if suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip()[0] == "{"):
        return _parse_json(text)
    return _parse_yaml(text)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(
            text, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite
        )
    except json.JSONDecodeError as error:
        problem = error.msg + _hint(text, error.lineno - 1, error.colno - 1, _JSON_HINTS)
        raise ValueError(f"line {error.lineno}, column {error.colno}: {problem}") from None


def _hint(text: str, line: int, column: int, hints: dict[str, str]) -> str:
    """Name the likely cause of a syntax error, going by the character at which it was found."""
    lines = [*text.split("\n", line + 1)[: line + 1], ""]
    hint = hints.get(lines[min(line, len(lines) - 1)][column : column + 1])
    if hint is None and "\xa0" in "".join(lines[-3:]):
        hint = "this line or the one above has a no-break space"
    return f" ({hint})" if hint else ""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return mapping


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _parse_yaml(text: str) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _YamlBuilder(yaml.parse(text, loader), len(text)).document()
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        problem = f"{error.problem} {error.context or ''}".strip()
        raise _fault(mark, problem + _hint(text, mark.line, mark.column, _YAML_HINTS)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise ValueError(f"line {line}: {error.reason}") from None


def _fault(mark: Any, problem: str) -> ValueError:
    return ValueError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")


class _YamlBuilder:
    """Builds data from the parser's events, so that it stops as soon as a limit is passed."""

    def __init__(self, events: Iterator[Any], file_size: int) -> None:
        self._events = events
        #: Each anchor's value, and about how long that is when written out.
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._room = MAX_BYTES - file_size

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if found is not None:
                    raise _fault(event.start_mark, "a second document; the file must have one")
                found = value
        return found

    def _node(self, event: Any, depth: int, as_text: bool = False) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > _MAX_DEPTH:
            raise _fault(event.start_mark, f"nested past {_MAX_DEPTH} levels")
        if event.tag not in _TAGS:
            hint = "quote text that starts with !"
            raise _fault(event.start_mark, f"the tag {event.tag} is not supported; {hint}")
        before = self._size
        self._size += 3
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            value = _scalar(event, as_text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1, as_text) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - before)
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _fault(event.start_mark, f"*{event.anchor} names no complete anchor above it")
        value, size = self._anchors[event.anchor]
        self._size += size
        self._room -= size
        if self._room < 0:
            raise _fault(event.start_mark, "aliases expand the file past the limit of 16 MB")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._children():
            key = self._node(event, depth, as_text=True)
            if isinstance(key, list | dict):
                raise _fault(event.start_mark, "a key must be text")
            if key is None and isinstance(event, yaml.ScalarEvent):
                key = event.value
            key = key if isinstance(key, str) else json.dumps(key)
            value = self._node(next(self._events), depth, key in _TEXT_KEYS)
            if key == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _fault(event.start_mark, "<< takes a mapping, or a list of them")
                    inherited = base | inherited
            elif key in own:
                raise _fault(event.start_mark, f"the key {key!r} appears twice")
            else:
                own[key] = value
        return inherited | own


def _scalar(event: yaml.ScalarEvent, as_text: bool) -> Any:
    text = event.value
    if event.tag == f"{_TAG}str" or (event.style and not event.tag):
        return text
    if text in _WORDS:
        return _WORDS[text]
    try:
        if not as_text and _INTEGER.fullmatch(text):
            return int(text, 0)
        if not as_text and _FLOAT.fullmatch(text):
            return _finite(text)
    except ValueError:
        raise _fault(event.start_mark, "the number is too large; quote it if it is text") from None
    return text
