"""Whether the arms have the sizes that the split intends, overall and over time."""

from collections.abc import Mapping, Sequence

import attrs
import numpy
import scipy.stats

#: The chi-squared test needs this many units expected in each arm, on each side of a change.
_FEWEST_EXPECTED = 10


@attrs.frozen
class Shift:
    """The time at which the arms' shares change most, and their sizes before and after it."""

    time: int
    before: list[int]
    after: list[int]
    #: Corrected for the number of times that were tried.
    p_value: float


def sample_ratio_p_value(
    sizes: Mapping[str, int], weights: Mapping[str, float] | None
) -> float | None:
    """Chi-squared over all arms, against the intended split."""
    total = sum(sizes.values())
    if len(sizes) < 2 or not total:
        return None
    shares = {variant: weights.get(variant, 0.0) if weights else 1.0 for variant in sizes}
    if any(size and not shares[variant] for variant, size in sizes.items()):
        return 0.0
    intended = [variant for variant in sizes if shares[variant]]
    if len(intended) < 2:
        return None
    expected = [total * shares[variant] / sum(shares.values()) for variant in intended]
    return float(scipy.stats.chisquare([sizes[variant] for variant in intended], expected).pvalue)


def largest_shift(cohorts: Mapping[int, Sequence[int]]) -> Shift | None:
    """Compare the arms' shares before and after each cohort's start."""
    times = sorted(cohorts)
    if len(times) < 2:
        return None
    running = numpy.array([cohorts[time] for time in times]).cumsum(axis=0)
    total = running[-1]
    used = total > 0
    shares = total[used] / total.sum()
    tried = []
    for time, before in zip(times[1:], running, strict=False):
        sides = numpy.array([before, total - before])[:, used]
        expected = numpy.outer(sides.sum(axis=1), shares)
        if len(shares) > 1 and expected.min() >= _FEWEST_EXPECTED:
            tried.append((((sides - expected) ** 2 / expected).sum(), time, before.tolist()))
    if not tried:
        return None
    statistic, time, before = max(tried)
    p_value = min(1.0, len(tried) * float(scipy.stats.chi2.sf(statistic, len(shares) - 1)))
    return Shift(time, before, (total - before).tolist(), p_value)
