"""The queries that find a flag's steps. They read only exposures, and a plain test needs none."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._design import Design, Step, read_design
from aioopenfeature.experiments._exposures import DISABLED, Basis, Exposures, Period
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.aliases import Aliases
from aioopenfeature.experiments._query.packing import only, value_at_first, value_at_last
from aioopenfeature.experiments._query.survey import (
    Survey,
    assignment_of,
    evaluations,
    exposures_of,
    fetch,
    is_among,
    meets_where,
    period_of,
    place,
)
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._result import NOTABLE
from aioopenfeature.experiments._sample_ratio import Arrivals

#: The flag's history is read in about this many slots of time. A shorter pause may go unseen.
_SLOTS = 2000
#: A progressive rollout is compared in this many slices of time.
_SLICES = 100
#: With more values than this, a flag's variants are taken to give each user a value of their own.
_MOST_VALUES = 100


def find_steps(events: Events, plan: Plan, found: Survey, aliases: Aliases) -> Design:
    design = read_design(found.exposures, found.disabled, plan)
    has_edits = any(len(values) > 1 for values in found.values.values())
    if len(design.steps) > 1 or design.by_rule or found.disabled or has_edits:
        design = read_design(*_history(events, plan, found, design, has_edits), plan)
    ends = _ends(events, plan, design, found, aliases)
    steps = [
        attrs.evolve(
            step,
            end=ends.get(step.number),
            is_progressive=_is_progressive(events, plan, design, step),
        )
        for step in design.steps
    ]
    return attrs.evolve(design, steps=steps)


def step_of(events: Events, rows: Table, plan: Plan, design: Design) -> Any:
    """The number of the step that each evaluation belongs to, or null."""
    branches = []
    for step in design.steps:
        # Most steps have their time to themselves, and then no JSON needs to be parsed.
        meanwhile = (g for g in design.exposures if g.first <= step.last and step.first <= g.last)
        is_its_split = is_among(events, rows, step.assignments, meanwhile)
        if step.basis is Basis.ONE_VARIANT:
            is_its_split &= rows.variant.isin(step.variants)
        branches.append((rows.at.between(step.first, step.last) & is_its_split, step.number))
    is_enrolment = rows.variant.notnull()
    if plan.version is not None:
        is_enrolment &= rows.version == plan.version
    return only(ibis.cases(*branches), is_enrolment)


def by_step(number: Any, values: Mapping[int, Any]) -> Any:
    """The value that goes with each step's number, or null."""
    return number.cases(*values.items())


def slice_of(time: Any, step: Step) -> Any:
    """The start of the slice of a progressive rollout in which each time lies."""
    length = (step.last - step.first) // _SLICES + 1
    return time - (time - step.first) % length


def _history(
    events: Events, plan: Plan, found: Survey, outline: Design, has_edits: bool
) -> tuple[list[Exposures], list[Exposures]]:
    """Count the flag's exposures, and its evaluations while disabled, in short slots of time."""
    rows = evaluations(events, plan)
    values = _values(rows) if has_edits else []
    if outline.by_rule:
        rows = _with_returns(events, plan, rows, outline)
    enrolled = [g for g in [*found.exposures, *found.disabled] if g.period is Period.ENROLMENT]
    # A wrong clock can date one exposure years away, so only the weeks that have some count.
    weeks = {(group.first, group.last) for group in enrolled}
    length = _covered(sorted(weeks)) // _SLOTS + 1
    period = period_of(rows.at, plan)
    keys = {
        "period": period,
        "slot": only(rows.at - rows.at % length, period == Period.ENROLMENT.value),
    }
    if values:
        keys["value"] = place(rows.served, values)
    if outline.by_rule:
        keys["is_return"] = rows.is_return
    alike = rows.group_by("variant", "version", "assignment", **keys).aggregate(
        rows=_.count(), first=_.at.min(), last=_.at.max()
    )
    counts = {"rows": _.rows.sum(), "first": _["first"].min(), "last": _["last"].max()}
    if plan.where:
        counts["wanted"] = ibis.ifelse(meets_where(events, alike, plan), 1, 0).max()
    groups = alike.group_by("variant", "version", *keys, **assignment_of(events, alike))

    spellings = [*map(_canonical, values), None]
    exposures, disabled = [], []
    for row in fetch(groups.aggregate(**counts)):
        group = exposures_of(row)
        if group.variant:
            group = attrs.evolve(
                group,
                value=spellings[row["value"]] if values else None,
                is_wanted=bool(row.get("wanted", True)),
                is_return=bool(row.get("is_return")),
            )
            exposures.append(group)
        elif group.assignment.reason == DISABLED:
            disabled.append(group)
    return exposures, disabled


