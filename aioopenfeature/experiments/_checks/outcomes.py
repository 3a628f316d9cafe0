"""Checks that the tracking events cover the users and the time that the report needs."""

from collections.abc import Iterator, Mapping, Sequence

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._exposures import Period
from aioopenfeature.experiments._measures import Amount
from aioopenfeature.experiments._metric import Formula, Selection
from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.ids import guest_events, shared_ids
from aioopenfeature.experiments._query.join import SHARED_IDS
from aioopenfeature.experiments._query.people import Mark
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._result import ALPHA, NOTABLE, Check, Comparison, Health, Outcome
from aioopenfeature.experiments._sample import Sample
from aioopenfeature.experiments._verdicts import outcome
from aioopenfeature.experiments._words import (
    counted,
    moment,
    option,
    percentage,
    period,
    quoted,
    visible,
)

#: Fewer events than this, missing or astray, prove nothing.
_FEWEST_EVENTS = 20
#: The share of a name's events that may have no exposure without a warning.
_MOST_STRAYS = 0.1
#: The share that may have no targeting key at all.
_MOST_KEYLESS = 0.01


def event_names(formulas: Sequence[Formula]) -> list[str]:
    return list(dict.fromkeys(t.selection.event for formula in formulas for t in formula.terms))


def tracked_names(formulas: Sequence[Formula], survey: Survey) -> list[str]:
    """The metrics' events that are in the data. A guardrail's may never have happened."""
    return [name for name in event_names(formulas) if name in survey.events]


def horizon(plan: Plan, survey: Survey, design: Design, formulas: Sequence[Formula]) -> int:
    """The time up to which the tracking events can be taken as whole."""
    names = tracked_names(formulas, survey)
    ends = [survey.events[name].last for name in names if _ends_soon(name, survey, design)]
    past = (tracked for tracked in survey.events.values() if not tracked.is_ahead(survey.now))
    last = max((tracked.last for tracked in past), default=survey.now)
    return min(last if plan.until is None else plan.until, survey.now, *ends)


def _ends_soon(name: str, survey: Survey, design: Design) -> bool:
    """Whether the events stop so long before the exposures that many must be missing."""
    tracked = survey.events[name]
    silence = min(design.chosen.last, survey.now) - tracked.last
    span = max(tracked.last - min(tracked.first, design.chosen.first), 1)
    return silence > DAY and tracked.counts.total() * silence / span >= _FEWEST_EVENTS


def check_outcomes(evidence: Evidence) -> Iterator[Check]:
    names = tracked_names(evidence.query.formulas, evidence.survey)
    yield from _never_tracked(evidence)
    coverage = [check for name in names for check in _coverage(evidence, name)]
    yield from coverage or [
        Check("Tracking dates", Health.PASSED, "No metric's events stop well before the exposures.")
    ]
    strays = [check for name in names for check in _strays(evidence, name)]
    total = counted(evidence.totals.strays.total(), "event")
    yield from strays or [
        Check("Events with no exposure", Health.PASSED, f"{total} came from users never evaluated.")
    ]
    yield from _future(evidence, names)
    for name in names:
        yield from _keyless(evidence, name)
    yield from _shared_ids(evidence)
    if still_open := evidence.totals.marks[Mark.OPEN_WINDOW]:
        yield Check(
            "Windows",
            Health.WARNING,
            f"The window is still open for {counted(still_open, 'user')}; "
            f"{option('complete_windows', True)} leaves them out.",
        )
    for formula in evidence.query.formulas:
        yield from _values(evidence, formula)


def _never_tracked(evidence: Evidence) -> Iterator[Check]:
    tracked = evidence.survey.events
    for name in event_names(evidence.query.formulas):
        if name not in tracked:
            text = (
                f"A guardrail's event, {quoted(name)}, has never been tracked. If it is misspelt, "
                f"it guards nothing; events in the data: {_words.listing(tracked, 20)}."
            )
            yield Check("Guardrails", Health.WARNING, text)


