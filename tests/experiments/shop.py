"""Simulated users who meet a real flag file through the SDK, on days that the test chooses."""

import json
import random

import anyio

from aioopenfeature import EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.providers import FileProvider
from tests.experiments.events import moment

DAY = 86_400


def split(on=50, by=None):
    """A rule that gives "on" to a percentage of users, or of the values of an attribute."""
    return {"fractional": [*([{"var": by}] if by else []), ["on", on], ["off", 100 - on]]}


class Shop(Exporter):
    """Writes JSON Lines to a folder, with each exposure dated as the simulation says."""

    def __init__(self, folder, seed=1):
        super().__init__()
        self.folder = folder / "events"
        self.folder.mkdir()
        self.rng = random.Random(seed)
        self._flag_file = folder / "flags.json"
        self._days = {}

    def run(self, visit, users, targeting=None, version=None, flags=("f",), attributes=()):
        """Start the SDK on these rules, and await `visit(number)` for each user."""
        flag = {
            "state": "ENABLED",
            "variants": {"on": True, "off": False},
            "defaultVariant": "off",
            "targeting": targeting or split(),
            "metadata": {} if version is None else {"version": version},
        }
        rules = dict.fromkeys(flags, flag)
        self._flag_file.write_text(json.dumps({"flags": rules}))

        async def main():
            provider = FileProvider(self._flag_file)
            async with OpenFeature(
                provider, exporters=[self], exposure_attributes=attributes
            ) as api:
                self.client = api.get_client()
                for number in users:
                    await visit(number)
            assert not any(stats.dropped for stats in api.stats().values())

        anyio.run(main)
        self._days.clear()
        return self.folder

    async def is_on(self, key, day, flag="f", **attributes):
        self._days.setdefault(key, day)
        return await self.client.get_boolean_value(flag, False, EvaluationContext(key, attributes))

    async def track(self, key, day, value=None, name="buy", **details):
        await self.client.track(
            name,
            EvaluationContext(key),
            TrackingEventDetails(value, details),
            timestamp=moment(day * DAY),
        )

    async def maybe(self, chance, key, day, value=None, **options):
        if self.rng.random() < chance:
            await self.track(key, day, value, **options)

    async def export(self, events):
        with (self.folder / "events.jsonl").open("a", encoding="utf-8") as file:
            for event in events:
                row = event.to_dict()
                if event.kind == "feature":
                    seconds = moment(self._days[row["userKey"]] * DAY).timestamp()
                    row |= {"creationDate": int(seconds), "creationDateMs": int(seconds * 1000)}
                file.write(json.dumps(row) + "\n")
