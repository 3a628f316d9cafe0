"""From exposures to one row for each person: their arm, and whether the comparison counts them."""

import enum
from collections.abc import Sequence
from typing import Any

import attrs
import ibis
from ibis import Table

from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import spellings
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.aliases import Aliases
from aioopenfeature.experiments._query.survey import (
    Breakdown,
    evaluations,
    first_match,
    is_among,
    place,
    reached,
)
from aioopenfeature.experiments._reading.columns import Events

#: A time and a small number are packed into one integer, so that `min` finds the number that goes
#: with the first time. That is fast, and every engine breaks ties in the same way.
_PACK = 256
#: Added to a time, this gives it 16 digits, so that the same can be done with text.
_DIGITS = 2 * 10**15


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
    #: Another of their keys or units is in another arm.
    CHANGED_ARM = enum.auto()
    #: Their last exposure, outside the split, was to another variant.
    SWITCHED = enum.auto()
    #: The flag served them something else after the split's last exposure.
    OUTLASTED_SPLIT = enum.auto()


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


def people(query: Query) -> Table:
    """One row for each person who was evaluated, and one for evaluations with no key.

    The columns are `user`, `status`, `arm`, `exposed` and `n_exposures`. Where they are needed,
    there are also `marks`, `unit`, `history_end`, `moved_on`, and `cell0` and so on for breakdowns.
    """
    plan, keys = query.plan, _keys(query)
    rows = keys if query.aliases.links is None else _merge(query, keys)
    ends = [term.selection.end for formula in query.formulas for term in formula.terms]
    longest = max((end for end in ends if end is not None), default=None)
    marks = {}
    if longest is not None:
        marks[Mark.OPEN_WINDOW] = rows.exposed > query.horizon - longest
    if "changed" in rows.columns:
        marks[Mark.CHANGED_ARM] = rows.changed
    extra = {name: rows[name] % _PACK for name in rows.columns if name.startswith("cell")}
    if query.design.has_other_exposures:
        switched = rows.latest % _PACK != rows.arm
        if "changed" in rows.columns:
            switched &= ~rows.changed
        outlasted = rows.min_after.notnull() & (switched if plan.version is None else True)
        marks[Mark.EXPOSED_EARLIER] = rows.min_ever < rows.exposed
        marks[Mark.TREATED_EARLIER] = rows.min_treated < rows.exposed
        marks[Mark.SWITCHED] = switched
        marks[Mark.OUTLASTED_SPLIT] = outlasted
        extra["moved_on"] = ibis.ifelse(outlasted, rows.min_after, None)
    if "min_tested" in rows.columns:
        extra["history_end"] = ibis.ifelse(
            rows.min_tested < rows.exposed, rows.min_tested, rows.exposed
        )
    if query.design.chosen.by_unit:
        extra["unit"] = rows.unit
    if marks:
        bits = (ibis.ifelse(test, mark.value, 0) for mark, test in marks.items())
        extra["marks"] = sum(bits, ibis.literal(0)).cast("int32")
    status = first_match(
        (rows.user.isnull(), Status.NO_KEY),
        (rows.kept % _PACK == 0 if plan.where else None, Status.FILTERED_OUT),
        (marks.get(Mark.EXPOSED_EARLIER) if plan.new_users_only else None, Status.EXPOSED_EARLIER),
        (rows.several, Status.SEVERAL_VARIANTS),
        (marks.get(Mark.OPEN_WINDOW) if plan.complete_windows else None, Status.OPEN_WINDOW),
        otherwise=Status.COUNTED,
    )
    return rows.select(
        "user",
        "arm",
        "exposed",
        "n_exposures",
        status=ibis.ifelse(rows.exposed.isnull() & rows.user.notnull(), rows.min_status, status),
        **extra,
    )


