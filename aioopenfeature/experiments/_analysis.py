"""The steps of a report, in order: find the design, join, compare, check, and put it in words."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from aioopenfeature.experiments import _verdicts, _words
from aioopenfeature.experiments._checks.assignment import NOTABLE, check_assignment
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._checks.outcomes import check_outcomes, event_names, horizon
from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._design import read_design
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import to_datetime
from aioopenfeature.experiments._plan import ALIAS, Plan
from aioopenfeature.experiments._query import survey
from aioopenfeature.experiments._query.aliases import Aliases, follow_aliases
from aioopenfeature.experiments._query.ids import shared_ids
from aioopenfeature.experiments._query.overlap import concurrent_splits
from aioopenfeature.experiments._query.people import Mark, Query, Status
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._query.totals import Totals, add_up
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.log import ReadingLog
from aioopenfeature.experiments._report import Report
from aioopenfeature.experiments._result import Check, Decision, Health, Outcome, SplitSummary
from aioopenfeature.experiments._sample_ratio import sample_ratio_p_value
from aioopenfeature.experiments._words import counted, listing, visible

_MOST_VARIANTS = 100
_UsersBySplit = Mapping[int, Mapping[str, int]]


def analyse(
    events: Events, plan: Plan, log: ReadingLog, progress: Callable[[str], object]
) -> Report:
    progress("Finding flags and events")
    found = survey.survey(events, plan)
    if found.unusable:
        log.lines["rows with no kind, key or time"] += found.unusable
    formulas = plan.formulas(found.events)
    if problem := _unknown_name(plan, formulas, found):
        raise ValueError(" ".join([f"{problem}.", *log.warnings()]).removesuffix("."))
    query = _prepare(events, plan, formulas, found, progress)

    progress("Joining exposures to events")
    totals = add_up(query)
    others = survey.users_by_split(events, plan, query.design)
    notes = []
    outlasted = totals.marks[Mark.OUTLASTED_SPLIT] > NOTABLE * totals.people[Status.COUNTED]
    if outlasted and totals.moved_on is not None and plan.enrol_until is None:
        progress("Joining again, up to the end of the split")
        query = _ending_at(query, totals.moved_on)
        text = (
            f"Events count until {_words.moment(totals.moved_on)}, when the flag began to serve "
            "this split's users something else. With --enrol-until they go on counting."
        )
        notes.append(Check("End of the split", Health.WARNING, text))
        totals = add_up(query)
    _check_where(query, totals)
    return _report(query, found, totals, others, log, notes)


def _unknown_name(plan: Plan, formulas: Sequence[Formula], found: Survey) -> str | None:
    variants = set(filter(None, found.evaluations))
    if not found.flags and not found.events:
        return "the source holds no events"
    if plan.flag not in found.flags:
        return f"no evaluation of the flag {plan.flag!r}; flags in the data: {listing(found.flags)}"
    if not found.evaluations:
        return f"no evaluation of {plan.flag!r} falls between since and until"
    if not variants:
        return f"every evaluation of {plan.flag!r} fell back to the default: nobody was exposed"
    if len(variants) > _MOST_VARIANTS:
        return f"{plan.flag!r} has {len(variants):,} variants; the limit is {_MOST_VARIANTS}"
    if plan.control not in variants:
        return f"nobody got the control {plan.control!r}; variants in the data: {listing(variants)}"
    for formula in formulas:
        if any(term.selection.event not in found.events for term in formula.terms):
            return (
                f"no event for the metric {formula.label!r} (write NAME, NAME:count, NAME:sum or "
                f"NAME:mean); events in the data: {listing(found.events)}"
            )
    return None


def _prepare(
    events: Events,
    plan: Plan,
    formulas: Sequence[Formula],
    found: Survey,
    progress: Callable[[str], object],
) -> Query:
    design = read_design(found.exposures, plan)
    if len(design.variants) > _MOST_VARIANTS:
        raise ValueError(f"the weights name over {_MOST_VARIANTS} variants, which is the limit")
    breakdowns = [survey.segment(events, plan, design, attribute) for attribute in plan.segments]
    if len(design.versions) > 1:
        breakdowns.append(survey.Breakdown(None, design.versions[-survey.MOST_VALUES :]))
    aliases = Aliases()
    if ALIAS in found.events:
        progress("Following aliases")
        aliases = follow_aliases(events, plan)
    end = horizon(plan, found, design, formulas)
    return Query(events, plan, design, formulas, breakdowns, aliases, end)


def _ending_at(query: Query, end: int) -> Query:
    plan = attrs.evolve(query.plan, until=end)
    return attrs.evolve(query, plan=plan, horizon=min(query.horizon, end))


def _check_where(query: Query, totals: Totals) -> None:
    """Refuse a `where` that no user meets, which is more likely a slip than a finding."""
    kept = (Status.COUNTED, Status.EXPOSED_EARLIER, Status.SEVERAL_VARIANTS, Status.OPEN_WINDOW)
    if query.plan.where and not any(totals.people[status] for status in kept):
        there = "; ".join(
            f"{name!r} has "
            + listing(survey.attribute_values(query.events, query.plan, query.design, name), 20)
            for name, _ in query.plan.where
        )
        raise ValueError(
            f"no user has {_words.conditions(query.plan.where)!r}; in the data {there}"
        )


def _report(
    query: Query,
    found: Survey,
    totals: Totals,
    others: _UsersBySplit,
    log: ReadingLog,
    notes: list[Check],
) -> Report:
    plan, comparer = query.plan, Comparer(query, totals)
    users = {variant: samples[0].users for variant, samples in comparer.arms.items()}
    units = {variant: samples[0].units for variant, samples in comparer.arms.items()}
    srm_p_value = sample_ratio_p_value(units, query.design.weights)
    excluded = _excluded(found, totals, log)
    concurrent = concurrent_splits(query.events, plan, query.design)
    is_suspect = any(sums["ids_with_several_keys"] for sums in totals.sums.values())
    results = comparer.results(comparer.arms)
    evidence = Evidence(
        query,
        found,
        totals,
        units,
        srm_p_value,
        comparer.versions_p_value(),
        excluded,
        concurrent,
        shared_ids(query) if is_suspect else {},
        results,
    )
    checks = [
        *(Check("Input", Health.WARNING, warning) for warning in log.warnings()),
        *check_assignment(evidence),
        *notes,
        *check_outcomes(evidence),
        *comparer.checks,
    ]
    if plan.dropped:
        text = f"The SDK dropped {counted(plan.dropped, 'event')}."
        checks.append(Check("Lost events", Health.WARNING, text))
    checks.sort(key=lambda check: check.health)

    formulas = {formula.label: formula for formula in query.formulas}
    trusted = checks[0].health is not Health.INVALID
    if trusted:
        decision = _verdicts.decide(results, formulas)
        if concurrent:
            text = f"{decision.text} This holds only for split {query.design.chosen.number}."
            decision = Decision(decision.outcome, text)
        verdicts = {
            label: _verdicts.verdict(
                formula, [r for r in results if r.metric == label], plan.control
            )
            for label, formula in formulas.items()
        }
    else:
        decision = Decision(Outcome.WITHHELD, _verdicts.withheld(checks[0].cause))
        verdicts = dict.fromkeys(formulas, decision.text)
    return Report(
        flag=plan.flag,
        control=plan.control,
        users=users,
        excluded=excluded,
        srm_p_value=srm_p_value,
        results=tuple(results),
        verdicts=verdicts,
        warnings=tuple(check.text for check in checks if check.health <= Health.WARNING),
        trusted=trusted,
        splits=_splits(query, users, others),
        segments=comparer.segments(),
        metrics=formulas,
        _decision=decision,
        _checks=tuple(checks),
        _dates=_dates(query, found),
        method=tuple(_method(query, totals.caps, comparer.adjusted)),
        timeline=comparer.timeline(),
    )


def _excluded(found: Survey, totals: Totals, log: ReadingLog) -> dict[str, int]:
    people, sums = totals.people, totals.sums
    unexposed = (Status.NEVER_EVALUATED, Status.FALLBACK, Status.BEFORE_SINCE)
    return {
        "users_in_several_variants": people[Status.SEVERAL_VARIANTS],
        "users_with_open_window": people[Status.OPEN_WINDOW],
        "fallback_evaluations": found.evaluations[None],
        "exposures_without_user": sums[Status.NO_KEY]["exposures"],
        "duplicate_events": sum(counts["duplicate_events"] for counts in sums.values()),
        "events_before_exposure": sums[Status.COUNTED]["early_events"],
        "events_after_window": sums[Status.COUNTED]["late_events"],
        "events_without_exposure": sum(sums[status]["early_events"] for status in unexposed),
        "skipped_lines": log.lines.total(),
        "skipped_files": len(log.files),
        "users_not_randomised": people[Status.NOT_RANDOMISED],
        "users_in_other_splits": people[Status.OTHER_SPLIT],
        "users_after_enrolment": people[Status.AFTER_ENROLMENT],
        "users_exposed_earlier": people[Status.EXPOSED_EARLIER],
        "users_filtered_out": people[Status.FILTERED_OUT],
    }


def _splits(
    query: Query, users: Mapping[str, int], others: _UsersBySplit
) -> tuple[SplitSummary, ...]:
    return tuple(
        SplitSummary(
            number=split.number,
            weights=split.weights,
            first=to_datetime(split.first),
            last=to_datetime(split.last),
            users=others.get(split.number, users),
            analysed=split is query.design.chosen,
        )
        for split in query.design.splits
    )


def _dates(query: Query, found: Survey) -> str:
    split, tracked = query.design.chosen, [found.events[n] for n in event_names(query.formulas)]
    first = max(split.first, min(events.first for events in tracked))
    last = max(events.last for events in tracked)
    if query.plan.until is not None:
        last = min(last, query.plan.until - 1)
    events = _words.period(first, last) if first <= last else "none"
    return f"Exposures: {_words.period(split.first, split.last)}. Events: {events} (UTC)."


def _method(query: Query, caps: Mapping[str, float], adjusted: Sequence[str]) -> Iterator[str]:
    """How the numbers were made, so that a saved report explains itself."""
    plan = query.plan
    yield (
        "Always-valid test: look as often as you like."
        if plan.sequential
        else "Fixed test: valid for one look. To look every day, use --sequential."
    )
    if len(query.design.variants) > 2:
        yield "Verdicts use p-values adjusted for several variants; intervals are not."
    if plan.segments:
        yield "A metric's p-values in segments are adjusted for all of them; intervals are not."
    if query.design.chosen.by_unit:
        yield "The split's unit is not the targeting key; errors and the sample ratio are by unit."
    if plan.window is not None:
        yield f"Window: {_words.length(plan.window)} from a user's first exposure."
    if plan.cuped is not None and adjusted:
        names = _words.joined([visible(label) for label in adjusted])
        means = "means" if len(adjusted) == len(query.formulas) else f"the means of {names}"
        yield f"CUPED: {means} are adjusted for the {_words.length(plan.cuped)} before exposure."
    times = ("From", plan.since), ("Enrolled before", plan.enrol_until), ("Before", plan.until)
    for word, moment in times:
        if moment is not None:
            yield f"{word} {to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC."
    if plan.version is not None:
        yield f"Only flag version {_words.quoted(plan.version)}."
    if plan.where:
        yield f"Only users with {visible(_words.conditions(plan.where))}."
    if plan.new_users_only:
        yield "Only users with no earlier exposure."
    for label, cap in caps.items():
        yield f"{visible(label)} is capped at {_words.number(cap)} a user."
