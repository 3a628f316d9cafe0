"""From one row for each person to the aggregates that the statistics need, in one query."""

from collections import Counter, defaultdict
from itertools import combinations_with_replacement
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._metric import Selection
from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._query.join import Columns, join
from aioopenfeature.experiments._query.people import Mark, Query, Status
from aioopenfeature.experiments._query.steps import by_step, slice_of
from aioopenfeature.experiments._query.survey import fetch
from aioopenfeature.experiments._sample import LEVELS, Cells, Sample

#: Lengths of a cohort, in milliseconds: the first that gives the plots few enough points is used.
_COHORTS = (1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 21_600_000, DAY)
_MOST_POINTS = 120
#: The number of the breakdown by time of first exposure, which is always made.
_BY_TIME = -1
_KEY_TRAITS = ("length", "initial")
#: How the names begin of the join's columns that are still needed once its sums are made.
_KEPT = ("step", "status", "stray", "arm", "exposed", "unit", "cell")


@attrs.define
class Totals:
    """One step's aggregates. The chosen step's also cover the people who are in none."""

    #: Counted users by the time of their first exposure, or their unit's.
    cohorts: Cells = attrs.Factory(dict)
    #: Counted users by the place of their value, for each of the query's breakdowns.
    breakdowns: list[Cells] = attrs.Factory(list)
    people: Counter[Status] = attrs.Factory(Counter)
    #: The join's `n_` columns, without that prefix, added up over the people of each status.
    sums: defaultdict[Status, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))
    #: How many counted users have each mark.
    marks: Counter[Mark] = attrs.Factory(Counter)
    #: Counted users' events in each selection, and those of them that have a value.
    events: Counter[Selection] = attrs.Factory(Counter)
    valued: Counter[Selection] = attrs.Factory(Counter)
    #: Events since the split began whose keys were never evaluated, by name.
    strays: Counter[str] = attrs.Factory(Counter)
    #: Events since the split began that have no targeting key, by name.
    keyless: Counter[str] = attrs.Factory(Counter)
    #: The length and the first character of the keys of counted users, and of stray events.
    user_keys: Sample = attrs.Factory(Sample)
    stray_keys: defaultdict[str, Sample] = attrs.Factory(lambda: defaultdict(Sample))
    caps: dict[str, float] = attrs.Factory(dict)
    #: The people whose `is_home` row is in this step. For others than the chosen one, those are
    #: people whom the chosen one lacks.
    at_home: int = 0


def add_up(query: Query) -> dict[int, Totals]:
    """Give each step's totals, by its number."""
    columns = Columns.of(query)
    rows = _with_values(join(query, columns), query, columns)
    parts = [_parts(query, n) for n in range(len(query.measured))]
    rows = _as_units(_by_breakdown(rows, query), query)
    aggregates = {"units": _.count()} | _carried(rows)
    for n, names in enumerate(parts):
        for a, b in combinations_with_replacement(names, 2):
            x, y = rows[f"sum_{a}_{n}"], rows[f"sum_{b}_{n}"]
            aggregates[f"cov_{a}_{b}_{n}"] = x.var(how="pop") if a == b else x.cov(y, how="pop")
        rate = rows[f"sum_y_{n}"].abs()
        whole = rows[f"sum_d_{n}"].abs() if "d" in names else 1
        for level, least in enumerate(_levels(names)):
            aggregates[f"beyond{level}_{n}"] = ibis.ifelse(rate > least * whole, 1, 0).sum()

    steps = query.design.steps
    cohorts = {step.number: _cohort_of(rows.exposed, step) for step in steps}
    keys = {"cell": ibis.coalesce(rows.cell, by_step(rows.step, cohorts))}
    if slices := {s.number: slice_of(rows.exposed, s) for s in steps if s.is_progressive}:
        keys["slice"] = by_step(rows.step, slices)
    groups = rows.group_by("step", "status", "stray", "arm", "breakdown", **keys)
    return _read(fetch(groups.aggregate(**aggregates)), query, columns, parts)


