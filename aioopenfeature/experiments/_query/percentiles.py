"""Each arm's distribution of values, in two queries that return only aggregates.

The first puts the values in order, and returns them in bands that narrow towards the percentile.
The second counts each unit's events below the percentile, which gives the error.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import ibis
from ibis import Table, _

from aioopenfeature.experiments._distribution import Band, Distribution, Rounding
from aioopenfeature.experiments._measures import Percentile
from aioopenfeature.experiments._query.cells import ALL_USERS, by_breakdown
from aioopenfeature.experiments._query.join import Columns, actions, is_selected
from aioopenfeature.experiments._query.packing import SMALL, only, packed
from aioopenfeature.experiments._query.people import Query, Status, people
from aioopenfeature.experiments._query.survey import fetch

#: A band is about one part in this many of its distance from the percentile. So this many events
#: on each side of the percentile have a band each.
_FINENESS = 40


class Place(NamedTuple):
    """Where in a step a distribution belongs."""

    #: The formula's place among those that the query measures.
    metric: int
    variant: str
    breakdown: int = ALL_USERS
    cell: int = 0


Distributions: TypeAlias = dict[Place, Distribution]


class _Group(NamedTuple):
    """The events of one distribution. In the queries, these parts are packed into one number."""

    metric: int
    step: int
    arm: int
    breakdown: int
    cell: int

    @classmethod
    def unpack(cls, number: int) -> "_Group":
        parts = []
        for _part in cls._fields[1:]:
            number, part = divmod(number, SMALL)
            parts.append(part)
        cell, breakdown, arm, step = parts
        return cls(number, step, arm, breakdown + ALL_USERS, cell)


def distributions(query: Query, columns: Columns) -> dict[int, Distributions]:
    """Give each step's distributions, by its number. With no percentile, this runs no query."""
    shares = {
        n: formula.measure.share
        for n, formula in enumerate(query.measured)
        if isinstance(formula.measure, Percentile)
    }
    if not shares:
        return {}
    values = _values(query, columns, list(shares))
    bands = _bands(values, shares)
    if not bands:
        return {}
    groups = {number: _Group.unpack(number) for number in bands}
    errors = _share_errors(values, bands, {n: shares[g.metric] for n, g in groups.items()})

    whole_arms = defaultdict(list)
    for number, group in groups.items():
        if group.breakdown == ALL_USERS:
            whole_arms[group.metric, group.step].append(bands[number])
    roundings = {key: Rounding.of(arms) for key, arms in whole_arms.items()}
    found: defaultdict[int, Distributions] = defaultdict(dict)
    for number, group in groups.items():
        place = Place(group.metric, query.design.variants[group.arm], group.breakdown, group.cell)
        rounding = roundings[group.metric, group.step]
        found[group.step][place] = Distribution.of(
            shares[group.metric], bands[number], rounding, errors.get(number, 0.0)
        )
    return found


def _values(query: Query, columns: Columns, metrics: list[int]) -> Table:
    """Counted users' events that have a value: a row for each in each `group` that it is in."""
    everybody, done = people(query), actions(query, columns)
    # A percentile cannot be weighted by slices of time, as a progressive rollout would need.
    steady = [step.number for step in query.design.steps if not step.is_progressive]
    counted = everybody.filter(_.status == Status.COUNTED.value, _.step.isin(steady))
    # Rows with no partner get no number below. Given an inner join, PostgreSQL may expect one row
    # from each side, and then compare every person with every event.
    pairs = counted.outer_join(done, counted.user == done.actor)
    if len(metrics) > 1:
        pairs = pairs.mutate(metric=ibis.literal(metrics).unnest())
    else:
        pairs = pairs.mutate(metric=ibis.literal(metrics[0]) + 0)
    numbers = []
    for n in metrics:
        selection = query.measured[n].numerator.selection
        is_counted = is_selected(query, columns, pairs, selection)
        numbers.append((n, only(columns.number(selection).of(pairs), is_counted)))
    # Adding zero turns -0.0 into 0.0, which some engines would count as another value.
    rows = pairs.mutate(number=pairs.metric.cases(*numbers) + 0.0).filter(_.number.notnull())
    rows = by_breakdown(rows, query)
    group = rows.metric.cast("int64")
    for part in (rows.step, rows.arm, rows.breakdown - ALL_USERS, rows.cell.fill_null(0)):
        group = packed(group, part)
    unit = rows.unit if query.design.has_units else rows.user
    return rows.select("metric", "number", "times", distribution=group, unit=unit)


