"""The lane that takes events to a provider's `track_batch` or `track`."""

from collections.abc import Awaitable
from typing import Any

from aioopenfeature._concurrency.threads import PluginThread, ThreadPool, awaitable
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.lane import Lane, Sink, for_batches


def lane_for(
    provider: Provider, name: str, stats_key: str, settings: Delivery, under_gevent: PluginThread
) -> Lane | None:
    """Make a lane for a provider that tracks, and give None for one that does not."""
    threads = ThreadPool(name, settings.max_concurrency, under_gevent)
    if callable(track_batch := getattr(provider, "track_batch", None)):
        kinds = ("tracking",) if provider._accept is None else KINDS
        send = for_batches(track_batch, threads)
        sink = Sink(send, threads, repeatable=True, kinds=kinds, accept=provider._accept)
    elif callable(track := getattr(provider, "track", None)):
        sink = _one_event_sink(track, threads)
        settings = Delivery(batch_size=1)._over(settings)
    else:
        return None
    # A provider that sends through an exporter of its own has to pass the settings on to it.
    if isinstance(getattr(provider, "effective_delivery", None), Delivery):
        provider.effective_delivery = settings  # type: ignore[attr-defined]
    return Lane(name, stats_key, settings, sink)


def _one_event_sink(method: Any, threads: ThreadPool) -> Sink:
    track = awaitable(method, threads)

    def send(entries: list[Entry]) -> Awaitable[object]:
        event: Any = entries[0].event
        return track(event.name, event.context, event.details)

    # `track` is given no id, so its provider could not tell a second call from a second event.
    return Sink(send, threads, repeatable=False)
