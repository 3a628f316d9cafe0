"""Checks that chance alone put the counted users in their arms, in one experiment."""

from collections.abc import Iterator

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._design import LONG_GAP, Basis, Period
from aioopenfeature.experiments._options import DAY, UNITS
from aioopenfeature.experiments._query.aliases import LONGEST_CHAIN
from aioopenfeature.experiments._query.people import Mark, Status
from aioopenfeature.experiments._result import CHECK_ALPHA, Check, Health
from aioopenfeature.experiments._sample_ratio import Shift, largest_shift
from aioopenfeature.experiments._words import counted, moment, p_is, period, visible

#: The share of users above which something that happened to them is worth a warning.
NOTABLE = 0.01
#: The shares above which users in several variants, or exposed before `since`, spoil the results.
_MOST_MIXED = 0.1
_MOST_EARLIER = 0.05
#: A shorter enrolment is a replay or a batch, whose order says nothing about time.
_SHORTEST_HISTORY = 10 * UNITS["m"]
_VERSIONS_ALPHA = 0.01
_PROGRESSIVE = (
    "But the exposures give no weights, so a progressive rollout is a likely cause. If it is one, "
    "no period has a steady ratio: run a fixed split."
)


def check_assignment(evidence: Evidence) -> Iterator[Check]:
    shift = _shift(evidence)
    yield _sample_ratio(evidence, shift)
    yield _steadiness(evidence, shift)
    yield _randomisation(evidence)
    yield from _splits(evidence)
    yield _one_use(evidence)
    yield _earlier_exposures(evidence)
    yield _several_variants(evidence)
    yield from _aliases(evidence)


def _shift(evidence: Evidence) -> Shift | None:
    design = evidence.query.design
    if design.chosen.last - design.chosen.first < _SHORTEST_HISTORY:
        return None
    return largest_shift(
        {
            time: [arms[variant][0].units if variant in arms else 0 for variant in design.variants]
            for time, arms in evidence.totals.cohorts.items()
        }
    )


def _may_be_progressive(evidence: Evidence) -> bool:
    split = evidence.query.design.chosen
    return split.basis is Basis.STATED and split.weights is None


def _sample_ratio(evidence: Evidence, shift: Shift | None) -> Check:
    subject, p, design = "Sample ratio", evidence.srm_p_value, evidence.query.design
    if p is None:
        return Check(subject, Health.NOTE, "There is too little data to check the arms' sizes.")
    noun = "units" if design.chosen.by_unit else "users"
    weights = design.weights or dict.fromkeys(evidence.units, 1.0)
    if p >= CHECK_ALPHA:
        text = f"The arms' {noun} fit {_words.shares(weights)} ({p_is(p)})."
        return Check(subject, Health.PASSED, text)
    split = ", ".join(
        f"{visible(variant)} has {count / sum(evidence.units.values()):.1%} of the {noun} instead "
        f"of {weights.get(variant, 0) / sum(weights.values()):.1%}"
        for variant, count in evidence.units.items()
    )
    advice = ""
    if not design.weights and (shift is None or shift.p_value >= CHECK_ALPHA):
        advice = "If one split placed every user and is meant to be uneven, give its --weights. "
    if _may_be_progressive(evidence):
        advice += "A progressive rollout can cause this, and needs a fixed split instead. "
    dropped, excluded = evidence.query.plan.dropped, evidence.excluded
    lost = (
        "the SDK's stats() has the count of dropped events"
        if dropped is None
        else f"the SDK dropped {counted(dropped, 'event')}"
    )
    text = (
        f"SAMPLE RATIO MISMATCH: {split} ({p_is(p)}). Do not trust these results. {advice}"
        f"Lost events can cause this: {counted(excluded['skipped_lines'], 'line')} and "
        f"{counted(excluded['skipped_files'], 'file')} were skipped here, and {lost}."
    )
    return Check(subject, Health.INVALID, text, "the sample ratio mismatch")


