"""The lane that takes events to a provider's `track_batch` or `track`."""

from collections.abc import Awaitable
from typing import Any

from aioopenfeature._concurrency.threads import PluginThread, ThreadPool, awaitable
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.lane import Lane, Sink, for_batches
from aioopenfeature._delivery.outcomes.call_limit import CallRange, call_range


def lane_for(
    provider: Provider, name: str, stats_key: str, settings: Delivery, under_gevent: PluginThread
) -> Lane | None:
    """Make a lane for a provider that tracks, and give None for one that does not."""
    track_batch = getattr(provider, "track_batch", None)
    takes_batches = callable(track_batch)
    method: Any = track_batch if takes_batches else getattr(provider, "track", None)
    if not callable(method):
        return None
    calls = call_range(settings.max_concurrency, method, threads=provider._track_thread_count)
    settings = Delivery(max_concurrency=calls.most)._over(settings)
    threads = ThreadPool(name, calls.most, under_gevent)
    if takes_batches:
        kinds = ("tracking",) if provider._accept is None else KINDS
        send = for_batches(method, threads)
        sink = Sink(send, threads, calls, kinds=kinds, accept=provider._accept)
    else:
        sink = _one_event_sink(method, threads, calls)
        settings = Delivery(batch_size=1)._over(settings)
    # A provider that sends through an exporter of its own has to pass the settings on to it.
    if isinstance(getattr(provider, "effective_delivery", None), Delivery):
        provider.effective_delivery = settings  # type: ignore[attr-defined]
    return Lane(name, stats_key, settings, sink)


def _one_event_sink(method: Any, threads: ThreadPool, calls: CallRange) -> Sink:
    track = awaitable(method, threads)

    def send(entries: list[Entry]) -> Awaitable[object]:
        event: Any = entries[0].event
        return track(event.name, event.context, event.details)

    # `track` is given no id, so its provider could not tell a second call from a second event.
    return Sink(send, threads, calls, repeatable=False)
