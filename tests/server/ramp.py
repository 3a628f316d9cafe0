"""Simulated browsers that go through a rollout, some of them with stale flags.

The flag goes from 5% to 10%, 25% and 50%, and a third of the browsers come in each of the last
three steps. One in five fetched its flags in the step before, and shows those. Half of these then
poll and show the current answer. A browser buys, or not, by the last answer that it showed. Each
request goes to one of two workers, at random, and one browser in ten has a clock that is hours out.
"""

import random
from contextlib import AsyncExitStack

import attrs

from aioopenfeature import OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import FileProvider
from aioopenfeature.server import FlagServer
from tests.server.support import (
    BULK,
    COLLECTOR,
    call,
    from_header,
    now_ms,
    shown,
    split,
    tracked,
    write_flags,
)

STEPS = (5, 10, 25, 50)
STALE_SHARE = 0.2
CONVERSION, TRUE_LIFT = 0.3, 0.3
HOUR_MS = 3_600_000


@attrs.define
class Outcome:
    stale: int = 0
    refused: int = 0
    #: The variant that each user last showed, for those whose answer was current.
    arms: dict = attrs.Factory(dict)


class Browser:
    def __init__(self, user, workers, chance):
        self.user, self._workers, self._chance = user, workers, chance
        self._clock_error = chance.choice([-7, 3]) * HOUR_MS if chance.random() < 0.1 else 0
        self.answer = None

    async def _post(self, path, body):
        reply = await call(self._chance.choice(self._workers), path, body, {"x-user": self.user})
        assert reply.status == 200, reply
        return reply.json

    async def _report(self, event):
        now = now_ms() + self._clock_error
        batch = {"sentAtMs": now, "events": [{**event, "creationDateMs": now}]}
        return sum((await self._post(COLLECTOR, batch))["refused"].values())

    async def fetch(self):
        [self.answer] = (await self._post(BULK, {"context": {}}))["flags"]

    async def show(self):
        """Report an exposure, and give the number that were refused."""
        return await self._report(shown(self.answer))

    async def maybe_buy(self):
        if self._chance.random() < CONVERSION * (1 + TRUE_LIFT * self.answer["value"]):
            await self._report(tracked("purchase"))


async def simulate(folder, browsers, seed=1):
    """Leave the events in `folder / "events"`."""
    chance, outcome = random.Random(seed), Outcome()
    instances = [OpenFeature(exporters=[FileExporter(folder / "events")]) for _ in range(2)]
    workers = [
        FlagServer(api, flags=["*"], events=["purchase"], identify=from_header) for api in instances
    ]

    async def move_to(share):
        path = write_flags(folder / "flags.json", {"checkout": split(share)})
        for api in instances:
            await api.set_provider(FileProvider(path, poll_interval=0))

    everyone = [Browser(f"{chance.getrandbits(64):x}", workers, chance) for _ in range(browsers)]
    async with AsyncExitStack() as stack:
        for api in instances:
            await stack.enter_async_context(api)
        await move_to(STEPS[0])
        for step, share in enumerate(STEPS[1:]):
            visitors = everyone[step :: len(STEPS) - 1]
            for browser in visitors:
                if chance.random() < STALE_SHARE:
                    await browser.fetch()
            await move_to(share)
            for browser in visitors:
                await _visit(browser, chance, outcome)
    return outcome


async def _visit(browser, chance, outcome):
    is_stale = browser.answer is not None
    if is_stale:
        outcome.stale += 1
        outcome.refused += await browser.show()
    if not is_stale or chance.random() < 0.5:
        await browser.fetch()
        outcome.refused += await browser.show()
        outcome.arms[browser.user] = browser.answer["variant"]
    await browser.maybe_buy()


def report_on(folder):
    from aioopenfeature.experiments import report

    return report(folder / "events", flag="checkout", control="off", metrics="purchase")
