"""Following one event into every sink."""

from collections.abc import Awaitable, Callable
from typing import Literal

import anyio
import attrs

from aioopenfeature._cli.instances import hurry, running
from aioopenfeature._cli.output import Failure
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations, SinkView
from aioopenfeature._model.events import Event


@attrs.frozen
class Outcome:
    sink: str
    outcome: Literal["delivered", "skipped", "failed"]
    detail: str | None = None


def _outcome(sink: SinkView, why_closed: str | None, timeout: float) -> Outcome:
    stats = sink.stats()
    if stats and stats.delivered:
        retries = stats.retried and f"after {stats.retried} failure(s): {stats.last_error}"
        return Outcome(sink.name, "delivered", retries or None)
    if why_closed:
        return Outcome(sink.name, "failed", why_closed)
    if stats and stats.submitted:
        return Outcome(sink.name, "failed", stats.last_error or f"no answer in {timeout:g} s")
    if stats and stats.filtered:
        return Outcome(sink.name, "skipped", "does not accept this event")
    return Outcome(sink.name, "skipped", "takes only exposures" if stats else "does not track")


async def send(
    api: OpenFeature,
    domain: str | None,
    track: Callable[[], Awaitable[None]],
    timeout: float,
    progress: Callable[[str], object],
) -> tuple[Event, list[Outcome]]:
    """Track an event, and wait for each sink. One that takes no such event must still start."""
    operations = Operations(api)
    events, sinks = operations.collect_events(), operations.sinks([domain])
    async with running(api):
        await track()
        if not events:
            causes = (stats.last_error for stats in api.stats().values() if stats.failed)
            raise Failure(next(causes, None) or "the event is not valid, and no sink accepts it")
        with anyio.move_on_after(timeout):
            while waiting := [sink.name for sink in sinks if not sink.is_done()]:
                progress(f"Waiting for {waiting[0]}")
                await hurry(api)
        troubles = [sink.trouble() for sink in sinks]
    # The stop is a last chance for delivery, so the counts are read after it.
    return events[0], [_outcome(sink, w, timeout) for sink, w in zip(sinks, troubles, strict=True)]
