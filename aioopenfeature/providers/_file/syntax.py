"""Reading JSON, YAML or TOML as plain data. A fault is a `ValueError` that names its place."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec
import yaml

from aioopenfeature.providers._engine.fields import MAX_BYTES
from aioopenfeature.providers._engine.packing import pack, unpack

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
_TOML_START = re.compile(r"""(\s*+#.*+)*+\s*+(\[[-\w."' ]+\]\s|[-\w."']+ *=)""")
#: tomllib's time grows with the square of the parts of a dotted key.
_DEEP_TOML_KEY = re.compile(
    rf"""(?m)(^|[{{,])[ \t\[]*+(([-\w]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{_MAX_DEPTH}}}"""
)
_GOFF_DATA = ("variations", "metadata")
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, *(_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}

_YAML_HINTS = {"\t": "indent with spaces, not tabs", "`": "remove the Markdown fence"}
_TOML_HINTS = {"`": "remove the Markdown fence", "\r": "end lines with LF or CRLF"}
_JSON_HINTS = {
    **dict.fromkeys("/#", "JSON has no comments; YAML has"),
    **dict.fromkeys("]},", "look for a comma too many"),
    **dict.fromkeys("'\u201c\u201d", "JSON needs straight double quotes"),
    "`": "remove the Markdown fence",
}


class Names(Enum):
    """The keys under which a format's YAML holds text, even if it looks like a number.

    Version 1.10 is not 1.1. GO Feature Flag also keeps a name such as `True` as it is written.
    """

    FLAGD = ("defaultVariant", "sem_ver", "starts_with", "ends_with")
    GOFF = ("variation", "name", "version", "bucketingKey", "query")


def is_resource(document: object) -> bool:
    """Say whether this is an object of Kubernetes."""
    return isinstance(document, dict) and "apiVersion" in document and "kind" in document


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


def decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(f"line {line}: not valid {encoding}; save the file as UTF-8") from None
    return text.lstrip("\ufeff")


def parse(text: str, suffix: str, names: Names, *, strict: bool) -> Any:
    """Parse as the suffix says, or else as the start suggests.

    The values at the top level, and those under `flags`, may be left packed.
    """
    if not text.strip():
        raise ValueError("the file is empty")
    suffix = suffix.lower()
    if suffix not in (".json", ".toml", ".yaml", ".yml"):
        suffix = ".json" if text.lstrip()[0] == "{" else ".toml" if _TOML_START.match(text) else ""
    if suffix == ".json":
        return _parse_json(text, strict)
    if suffix == ".toml":
        return _parse_toml(text)
    return _parse_yaml(text, names)


def _parse_json(text: str, strict: bool) -> Any:
    # This pass only finds faults, and keeps nothing. Either hook is Python code, so the event
    # loop's thread gets its turns during a long parse.
    check = _check_unique if strict else lambda _: None
    try:
        json.loads(text, object_pairs_hook=check, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        problem = error.msg + _hint(text, error.lineno - 1, error.colno - 1, _JSON_HINTS)
        raise ValueError(f"line {error.lineno}, column {error.colno}: {problem}") from None
    document = _members(text)
    if isinstance(document, dict) and type(flags := document.get("flags")) is msgspec.Raw:
        document["flags"] = _members(str(flags, "utf-8"))
    return document


def _members(text: str) -> Any:
    """Read valid JSON, leaving an object's values packed."""
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (ValueError, msgspec.DecodeError):
        # It is no object, or it holds half of a surrogate pair.
        return unpack(msgspec.Raw(text))


def _parse_toml(text: str) -> Any:
    if _DEEP_TOML_KEY.search(text):
        raise ValueError(f"a key is nested past {_MAX_DEPTH} levels")
    try:
        return msgspec.to_builtins(tomllib.loads(text, parse_float=_finite))  # Dates become text.
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        hint = _hint(text, int(place[1]) - 1, int(place[2]) - 1, _TOML_HINTS) if place else ""
        raise ValueError(f"{error}{hint}") from None


def _hint(text: str, line: int, column: int, hints: dict[str, str]) -> str:
    """Name the likely cause of a syntax error, going by the character at which it was found."""
    lines = [*text.split("\n", line + 1)[: line + 1], ""]
    hint = hints.get(lines[min(line, len(lines) - 1)][column : column + 1])
    if hint is None and "\xa0" in "".join(lines[-3:]):
        hint = "this line or the one above has a no-break space"
    return f" ({hint})" if hint else ""


def _check_unique(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _parse_yaml(text: str, names: Names) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _YamlBuilder(yaml.parse(text, loader), len(text), names).document()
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
    """Builds data from the events of PyYAML's parser."""

    # No library's loader will do. Those for YAML 1.2 read the id 01234 as 1234 and the version 1.10
    # as 1.1, and none limits what aliases expand to. PyYAML's fast one also recurses in C, so deep
    # nesting ends the process, and its slow one takes several times as long as this.

    def __init__(self, events: Iterator[Any], file_size: int, names: Names) -> None:
        self._names = names
        self._events = events
        #: Each anchor's value, and about how long that is when written out.
        self._anchors: dict[str, tuple[Any, int]] = {}
        #: How deep the flags lie under the top-level key that is being read.
        self._flag_depth = 1
        self._size = 0
        self._room = MAX_BYTES - file_size

    def document(self) -> Any:
        """Give the one document. Several objects of Kubernetes come as a list of its own kind."""
        found: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if found and not (is_resource(found[0]) and is_resource(value)):
                    raise _fault(event.start_mark, "a second document; the file must have one")
                found.append(value)
        if len(found) > 1:
            return {"apiVersion": "v1", "kind": "List", "items": found}
        return found[0] if found else None

    def _node(self, event: Any, depth: int, as_text: bool = False, data: bool = False) -> Any:
        """Build one value. In `data`, a flag's own values, no key makes text of what it holds."""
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
            verbatim = as_text and self._names is Names.GOFF and _WORDS.get(event.value) is not None
            value = event.value if verbatim else _scalar(event, as_text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1, as_text, data) for item in self._children()]
        else:
            value = self._mapping(depth + 1, data)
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

    def _mapping(self, depth: int, data: bool) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for event in self._children():
            key = self._node(event, depth, as_text=True)
            if isinstance(key, list | dict):
                raise _fault(event.start_mark, "a key must be text")
            if key is None and isinstance(event, yaml.ScalarEvent):
                key = event.value
            key = key if isinstance(key, str) else json.dumps(key)
            if depth == 1:
                self._flag_depth = 2 if key == "flags" else 1
            opens_data = self._names is Names.GOFF and depth > 1 and key in _GOFF_DATA
            as_text = not data and key in self._names.value
            value = self._node(next(self._events), depth, as_text, data or opens_data)
            if key == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _fault(event.start_mark, "<< takes a mapping, or a list of them")
                    inherited = base | inherited
            elif key in own:
                raise _fault(event.start_mark, f"the key {key!r} appears twice")
            else:
                own[key] = pack(value) if depth == self._flag_depth else value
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
