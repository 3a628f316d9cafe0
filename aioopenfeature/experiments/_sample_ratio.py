"""Whether the arms have the sizes that the split intends, overall and over time."""

from collections.abc import Mapping, Sequence

import attrs
import numpy
import scipy.stats

from aioopenfeature.experiments._result import CHECK_ALPHA

#: The chi-squared test needs this many units expected in each arm, on each side of a change.
_FEWEST_EXPECTED = 10
#: Arms were served in turn, and not split, if slices keep under this share of the information and
#: fewer than this many of them have several arms.
_LEAST_OVERLAP, _FEWEST_MIXED = 0.2, 10
#: An arm with under this part of an even share is not one of an even split that lost some events.
_FAR_FROM_EVEN = 0.8


@attrs.frozen
class Shift:
    """The time at which the arms' shares change most, and their sizes before and after it."""

    time: int
    before: list[int]
    after: list[int]
    #: Corrected for the number of times that were tried.
    p_value: float


@attrs.frozen
class Arrivals:
    """How a split that states no weights placed its units."""

    #: By the start of each slice of time, how many new units began in each arm.
    slices: Mapping[int, Sequence[int]]
    #: How many units began in one arm and ended in another, or the same.
    moves: Mapping[tuple[int, int], int]

    def were_served_in_turn(self) -> bool:
        """Whether the flag was only switched from one arm to another."""
        mixed = sum(max(sizes) < sum(sizes) for sizes in self.slices.values())
        return mixed < _FEWEST_MIXED and self._has_shift() and self._overlap() < _LEAST_OVERLAP

    def has_moving_share(self) -> bool:
        if self._has_shift():
            return True
        # Everybody may have come at the start. A growing share then moves them all one way,
        # whereas a split that does not keep its users moves as many back.
        for (began, ended), count in self.moves.items():
            both_ways = count + self.moves.get((ended, began), 0)
            if began != ended and scipy.stats.binomtest(count, both_ways).pvalue < CHECK_ALPHA:
                return True
        return False

    def is_far_from_even(self) -> bool:
        sizes = numpy.sum(list(self.slices.values()), axis=0)
        return bool(self.slices) and bool(sizes.min() < _FAR_FROM_EVEN * sizes.mean())

    def _has_shift(self) -> bool:
        shift = largest_shift(self.slices)
        return shift is not None and shift.p_value < CHECK_ALPHA

    def _overlap(self) -> float:
        """The chance that two units of one slice differ in arm, over that for any two units."""
        counts = numpy.array(list(self.slices.values()), dtype=float)
        within = counts.sum() - ((counts**2).sum(axis=1) / counts.sum(axis=1)).sum()
        overall = counts.sum() - (counts.sum(axis=0) ** 2).sum() / counts.sum()
        return float(within / overall)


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
    seen = [sizes[variant] for variant in intended]
    p_value = float(scipy.stats.chisquare(seen, expected).pvalue)
    if p_value < CHECK_ALPHA and min(expected) < _FEWEST_EXPECTED:
        # Chi-squared overstates a few extra users in a tiny arm, so each arm is tested exactly.
        pairs = zip(seen, expected, strict=True)
        exact = min(scipy.stats.binomtest(n, total, mean / total).pvalue for n, mean in pairs)
        return min(1.0, (len(seen) - 1) * float(exact))
    return p_value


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
