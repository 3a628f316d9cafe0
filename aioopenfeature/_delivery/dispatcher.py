"""What callers share on the way to the lanes: vetting events, and exposures."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outlet import Outlet
from aioopenfeature._delivery.pacing import Pacer
from aioopenfeature._model.events import ExposureEvent, variation_of
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.snapshot import as_name, plain_copy
from aioopenfeature._model.structure import NONFINITE, EvaluationContext, TrackingEventDetails


class Dispatcher:
    """The caller's side of delivery. Nothing here waits for a sink."""

    def __init__(self) -> None:
        self.exposure_lanes: tuple[Outlet, ...] = ()
        self.pacer = Pacer()
        self.reset()

    def reset(self) -> None:
        self.private: frozenset[str] = frozenset()
        self.exposure_window = 3600.0
        self.exposure_attributes: tuple[str, ...] = ()
        self.throttle = Throttle()
        self._warned_of_no_key = False

    def set_lanes(self, every: Iterable[Lane], for_exposures: Iterable[Outlet]) -> None:
        self.exposure_lanes = tuple(for_exposures)
        self.pacer.set_lanes(every)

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
        elif details._problem in (None, NONFINITE):
            if details._problem or context._problem:
                message = "Event %.100r holds NaN or an infinity, which is written as null"
                self.throttle.warn(name[:100], message, name)
            if not context._primary:
                self._warn_of_no_key(name)
            return name
        else:
            why = f"invalid event {name[:100]!r}: {details._problem}"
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
        key = hash((domain, details.flag_key, context._primary, variation))
        now = monotonic()
        event = None
        for lane in self.exposure_lanes:
            seen = lane.seen
            if seen.recent.get(key, now) > now:
                continue
            if self.exposure_window and not seen.add(key, now, self.exposure_window):
                continue
            if event is None:
                if not context._primary:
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
                    split=details.split,
                    _attribute_names=self.exposure_attributes,
                )
            lane.offer(event)
