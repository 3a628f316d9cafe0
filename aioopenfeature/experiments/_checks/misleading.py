"""Checks for data that is sound, and yet suggests what is not so. All of them only warn."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import NormalDist

from aioopenfeature.experiments import _exact, _statistics, _words
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._measures import Amount
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._query.other_flags import Overlap, overlaps
from aioopenfeature.experiments._result import CHECK_ALPHA, Check, Health
from aioopenfeature.experiments._sample import Concentration, Sample
from aioopenfeature.experiments._series import JUST_BEFORE, FirstDays, JustBefore
from aioopenfeature.experiments._words import counted, option, percentage, quoted, visible

#: Among fewer users with something to count, each is bound to be a large part.
_FEWEST_TO_DOMINATE = 20
#: One user is much of an arm if they have half of it, or a fifth and this many times the usual.
_OUTLIER = 100
#: The arms of other flags are looked up for about this many of the first users.
_USERS_LOOKED_UP = 20_000
#: Two flags' arms follow each other if a variant's share differs by this much between our arms.
_LEAST_GAP = 0.05
#: The variance of a count below which the normal approximation is not relied on.
_LEAST_VARIANCE = 5


def check_misleading(evidence: Evidence) -> Iterator[Check]:
    yield from _one_user(evidence)
    yield from _fading(evidence)
    yield from _just_before(evidence)
    yield from _other_flags(evidence)


def _one_user(evidence: Evidence) -> Iterator[Check]:
    for n, formula in enumerate(evidence.query.formulas):
        found = [
            (part.largest / part.whole, variant, name, part)
            for variant, samples in evidence.comparer.arms.items()
            for name, part in samples[n].concentrations.items()
            if _is_dominated(part, samples[n], name)
        ]
        if not found:
            continue
        share, variant, name, part = max(found)
        term = formula.numerator if name == "y" else formula.denominator
        what = "total" if term and term.amount is Amount.TOTAL else "events"
        text = (
            f"One user makes up {percentage(share)} of the {what} behind {visible(formula.label)} "
            f"in {quoted(variant)} ({_words.number(part.largest)} of {_words.number(part.whole)}). "
            f"{_advice_on_outliers(formula)}"
        )
        yield Check("One user", Health.WARNING, text)


def _is_dominated(part: Concentration, sample: Sample, variable: str) -> bool:
    others = (sample.active if variable == "y" else sample.eligible) - 1
    if others < _FEWEST_TO_DOMINATE:
        return False
    rest = part.whole - part.largest
    return part.largest >= rest or part.largest >= max(rest / 4, _OUTLIER * rest / others)


def _advice_on_outliers(formula: Formula) -> str:
    advice = "If it is a crawler or a test account, keep it out of the split."
    if formula.measure.can_be_capped:
        return f"{advice} Otherwise limit large totals with {option('cap')}."
    return advice


def _fading(evidence: Evidence) -> Iterator[Check]:
    tests = [
        (probe, variant, pair)
        for probe, pairs in evidence.probes
        if isinstance(probe, FirstDays)
        for variant, pair in pairs.items()
    ]
    for probe, variant, pair in tests:
        change = _statistics.change_of_lift(pair)
        if change is None or change.p_value * len(tests) >= CHECK_ALPHA or not change.has_faded:
            continue
        label = visible(probe.formula.label)
        if probe.formula.counting_events() != probe.formula:
            label = f"the events of {label}"
        length = _words.length(probe.length)
        text = (
            f"The effect of {quoted(variant)} on {label} "
            f"{'reverses' if change.has_reversed else 'fades'} with time since exposure: "
            f"{_words.lift(change.first)} in each user's first {length}, and "
            f"{_words.lift(change.later)} after that ({_words.p_is(change.p_value)}). It may be "
            f"novelty, or events that only come sooner. A metric whose window starts at {length} "
            "shows what lasts."
        )
        yield Check("Fading effect", Health.WARNING, text)


def _just_before(evidence: Evidence) -> Iterator[Check]:
    if evidence.comparer.has_carry_over:
        return  # Users who had met the variant may well differ before this step.
    tests = [
        (probe, variant, pair)
        for probe, pairs in evidence.probes
        if isinstance(probe, JustBefore)
        for variant, pair in pairs.items()
        if pair.slices
    ]
    for probe, variant, pair in tests:
        p = min(_exact.exact_p_value(pair, is_higher) for is_higher in (True, False))
        if p * len(tests) >= CHECK_ALPHA:
            continue
        control, treated = pair.control, pair.treated
        text = (
            f"The arms differ just before exposure: {treated.active:,} of "
            f"{counted(treated.users, 'user')} in {quoted(variant)} have an event "
            f"{quoted(probe.event)} in the {_words.length(JUST_BEFORE)} before it, against "
            f"{control.active:,} of {control.users:,} in {quoted(evidence.query.plan.control)} "
            f"({_words.p_is(p)}). Those events are not counted, so one arm loses more. Check that "
            "the clocks agree, and that the flag is evaluated before it has any effect."
        )
        yield Check("Before exposure", Health.WARNING, text)


def _other_flags(evidence: Evidence) -> Iterator[Check]:
    query = evidence.query
    if evidence.survey.flags <= {query.plan.flag} or len(evidence.comparer.users) < 2:
        return
    by_flag = defaultdict(list)
    for overlap in overlaps(query, _end_of_first_users(evidence)):
        by_flag[overlap.flag].append(overlap)
    control, *others = evidence.comparer.users
    for flag, counts in sorted(by_flag.items()):
        variants = sorted({count.variant for count in counts})
        tests = [
            (*_association(counts, v, control, arm), v, arm) for v in variants for arm in others
        ]
        p, gap, variant, arm = min(tests, key=lambda test: (round(test[0], 12), -round(test[1], 9)))
        if p * len(tests) * len(by_flag) >= CHECK_ALPHA or abs(gap) < _LEAST_GAP:
            continue
        text = (
            f"The arms of the flag {quoted(flag)} follow this one's: of the users who met both, "
            f"{_share_with(counts, variant, arm)} in {quoted(arm)} got its {quoted(variant)}, "
            f"against {_share_with(counts, variant, control)} in {quoted(control)}. An effect of "
            "either flag will show in both. Give one of them a hash that is independent of the "
            "other's, or run them in turn."
        )
        yield Check("Other flags", Health.WARNING, text)


def _end_of_first_users(evidence: Evidence) -> int:
    """A time by which the step had enough users to show whether another flag follows it."""
    so_far = 0
    for start, sizes in sorted(evidence.comparer.cohort_sizes().items()):
        if so_far >= _USERS_LOOKED_UP:
            return start
        so_far += sum(sizes)
    return evidence.step.last + 1


def _association(
    counts: Sequence[Overlap], variant: str, control: str, arm: str
) -> tuple[float, float]:
    """Cochran, Mantel and Haenszel's test of whether two of our arms got a variant equally often.

    It gives the p-value, and the difference between the arms' shares.
    """
    everybody: Counter[tuple[int | None, str]] = Counter()
    with_variant: Counter[tuple[int | None, str]] = Counter()
    for count in counts:
        everybody[count.slice, count.arm] += count.units
        if count.variant == variant:
            with_variant[count.slice, count.arm] += count.units
    excess = variance = weight = 0.0
    for start in {count.slice for count in counts}:
        ours, theirs = everybody[start, arm], everybody[start, control]
        if not (ours and theirs):
            continue
        share = (with_variant[start, arm] + with_variant[start, control]) / (ours + theirs)
        excess += with_variant[start, arm] - share * ours
        variance += share * (1 - share) * ours * theirs / (ours + theirs - 1)
        weight += ours * theirs / (ours + theirs)
    if variance < _LEAST_VARIANCE:
        return 1.0, 0.0
    return 2 * NormalDist().cdf(-abs(excess) / math.sqrt(variance)), excess / weight


def _share_with(counts: Sequence[Overlap], variant: str, arm: str) -> str:
    own = [count for count in counts if count.arm == arm]
    chosen = sum(count.units for count in own if count.variant == variant)
    return percentage(chosen / sum(count.units for count in own))
