"""Aggregates of a metric that can be added together, and the estimates that they give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import attrs
from tea_tasting.aggr import Aggregates

from aioopenfeature.experiments._distribution import Distribution

#: Differences below this share of a mean are rounding errors.
NOISE = 1e-10
#: The rates, of `y` over `d`, beyond which a unit counts as affected for the exact test.
LEVELS = (0.0, 0.1, 0.5)


class Concentration(NamedTuple):
    """The largest of users' totals, and the sum of them all, without their signs."""

    largest: float
    whole: float

    def beside(self, other: "Concentration") -> "Concentration":
        return Concentration(max(self.largest, other.largest), self.whole + other.whole)


@attrs.frozen
class Sample:
    """One metric in a group of units, which are users unless the split hashed something else.

    The variable `y` is a unit's total. If there is a `d`, the metric is the total of `y` over the
    total of `d`. `y0` and `d0` are the same from before the experiment, for CUPED.
    """

    units: int = 0
    users: int = 0
    #: The users whose `y` is not zero, and those whose `d` is not.
    active: int = 0
    eligible: int = 0
    totals: Mapping[str, float] = attrs.Factory(dict)
    #: For each pair of variables, the sum of the products of their distances from the means.
    spreads: Mapping[tuple[str, str], float] = attrs.Factory(dict)
    #: How many units are beyond each of the `LEVELS`, or without a `d` beyond the first.
    beyond: tuple[int, ...] = ()
    concentrations: Mapping[str, Concentration] = attrs.Factory(dict)
    #: A percentile's. It is of these very users, so the sum of two samples has none.
    distribution: Distribution | None = None

    def __add__(self, other: "Sample") -> "Sample":
        if not (self.units and other.units):
            return self if self.units else other
        units = self.units + other.units
        gaps = {k: other.totals[k] / other.units - v / self.units for k, v in self.totals.items()}
        weight = self.units * other.units / units
        return Sample(
            units,
            self.users + other.users,
            self.active + other.active,
            self.eligible + other.eligible,
            {name: total + other.totals[name] for name, total in self.totals.items()},
            {
                (a, b): spread + other.spreads[a, b] + gaps[a] * gaps[b] * weight
                for (a, b), spread in self.spreads.items()
            },
            tuple(map(sum, zip(self.beyond, other.beyond, strict=True))),
            {k: part.beside(other.concentrations[k]) for k, part in self.concentrations.items()},
        )

    def settled(self) -> "Sample":
        """Drop the last digits, which change with the order in which an engine adds."""
        return attrs.evolve(
            self,
            totals={name: float(f"{total:.12g}") for name, total in self.totals.items()},
            spreads={pair: float(f"{spread:.10g}") for pair, spread in self.spreads.items()},
        )

    def without_covariate(self) -> "Sample":
        totals = {name: total for name, total in self.totals.items() if name in ("y", "d")}
        spreads = {pair: s for pair, s in self.spreads.items() if totals.keys() >= set(pair)}
        return attrs.evolve(self, totals=totals, spreads=spreads)

    def ratio(self, numerator: str = "y", denominator: str = "d") -> float | None:
        divisor = self.totals.get(denominator, self.units)
        return self.totals[numerator] / divisor if divisor and numerator in self.totals else None

    def covariance(self, left: tuple[str, str], right: tuple[str, str]) -> float:
        """The covariance of two ratios for each unit, by the delta method."""
        scaled = {pair: spread / max(self.units - 1, 1) for pair, spread in self.spreads.items()}
        aggregates = Aggregates(
            count_=self.units,
            mean_={name: total / self.units for name, total in self.totals.items()},
            var_={a: value for (a, b), value in scaled.items() if a == b},
            cov_=scaled,
        )
        # tea-tasting takes None for a denominator of 1.
        a, b = (name if name in self.totals else None for _, name in (left, right))
        return float(aggregates.ratio_cov(left[0], a, right[0], b))


#: For each variant, one sample for each metric.
Arms: TypeAlias = dict[str, list[Sample]]
#: A progressive rollout's arms by the start of each slice. Any other step has one, under None.
Slices: TypeAlias = dict[int | None, Arms]
#: The slices in each cell of a breakdown.
Cells: TypeAlias = dict[int, Slices]


