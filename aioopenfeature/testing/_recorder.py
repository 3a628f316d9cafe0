"""A record of the events that an instance makes."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, TypedDict, Unpack, cast

from aioopenfeature._contracts.checks import check_count, check_switch
from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent
from aioopenfeature._model.structure import ContextLike, DetailsLike
from aioopenfeature.testing._attachment import Api, Attachment
from aioopenfeature.testing._matching import FlagKey, Pattern, show

#: The most events that a failure lists.
_SHOWN = 20


class _Criteria(TypedDict, total=False):
    targeting_key: object
    value: object
    context: ContextLike
    domain: str | None


class _TrackingCriteria(_Criteria, total=False):
    details: DetailsLike


class _ExposureCriteria(_Criteria, total=False):
    variant: str | None
    reason: str | None
    error_code: str | None


class Recorder(Attachment):
    """Keeps every tracked event and exposure, for the length of a `with` block.

    An event is there as soon as its call returns, from any task or thread, so nothing needs a
    flush. Repeated exposures are kept.

    The criteria of every method are `targeting_key`, `value`, `domain` and `context`; for tracked
    events also `details`; and for exposures also `variant`, `reason` and `error_code`. `context`
    and `details` are some of the fields, not all.

    Args:
        api: The instance. The default is the process-wide one.
        send: False keeps the block's events from every exporter and provider, and leaves the
            exporters unopened, those that are set up within the block too.
    """

    def __init__(self, api: Api = None, *, send: bool = True) -> None:
        self._events: list[Event] = []
        mutes_sinks = not check_switch("send", send)
        super().__init__(api, Interceptor(on_event=self._events.append, mutes_sinks=mutes_sinks))

    @property
    def events(self) -> list[TrackingEvent | ExposureEvent]:
        """Everything that was recorded, in the order of the calls."""
        if not self._was_attached:  # `assert_not_tracked` would pass, whatever had happened.
            raise RuntimeError("a Recorder records only inside `with Recorder(api) as recorder:`")
        return list(self._events)

    def clear(self) -> None:
        """Forget what has been recorded so far."""
        self._events.clear()

    def tracked(
        self, name: str | Enum | None = None, **criteria: Unpack[_TrackingCriteria]
    ) -> list[TrackingEvent]:
        """Return the tracked events that match."""
        pattern = Pattern.of("tracking", name, criteria)
        return cast("list[TrackingEvent]", list(filter(pattern.matches, self.events)))

    def exposures(
        self, flag_key: FlagKey | None = None, **criteria: Unpack[_ExposureCriteria]
    ) -> list[ExposureEvent]:
        """Return the exposures that match."""
        pattern = Pattern.of("feature", flag_key, criteria)
        return cast("list[ExposureEvent]", list(filter(pattern.matches, self.events)))

    def assert_tracked(
        self, name: str | Enum, *, times: int | None = 1, **criteria: Unpack[_TrackingCriteria]
    ) -> TrackingEvent:
        """Assert that exactly `times` events match, or with None at least one. Returns the last."""
        __tracebackhide__ = True
        return cast(TrackingEvent, self._expect("tracking", name, criteria, _positive(times))[-1])

    def assert_not_tracked(
        self, name: str | Enum | None = None, **criteria: Unpack[_TrackingCriteria]
    ) -> None:
        """Assert that no tracked event matches."""
        __tracebackhide__ = True
        self._expect("tracking", name, criteria, 0)

    def assert_exposed(
        self, flag_key: FlagKey, *, times: int | None = None, **criteria: Unpack[_ExposureCriteria]
    ) -> ExposureEvent:
        """Assert that at least one exposure matches, or exactly `times`. Returns the last.

        A failed evaluation puts nobody in an arm, so it counts only if `error_code` or `reason`
        asks for it.
        """
        __tracebackhide__ = True
        if "reason" not in criteria:
            criteria.setdefault("error_code", None)
        found = self._expect("feature", flag_key, criteria, _positive(times))
        return cast(ExposureEvent, found[-1])

    def assert_not_exposed(
        self, flag_key: FlagKey | None = None, **criteria: Unpack[_ExposureCriteria]
    ) -> None:
        """Assert that no exposure matches, not even that of a failed evaluation."""
        __tracebackhide__ = True
        self._expect("feature", flag_key, criteria, 0)

    def _expect(
        self, kind: str, name: object, criteria: Mapping[str, Any], times: int | None
    ) -> list[Event]:
        __tracebackhide__ = True
        pattern, events = Pattern.of(kind, name, criteria), self.events
        found = list(filter(pattern.matches, events))
        if len(found) == times or (times is None and found):
            return found
        wanted = "at least 1" if times is None else times or "no"
        summary = f"Expected {wanted} {pattern}, and found {len(found)}."
        raise AssertionError("\n".join([summary, *_listing(events, pattern)]))

    def __repr__(self) -> str:
        return f"<Recorder with {len(self._events)} event(s)>"


def _positive(times: int | None) -> int | None:
    if times == 0 and type(times) is int:
        raise ValueError("times must be at least 1: use assert_not_tracked or assert_not_exposed")
    return None if times is None else check_count("times", times)


def _listing(events: list[Event], pattern: Pattern) -> list[str]:
    """List the events in order. If there are too many, those nearest to the pattern are kept."""
    if not events:
        return ["Nothing was recorded. Does the code under test use this recorder's instance?"]
    faults = [list(pattern.differences(e)) if pattern.names(e) else None for e in events]
    nearest = sorted(range(len(events)), key=lambda i: (faults[i] is None, len(faults[i] or ())))
    lines = ["Recorded:"]
    for index in sorted(nearest[:_SHOWN]):
        lines.append(f"  {index + 1}. {show(events[index])}")
        if faults[index] is not None:
            lines.append(f"     ^ {'; '.join(faults[index] or ['matches'])}")
    if len(events) > _SHOWN:
        lines.append(f"  and {len(events) - _SHOWN:,} more")
    return lines
