"""From exposures to one row for each person in each step: their arm, and whether they count."""

import enum
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.aliases import Aliases
from aioopenfeature.experiments._query.names import Column
from aioopenfeature.experiments._query.packing import (
    greatest_at_first,
    only,
    packed,
    small_part,
    text_at_first,
    value_at_first,
)
from aioopenfeature.experiments._query.steps import by_step, step_of
from aioopenfeature.experiments._query.survey import (
    Breakdown,
    evaluations,
    first_match,
    is_among,
    meets_where,
    place,
    reached,
)
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._series import Probe, Series, series_of

#: The number of a person's exposures from `since` on.
EXPOSURES = Column("exposures")
#: The columns of which a person has the least, over all their keys and steps.
_HISTORY = ("min_status", "min_ever", "min_treated", "min_tested")


class Status(enum.IntEnum):
    """Whether a person is counted, or else why not.

    Down to FALLBACK these also describe one evaluation, and a person has the least of theirs.
    """

    COUNTED = enum.auto()
    OTHER_SPLIT = enum.auto()
    AFTER_ENROLMENT = enum.auto()
    NOT_RANDOMISED = enum.auto()
    BEFORE_SINCE = enum.auto()
    FALLBACK = enum.auto()
    NO_KEY = enum.auto()
    FILTERED_OUT = enum.auto()
    EXPOSED_EARLIER = enum.auto()
    SEVERAL_VARIANTS = enum.auto()
    OPEN_WINDOW = enum.auto()
    NEVER_EVALUATED = enum.auto()


class Mark(enum.IntFlag):
    """What else happened to a person. The marks travel through the join as one number."""

    OPEN_WINDOW = enum.auto()
    EXPOSED_EARLIER = enum.auto()
    #: An earlier exposure was to something other than the control.
    TREATED_EARLIER = enum.auto()
    #: Another of their keys or units is in another arm, or a progressive rollout moved them.
    CHANGED_ARM = enum.auto()
    #: Their last exposure, outside the chosen step, was to another variant.
    SWITCHED = enum.auto()


@attrs.frozen
class Query:
    """All that the join depends on."""

    events: Events
    plan: Plan
    design: Design
    formulas: Sequence[Formula]
    breakdowns: Sequence[Breakdown]
    aliases: Aliases
    #: The time up to which outcomes are known. A window that ends later is open.
    horizon: int
    probes: Sequence[Probe] = ()

    @cached_property
    def measured(self) -> list[Formula]:
        """The formulas, and then, if a step has an end, each again as if none had."""
        if all(step.end is None for step in self.design.steps):
            return list(self.formulas)
        return [*self.formulas, *(formula.within(is_uncut=True) for formula in self.formulas)]

    @cached_property
    def series(self) -> list[Series]:
        """What is added up: each measured formula, and then each probe."""
        has_units = self.design.has_units
        metrics = [series_of(formula, has_units, self.plan.cuped) for formula in self.measured]
        return [*metrics, *(probe.series(has_units) for probe in self.probes)]

    def until(self, moment: int) -> "Query":
        """The metrics as they stood at an earlier time, in the same steps."""
        enrol_until = None if self.plan.enrol_until is None else min(self.plan.enrol_until, moment)
        plan = attrs.evolve(self.plan, until=moment, enrol_until=enrol_until)
        horizon = min(self.horizon, moment)
        return attrs.evolve(self, plan=plan, horizon=horizon, breakdowns=(), probes=())

    @property
    def cells(self) -> list[Column]:
        """For each breakdown, the column that holds the place of a person's value."""
        return [Column("cell", (n,)) for n in range(len(self.breakdowns))]


