"""Event ids that different people used, which no redelivery explains."""

from ibis import _

from aioopenfeature.experiments._query.join import Columns
from aioopenfeature.experiments._query.people import Query
from aioopenfeature.experiments._query.survey import fetch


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
