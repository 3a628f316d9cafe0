"""The join of exposures to tracking events, in Ibis. Only aggregates leave the engine.

A report takes two queries: `survey` finds what is there, so that a mistyped name fails early, and
`join` does the work.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._columns import Events
from aioopenfeature.experiments._plan import Metric, Plan
from aioopenfeature.experiments._statistics import Sample

#: Steps for the plot over time, in milliseconds: the first that gives few enough points is used.
_STEPS = (1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 21_600_000, 86_400_000)
_MOST_POINTS = 120


@attrs.define
class Survey:
    """The names in the data. Everything but `flags`, `events` and `last` is within the period."""

    flags: set[str] = attrs.Factory(set)
    events: set[str] = attrs.Factory(set)
    #: Evaluations of the flag by variant; None stands for fallbacks.
    evaluations: Counter[str | None] = attrs.Factory(Counter)
    exposure_times: list[int] = attrs.Factory(list)
    last: int = 0
    unusable: int = 0

    @property
    def variants(self) -> list[str]:
        return sorted(filter(None, self.evaluations))


@attrs.define
class Totals:
    """What the join found."""

    #: For each variant, by the time of first exposure: one sample for each metric.
    cohorts: dict[str, dict[int, list[Sample]]] = attrs.Factory(dict)
    counts: Counter[str] = attrs.Factory(Counter)
    caps: dict[str, float] = attrs.Factory(dict)
    #: For each `:sum` metric, the counted events that had a number, and those that had none.
    valued: Counter[str] = attrs.Factory(Counter)
    valueless: Counter[str] = attrs.Factory(Counter)


def survey(source: Events, plan: Plan) -> Survey:
    events = source.select("kind", "key", "variant", "at")
    groups = events.group_by(
        "kind",
        "key",
        variant=ibis.ifelse(events.key == plan.flag, events.variant, None),
        in_period=_in_period(events, plan),
    ).aggregate(rows=_.count(), first=_.at.min(), last=_.at.max())
    found = Survey()
    for row in _fetch(groups):
        if row["kind"] not in ("feature", "tracking") or not row["key"] or row["first"] is None:
            found.unusable += row["rows"]
            continue
        found.last = max(found.last, row["last"])
        (found.flags if row["kind"] == "feature" else found.events).add(row["key"])
        if row["kind"] == "feature" and row["key"] == plan.flag and row["in_period"]:
            found.evaluations[row["variant"]] += row["rows"]
            if row["variant"] is not None:
                found.exposure_times += row["first"], row["last"]
    return found


def join(events: Events, plan: Plan, metrics: Sequence[Metric], found: Survey) -> Totals:
    users = _users(events, plan, metrics, found.variants)
    users = _with_fate(users, plan, found)
    values = [_value(users, metric, n) for n, metric in enumerate(metrics)]
    capped = [n for n, m in enumerate(metrics) if plan.cap is not None and m.measure != "share"]
    users = users.mutate(**{f"x{n}": value for n, value in enumerate(values)})
    if capped:
        # Zeros are left out: with under 1% of buyers, the 99th percentile of all users is 0.
        caps = users.filter(_.fate == "counted").aggregate(
            **{f"cap{n}": _[f"x{n}"].quantile(plan.cap, where=_[f"x{n}"] > 0) for n in capped}
        )
        users = users.cross_join(caps).mutate(
            **{
                f"x{n}": ibis.ifelse(_[f"x{n}"] > _[f"cap{n}"], _[f"cap{n}"], _[f"x{n}"])
                for n in capped
            }
        )

    span = max(found.exposure_times) - min(found.exposure_times)
    fits = (step for step in _STEPS if span < step * _MOST_POINTS)
    step = next(fits, (span // (_STEPS[-1] * _MOST_POINTS) + 1) * _STEPS[-1])
    sums = [name for name in users.columns if name.startswith("n_")]
    aggregates = {name: users[name].cast("float64").sum() for name in sums}
    aggregates |= {f"cap{n}": users[f"cap{n}"].max() for n in capped}
    for n in range(len(metrics)):
        x = users[f"x{n}"]
        aggregates[f"total{n}"] = x.sum()
        aggregates[f"variance{n}"] = x.var(how="pop")
        aggregates[f"active{n}"] = x.count(where=x != 0)
    cohorts = users.group_by("fate", "arm", start=_.exposed - _.exposed % step)
    return _totals(_fetch(cohorts.aggregate(users=_.count(), **aggregates)), metrics, found)


def _fetch(table: Table) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pyarrow().to_pylist()
    return rows


def _in_period(events: Table, plan: Plan) -> Any:
    inside = events.at.notnull()
    if plan.since is not None:
        inside &= events.at >= plan.since
    if plan.until is not None:
        inside &= events.at < plan.until
    return inside


def _exposures(events: Events, plan: Plan, variants: list[str]) -> Table:
    """One row for each user: the first exposure, and the arm, which is null if there are two."""
    rows = events.select("kind", "key", "user", "at", "variant")
    evaluations = rows.filter(_.kind == "feature", _.key == plan.flag, _in_period(rows, plan))
    arm = _place(evaluations.variant, variants)
    return evaluations.group_by("user").aggregate(
        exposed=ibis.ifelse(arm.notnull(), evaluations.at, None).min(),
        arm=ibis.ifelse(arm.min() == arm.max(), arm.min(), None),
        n_exposures=arm.count(),
    )


def _place(column: Any, names: list[str]) -> Any:
    """Each name's place in the list. Numbers are much cheaper than text to carry in a join."""
    return ibis.cases(*((column == name, n) for n, name in enumerate(names)))