def _bands(values: Table, shares: Mapping[int, float]) -> dict[int, list[Band]]:
    """For each group's number, its bands in order."""
    rows = values.group_by("metric", "distribution", "number").aggregate(events=_.times.sum())
    so_far = ibis.cumulative_window(group_by=rows.distribution, order_by=rows.number)
    in_order = ibis.window(group_by=rows.distribution, order_by=rows.number)
    rows = rows.mutate(
        through=rows.events.sum().over(so_far),
        whole=rows.events.sum().over(ibis.window(group_by=rows.distribution)),
        gap=rows.number - rows.number.lag().over(in_order),
    )
    target = rows.metric.cases(*shares.items()).cast("float64") * (rows.whole - 1)
    before = rows.through - rows.events
    # A value with many events starts and ends in different bands, and so has a row to itself.
    keys = {"opens": _band_of(before - target), "closes": _band_of(rows.through - target)}
    banded = rows.group_by("distribution", **keys).aggregate(
        before=before.min(),
        last=rows.through.max(),
        lowest=rows.number.min(),
        highest=rows.number.max(),
        numbers=_.count(),
        least_gap=rows.gap.min(),
    )
    found = defaultdict(list)
    for row in fetch(banded):
        places = int(row["before"]), int(row["last"])
        band = Band(*places, row["lowest"], row["highest"], row["numbers"], row["least_gap"])
        found[int(row["distribution"])].append(band)
    return {number: sorted(bands) for number, bands in found.items()}


def _band_of(distance: Any) -> Any:
    """The number of the band at this many events from the percentile, on either side."""
    band = ((distance.abs() + 1).ln() * _FINENESS).floor()
    return ibis.ifelse(distance < 0, -band - 1, band)


def _share_errors(
    values: Table, bands: Mapping[int, Sequence[Band]], shares: Mapping[int, float]
) -> dict[int, float]:
    """For each group's number, the error of the share of its events that are below the percentile.

    Events that are tied with the percentile count for the part of them that is below it.
    """
    limits, parts = [], []
    for number, own in bands.items():
        below = shares[number] * own[-1].end
        band = next(band for band in own if band.end >= below)
        limits.append((number, _exactly(band.least)))
        parts.append((number, _exactly((below - band.start) / (band.end - band.start))))
    limit, part = values.distribution.cases(*limits), values.distribution.cases(*parts)
    weight = ibis.cases((values.number < limit, 1.0), (values.number == limit, part), else_=0.0)
    units = values.group_by("distribution", "unit").aggregate(
        below=(weight * values.times).sum(), events=values.times.sum()
    )
    sums = units.group_by("distribution").aggregate(
        units=_.count(),
        below_squared=(_.below * _.below).sum(),
        product=(_.below * _.events).sum(),
        events_squared=(_.events * _.events).sum(),
    )
    errors = {}
    for row in fetch(sums):
        number, count = int(row["distribution"]), row["units"]
        share = shares[number]
        # This is the delta method: the squares of each unit's `below - share * events`.
        squares = (
            row["below_squared"] - 2 * share * row["product"] + share**2 * row["events_squared"]
        )
        errors[number] = (max(squares, 0) * count / max(count - 1, 1)) ** 0.5 / bands[number][
            -1
        ].end
    return errors


def _exactly(number: float) -> Any:
    """A float, by way of text. Engines read a plain literal as a decimal, which may round it."""
    return ibis.literal(repr(number)).cast("float64")
