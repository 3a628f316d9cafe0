"""The stages of an overview: count everything, find the running splits, and report on each."""

from collections.abc import Callable, Iterator, Sequence

import attrs
from ibis import _

from aioopenfeature.experiments import _analysis
from aioopenfeature.experiments._design import Design, Step
from aioopenfeature.experiments._overview import census, doubts, splits
from aioopenfeature.experiments._overview.control import Control, Controls
from aioopenfeature.experiments._overview.findings import FlagSummary
from aioopenfeature.experiments._overview.result import Overview
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.aliases import Aliases
from aioopenfeature.experiments._query.people import Query, Status, people
from aioopenfeature.experiments._query.steps import find_steps
from aioopenfeature.experiments._query.survey import Survey, fetch, survey_all
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.log import ReadingLog
from aioopenfeature.experiments._result import Decision, Health
from aioopenfeature.experiments._words import counted, listing, moment, option, quoted, visible

#: The checks that are about the source and not about a flag. An overview gives them only once.
_OF_THE_SOURCE = ("Input", "Guardrails")
#: What one flag's data can cause. The others go on, as they could not after a fault of the source.
_OF_ONE_FLAG = (ValueError, ArithmeticError)


@attrs.frozen
class _Source:
    """What is the same for every flag."""

    events: Events
    #: It has no flag and no control yet.
    plan: Plan
    controls: Controls
    aliases: Aliases
    #: The time of the last event of any kind.
    latest: int


@attrs.frozen
class _Running:
    """A flag that is ready for its report."""

    summary: FlagSummary
    control: Control
    plan: Plan
    survey: Survey
    design: Design
    #: Those of the design's steps that are running.
    steps: Sequence[Step]

    def query(self, source: _Source) -> Query:
        return _analysis.prepare(source.events, self.plan, self.survey, source.aliases, self.design)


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
        return _of_nothing(plan, log)
    if mistake := _analysis.unknown_event(formulas, whole):
        raise ValueError(mistake)
    controls.check({flag: {g.variant for g in found.exposures} for flag, found in surveys.items()})

    latest = census.latest_time(served, arrived, whole.now)
    aliases = _analysis.find_aliases(events, plan, whole, progress)
    source = _Source(events, plan, controls, aliases, latest)
    flags, running = [], []
    for n, (flag, counts) in enumerate(served.items(), 1):
        progress(f"Finding the steps of flag {n:,} of {len(served):,}")
        listed = counts.summary(flag)
        try:
            examined = _examine(listed, surveys[flag], source)
        except _OF_ONE_FLAG as error:
            examined = _refused(listed, error, plan)
        if isinstance(examined, _Running):
            running.append(examined)
        else:
            flags.append(examined)

    family = len(running) * len(formulas)
    for n, split in enumerate(running, 1):
        progress(f"Looking at split {n:,} of {len(running):,}")
        try:
            query = split.query(source)
            flags.append(
                _decided(split, query, family, log) if formulas else _counted(split, query)
            )
        except _OF_ONE_FLAG as error:
            flags.append(_refused(split.summary, error, plan))

    end = whole.now if plan.until is None else min(plan.until, whole.now)
    warnings = (
        *census.check_arrivals(arrived, latest, end),
        *census.check_evaluations(served, [split.summary.flag for split in running], latest),
        *_unstated_splits(flags),
        *_of_the_source(flags, log),
    )
    return Overview(
        flags=tuple(sorted(flags, key=lambda flag: (flag.attention, flag.flag))),
        events=tuple(event.summary(latest) for event in arrived),
        warnings=warnings,
        method=tuple(_method(plan, len(running), len(formulas))),
    )


def _of_nothing(plan: Plan, log: ReadingLog) -> Overview:
    problem = "no events" if plan.since is plan.until is None else "no events in that period"
    if plan.metrics:  # A job that watches for harm must not pass because it has nothing to read.
        raise ValueError(" ".join([f"the source holds {problem}.", *log.warnings()]))
    warnings = (f"The source holds {problem}.", *log.warnings())
    return Overview(flags=(), events=(), warnings=warnings, method=())


def _examine(listed: FlagSummary, found: Survey, source: _Source) -> FlagSummary | _Running:
    """Prepare a flag's report if a split is running, and otherwise say why none is."""
    if reason := splits.why_no_split(found, source.latest):
        return attrs.evolve(listed, note=reason)
    arms = splits.latest_arms(found, source.latest)
    control = source.controls.choose(listed.flag, arms, found.exposures)
    plan = attrs.evolve(source.plan, flag=listed.flag, control=control.variant)
    design = find_steps(source.events, plan, found, source.aliases)
    steps = splits.running_steps(design, source.latest)
    if not steps:
        note = splits.why_not_running(design)
        return attrs.evolve(listed, note=note, may_hide_a_split=splits.may_hide_a_split(design))
    return _Running(_as_running(listed, design, control), control, plan, found, design, steps)


def _as_running(listed: FlagSummary, design: Design, control: Control) -> FlagSummary:
    note = f"The control is {quoted(control.variant)}, {control.reason}."
    if control.is_guess:
        note += f" If that is wrong, give {option('control')}."
    weights = design.chosen.weights
    return attrs.evolve(listed, running=True, weights=weights, control=control.variant, note=note)


def _refused(summary: FlagSummary, error: Exception, plan: Plan) -> FlagSummary:
    why = f"It cannot be analysed: {visible(str(error))}."
    decision = Decision("unknown", None, (), why) if plan.metrics else None
    return attrs.evolve(summary, note=why, decision=decision, is_refused=True)


def _counted(split: _Running, query: Query) -> FlagSummary:
    """With no metrics, count the users that a report would."""
    design = split.design
    rows = people(query)
    rows = rows.filter(_.status == Status.COUNTED.value, _.step == design.chosen_number)
    users = dict.fromkeys(design.chosen.arms(split.control.variant), 0)
    for row in fetch(rows.group_by("arm").aggregate(users=_.count())):
        users[design.variants[row["arm"]]] = row["users"]
    return attrs.evolve(split.summary, users=users)


def _decided(split: _Running, query: Query, family: int, log: ReadingLog) -> FlagSummary:
    plan = attrs.evolve(split.plan, family=family)
    # Probes slow every join, and serve only warnings that the flag's own report gives.
    query = attrs.evolve(query, plan=plan, probes=())
    report = _analysis.conclude(query, split.survey, log, lambda step: None)
    warnings = [
        check.text
        for check in report._checks
        if check.health <= Health.WARNING and check.subject not in _OF_THE_SOURCE
    ]
    return attrs.evolve(
        split.summary,
        users=report.users,
        decision=doubts.decide(report, split.control, split.steps),
        warnings=tuple(warnings),
        report=report,
    )


def _unstated_splits(flags: Sequence[FlagSummary]) -> Iterator[str]:
    """Some providers, flagd among them, call a split a rule. One that states weights does not."""
    unsure = [flag.flag for flag in flags if flag.may_hide_a_split]
    if unsure and not any(flag.weights for flag in flags):
        yield (
            f"No harm is looked for in {listing(unsure, 5)}: several variants are served, but no "
            "exposure says that a split chose them. If your provider calls a split a rule, give "
            f"the {option('weights')} to a report on each."
        )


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
            "own report may find a difference sooner. It also takes more options."
        )
    for word, time in (("From", plan.since), ("Before", plan.until)):
        if time is not None:
            yield f"{word} {moment(time)}."
    yield "Times are in UTC."
