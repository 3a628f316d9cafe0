"""Events as the spool stores them. Unlike the wire form, this keeps every field and type.

A chunk is a JSON array of records, as Python's `json` writes them: NaN, infinities, lone surrogates
and integers of any size survive. A record is

    [number, id, nanoseconds, domain, targeting key, attributes, name, value, attributes]

for a tracking event, and for an exposure

    [number, id, nanoseconds, domain, targeting key, attributes, flag key, value, variant, reason,
     error code, flag metadata, provider name]

An exposure's split, and the names of its exported attributes, are under one reserved key of the
flag metadata. So a release that knows neither still reads the record, and a rollback loses nothing.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from aioopenfeature._delivery.entries import Entry, PackedEntry, WholeEntry, flat_entry
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent
from aioopenfeature._model.flags import Reason
from aioopenfeature._model.snapshot import freeze_mapping, to_plain
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
from aioopenfeature.errors import ErrorCode

#: A date or datetime is written as an object with this one key.
_DATE = "\0aioopenfeature:date"
_ASSIGNMENT = "\0aioopenfeature:assignment"
_DATE_MARK = json.dumps(_DATE).encode()


def _tag(value: object) -> object:
    return {_DATE: value.isoformat()} if isinstance(value, date) else str(value)


def _untag(fields: dict[str, Any]) -> object:
    if len(fields) == 1 and _DATE in fields:
        with suppress(TypeError, ValueError):
            text = fields[_DATE]
            return (datetime if "T" in text else date).fromisoformat(text)
    return fields


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_tag).encode


def pack(entries: Sequence[Entry], shift: int = 0) -> bytes:
    """Write a chunk, taking `shift` from each entry's number."""
    return b"[%b]" % b",".join([_write(entry.number - shift, entry) for entry in entries])


def _write(number: int, entry: Entry) -> bytes:
    if type(entry) is WholeEntry:
        entry = flat_entry(number, entry.size, entry.event)
    if type(entry) is PackedEntry:
        return b"[%d,%b" % (number, entry.record[1:])
    record = _record(number, entry.event)
    try:
        return _encode(record).encode()
    except ValueError:  # An integer too long to write, which costs its event the other types too.
        return _encode(to_plain(record)).encode()


def unpack(chunk: bytes, shift: int) -> list[Entry]:
    """Read a chunk, adding `shift` to each entry's number."""
    records = json.loads(chunk, object_hook=_untag if _DATE_MARK in chunk else None)
    events = ((record[0] + shift, _event(record)) for record in records)
    return [flat_entry(number, event._measure(), event) for number, event in events]


def _record(number: int, event: Event) -> tuple[Any, ...]:
    context = event.context
    head = number, event.id, event._time_ns, event.domain, context._targeting_key, context._fields
    if event.kind == "tracking":
        return *head, event.name, event.details._value, event.details._fields
    answer = event.flag_key, event.value, event.variant, event.reason, event.error_code
    metadata, split = event.flag_metadata, event.split
    if split is not None or event._attribute_names:
        assignment = split and split.weights, split and split.unit, event._attribute_names
        metadata = {**metadata, _ASSIGNMENT: assignment}
    return *head, *answer, metadata, event.provider_name


def _event(record: list[Any]) -> Event:
    _, key, time_ns, domain, user, attributes, name, value, *rest = record
    context = EvaluationContext(user, attributes)
    if len(rest) == 1:
        details = TrackingEventDetails(value, rest[0])
        return TrackingEvent(
            name, details, context=context, domain=domain, id=key, _time_ns=time_ns
        )
    variant, reason, code, metadata, provider = rest
    weights, unit, names = metadata.pop(_ASSIGNMENT, (None, None, ()))
    return ExposureEvent(
        name,
        value,
        variant,
        Reason.__members__.get(reason, reason),
        code and ErrorCode(code),
        freeze_mapping(metadata, "flag metadata"),
        provider,
        context=context,
        domain=domain,
        id=key,
        _time_ns=time_ns,
        split=weights and Split(weights, unit),
        _attribute_names=tuple(names),
    )
