"""Machine instructions for each call on the hot paths, counted by valgrind's callgrind.

    python -m tests.benchmarks.instructions [OTHER_CHECKOUT]

Counts do not drift as times do. The garbage collector is off, and each case begins with an empty
queue unless it says otherwise. Given another checkout, it prints how this one compares.
"""

import asyncio
import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CALLS, LONG_QUEUE = 1000, 2000
CASES = [
    "track, arguments included",
    "track, arguments made before",
    "track, plain mappings",
    "track, nested details",
    "track, behind a long queue",
    "track and delivery by HTTP",
    "evaluation",
    "evaluation, with an API context",
    "evaluation, three hooks",
    "evaluation, repeated exposure",
    "evaluation, new user and exposure",
]


async def make_the_calls(url):
    """Run under callgrind, which writes a count at each call of `getppid`."""
    from aioopenfeature import (
        Delivery,
        EvaluationContext,
        Exporter,
        Hook,
        OpenFeature,
        TrackingEventDetails,
    )
    from aioopenfeature.exporters import WebhookExporter
    from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

    class Discard(Exporter):
        async def export(self, events):
            pass

    class Idle(Hook):
        def before(self, hook_context, hints):
            pass

        def after(self, hook_context, details, hints):
            pass

    instances = []

    async def client(batch_size=50_000, **settings):
        provider = InMemoryProvider({"flag": InMemoryFlag("on", {"on": True})})
        delivery = Delivery(batch_size=batch_size, flush_interval=3600, timeout=600)
        api = OpenFeature(provider, delivery=delivery, startup_timeout=600, **settings)
        await api.start()
        instances.append(api)
        return api.get_client()

    bare, hooked = await client(), await client(hooks=[Idle(), Idle(), Idle()])
    shared = await client(context={"service": "shop"})
    full = await client(exporters=[Discard()])
    posting = await client(CALLS, exporters=[WebhookExporter(url)])
    *_, full_api, posting_api = instances
    traits, more = {"plan": "pro", "country": "DE", "age": 31}, {"currency": "EUR"}
    user, details = EvaluationContext("u", traits), TrackingEventDetails(9.5, more)
    cart = {"items": [{"sku": "A-1", "count": 2}, {"sku": "B-2", "count": 1}]}
    calls = [
        lambda n: full.track("buy", EvaluationContext(n, traits), TrackingEventDetails(9.5, more)),
        lambda n: full.track("buy", user, details),
        lambda n: full.track("buy", {"targetingKey": n, **traits}, {"value": 9.5, **more}),
        lambda n: full.track("buy", user, TrackingEventDetails(9.5, cart)),
        lambda n: full.track("buy", EvaluationContext(n, traits), TrackingEventDetails(9.5, more)),
        lambda n: posting.track("buy", EvaluationContext(n, traits), TrackingEventDetails(9, more)),
        lambda n: bare.get_boolean_value("flag", False, user),
        lambda n: shared.get_boolean_value("flag", False, user),
        lambda n: hooked.get_boolean_value("flag", False, user),
        lambda n: full.get_boolean_value("flag", False, user),
        lambda n: full.get_boolean_value("flag", False, EvaluationContext(n, traits)),
    ]
    # Counting begins only now, because it makes imports slow.
    switch = ["callgrind_control", "--instr=on", str(os.getpid())]
    await asyncio.to_thread(subprocess.run, switch, check=True, capture_output=True)
    gc.disable()
    keys = [f"user-{number}" for number in range(CALLS)]
    for case, call in zip(CASES, calls, strict=True):
        for number in range(LONG_QUEUE if "long queue" in case else 50):
            await call(f"warm-{number}")
        assert await posting_api.flush()
        os.getppid()
        for key in keys:
            await call(key)
        if "HTTP" in case:
            assert await posting_api.flush()
        os.getppid()
        assert await full_api.flush()
    os._exit(0)


def count(checkout, url):
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid"]
        callgrind += ["--instr-atstart=no", "--callgrind-out-file=count"]
        subprocess.run(
            [
                *callgrind,
                sys.executable,
                "-P",
                __file__,
                "--child",
                url,
            ],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(Path(checkout).resolve()), "PYTHONHASHSEED": "0"},
            check=True,
        )
        dumps = [Path(folder, f"count.{2 * n + 2}").read_text() for n in range(len(CASES))]
    return [int(re.search(r"^totals: (\d+)", dump, re.MULTILINE)[1]) / CALLS for dump in dumps]


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        asyncio.run(make_the_calls(sys.argv[2]))
    from tests.benchmarks.collector import collector

    with collector() as url:
        ours, *others = (count(one, url) for one in [Path(__file__).parents[2], *sys.argv[1:]])
    for case, mine, *theirs in zip(CASES, ours, *others, strict=True):
        beside = "".join(f"{other:10,.0f}{mine / other - 1:+8.1%}" for other in theirs)
        print(f"{case:36}{mine:10,.0f}{beside}")
