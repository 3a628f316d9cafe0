"""Capping each user's total, above and below zero, at one percentile for all arms of a step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ibis
from ibis import Table, _

from aioopenfeature.experiments._query.names import Column, Merge, named
from aioopenfeature.experiments._query.people import Query, Status
from aioopenfeature.experiments._query.samples import SampleColumns


class Cap(NamedTuple):
    """The bounds of a metric's totals. A side of zero on which there is no total has none."""

    low: float | None
    high: float | None


def bounds(metric: int) -> tuple[Column, Column]:
    """The columns of a metric's `Cap`, which are the same in all rows of a step."""
    return Column("low", (metric,), Merge.GREATEST), Column("high", (metric,), Merge.GREATEST)


def capped(rows: Table, query: Query, metrics: Sequence[SampleColumns]) -> Table:
    """Cap these metrics' variables, and add their `bounds`."""
    counted = rows.filter(_.status == Status.COUNTED.value)
    limits, lowered = {}, {}
    for metric in metrics:
        low, high = bounds(metric.number)
        totals = metric.variable("y").of(counted)
        limits[low], limits[high] = -_limit(-totals, query), _limit(totals, query)
        for name in {"y", "y0"}.intersection(metric.series.terms):
            value, least, most = metric.variable(name).of(_), low.of(_), high.of(_)
            within = ibis.ifelse(value > most, most, ibis.ifelse(value < least, least, value))
            lowered[metric.variable(name)] = within
    caps = counted.group_by(capped_step=_.step).aggregate(**named(limits))
    rows = rows.left_join(caps, rows.step == caps.capped_step).drop("capped_step")
    return rows.mutate(**named(lowered))


def _limit(totals: Any, query: Query) -> Any:
    """The percentile of the totals above zero.

    Zeros are left out: with under 1% of buyers, the 99th percentile of all users is 0. Where too
    few totals are above zero to have such a percentile, as one outlier among costs would be its
    own, the sizes of those below zero are taken in too.
    """
    share = query.plan.cap
    assert share is not None
    count = ibis.ifelse(totals > 0, 1, 0).sum()
    own = totals.quantile(share, where=totals > 0)
    of_both_signs = totals.abs().quantile(share, where=totals != 0)
    is_too_few = count * (1 - share) < 1
    return ibis.ifelse(is_too_few & (of_both_signs < own), of_both_signs, own)
