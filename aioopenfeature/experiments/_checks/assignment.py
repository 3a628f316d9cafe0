"""Checks that chance alone put the counted users in their arms, in one experiment."""

from collections.abc import Iterator

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._design import LONG_GAP
from aioopenfeature.experiments._exposures import Basis, Period
from aioopenfeature.experiments._options import DAY, UNITS
from aioopenfeature.experiments._query.aliases import LONGEST_CHAIN
from aioopenfeature.experiments._query.people import Mark, Status
from aioopenfeature.experiments._result import NOTABLE, Check, Health
from aioopenfeature.experiments._sample_ratio import Shift, largest_shift
from aioopenfeature.experiments._words import counted, moment, option, p_is, period, visible

#: The shares above which users in several variants, or exposed before `since`, spoil the results.
_MOST_MIXED = 0.1
_MOST_EARLIER = 0.05
#: A shorter enrolment is a replay or a batch, whose order says nothing about time.
_SHORTEST_HISTORY = 10 * UNITS["m"]
_VERSIONS_ALPHA = 0.01


def check_step(evidence: Evidence) -> Iterator[Check]:
    """The checks that each step must pass to have a part in the decision."""
    if evidence.step.is_progressive:
        yield _progressive(evidence)
    else:
        shift = _shift(evidence)
        yield _sample_ratio(evidence, shift)
        yield _steadiness(evidence, shift)
    yield _randomisation(evidence)
    yield _several_variants(evidence)


def check_history(evidence: Evidence) -> Iterator[Check]:
    """The checks of what came before and after the chosen step, and of its users' keys."""
    yield _one_use(evidence)
    yield _earlier_exposures(evidence)
    if (end := evidence.step.end) is not None:
        text = (
            f"Events count until {moment(end)}, when the flag began to serve this step's users "
            f"under other rules. With {option('enrol_until')} they go on counting."
        )
        yield Check("End of the step", Health.WARNING, text)
    yield from _aliases(evidence)


def _progressive(evidence: Evidence) -> Check:
    text = (
        "The exposures state no weights and the share is not steadily even, so this is taken for a "
        "progressive rollout: users are compared with those first exposed at the same time. Lost "
        "events cannot be seen in the arms' sizes."
    )
    if moved := evidence.totals.marks[Mark.CHANGED_ARM]:
        text += (
            f" {counted(moved, 'user')} ({moved / evidence.users:.1%}) moved to another arm later. "
            "They keep their first, which pulls the result towards zero."
        )
    return Check("Progressive rollout", Health.WARNING, text)


def _shift(evidence: Evidence) -> Shift | None:
    if evidence.step.last - evidence.step.first < _SHORTEST_HISTORY:
        return None
    return largest_shift(evidence.comparer.cohort_sizes())


def _sample_ratio(evidence: Evidence, shift: Shift | None) -> Check:
    subject, p, step = "Sample ratio", evidence.comparer.srm_p_value, evidence.step
    units = evidence.comparer.units
    if p is None:
        return Check(subject, Health.NOTE, "There is too little data to check the arms' sizes.")
    noun = "units" if step.by_unit else "users"
    weights = step.intended or dict.fromkeys(units, 1.0)
    if p >= evidence.query.plan.check_alpha:
        text = f"The arms' {noun} fit {_words.shares(weights)} ({p_is(p)})."
        return Check(subject, Health.PASSED, text)
    split = ", ".join(
        f"{visible(variant)} has {count / sum(units.values()):.1%} of the {noun} instead "
        f"of {weights.get(variant, 0) / sum(weights.values()):.1%}"
        for variant, count in units.items()
    )
    advice = ""
    if not step.intended and (shift is None or shift.p_value >= evidence.query.plan.check_alpha):
        uneven = "If one split placed every user and is meant to be uneven"
        advice = f"{uneven}, give its {option('weights')}. "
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
    if shift.p_value >= evidence.query.plan.check_alpha:
        return Check(subject, Health.PASSED, "The arms' shares of new users are steady.")
    before, after = (
        _words.shares(dict(zip(evidence.comparer.units, sizes, strict=True)))
        for sizes in (shift.before, shift.after)
    )
    when = moment(shift.time)
    text = (
        f"The sample ratio moves over time: new users were {before} before {when}, and {after} "
        f"from then on ({p_is(shift.p_value)}). Analyse one period, with {option('until', when)}, "
        f"or {option('since', when)} {option('new_users_only', True)}."
    )
    if evidence.step.weights is None and evidence.step.intended is not None:
        text += f" If the share was meant to move, leave out {option('weights')}."
    return Check(subject, Health.INVALID, text, "a sample ratio that moves over time")


