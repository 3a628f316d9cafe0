"""A queue that keeps growing, and the warning that it brings."""

import threading

from aioopenfeature import Delivery, OpenFeature
from tests.support.sinks import FOR_EVER, eventually, track, warnings


def growth_warnings(caplog):
    return [message for message in warnings(caplog) if "keeps growing" in message]


async def outrun_a_blocking_track(monkeypatch, provider, *, threads, max_concurrency):
    """Give the provider a `track` that blocks. Each turn doubles the events and ends one call."""
    monkeypatch.setattr("aioopenfeature._delivery.outcomes.backlog.BACKLOG_LOOK", 0)
    may_answer, calls = threading.Semaphore(0), []

    def blocking_track(self, name, context, details):
        calls.append(name)
        may_answer.acquire()

    monkeypatch.setattr(type(provider), "track", blocking_track)
    bursts = [threads * 2**turn for turn in range(1, 7)]
    delivery = Delivery(max_concurrency=max_concurrency, timeout=FOR_EVER)
    async with OpenFeature(provider, delivery=delivery) as api:
        for ended, burst in enumerate(bursts):
            await track(api, *range(burst))
            await eventually(lambda ended=ended: len(calls) >= threads + ended)
            may_answer.release()
        may_answer.release(sum(bursts))
