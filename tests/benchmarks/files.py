"""The speed of each file format, and how long it stalls the loop.

    python -m tests.benchmarks.files [--quick] [--backend trio]

Each round fills a queue with `track_nowait` and flushes it to a temporary directory, with default
settings. Speed is the events for each second of that drain: by the clock, and by the CPU time of
all threads, which is what one core could do. Beside it, a task sleeps 1 ms at a time; a stall is
how late it woke. "Ours" caps each stall at the CPU time that this process used meanwhile, which
leaves out waiting for other processes. The `idle` row is that task alone: the machine's own noise.
"""

import argparse
import gc
import json
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import anyio

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEvent, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.support import FORMATS, rows

TICK = 0.001
BASELINE = "json.dumps"


def purchases(count):
    for number in range(count):
        user = EvaluationContext(f"user-{number}", {"plan": "pro", "country": "FR", "age": 30})
        yield user, TrackingEventDetails(number / 100, {"currency": "EUR"})


@asynccontextmanager
async def measuring(count):
    result = {"stall": 0.0, "ours": 0.0}

    async def tick():
        last, last_cpu = start, cpu
        while True:
            await anyio.sleep(TICK)
            now, now_cpu = time.perf_counter(), time.process_time()
            late = now - last - TICK
            result["stall"] = max(result["stall"], late)
            result["ours"] = max(result["ours"], min(late, now_cpu - last_cpu))
            last, last_cpu = now, now_cpu
            if done:
                return

    done, start, cpu = False, time.perf_counter(), time.process_time()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(tick)
        try:
            yield result
        finally:
            result["clock"] = count / (time.perf_counter() - start)
            result["cpu"] = count / (time.process_time() - cpu)
            done = True


async def drain(folder, count, options):
    exporter = FileExporter(folder, **options)
    async with OpenFeature(exporters=[exporter]) as api:
        client = api.get_client()
        for user, details in purchases(count):
            client.track_nowait("purchase", user, details)
        gc.collect()  # Or one that the imports have made due could fall in the drain.
        async with measuring(count) as result:
            assert await api.flush(600)
    assert api.stats()[exporter.name].delivered == count
    return result


async def dump_each(folder, count):
    """What a user would write by hand. The dicts are made beforehand, in its favour."""
    events = [TrackingEvent("purchase", d, context=user).to_dict() for user, d in purchases(count)]
    async with measuring(count) as result:
        write_each(folder / "events.jsonl", events)
    return result


def write_each(path, events):
    with path.open("w", encoding="utf-8") as file:
        for event in events:
            file.write(json.dumps(event) + "\n")


async def idle(seconds):
    async with measuring(0) as result:
        await anyio.sleep(seconds)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a brief run, to see that it works")
    parser.add_argument("--backend", choices=["asyncio", "trio"], default="asyncio")
    arguments = parser.parse_args()
    count, rounds = (2_000, 1) if arguments.quick else (100_000, 5)
    work = {BASELINE: [dump_each], **{name: [drain, one] for name, one in FORMATS.items()}}
    results = {name: [] for name in [*work, "idle"]}
    for number in range(rounds):
        for name, (function, *rest) in work.items():
            with tempfile.TemporaryDirectory() as folder:
                call = [function, Path(folder), count, *rest]
                results[name].append(anyio.run(*call, backend=arguments.backend))
                if number == 0:
                    assert len({row["eventId"] for row in rows(Path(folder))}) == count
        results["idle"].append(anyio.run(idle, count / 100_000, backend=arguments.backend))

    def middle(name, measure):
        return median(result[measure] for result in results[name])

    def longest(name, measure):
        stalls = [result[measure] * 1000 for result in results[name]]
        return f"{median(stalls):.1f} ({min(stalls):.1f} to {max(stalls):.1f})"

    print(f"{count:,} events on {arguments.backend}; medians of {rounds} interleaved rounds")
    print(f"{'':10} {'events/s':>9} {'per CPU s':>9} ratio  {'longest stall, ms':26} ours, ms")
    for name in results:
        print(
            f"{name:10} {middle(name, 'clock'):9,.0f} {middle(name, 'cpu'):9,.0f} "
            f"{middle(name, 'cpu') / middle(BASELINE, 'cpu'):5.2f}  "
            f"{longest(name, 'stall'):26} {longest(name, 'ours')}"
        )


if __name__ == "__main__":
    main()
