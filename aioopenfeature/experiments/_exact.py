"""An exact test for small arms and rare events, from how many units were affected.

If the variant does nothing, each affected unit is in it with the probability of its share. The
evidence against that is a beta-binomial mixture over the binomial, which may be looked at as often
as one likes (Lindon and Malek, "Anytime-valid inference for multinomial count data", 2022).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import scipy.special

from aioopenfeature.experiments._result import ALPHA
from aioopenfeature.experiments._sample import Pair

#: Both parameters of the mixture: Jeffreys's, which gives lopsided counts their due.
_PRIOR = 0.5


class Count(NamedTuple):
    """The affected units of both arms: those in the variant, all, and those expected in it."""

    treated: int
    both: int
    expected: float


def exact_p_value(pair: Pair, is_higher: bool) -> float:
    """Test a difference in the given direction. Counts that lean the other way are no evidence.

    Among large units, such as organisations, nearly all have some failure. So the count is made at
    several rates, and the evidence of those counts is averaged.
    """
    logs = []
    for count, is_mirrored in dict.fromkeys(_counts(pair)):
        leans_higher = (count.treated > count.expected) != is_mirrored
        logs.append(_log_evidence(count) if leans_higher == is_higher else -math.inf)
    if not logs or max(logs) <= 0:
        return 1.0
    return math.exp(min(0.0, math.log(len(logs)) - scipy.special.logsumexp(logs)))


def ceiling(affected: int, units: int) -> float:
    """Clopper and Pearson's upper 95% bound on a share."""
    if affected >= units:
        return 1.0
    return float(scipy.special.betaincinv(affected + 1, units - affected, 1 - ALPHA))


def _counts(pair: Pair) -> Iterator[tuple[Count, bool]]:
    """Count at each level. Where most units are beyond it, mirror it: count those that are not."""
    units = pair.control.units + pair.treated.units
    for level, beyond in enumerate(zip(pair.control.beyond, pair.treated.beyond, strict=True)):
        is_mirrored = sum(beyond) > units / 2
        treated_count, both, expected = 0, 0, 0.0
        for control, treated in pair.slices:
            theirs, ours = (
                arm.units - arm.beyond[level] if is_mirrored else arm.beyond[level]
                for arm in (control, treated)
            )
            treated_count += ours
            both += ours + theirs
            expected += (ours + theirs) * treated.units / (control.units + treated.units)
        if both:
            yield Count(treated_count, both, expected), is_mirrored


def _log_evidence(count: Count) -> float:
    share, rest = count.expected / count.both, count.both - count.treated
    mixture = scipy.special.betaln(count.treated + _PRIOR, rest + _PRIOR)
    mixture -= scipy.special.betaln(_PRIOR, _PRIOR)
    return float(mixture) - count.treated * math.log(share) - rest * math.log1p(-share)
