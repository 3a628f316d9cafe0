"""A queue's memory, garbage collection, the loop's longest stall, idling, and how costs grow."""

import asyncio
import gc
import time
import tracemalloc
from statistics import median

from aioopenfeature import Delivery, EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import WebhookExporter
from tests.benchmarks.collector import collector, take_count
from tests.benchmarks.measure import in_child, interleave, show


class Encoder(Exporter):
    """Holds its first batch until it is opened up, and then does what any exporter must."""

    def __init__(self):
        super().__init__(delivery=Delivery(max_concurrency=1, timeout=3600))
        self.gate = asyncio.Event()

    async def export(self, events):
        await self.gate.wait()
        for event in events:
            event.to_dict()


def purchase(number, attributes):
    context = EvaluationContext(f"user-{number}", attributes)
    return "purchase", context, TrackingEventDetails(9.5, {"currency": "EUR", "items": 2})


def bytes_for_each_event(events):
    api = OpenFeature(exporters=[Encoder()])
    tracemalloc.start()
    for number in range(events):
        api.get_client().track_nowait(*purchase(number, {"plan": "pro", "country": "DE"}))
    assert api.stats()["Encoder"].pending == events
    return tracemalloc.get_traced_memory()[0] / events


def full_collections(events):
    """The CPU of a full garbage collection with nothing queued, and then with a full queue."""

    def milliseconds():
        began = time.thread_time()
        gc.collect()
        return (time.thread_time() - began) * 1000

    api = OpenFeature(exporters=[Encoder()])
    empty = median(milliseconds() for _ in range(7))
    for number in range(events):
        api.get_client().track_nowait(*purchase(number, {"plan": "pro", "country": "DE"}))
    assert api.stats()["Encoder"].pending == events
    return empty, median(milliseconds() for _ in range(7))


def longest_call(events):
    """The most CPU that one call takes while a queue fills."""
    client, longest = OpenFeature(exporters=[Encoder()]).get_client(), 0
    for number in range(events):
        began = time.thread_time()
        client.track_nowait(*purchase(number, {"plan": "pro", "country": "DE"}))
        longest = max(longest, time.thread_time() - began)
    return longest * 1000


def longest_stall(url, events):
    """The most CPU that the loop's thread spends between two turns while a full queue drains."""

    async def main():
        async with OpenFeature(exporters=[WebhookExporter(url)]) as api:
            await api.get_client().track(*purchase(0, {}))
            await api.flush()
            for number in range(events):
                api.get_client().track_nowait(*purchase(number, {"plan": "pro", "country": "DE"}))
            flush, longest, last = asyncio.create_task(api.flush()), 0, time.thread_time()
            while not flush.done():
                await asyncio.sleep(0)
                longest, last = max(longest, (now := time.thread_time()) - last), now
            assert flush.result()
            return longest * 1000

    return asyncio.run(main())


def idle(url, seconds):
    async def main():
        async with OpenFeature(exporters=[WebhookExporter(url)]) as api:
            await api.get_client().track(*purchase(0, {}))
            await api.flush()
            await asyncio.sleep(0.1)
            timers = sum(not timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)
            began = time.process_time()
            await asyncio.sleep(seconds)
            return (time.process_time() - began) * 1000, timers

    return asyncio.run(main())


def cost_of_an_event(events, attributes, tasks):
    """CPU for each event, from its call until a queue that held them all has drained."""

    async def main():
        fields = {f"attribute-{number}": number for number in range(attributes)}
        exporter = Encoder()
        async with OpenFeature(exporters=[exporter], delivery=Delivery(queue_size=events)) as api:

            async def work(numbers):
                for number in numbers:
                    await api.get_client().track(*purchase(number, fields))
                    await asyncio.sleep(0)

            gc.collect()
            began = time.process_time()
            await asyncio.gather(*(work(range(n, events, tasks)) for n in range(tasks)))
            exporter.gate.set()
            assert await api.flush()
            assert api.stats()["Encoder"].delivered == events
            return (time.process_time() - began) / events * 1e6

    return asyncio.run(main())


def run(quick):
    rounds, events = (1, 2000) if quick else (3, 100_000)
    print(f"\nA queued event: {in_child('load', 'bytes_for_each_event', events):.0f} bytes")
    empty, full = zip(
        *(in_child("load", "full_collections", events) for _ in range(rounds)), strict=True
    )
    figures = {f"{events:,} queued": full, "none queued": empty}
    show("A full garbage collection", "ms of CPU", figures, tuple(figures))
    longest = max(in_child("load", "longest_call", events) for _ in range(rounds))
    print(f"Longest call while {events:,} events are queued: {longest:.1f} ms")
    with collector() as url:
        stalls = [in_child("load", "longest_stall", url, events) for _ in range(rounds)]
        assert take_count(url) == rounds * (events + 1)
        print(f"Longest stall while {events:,} events drain to a webhook: {max(stalls):.1f} ms")
        seconds = 0.1 if quick else 3
        cpu, timers = in_child("load", "idle", url, seconds)
        print(f"Idle for {seconds} s: {cpu:.2f} ms of CPU, {timers} timers")
    events //= 5
    cases = {
        "base": (events, 5, 100),
        "10 times the queue": (events * 10, 5, 100),
        "10 times the attributes": (events, 50, 100),
        "10 times the tasks": (events, 5, 1000),
    }
    runs = {
        name: lambda c=case: in_child("load", "cost_of_an_event", *c)
        for name, case in cases.items()
    }
    show(
        f"An event, with a queue of {events:,}, 5 attributes and 100 tasks as the base",
        "µs of CPU",
        interleave(rounds, runs),
        *((name, "base") for name in [*cases][1:]),
    )
