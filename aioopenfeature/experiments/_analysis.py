"""The stages of a report, in order: find the steps, join, compare, check, and decide."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from aioopenfeature.experiments import _verdicts, _words
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._checks.judgement import Judgement, judge
from aioopenfeature.experiments._checks.outcomes import horizon, tracked_names
from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._forecast import Forecast
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import to_datetime
from aioopenfeature.experiments._plan import ALIAS, Plan
from aioopenfeature.experiments._query import survey
from aioopenfeature.experiments._query.aliases import Aliases, follow_aliases
from aioopenfeature.experiments._query.caps import Cap
from aioopenfeature.experiments._query.join import DUPLICATES, EARLY, LATE
from aioopenfeature.experiments._query.people import EXPOSURES, Query, Status
from aioopenfeature.experiments._query.steps import find_steps
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._query.totals import Totals, add_up
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.log import ReadingLog
from aioopenfeature.experiments._report import Report
from aioopenfeature.experiments._result import Check, Health, SplitSummary
from aioopenfeature.experiments._series import probes_for
from aioopenfeature.experiments._words import counted, listing, option, visible

_MOST_VARIANTS = 100


def analyse(
    events: Events, plan: Plan, log: ReadingLog, progress: Callable[[str], object]
) -> Report:
    progress("Finding flags and events")
    found = survey.survey(events, plan)
    log = log.with_unusable(found.unusable)
    if problem := _unknown_name(plan, found) or unknown_event(plan.formulas(found.events), found):
        raise ValueError(" ".join([f"{problem}.", *log.warnings()]).removesuffix("."))
    aliases = find_aliases(events, plan, found, progress)
    design = find_steps(events, plan, found, aliases)
    return conclude(prepare(events, plan, found, aliases, design), found, log, progress)


def conclude(
    query: Query, found: Survey, log: ReadingLog, progress: Callable[[str], object]
) -> Report:
    plan = query.plan
    progress("Joining exposures to events")
    totals = add_up(query)
    _check_where(query, totals[query.design.chosen_number])
    forecast = None
    if plan.detect is not None:
        progress("Looking at how the data has grown")
        forecast = _forecast(query, plan.detect, totals[query.design.chosen_number])
    return _report(query, found, totals, log, forecast)


def _unknown_name(plan: Plan, found: Survey) -> str | None:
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
    return None


def unknown_event(formulas: Sequence[Formula], found: Survey) -> str | None:
    for formula in formulas:
        missing = [
            t.selection.event for t in formula.terms if t.selection.event not in found.events
        ]
        # In a healthy rollout, a guardrail's event may never happen. A check warns of that.
        if missing and not formula.metric.guardrail:
            return (
                f"no event {missing[0]!r} for the metric {formula.label!r} (write NAME, "
                "NAME:count, NAME:sum, NAME:mean or NAME:p95); "
                f"events in the data: {listing(found.events)}"
            )
    return None


def find_aliases(
    events: Events, plan: Plan, found: Survey, progress: Callable[[str], object]
) -> Aliases:
    if ALIAS not in found.events:
        return Aliases()
    progress("Following aliases")
    return follow_aliases(events, plan)


def prepare(events: Events, plan: Plan, found: Survey, aliases: Aliases, design: Design) -> Query:
    formulas = plan.formulas(found.events)
    if len(design.variants) > _MOST_VARIANTS:
        raise ValueError(f"the weights name over {_MOST_VARIANTS} variants, which is the limit")
    _check_percentiles(plan, formulas, design)
    breakdowns = [survey.segment(events, plan, design, attribute) for attribute in plan.segments]
    if len(design.versions) > 1:
        breakdowns.append(survey.Breakdown(None, design.versions[-survey.MOST_VALUES :]))
    end = horizon(plan, found, design, formulas)
    followed = min(end, design.chosen.end or end) - design.chosen.first
    probes = list(probes_for(formulas, followed))
    return Query(events, plan, design, formulas, breakdowns, aliases, end, probes)


def _check_percentiles(plan: Plan, formulas: Sequence[Formula], design: Design) -> None:
    """Refuse what cannot be done with a percentile. An option may be meant for other metrics."""
    percentiles = [formula.label for formula in formulas if not formula.measure.is_additive]
    if not percentiles:
        return
    name = f"the percentile {percentiles[0]!r}"
    if any(step.is_progressive for step in design.deciding(plan)):
        raise ValueError(
            f"{name} cannot be compared in a progressive rollout, whose share moves: use a mean, "
            "or give the weights if they are fixed"
        )
    for keyword, value in (("cuped", plan.cuped), ("cap", plan.cap)):
        if value is not None and len(percentiles) == len(formulas):
            raise ValueError(f"{keyword} does not apply to {name}, and there is no other metric")


def _forecast(query: Query, lift: float, totals: Totals) -> Forecast:
    """Run the join again, as it would have been halfway through the chosen step."""
    plan, step = query.plan, query.design.chosen
    start = step.first
    if plan.complete_windows:  # Nobody counts until the first window has closed.
        start += max(term.selection.end or 0 for f in query.formulas for term in f.terms)
    elapsed = step.last - start
    has_ended = step.end is not None or (plan.enrol_until or query.horizon) < query.horizon
    if has_ended or elapsed <= 1:
        return Forecast(lift, plan.sequential, elapsed, {})
    halfway = start + elapsed // 2
    earlier = query.until(halfway)
    then = Comparer(step, add_up(earlier)[step.number], earlier.plan, query.formulas)
    return Forecast(lift, plan.sequential, elapsed, then.as_past_of(totals))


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
    totals: Mapping[int, Totals],
    log: ReadingLog,
    forecast: Forecast | None,
) -> Report:
    plan, design = query.plan, query.design
    formulas = {formula.label: formula for formula in query.formulas}
    excluded = _excluded(found, totals, design.chosen_number, log)
    steps = {}
    for step in design.steps:
        own_forecast = forecast if step is design.chosen else None
        comparer = Comparer(step, totals[step.number], plan, query.formulas, own_forecast)
        steps[step] = Evidence(query, found, comparer, excluded)
    judgement = judge(steps, query)
    chosen = steps[design.chosen].comparer

    checks = [Check("Input", Health.WARNING, warning) for warning in log.warnings()]
    checks += judgement.checks
    if plan.dropped:
        text = f"The SDK dropped {counted(plan.dropped, 'event')}."
        checks.append(Check("Lost events", Health.WARNING, text))
    checks.sort(key=lambda check: check.health)
    trusted = checks[0].health is not Health.INVALID
    if trusted:
        verdicts = {
            label: _verdicts.verdict(
                formula, [row for row in chosen.results if row.metric == label], plan.control
            )
            for label, formula in formulas.items()
        }
    else:
        verdicts = dict.fromkeys(formulas, _verdicts.withheld(checks[0].cause))
    return Report(
        flag=plan.flag,
        control=plan.control,
        users=chosen.users,
        excluded=excluded,
        srm_p_value=chosen.srm_p_value,
        results=tuple(chosen.results),
        verdicts=verdicts,
        warnings=tuple(check.text for check in checks if check.health <= Health.WARNING),
        trusted=trusted,
        splits=tuple(_summary(evidence, judgement) for evidence in steps.values()),
        segments=chosen.segments(query.breakdowns),
        decision=judgement.decision,
        metrics=formulas,
        _checks=tuple(checks),
        _dates=_dates(query, found),
        _detect=plan.detect,
        method=tuple(_method(query, chosen)),
        timeline=chosen.timeline(),
    )


def _excluded(
    found: Survey, totals: Mapping[int, Totals], chosen: int, log: ReadingLog
) -> dict[str, int]:
    people, sums = totals[chosen].people, totals[chosen].sums
    everybody = [counts for step in totals.values() for counts in step.sums.values()]
    elsewhere = sum(step.at_home for number, step in totals.items() if number != chosen)
    unexposed = (Status.NEVER_EVALUATED, Status.FALLBACK, Status.BEFORE_SINCE)
    return {
        "users_in_several_variants": people[Status.SEVERAL_VARIANTS],
        "users_with_open_window": people[Status.OPEN_WINDOW],
        "fallback_evaluations": found.evaluations[None],
        "exposures_without_user": sum(t.sums[Status.NO_KEY][EXPOSURES] for t in totals.values()),
        "duplicate_events": sum(counts[DUPLICATES] for counts in everybody),
        "events_before_exposure": sums[Status.COUNTED][EARLY],
        "events_after_window": sums[Status.COUNTED][LATE],
        "events_without_exposure": sum(sums[status][EARLY] for status in unexposed),
        "skipped_lines": log.lines.total(),
        "skipped_files": len(log.files),
        "users_not_randomised": people[Status.NOT_RANDOMISED],
        "users_in_other_splits": people[Status.OTHER_SPLIT] + elsewhere,
        "users_after_enrolment": people[Status.AFTER_ENROLMENT],
        "users_exposed_earlier": people[Status.EXPOSED_EARLIER],
        "users_filtered_out": people[Status.FILTERED_OUT],
    }


def _summary(evidence: Evidence, judgement: Judgement) -> SplitSummary:
    step, design, plan = evidence.step, evidence.query.design, evidence.query.plan
    is_chosen = step is design.chosen
    remarks = ["a share that moves"] if step.is_progressive else []
    earlier = [other for other in design.steps[: step.number - 1] if len(other.variants) > 1]
    if earlier and (edited := step.edited_since(earlier[-1])):
        remarks.append(f"a new value for {_words.joined([_words.quoted(v) for v in edited])}")
    users = evidence.comparer.users
    has_control = plan.control in {*step.variants, *(step.intended or ())}
    return SplitSummary(
        number=step.number,
        weights=step.weights,
        first=to_datetime(step.first),
        last=to_datetime(step.last),
        users=users if is_chosen else {v: users[v] for v in sorted(users) if users[v]},
        analysed=is_chosen,
        results=tuple(evidence.results) if has_control else (),
        fault=judgement.faults[step],
        disputed=tuple(row for row in evidence.results if row in judgement.disputed),
        end=None if step.end is None else to_datetime(step.end),
        correction=design.correction(plan),
        remark=", ".join(remarks),
    )


def _dates(query: Query, found: Survey) -> str:
    steps = query.design.deciding(query.plan)
    begun, ended = min(step.first for step in steps), max(step.last for step in steps)
    tracked = [found.events[name] for name in tracked_names(query.formulas, found)]
    first = max(begun, min((events.first for events in tracked), default=begun))
    last = max((events.last for events in tracked), default=first - 1)
    if query.plan.until is not None:
        last = min(last, query.plan.until - 1)
    events = _words.period(first, last) if first <= last else "none"
    return f"Exposures: {_words.period(begun, ended)}. Events: {events} (UTC)."


def _method(query: Query, chosen: Comparer) -> Iterator[str]:
    """How the numbers were made, so that a saved report explains itself."""
    plan, adjusted = query.plan, chosen.adjusted
    yield (
        "Always-valid test: look as often as you like."
        if plan.sequential
        else f"Fixed test: valid for one look. To look every day, use {option('sequential', True)}."
    )
    if (steps := len(query.design.deciding(plan))) > 1:
        yield f"Steps are never pooled. The decision multiplies their p-values by {steps}."
    if any(row._affected.ceiling is not None for row in chosen.results):
        yield "A p-value with no interval is from an exact test of how many were affected."
    if len(chosen.users) > 2:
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
    for label, cap in chosen.totals.caps.items():
        yield f"{visible(label)} is capped at {_bounds(cap)} a user."


def _bounds(cap: Cap) -> str:
    return " and ".join(_words.number(bound) for bound in cap if bound is not None)
