"""The stages of an overview: count everything, find the running splits, and report on each."""

from collections.abc import Callable, Iterator, Sequence

import attrs
from ibis import _

from aioopenfeature.experiments import _analysis
from aioopenfeature.experiments._options import to_datetime
from aioopenfeature.experiments._output import phrases
from aioopenfeature.experiments._overview import census, splits
from aioopenfeature.experiments._overview.control import Control, Controls
from aioopenfeature.experiments._overview.findings import FlagSummary
from aioopenfeature.experiments._overview.result import Overview
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.people import Query, Status, people
from aioopenfeature.experiments._query.steps import find_steps
from aioopenfeature.experiments._query.survey import CLOCK_SKEW, Survey, fetch, survey_all
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.log import ReadingLog
from aioopenfeature.experiments._report import Report
from aioopenfeature.experiments._result import Decision, Health, Outcome
from aioopenfeature.experiments._words import counted, moment, option, quoted, visible

#: The checks that are about the source and not about a flag. An overview gives them only once.
_OF_THE_SOURCE = ("Input", "Guardrails")


@attrs.frozen
class _Running:
    """A split that is ready for its report."""

    summary: FlagSummary
    control: Control
    query: Query
    survey: Survey


def look_over(
    events: Events,
    plan: Plan,
    controls: Controls,
    log: ReadingLog,
    progress: Callable[[str], object],
) -> Overview:
    """`plan` holds what all flags have in common."""
    progress("Finding flags and events")
    events = events.for_many_flags()
    whole, surveys = survey_all(events, plan)
    log = log.with_unusable(whole.unusable)
    served = census.count_users(events, plan, whole.now)
    arrived = census.count_events(events, plan, whole.now)
    formulas = plan.formulas(whole.events)
    if not served and not any(event.since_start for event in arrived):
        problem = "no events" if plan.since is plan.until is None else "no events in that period"
        if formulas:  # A job that watches for harm must not pass because it has nothing to read.
            raise ValueError(" ".join([f"the source holds {problem}.", *log.warnings()]))
        warnings = (f"The source holds {problem}.", *log.warnings())
        return Overview(flags=(), events=(), warnings=warnings, method=())
    if mistake := _analysis.unknown_event(formulas, whole):
        raise ValueError(mistake)
    controls.check({flag: {g.variant for g in found.exposures} for flag, found in surveys.items()})

    times = [*(flag.last_evaluation for flag in served.values()), *(e.last for e in arrived)]
    latest = max((time for time in times if time <= whole.now + CLOCK_SKEW), default=whole.now)
    aliases = _analysis.find_aliases(events, plan, whole, progress)

    def examine(listed: FlagSummary, found: Survey) -> FlagSummary | _Running:
        if reason := splits.why_no_split(found, latest):
            return attrs.evolve(listed, note=reason)
        control = controls.choose(listed.flag, splits.latest_arms(found), found.exposures)
        own_plan = attrs.evolve(plan, flag=listed.flag, control=control.variant)
        design = find_steps(events, own_plan, found, aliases)
        if reason := splits.why_not_running(design, latest):
            return attrs.evolve(listed, note=reason)
        query = _analysis.prepare(events, own_plan, found, aliases, design)
        return _Running(_as_running(listed, query, control), control, query, found)

    flags, running = [], []
    for n, (flag, counts) in enumerate(served.items(), 1):
        progress(f"Finding the steps of flag {n:,} of {len(served):,}")
        last = None if counts.last_exposure is None else to_datetime(counts.last_exposure)
        listed = FlagSummary(flag=flag, users=counts.users, last_exposure=last, note="")
        try:
            examined = examine(listed, surveys[flag])
        except ValueError as error:
            examined = _refused(listed, error, plan)
        if isinstance(examined, _Running):
            running.append(examined)
        else:
            flags.append(examined)

    family = len(running) * len(formulas)
    for n, split in enumerate(running, 1):
        progress(f"Looking at split {n:,} of {len(running):,}")
        try:
            flags.append(_decided(split, family, log) if formulas else _counted(split))
        except ValueError as error:
            flags.append(_refused(split.summary, error, plan))

    end = min(whole.now, whole.now if plan.until is None else plan.until)
    found_wrong = [*census.check_arrivals(arrived, latest, end), *_of_the_source(flags, log)]
    guessed = {split.summary.flag for split in running if split.control.is_guess}
    doubts = (_doubt(flag.report) for flag in flags if flag.report and flag.flag in guessed)
    found_wrong += filter(None, doubts)
    if not served:
        found_wrong.append("No flag has been evaluated, or its exposures are not exported here.")
    return Overview(
        flags=tuple(sorted(flags, key=lambda flag: (flag.attention, flag.flag))),
        events=tuple(event.summary(latest) for event in arrived),
        warnings=tuple(found_wrong),
        method=tuple(_method(plan, len(running), len(formulas))),
    )


