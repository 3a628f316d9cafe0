"""What callers share on the way to the lanes: vetting, filtering and routing events.

An event passes `before_send`, loses its private attributes, and then meets each lane's `accept`.
"""

from collections.abc import Callable, Sequence
from itertools import cycle
from time import monotonic, time_ns
from typing import Any, TypeVar

from msgspec.structs import replace

from aioopenfeature._delivery.counting.seen import Answer, answer_of
from aioopenfeature._delivery.intake.mistakes import Mistakes, without_values
from aioopenfeature._delivery.intake.outlet import Outlet
from aioopenfeature._delivery.intake.pacing import Pacer
from aioopenfeature._delivery.lane import Holds
from aioopenfeature._model.events import Event, ExposureEvent, TrackingEvent, ids, variation_of
from aioopenfeature._model.flags import TRACK_EVENTS, FlagEvaluationDetails
from aioopenfeature._model.log import Throttle
from aioopenfeature._model.private import PrivateAttributes
from aioopenfeature._model.snapshot import as_name, plain_copy
from aioopenfeature._model.structure import NONFINITE, EvaluationContext, TrackingEventDetails

E = TypeVar("E", TrackingEvent, ExposureEvent)

#: The calls between two looks at whether a task is holding the loop.
_STRIDE = 64


class Dispatcher:
    """The caller's side of delivery. Nothing here waits for a sink, and nothing raises."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        #: Each awaited call takes the next of these, which is cheaper than counting.
        self.is_time_to_pace = cycle([False] * (_STRIDE - 1) + [True])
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
        name = event.name
        if type(name) is not str or not name:
            if not (name := as_name(name) or ""):
                for lane in lanes:
                    lane.refuse("invalid event: its name must be a string that is not empty")
                return None
            event = replace(event, name=name)
        if (problem := event.details._problem) not in (None, NONFINITE):
            self.fail(event, lanes, f"invalid event {name[:100]!r}: {problem}")
            return None
        if problem or event.context._problem:
            message = "Event %.100r holds NaN or an infinity, which is written as null"
            self.throttle.warn(name[:100], message, name)
        if not event.context._targeting_key:
            self.mistakes.no_targeting_key(name)
        return event

    def fail(self, event: Event, lanes: Sequence[Outlet], why: str) -> None:
        """Count an event as failed, in each lane that would have taken it."""
        for lane in lanes:
            if self.accepts(lane, event):
                lane.refuse(why)

    def screen(self, event: E, lanes: Sequence[Outlet]) -> E | None:
        """Apply `before_send` and `private_attributes`. An event that stops here is counted."""
        if (before_send := self.before_send) is not None:
            try:
                result = _checked(before_send(event), event)
            except Exception as error:
                self.fail(event, lanes, _failure("before_send", error, event))
                return None
            if result is None:
                for lane in lanes:
                    lane.count_filtered()
                return None
            event = result
        if (private := self.private_attributes) is None:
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
            lane.refuse(_failure("accept", error, event))
        else:
            lane.count_filtered()
        return False

    def expose(
        self,
        details: FlagEvaluationDetails[Any],
        context: EvaluationContext,
        domain: str | None,
        provider_name: str,
        outlets: tuple[Outlet, ...],
    ) -> Holds:
        """Queue an exposure for each sink that has not had the same one lately."""
        variation, reason, metadata = details.variant, details.reason, details.flag_metadata
        if not variation or reason == "DISABLED":
            value = plain_copy(details.value)
            variation = variation_of(value, variation, reason, details.error_code)
        version = None
        if metadata:
            if metadata.get(TRACK_EVENTS) is False:
                return ()
            version = metadata.get("version")
        # What `answer_of` gives, without the cost of an event: most exposures are repeats.
        user = context._targeting_key
        answer: Answer = domain, details.flag_key, user, variation, details.split, version, reason
        key = hash(answer)
        now = monotonic()
        lanes: tuple[Outlet, ...] = ()
        for lane in outlets:
            if lane.seen.recent.get(key, now) <= now and not lane.seen.has(key, answer, now):
                lanes += (lane,)
        if not lanes:
            return ()
        event: Any = ExposureEvent(
            details.flag_key,
            plain_copy(details.value),
            details.variant,
            reason,
            details.error_code,
            metadata,
            provider_name,
            context=context,
            domain=domain,
            id=next(ids.stream),
            _time_ns=time_ns(),
            split=details.split,
            _attribute_names=self.exposure_attributes,
        )
        if self.before_send is not None or self.private_attributes is not None:
            if (event := self.screen(event, lanes)) is None:
                return ()
            if self.before_send is not None:  # It may have changed the user, as a pseudonym does.
                key = hash(answer := answer_of(event))
                lanes = _without_repeats(lanes, answer, now)
        holds: Holds = ()
        for lane in lanes:
            if lane.accept is None or self.accepts(lane, event):
                if self.exposure_window:
                    lane.seen.add(key, now + self.exposure_window, event.reason)
                if not event.context._targeting_key:
                    self.mistakes.no_targeting_key(event.flag_key)
                if hold := lane.offer(event):
                    holds += (hold,)
        return holds


def _without_repeats(lanes: Sequence[Outlet], answer: Answer, now: float) -> tuple[Outlet, ...]:
    return tuple(lane for lane in lanes if not lane.seen.has(hash(answer), answer, now))


def _checked(result: object, given: E) -> E | None:
    """Check what `before_send` returned. An event that it built itself has not been checked yet."""
    if result is None:
        return None
    if not isinstance(result, type(given)):
        raise TypeError(f"it returned a {type(result).__name__}, not a {type(given).__name__}")
    return given if result is given else result._checked()


def _failure(function: str, error: Exception, event: Event) -> str:
    details: TrackingEventDetails | None = getattr(event, "details", None)
    held = event.context._as_mapping(), details and details._as_mapping()
    return f"{function} failed: {type(error).__name__}: {without_values(error, *held)}"