def people(query: Query) -> Table:
    """One row for each person in each of their steps, and one for evaluations with no key.

    Someone who was evaluated but is in no step has a row in the chosen one, which says why not.
    The columns are `user`, `step`, `status`, `arm`, `exposed` and `EXPOSURES`. Where they are
    needed, there are also `marks`, `unit`, `history_end`, the query's `cells`, and
    `is_home`, which is true in one of each person's rows: that of the chosen step, if they have it.
    """
    plan, design, rows = query.plan, query.design, _keys(query)
    if query.aliases.links is not None:
        rows = _merge(query, rows)
    if len(design.steps) > 1:
        rows = _across_steps(rows, design)
    marks = _marks(query, rows)
    kept = [cell.name for cell in query.cells]
    if "is_home" in rows.columns:
        kept.append("is_home")
    extra = {}
    if "min_tested" in rows.columns:
        extra["history_end"] = ibis.ifelse(
            rows.min_tested < rows.exposed, rows.min_tested, rows.exposed
        )
    if design.has_units:
        extra["unit"] = rows.unit
    if marks:
        bits = (ibis.ifelse(test, mark.value, 0) for mark, test in marks.items())
        extra["marks"] = sum(bits, ibis.literal(0)).cast("int32")
    status = first_match(
        (rows.user.isnull(), Status.NO_KEY),
        (rows.kept == 0 if plan.where else None, Status.FILTERED_OUT),
        (marks.get(Mark.EXPOSED_EARLIER) if plan.new_users_only else None, Status.EXPOSED_EARLIER),
        (rows.several, Status.SEVERAL_VARIANTS),
        (marks.get(Mark.OPEN_WINDOW) if plan.complete_windows else None, Status.OPEN_WINDOW),
        otherwise=Status.COUNTED,
    )
    return rows.select(
        "user",
        "step",
        "arm",
        "exposed",
        EXPOSURES.name,
        *kept,
        status=ibis.ifelse(rows.exposed.isnull() & rows.user.notnull(), rows.min_status, status),
        **extra,
    )


def _marks(query: Query, rows: Table) -> dict[Mark, Any]:
    marks = {}
    windows = [term.selection.end for formula in query.formulas for term in formula.terms]
    if longest := max(filter(None, windows), default=0):
        known = {s.number: min(s.end or query.horizon, query.horizon) for s in query.design.steps}
        marks[Mark.OPEN_WINDOW] = rows.exposed + longest > by_step(rows.step, known)
    if "changed" in rows.columns:
        marks[Mark.CHANGED_ARM] = rows.changed
    if query.design.has_other_exposures:
        marks[Mark.EXPOSED_EARLIER] = rows.min_ever < rows.exposed
        marks[Mark.TREATED_EARLIER] = rows.min_treated < rows.exposed
        marks[Mark.SWITCHED] = small_part(rows.latest) != rows.arm
        if "changed" in rows.columns:
            marks[Mark.SWITCHED] &= ~rows.changed
    return marks


def _keys(query: Query) -> Table:
    """One row for each targeting key in each step."""
    events, plan, design = query.events, query.plan, query.design
    rows = _placed(query)
    is_inside = rows.status == Status.COUNTED.value
    time = only(rows.at, is_inside)
    columns = {
        "exposed": time.min(),
        **_arm(query, rows, is_inside),
        "min_status": rows.status.min(),
        EXPOSURES.name: only(1, rows.status < Status.BEFORE_SINCE.value).count(),
    }
    for cell, breakdown in zip(query.cells, query.breakdowns, strict=True):
        value = rows.version
        if breakdown.attribute is not None:
            value = events.member(rows.assignment, "attributes", breakdown.attribute)
        columns[cell.name] = value_at_first(time, place(value, breakdown.values))
    if plan.where:
        columns["kept"] = value_at_first(time, ibis.ifelse(meets_where(events, rows, plan), 1, 0))
    if design.has_other_exposures:
        served = only(rows.at, rows.variant.notnull())
        columns["min_ever"] = served.min()
        columns["min_treated"] = only(served, rows.arm > 0).min()
        in_time = served if design.chosen.end is None else only(served, rows.at < design.chosen.end)
        columns["latest"] = packed(in_time, rows.arm).max()
        if plan.cuped is not None:
            # A covariate must end before any test of the flag could have changed it.
            tests = [g for g in design.exposures if g.assignment not in design.by_rule]
            start = min((g.first for g in tests if g.variant != plan.control), default=0)
            columns["min_tested"] = only(served, rows.at >= start).min()
    if len(design.steps) > 1:
        return rows.group_by("user", "step").aggregate(**columns)
    # A sum is no constant to an engine, which could take a constant for a column's place.
    return rows.group_by("user").aggregate(**columns).mutate(step=ibis.literal(1) + 0)