def _with_returns(events: Events, plan: Plan, rows: Table, outline: Design) -> Table:
    """Add `is_return`: whether a split had placed the user before this evaluation."""
    others = evaluations(events, plan).filter(_.variant.notnull())
    others = others.filter(~is_among(events, others, outline.by_rule, outline.exposures))
    placed = others.group_by(placed_user=_.user).aggregate(placed_at=_.at.min())
    rows = rows.left_join(placed, rows.user == placed.placed_user)
    return rows.mutate(is_return=(_.at > _.placed_at).fill_null(False))


def _covered(periods: list[tuple[int, int]]) -> int:
    """How much time these periods, in order, cover together."""
    total, reached = 0, periods[0][0]
    for first, last in periods:
        total += max(last - max(first, reached), 0)
        reached = max(reached, last)
    return total


def _values(rows: Table) -> list[str]:
    served = rows.filter(_.variant.notnull(), _.served.notnull()).select("served").distinct()
    values = [row["served"] for row in fetch(served.limit(_MOST_VALUES + 1))]
    return values if len(values) <= _MOST_VALUES else []


def _canonical(value: str) -> str:
    """One spelling for a value, which may be JSON, bare text, or what a spreadsheet made of it."""
    try:
        parsed = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        if isinstance(parsed, str):
            return _canonical(parsed)
        return json.dumps(json.loads(json.dumps(parsed), parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return value


def _ends(
    events: Events, plan: Plan, design: Design, found: Survey, aliases: Aliases
) -> dict[int, int]:
    """When each step's users began to be served under other rules, if more than a few were."""
    in_period = [g for g in [*design.exposures, *found.disabled] if g.period is Period.ENROLMENT]
    latest = max(group.last for group in in_period)
    compared = [s for s in design.steps if s.compares(plan.control) or s is design.chosen]
    steps = [step for step in compared if step.last < latest]
    if plan.enrol_until is not None:
        steps = [step for step in steps if step.number != design.chosen_number]
    if not steps:
        return {}

    rows = evaluations(events, plan)
    rows = rows.filter(_.user.notnull(), period_of(rows.at, plan) == Period.ENROLMENT.value)
    is_answer = rows.variant.notnull()
    if (is_repeat := is_among(events, rows, design.repeats, design.exposures)) is not None:
        is_answer &= ~is_repeat
    if found.disabled:
        is_answer |= assignment_of(events, rows)["reason"] == DISABLED
    rows = rows.filter(is_answer)
    rows = rows.select("user", "at", step=step_of(events, rows, plan, design))
    if aliases.links is not None:
        rows = aliases.as_people(rows, "user")

    each = {}
    for step in steps:
        each[f"is_in{step.number}"] = only(1, rows.step == step.number).max()
        each[f"back{step.number}"] = only(rows.at, rows.at > step.last).min()
    users = rows.group_by("user").aggregate(**each)
    everybody = {}
    for number in (step.number for step in steps):
        back = only(users[f"back{number}"], users[f"is_in{number}"].notnull())
        everybody[f"users{number}"] = users[f"is_in{number}"].count()
        everybody[f"returned{number}"] = back.count()
        everybody[f"end{number}"] = back.min()
    (counts,) = fetch(users.aggregate(**everybody))
    return {
        number: counts[f"end{number}"]
        for number in (step.number for step in steps)
        if counts[f"returned{number}"] > NOTABLE * counts[f"users{number}"]
    }


def _is_progressive(events: Events, plan: Plan, design: Design, step: Step) -> bool:
    """Whether a split that states no weights has a share that moves."""
    if not step.may_be_progressive or len(step.variants) < 2:
        return False
    rows = evaluations(events, plan)
    rows = rows.filter(_.user.notnull(), step_of(events, rows, plan, design) == step.number)
    unit = events.member(rows.assignment, "unit") if step.by_unit else rows.user
    arms = sorted(step.variants)
    arm = place(rows.variant, arms)
    units = rows.group_by(unit=unit).aggregate(
        at=rows.at.min(), began=value_at_first(rows.at, arm), ended=value_at_last(rows.at, arm)
    )
    groups = units.group_by("began", "ended", start=slice_of(units.at, step))
    slices: defaultdict[int, list[int]] = defaultdict(lambda: [0] * len(arms))
    moves: Counter[tuple[int, int]] = Counter()
    for row in fetch(groups.aggregate(units=_.count())):
        slices[row["start"]][row["began"]] += row["units"]
        moves[row["began"], row["ended"]] += row["units"]
    arrivals = Arrivals(slices, moves)
    if arrivals.were_served_in_turn():
        return False
    # A job that watches a rollout looks before the movement can be seen, and needs a verdict.
    return arrivals.has_moving_share() or (plan.sequential and arrivals.is_far_from_even())