def _as_running(listed: FlagSummary, query: Query, control: Control) -> FlagSummary:
    note = f"The control is {quoted(control.variant)}, {control.reason}."
    if control.is_guess:
        note += f" If that is wrong, give {option('control')}."
    weights = query.design.chosen.weights
    return attrs.evolve(listed, running=True, weights=weights, control=control.variant, note=note)


def _refused(summary: FlagSummary, error: ValueError, plan: Plan) -> FlagSummary:
    why = f"It cannot be analysed: {visible(str(error))}."
    decision = Decision("unknown", None, (), why) if plan.metrics else None
    return attrs.evolve(summary, note=why, decision=decision, is_refused=True)


def _counted(split: _Running) -> FlagSummary:
    """With no metrics, count the users that a report would."""
    design = split.query.design
    rows = people(split.query)
    rows = rows.filter(_.status == Status.COUNTED.value, _.step == design.chosen_number)
    users = dict.fromkeys(design.chosen.arms(split.control.variant), 0)
    for row in fetch(rows.group_by("arm").aggregate(users=_.count())):
        users[design.variants[row["arm"]]] = row["users"]
    return attrs.evolve(split.summary, users=users)


def _decided(split: _Running, family: int, log: ReadingLog) -> FlagSummary:
    plan = attrs.evolve(split.query.plan, family=family)
    # Probes slow every join, and serve only warnings that the flag's own report gives.
    query = attrs.evolve(split.query, plan=plan, probes=())
    report = _analysis.conclude(query, split.survey, log, lambda step: None)
    warnings = [
        check.text
        for check in report._checks
        if check.health <= Health.WARNING and check.subject not in _OF_THE_SOURCE
    ]
    return attrs.evolve(
        split.summary,
        users=report.users,
        decision=report.decision,
        warnings=tuple(warnings),
        report=report,
    )


def _doubt(report: Report) -> str | None:
    """With the wrong control, harm to a guardrail looks like a gain, which decides nothing."""
    for step in report.splits:
        for row in step.results:
            is_guardrail = report._formulas[row.metric].metric.guardrail
            if is_guardrail and phrases.step_outcome(report, step, row) is Outcome.BETTER:
                return (
                    f"In {quoted(report.flag)}, {visible(row.metric)} is clearly worse with "
                    f"{quoted(report.control)}, which was only guessed to be the control. If "
                    f"{quoted(row.variant)} is the control, that is harm: give {option('control')}."
                )
    return None


def _of_the_source(flags: Sequence[FlagSummary], log: ReadingLog) -> list[str]:
    checks = (check for flag in flags if flag.report for check in flag.report._checks)
    shared = [check.text for check in checks if check.subject in _OF_THE_SOURCE]
    return list(dict.fromkeys([*log.warnings(), *shared]))


def _method(plan: Plan, running: int, metrics: int) -> Iterator[str]:
    if not metrics:
        yield "With a guardrail or another metric, each running split gets a decision."
    elif running:
        yield (
            "Always-valid tests: look as often as you like. False alarms stay within 5% over "
            f"{counted(running, 'split')} and {counted(metrics, 'metric')} together, so a flag's "
            "own report may find a difference sooner."
        )
    for word, time in (("From", plan.since), ("Before", plan.until)):
        if time is not None:
            yield f"{word} {moment(time)}."
    yield "Times are in UTC."
