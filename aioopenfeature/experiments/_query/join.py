"""The join of people to their tracking events: one row for each person in each step."""

from collections.abc import Iterable
from typing import Any, TypeVar

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._metric import Selection, Term
from aioopenfeature.experiments._options import spellings
from aioopenfeature.experiments._query.packing import SMALL, major_part, packed, small_part
from aioopenfeature.experiments._query.people import Query, Status, people
from aioopenfeature.experiments._query.steps import by_step
from aioopenfeature.experiments._query.survey import place

_T = TypeVar("_T")


@attrs.frozen
class Columns:
    """The order of events, filters and selections, by which the join numbers its columns."""

    events: list[str]
    filters: list[Selection]
    selections: list[Selection]
    #: The selections whose values are read.
    valued: set[Selection]

    @classmethod
    def of(cls, query: Query) -> "Columns":
        terms = [term for formula in query.measured for term in formula.terms]
        events = _unique(term.selection.event for term in terms)
        selections = _unique([*(term.selection for term in terms), *map(Selection, events)])
        return cls(
            events,
            _unique(Selection(s.event, s.where) for s in selections if s.where),
            selections,
            {term.selection for term in terms if term.measure in ("sum", "values")},
        )

    def value(self, rows: Table, term: Term, prefix: str = "n_") -> Any:
        """A term for each person. With the prefix `before_`, it is CUPED's covariate."""
        name = {"sum": "total", "values": "valued"}.get(term.measure, "times")
        column = rows[f"{prefix}{name}{self.selections.index(term.selection)}"].fill_null(0)
        return (ibis.ifelse(column > 0, 1, 0) if term.measure == "share" else column).cast(
            "float64"
        )


def _unique(items: Iterable[_T]) -> list[_T]:
    return list(dict.fromkeys(items))


def join(query: Query, columns: Columns) -> Table:
    """Give the people's columns, and those that start with `n_`, which can be added up.

    The events of keys that were never evaluated make a few more rows, by `stray` (the event's
    place, if it came after the split began) and by the key's `key_length` and `key_initial`.
    """
    plan = query.plan
    everybody, actions = people(query), _actions(query, columns)
    pairs = everybody.outer_join(actions, everybody.user == actions.actor)
    delay = pairs.at - pairs.exposed
    in_period = ibis.literal(True) if plan.since is None else pairs.at >= plan.since
    # Someone in several steps meets their events once in each, but a duplicate is to count once.
    is_home = pairs.is_home.fill_null(True) if "is_home" in pairs.columns else ibis.literal(True)
    ends = {step.number: step.end for step in query.design.steps if step.end is not None}
    is_before_end = (pairs.at < by_step(pairs.step, ends)).fill_null(True) if ends else None
    sums = {
        "n_duplicate_events": _sum(pairs.repeats, in_period & is_home),
        "n_ids_with_several_keys": _sum(1, pairs.has_several_keys),
        "n_early_events": _sum(pairs.times, in_period & (pairs.exposed.isnull() | (delay < 0))),
    }
    wanted = [term.selection for formula in query.measured for term in formula.terms]
    late = []
    for action, event in enumerate(columns.events):
        windows = [selection.end for selection in wanted if selection.event == event]
        if None not in windows:
            late.append((pairs.action == action) & (delay >= max(filter(None, windows))))
    if late:
        sums["n_late_events"] = _sum(pairs.times, ibis.or_(*late))

    amounts = {
        "times": pairs.times,
        "valued": ibis.ifelse(pairs.value.notnull(), pairs.times, 0),
        "total": pairs.value * pairs.times,
    }
    for n, selection in enumerate(columns.selections):
        belongs = pairs.action == columns.events.index(selection.event)
        if selection.where:
            kind = Selection(selection.event, selection.where)
            belongs &= pairs[f"passes{columns.filters.index(kind)}"] > 0
        periods = {"n_": delay >= selection.start}
        if selection.end is not None:
            periods["n_"] &= delay < selection.end
        if is_before_end is not None and not selection.is_uncut:
            periods["n_"] &= is_before_end
        if plan.cuped is not None and selection in wanted:
            end = pairs.history_end if "history_end" in pairs.columns else pairs.exposed
            periods["before_"] = (pairs.at < end) & (pairs.at >= end - plan.cuped)
        for prefix, period in periods.items():
            for name in ("times", "valued", "total") if selection in columns.valued else ("times",):
                sums[f"{prefix}{name}{n}"] = _sum(amounts[name], belongs & period)

    is_stray = pairs.status.isnull() & (pairs.at >= query.design.chosen.first)
    # The three traits are packed into one number, because each key of this grouping is costly.
    traits = packed(packed(pairs.action.cast("int64"), _length(pairs.actor)), _initial(pairs.actor))
    rows = pairs.group_by(*everybody.columns, traits=ibis.ifelse(is_stray, traits, None))
    rows = rows.aggregate(**sums)
    return rows.mutate(
        step=rows.step.fill_null(query.design.chosen_number),
        status=rows.status.fill_null(Status.NEVER_EVALUATED.value),
        stray=major_part(major_part(rows.traits)),
        key_length=ibis.coalesce(small_part(major_part(rows.traits)), _length(rows.user)).nullif(0),
        key_initial=ibis.coalesce(small_part(rows.traits), _initial(rows.user)),
    )


