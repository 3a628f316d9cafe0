"""An event as a lane holds it: with its place in the lane's order, and its size.

The garbage collector tracks every context and every details object, and takes about a microsecond
for each. So in a long queue, an entry holds their contents itself, and builds the event again when
it is sent. The collector does not track entries, or dicts of plain values.
"""

from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext, TrackingEventDetails

#: Entries behind this many others are flat. A sink that keeps up never pays for rebuilding.
FLAT_FROM = 2000

_context, _details = EvaluationContext._of, TrackingEventDetails._of


class WholeEntry(Struct, gc=False):
    number: int
    size: int
    event: Event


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
    targeting_key: str | None
    attributes: dict[str, Any]
    attributes_size: int

    @property
    def event(self) -> ExposureEvent:
        context = _context(self.targeting_key, self.attributes, None, self.attributes_size)
        return replace(self.answer, context=context)


Entry: TypeAlias = WholeEntry | _FlatTracking | _FlatExposure


def flat_entry(number: int, size: int, event: Event) -> Entry:
    context = event.context
    if event.kind == "feature":
        answer = replace(event, context=NO_CONTEXT)
        return _FlatExposure(number, size, answer, context._primary, context._fields, context._size)
    details = event.details
    return _FlatTracking(
        number,
        size,
        event.name,
        event.domain,
        event.id,
        event._time_ns,
        context._primary,
        context._fields,
        context._size,
        details._primary,
        details._fields,
        details._size,
    )
