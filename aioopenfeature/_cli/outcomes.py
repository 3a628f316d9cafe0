"""Following one event into every sink."""

from collections.abc import Callable
from typing import Literal

import anyio
import attrs

from aioopenfeature._cli.instances import hurry, running, trouble
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.managed import Managed
from aioopenfeature._core.managed_provider import ManagedProvider, NoProvider
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.events import Event
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails


@attrs.frozen
class Outcome:
    sink: str
    outcome: Literal["delivered", "skipped", "failed"]
    detail: str | None = None


@attrs.frozen
class _Sink:
    name: str
    plugin: Managed
    #: None for a provider that does not track.
    lane: Lane | None

    def is_done(self) -> bool:
        if self.plugin.set_up_error():
            return True
        return self.plugin.is_settled() and not (self.lane and self.lane.pending)

    def outcome(self, why_closed: str | None, timeout: float) -> Outcome:
        stats = self.lane and self.lane.stats()
        if stats and stats.delivered:
            retries = stats.retried and f"after {stats.retried} failure(s): {stats.last_error}"
            return Outcome(self.name, "delivered", retries or None)
        if why_closed:
            return Outcome(self.name, "failed", why_closed)
        if stats and stats.submitted:
            return Outcome(self.name, "failed", stats.last_error or f"no answer in {timeout:g} s")
        return Outcome(self.name, "skipped", "takes only exposures" if stats else "does not track")


async def send(
    api: OpenFeature,
    domain: str | None,
    call: tuple[str, EvaluationContext, TrackingEventDetails],
    timeout: float,
    progress: Callable[[str], object],
) -> tuple[Event, list[Outcome]]:
    """Track an event, and wait for each sink. One that takes no such event must still start."""
    registry = api._runtime.registry
    events: list[Event] = []
    registry.set_taps([events.append])
    sinks = [
        _Sink(lane.name if lane else binding.name, binding.plugin, lane)
        for binding in (registry.route(domain).binding, *registry.exporters)
        for lane in binding.lanes or (None,)
        if not _is_stand_in(binding.plugin)
    ]
    async with running(api):
        await api.get_client(domain).track(*call)
        with anyio.move_on_after(timeout):
            while waiting := [sink.name for sink in sinks if not sink.is_done()]:
                progress(f"Waiting for {waiting[0]}")
                await hurry(api)
        troubles = [trouble(sink.plugin) for sink in sinks]
    # The stop is a last chance for delivery, so the counts are read after it.
    return events[0], [sink.outcome(w, timeout) for sink, w in zip(sinks, troubles, strict=True)]


def _is_stand_in(plugin: Managed) -> bool:
    return isinstance(plugin, ManagedProvider) and isinstance(plugin.provider, NoProvider)