def check_small_arms(evidence: Evidence) -> Iterator[Check]:
    formulas = {formula.label: formula for formula in evidence.query.formulas}
    for row in evidence.results:
        if not row._is_doubtful:
            continue
        formula = formulas[row.metric]
        advice = "Wait for more users, or use an even split."
        if formula.measure.can_be_capped:
            cap = f"limit large totals with {option('cap')}"
            advice = f"Wait for more users, use an even split, or {cap}."
        text = (
            f"{visible(row.metric)} differs for {quoted(row.variant)} only if the smaller arm "
            f"really varies less, and that arm may just have missed the rare large values. {advice}"
        )
        # A guardrail that is better is no reason to ship, so no decision rests on that.
        is_idle = formula.metric.guardrail and outcome(row, formula) is Outcome.BETTER
        health = Health.WARNING if is_idle else Health.INVALID
        yield Check("Uneven arms", health, text, "too little data in the smaller arm")


def _coverage(evidence: Evidence, name: str) -> Iterator[Check]:
    subject, plan, design = "Tracking dates", evidence.query.plan, evidence.query.design
    tracked = evidence.survey.events[name]
    if _ends_soon(name, evidence.survey, design):
        advice = (
            "Windows close by the last event."
            if plan.complete_windows
            else f"Add the missing events, or use {option('until', moment(tracked.last))}."
        )
        yield Check(
            subject,
            Health.WARNING,
            f"The events {quoted(name)} end too soon: they cover "
            f"{period(tracked.first, tracked.last)}, and the exposures "
            f"{period(design.chosen.first, design.chosen.last)}. {advice}",
        )
    if plan.until is None or plan.enrol_until is not None:
        return
    # Where exposures go on as before, so would events, and `until` is just an earlier look.
    inside = evidence.totals.events[Selection(name)].total()
    later = sum(g.count for g in evidence.survey.exposures if g.period is Period.AFTER)
    expected = inside * later / sum(group.count for group in design.chosen.exposures)
    if (after := tracked.counts[Period.AFTER]) >= max(_FEWEST_EVENTS, inside, 3 * expected):
        yield Check(
            subject,
            Health.WARNING,
            f"{option('until', moment(plan.until))} cuts off {counted(after, 'event')} "
            f"{quoted(name)}, and only {inside:,} are counted. To end enrolment there while "
            f"outcomes go on, use {option('enrol_until')} instead.",
        )


def _future(evidence: Evidence, names: Sequence[str]) -> Iterator[Check]:
    future = evidence.survey.future
    found = [f"{counted(n, 'event')} {quoted(e)}" for e in names if (n := future["tracking", e])]
    if exposures := future["feature", evidence.query.plan.flag]:
        found.append(counted(exposures, "evaluation"))
    if found:
        yield Check(
            "Future dates",
            Health.WARNING,
            f"The data has {_words.joined(found)} dated in the future. Check clocks and "
            f"timestamps; {option('until', moment(evidence.survey.now))} leaves such dates out.",
        )


def _keyless(evidence: Evidence, name: str) -> Iterator[Check]:
    subject, totals = "Events with no key", evidence.totals
    keyless, known = totals.keyless[name], totals.events[Selection(name)].total()
    if keyless <= _MOST_KEYLESS * (keyless + known):
        return
    text = (
        f"The data has {counted(keyless, 'event')} {quoted(name)} with no targeting key since "
        f"{moment(evidence.query.design.chosen.first)} ({keyless / (keyless + known):.1%} of "
        "those and the counted ones). Give track() the user's key: one arm may lose more of them."
    )
    for formula in evidence.query.formulas:
        rows = [row for row in evidence.results if row.metric == formula.label]
        if name in event_names([formula]) and _could_explain(keyless / max(known, 1), rows):
            text += f" They are enough to explain the difference in {visible(formula.label)}."
            yield Check(subject, Health.INVALID, text, "the share of events with no targeting key")
            return
    yield Check(subject, Health.WARNING, text)


def _could_explain(lost: float, rows: Sequence[Comparison]) -> bool:
    """Whether a clear difference would be unclear, had its lower arm lost all the missing events.

    `lost` is their number for each counted event, and `rows` are those of one metric.
    """
    for row in rows:
        if row.adjusted_p_value is None or row.adjusted_p_value >= ALPHA:
            continue
        everybody = row._active[0] + sum(other._active[1] for other in rows)
        if row.lift_ci is None:
            # With no interval, it takes half as many as the higher arm has.
            needed = row._active[1 if (row.difference or 0) > 0 else 0] / 2
        else:
            low, high = row.lift_ci
            needed = low * row._active[0] if high > -low else -high * row._active[1]
        if lost * everybody >= needed:
            return True
    return False


