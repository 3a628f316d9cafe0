"""Events at chosen times, and a join in plain Python to check the real one against."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from aioopenfeature import EvaluationContext, ExposureEvent, TrackingEvent, TrackingEventDetails
from aioopenfeature.experiments import report
from aioopenfeature.exporters import FileExporter

START = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = 3600
METRICS = ["buy", "buy:count", "buy:sum"]


def moment(seconds):
    return START + timedelta(seconds=seconds)


def _when(user, at):
    nanoseconds = round((START.timestamp() + at) * 1000) * 1_000_000
    return {"context": EvaluationContext(user), "_time_ns": nanoseconds}


def saw(user, variant, at=0, flag="f", **fields):
    return ExposureEvent(flag_key=flag, value=1, variant=variant, **_when(user, at), **fields)


def did(user, value=None, at=1, name="buy", **fields):
    details = TrackingEventDetails(value, {"note": 'a;b,"c"\nd'})
    return TrackingEvent(name=name, details=details, **_when(user, at), **fields)


def arm(variant, users, buyers=0, value=10.0):
    events = [saw(f"{variant}-{n}", variant) for n in range(users)]
    return events + [did(f"{variant}-{n}", value) for n in range(buyers)]


def export(exporter, events):
    async def run():
        await exporter.open()
        await exporter.export(events)
        await exporter.close()

    anyio.run(run)


def write(folder, events, format="jsonl", **options):
    export(FileExporter(folder, format, **options), events)
    return folder


def ask(source, metrics=METRICS, **options):
    return report(source, metrics=metrics, **{"flag": "f", "control": "off"} | options)


def left_out(result):
    return {cause: count for cause, count in result.excluded.items() if count}


def messy(users=400, variants=("off", "on", "bold")):
    """Ten days with everything that a join can get wrong."""
    rng = random.Random(8)
    events = [saw(None, "off"), did(None, 5), saw("x", "on", flag="other"), did("x", 1, name="f")]
    for n in range(users):
        user = rng.choice(["{}", "00{}", "user {}", "={}", "'{}", "é{}"]).format(n // 2)

        def sometime():
            return rng.randrange(240 * HOUR * 1000) / 1000

        variant = variants[sum(map(ord, user)) % len(variants)]
        events += [saw(user, variant, sometime()) for _ in range(rng.choice([0, 1, 2, 3, 3]))]
        if rng.random() < 0.05:
            events.append(saw(user, rng.choice(variants), sometime()))
        if rng.random() < 0.1:
            events.append(saw(user, None, sometime(), error_code="GENERAL"))
        for _ in range(rng.choice([0, 1, 2, 5])):
            value = rng.choice([None, -3.5, 0, 1.234, *[round(rng.lognormvariate(4, 2), 2)] * 6])
            events.append(did(user, value, sometime(), rng.choice(["buy"] * 4 + ["view"])))
    return events


def by_hand(events, since=0, until=1e9, window=1e9, complete=False):
    """For each variant, the list of values of each of its users."""
    events = [e for e in {e.id: e for e in events}.values() if e.context.targeting_key]
    seen, done = defaultdict(list), defaultdict(list)
    for event in sorted(events, key=lambda event: event.timestamp):
        if not moment(since) <= event.timestamp < moment(until):
            continue
        if event.kind == "feature" and event.flag_key == "f" and not event.error_code:
            seen[event.context.targeting_key].append(event)
        elif event.kind == "tracking" and event.name == "buy":
            done[event.context.targeting_key].append(event)
    arms = defaultdict(list)
    for user, (first, *others) in seen.items():
        end = first.timestamp + timedelta(seconds=window)
        if all(e.variant == first.variant for e in others) and not (
            complete and end > moment(until)
        ):
            counted = [e for e in done[user] if first.timestamp <= e.timestamp < end]
            arms[first.variant].append([e.details.value or 0 for e in counted])
    return arms


def assert_same(result, expected):
    """The two reports have the same numbers, but for the order in which floats were added."""

    assert result.users == expected.users
    assert result.excluded == expected.excluded
    assert result.srm_p_value == pytest.approx(expected.srm_p_value)
    for row, wanted in zip(*(r.to_dict()["results"] for r in (result, expected)), strict=True):
        assert row.pop("lift_ci") == pytest.approx(wanted.pop("lift_ci"))
        assert row == pytest.approx(wanted)
