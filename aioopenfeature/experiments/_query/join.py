"""The join of people to their tracking events: one row for each person in each step."""

from collections.abc import Iterable
from typing import Any, TypeVar

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._measures import Amount
from aioopenfeature.experiments._metric import Selection, Term
from aioopenfeature.experiments._options import spellings
from aioopenfeature.experiments._query.names import Column, named
from aioopenfeature.experiments._query.packing import SMALL, major_part, only, packed, small_part
from aioopenfeature.experiments._query.people import EXPOSURES, Query, Status, people
from aioopenfeature.experiments._query.steps import by_step
from aioopenfeature.experiments._query.survey import place

_T = TypeVar("_T")

DUPLICATES = Column("duplicate_events")
SHARED_IDS = Column("ids_with_several_keys")
EARLY = Column("early_events")
LATE = Column("late_events")
#: What the join counts for each person, whatever the metrics are.
TALLIES = (EXPOSURES, DUPLICATES, SHARED_IDS, EARLY, LATE)


@attrs.frozen
class Columns:
    """The order of events, filters, fields and terms, by which the join numbers its columns."""

    events: list[str]
    filters: list[Selection]
    fields: list[Selection]
    #: The terms that count events, and values, so that the checks can tell what is missing.
    audited: list[Term]
    #: Every term that the join adds up.
    terms: list[Term]

    @classmethod
    def of(cls, query: Query) -> "Columns":
        terms = [term for formula in query.formulas for term in formula.terms]
        selections = [term.selection for term in terms]
        events = _unique(selection.event for selection in selections)
        audited = [Term(s, Amount.EVENTS) for s in (*selections, *map(Selection, events))]
        audited += [Term(term.selection, Amount.VALUES) for term in terms if term.reads_values]
        variables = [term for series in query.series for term in series.terms.values() if term]
        return cls(
            events,
            _unique(Selection(s.event, s.where) for s in selections if s.where),
            _unique(Selection(s.event, field=s.field) for s in selections if s.field),
            _unique(audited),
            _unique(term.counting_events() for term in (*audited, *variables)),
        )

    def passes(self, selection: Selection) -> Column:
        """Of an event: 1 if its details pass the selection's filter."""
        return Column("passes", (self.filters.index(Selection(selection.event, selection.where)),))

    def number(self, selection: Selection) -> Column:
        """Of an event: the number that the selection measures."""
        if selection.field is None:
            return Column("value")
        source = Selection(selection.event, field=selection.field)
        return Column("field", (self.fields.index(source),))

    def sum(self, term: Term) -> Column:
        """Of a person: the sum behind a term. Whether they have any event follows from a count."""
        return Column("term", (self.terms.index(term.counting_events()),))

    def per_user(self, rows: Table, term: Term) -> Any:
        column = self.sum(term).of(rows).fill_null(0)
        if term.amount is Amount.ANY:
            column = ibis.ifelse(column > 0, 1, 0)
        return column.cast("float64")


def _unique(items: Iterable[_T]) -> list[_T]:
    return list(dict.fromkeys(items))


def join(query: Query, columns: Columns) -> Table:
    """Give the people's columns, the `TALLIES`, and the sum behind each term.

    The events of keys that were never evaluated make a few more rows, by `stray` (the event's
    place, if it came after the split began) and by the key's `key_length` and `key_initial`.
    """
    everybody, done = people(query), actions(query, columns)
    pairs = everybody.outer_join(done, everybody.user == done.actor)
    sums = _tallies(query, columns, pairs)
    for term in columns.terms:
        amount = pairs.times
        if term.reads_values:
            value = columns.number(term.selection).of(pairs)
            is_total = term.amount is Amount.TOTAL
            amount = value * amount if is_total else ibis.ifelse(value.notnull(), amount, 0)
        sums[columns.sum(term)] = _sum(amount, is_selected(query, columns, pairs, term.selection))

    is_stray = pairs.status.isnull() & (pairs.at >= query.design.chosen.first)
    # The three traits are packed into one number, because each key of this grouping is costly.
    traits = packed(packed(pairs.action.cast("int64"), _length(pairs.actor)), _initial(pairs.actor))
    rows = pairs.group_by(*everybody.columns, traits=ibis.ifelse(is_stray, traits, None))
    rows = rows.aggregate(**named(sums))
    return rows.mutate(
        step=rows.step.fill_null(query.design.chosen_number),
        status=rows.status.fill_null(Status.NEVER_EVALUATED.value),
        stray=major_part(major_part(rows.traits)),
        key_length=ibis.coalesce(small_part(major_part(rows.traits)), _length(rows.user)).nullif(0),
        key_initial=ibis.coalesce(small_part(rows.traits), _initial(rows.user)),
    )


