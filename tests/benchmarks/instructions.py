"""Machine instructions for each call on the hot paths, counted by valgrind's callgrind.

    python -m tests.benchmarks.instructions [OTHER_CHECKOUT]

Counts do not drift as times do. Given another checkout, it prints how this one compares.
"""

import asyncio
import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CALLS = 1000
CASES = [
    "track, arguments included",
    "track, arguments made before",
    "track, plain mappings",
    "track, nested details",
    "evaluation",
    "evaluation, three hooks",
    "evaluation, repeated exposure",
    "evaluation, new user and exposure",
]


async def make_the_calls():
    """Run under callgrind, which writes a count at each call of `getppid`."""
    from aioopenfeature import (
        Delivery,
        EvaluationContext,
        Exporter,
        Hook,
        OpenFeature,
        TrackingEventDetails,
    )
    from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

    class Discard(Exporter):
        async def export(self, events):
            pass

    class Idle(Hook):
        def before(self, hook_context, hints):
            pass

        def after(self, hook_context, details, hints):
            pass

    async def client(**settings):
        provider = InMemoryProvider({"flag": InMemoryFlag("on", {"on": True})})
        delivery = Delivery(batch_size=50_000, flush_interval=3600)
        await (api := OpenFeature(provider, delivery=delivery, **settings)).start()
        return api.get_client()

    bare, hooked = await client(), await client(hooks=[Idle(), Idle(), Idle()])
    full = await client(exporters=[Discard()])
    traits, more = {"plan": "pro", "country": "DE", "age": 31}, {"currency": "EUR"}
    user, details = EvaluationContext("u", traits), TrackingEventDetails(9.5, more)
    cart = {"items": [{"sku": "A-1", "count": 2}, {"sku": "B-2", "count": 1}]}
    calls = [
        lambda n: full.track("buy", EvaluationContext(n, traits), TrackingEventDetails(9.5, more)),
        lambda n: full.track("buy", user, details),
        lambda n: full.track("buy", {"targetingKey": n, **traits}, {"value": 9.5, **more}),
        lambda n: full.track("buy", user, TrackingEventDetails(9.5, cart)),
        lambda n: bare.get_boolean_value("flag", False, user),
        lambda n: hooked.get_boolean_value("flag", False, user),
        lambda n: full.get_boolean_value("flag", False, user),
        lambda n: full.get_boolean_value("flag", False, EvaluationContext(n, traits)),
    ]
    gc.disable()
    keys = [f"user-{number}" for number in range(CALLS)]
    for call in calls:
        for number in range(50):
            await call(f"warm-{number}")
        os.getppid()
        for key in keys:
            await call(key)
        os.getppid()
    os._exit(0)


def count(checkout):
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid"]
        subprocess.run(
            [*callgrind, "--callgrind-out-file=count", sys.executable, "-P", __file__, "--child"],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(Path(checkout).resolve()), "PYTHONHASHSEED": "0"},
            check=True,
        )
        dumps = [Path(folder, f"count.{2 * n + 2}").read_text() for n in range(len(CASES))]
    return [int(re.search(r"^totals: (\d+)", dump, re.MULTILINE)[1]) / CALLS for dump in dumps]


if __name__ == "__main__":
    if sys.argv[1:] == ["--child"]:
        asyncio.run(make_the_calls())
    ours, *others = map(count, [Path(__file__).parents[2], *sys.argv[1:]])
    for case, mine, *theirs in zip(CASES, ours, *others, strict=True):
        beside = "".join(f"{other:10,.0f}{mine / other - 1:+8.1%}" for other in theirs)
        print(f"{case:36}{mine:10,.0f}{beside}")
