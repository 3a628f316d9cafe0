"""Rollouts through the real SDK, on a clock of the simulation's own.

A rollout is a list of stages. One process serves them all, from a flag file that is edited between
stages, so its exposures are skipped and repeated as they are in production.
"""

import json
import random
from datetime import timedelta

import anyio
import attrs

from aioopenfeature import Delivery, EvaluationContext, Exporter, OpenFeature, ProviderEvent
from aioopenfeature.experiments import Metric, report
from aioopenfeature.providers import FileProvider
from tests.experiments.events import START, moment

DAY = 86_400
ERRORS = Metric("error", better="lower", guardrail=True)
_HASHED = [{"cat": [{"var": "$flagd.flagKey"}, {"var": "org"}]}]


@attrs.frozen
class Stage:
    """A day on which `percent` get "on". None is a disabled flag, and a pair is progressive."""

    percent: int | tuple[int, int] | None
    #: The chance of an error at each visit with "on", and with "off".
    on: float = 0.02
    off: float = 0.02
    value: str = "new"
    #: How many visits it has. The default is the rollout's.
    visits: int | None = None
    targeting: dict | None = None
    #: The value of "off".
    control: str = "old"

    def flag_file(self, flag, day, by_org):
        variants = {"on": self.value, "off": self.control}
        if isinstance(self.percent, tuple):
            ends = zip(("initial", "end"), ("off", "on"), self.percent, (day, day + 1), strict=True)
            ramp = {
                end: {
                    "variation": variant,
                    "percentage": share,
                    "date": f"{moment(at * DAY):%FT%TZ}",
                }
                for end, variant, share, at in ends
            }
            return {flag: {"variations": variants, "defaultRule": {"progressiveRollout": ramp}}}
        arms = [["on", self.percent or 0], ["off", 100 - (self.percent or 0)]]
        definition = {
            "state": "DISABLED" if self.percent is None else "ENABLED",
            "variants": variants,
            "defaultVariant": "off",
            "targeting": self.targeting or {"fractional": [*(_HASHED if by_org else []), *arms]},
        }
        return {"flags": {flag: definition}}


class Rollout(Exporter):
    """Runs the stages, and keeps the rows that an exporter would write."""

    def __init__(self, stages, visits=2000, returning=0.0, org_size=None, seed=1):
        super().__init__()
        self.stages = stages
        self.flag = f"f{seed}"  # The key is hashed, so each seed has other users in its arms.
        self.rng = random.Random(seed)
        self.rows = []
        self._visits = visits
        self._returning = returning
        self._org_size = org_size
        self._users = 0
        #: How many times as often as the average each organisation fails.
        self._frailty = {}

    def run(self, folder):
        anyio.run(self._serve, folder / "flags.json")
        self.file = folder / "events.jsonl"
        self.file.write_text("".join(f"{json.dumps(row)}\n" for row in self.rows))
        return self

    def ask(self, metrics=(ERRORS,), **options):
        return report(self.file, flag=self.flag, control="off", metrics=metrics, **options)

    def visitor(self):
        """A user's number: that of someone who has been before, or the next."""
        if self._users and self.rng.random() < self._returning:
            return self.rng.randrange(self._users)
        self._users += 1
        return self._users - 1

    async def act(self, stage, number, is_on, track):
        """What a user does on a visit."""
        chance = stage.on if is_on else stage.off
        if self._org_size and chance < 1:
            org = number // self._org_size
            chance *= self._frailty.setdefault(org, self.rng.gammavariate(2, 0.5))
        if self.rng.random() < chance:
            await track("error")

    async def _serve(self, path):
        texts = [
            json.dumps(stage.flag_file(self.flag, day, self._org_size))
            for day, stage in enumerate(self.stages)
        ]
        await anyio.Path(path).write_text(texts[0])
        provider, delivery = FileProvider(path, poll_interval=0.01), Delivery(overflow="wait")
        options = {"delivery": delivery, "exposure_attributes": ["now"]}
        async with OpenFeature(provider, exporters=[self], **options) as api:
            for day, stage in enumerate(self.stages):
                if day and texts[day] != texts[day - 1]:
                    await _edit(api, path, texts[day])
                visits = stage.visits or self._visits
                for visit in range(visits):
                    await self._visit(api.get_client(), stage, (day + visit / visits) * DAY)

    async def _visit(self, client, stage, at):
        number, time = self.visitor(), START + timedelta(milliseconds=round(at * 1000))
        attributes = {"now": round(time.timestamp() * 1000), "staff": number % 50 == 0}
        if isinstance(stage.percent, tuple):
            attributes["gofeatureflag"] = {"currentDateTime": time.isoformat()}
        if self._org_size:
            attributes["org"] = f"org{number // self._org_size}"
        user = EvaluationContext(f"u{number}", attributes)

        async def track(name, delay=0):
            await client.track(name, user, timestamp=time + timedelta(seconds=delay))

        is_on = await client.get_string_value(self.flag, "old", user) == stage.value
        await self.act(stage, number, is_on, track)

    async def export(self, events):
        for event in events:
            row = event.to_dict()
            if event.kind == "feature":
                now = row["assignment"].pop("attributes")["now"]
                row |= {"creationDate": now // 1000, "creationDateMs": now}
            self.rows.append(row)


async def _edit(api, path, text):
    changed = anyio.Event()

    async def note(details):
        changed.set()

    api.add_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, note)
    draft = anyio.Path(path.with_suffix(".new"))
    await draft.write_text(text)
    await draft.replace(path)
    with anyio.fail_after(60):
        await changed.wait()
    api.remove_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, note)
