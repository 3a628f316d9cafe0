"""From each arm's aggregates to lifts, intervals and p-values."""

import math
from collections.abc import Mapping

import attrs
import scipy.stats
import tea_tasting
from tea_tasting.aggr import Aggregates
from tea_tasting.experiment import ExperimentResult

from aioopenfeature.experiments._plan import Metric
from aioopenfeature.experiments._result import ALPHA, Comparison

_FEWEST_USERS = 50
_FEWEST_CONVERSIONS = 5
#: When an arm should have had this many conversions, having almost none is a finding.
_TELLING_ABSENCE = 20
#: The number of users in both arms at which the always-valid interval is tightest.
_TUNING = 5000
#: Differences below this share of a mean are rounding errors.
_NOISE = 1e-10


@attrs.frozen
class Sample:
    """One metric in a group of users. `active` counts those whose value is not zero."""

    users: int = 0
    active: int = 0
    total: float = 0.0
    #: The sum of squared distances from the mean.
    spread: float = 0.0

    def __add__(self, other: "Sample") -> "Sample":
        users = self.users + other.users
        gap = other.mean - self.mean
        spread = self.spread + other.spread + gap * gap * self.users * other.users / max(users, 1)
        return Sample(users, self.active + other.active, self.total + other.total, spread)

    def settled(self) -> "Sample":
        """Drop the last digits, which change with the order in which an engine adds."""
        return attrs.evolve(
            self, total=float(f"{self.total:.12g}"), spread=float(f"{self.spread:.10g}")
        )

    @property
    def mean(self) -> float:
        return self.total / max(self.users, 1)

    @property
    def variance(self) -> float:
        variance = self.spread / (self.users - 1)
        return variance if variance > (_NOISE * self.mean) ** 2 else 0.0


def sample_ratio_p_value(
    users: Mapping[str, int], weights: Mapping[str, float] | None
) -> float | None:
    """Chi-squared over all arms, against the intended split."""
    total = sum(users.values())
    if len(users) < 2 or not total:
        return None
    shares = [weights[variant] if weights else 1.0 for variant in users]
    expected = [total * share / sum(shares) for share in shares]
    return float(scipy.stats.chisquare(list(users.values()), expected).pvalue)


def compare(
    metric: Metric, arms: Mapping[str, Sample], control: str, *, sequential: bool
) -> list[Comparison]:
    """Compare each variant with the control, and apply Holm's correction across the variants."""
    rows = [
        _compare(metric, variant, arms[control], sample, sequential)
        for variant, sample in arms.items()
        if variant != control
    ]
    tested = ExperimentResult(
        {row.variant: {"pvalue": row.p_value} for row in rows if row.p_value is not None}
    )
    (adjusted,) = tea_tasting.adjust_fwer(
        tested, alpha=ALPHA, arbitrary_dependence=True, method="bonferroni"
    ).values()
    return [
        attrs.evolve(row, adjusted_p_value=float(adjusted[row.variant]["pvalue_adj"]))
        if row.variant in adjusted
        else row
        for row in rows
    ]


def confidence_sequence(estimate: float, error: float, users: int) -> tuple[float, float]:
    """Return the half-width and p-value that hold at every look, given the standard error.

    This is the asymptotic confidence sequence of Waudby-Smith et al. (arXiv 2103.06476).
    """
    surprise = -2 * math.log(ALPHA)
    information = users * (surprise + math.log(surprise + 1)) / _TUNING
    shrinkage = information / (information + 1)
    half_width = error * math.sqrt((math.log1p(information) + surprise) / shrinkage)
    log_p = (math.log1p(information) - shrinkage * (estimate / error) ** 2) / 2
    return half_width, math.exp(min(log_p, 0))


def _compare(
    metric: Metric, variant: str, control: Sample, treated: Sample, sequential: bool
) -> Comparison:
    has_lift = control.mean > 0 and treated.users > 0
    row = Comparison(
        metric=metric.label,
        variant=variant,
        control_mean=control.mean if control.users else None,
        mean=treated.mean if treated.users else None,
        lift=treated.mean / control.mean - 1 if has_lift else None,
    )
    if shortage := _shortage(metric, control, treated):
        return attrs.evolve(row, untested=shortage)
    if control.variance or treated.variance:
        p_value, interval = (_always_valid if sequential else _fixed)(control, treated)
        return attrs.evolve(row, p_value=p_value, lift_ci=interval)
    if math.isclose(control.mean, treated.mean, rel_tol=_NOISE):
        return attrs.evolve(row, untested="every user has the same value")
    return attrs.evolve(row, p_value=0.0)


def _shortage(metric: Metric, *arms: Sample) -> str | None:
    """Say what is lacking for the normal approximation to hold."""
    if min(arm.users for arm in arms) < _FEWEST_USERS:
        return f"each arm needs {_FEWEST_USERS} users"
    smaller_share = min(arm.users for arm in arms) / sum(arm.users for arm in arms)
    groups = {"with a value" if metric.measure == "sum" else "who did it": [a.active for a in arms]}
    if metric.measure == "share":
        groups["who did not do it"] = [arm.users - arm.active for arm in arms]
    for who, counts in groups.items():
        if min(counts) < _FEWEST_CONVERSIONS and sum(counts) * smaller_share < _TELLING_ABSENCE:
            return f"each arm needs {_FEWEST_CONVERSIONS} users {who}"
    return None


def _fixed(control: Sample, treated: Sample) -> tuple[float, tuple[float, float] | None]:
    """Welch's test, and the interval of the lift by the delta method on the log of the ratio."""
    has_interval = _log_ratio_error(control, treated) is not None
    # tea-tasting always takes the ratio, which fails near a mean of 0. Moving both arms by the
    # same amount keeps it away from there, and leaves the p-value as it is.
    reach = max(abs(arm.mean) + math.sqrt(arm.variance) for arm in (control, treated))
    shift = 0.0 if has_interval else 2 * reach
    aggregates = [
        Aggregates(count_=arm.users, mean_={"x": arm.mean + shift}, var_={"x": arm.variance})
        for arm in (control, treated)
    ]
    # Every setting is given, because tea-tasting's defaults are global and can be changed.
    test = tea_tasting.Mean(
        "x", alternative="two-sided", confidence_level=1 - ALPHA, equal_var=False, use_t=True
    )
    result = test.analyze_aggregates(*aggregates)
    interval = float(result.rel_effect_size_ci_lower), float(result.rel_effect_size_ci_upper)
    return float(result.pvalue), interval if has_interval else None


def _always_valid(control: Sample, treated: Sample) -> tuple[float, tuple[float, float] | None]:
    users = control.users + treated.users
    error = _log_ratio_error(control, treated)
    if error is None:
        error = math.sqrt(sum(arm.variance / arm.users for arm in (control, treated)))
        return confidence_sequence(treated.mean - control.mean, error, users)[1], None
    log_ratio = math.log(treated.mean / control.mean)
    half_width, p_value = confidence_sequence(log_ratio, error, users)
    return p_value, (math.expm1(log_ratio - half_width), math.expm1(log_ratio + half_width))


def _log_ratio_error(*arms: Sample) -> float | None:
    """The standard error of the log of the ratio of means, where both means are clear of 0."""
    if any(arm.mean <= 0 for arm in arms):
        return None
    error = math.hypot(*(math.sqrt(arm.variance / arm.users) / arm.mean for arm in arms))
    return error if error < 2 else None
