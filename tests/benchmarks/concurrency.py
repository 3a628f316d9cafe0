"""Events a second to a provider whose `track` takes 50 ms: by default, and with "auto".

Each run is timed by the clock on the wall, from the first `track` until a flush has ended, so it
includes the time that the limit takes to grow. A provider with a pool of four must lose nothing.
"""

import asyncio
from time import perf_counter

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.providers import InMemoryProvider
from tests.benchmarks.measure import interleave, show


class Vendor(InMemoryProvider):
    def __init__(self, connections):
        super().__init__({})
        self._pool = asyncio.Semaphore(connections)

    async def track(self, name, context, details):
        async with self._pool:
            await asyncio.sleep(0.05)


def rate(max_concurrency, events, connections=10_000):
    async def main():
        delivery = Delivery(max_concurrency=max_concurrency)
        async with OpenFeature(Vendor(connections), delivery=delivery) as api:
            client, began = api.get_client(), perf_counter()
            for number in range(events):
                await client.track("purchase", EvaluationContext(number))
            assert await api.flush()
            assert api.stats()["provider"].delivered == events
            return events / (perf_counter() - began)

    return asyncio.run(main())


def run(quick):
    # The default's rate is the same for any number of events, so it is spared the long wait.
    rounds, few, many = (1, 128, 1000) if quick else (5, 2560, 40_000)
    contenders = {"auto": lambda: rate("auto", many), "default": lambda: rate(64, few)}
    figures = interleave(rounds, contenders)
    show(f"A backlog of {many:,} events", "events/s", figures, ("auto", "default"))
    pooled = rate("auto", few // 4, connections=4)
    print(f"  auto, with a pool of four: {pooled:.0f} events/s, none lost")
