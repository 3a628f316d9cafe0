"""From each arm's aggregates to lifts, intervals and p-values."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import NormalDist
from typing import TypeVar

import attrs
import scipy.stats
import tea_tasting
from tea_tasting.aggr import Aggregates
from tea_tasting.experiment import ExperimentResult

from aioopenfeature.experiments import _exact
from aioopenfeature.experiments._measures import FEWEST_CONVERSIONS, TELLING_ABSENCE
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._result import ALPHA, CHECK_ALPHA, Affected, Comparison, Interval
from aioopenfeature.experiments._sample import (
    NOISE,
    Estimate,
    Pair,
    Periods,
    Sample,
    covariate_estimate,
)

FEWEST_USERS = 50
#: A segment decides nothing, so it may be smaller.
FEWEST_IN_SEGMENT = 30
_FEWEST_UNITS = 20
#: An arm's own spread is in doubt if the other is this many times as large, and its total comes
#: down to fewer than this many equal parts.
_UNEVEN, _FEWEST_PARTS = 3, 500
#: The number of users in both arms at which the always-valid interval is tightest.
_TUNING = 5000
_POWER = 0.8
#: A mean that is as precise as a count of 20 has this variance in its logarithm.
_VAGUEST_PERIOD = 1 / 20
_NORMAL = NormalDist()
_Row = TypeVar("_Row", bound=Comparison)
#: A lift with its interval.
Band = tuple[float, Interval]


def compare(
    formula: Formula,
    arms: Mapping[str, Sample],
    control: str,
    *,
    sequential: bool,
    fewest: int = FEWEST_USERS,
) -> list[Comparison]:
    """Compare each variant with the control, in arms that need no slices."""
    pairs = {v: Pair.of([(arms[control], sample)]) for v, sample in arms.items() if v != control}
    return compare_pairs(formula, pairs, sequential=sequential, fewest=fewest)


def compare_pairs(
    formula: Formula, pairs: Mapping[str, Pair], *, sequential: bool, fewest: int = FEWEST_USERS
) -> list[Comparison]:
    """Compare each variant with its control, and apply Holm's correction across the variants."""
    return adjust([_compare(formula, v, pair, sequential, fewest) for v, pair in pairs.items()])


def adjust(rows: Sequence[_Row]) -> list[_Row]:
    """Apply Holm's correction across these comparisons."""
    tested = ExperimentResult(
        {str(n): {"pvalue": row.p_value} for n, row in enumerate(rows) if row.p_value is not None}
    )
    (adjusted,) = tea_tasting.adjust_fwer(
        tested, alpha=ALPHA, arbitrary_dependence=True, method="bonferroni"
    ).values()
    return [
        attrs.evolve(row, adjusted_p_value=float(adjusted[str(n)]["pvalue_adj"]))
        if str(n) in adjusted
        else row
        for n, row in enumerate(rows)
    ]


def confidence_sequence(
    estimate: float, error: float, users: int, alpha: float = ALPHA
) -> tuple[float, float]:
    """Return the half-width and p-value that hold at every look, given the standard error.

    This is the asymptotic confidence sequence of Waudby-Smith et al. (arXiv 2103.06476).
    """
    surprise = -2 * math.log(alpha)
    information = users * (surprise + math.log(surprise + 1)) / _TUNING
    shrinkage = information / (information + 1)
    half_width = error * math.sqrt((math.log1p(information) + surprise) / shrinkage)
    log_p = (math.log1p(information) - shrinkage * (estimate / error) ** 2) / 2
    return half_width, math.exp(min(log_p, 0))


def estimates(
    formula: Formula, pair: Pair, sequential: bool
) -> tuple[Estimate | None, Estimate | None]:
    """The control's estimate and the variant's."""
    return formula.measure.estimates(pair, _critical_value(pair.users, sequential))


def errors_to_detect(users: int, sequential: bool, variants: int = 1) -> float:
    """How many standard errors a true difference must be, to be clear 80% of the time."""
    return _critical_value(users, sequential, variants) + _NORMAL.inv_cdf(_POWER)


def lift_band(formula: Formula, pair: Pair, *, sequential: bool) -> Band | None:
    """A lift with a normal interval, which is quick enough to give at each point in time."""
    base, other = estimates(formula, pair, sequential)
    if base is None or other is None or _shortage(formula, pair.control, pair.treated):
        return None
    if not (error := _log_ratio_error(base, other)):
        return None
    reach = error * _critical_value(pair.users, sequential)
    ratio = other.mean / base.mean
    return ratio - 1, (ratio / math.exp(reach) - 1, ratio * math.exp(reach) - 1)