def _steadiness(evidence: Evidence, shift: Shift | None) -> Check:
    subject = "Ratio over time"
    if shift is None:
        return Check(subject, Health.NOTE, "Enrolment is too short or too small to check.")
    if shift.p_value >= CHECK_ALPHA:
        return Check(subject, Health.PASSED, "The arms' shares of new users are steady.")
    before, after = (
        _words.shares(dict(zip(evidence.query.design.variants, sizes, strict=True)))
        for sizes in (shift.before, shift.after)
    )
    when = moment(shift.time)
    text = (
        f"The sample ratio moves over time: new users were {before} before {when}, and {after} "
        f"from then on ({p_is(shift.p_value)}). Analyse one period, with --until {when}, or "
        f"--since {when} --new-users-only."
    )
    if _may_be_progressive(evidence):
        text += f" {_PROGRESSIVE}"
    return Check(subject, Health.INVALID, text, "a sample ratio that moves over time")


def _randomisation(evidence: Evidence) -> Check:
    subject, split = "Randomisation", evidence.query.design.chosen
    if split.basis is Basis.STATED:
        text = "A split placed every counted user"
        if split.by_unit:
            text += f", in {counted(sum(evidence.units.values()), 'unit')}"
        if others := evidence.totals.people[Status.NOT_RANDOMISED]:
            text += f"; it did not place {counted(others, 'other user')}, now left out"
        return Check(subject, Health.PASSED, f"{text}.")
    if split.basis is Basis.UNKNOWN:
        text = "The exposures do not say how they were assigned, so the report cannot tell "
        return Check(subject, Health.NOTE, f"{text}whether chance placed every user.")
    reasons = _words.listing({group.assignment.reason for group in split.exposures} - {""}, 5)
    seen = f"No exposure says that a split placed its user: their reasons are {reasons}."
    if evidence.query.plan.weights is not None:
        return Check(subject, Health.NOTE, f"{seen} The report cannot tell, and trusts --weights.")
    if len(split.variants) < 2:
        return Check(subject, Health.NOTE, seen)
    text = (
        f"{seen} Users whom rules chose may differ for other reasons than the flag. If chance did "
        "place them all, say so by giving the split's --weights."
    )
    return Check(subject, Health.INVALID, text, "the lack of a random split")


def _splits(evidence: Evidence) -> Iterator[Check]:
    design = evidence.query.design
    if evidence.concurrent:
        numbers = sorted(split.number for split in (design.chosen, *evidence.concurrent))
        seen = (
            f"Splits {_words.joined([str(number) for number in numbers])} ran at the same time, "
            "as those of different rules do, and the flag may help one's users and harm another's."
        )
        if evidence.query.plan.split is None:
            text = (
                f"{seen} These figures are for split {design.chosen.number} alone. Report on each "
                "with --split."
            )
            yield Check("Splits", Health.INVALID, text, "more than one split at a time")
        else:
            yield Check("Splits", Health.WARNING, f"{seen} Report on each before you ship to all.")
    elif len(design.splits) > 1:
        yield Check(
            "Splits",
            Health.WARNING,
            f"The flag has had {len(design.splits)} splits, which are never pooled. This is split "
            f"{design.chosen.number}, of {period(design.chosen.first, design.chosen.last)}; "
            "--split chooses another.",
        )


def _one_use(evidence: Evidence) -> Check:
    subject, design = "One experiment", evidence.query.design
    seen, advice, cause = [], [], ""
    if len(versions := design.versions) > 1:
        dated = []
        for version in versions[-5:]:
            groups = [group for group in design.chosen.exposures if group.version == version]
            dates = period(min(g.first for g in groups), max(g.last for g in groups))
            dated.append(f"{_words.quoted(version)} ({dates})")
        seen.append(
            f"This split has {len(versions)} flag versions, ending with {', '.join(dated)}."
        )
        advice.append("--version")
        if (p := evidence.versions_p_value) is not None and p < _VERSIONS_ALPHA:
            seen.append(f"Their lifts differ ({p_is(p)}).")
            cause = "a mix of flag versions"
    if (gap := design.chosen.longest_gap()) and gap[1] - gap[0] >= LONG_GAP:
        days = (gap[1] - gap[0]) // DAY
        seen.append(f"There is a gap of {days} days with no exposure, from {period(*gap)}.")
        advice.append(f"--since {moment(gap[1] - gap[1] % DAY)}")
        cause = "a mix of flag versions" if len(versions) > 1 else "a long gap in the exposures"
    if not seen:
        return Check(subject, Health.PASSED, "There is no second flag version and no long gap.")
    text = (
        f"{' '.join(seen)} If the flag was used again, choose one use with {' or '.join(advice)}."
    )
    return Check(subject, Health.INVALID if cause else Health.WARNING, text, cause)


