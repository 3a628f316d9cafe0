"""Reading YAML as plain data. A fault is a `ValueError` that names its line and column."""

import json
import re
from collections.abc import Iterator
from typing import Any

import attrs
import yaml

from aioopenfeature.providers._engine.fields import MAX_BYTES, Checker, finite
from aioopenfeature.providers._engine.packing import pack
from aioopenfeature.providers._file.hints import hint_at

MAX_DEPTH = 100

# YAML 1.2's scalars. PyYAML's own are YAML 1.1's, where `on` and the country `NO` are booleans.
# Digits after a leading zero stay text, as a postcode or an id should.
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TAG = "tag:yaml.org,2002:"
_TAGS = {None, *(_TAG + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
_HINTS = {"\t": "indent with spaces, not tabs", "`": "remove the Markdown fence"}


@attrs.frozen
class TextKeys:
    """Where a format holds text, even if it looks like a number: version 1.10 is not 1.1."""

    #: The keys whose values are text.
    keys: tuple[str, ...]
    #: Whether a word such as `True` stays as it is written, there and in a key.
    keeps_words: bool = False
    #: The fields of a flag that hold the user's own data, in which those keys mean nothing.
    data_fields: tuple[str, ...] = ()


def is_resource(document: object) -> bool:
    """Say whether this is an object of Kubernetes."""
    return isinstance(document, dict) and "apiVersion" in document and "kind" in document


def parse_yaml(text: str, text_keys: TextKeys, checker: Checker) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Builder(yaml.parse(text, loader), len(text), text_keys, checker).document()
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        problem = f"{error.problem} {error.context or ''}".strip()
        raise _fault(mark, problem + hint_at(text, mark.line, mark.column, _HINTS)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise ValueError(f"line {line}: {error.reason}") from None


def _fault(mark: Any, problem: str) -> ValueError:
    return ValueError(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")


class _Builder:
    """Builds data from the events of PyYAML's parser."""

    # No library's loader will do. Those for YAML 1.2 read the id 01234 as 1234 and the version 1.10
    # as 1.1, and none limits what aliases expand to. PyYAML's fast one also recurses in C, so deep
    # nesting ends the process, and its slow one takes several times as long as this.

    def __init__(
        self, events: Iterator[Any], file_size: int, text_keys: TextKeys, checker: Checker
    ) -> None:
        self._text_keys = text_keys
        self._checker = checker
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
        self._checker.flag = None
        if len(found) > 1:
            return {"apiVersion": "v1", "kind": "List", "items": found}
        return found[0] if found else None

    def _node(self, event: Any, depth: int, as_text: bool = False, data: bool = False) -> Any:
        """Build one value. In `data`, a flag's own values, no key makes text of what it holds."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > MAX_DEPTH:
            raise _fault(event.start_mark, f"nested past {MAX_DEPTH} levels")
        if event.tag not in _TAGS:
            hint = "quote text that starts with !"
            raise _fault(event.start_mark, f"the tag {event.tag} is not supported; {hint}")
        before = self._size
        self._size += 3
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_word = _WORDS.get(event.value) is not None
            verbatim = as_text and is_word and self._text_keys.keeps_words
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
                self._checker.flag = None
            if depth == self._flag_depth:
                self._checker.flag = key
            opens_data = depth > 1 and key in self._text_keys.data_fields
            as_text = not data and key in self._text_keys.keys
            value = self._node(next(self._events), depth, as_text, data or opens_data)
            if key == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _fault(event.start_mark, "<< takes a mapping, or a list of them")
                    inherited = base | inherited
            elif key in own:
                self._checker.mistake(
                    str(_fault(event.start_mark, f"the key {key!r} appears twice"))
                )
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
            return finite(text)
    except ValueError:
        raise _fault(event.start_mark, "the number is too large; quote it if it is text") from None
    return text
