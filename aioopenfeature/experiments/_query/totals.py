"""From one row for each person to the aggregates that the statistics need, in one query."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._measures import Amount
from aioopenfeature.experiments._metric import Selection
from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._query import caps
from aioopenfeature.experiments._query.cells import ALL_USERS, by_breakdown
from aioopenfeature.experiments._query.join import EARLY, TALLIES, Columns, join
from aioopenfeature.experiments._query.names import Column, named
from aioopenfeature.experiments._query.people import Mark, Query, Status
from aioopenfeature.experiments._query.percentiles import Distributions, distributions
from aioopenfeature.experiments._query.samples import UNITS, USERS, SampleColumns
from aioopenfeature.experiments._query.steps import by_step, slice_of
from aioopenfeature.experiments._query.survey import fetch
from aioopenfeature.experiments._sample import Cells, Sample

#: Lengths of a cohort, in milliseconds: the first that gives the plots few enough points is used.
_COHORTS = (1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 21_600_000, DAY)
_MOST_POINTS = 120
_KEY_TRAITS = ("length", "initial")
_KEYS = Column("keys")
_AT_HOME = Column("at_home")


@attrs.define
class Totals:
    """One step's aggregates. The chosen step's also cover the people who are in none."""

    #: Counted users by the time of their first exposure, or their unit's.
    cohorts: Cells = attrs.Factory(dict)
    #: Counted users by the place of their value, for each of the query's breakdowns.
    breakdowns: list[Cells] = attrs.Factory(list)
    #: As `cohorts`, with a sample for each of the query's probes.
    probes: Cells = attrs.Factory(dict)
    #: For the percentiles, which cannot be added up from cohorts.
    distributions: Distributions = attrs.Factory(dict)
    people: Counter[Status] = attrs.Factory(Counter)
    #: The join's `TALLIES`, added up over the people of each status.
    sums: defaultdict[Status, Counter[Column]] = attrs.Factory(lambda: defaultdict(Counter))
    #: How many counted users have each mark.
    marks: Counter[Mark] = attrs.Factory(Counter)
    #: Counted users' events in each selection by variant, and those of them that have a value.
    events: defaultdict[Selection, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))
    valued: defaultdict[Selection, Counter[str]] = attrs.Factory(lambda: defaultdict(Counter))
    #: Events since the split began whose keys were never evaluated, by name.
    strays: Counter[str] = attrs.Factory(Counter)
    #: Events since the split began that have no targeting key, by name.
    keyless: Counter[str] = attrs.Factory(Counter)
    #: The length and the first character of the keys of counted users, and of stray events.
    user_keys: Sample = attrs.Factory(Sample)
    stray_keys: defaultdict[str, Sample] = attrs.Factory(lambda: defaultdict(Sample))
    caps: "dict[str, caps.Cap]" = attrs.Factory(dict)
    #: The people whose `is_home` row is in this step. For others than the chosen one, those are
    #: people whom the chosen one lacks.
    at_home: int = 0


def add_up(query: Query) -> dict[int, Totals]:
    """Give each step's totals, by its number."""
    columns = Columns.of(query)
    samples = [SampleColumns(n, series) for n, series in enumerate(query.series)]
    rows, merged = _per_user(query, columns, samples)
    rows = _as_units(by_breakdown(rows, query), query, merged)
    aggregates = {UNITS: _.count()} | {column: column.merged(rows) for column in merged}
    for sample in samples:
        aggregates |= sample.aggregates(rows)

    steps = query.design.steps
    cohorts = {step.number: _cohort_of(rows.exposed, step) for step in steps}
    keys = {"cell": ibis.coalesce(rows.cell, by_step(rows.step, cohorts))}
    if slices := {s.number: slice_of(rows.exposed, s) for s in steps if s.is_progressive}:
        keys["slice"] = by_step(rows.step, slices)
    groups = rows.group_by("step", "status", "stray", "arm", "breakdown", **keys)

    totals = {s.number: Totals(breakdowns=[{} for _each in query.breakdowns]) for s in steps}
    for row in fetch(groups.aggregate(**named(aggregates))):
        if row["status"] == Status.COUNTED:
            _read_samples(totals[row["step"]], row, query, samples)
        if row["breakdown"] == ALL_USERS:
            _count(totals[row["step"]], row, query, columns)
    for number, found in distributions(query, columns).items():
        totals[number].distributions = found
    return totals