def _actions(events: Events, plan: Plan, names: list[str]) -> Table:
    """The metrics' events without duplicates. Those with no id are all kept, in `times`."""
    rows = events.select("kind", "key", "user", "at", "id", "value")
    tracked = rows.filter(_.kind == "tracking", _.key.isin(names), _in_period(rows, plan))
    tracked = tracked.mutate(action=_place(tracked.key, names))
    copies = tracked.group_by(
        "user", "action", "id", moment=ibis.ifelse(_.id.isnull(), _.at, 0)
    ).aggregate(at=_.at.min(), copies=_.count(), numbers=_.value.count(), total=_.value.sum())
    is_one = copies.id.notnull()
    # The counts are floats because DuckDB adds integers in 128 bits, which is slower.
    return copies.select(
        "action",
        "at",
        actor=_.user,
        repeats=ibis.ifelse(is_one, _.copies - 1, 0).cast("float64"),
        times=ibis.ifelse(is_one, 1, _.copies).cast("float64"),
        valued=ibis.ifelse(is_one & (_.numbers > 0), 1, _.numbers).cast("float64"),
        total=ibis.ifelse(is_one, _.total / _.numbers.nullif(0), _.total),
    )


def _users(events: Events, plan: Plan, metrics: Sequence[Metric], variants: list[str]) -> Table:
    """One row for each evaluated user, and one more for the events of everybody else."""
    names = list(dict.fromkeys(metric.event for metric in metrics))
    exposures, actions = _exposures(events, plan, variants), _actions(events, plan, names)
    pairs = exposures.outer_join(actions, exposures.user == actions.actor)

    early = pairs.exposed.isnull() | (pairs.at < pairs.exposed)
    counted = pairs.at >= pairs.exposed
    aggregates = {
        "n_duplicate_events": pairs.repeats.sum(),
        "n_events_before_exposure": _sum(pairs.times, early),
    }
    if plan.window is not None:
        late = pairs.at - pairs.exposed >= plan.window
        counted &= ~late
        aggregates["n_events_after_window"] = _sum(pairs.times, late)
    for n, metric in enumerate(metrics):
        belongs = counted & (pairs.action == names.index(metric.event))
        aggregates[f"n_times{n}"] = _sum(pairs.times, belongs)
        if metric.measure == "sum":
            aggregates[f"n_valued{n}"] = _sum(pairs.valued, belongs)
            aggregates[f"total{n}"] = _sum(pairs.total, belongs)
    return pairs.group_by("user", "exposed", "arm", "n_exposures").aggregate(**aggregates)


def _sum(column: Any, where: Any) -> Any:
    """Faster in DuckDB than `sum(where=...)`, and 0 for no rows."""
    return ibis.ifelse(where, column, 0).sum()


def _with_fate(users: Table, plan: Plan, found: Survey) -> Table:
    """Say of each row whether it is `counted`, or else why not."""
    fates = [
        (users.n_exposures.isnull(), "never evaluated"),
        (users.user.isnull(), "no key"),
        (users.exposed.isnull(), "fallback"),
        (users.arm.isnull(), "several"),
    ]
    if plan.window is not None:
        end = min(found.last if plan.until is None else plan.until, time.time_ns() // 1_000_000)
        is_open = users.exposed > end - plan.window
        users = users.mutate(n_open_windows=ibis.ifelse(is_open, 1, 0))
        if plan.complete_windows:
            fates.append((is_open, "open"))
    return users.mutate(fate=ibis.cases(*fates, else_="counted"))


def _value(users: Table, metric: Metric, n: int) -> Any:
    if metric.measure == "sum":
        return users[f"total{n}"].fill_null(0)
    times = users[f"n_times{n}"].fill_null(0)
    return (times if metric.measure == "count" else ibis.ifelse(times > 0, 1, 0)).cast("float64")


def _totals(rows: list[dict[str, Any]], metrics: Sequence[Metric], found: Survey) -> Totals:
    totals = Totals()
    counts = totals.counts
    for row in rows:
        sums = Counter({name[2:]: int(row[name] or 0) for name in row if name.startswith("n_")})
        counts["duplicate_events"] += sums["duplicate_events"]
        match row["fate"]:
            case "no key":
                counts["exposures_without_user"] += sums["exposures"]
            case "never evaluated" | "fallback":
                counts["events_without_exposure"] += sums["events_before_exposure"]
            case "several":
                counts["users_in_several_variants"] += row["users"]
            case "open":
                counts["users_with_open_window"] += row["users"]
            case _:
                for name in ("events_before_exposure", "events_after_window", "open_windows"):
                    counts[name] += sums[name]
                cohorts = totals.cohorts.setdefault(found.variants[row["arm"]], {})
                samples = cohorts[int(row["start"])] = []
                for n, metric in enumerate(metrics):
                    moments = row[f"total{n}"], row[f"variance{n}"] * row["users"]
                    samples.append(Sample(row["users"], row[f"active{n}"], *moments))
                    if row.get(f"cap{n}") is not None:
                        totals.caps[metric.label] = row[f"cap{n}"]
                    if metric.measure == "sum":
                        totals.valued[metric.label] += sums[f"valued{n}"]
                        totals.valueless[metric.label] += sums[f"times{n}"] - sums[f"valued{n}"]
    return totals
