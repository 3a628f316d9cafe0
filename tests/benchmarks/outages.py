"""What a sink in trouble, or an event over the limits, costs the application.

Each case runs in a process of its own. A stall is the CPU time of the loop's thread between two
turns of a task that does nothing else, so other work on the machine does not count.
"""

import asyncio
import gc
import logging
import resource
import tempfile
from time import monotonic, process_time, thread_time

from aioopenfeature import Delivery, EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.errors import BatchRejectedError
from aioopenfeature.exporters import FileExporter
from tests.benchmarks.measure import in_child, peak_megabytes

TROUBLES = ("down", "slow", "hung", "refusing")
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


class Troubled(Exporter):
    def __init__(self, trouble, seconds):
        # A slow sink that took 64 batches at once would keep up.
        delivery = Delivery(max_concurrency=4) if trouble == "slow" else None
        super().__init__(name="sink", delivery=delivery)
        self.trouble, self.seconds, self.calls = trouble, seconds, 0

    async def export(self, events):
        self.calls += 1
        await asyncio.sleep({"slow": self.seconds, "hung": 3600}.get(self.trouble, 0.001))
        if self.trouble == "down":
            raise ConnectionRefusedError("nobody is listening")
        if self.trouble == "refusing":
            raise BatchRejectedError("HTTP 400")


def track_ordinary(client, number):
    user = {"email": f"user-{number}@example.com", "browser": BROWSER, "plan": "pro"}
    page = {"url": f"https://shop.example/items/{number}", "title": f"Item {number}"}
    client.track_nowait(
        "view", EvaluationContext(f"user-{number}", user), TrackingEventDetails(1, page)
    )


def outage(trouble, has_spool, events, seconds):
    """Fill the queue, let calls time out, and then stop with a timeout of `seconds`."""
    logging.disable(logging.WARNING)
    stalls, is_filling = [], False

    async def watch():
        while True:
            before = thread_time()
            await asyncio.sleep(0 if is_filling else 0.001)
            stalls.append(thread_time() - before)

    async def main(directory):
        nonlocal is_filling
        spool = directory if has_spool else None
        delivery = Delivery(queue_size=events, timeout=seconds, spool=spool)
        api = OpenFeature(exporters=[sink := Troubled(trouble, seconds * 0.9)], delivery=delivery)
        await api.start()
        client, watcher = api.get_client(), asyncio.create_task(watch())
        gc.collect()
        is_filling = True
        for number in range(events * 5 // 3):  # Enough for the queue and for every call.
            track_ordinary(client, number)
            if number % 50 == 0:
                await asyncio.sleep(0)
        is_filling = False
        await asyncio.sleep(seconds * 1.1)
        pending, began, used = api.stats()["sink"].pending, monotonic(), thread_time()
        await api.stop(seconds)
        took, used = monotonic() - began, thread_time() - used
        watcher.cancel()
        stats = api.stats()["sink"]
        assert sink.calls
        assert stats.submitted == stats.delivered + stats.dropped + stats.failed + stats.pending
        return max(stalls) * 1000, took, used * 1000, pending

    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(main(directory))


def doubling():
    value = ["leaf"]
    for _ in range(30):
        value = [value, value]
    return value


OVERSIZED = {
    "a string of 100 MB": lambda: "x" * 10**8,
    "one row, 100,000 times": lambda: [{"sku": "A-1", "note": "x" * 200}] * 100_000,
    "30 levels that each double": doubling,
}


def oversized(kind, has_spool):
    """Give the CPU time and memory that one event takes, from `track` to the end of a flush."""
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    said = []
    logging.getLogger("aioopenfeature").addFilter(lambda record: said.append(record.getMessage()))

    async def main(directory):
        delivery = Delivery(spool=f"{directory}/spool" if has_spool else None)
        exporter = FileExporter(f"{directory}/events")
        async with OpenFeature(exporters=[exporter], delivery=delivery) as api:
            track_ordinary(client := api.get_client(), 0)
            assert await api.flush()
            value = OVERSIZED[kind]()
            memory, began = peak_megabytes(), process_time()
            await client.track("culprit", {"targeting_key": "user"}, {"cargo": value})
            await api.flush()
            cost = (process_time() - began) * 1000, peak_megabytes() - memory
        return *cost, any("culprit" in text or "cargo" in text for text in said)

    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(main(directory))


def run(quick):
    events, seconds = (2000, 0.1) if quick else (100_000, 1)
    print(f"\nA sink in trouble, and a queue of {events:,}: longest stall, and stop({seconds})")
    for has_spool in (False, True):
        for trouble in TROUBLES:
            stall, stop, used, pending = in_child(
                "outages", "outage", trouble, has_spool, events, seconds
            )
            name = f"{trouble}, {'with a' if has_spool else 'no'} spool"
            stopped = f"{stop:8.2f} s ({used:3.0f} ms of CPU)"
            print(f"  {name:24}{stall:8.1f} ms{stopped}{pending:10,} pending", flush=True)
    print("\nOne event over the limits: CPU time, and growth of peak memory")
    for has_spool in (False, True):
        for kind in OVERSIZED:
            time, memory, is_named = in_child("outages", "oversized", kind, has_spool)
            name = f"{kind}, {'with a' if has_spool else 'no'} spool"
            note = "" if is_named else "  (no warning names it)"
            print(f"  {name:44}{time:8.1f} ms{memory:8.1f} MB{note}", flush=True)
