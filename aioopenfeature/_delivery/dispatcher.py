"""What callers share on the way to the lanes: vetting events, exposures, and taking turns."""

import weakref
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outlet import Outlet
from aioopenfeature._model.events import ExposureEvent, variation_of
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.snapshot import Snapshot, plain_copy
from aioopenfeature._model.structure import NONFINITE, EvaluationContext, TrackingEventDetails
from aioopenfeature._support.loop import current_task
from aioopenfeature._support.signal import Turn

#: Calls between two looks at whether their caller is holding the loop.
_STRIDE = 64
_TURN = 0.001
#: More turns of the loop than it takes to wake a lane's worker.
_WAKING_TURNS = 8


class Dispatcher:
    """The caller's side of delivery. Nothing here waits for a sink."""

    def __init__(self) -> None:
        self.exposure_lanes: tuple[Outlet, ...] = ()
        #: Each awaited call counts this down, and awaits `pace` when it runs out.
        self.calls_to_pace = _STRIDE
        self._lanes: tuple[Lane, ...] = ()
        self._stride = _STRIDE
        self._turn = Turn(_TURN)
        self._last_task: Callable[[], object] = lambda: None
        self.reset()

    def reset(self) -> None:
        self.private: frozenset[str] = frozenset()
        self.exposure_window = 3600.0
        self.throttle = Throttle()
        self._warned_of_no_key = False

    def set_lanes(self, every: Iterable[Lane], for_exposures: Iterable[Outlet]) -> None:
        self._lanes, self.exposure_lanes = tuple(every), tuple(for_exposures)
        quarters = [lane.settings.queue_size // 4 for lane in self._lanes]
        self.calls_to_pace = self._stride = max(1, min([_STRIDE, *quarters]))

    def vet(
        self,
        lanes: tuple[Outlet, ...],
        given: object,
        context: EvaluationContext,
        details: TrackingEventDetails,
    ) -> str | None:
        """Look at an unusual event: return its name as plain text, or count it as failed."""
        name = given if type(given) is str and given else as_name(given)
        if name is None:
            why = "invalid event: its name must be a string that is not empty"
        elif details._flaw in (None, NONFINITE):
            if details._flaw or context._flaw:
                message = "Event %.100r holds NaN or an infinity, which is written as null"
                self.throttle.warn(name[:100], message, name)
            if not context._head:
                self._warn_of_no_key(name)
            return name
        else:
            why = f"invalid event {name[:100]!r}: {details._flaw}"
        for lane in lanes:
            lane.refuse(why)
        return None

    def _warn_of_no_key(self, name: str) -> None:
        if not self._warned_of_no_key:
            self._warned_of_no_key = True
            logger.warning(
                "An event (%.100r) has no targeting key, so it cannot be joined to an experiment. "
                "Pass a context, or set a transaction context. This is said once.",
                name,
            )

    def expose(
        self,
        details: FlagEvaluationDetails[Any],
        context: EvaluationContext,
        domain: str | None,
        provider_name: str,
    ) -> None:
        """Queue an exposure for each exporter that has not had the same one lately."""
        value, variation = details.value, details.variant
        if not variation or details.reason == "DISABLED":
            value = plain_copy(value)
            variation = variation_of(value, details.variant, details.reason, details.error_code)
        key = hash((domain, details.flag_key, context._head, variation))
        now = monotonic()
        event = None
        for lane in self.exposure_lanes:
            seen = lane.seen
            if seen.recent.get(key, now) > now:
                continue
            if self.exposure_window and not seen.add(key, now, self.exposure_window):
                continue
            if event is None:
                if not context._head:
                    self._warn_of_no_key(details.flag_key)
                event = ExposureEvent(
                    details.flag_key,
                    plain_copy(value),
                    details.variant,
                    details.reason,
                    details.error_code,
                    details.flag_metadata,
                    provider_name,
                    context=context._without(self.private) if self.private else context,
                    domain=domain,
                )
            lane.offer(event)

    async def pace(self) -> None:
        """Give the loop a turn if a tight loop is holding it; otherwise return at once.

        Yielding is not enough for a sink that works in a thread, because the loop takes the GIL
        back before the thread wakes. So a tight loop that is outrunning a working sink pauses.
        """
        self.calls_to_pace = self._stride
        if (task := current_task()) is None:  # Whatever drives this call could not resume it.
            return
        # A long turn of the loop may be many requests, each of which makes only a few calls.
        is_same_task, self._last_task = self._last_task() is task, weakref.ref(task)
        if (self._turn.is_over() and is_same_task) or self._stride < _STRIDE:
            if any(lane.is_falling_behind() for lane in self._lanes):
                await anyio.sleep(_TURN)
            else:
                await checkpoint()
            for _ in range(_WAKING_TURNS):  # On a busy loop, that pause was only one or two.
                if not any(lane.lacks_only_a_worker(self._stride) for lane in self._lanes):
                    break
                await checkpoint()
            self._turn.reset()


def as_name(given: object) -> str | None:
    """Read the name of an event or a flag, which may be an `Enum`. None if it is no name."""
    name = Snapshot().field("name", given) if not isinstance(given, bytes) else None
    return name if type(name) is str and name.strip() else None