def _cohort_of(time: Any, step: Step) -> Any:
    """The start of the cohort in which each time of a first exposure lies."""
    if step.is_progressive:
        return slice_of(time, step)
    span = step.last - step.first
    fits = (length for length in _COHORTS if span < length * _MOST_POINTS)
    return time - time % next(fits, (span // (DAY * _MOST_POINTS) + 1) * DAY)


def _levels(names: list[str]) -> tuple[float, ...]:
    """The levels at which `Sample.beyond` counts. Without a denominator there is no rate."""
    return LEVELS if "d" in names else LEVELS[:1]


def _parts(query: Query, n: int) -> list[str]:
    """The names of a metric's variables, as `Sample` has them."""
    is_ratio = query.measured[n].denominator is not None or query.design.has_units
    names = ["y", "d"] if is_ratio else ["y"]
    return names if query.plan.cuped is None else [*names, *(f"{name}0" for name in names)]


def _with_values(rows: Table, query: Query, columns: Columns) -> Table:
    """Give each person's variables, and all else that is added up, as columns named `sum_`."""
    values, capped = {}, []
    for n, formula in enumerate(query.measured):
        for name in _parts(query, n):
            term = formula.numerator if name[0] == "y" else formula.denominator
            prefix = "before_" if name.endswith("0") else "n_"
            value = ibis.literal(1.0) if term is None else columns.value(rows, term, prefix)
            values[f"sum_{name}_{n}"] = value.cast("float64")
        values[f"sum_active{n}"] = ibis.ifelse(values[f"sum_y_{n}"] != 0, 1, 0)
        if formula.denominator is not None:
            values[f"sum_eligible{n}"] = ibis.ifelse(values[f"sum_d_{n}"] != 0, 1, 0)
        elif query.plan.cap is not None and not formula.is_share:
            capped.append(n)
    values |= {f"sum_{name}": rows[name] for name in rows.columns if name.startswith("n_")}
    for mark in Mark if "marks" in rows.columns else ():
        values[f"sum_mark{mark.value}"] = ibis.ifelse(rows.marks & mark.value != 0, 1, 0)
    if "is_home" in rows.columns:
        values["sum_at_home"] = ibis.ifelse(rows.is_home & rows.user.notnull(), 1, 0)
    weight = ibis.ifelse(rows.stray.isnull(), 1, rows.n_early_events)
    values["sum_keys"] = ibis.ifelse(rows.key_length.notnull(), weight, 0)
    for trait in _KEY_TRAITS:
        values[f"sum_{trait}"] = values["sum_keys"] * rows[f"key_{trait}"]
        values[f"sum_{trait}_squared"] = values[f"sum_{trait}"] * rows[f"key_{trait}"]
    kept = [name for name in rows.columns if name.startswith(_KEPT)]
    rows = rows.select(*kept, sum_users=1, **values)
    return _capped(rows, query, capped) if capped else rows


def _capped(rows: Table, query: Query, metrics: list[int]) -> Table:
    # Zeros are left out: with under 1% of buyers, the 99th percentile of all users is 0.
    counted = rows.filter(_.status == Status.COUNTED.value)
    caps = counted.group_by(capped_step=_.step).aggregate(
        **{
            f"cap{n}": _[f"sum_y_{n}"].quantile(query.plan.cap, where=_[f"sum_y_{n}"] > 0)
            for n in metrics
        }
    )
    lowered = {}
    for n in metrics:
        for name in {"y", "y0"}.intersection(_parts(query, n)):
            value, cap = _[f"sum_{name}_{n}"], _[f"cap{n}"]
            lowered[f"sum_{name}_{n}"] = ibis.ifelse(value > cap, cap, value)
    return rows.left_join(caps, rows.step == caps.capped_step).drop("capped_step").mutate(**lowered)


def _by_breakdown(rows: Table, query: Query) -> Table:
    """Repeat each row for each breakdown, so that the join runs only once."""
    numbers = range(len(query.breakdowns))
    if not numbers:
        return rows.mutate(breakdown=ibis.literal(_BY_TIME) + 0, cell=ibis.null("int64"))
    rows = rows.mutate(breakdown=ibis.literal([_BY_TIME, *numbers]).unnest())
    return rows.mutate(cell=rows.breakdown.cases(*((n, rows[f"cell{n}"]) for n in numbers)))


def _as_units(rows: Table, query: Query) -> Table:
    """Add up the users of each unit: it is the unit that chance placed, and not each user."""
    if not query.design.has_units:
        return rows
    groups = rows.group_by("step", "status", "stray", "arm", "breakdown", "cell", "unit")
    return groups.aggregate(exposed=_.exposed.min(), **_carried(rows))


def _carried(rows: Table) -> dict[str, Any]:
    found = {n: rows[n].cast("float64").sum() for n in rows.columns if n.startswith("sum_")}
    return found | {n: rows[n].min() for n in rows.columns if n.startswith("cap")}


def _read(
    rows: list[dict[str, Any]], query: Query, columns: Columns, parts: list[list[str]]
) -> dict[int, Totals]:
    steps = {
        step.number: Totals(breakdowns=[{} for _breakdown in query.breakdowns])
        for step in query.design.steps
    }
    for row in rows:
        totals, status = steps[row["step"]], Status(row["status"])
        if status is Status.COUNTED:
            by_time = row["breakdown"] == _BY_TIME
            cells = totals.cohorts if by_time else totals.breakdowns[row["breakdown"]]
            arms = cells.setdefault(int(row["cell"]), {}).setdefault(row.get("slice"), {})
            arms[query.design.variants[row["arm"]]] = [
                _sample(row, n, names) for n, names in enumerate(parts)
            ]
        if row["breakdown"] == _BY_TIME:
            _count(totals, row, status, query, columns)
    for totals in steps.values():
        counted = totals.sums[Status.COUNTED]
        for n, selection in enumerate(columns.selections):
            totals.events[selection] = counted[f"times{n}"]
            totals.valued[selection] = counted[f"valued{n}"]
    return steps


def _count(
    totals: Totals, row: dict[str, Any], status: Status, query: Query, columns: Columns
) -> None:
    totals.people[status] += int(row["sum_users"])
    totals.at_home += int(row.get("sum_at_home", 0))
    totals.sums[status].update(
        {name[6:]: int(value or 0) for name, value in row.items() if name.startswith("sum_n_")}
    )
    if row["stray"] is not None:
        event = columns.events[row["stray"]]
        totals.strays[event] += int(row["sum_keys"])
        totals.keyless[event] += int(row["sum_n_early_events"] - row["sum_keys"])
        totals.stray_keys[event] += _keys(row)
    if status is Status.COUNTED:
        totals.user_keys += _keys(row)
        totals.marks.update({mark: int(row.get(f"sum_mark{mark.value}", 0)) for mark in Mark})
        for n, formula in enumerate(query.formulas):
            if row.get(f"cap{n}") is not None:
                totals.caps[formula.label] = row[f"cap{n}"]


def _sample(row: dict[str, Any], n: int, names: list[str]) -> Sample:
    return Sample(
        units=row["units"],
        users=int(row["sum_users"]),
        active=int(row[f"sum_active{n}"]),
        eligible=int(row.get(f"sum_eligible{n}", row["sum_users"])),
        totals={name: row[f"sum_{name}_{n}"] for name in names},
        beyond=tuple(int(row[f"beyond{level}_{n}"]) for level, _rate in enumerate(_levels(names))),
        spreads={
            (a, b): row[f"cov_{a}_{b}_{n}"] * row["units"]
            for a, b in combinations_with_replacement(names, 2)
        },
    )


def _keys(row: dict[str, Any]) -> Sample:
    if not (count := int(row["sum_keys"])):
        return Sample()
    sums = {trait: row[f"sum_{trait}"] for trait in _KEY_TRAITS}
    spreads = {(t, t): row[f"sum_{t}_squared"] - sums[t] ** 2 / count for t in _KEY_TRAITS}
    return Sample(units=count, totals=sums, spreads=spreads)
