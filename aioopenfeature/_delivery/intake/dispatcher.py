"""What callers share on the way to the lanes: vetting, filtering and routing events.

An event passes `before_send`, loses its private attributes, and then meets each lane's `accept`.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import count, cycle
from time import monotonic, time_ns
from typing import Any, TypeVar

from msgspec.structs import replace

from aioopenfeature._delivery.counting.seen import Summary, hashable_value, summary_of
from aioopenfeature._delivery.intake.mistakes import Mistakes, without_values
from aioopenfeature._delivery.intake.outlet import Outlet
from aioopenfeature._delivery.intake.pacing import Pacer
from aioopenfeature._delivery.lane import Holds
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent, ids, variation_of
from aioopenfeature._model.flags import TRACK_EVENTS, FlagEvaluationDetails
from aioopenfeature._model.log import Throttle
from aioopenfeature._model.private import PrivateAttributes
from aioopenfeature._model.snapshot import as_name, plain_copy
from aioopenfeature._model.structure import NONFINITE, EvaluationContext

E = TypeVar("E", TrackingEvent, ExposureEvent)

#: One awaited call in this many looks at whether its task is holding the loop.
_CALLS_BETWEEN_PACING = 64
#: Once this many flags have revisions of their own, a change to any counts as a change to all.
_MOST_REVISED_FLAGS = 10_000


class Dispatcher:
    """The caller's side of delivery. Nothing here waits for a sink, and nothing raises."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        #: Each awaited call takes the next of these, which is cheaper than counting.
        self.is_time_to_pace = cycle([False] * (_CALLS_BETWEEN_PACING - 1) + [True])
        # A flag gets a new revision each time that it changes, and an exposure repeats only one
        # from the same revision. The flags that are not listed share one.
        self._new_revisions = count(1)
        self._revisions: dict[str, int] = {}
        self._shared_revision = 0
        self.reset()

    def reset(self) -> None:
        self.before_send: Callable[[Any], object] | None = None
        self.private_attributes: PrivateAttributes | None = None
        self.exposure_window = 3600.0
        self.exposure_attributes: tuple[str, ...] = ()
        self.mistakes = Mistakes()
        self.throttle = Throttle()

    def vet(self, event: TrackingEvent, lanes: Sequence[Outlet]) -> TrackingEvent | None:
        """Look at an unusual event: return it with its name as plain text, or fail it."""
        if type(event.name) is not str or not event.name:
            text = as_name(event.name)
            if text is None:
                for lane in lanes:
                    lane.refuse("invalid event: its name must be a string that is not empty")
                return None
            event = replace(event, name=text)
        name, context, details = event.name, event.context, event.details
        if details._problem not in (None, NONFINITE):
            self.fail(event, lanes, f"invalid event {name[:100]!r}: {details._problem}")
            return None
        if NONFINITE in (details._problem, context._problem):
            message = "Event %.100r holds NaN or an infinity, which is written as null"
            self.throttle.warn(name[:100], message, name)
        if not context.targeting_key:
            self.mistakes.no_targeting_key(name)
        return event

    def fail(self, event: Event, lanes: Sequence[Outlet], why: str) -> None:
        """Count an event as failed, in each lane that would have taken it."""
        for lane in lanes:
            if self.accepts(lane, event):
                lane.refuse(why)

    def screen(self, event: E, lanes: Sequence[Outlet]) -> E | None:
        """Apply `before_send` and `private_attributes`. An event that stops here is counted."""
        before_send = self.before_send
        if before_send is not None:
            try:
                result = _checked(before_send(event), event)
            except Exception as error:
                self.fail(event, lanes, _describe_failure("before_send", error, event))
                return None
            if result is None:
                for lane in lanes:
                    lane.count_filtered()
                return None
            event = result
        private = self.private_attributes
        if private is None:
            return event
        context = private.remove_from(event.context)
        if isinstance(event, TrackingEvent):
            return replace(event, context=context, details=private.remove_from(event.details))
        return replace(event, context=context)

    def accepts(self, lane: Outlet, event: Event) -> bool:
        """Ask a lane's `accept`. An event that it does not take is counted."""
        try:
            if lane.accept is None or lane.accept(event):
                return True
        except Exception as error:
            lane.refuse(_describe_failure("accept", error, event))
            return False
        lane.count_filtered()
        return False

    # Exposures.

    def note_changed_flags(self, flag_keys: Collection[str] | None) -> None:
        """Have each user's next exposure to these flags count. No keys means any flag."""
        revision = next(self._new_revisions)
        if flag_keys and len(self._revisions) < _MOST_REVISED_FLAGS:
            self._revisions.update(dict.fromkeys(flag_keys, revision))
        else:
            self._shared_revision = revision
            self._revisions.clear()

    def expose(
        self,
        details: FlagEvaluationDetails[Any],
        context: EvaluationContext,
        domain: str | None,
        provider_name: str,
        outlets: tuple[Outlet, ...],
        seen_at_ns: int | None = None,
    ) -> Holds:
        """Queue an exposure for each sink, unless it repeats the user's last one there.

        `seen_at_ns` is when the user saw it, if that was not now.
        """
        version = None
        if details.flag_metadata:
            if details.flag_metadata.get(TRACK_EVENTS) is False:
                return ()
            version = details.flag_metadata.get("version")

        # Most exposures are repeats, so this works out what `summary_of` would give without the
        # cost of making an event.
        flag_key, variation, reason = details.flag_key, details.variant, details.reason
        value = details.value
        if not variation or reason == "DISABLED":
            variation = variation_of(plain_copy(value), variation, reason, details.error_code)
            value = None  # It is in the variation already, or it is only the caller's default.
        elif type(value) is not bool and type(value) is not str:
            value = hashable_value(value)
        split = details.split
        user = context._targeting_key or (variation, reason, split)
        revision = self._shared_revision
        if self._revisions:
            revision = self._revisions.get(flag_key, revision)
        summary: Summary
        summary = domain, flag_key, user, variation, value, split, version, revision, reason
        key = hash(summary)

        now = monotonic()
        lanes: tuple[Outlet, ...] = ()
        for lane in outlets:
            if lane.seen.expiries.get(key, now) > now:
                continue
            if not lane.seen.is_repeat(key, summary, now):
                lanes += (lane,)
        if not lanes:
            return ()

        event = ExposureEvent(
            flag_key,
            plain_copy(details.value),
            details.variant,
            reason,
            details.error_code,
            details.flag_metadata,
            provider_name,
            context=context,
            domain=domain,
            id=next(ids.stream),
            _time_ns=time_ns() if seen_at_ns is None else seen_at_ns,
            split=split,
            _attribute_names=self.exposure_attributes,
        )
        if self.before_send is not None or self.private_attributes is not None:
            screened = self.screen(event, lanes)
            if screened is None:
                return ()
            event = screened
        if self.before_send is not None:
            # It may have changed the user, as a pseudonym does, so look for a repeat again.
            summary = summary_of(event, revision)
            key = hash(summary)
            lanes = _lanes_without(summary, lanes, now)

        holds: Holds = ()
        for lane in lanes:
            if lane.accept is not None and not self.accepts(lane, event):
                continue
            if self.exposure_window:
                lane.seen.add(key, summary, now + self.exposure_window)
            if not event.context._targeting_key:
                self.mistakes.no_targeting_key(event.flag_key)
            if hold := lane.offer(event):
                holds += (hold,)
        return holds


def _lanes_without(summary: Summary, lanes: Sequence[Outlet], now: float) -> tuple[Outlet, ...]:
    """Give the lanes for which an exposure is no repeat."""
    return tuple(lane for lane in lanes if not lane.seen.is_repeat(hash(summary), summary, now))


def _checked(result: object, given: E) -> E | None:
    """Check what `before_send` returned. An event that it built itself has not been checked yet."""
    if result is None:
        return None
    if not isinstance(result, type(given)):
        raise TypeError(f"it returned a {type(result).__name__}, not a {type(given).__name__}")
    return given if result is given else result._checked()


def _describe_failure(function: str, error: Exception, event: Event) -> str:
    """Say why a function of the application's failed, without any value from the event."""
    contents = [event.context._as_mapping()]
    if isinstance(event, TrackingEvent):
        contents.append(event.details._as_mapping())
    return f"{function} failed: {type(error).__name__}: {without_values(error, *contents)}"
