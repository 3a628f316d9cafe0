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

import msgspec

from aioopenfeature._delivery.entries import Entry
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent
from aioopenfeature._model.flags import Reason
from aioopenfeature._model.snapshot import freeze_mapping, to_plain
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
from aioopenfeature.errors import ErrorCode

#: A date or datetime is written as an object with this one key.
_DATE = "\0aioopenfeature:date"
#: That key as it stands in a chunk. A chunk without it is read with no search for dates.
_ENCODED_DATE = json.dumps(_DATE).encode()
#: The key of the flag metadata that holds `[weights, unit, names of attributes]`.
_ASSIGNMENT = "\0aioopenfeature:assignment"


def _tag_date(value: object) -> object:
    return {_DATE: value.isoformat()} if isinstance(value, date) else str(value)


def _untag_date(fields: dict[str, Any]) -> object:
    if len(fields) == 1 and _DATE in fields:
        text = fields[_DATE]
        with suppress(TypeError, ValueError):
            return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
    return fields


_exact_encoder = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_tag_date)
#: This is several times as quick, but writes NaN as null, and a date as plain text.
_quick_encoder = msgspec.json.Encoder()


def pack(entries: Sequence[Entry], shift: int = 0) -> bytes:
    """Write a chunk, taking `shift` from each entry's number."""
    records = [_encode(entry.number - shift, entry.event) for entry in entries]
    return b"[" + b",".join(records) + b"]"


def unpack(chunk: bytes, shift: int) -> list[Entry]:
    """Read a chunk, adding `shift` to each entry's number."""
    object_hook = _untag_date if _ENCODED_DATE in chunk else None
    entries = []
    for number, *fields in json.loads(chunk, object_hook=object_hook):
        event = _event_from(fields)
        entries.append(Entry(number + shift, event._measure(), event))
    return entries


def _encode(number: int, event: Event) -> bytes:
    record = _record_of(number, event)
    if _has_only_ordinary_scalars(event):
        try:
            return _quick_encoder.encode(record)
        except (TypeError, ValueError):  # It has a lone surrogate, or a domain of an unusual type.
            pass
    try:
        return _exact_encoder.encode(record).encode()
    except ValueError:  # An integer is too long to write, so the event is kept as plain data.
        return _exact_encoder.encode(to_plain(record)).encode()


def _has_only_ordinary_scalars(event: Event) -> bool:
    if event.kind != "tracking":
        return False
    return event.context._is_flat and event.details._is_flat and not event.details._problem


def _record_of(number: int, event: Event) -> tuple[Any, ...]:
    context = event.context
    head = number, event.id, event._time_ns, event.domain, context._targeting_key, context._fields
    if event.kind == "tracking":
        return (*head, event.name, event.details._value, event.details._fields)
    metadata = event.flag_metadata
    if event.split is not None:
        assignment = event.split.weights, event.split.unit, event._attribute_names
        metadata = {**metadata, _ASSIGNMENT: assignment}
    elif event._attribute_names:
        metadata = {**metadata, _ASSIGNMENT: (None, None, event._attribute_names)}
    answer = event.flag_key, event.value, event.variant, event.reason, event.error_code
    return (*head, *answer, metadata, event.provider_name)


def _event_from(fields: list[Any]) -> Event:
    """Read the fields of a record that follow its number."""
    event_id, time_ns, domain, targeting_key, attributes, name, value, *rest = fields
    context = EvaluationContext(targeting_key, attributes)
    is_tracking = len(rest) == 1
    if is_tracking:
        details = TrackingEventDetails(value, rest[0])
        return TrackingEvent(
            name, details, context=context, domain=domain, id=event_id, _time_ns=time_ns
        )
    variant, reason, error_code, metadata, provider_name = rest
    weights, unit, attribute_names = metadata.pop(_ASSIGNMENT, (None, None, ()))
    return ExposureEvent(
        name,
        value,
        variant,
        Reason.__members__.get(reason, reason),
        ErrorCode(error_code) if error_code else None,
        freeze_mapping(metadata, "flag metadata"),
        provider_name,
        context=context,
        domain=domain,
        id=event_id,
        _time_ns=time_ns,
        split=Split(weights, unit) if weights else None,
        _attribute_names=tuple(attribute_names),
    )
