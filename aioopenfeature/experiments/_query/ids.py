"""Queries that look closer at the tracking events, when the join has seen something odd."""

from ibis import _

from aioopenfeature.experiments._query.join import Columns
from aioopenfeature.experiments._query.people import Query
from aioopenfeature.experiments._query.survey import evaluations, fetch
from aioopenfeature.experiments._reading.columns import ANONYMOUS


def shared_ids(query: Query) -> dict[str, tuple[int, int]]:
    """For each event's name: the ids with several people, and how many lose an event by it."""
    rows = query.events.select("kind", "key", "user", "at", "id")
    rows = rows.filter(
        _.kind == "tracking", _.key.isin(Columns.of(query).events), _.id.notnull(), _.at.notnull()
    )
    if query.plan.until is not None:
        rows = rows.filter(_.at < query.plan.until)
    if query.aliases.links is not None:
        rows = query.aliases.as_people(rows, "user")
    ids = rows.group_by("key", "id").aggregate(people=_.user.nunique()).filter(_.people > 1)
    found = fetch(ids.group_by("key").aggregate(ids=_.count(), lost=(_.people - 1).sum()))
    return {row["key"]: (row["ids"], int(row["lost"])) for row in found}


def guest_events(query: Query) -> dict[str, int]:
    """For each event's name: how many came from anonymous users who never met the flag."""
    rows = query.events.select("kind", "key", "user", "at", "context_kind")
    rows = rows.filter(
        _.kind == "tracking",
        _.key.isin(Columns.of(query).events),
        _.context_kind == ANONYMOUS,
        _.user.notnull(),
        _.at >= query.design.chosen.first,
    )
    if query.plan.until is not None:
        rows = rows.filter(_.at < query.plan.until)
    known = evaluations(query.events, query.plan).select(known=_.user)
    if query.aliases.links is not None:
        rows = query.aliases.as_people(rows, "user")
        known = query.aliases.as_people(known, "known")
    guests = rows.anti_join(known, rows.user == known.known)
    found = fetch(guests.group_by("key").aggregate(events=_.count()))
    return {row["key"]: row["events"] for row in found}