def is_selected(query: Query, columns: Columns, pairs: Table, selection: Selection) -> Any:
    """Whether the event in each pair of a person and an event belongs to the selection."""
    belongs = pairs.action == columns.events.index(selection.event)
    if selection.where:
        belongs &= columns.passes(selection).of(pairs) > 0
    origin = pairs.exposed
    if selection.is_history and "history_end" in pairs.columns:
        origin = pairs.history_end
    delay = pairs.at - origin
    belongs &= delay >= selection.start
    if selection.end is not None:
        belongs &= delay < selection.end
    ends = {step.number: step.end for step in query.design.steps if step.end is not None}
    if ends and not selection.is_uncut:
        belongs &= (pairs.at < by_step(pairs.step, ends)).fill_null(True)
    return belongs


def _tallies(query: Query, columns: Columns, pairs: Table) -> dict[Column, Any]:
    since, delay = query.plan.since, pairs.at - pairs.exposed
    in_period = ibis.literal(True) if since is None else pairs.at >= since
    # Someone in several steps meets their events once in each, but a duplicate is to count once.
    is_home = pairs.is_home.fill_null(True) if "is_home" in pairs.columns else ibis.literal(True)
    sums = {
        DUPLICATES: _sum(pairs.repeats, in_period & is_home),
        SHARED_IDS: _sum(1, pairs.has_several_keys),
        EARLY: _sum(pairs.times, in_period & (pairs.exposed.isnull() | (delay < 0))),
    }
    wanted = [term.selection for formula in query.formulas for term in formula.terms]
    late = []
    for action, event in enumerate(columns.events):
        windows = [selection.end for selection in wanted if selection.event == event]
        if None not in windows:
            late.append((pairs.action == action) & (delay >= max(filter(None, windows))))
    if late:
        sums[LATE] = _sum(pairs.times, ibis.or_(*late))
    return sums


def _length(key: Any) -> Any:
    return ibis.least(key.fill_null("").length(), SMALL - 1)


def _initial(key: Any) -> Any:
    """The code of a key's first character, within ASCII. All digits count as 9."""
    return ibis.least(ibis.greatest(key.ascii_str().fill_null(0), ord("9")), 127)


def _sum(column: Any, where: Any) -> Any:
    """Faster in DuckDB than `sum(where=...)`, and 0 for no rows."""
    return ibis.ifelse(where, column, 0).sum()


def actions(query: Query, columns: Columns) -> Table:
    """The metrics' events. Of those with one name and id, the earliest stands for all.

    Events with no id are all kept, and those that are alike share a row, counted in `times`.
    """
    events, plan = query.events, query.plan
    rows = events.select("kind", "key", "user", "at", "id", "value", "details")
    rows = rows.filter(_.kind == "tracking", _.key.isin(columns.events), _.at.notnull())
    if plan.until is not None:
        rows = rows.filter(_.at < plan.until)
    read = {}
    for kind in columns.filters:
        tests = (events.member(rows.details, name).isin(spellings(v)) for name, v in kind.where)
        read[columns.passes(kind)] = ibis.ifelse(ibis.and_(rows.key == kind.event, *tests), 1, 0)
    for kind in columns.fields:
        assert kind.field is not None
        number = events.number(rows.details, kind.field)
        read[columns.number(kind)] = only(number, rows.key == kind.event)
    details = named(read)
    rows = rows.mutate(action=place(rows.key, columns.events), **details)

    # Without an id, events share a row only if all that the join reads of them is the same.
    traits = {
        f"own_{name}": ibis.ifelse(rows.id.isnull(), rows[name], None)
        for name in ("at", "value", *details)
    }
    hashes = events.hashed(rows.user)
    copies = rows.group_by(
        "action", identity=ibis.coalesce(rows.id, rows.user), **traits
    ).aggregate(
        at=_.at.min(),
        copies=_.count(),
        # Hashes are much cheaper to compare than keys, and only say whether to look closer.
        has_several_keys=hashes.min() != hashes.max(),
        **{name: events.earliest(rows[name], rows.at) for name in ("user", "value", *details)},
    )
    # The counts are floats because DuckDB adds integers in 128 bits, which is slower.
    times = ibis.ifelse(copies.own_at.isnull(), 1, copies.copies).cast("float64")
    found = copies.select(
        "action",
        "at",
        "value",
        "has_several_keys",
        *details,
        actor=_.user,
        times=times,
        repeats=_.copies - times,
    )
    if plan.since is not None and plan.cuped is None:
        found = found.filter(_.at >= plan.since)
    if query.aliases.links is not None:
        found = query.aliases.as_people(found, "actor")
    return events.shared(found)