def _cohort_of(time: Any, step: Step) -> Any:
    """The start of the cohort in which each time of a first exposure lies."""
    if step.is_progressive:
        return slice_of(time, step)
    span = step.last - step.first
    fits = (length for length in _COHORTS if span < length * _MOST_POINTS)
    return time - time % next(fits, (span // (DAY * _MOST_POINTS) + 1) * DAY)


def _per_user(
    query: Query, columns: Columns, samples: Sequence[SampleColumns]
) -> tuple[Table, list[Column]]:
    """Give one row for each person, and the columns in it that are to be merged over people."""
    rows, variables = join(query, columns), {}
    for sample in samples:
        for name, term in sample.series.terms.items():
            value = ibis.literal(1.0) if term is None else columns.per_user(rows, term)
            variables[sample.variable(name)] = value.cast("float64")
    rows = rows.mutate(**named(variables))

    carried = [column for column in TALLIES if column.name in rows.columns]
    carried += [columns.sum(term) for term in columns.audited]
    if query.plan.cap is not None:
        limited = [
            samples[n] for n, formula in enumerate(query.measured) if formula.measure.can_be_capped
        ]
        carried += [bound for sample in limited for bound in caps.bounds(sample.number)]
        if limited:
            rows = caps.capped(rows, query, limited)
    values = {column: column.of(rows) for column in carried} | _traits(rows)
    for sample in samples:
        values |= sample.per_user(rows)
    kept = ["step", "status", "stray", "arm", "exposed", *(cell.name for cell in query.cells)]
    if query.design.has_units:
        kept.append("unit")
    return rows.select(*kept, **named(values)), list(values)


def _traits(rows: Table) -> dict[Column, Any]:
    """What is added up about people themselves: their number, their marks, and their keys."""
    values: dict[Column, Any] = {USERS: 1}
    if "marks" in rows.columns:
        values |= {_marked(m): ibis.ifelse(rows.marks & m.value != 0, 1, 0) for m in Mark}
    if "is_home" in rows.columns:
        values[_AT_HOME] = ibis.ifelse(rows.is_home & rows.user.notnull(), 1, 0)
    weight = ibis.ifelse(rows.stray.isnull(), 1, EARLY.of(rows))
    values[_KEYS] = ibis.ifelse(rows.key_length.notnull(), weight, 0)
    for trait in _KEY_TRAITS:
        values[_moment(trait, 1)] = values[_KEYS] * rows[f"key_{trait}"]
        values[_moment(trait, 2)] = values[_moment(trait, 1)] * rows[f"key_{trait}"]
    return values


def _marked(mark: Mark) -> Column:
    return Column("marked", (mark.value,))


def _moment(trait: str, power: int) -> Column:
    return Column("moment", (trait, power))


def _as_units(rows: Table, query: Query, merged: Collection[Column]) -> Table:
    """Add up the users of each unit: it is the unit that chance placed, and not each user."""
    if not query.design.has_units:
        return rows
    groups = rows.group_by("step", "status", "stray", "arm", "breakdown", "cell", "unit")
    return groups.aggregate(exposed=_.exposed.min(), **{c.name: c.merged(rows) for c in merged})


def _read_samples(
    totals: Totals, row: dict[str, Any], query: Query, columns: Sequence[SampleColumns]
) -> None:
    def store(cells: Cells, samples: Sequence[SampleColumns]) -> None:
        arms = cells.setdefault(int(row["cell"]), {}).setdefault(row.get("slice"), {})
        arms[query.design.variants[row["arm"]]] = [sample.read(row) for sample in samples]

    metrics = len(columns) - len(query.probes)
    if row["breakdown"] == ALL_USERS:
        store(totals.cohorts, columns[:metrics])
        store(totals.probes, columns[metrics:])
    else:
        store(totals.breakdowns[row["breakdown"]], columns[:metrics])


def _count(totals: Totals, row: dict[str, Any], query: Query, columns: Columns) -> None:
    def count(column: Column) -> int:
        """The query leaves out the columns that could only be zero."""
        return int(row.get(column.name) or 0)

    status = Status(row["status"])
    totals.people[status] += count(USERS)
    totals.at_home += count(_AT_HOME)
    totals.sums[status].update({tally: count(tally) for tally in TALLIES})
    if row["stray"] is not None:
        event = columns.events[row["stray"]]
        totals.strays[event] += count(_KEYS)
        totals.keyless[event] += count(EARLY) - count(_KEYS)
        totals.stray_keys[event] += _keys(row)
    if status is not Status.COUNTED:
        return
    totals.user_keys += _keys(row)
    totals.marks.update({mark: count(_marked(mark)) for mark in Mark})
    for term in columns.audited:
        counts = totals.valued if term.amount is Amount.VALUES else totals.events
        counts[term.selection][query.design.variants[row["arm"]]] += count(columns.sum(term))
    for n, formula in enumerate(query.formulas):
        cap = caps.Cap(*(row.get(bound.name) for bound in caps.bounds(n)))
        if cap != (None, None):
            totals.caps[formula.label] = cap


def _keys(row: dict[str, Any]) -> Sample:
    if not (count := int(_KEYS.of(row))):
        return Sample()
    sums = {trait: _moment(trait, 1).of(row) for trait in _KEY_TRAITS}
    spreads = {(t, t): _moment(t, 2).of(row) - sums[t] ** 2 / count for t in _KEY_TRAITS}
    return Sample(units=count, totals=sums, spreads=spreads)