def _length(key: Any) -> Any:
    return ibis.least(key.fill_null("").length(), SMALL - 1)


def _initial(key: Any) -> Any:
    """The code of a key's first character, within ASCII. All digits count as 9."""
    return ibis.least(ibis.greatest(key.ascii_str().fill_null(0), ord("9")), 127)


def _sum(column: Any, where: Any) -> Any:
    """Faster in DuckDB than `sum(where=...)`, and 0 for no rows."""
    return ibis.ifelse(where, column, 0).sum()


def _actions(query: Query, columns: Columns) -> Table:
    """The metrics' events. Of those with one name and id, the earliest stands for all.

    Events with no id are all kept, and those that are alike share a row, counted in `times`.
    """
    events, plan = query.events, query.plan
    rows = events.select("kind", "key", "user", "at", "id", "value", "details")
    rows = rows.filter(_.kind == "tracking", _.key.isin(columns.events), _.at.notnull())
    if plan.until is not None:
        rows = rows.filter(_.at < plan.until)
    passes = {}
    for n, kind in enumerate(columns.filters):
        tests = (events.member(rows.details, name).isin(spellings(v)) for name, v in kind.where)
        passes[f"passes{n}"] = ibis.ifelse(ibis.and_(rows.key == kind.event, *tests), 1, 0)
    rows = rows.mutate(action=place(rows.key, columns.events), **passes)

    # Without an id, events share a row only if all that the join reads of them is the same.
    traits = {
        f"own_{name}": ibis.ifelse(rows.id.isnull(), rows[name], None)
        for name in ("at", "value", *passes)
    }
    hashes = events.hashed(rows.user)
    copies = rows.group_by(
        "action", identity=ibis.coalesce(rows.id, rows.user), **traits
    ).aggregate(
        at=_.at.min(),
        copies=_.count(),
        # Hashes are much cheaper to compare than keys, and only say whether to look closer.
        has_several_keys=hashes.min() != hashes.max(),
        **{name: events.earliest(rows[name], rows.at) for name in ("user", "value", *passes)},
    )
    # The counts are floats because DuckDB adds integers in 128 bits, which is slower.
    times = ibis.ifelse(copies.own_at.isnull(), 1, copies.copies).cast("float64")
    actions = copies.select(
        "action",
        "at",
        "value",
        "has_several_keys",
        *passes,
        actor=_.user,
        times=times,
        repeats=_.copies - times,
    )
    if plan.since is not None and plan.cuped is None:
        actions = actions.filter(_.at >= plan.since)
    return actions if query.aliases.links is None else query.aliases.as_people(actions, "actor")