def interaction_p_value(formula: Formula, groups: Iterable[Pair]) -> float | None:
    """Cochran's Q test of whether groups have one lift, or without lifts one difference."""
    pairs = []
    for group in groups:
        base, other = estimates(formula, group, sequential=False)
        shortage = _shortage(formula, group.control, group.treated, fewest=FEWEST_IN_SEGMENT)
        if base and other and _error(base, other) and not shortage:
            pairs.append((base, other))
    if len(pairs) < 2:
        return None
    errors = [_log_ratio_error(*pair) or 0.0 for pair in pairs]
    if all(errors):
        effects = [math.log(other.mean / base.mean) for base, other in pairs]
    else:
        errors = [_error(*pair) for pair in pairs]
        effects = [other.mean - base.mean for base, other in pairs]
    weights = [(min(errors) / error) ** 2 for error in errors]
    common = sum(w * effect for w, effect in zip(weights, effects, strict=True)) / sum(weights)
    q = sum(((effect - common) / error) ** 2 for effect, error in zip(effects, errors, strict=True))
    return float(scipy.stats.chi2.sf(q, len(pairs) - 1))


def imbalance_p_value(formula: Formula, control: Sample, treated: Sample) -> float:
    """Test whether two arms differed before the experiment."""
    base, other = covariate_estimate(control), covariate_estimate(treated)
    if not (base and other and _error(base, other)) or _shortage(formula, control, treated):
        return 1.0
    return 2 * _NORMAL.cdf(-abs(other.mean - base.mean) / _error(base, other))


@attrs.frozen
class Change:
    """A variant's lifts in users' first days and after them, and a test of their difference."""

    first: float
    later: float
    p_value: float
    is_first_clear: bool
    is_later_clear: bool

    @property
    def has_faded(self) -> bool:
        """Whether there was an effect at first, and there is less of it later."""
        return self.is_first_clear and (self.later < self.first) == (self.first > 0)

    @property
    def has_reversed(self) -> bool:
        return self.is_later_clear and self.first * self.later < 0


def change_of_lift(pair: Pair) -> Change | None:
    """Compare the lifts in two periods of the same users, if each has enough data."""
    control, treated = Periods.of(pair.control), Periods.of(pair.treated)
    if control is None or treated is None:
        return None
    arms = control, treated
    if min(pair.control.units, pair.treated.units) < FEWEST_USERS:
        return None
    if any(max(arm.first_variance, arm.later_variance) > _VAGUEST_PERIOD for arm in arms):
        return None
    first, later = treated.first / control.first, treated.later / control.later
    first_variance = sum(arm.first_variance for arm in arms)
    later_variance = sum(arm.later_variance for arm in arms)
    variance = first_variance + later_variance - 2 * sum(arm.covariance for arm in arms)
    if variance <= NOISE:
        return None
    critical = _NORMAL.inv_cdf(1 - ALPHA / 2)
    return Change(
        first=first - 1,
        later=later - 1,
        p_value=2 * _NORMAL.cdf(-abs(math.log(later / first)) / math.sqrt(variance)),
        is_first_clear=math.log(first) ** 2 > critical**2 * first_variance,
        is_later_clear=math.log(later) ** 2 > critical**2 * later_variance,
    )


def _compare(
    formula: Formula, variant: str, pair: Pair, sequential: bool, fewest: int
) -> Comparison:
    control, treated = pair.control, pair.treated
    base, other = estimates(formula, pair, sequential)
    row = Comparison(
        metric=formula.label,
        variant=variant,
        control_mean=None if base is None else base.mean,
        mean=None if other is None else other.mean,
        # Over a negative mean, a ratio would have the wrong sign.
        lift=other.mean / base.mean - 1 if base and other and base.mean > 0 else None,
        difference=other.mean - base.mean if base and other else None,
        active=(control.active, treated.active),
        affected=Affected(
            count=treated.beyond[0] if treated.beyond else 0,
            units=treated.units,
            are_users=treated.units == treated.users,
            is_rare=_is_rare(pair),
            is_tiny=min(control.users, treated.users) < FEWEST_USERS,
        ),
    )
    shortage = _shortage(formula, control, treated, fewest=fewest)
    if base is None or other is None:
        return attrs.evolve(row, untested=shortage or "the total to divide by is zero")
    if shortage:
        exact = _by_exact_test(formula, row, pair)
        if exact and _is_worth_reporting(formula, exact):
            return exact
        return attrs.evolve(row, untested=shortage)
    if sequential and _is_canary(pair) and (exact := _by_exact_test(formula, row, pair)):
        return exact
    if not (error := _error(base, other)):
        if math.isclose(base.mean, other.mean, rel_tol=NOISE):
            if not formula.measure.is_additive:  # Both arms' percentiles lie within one tie.
                return attrs.evolve(row, p_value=1.0)
            return attrs.evolve(row, untested="every user has the same value")
        return attrs.evolve(row, p_value=0.0)
    test = _test_for(formula, pair.users, sequential)
    p_value, difference_ci, lift_ci = test(base, other)
    if sequential and p_value >= ALPHA and (exact := _if_overwhelming(formula, row, pair)):
        return exact
    cautious = _with_the_larger_spread(base, other)
    detectable = error * errors_to_detect(pair.users, sequential)
    return attrs.evolve(
        row,
        p_value=p_value,
        standard_error=error,
        cautious_p_value=test(*cautious)[0] if cautious else None,
        lift_ci=lift_ci,
        difference_ci=difference_ci,
        detectable_lift=detectable / base.mean if base.mean > 0 else None,
    )