def _keys(query: Query) -> Table:
    """One row for each targeting key."""
    events, plan, design = query.events, query.plan, query.design
    rows = evaluations(events, plan)
    rows = rows.mutate(status=_status(query, rows), arm=place(rows.variant, design.variants))
    inside, served = rows.status == Status.COUNTED.value, rows.variant.notnull()

    def first(value: Any, where: Any = inside) -> Any:
        return ibis.ifelse(where, value, None).min()

    def attribute(name: str) -> Any:
        return events.member(rows.assignment, "attributes", name)

    low, high = first(rows.arm), ibis.ifelse(inside, rows.arm, None).max()
    columns = {
        "exposed": first(rows.at),
        "arm": low,
        "several": low != high,
        "min_status": rows.status.min(),
        "n_exposures": ibis.ifelse(rows.status < Status.BEFORE_SINCE.value, 1, None).count(),
    }
    for n, breakdown in enumerate(query.breakdowns):
        value = rows.version if breakdown.attribute is None else attribute(breakdown.attribute)
        columns[f"cell{n}"] = first(rows.at * _PACK + place(value, breakdown.values))
    if plan.where:
        matches = ibis.and_(*(attribute(name).isin(spellings(v)) for name, v in plan.where))
        columns["kept"] = first(rows.at * _PACK + ibis.ifelse(matches, 1, 0))
    if design.chosen.by_unit:
        # Someone with two devices or organisations keeps the first. To leave such people out would
        # take more of them from the smaller arm, and they are seldom typical.
        unit = events.member(rows.assignment, "unit")
        arm = first(rows.at * _PACK + rows.arm) % _PACK
        is_tie = arm != _PACK - 1 - first(rows.at * _PACK + _PACK - 1 - rows.arm) % _PACK
        has_one_unit = first(unit) == ibis.ifelse(inside, unit, None).max()
        columns["unit"] = first((rows.at + _DIGITS).cast("string").concat(unit)).substr(16)
        columns["arm"], columns["changed"] = arm, low != high
        columns["several"] = (low != high) & (has_one_unit.fill_null(True) | is_tie)
    if design.has_other_exposures:
        columns["min_ever"] = first(rows.at, served)
        columns["min_treated"] = first(rows.at, served & (rows.arm > 0))
        columns["min_after"] = first(rows.at, served & (rows.at > design.chosen.last))
        columns["latest"] = ibis.ifelse(served, rows.at * _PACK + rows.arm, None).max()
        if plan.cuped is not None:
            # A covariate must end before any test of the flag could have changed it.
            tests = [g for g in design.exposures if g.assignment not in design.by_rule]
            start = min((g.first for g in tests if g.variant != plan.control), default=0)
            columns["min_tested"] = first(rows.at, served & (rows.at >= start))
    return rows.group_by("user").aggregate(**columns)


def _status(query: Query, rows: Table) -> Any:
    events, plan, design = query.events, query.plan, query.design
    if not design.has_other_exposures:
        return first_match((rows.variant.isnull(), Status.FALLBACK), otherwise=Status.COUNTED)
    elsewhere = {g.assignment for g in design.exposures} - design.chosen.assignments
    return first_match(
        (rows.variant.isnull(), Status.FALLBACK),
        (None if plan.since is None else rows.at < plan.since, Status.BEFORE_SINCE),
        (is_among(events, rows, design.by_rule, design), Status.NOT_RANDOMISED),
        (reached(rows.at, plan.enrol_until), Status.AFTER_ENROLMENT),
        (is_among(events, rows, elsewhere - design.by_rule, design), Status.OTHER_SPLIT),
        (
            None if plan.version is None else rows.version.fill_null("") != plan.version,
            Status.OTHER_SPLIT,
        ),
        otherwise=Status.COUNTED,
    )


def _merge(query: Query, keys: Table) -> Table:
    """Make one row of each person's keys. The person keeps what their first exposure had."""
    keys = query.aliases.as_people(keys, "user")
    # Within one millisecond, the key from before the login is the earlier.
    order = keys.exposed * 2 + ibis.ifelse(keys.is_last_key, 1, 0)
    columns = {
        "exposed": keys.exposed.min(),
        "arm": (order * _PACK + keys.arm).min() % _PACK,
        "several": ibis.ifelse(keys.several, 1, 0).max() > 0,
        "changed": keys.arm.min() != keys.arm.max(),
        "n_exposures": keys.n_exposures.sum(),
    }
    for name in keys.columns:
        if name.startswith("min_"):
            columns[name] = keys[name].min()
        elif name.startswith("cell") or name == "kept":
            columns[name] = (order * _PACK + keys[name] % _PACK).min()
    if "latest" in keys.columns:
        columns["latest"] = keys.latest.max()
    if "unit" in keys.columns:
        columns["changed"] |= ibis.ifelse(keys.changed, 1, 0).max() > 0
        columns["unit"] = query.events.earliest(keys.unit, order)
    return keys.group_by("user").aggregate(**columns)