def _randomisation(evidence: Evidence) -> Check:
    subject, split = "Randomisation", evidence.step
    if split.basis is Basis.STATED or split.is_progressive:
        text = "A split placed every counted user"
        if split.by_unit:
            text += f", in {counted(sum(evidence.comparer.units.values()), 'unit')}"
        if others := evidence.totals.people[Status.NOT_RANDOMISED]:
            text += f"; it did not place {counted(others, 'other user')}, now left out"
        return Check(subject, Health.PASSED, f"{text}.")
    if split.basis is Basis.UNKNOWN:
        text = "The exposures do not say how they were assigned, so the report cannot tell "
        return Check(subject, Health.NOTE, f"{text}whether chance placed every user.")
    reasons = _words.listing({group.assignment.reason for group in split.exposures} - {""}, 5)
    seen = f"No exposure says that a split placed its user: their reasons are {reasons}."
    if evidence.query.plan.weights is not None:
        text = f"{seen} The report cannot tell, and trusts {option('weights')}."
        return Check(subject, Health.NOTE, text)
    if len(split.variants) < 2:
        return Check(subject, Health.NOTE, seen)
    text = (
        f"{seen} Users whom rules chose may differ for other reasons than the flag. If chance did "
        f"place them all, say so by giving the split's {option('weights')}."
    )
    return Check(subject, Health.INVALID, text, "the lack of a random split")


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
        advice.append(option("version"))
        p = evidence.comparer.versions_p_value(evidence.query.breakdowns)
        if p is not None and p < _VERSIONS_ALPHA:
            seen.append(f"Their lifts differ ({p_is(p)}).")
            cause = "a mix of flag versions"
    if (gap := design.chosen.longest_gap()) and gap[1] - gap[0] >= LONG_GAP:
        days = (gap[1] - gap[0]) // DAY
        seen.append(f"There is a gap of {days} days with no exposure, from {period(*gap)}.")
        advice.append(option("since", moment(gap[1] - gap[1] % DAY)))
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
        "to a variant besides the control. What they did then does not count here, but may "
        f"last; {option('new_users_only', True)} leaves them out."
    )
    cuts_in = design.chosen_number == 1 and any(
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
    weights = [weight for weight in (evidence.step.intended or {}).values() if weight] or [1]
    evenness = len(weights) * min(weights) / sum(weights)
    if mixed > NOTABLE * everybody * evenness:
        text = (
            f"{mixed / everybody:.1%} of users were seen in several variants and left out. "
            f"If the split changed, use {option('since')} or {option('until')}."
        )
        if mixed > _MOST_MIXED * everybody * evenness:
            return Check(subject, Health.INVALID, text, "the share of users in several variants")
        return Check(subject, Health.WARNING, text)
    if switched > NOTABLE * everybody:
        text = (
            f"{counted(switched, 'user')} later got another variant from outside this step. They "
            "keep their first arm, which shrinks any difference."
        )
        if evidence.query.plan.enrol_until is None:
            text += f" If outcomes follow at once, end the report earlier with {option('until')}."
        return Check(subject, Health.WARNING, text)
    return Check(subject, Health.PASSED, f"{counted(mixed + switched, 'user')} changed variant.")


def _aliases(evidence: Evidence) -> Iterator[Check]:
    subject, aliases = "Aliases", evidence.query.aliases
    changed = evidence.totals.marks[Mark.CHANGED_ARM]
    if changed and not evidence.step.is_progressive:
        when, advice = "at login", "Split on a key that a login does not change."
        if evidence.step.by_unit:
            when, advice = "with the unit", "Split on a value that stays the same for a person."
        yield Check(
            subject if aliases.joined else "One unit each",
            Health.WARNING,
            f"The arm changed {when} for {counted(changed, 'user')} "
            f"({changed / evidence.users:.1%}). They keep the arm of their first exposure, which "
            f"shrinks any difference. {advice}",
        )
    elif aliases.joined and not changed:
        text = f"{counted(aliases.joined, 'earlier key')} joined a later one, and no arm changed."
        yield Check(subject, Health.PASSED, text)
    for count, why in (
        (aliases.shared, "claimed by several people, as on a shared device"),
        (aliases.endless, f"in a cycle, or in a chain of over {LONGEST_CHAIN}"),
    ):
        if count:
            text = f"Aliases were not followed from {counted(count, 'key')} {why}."
            yield Check(subject, Health.WARNING, f"{text} Each such key counts as its own user.")