def _earlier_exposures(evidence: Evidence) -> Check:
    subject, plan, design = "Earlier exposures", evidence.query.plan, evidence.query.design
    earlier = evidence.totals.marks[Mark.EXPOSED_EARLIER]
    treated = evidence.totals.marks[Mark.TREATED_EARLIER]
    if treated <= NOTABLE * evidence.users:
        text = f"{counted(treated, 'counted user')} had seen a variant besides the control before."
        return Check(subject, Health.PASSED, text)
    text = (
        f"{counted(earlier, 'user')} ({earlier / evidence.users:.1%}) had been exposed earlier, "
        f"from {moment(min(group.first for group in design.exposures))} on, {treated:,} of them "
        "to a variant besides the control. What they did then is not counted, and its effects may "
        "last; --new-users-only leaves them out."
    )
    cuts_in = any(
        group.period is Period.BEFORE
        and group.assignment in design.chosen.assignments
        and group.variant != plan.control
        and plan.version in (None, group.version)
        and design.chosen.first - group.last < LONG_GAP
        for group in design.exposures
    )
    if cuts_in and earlier > _MOST_EARLIER * evidence.users:
        return Check(subject, Health.INVALID, text, "a start that falls after first exposures")
    return Check(subject, Health.WARNING, text)


def _several_variants(evidence: Evidence) -> Check:
    subject, people = "One variant each", evidence.totals.people
    mixed, switched = people[Status.SEVERAL_VARIANTS], evidence.totals.marks[Mark.SWITCHED]
    everybody = evidence.users + mixed + people[Status.OPEN_WINDOW]
    # A small arm loses as many people this way as a large one, and so a larger share.
    weights = [weight for weight in (evidence.query.design.weights or {}).values() if weight] or [1]
    evenness = len(weights) * min(weights) / sum(weights)
    if mixed > NOTABLE * everybody * evenness:
        text = (
            f"{mixed / everybody:.1%} of users were seen in several variants and left out. "
            "If the split changed, use --since or --until."
        )
        if mixed > _MOST_MIXED * everybody * evenness:
            return Check(subject, Health.INVALID, text, "the share of users in several variants")
        return Check(subject, Health.WARNING, text)
    if switched > NOTABLE * everybody:
        text = (
            f"{counted(switched, 'user')} later got another variant from outside this split. They "
            "keep their first arm, which shrinks any difference; --until ends the report earlier."
        )
        return Check(subject, Health.WARNING, text)
    return Check(subject, Health.PASSED, f"{counted(mixed + switched, 'user')} changed variant.")


def _aliases(evidence: Evidence) -> Iterator[Check]:
    subject, aliases = "Aliases", evidence.query.aliases
    if changed := evidence.totals.marks[Mark.CHANGED_ARM]:
        when, advice = "at login", "Split on a key that a login does not change."
        if evidence.query.design.chosen.by_unit:
            when, advice = "with the unit", "Split on a value that stays the same for a person."
        yield Check(
            subject if aliases.joined else "One unit each",
            Health.WARNING,
            f"The arm changed {when} for {counted(changed, 'user')} "
            f"({changed / evidence.users:.1%}). They keep the arm of their first exposure, which "
            f"shrinks any difference. {advice}",
        )
    elif aliases.joined:
        text = f"{counted(aliases.joined, 'earlier key')} joined a later one, and no arm changed."
        yield Check(subject, Health.PASSED, text)
    for count, why in (
        (aliases.shared, "claimed by several people, as on a shared device"),
        (aliases.endless, f"in a cycle, or in a chain of over {LONGEST_CHAIN}"),
    ):
        if count:
            text = f"Aliases were not followed from {counted(count, 'key')} {why}."
            yield Check(subject, Health.WARNING, f"{text} Each such key counts as its own user.")
