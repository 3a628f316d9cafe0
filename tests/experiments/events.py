"""Events at chosen times, and a join in plain Python to check the real one against."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import anyio
import pytest

from aioopenfeature import (
    EvaluationContext,
    ExposureEvent,
    Split,
    TrackingEvent,
    TrackingEventDetails,
)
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


def placed(user, variant, at=0, weights=None, unit=None, attributes=None, **fields):
    """An exposure from a split, with attributes to export."""
    fields |= _when(user, at) | {"context": EvaluationContext(user, attributes)}
    return ExposureEvent(
        flag_key=fields.pop("flag", "f"),
        value=fields.pop("value", 1),
        variant=variant,
        split=Split(weights or {"on": 1, "off": 1}, unit),
        _attribute_names=tuple(attributes or ()),
        **fields,
    )


def tracked(user, name, at=1, value=None, **details):
    return TrackingEvent(name=name, details=TrackingEventDetails(value, details), **_when(user, at))


def alias(previous, user, at=1):
    return tracked(user, "$alias", at, previousKey=previous)


def assigned(name):
    """The flag `by-org`: two splits by unit, staff, logins, and `name` as attribute and detail."""
    rng, events = random.Random(3), []
    for n in range(700):
        keys, at = [f'"{n}"\\', f"mail{n}", f"id{n}"][: rng.randint(1, 3)], (50 + n / 7) * HOUR
        attributes = {"a.b": n % 9 > 0} | rng.choice([{name: name}, {name: "é"}, {name: 7}, {}])
        weights, variant = {"on": 1, "off": 1 + (n < 60)}, ["off", "on"][n // 5 % 2]
        if n % 50:
            events.append(
                placed(keys[0], variant, at, weights, str(n // 5), attributes, flag="by-org")
            )
        else:
            events.append(saw(keys[0], "on", at, flag="by-org", reason="TARGETING_MATCH"))
        if n % 50 in (7, 8):  # A second organisation, later or at once.
            other, when = ["on", "off"][n // 5 % 2], at + n % 2
            events.append(placed(keys[0], other, when, weights, f"-{n}", attributes, flag="by-org"))
        events += [alias(*pair, at) for pair in pairwise(keys)]
        for _ in range(rng.randrange(6)):
            when, details = at + rng.randint(-48, 150) * HOUR, {name: rng.choice([name, 2.0, "x"])}
            events.append(tracked(rng.choice(keys), "order", when, rng.random(), **details))
    return [*events, alias("id1", "id2"), alias("id2", "id1"), alias("mail9", "other")]


def rolled_out():
    """The flag `ramp`, which grows, is disabled, resumed, edited and finished; and `creep`."""
    rng, events = random.Random(4), []
    for day, (percent, value) in enumerate(
        [(20, 1), (50, 1), (None, 1), (50, 1), (50, 2), (100, 2)]
    ):
        for n in range(200):
            user, at = f"r{n}", (24 * day + n / 10) * HOUR
            variant = "on" if n * 37 % 100 < (percent or 0) else "off"
            if percent in (None, 100):
                reason = "TARGETING_MATCH" if percent else "DISABLED"
                events.append(saw(user, percent and variant, at, "ramp", reason=reason))
            else:
                weights, served = {"on": percent, "off": 100 - percent}, value * (variant == "on")
                events.append(placed(user, variant, at, weights, flag="ramp", value=served))
            variant = "on" if n * 37 % 100 < 15 * day + 10 else "off"
            events.append(saw(user, variant, at, "creep", reason="SPLIT"))
            events += [did(user, at=at + 1, name="call") for _ in range(rng.randrange(3))]
            events += [did(user, at=at + 1, name="fail")] * (rng.random() < 0.01)
    return events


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
    assert result.trusted == expected.trusted
    for key in ("results", "splits", "segments"):
        ours, theirs = (dict(_leaves(r.to_dict()[key])) for r in (result, expected))
        # A format that keeps whole seconds gives other times for a split.
        assert ours == pytest.approx(
            theirs | {k: ours[k] for k in ours if k[-1] in ("first", "last")}
        )


def _leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value
