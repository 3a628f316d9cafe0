"""From the join's totals to comparisons: of all users, over time, and in each segment."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from aioopenfeature.experiments import _statistics
from aioopenfeature.experiments._options import to_datetime
from aioopenfeature.experiments._query.people import Query
from aioopenfeature.experiments._query.totals import Cells, Totals
from aioopenfeature.experiments._result import (
    CHECK_ALPHA,
    Check,
    Comparison,
    Health,
    Point,
    Segment,
    SegmentComparison,
    Segments,
)
from aioopenfeature.experiments._sample import Sample
from aioopenfeature.experiments._words import p_is, visible

#: The segment of users whose first exposure lacks the attribute.
_ABSENT = "(not set)"
#: For each variant, one sample for each metric.
_Arms = Mapping[str, Sequence[Sample]]


class Comparer:
    def __init__(self, query: Query, totals: Totals) -> None:
        self._query = query
        self._totals = totals
        self._control, *self._others = query.design.variants
        #: The places of the metrics that go without their covariate.
        self._unadjusted: set[int] = set()
        self.checks: list[Check] = []
        if query.plan.cuped is not None:
            self._check_covariates(self._merge(totals.cohorts.values()))
        self.arms = self._merge(totals.cohorts.values())

    @property
    def adjusted(self) -> list[str]:
        """The labels of the metrics that keep their covariate, if there is one."""
        return [f.label for n, f in enumerate(self._query.formulas) if n not in self._unadjusted]

    def _check_covariates(self, arms: _Arms) -> None:
        for n, formula in enumerate(self._query.formulas):
            label, control = visible(formula.label), arms[self._control][n]
            p = len(self._others) * min(
                (_statistics.imbalance_p_value(formula, control, arms[v][n]) for v in self._others),
                default=1.0,
            )
            if not any(samples[n].totals.get("y0") for samples in arms.values()):
                why = "no user has any of its events in that period before their first exposure"
            elif self._others and p < CHECK_ALPHA:
                why = (
                    f"the arms differ before exposure ({p_is(p)}), as when the flag is evaluated "
                    "after it has had an effect, or only a login reveals a user's history"
                )
            else:
                continue
            self._unadjusted.add(n)
            self.checks.append(Check("CUPED", Health.WARNING, f"{label} has no CUPED: {why}."))

    def _merge(self, cells: Iterable[_Arms]) -> _Arms:
        """Add cells together, and give every variant its samples."""
        arms = {v: [Sample()] * len(self._query.formulas) for v in self._query.design.variants}
        for cell in cells:
            for variant, samples in cell.items():
                arms[variant] = [a + b for a, b in zip(arms[variant], samples, strict=True)]
        return {
            variant: [
                (sample.without_covariate() if n in self._unadjusted else sample).settled()
                for n, sample in enumerate(samples)
            ]
            for variant, samples in arms.items()
        }

    def results(self, arms: _Arms, fewest: int = _statistics.FEWEST_USERS) -> list[Comparison]:
        return [
            row
            for n, formula in enumerate(self._query.formulas)
            for row in _statistics.compare(
                formula,
                {variant: samples[n] for variant, samples in arms.items()},
                self._control,
                sequential=self._query.plan.sequential,
                fewest=fewest,
            )
        ]

    def timeline(self) -> dict[str, tuple[Point, ...]]:
        points: dict[str, list[Point]] = {variant: [] for variant in self.arms}
        so_far: _Arms = {}
        for start, cohort in sorted(self._totals.cohorts.items()):
            so_far = self._merge([so_far, self._merge([cohort])])
            for variant, samples in so_far.items():
                pairs = zip(self._query.formulas, so_far[self._control], samples, strict=True)
                lifts = tuple(
                    _statistics.lift_band(*pair, sequential=self._query.plan.sequential)
                    for pair in (() if variant == self._control else pairs)
                )
                if users := samples[0].users:
                    means = tuple(sample.ratio() for sample in samples)
                    points[variant].append(Point(to_datetime(start), users, means, lifts))
        return {variant: tuple(line) for variant, line in points.items()}

    def _interactions(self, cells: Cells) -> dict[tuple[str, str], float | None]:
        """For each metric and variant, the test of whether these cells have one lift."""
        groups = [self._merge([cell]) for _, cell in sorted(cells.items())]
        return {
            (formula.label, variant): _statistics.interaction_p_value(
                formula, [(arms[self._control][n], arms[variant][n]) for arms in groups]
            )
            for n, formula in enumerate(self._query.formulas)
            for variant in self._others
        }

    def versions_p_value(self) -> float | None:
        for breakdown, cells in zip(self._query.breakdowns, self._totals.breakdowns, strict=True):
            if breakdown.attribute is None:
                found = [p for p in self._interactions(cells).values() if p is not None]
                return min(1.0, len(found) * min(found)) if found else None
        return None

    def segments(self) -> dict[str, Segments]:
        """Compare within each segment. One correction covers a metric's rows in all of them."""
        users: dict[tuple[str, str], dict[str, int]] = {}
        rows: list[tuple[tuple[str, str], SegmentComparison]] = []
        for breakdown, cells in zip(self._query.breakdowns, self._totals.breakdowns, strict=True):
            if breakdown.attribute is None:
                continue
            interactions = self._interactions(cells)
            absent = _ABSENT
            while absent in breakdown.values:
                absent = f"({absent})"
            for place, cell in sorted(cells.items()):
                key = breakdown.attribute, [*breakdown.values, absent][place]
                arms = self._merge([cell])
                users[key] = {variant: samples[0].users for variant, samples in arms.items()}
                for row in self.results(arms, _statistics.FEWEST_IN_SEGMENT):
                    fields = {k.lstrip("_"): v for k, v in attrs.asdict(row, recurse=False).items()}
                    p = interactions[row.metric, row.variant]
                    rows.append((key, SegmentComparison(**fields, interaction_p_value=p)))

        adjusted: dict[tuple[str, str], list[SegmentComparison]] = {key: [] for key in users}
        for formula in self._query.formulas:
            family = [(key, row) for key, row in rows if row.metric == formula.label]
            corrected = _statistics.adjust([row for _, row in family])
            for (key, _), row in zip(family, corrected, strict=True):
                adjusted[key].append(row)
        found = {attribute: Segments() for attribute in self._query.plan.segments}
        for (attribute, value), results in adjusted.items():
            found[attribute][value] = Segment(users[attribute, value], tuple(results))
        return found
