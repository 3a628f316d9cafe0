"""From one step's totals to comparisons: of all users, over time, and in each segment."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import attrs

from aioopenfeature.experiments import _statistics
from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._forecast import Forecast, Past
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import to_datetime
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.cells import ALL_USERS
from aioopenfeature.experiments._query.people import Mark, Status
from aioopenfeature.experiments._query.percentiles import Place
from aioopenfeature.experiments._query.survey import Breakdown
from aioopenfeature.experiments._query.totals import Totals
from aioopenfeature.experiments._result import (
    CHECK_ALPHA,
    NOTABLE,
    Check,
    Comparison,
    Health,
    Point,
    Segment,
    SegmentComparison,
    Segments,
)
from aioopenfeature.experiments._sample import Arms, Cells, Pair, Sample, Slices
from aioopenfeature.experiments._sample_ratio import sample_ratio_p_value
from aioopenfeature.experiments._words import p_is, visible

#: The segment of users whose first exposure lacks the attribute.
_ABSENT = "(not set)"
#: A progressive rollout's plots get a point after this many slices, since each takes in them all.
_SLICES_IN_A_POINT = 4
#: Users whose totals have grown by this share since some time are still adding to a metric.
_ACCRUED = 0.05


class Comparer:
    """One step as a randomised comparison by itself."""

    def __init__(
        self,
        step: Step,
        totals: Totals,
        plan: Plan,
        formulas: Sequence[Formula],
        forecast: Forecast | None = None,
    ) -> None:
        self.step = step
        self.totals = totals
        self._plan = plan
        self._formulas = formulas
        self._forecast = forecast
        self._variants = step.arms(plan.control)
        self.control, *self._others = self._variants
        #: The places of the metrics that go without their covariate.
        self._unadjusted: set[int] = set()
        self.checks: list[Check] = []
        if plan.cuped is not None:
            self._check_covariates(self._merge(totals.cohorts.values()))
        self._whole = self._with_distributions(self._merge(totals.cohorts.values()))
        self.arms = arms = self._pooled(self._whole)
        self.users = {variant: samples[0].users for variant, samples in arms.items()}
        self.units = {variant: samples[0].units for variant, samples in arms.items()}

    @cached_property
    def results(self) -> list[Comparison]:
        rows = self._results(self._whole, self.control)
        if self._forecast is None:
            return rows
        places = {formula.label: n for n, formula in enumerate(self._formulas)}
        found = []
        for row in rows:
            n = places[row.metric]
            pair = _pair(self._whole, n, self.control, row.variant)
            found.append(self._forecast.with_needs(row, self._formulas[n], pair, self.users))
        return found

    def as_past_of(self, later: Totals) -> dict[tuple[str, str], Past]:
        """Each comparison, by metric and variant, as the past of this step's later totals."""
        # The last cohort was still filling up.
        starts = [start for start in sorted(self.totals.cohorts)[:-1] if start in later.cohorts]
        then, now = (
            self._pooled(self._merge(totals.cohorts[start] for start in starts))
            for totals in (self.totals, later)
        )
        found = {}
        for n, formula in enumerate(self._formulas):
            before, after = (sum((s[n] for s in arms.values()), Sample()) for arms in (then, now))
            has_accrued = any(
                abs(after.totals[name] - total) > _ACCRUED * abs(total)
                for name, total in before.totals.items()
                if name in after.totals
            )
            for variant in self._others:
                pair = _pair(self._whole, n, self.control, variant)
                found[formula.label, variant] = Past(pair, has_accrued)
        return found

    def probe(self, n: int) -> dict[str, Pair]:
        """Each variant beside the control, on the query's probe in this place."""
        slices: defaultdict[int | None, Arms] = defaultdict(
            lambda: {variant: [Sample()] for variant in self._variants}
        )
        for cohort in self.totals.probes.values():
            for start, arms in cohort.items():
                for variant, samples in arms.items():
                    slices[start][variant][0] += samples[n]
        return {variant: _pair(slices, 0, self.control, variant) for variant in self._others}

    @cached_property
    def uncut_results(self) -> list[Comparison]:
        """The results if the events after the step's end count too."""
        if self.step.end is None:
            return self.results
        return self._results(self._whole, self.control, first_place=len(self._formulas))

    def results_against(self, variant: str) -> list[Comparison]:
        """The results with another variant in the control's place."""
        return self._results(self._whole, variant)

    @cached_property
    def srm_p_value(self) -> float | None:
        if self.step.is_progressive:
            return None
        return sample_ratio_p_value(self.units, self.step.intended)

    @property
    def has_carry_over(self) -> bool:
        """Whether more than a few of its users had met a variant besides the control before."""
        treated = self.totals.marks[Mark.TREATED_EARLIER]
        return treated > NOTABLE * self.totals.people[Status.COUNTED]

    @property
    def adjusted(self) -> list[str]:
        """The labels of the metrics that keep their covariate, if there is one."""
        return [f.label for n, f in enumerate(self._formulas) if n not in self._unadjusted]

    def cohort_sizes(self) -> dict[int, list[int]]:
        """The new units in each arm, by the start of each cohort."""
        return {
            start: [samples[0].units for samples in self._pooled(cohort).values()]
            for start, cohort in self.totals.cohorts.items()
        }

    def _check_covariates(self, slices: Slices) -> None:
        for n, formula in enumerate(self._formulas):
            pairs = [_pair(slices, n, self.control, variant) for variant in self._others]
            p = len(pairs) * min(
                (_statistics.imbalance_p_value(formula, p.control, p.treated) for p in pairs),
                default=1.0,
            )
            if not formula.measure.is_additive:
                why = "a percentile cannot be adjusted"
            elif not any(samples[n].totals.get("y0") for samples in self._pooled(slices).values()):
                why = "no user has any of its events in that period before their first exposure"
            elif pairs and p < CHECK_ALPHA:
                why = (
                    f"the arms differ before exposure ({p_is(p)}), as when the flag is evaluated "
                    "after it has had an effect, or only a login reveals a user's history"
                )
            else:
                continue
            self._unadjusted |= {n, n + len(self._formulas)}
            text = f"{visible(formula.label)} has no CUPED: {why}."
            self.checks.append(Check("CUPED", Health.WARNING, text))

    def _add(self, parts: Iterable[Arms]) -> Arms:
        """Add arms together, and give every variant its samples."""
        count = len(self._formulas) * (1 if self.step.end is None else 2)
        arms = {variant: [Sample()] * count for variant in self._variants}
        for part in parts:
            for variant, samples in part.items():
                # Another step's end gives this one uncut samples too, which it does not need.
                arms[variant] = [a + b for a, b in zip(arms[variant], samples[:count], strict=True)]
        return {
            variant: [
                (sample.without_covariate() if n in self._unadjusted else sample).settled()
                for n, sample in enumerate(samples)
            ]
            for variant, samples in arms.items()
        }

    def _pooled(self, slices: Slices) -> Arms:
        return self._add(slices.values())

    def _merge(self, cells: Iterable[Slices]) -> Slices:
        """Add cells together, slice by slice."""
        parts: dict[int | None, list[Arms]] = {}
        for cell in cells:
            for start, arms in cell.items():
                parts.setdefault(start, []).append(arms)
        return {start: self._add(parts[start]) for start in sorted(parts, key=lambda s: s or 0)}

    def _with_distributions(
        self, slices: Slices, breakdown: int = ALL_USERS, cell: int = 0
    ) -> Slices:
        """Give the percentiles' samples their distributions. These slices are a whole cell's."""
        known = self.totals.distributions
        return {
            start: {
                variant: [
                    attrs.evolve(sample, distribution=known.get(Place(n, variant, breakdown, cell)))
                    for n, sample in enumerate(samples)
                ]
                for variant, samples in arms.items()
            }
            for start, arms in slices.items()
        }

    def _cells(self, breakdown: int) -> dict[int, Slices]:
        """The users in each cell of a breakdown, in order."""
        return {
            place: self._with_distributions(self._merge([cell]), breakdown, place)
            for place, cell in sorted(self.totals.breakdowns[breakdown].items())
        }

    def _results(
        self,
        slices: Slices,
        control: str,
        fewest: int = _statistics.FEWEST_USERS,
        first_place: int = 0,
    ) -> list[Comparison]:
        others = [variant for variant in self._variants if variant != control]
        return [
            row
            for n, formula in enumerate(self._formulas, first_place)
            for row in _statistics.compare_pairs(
                formula,
                {variant: _pair(slices, n, control, variant) for variant in others},
                sequential=self._plan.sequential,
                fewest=fewest,
            )
        ]

    def timeline(self) -> dict[str, tuple[Point, ...]]:
        points: dict[str, list[Point]] = {variant: [] for variant in self._variants}
        starts = sorted(self.totals.cohorts)
        shown = set(starts[::-_SLICES_IN_A_POINT] if self.step.is_progressive else starts)
        so_far: Slices = {}
        for start in starts:
            cohort = self._merge([self.totals.cohorts[start]])
            so_far = so_far | cohort if self.step.is_progressive else self._merge([so_far, cohort])
            if start not in shown:
                continue
            for variant, samples in self._pooled(so_far).items():
                if users := samples[0].users:
                    means = tuple(
                        f.measure.value(s) for f, s in zip(self._formulas, samples, strict=False)
                    )
                    lifts = () if variant == self.control else self._lifts(so_far, variant)
                    points[variant].append(Point(to_datetime(start), users, means, lifts))
        return {variant: tuple(line) for variant, line in points.items()}

    def _lifts(self, slices: Slices, variant: str) -> tuple[_statistics.Band | None, ...]:
        pairs = (_pair(slices, n, self.control, variant) for n in range(len(self._formulas)))
        return tuple(
            _statistics.lift_band(f, pair, sequential=self._plan.sequential)
            for f, pair in zip(self._formulas, pairs, strict=True)
        )

    def _interactions(self, cells: Cells) -> dict[tuple[str, str], float | None]:
        """For each metric and variant, the test of whether these cells have one lift."""
        found = {}
        for n, formula in enumerate(self._formulas):
            for variant in self._others:
                pairs = [_pair(slices, n, self.control, variant) for slices in cells.values()]
                found[formula.label, variant] = _statistics.interaction_p_value(formula, pairs)
        return found

    def versions_p_value(self, breakdowns: Sequence[Breakdown]) -> float | None:
        for n, breakdown in enumerate(breakdowns):
            if breakdown.attribute is None:
                found = [p for p in self._interactions(self._cells(n)).values() if p is not None]
                return min(1.0, len(found) * min(found)) if found else None
        return None

    def segments(self, breakdowns: Sequence[Breakdown]) -> dict[str, Segments]:
        """Compare within each segment. One correction covers a metric's rows in all of them."""
        users: dict[tuple[str, str], dict[str, int]] = {}
        rows: list[tuple[tuple[str, str], SegmentComparison]] = []
        for n, breakdown in enumerate(breakdowns):
            if breakdown.attribute is None:
                continue
            cells = self._cells(n)
            interactions = self._interactions(cells)
            absent = _ABSENT
            while absent in breakdown.values:
                absent = f"({absent})"
            for place, slices in cells.items():
                key = breakdown.attribute, [*breakdown.values, absent][place]
                users[key] = {v: samples[0].users for v, samples in self._pooled(slices).items()}
                for row in self._results(slices, self.control, _statistics.FEWEST_IN_SEGMENT):
                    fields = {k.lstrip("_"): v for k, v in attrs.asdict(row, recurse=False).items()}
                    p = interactions[row.metric, row.variant]
                    rows.append((key, SegmentComparison(**fields, interaction_p_value=p)))

        adjusted: dict[tuple[str, str], list[SegmentComparison]] = {key: [] for key in users}
        for formula in self._formulas:
            family = [(key, row) for key, row in rows if row.metric == formula.label]
            corrected = _statistics.adjust([row for _, row in family])
            for (key, _), row in zip(family, corrected, strict=True):
                adjusted[key].append(row)
        found = {attribute: Segments() for attribute in self._plan.segments}
        for (attribute, value), results in adjusted.items():
            found[attribute][value] = Segment(users[attribute, value], tuple(results))
        return found


def _pair(slices: Slices, metric: int, control: str, variant: str) -> Pair:
    return Pair.of((arms[control][metric], arms[variant][metric]) for arms in slices.values())
