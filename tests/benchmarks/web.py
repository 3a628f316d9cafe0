"""CPU for a request, and requests a second, for an endpoint with three flags and a `track`.

FastAPI runs under uvicorn with uvloop and httptools, in a process of its own; this one keeps 100
connections busy. The provider's `track` takes 50 ms: it awaits a timer in ours and sleeps in the
official SDK's, whose `track` has no async form. With the default 64 tracks in flight, ours queues
most events and delivers them after the measured time. With "auto" it keeps up, and pays as it goes.
"""

import asyncio
import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from urllib.request import urlopen

import uvloop

from tests.benchmarks.measure import child_command, interleave, show
from tests.support.pages import ROOT

CONNECTIONS = 100
FLAGS, VARIANTS = ("a", "b", "c"), {"on": True, "off": False}


def bare(app, counts):
    @app.get("/buy")
    async def buy(user: str):
        counts["requests"] += 1
        counts["tracked"] += 1
        return {"user": user, "flags": [True, True, True]}


def floor(app, counts):
    """No SDK at all, but the provider's own work: a task that awaits the timer for each event."""
    tasks = set()

    async def track():
        await asyncio.sleep(0.05)
        counts["tracked"] += 1
        tasks.remove(asyncio.current_task())

    @app.get("/buy")
    async def buy(user: str):
        counts["requests"] += 1
        tasks.add(asyncio.create_task(track()))
        return {"user": user, "flags": [True, True, True]}


def ours(app, counts, in_flight="auto", tracks=True):
    from aioopenfeature import Delivery, EvaluationContext, OpenFeature, TrackingEventDetails
    from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

    class Vendor(InMemoryProvider):
        async def track(self, name, context, details):
            await asyncio.sleep(0.05)
            counts["tracked"] += 1

    flags = {key: InMemoryFlag("on", VARIANTS) for key in FLAGS}
    provider = Vendor(flags) if tracks else InMemoryProvider(flags)
    client = OpenFeature(provider, delivery=Delivery(max_concurrency=in_flight)).get_client()

    @app.get("/buy")
    async def buy(user: str):
        counts["requests"] += tracks
        context = EvaluationContext(user, {"plan": "pro"})
        flags = [
            await client.get_boolean_value("a", False, context),
            await client.get_boolean_value("b", False, context),
            await client.get_boolean_value("c", False, context),
        ]
        await client.track("purchase", context, TrackingEventDetails(9.5))
        return {"user": user, "flags": flags}


def ours_by_default(app, counts):
    ours(app, counts, in_flight=64)


def ours_without_tracking(app, counts):
    ours(app, counts, tracks=False)


def official(app, counts):
    from openfeature import api
    from openfeature.evaluation_context import EvaluationContext
    from openfeature.provider.in_memory_provider import InMemoryFlag, InMemoryProvider
    from openfeature.track import TrackingEventDetails

    class Vendor(InMemoryProvider):
        def track(self, tracking_event_name, evaluation_context=None, tracking_event_details=None):
            time.sleep(0.05)
            counts["tracked"] += 1

    api.set_provider_and_wait(Vendor({key: InMemoryFlag("on", VARIANTS) for key in FLAGS}))
    client = api.get_client()

    @app.get("/buy")
    async def buy(user: str):
        counts["requests"] += 1
        context = EvaluationContext(user, {"plan": "pro"})
        flags = [await client.get_boolean_value_async(key, False, context) for key in FLAGS]
        client.track("purchase", context, TrackingEventDetails(9.5))
        return {"user": user, "flags": flags}


def serve(variant):
    import uvicorn
    from fastapi import FastAPI

    app, counts = FastAPI(), {"requests": 0, "tracked": 0}
    globals()[variant](app, counts)

    @app.get("/counts")
    async def settled_counts():
        for _ in range(3000):
            if counts["tracked"] != counts["requests"]:
                await asyncio.sleep(0.01)
        return {**counts, "cpu": time.process_time()}

    listener = socket.create_server(("127.0.0.1", 0), backlog=2 * CONNECTIONS)
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(
        app, log_level="error", access_log=False, loop="uvloop", http="httptools"
    )
    uvicorn.Server(config).run([listener])


@contextmanager
def server(variant):
    with subprocess.Popen(
        child_command("web", "serve", variant), cwd=ROOT, stdout=subprocess.PIPE
    ) as p:
        try:
            yield int(p.stdout.readline())
        finally:
            p.kill()


async def load(port, seconds):
    answered = 0

    async def connection(number):
        nonlocal answered
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while True:
            writer.write(b"GET /buy?user=u%d HTTP/1.1\r\nHost: shop\r\n\r\n" % number)
            assert (await reader.readuntil(b"}")).endswith(b"[true,true,true]}")
            answered += 1
            if time.perf_counter() > began + seconds:
                return writer.close()

    began = time.perf_counter()
    await asyncio.gather(*map(connection, range(CONNECTIONS)))
    return answered, time.perf_counter() - began


def settled_cpu(port):
    with urlopen(f"http://127.0.0.1:{port}/counts") as answer:
        counts = json.load(answer)
    assert counts["tracked"] == counts["requests"], counts
    return counts["cpu"]


def checked_load(port, seconds):
    """Give the rate, and the server's CPU for each request until its event is delivered."""
    before = settled_cpu(port)
    answered, elapsed = uvloop.run(load(port, seconds))
    return answered / elapsed, (settled_cpu(port) - before) / answered * 1e6


def run(quick):
    rounds, seconds = (1, 0.2) if quick else (21, 0.5)
    variants = {
        "bare": "bare",
        "ours": "ours_by_default",
        "ours, auto": "ours",
        "a provider that does not track": "ours_without_tracking",
        "no SDK, a task for each event": "floor",
    }
    with ExitStack() as stack:
        ports = {name: stack.enter_context(server(variant)) for name, variant in variants.items()}
        loads = {name: lambda p=port: checked_load(p, seconds) for name, port in ports.items()}
        interleave(1, loads)
        figures = interleave(rounds, loads)
        # One round: the blocking call sets its rate, and it needs 5 s to answer 100 connections.
        figures["official"] = [
            checked_load(stack.enter_context(server("official")), seconds)
        ] * rounds
    rates, cpu = (
        {name: [one[n] for one in runs] for name, runs in figures.items()} for n in (0, 1)
    )
    show(
        "FastAPI, 100 connections", "requests/s", rates, *((name, "bare") for name in [*rates][1:])
    )
    ratios = [(name, "no SDK, a task for each event") for name in cpu if name.startswith("ours")]
    show("The server's CPU for a request", "µs", cpu, *ratios)