def _placed(query: Query) -> Table:
    """The flag's evaluations, each with its `status`, `arm` and, if there are several, `step`."""
    events, plan, design = query.events, query.plan, query.design
    rows = evaluations(events, plan)
    rows = rows.mutate(arm=place(rows.variant, design.variants))
    if not design.has_other_exposures:
        status = first_match((rows.variant.isnull(), Status.FALLBACK), otherwise=Status.COUNTED)
        return rows.mutate(status=status)
    rows = rows.mutate(step=step_of(events, rows, plan, design))
    status = first_match(
        (rows.step.notnull(), Status.COUNTED),
        (rows.variant.isnull(), Status.FALLBACK),
        (None if plan.since is None else rows.at < plan.since, Status.BEFORE_SINCE),
        (is_among(events, rows, design.by_rule, design.exposures), Status.NOT_RANDOMISED),
        (reached(rows.at, plan.enrol_until), Status.AFTER_ENROLMENT),
        otherwise=Status.OTHER_SPLIT,
    )
    return rows.mutate(status=status, step=rows.step.fill_null(design.chosen_number))


def _arm(query: Query, rows: Table, is_inside: Any) -> dict[str, Any]:
    """Aggregate to a key's `arm`, and whether it has `several`, which leaves it out.

    Where another arm is to be expected, the key keeps its first and is marked as `changed`.
    """
    design = query.design
    time, arm = only(rows.at, is_inside), only(rows.arm, is_inside)
    differs = arm.min() != arm.max()
    progressive = [step.number for step in design.steps if step.is_progressive]
    if not design.has_units and not progressive:
        return {"arm": arm.min(), "several": differs}
    columns = {"arm": value_at_first(time, arm), "several": differs, "changed": differs}
    if design.has_units:
        # Someone with two devices or organisations keeps the first. To leave such people out would
        # take more of them from the smaller arm, and they are seldom typical.
        unit = ibis.coalesce(query.events.member(rows.assignment, "unit"), rows.user)
        has_one_unit = only(unit, is_inside).min() == only(unit, is_inside).max()
        is_tie = columns["arm"] != greatest_at_first(time, arm)
        columns["unit"] = text_at_first(time, unit)
        columns["several"] &= has_one_unit.fill_null(True) | is_tie
    if progressive:
        is_fixed = ~rows.step.min().isin(progressive) if len(design.steps) > 1 else False
        columns["several"] &= is_fixed
    return columns


def _merge(query: Query, keys: Table) -> Table:
    """Make one row of each person's keys. The person keeps what their first exposure had."""
    keys = query.aliases.as_people(keys, "user")
    # Within one millisecond, the key from before the login is the earlier.
    order = keys.exposed * 2 + ibis.ifelse(keys.is_last_key, 1, 0)
    columns = {
        "exposed": keys.exposed.min(),
        "arm": value_at_first(order, keys.arm),
        "several": ibis.ifelse(keys.several, 1, 0).max() > 0,
        "changed": keys.arm.min() != keys.arm.max(),
        EXPOSURES.name: EXPOSURES.of(keys).sum(),
    }
    of_first_exposure = {"kept", *(cell.name for cell in query.cells)}
    for name in keys.columns:
        if name in _HISTORY:
            columns[name] = keys[name].min()
        elif name in of_first_exposure:
            columns[name] = value_at_first(order, keys[name])
    if "latest" in keys.columns:
        columns["latest"] = keys.latest.max()
    if "changed" in keys.columns:
        columns["changed"] |= ibis.ifelse(keys.changed, 1, 0).max() > 0
    if "unit" in keys.columns:
        columns["unit"] = query.events.earliest(keys.unit, order)
    return keys.group_by("user", "step").aggregate(**columns)


def _across_steps(rows: Table, design: Design) -> Table:
    """Give each of a person's rows their whole history, and add `is_home`."""
    person = ibis.window(group_by=rows.user)
    history = {name: rows[name].min().over(person) for name in rows.columns if name in _HISTORY}
    rank = ibis.ifelse(rows.step == design.chosen_number, 0, rows.step)
    rows = rows.mutate(
        **history,
        latest=rows.latest.max().over(person),
        rank=rank,
        home=only(rank, rows.exposed.notnull()).min().over(person),
    )
    # The row of someone's evaluations outside any step is needed only if they are in none.
    rows = rows.filter(_.exposed.notnull() | _.home.isnull() | _.user.isnull())
    return rows.mutate(is_home=(rows["rank"] == rows.home).fill_null(True))
