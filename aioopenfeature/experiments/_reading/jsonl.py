"""Events from JSON Lines, or from one JSON document such as a saved webhook body."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain
from typing import IO, Annotated, Any, Literal, TypeAlias

import msgspec

from aioopenfeature.experiments._reading.columns import ANONYMOUS
from aioopenfeature.experiments._reading.log import END_OF_TIME, ForeignFileError, ReadingLog, Row

_Time: TypeAlias = Annotated[float, msgspec.Meta(ge=0, lt=END_OF_TIME)]
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
#: How much of a file that does not start with an event is tried as one document, in characters.
_LARGEST_DOCUMENT = 64_000_000
_ABSENT = msgspec.Raw()


class _Details(msgspec.Struct, gc=False):
    value: Any = None


class _Event(msgspec.Struct, rename="camel", gc=False):
    kind: Literal["feature", "tracking"]
    key: str
    creation_date: _Time
    user_key: str | int | None = None
    variation: str | None = None
    default: bool | None = None
    tracking_event_details: _Details | None = None
    event_id: str | int | None = None
    creation_date_ms: _Time | None = None
    version: str | int | float | None = None
    assignment: msgspec.Raw = _ABSENT
    value: msgspec.Raw = _ABSENT
    context_kind: Any = None


class _WholeDetails(msgspec.Struct, rename="camel", gc=False):
    tracking_event_details: msgspec.Raw = _ABSENT


class _Envelope(msgspec.Struct):
    events: list[msgspec.Raw] | None = None


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_details = msgspec.json.Decoder(_Details).decode
_decode_whole_details = msgspec.json.Decoder(_WholeDetails).decode
_decode_document = msgspec.json.Decoder(list[msgspec.Raw] | _Envelope).decode


def read_json(file: IO[str], path: str, log: ReadingLog, detailed: Container[str]) -> Iterator[Row]:
    """Give each event. Only those whose name is in `detailed` keep their details."""
    found = False
    for record in _records(file):
        try:
            event = _decode_event(record)
        except _UNREADABLE:
            if not isinstance(record, str) or record.strip():
                log.lines[path] += 1
            continue
        found = True
        details, milliseconds = event.tracking_event_details, event.creation_date_ms
        yield (
            event.kind,
            "" if event.user_key is None else str(event.user_key),
            event.key,
            None if event.default else event.variation,
            None if event.event_id is None else str(event.event_id),
            int(event.creation_date),
            None if milliseconds is None else int(milliseconds),
            None if details is None else _number(details.value),
            None if event.version is None else str(event.version),
            str(event.assignment, "utf-8") if event.assignment else None,
            _whole_details(record) if event.key in detailed else None,
            str(event.value, "utf-8") if event.value else None,
            ANONYMOUS if event.context_kind == ANONYMOUS else None,
        )
    if not found:
        raise ForeignFileError("JSON with no events")


def _whole_details(record: str | msgspec.Raw) -> str:
    return str(_decode_whole_details(record).tracking_event_details, "utf-8")


def tracked_value(details: str) -> float | None:
    """Return the `value` in a tracking event's details, given as JSON."""
    try:
        return _number(_decode_details(details).value)
    except _UNREADABLE:
        return None


def _number(value: object) -> float | None:
    if value is None or type(value) is float:
        return value
    if type(value) is not int:  # Text such as "12.5" too: Parquet and PostgreSQL leave it out.
        return None
    try:
        return float(value)
    except OverflowError:
        return None


def _records(file: IO[str]) -> Iterable[str | msgspec.Raw]:
    lines = file.readlines(1)
    try:
        _decode_event(lines[0] if lines else "")
    except _UNREADABLE:
        lines += file.readlines(_LARGEST_DOCUMENT)
        text = "".join(lines)
        try:
            document = _decode_document(text)
        except _UNREADABLE:
            pass
        else:
            events = document if isinstance(document, list) else document.events
            return chain([text] if events is None else events, file)
    # Files that were joined may each have brought a byte-order mark.
    return (line.removeprefix("\ufeff") for line in chain(lines, file))
