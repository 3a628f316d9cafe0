"""The cost of a track call, and of each delivered event, beside LaunchDarkly, Segment and PostHog.

Each run is a fresh process, which warms up and then tracks in bursts that fit the smallest default
queue, flushing after each. Every event has a value and two attributes on each side. A call's time
includes building the context and details, less the cost of reading the clock. LaunchDarkly sends a
second record for each user that is new to it, so there are runs with new and with returning users.
"""

import asyncio
import gc
from statistics import median
from time import perf_counter_ns, process_time

from tests.benchmarks.collector import collector, take_count
from tests.benchmarks.measure import in_child, interleave, show

BURST = 2000
RETURNING = 100


async def ours(url, spool=None):
    from aioopenfeature import Delivery, EvaluationContext, OpenFeature, TrackingEventDetails
    from aioopenfeature.exporters import WebhookExporter

    api = OpenFeature(exporters=[WebhookExporter(url)], delivery=Delivery(spool=spool))
    await api.start()
    track = api.get_client().track

    async def burst(users, times):
        for user in users:
            began = perf_counter_ns()
            await track(
                "purchase",
                EvaluationContext(user, {"plan": "pro", "country": "DE"}),
                TrackingEventDetails(9.5, {"currency": "EUR", "items": 2}),
            )
            times.append(perf_counter_ns() - began)
        assert await api.flush()

    return burst, api.stop


async def launchdarkly(url):
    from ldclient import Config, Context, LDClient
    from ldclient.integrations.test_data import TestData

    addresses = dict.fromkeys(["base_uri", "stream_uri", "events_uri"], url)
    source = TestData.data_source()
    config = Config("dummy", update_processor_class=source, diagnostic_opt_out=True, **addresses)
    client = LDClient(config)

    async def burst(users, times):
        for user in users:
            began = perf_counter_ns()
            client.track(
                "purchase",
                Context.builder(user).set("plan", "pro").set("country", "DE").build(),
                {"currency": "EUR", "items": 2},
                9.5,
            )
            times.append(perf_counter_ns() - began)
        client.flush()
        client._event_processor._wait_until_inactive()  # Its flush does not wait.

    return burst, client.close


async def segment(url):
    from segment.analytics.client import Client

    client = Client(write_key="dummy", host=url)

    async def burst(users, times):
        for user in users:
            began = perf_counter_ns()
            client.track(
                user,
                "purchase",
                {"value": 9.5, "currency": "EUR", "items": 2},
                {"plan": "pro", "country": "DE"},
            )
            times.append(perf_counter_ns() - began)
        client.flush()

    return burst, client.shutdown


async def posthog(url):
    from posthog import Posthog

    client = Posthog("dummy", host=url, enable_local_evaluation=False)

    async def burst(users, times):
        for user in users:
            began = perf_counter_ns()
            fields = {"value": 9.5, "currency": "EUR", "items": 2, "plan": "pro", "country": "DE"}
            client.capture("purchase", distinct_id=user, properties=fields)
            times.append(perf_counter_ns() - began)
        client.flush()

    return burst, client.shutdown


def one_run(sdk, url, bursts, people, *options):
    async def main():
        burst, close = await globals()[sdk](url, *options)
        await burst([f"warm-{n}" for n in range(100)], [])
        users = [[f"user-{(b * BURST + n) % people}" for n in range(BURST)] for b in range(bursts)]
        clock = median(-perf_counter_ns() + perf_counter_ns() for _ in range(1001))
        gc.collect()  # Or the collection that the imports have made due would fall in the run.
        times, began = [], process_time()
        for some in users:
            await burst(some, times)
        cpu = process_time() - began
        if closing := close():
            await closing
        return (median(times) - clock) / 1000, cpu / len(times) * 1e6

    return asyncio.run(main())


def checked_run(url, bursts, sdk, *options, people=None):
    """Return the median call and the CPU for each event, once every event has arrived."""
    figures = in_child("tracking", "one_run", sdk, url, bursts, people or bursts * BURST, *options)
    arrived = take_count(url)
    assert arrived == bursts * BURST + 100, f"{sdk} delivered {arrived}"
    return figures


def run(quick):
    compare(quick, ["ours", "launchdarkly", "segment", "posthog"], None)
    compare(quick, ["ours", "launchdarkly"], RETURNING)


def compare(quick, sdks, people):
    rounds, bursts = (1, 1) if quick else (7, 10)
    with collector() as url:
        contenders = {s: lambda s=s: checked_run(url, bursts, s, people=people) for s in sdks}
        runs = interleave(rounds, contenders)
    for index, title, unit in (
        (0, "The median track call", "µs"),
        (1, "Each event delivered over HTTP, whole process", "µs of CPU"),
    ):
        figures = {sdk: [one[index] for one in runs[sdk]] for sdk in sdks}
        title += f", from {people} returning users" if people else ", each from a new user"
        show(title, unit, figures, *((sdk, "ours") for sdk in sdks[1:]))
