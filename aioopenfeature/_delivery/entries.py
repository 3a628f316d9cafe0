"""An event as a lane holds it: with its place in the lane's order, and its size.

The garbage collector tracks every context and every details object, and takes about a microsecond
for each. So in a long queue, an entry holds their contents itself, and builds the event again when
it is sent. The collector does not track entries, or dicts of plain values. The usual tracking event
is held as JSON, which takes a third of the memory, and is what the spool would write of it anyway.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from msgspec import Struct, json
from msgspec.structs import replace

from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent
from aioopenfeature._model.snapshot import EMPTY, FrozenDict
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext, TrackingEventDetails

#: Entries behind this many others are flat. A sink that keeps up never pays for rebuilding.
FLAT_FROM = 2000
#: A larger event is not packed: that would copy text that events may share.
_PACKED_UP_TO = 8192

_encode, _decode = json.Encoder().encode, json.Decoder().decode
_context, _details = EvaluationContext._of, TrackingEventDetails._of


class WholeEntry(Struct, gc=False):
    number: int
    size: int
    event: Event


class PackedEntry(Struct, gc=False):
    """A tracking event whose fields are all scalars, which JSON gives back exactly."""

    number: int
    size: int
    #: Its record in the spool, but for the number.
    record: bytes
    attributes_size: int
    details_size: int

    @property
    def event(self) -> TrackingEvent:
        key, time_ns, domain, user, attributes, name, value, details = _decode(self.record)
        return TrackingEvent(
            name,
            _details(value, details, None, self.details_size, True),
            context=_context(user, attributes, None, self.attributes_size, True),
            domain=domain,
            id=key,
            _time_ns=time_ns,
        )


class _FlatTracking(Struct, gc=False):
    number: int
    size: int
    name: str
    domain: str | None
    id: str
    time_ns: int
    targeting_key: str | None
    attributes: dict[str, Any]
    attributes_size: int
    value: float | None
    details: dict[str, Any]
    details_size: int

    @property
    def event(self) -> TrackingEvent:
        return TrackingEvent(
            self.name,
            _details(self.value, self.details, None, self.details_size),
            context=_context(self.targeting_key, self.attributes, None, self.attributes_size),
            domain=self.domain,
            id=self.id,
            _time_ns=self.time_ns,
        )


class _FlatExposure(Struct, gc=False):
    number: int
    size: int
    answer: ExposureEvent
    #: Apart, as a plain dict, because the collector tracks every `FrozenDict`.
    metadata: dict[str, Any] | None
    targeting_key: str | None
    attributes: dict[str, Any]
    attributes_size: int

    @property
    def event(self) -> ExposureEvent:
        context = _context(self.targeting_key, self.attributes, None, self.attributes_size)
        metadata = FrozenDict(self.metadata) if self.metadata else EMPTY
        return replace(self.answer, context=context, flag_metadata=metadata)


Entry: TypeAlias = WholeEntry | PackedEntry | _FlatTracking | _FlatExposure


def events_of(entries: Sequence[Entry]) -> list[Event]:
    """Give events that a sink may hold for long, and that add nothing to a garbage collection.

    A hung sink holds 64 batches. What is rebuilt here has no cycles, so counting frees it.
    """
    events: list[Event] = []
    for entry in entries:
        events.append(event := entry.event)
        if type(entry) is not WholeEntry:
            untrack = _untracker()
            untrack(event.context)
            if event.kind == "tracking":
                untrack(event.details)
    return events


@cache
def _untracker() -> Callable[[object], None]:
    """Give the function that takes an object out of the collector's sight. `gc` has none."""
    try:
        from ctypes import PYFUNCTYPE, py_object, pythonapi

        return PYFUNCTYPE(None, py_object)(("PyObject_GC_UnTrack", pythonapi))
    except (ImportError, AttributeError):  # Python can be built without them.
        return lambda _: None


def flat_entry(number: int, size: int, event: Event) -> Entry:
    context = event.context
    if not isinstance(event, TrackingEvent):
        answer = replace(event, context=NO_CONTEXT, flag_metadata=EMPTY)
        metadata = dict(event.flag_metadata) if event.flag_metadata else None
        return _FlatExposure(
            number, size, answer, metadata, context._targeting_key, context._fields, context._size
        )
    details = event.details
    if context._is_flat and details._is_flat and not details._problem and size <= _PACKED_UP_TO:
        record = (
            event.id,
            event._time_ns,
            event.domain,
            context._targeting_key,
            context._fields,
            event.name,
            details._value,
            details._fields,
        )
        try:
            return PackedEntry(number, size, _encode(record), context._size, details._size)
        except (TypeError, ValueError):  # A lone surrogate, or a domain of the caller's own type.
            pass
    return _FlatTracking(
        number,
        size,
        event.name,
        event.domain,
        event.id,
        event._time_ns,
        context._targeting_key,
        context._fields,
        context._size,
        details._value,
        details._fields,
        details._size,
    )