def _by_exact_test(formula: Formula, row: Comparison, pair: Pair) -> Comparison | None:
    """Test how many units were affected. That says nothing of a mean, which is about how much."""
    if not formula.measure.has_exact_test or not pair.treated.beyond:
        return None
    # Among negative values, more units with one means a lower total.
    is_higher = abs(row.mean or 0) > abs(row.control_mean or 0)
    p_value = _exact.exact_p_value(pair, is_higher) if row.difference else 1.0
    affected = row._affected
    affected = attrs.evolve(affected, ceiling=_exact.ceiling(affected.count, affected.units))
    return attrs.evolve(row, p_value=p_value, affected=affected)


def _if_overwhelming(formula: Formula, row: Comparison, pair: Pair) -> Comparison | None:
    """Give the exact test if it leaves no doubt about a few hundred users.

    The always-valid test is tuned for thousands, and with so few it misses even a collapse. For a
    count or a sum, more affected users need not mean a higher total, unless one arm has hardly any.
    """
    fewest_active = min(pair.control.active, pair.treated.active)
    if not (formula.measure.is_share or fewest_active < FEWEST_CONVERSIONS):
        return None
    exact = _by_exact_test(formula, row, pair)
    return exact if exact and (exact.p_value or 0) < CHECK_ALPHA else None


def _is_worth_reporting(formula: Formula, exact: Comparison) -> bool:
    """A guardrail that has held is news. For a goal, harm is, but a gain must be overwhelming."""
    if formula.metric.guardrail:
        return True
    is_gain = ((exact.difference or 0) > 0) == (formula.metric.better == "higher")
    return (exact.p_value or 0) < (CHECK_ALPHA if is_gain else ALPHA)


def _is_rare(pair: Pair) -> bool:
    """Whether the smaller arm would have few users with the event, even if the arms were alike."""
    users = [pair.control.users, pair.treated.users]
    active = pair.control.active + pair.treated.active
    return min(users) >= FEWEST_USERS and active * min(users) / sum(users) < TELLING_ABSENCE


def _is_canary(pair: Pair) -> bool:
    """Whether a small arm has few events. Over many looks, the usual test then errs too often."""
    small, large = sorted([pair.control, pair.treated], key=lambda arm: arm.units)
    # The logarithm of one or two events is so uncertain that it would also hide a collapse.
    has_few = _is_rare(pair) or 0 < small.active < FEWEST_CONVERSIONS
    return small.units * _UNEVEN <= large.units and has_few


def _with_the_larger_spread(*arms: Estimate) -> tuple[Estimate, Estimate] | None:
    """A small arm that happens to miss the rare large values looks both lower and steadier."""
    small, large = sorted(arms, key=lambda arm: arm.units)
    if small.units * _UNEVEN > large.units or small.variance >= large.variance:
        return None
    if small.units * large.mean**2 / (large.mean**2 + large.variance) >= _FEWEST_PARTS:
        return None
    return large, attrs.evolve(small, variance=large.variance)


def _shortage(formula: Formula, *arms: Sample, fewest: int = FEWEST_USERS) -> str | None:
    """Say what is lacking for the normal approximation to hold."""
    if min(arm.users for arm in arms) < fewest:
        return f"each arm needs {fewest} users"
    if min(arm.units for arm in arms) < _FEWEST_UNITS:
        return f"each arm needs {_FEWEST_UNITS} of the units that the split hashes"
    return formula.measure.shortage(arms)


#: A p-value, the difference's interval, and the lift's.
_Test = tuple[float, Interval, Interval | None]


def _test_for(
    formula: Formula, users: int, sequential: bool
) -> Callable[[Estimate, Estimate], _Test]:
    if not sequential:
        return _fixed
    test = _always_valid if formula.measure.is_additive else _always_valid_difference
    return partial(test, users=users)