@attrs.frozen
class Pair:
    """The control and a variant on one metric, ready to be compared."""

    control: Sample
    treated: Sample
    #: The two in each slice that has both, unweighted.
    slices: Sequence[tuple[Sample, Sample]]

    @classmethod
    def of(cls, slices: Iterable[tuple[Sample, Sample]]) -> "Pair":
        """Weight each slice by `n_control * n_treated / n`, in both arms alike.

        The difference of the arms' means is then the average of the slices' differences, so it
        does not matter that the variant had a larger share at some times than at others.
        """
        slices = list(slices)
        shared = [
            (control, treated) for control, treated in slices if control.units * treated.units
        ]
        if len(slices) == 1:
            return cls(*slices[0], shared)
        weights = [c.units * t.units / (c.units + t.units) for c, t in shared]
        controls, treated = [c for c, _ in shared], [t for _, t in shared]
        return cls(_weighted(controls, weights), _weighted(treated, weights), shared)

    @property
    def users(self) -> int:
        return self.control.users + self.treated.users

    def means(self) -> "tuple[Estimate | None, Estimate | None]":
        """Estimate both means. Where there is a covariate, CUPED takes one slope from both arms."""
        slope = centre = 0.0
        arms = self.control, self.treated
        if all(arm.ratio() is not None and arm.ratio(*_COVARIATE) is not None for arm in arms):
            both = self.control + self.treated
            centre = both.ratio(*_COVARIATE) or 0.0
            variance = both.covariance(_COVARIATE, _COVARIATE)
            if both.ratio() is not None and variance > _floor(both, _COVARIATE):
                slope = both.covariance(_METRIC, _COVARIATE) / variance
        return _estimate(self.control, slope, centre), _estimate(self.treated, slope, centre)

    def percentiles(self, reach: float) -> "tuple[Estimate | None, Estimate | None]":
        """Estimate both percentiles, for intervals that reach this many standard errors."""
        return (
            _percentile(self.control, self.treated, reach),
            _percentile(self.treated, self.control, reach),
        )


def _weighted(samples: Sequence[Sample], weights: Sequence[float]) -> Sample:
    """One sample whose means, and the errors of those means, are those of the weighted average."""
    whole = sum(samples, Sample())
    if not whole.units:
        return whole
    scale = whole.units / sum(weights)
    # Each unit counts this many times. On average that is once.
    counted = [(scale * w / s.units, s) for w, s in zip(weights, samples, strict=True)]
    totals = {name: sum(times * s.totals[name] for times, s in counted) for name in whole.totals}
    spreads = dict.fromkeys(whole.spreads, 0.0)
    for times, sample in counted:
        # Distances are from the whole arm's mean, because a slice may have only one unit.
        gaps = {k: v / sample.units - totals[k] / whole.units for k, v in sample.totals.items()}
        for (a, b), spread in sample.spreads.items():
            spreads[a, b] += times**2 * (spread + sample.units * gaps[a] * gaps[b])
    return attrs.evolve(whole, totals=totals, spreads=spreads).settled()


@attrs.frozen
class Estimate:
    """An arm's mean or percentile, with its variance for each unit."""

    mean: float
    variance: float
    units: int

    @property
    def error(self) -> float:
        return math.sqrt(self.variance / self.units)


_METRIC, _COVARIATE = ("y", "d"), ("y0", "d0")


def _percentile(arm: Sample, other: Sample, reach: float) -> Estimate | None:
    if (own := arm.distribution) is None:
        return None
    error = own.error(reach, towards=(other.distribution or own).percentile)
    return Estimate(own.percentile, error**2 * arm.units, arm.units)


@attrs.frozen
class Periods:
    """An arm's means in two periods, with the variances and the covariance of their logarithms."""

    first: float
    later: float
    first_variance: float
    later_variance: float
    covariance: float

    @classmethod
    def of(cls, arm: Sample) -> "Periods | None":
        """Read a sample that has the first period as its covariate. Both means must be positive."""
        first, later = arm.ratio(*_COVARIATE) or 0, arm.ratio() or 0
        if min(first, later) <= 0:
            return None
        return cls(
            first,
            later,
            arm.covariance(_COVARIATE, _COVARIATE) / first**2 / arm.units,
            arm.covariance(_METRIC, _METRIC) / later**2 / arm.units,
            arm.covariance(_METRIC, _COVARIATE) / first / later / arm.units,
        )


def covariate_estimate(arm: Sample) -> Estimate | None:
    if (mean := arm.ratio(*_COVARIATE)) is None:
        return None
    return Estimate(mean, max(arm.covariance(_COVARIATE, _COVARIATE), 0), arm.units)


def _estimate(arm: Sample, slope: float, centre: float) -> Estimate | None:
    if (mean := arm.ratio()) is None:
        return None
    variance = arm.covariance(_METRIC, _METRIC)
    floor = _floor(arm, _METRIC)
    if slope:
        floor = max(floor, 100 * NOISE * variance)
        mean -= slope * ((arm.ratio(*_COVARIATE) or 0.0) - centre)
        variance += slope * slope * arm.covariance(_COVARIATE, _COVARIATE)
        variance -= 2 * slope * arm.covariance(_METRIC, _COVARIATE)
    return Estimate(mean, variance if variance > floor else 0.0, arm.units)


def _floor(arm: Sample, ratio: tuple[str, str]) -> float:
    """A variance below this is rounding. A ratio's is a difference of large terms, so has more."""
    numerator, denominator = ratio
    floor = (NOISE * (arm.ratio(*ratio) or 0.0)) ** 2
    if divisor := arm.totals.get(denominator):
        floor += 100 * NOISE * arm.spreads[numerator, numerator] * arm.units / divisor**2
    return floor