def _shared_ids(evidence: Evidence) -> Iterator[Check]:
    if not any(sums[SHARED_IDS] for sums in evidence.totals.sums.values()):
        return
    for name, (ids, lost) in sorted(shared_ids(evidence.query).items()):
        yield Check(
            "Event ids",
            Health.WARNING,
            f"Different people share {counted(ids, 'id')} of the events {quoted(name)}. An id "
            f"counts once, which leaves out {counted(lost, 'event')} that may be real. Make each "
            "event_id unique across users.",
        )


def _strays(evidence: Evidence, name: str) -> Iterator[Check]:
    subject, totals, split = (
        "Events with no exposure",
        evidence.totals,
        evidence.query.design.chosen,
    )
    strays = totals.strays[name]
    share = strays / max(strays + totals.events[Selection(name)].total(), 1)
    if strays < _FEWEST_EVENTS or share <= _MOST_STRAYS:
        return
    seen = (
        f"{counted(strays, 'event')} {quoted(name)} since {moment(split.first)} have no exposure "
        f"({share:.0%} of those and the counted ones)."
    )
    advice = "If keys change at login, call alias(): an arm that logs in sooner loses more events."
    is_suspect = _look_different(totals.user_keys, totals.stray_keys[name])
    if is_suspect:
        # A login leads away from an anonymous key, so events under one are not what it has lost.
        signed_in = strays - guest_events(evidence.query).get(name, 0)
        is_suspect = signed_in > _MOST_STRAYS * (signed_in + totals.events[Selection(name)].total())
    if is_suspect:
        text = f"{seen} Their user keys are of another form than the exposed ones. {advice}"
        yield Check(subject, Health.INVALID, text, "the share of events with no exposure")
    else:
        text = f"{seen} That is expected if only some users reach the flag. {advice}"
        yield Check(subject, Health.WARNING, text)


def _look_different(*keys: Sample) -> bool:
    """Whether two sets of keys are of two kinds, as cookies and account numbers are.

    Users who never reached the flag have keys like those who did. Keys given at login rarely do.
    """
    if not all(sample.units for sample in keys):
        return False
    # Numbers that are given out in order grow by a digit or two.
    for trait, slack in (("length", 2.0), ("initial", 0.5)):
        first, second = (sample.totals[trait] / sample.units for sample in keys)
        spread = sum(abs(sample.spreads[trait, trait]) / sample.units for sample in keys) ** 0.5
        if abs(first - second) > max(slack, 1.5 * spread):
            return True
    return False


def _values(evidence: Evidence, formula: Formula) -> Iterator[Check]:
    totals, label = evidence.totals, visible(formula.label)
    for selection in dict.fromkeys(term.selection for term in formula.terms):
        is_tracked = selection.event in evidence.survey.events
        if selection.where and is_tracked and not totals.events[selection].total():
            wanted = visible(_words.conditions(selection.where))
            text = f"{label} counts no event: check that some have {wanted} in their details."
            yield Check("Filters", Health.WARNING, text)
    for selection in dict.fromkeys(term.selection for term in formula.terms if term.reads_values):
        valued = totals.valued[selection].total()
        if not (count := totals.events[selection].total() - valued):
            continue
        events = f"{counted(count, 'event')} with no number"
        if selection.field is not None:
            events += f" in the detail {quoted(selection.field)}"
        if Amount.VALUES in formula.measure.per_user():
            text = f"{label} leaves out {events}."
        else:
            text = f"{label} counts {events} as 0."
        if not valued and selection.field is not None:
            text += " None has one: check its spelling, and that it is tracked as a number."
        elif not valued:
            text += (
                " None has one: either no value was tracked, or these are GO Feature Flag's "
                "Parquet files, which lose it."
            )
        elif count >= _FEWEST_EVENTS:
            text += _unequal_loss(totals.events[selection], totals.valued[selection])
        yield Check("Values", Health.WARNING, text)


def _unequal_loss(events: Mapping[str, int], valued: Mapping[str, int]) -> str:
    """Say so if one arm's events lack a value much more often, as calls that time out may."""
    shares = {v: 1 - valued[v] / count for v, count in sorted(events.items()) if count}
    least, most = min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__)
    if shares[most] < 2 * shares[least] + NOTABLE:
        return ""
    return (
        f" They are {percentage(shares[most])} of the events in {quoted(most)} and "
        f"{percentage(shares[least])} in {quoted(least)}, which may be enough to make or hide a "
        "difference."
    )
