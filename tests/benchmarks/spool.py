"""The spool: its throughput, what it adds to a call, how soon it writes, and draining a backlog."""

import asyncio
import tempfile
import time

from aioopenfeature import Delivery, Exporter, OpenFeature
from aioopenfeature.exporters import WebhookExporter
from tests.benchmarks.collector import collector, take_count
from tests.benchmarks.load import purchase
from tests.benchmarks.measure import in_child, interleave, peak_megabytes, show
from tests.benchmarks.tracking import checked_run

ATTRIBUTES = {"plan": "pro", "country": "DE"}


class Down(Exporter):
    async def export(self, events):
        raise ConnectionError


def instance(exporter, directory, **options):
    return OpenFeature(
        exporters=[exporter], delivery=Delivery(spool=directory, overflow="wait"), **options
    )


def sustained(url, directory, events):
    async def main():
        async with instance(WebhookExporter(url), directory) as api:
            client, began = api.get_client(), time.perf_counter()
            for number in range(events):
                await client.track(*purchase(number, ATTRIBUTES))
            assert await api.flush()
            return events / (time.perf_counter() - began)

    return asyncio.run(main())


def time_to_disk(directory, events):
    """The longest wait until an event is on disk, with a `persist` that hurries nothing."""

    async def main():
        async with instance(Down(), directory, shutdown_timeout=0) as api:
            longest = 0
            for number in range(events):
                began = time.perf_counter()
                await api.get_client().track(*purchase(number, ATTRIBUTES))
                assert await api.persist()
                longest = max(longest, time.perf_counter() - began)
            return longest * 1000

    from aioopenfeature._delivery.spool.writer import SpoolWriter

    def do_not_hurry(writer):
        ticket = writer._file_check.ask()
        writer.store.bell.ring()
        return ticket

    SpoolWriter.hurry = do_not_hurry
    return asyncio.run(main())


def fill(directory, events):
    async def main():
        async with instance(Down(name="sink"), directory, shutdown_timeout=0) as api:
            client = api.get_client()
            for number in range(events):
                await client.track(*purchase(number, ATTRIBUTES))
            assert await api.persist(600)
        return peak_megabytes()

    return asyncio.run(main())


def drain(url, directory):
    async def main():
        api = instance(WebhookExporter(url, name="sink"), directory)
        began = time.perf_counter()
        async with api:
            assert await api.flush()
        return time.perf_counter() - began, peak_megabytes()

    return asyncio.run(main())


def run(quick):
    rounds, events = (1, 2000) if quick else (5, 100_000)
    with collector() as url, tempfile.TemporaryDirectory() as directory:

        def rate(spool):
            figure = in_child("spool", "sustained", url, spool, events)
            assert take_count(url) == events
            return figure

        rates = {"spooled": lambda: rate(directory), "in memory": lambda: rate(None)}
        show(
            "Tracked and sent to a webhook",
            "events/s",
            interleave(rounds, rates),
            tuple(rates),
        )
        bursts = 1 if quick else 10
        calls = {
            "with a spool": lambda: checked_run(url, bursts, "ours", directory)[0],
            "without": lambda: checked_run(url, bursts, "ours")[0],
        }
        figures = interleave(rounds, calls)
        show("The median track call", "µs", figures, tuple(calls))

        peaks = {}

        def backlog(size):
            filling = in_child("spool", "fill", directory, size)
            seconds, draining = in_child("spool", "drain", url, directory)
            assert take_count(url) == size
            peaks[size] = f"{filling:.0f} MB filling, {draining:.0f} MB draining"
            return seconds

        sizes = {f"{size:,} events": lambda s=size: backlog(s) for size in (events * 10, events)}
        show("Draining a backlog", "s", interleave(1, sizes), tuple(sizes))
        for size, peak in peaks.items():
            print(f"  Peak memory for {size:,}: {peak}")
        longest = in_child("spool", "time_to_disk", directory, 5 if quick else 200)
        print(f"Longest time from a call to the disk: {longest:.0f} ms")