def _fixed(control: Estimate, treated: Estimate) -> _Test:
    """Welch's test, and the interval of the lift by the delta method on the log of the ratio."""
    has_interval = _log_ratio_error(control, treated) is not None
    # tea-tasting always takes the ratio, which fails near a mean of 0. Moving both arms by the
    # same amount keeps it away from there, and leaves the p-value as it is.
    reach = max(abs(arm.mean) + math.sqrt(arm.variance) for arm in (control, treated))
    shift = 0.0 if has_interval else 2 * reach
    aggregates = [
        Aggregates(count_=arm.units, mean_={"x": arm.mean + shift}, var_={"x": arm.variance})
        for arm in (control, treated)
    ]
    # Every setting is given, because tea-tasting's defaults are global and can be changed.
    test = tea_tasting.Mean(
        "x", alternative="two-sided", confidence_level=1 - ALPHA, equal_var=False, use_t=True
    )
    result = test.analyze_aggregates(*aggregates)
    p_value, half_width = float(result.pvalue), result.effect_size_ci_upper - result.effect_size
    difference_ci = _around(treated.mean - control.mean, float(half_width))
    if not has_interval:
        return p_value, difference_ci, None
    lift_ci = float(result.rel_effect_size_ci_lower), float(result.rel_effect_size_ci_upper)
    if _agrees(lift_ci, p_value):
        return p_value, difference_ci, lift_ci
    return p_value, difference_ci, _fieller(control, treated, half_width / _error(control, treated))


def _fieller(control: Estimate, treated: Estimate, critical: float) -> Interval | None:
    """The lifts that Welch's test would not reject, so that this interval always agrees with it.

    It has no ends if the control's mean is not clear of zero.
    """
    a = control.mean**2 - (critical * control.error) ** 2
    if a <= 0:
        return None
    reach = critical * math.sqrt(a * treated.error**2 + (treated.mean * control.error) ** 2)
    low, high = _around(control.mean * treated.mean / a - 1, reach / a)
    return max(low, -1.0), high  # Like the usual interval, it takes both means as positive.


def _always_valid(control: Estimate, treated: Estimate, users: int) -> _Test:
    """The confidence sequence of the log of the ratio, or if there is none of the difference."""
    difference = treated.mean - control.mean
    reach, p_value = confidence_sequence(difference, _error(control, treated), users)
    difference_ci = _around(difference, reach)
    error = _log_ratio_error(control, treated)
    if error is None:
        return p_value, difference_ci, None
    log_ratio = math.log(treated.mean / control.mean)
    half_width, p_value = confidence_sequence(log_ratio, error, users)
    low, high = math.expm1(log_ratio - half_width), math.expm1(log_ratio + half_width)
    if not _agrees(difference_ci, p_value):
        difference_ci = low * control.mean, high * control.mean
    return p_value, difference_ci, (low, high)


def _always_valid_difference(control: Estimate, treated: Estimate, users: int) -> _Test:
    """The confidence sequence of the difference, for a percentile.

    One slow event more can make a percentile a hundred times as large. Its error then covers that
    jump as a difference, but is far too small for the jump in its logarithm.
    """
    difference, error = treated.mean - control.mean, _error(control, treated)
    reach, p_value = confidence_sequence(difference, error, users)
    has_lift = _log_ratio_error(control, treated) is not None
    lift_ci = _fieller(control, treated, reach / error) if has_lift else None
    return p_value, _around(difference, reach), lift_ci


def _around(middle: float, reach: float) -> Interval:
    return float(middle - reach), float(middle + reach)


def _agrees(interval: Interval, p_value: float) -> bool:
    """Whether an interval leaves out zero exactly if the p-value is clear."""
    return (interval[0] > 0 or interval[1] < 0) == (p_value < ALPHA)


def _critical_value(users: int, sequential: bool, tries: int = 1) -> float:
    """How many standard errors make a difference clear, as one of this many."""
    if sequential:
        # A step, a segment or a progressive rollout's shared slices may have nobody in them.
        return confidence_sequence(0, 1, max(users, 1), ALPHA / tries)[0]
    return _NORMAL.inv_cdf(1 - ALPHA / tries / 2)


def _error(*arms: Estimate) -> float:
    """The standard error of the difference of means."""
    return math.hypot(*(arm.error for arm in arms))


def _log_ratio_error(*arms: Estimate) -> float | None:
    """The standard error of the log of the ratio of means, where both means are clear of 0."""
    if any(arm.mean <= 0 for arm in arms):
        return None
    error = math.hypot(*(arm.error / arm.mean for arm in arms))
    return error if error < 2 else None
