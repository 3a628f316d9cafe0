"""Following `$alias` events from each earlier key to the key that the person ended with."""

from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._plan import ALIAS, Plan
from aioopenfeature.experiments._query.survey import fetch
from aioopenfeature.experiments._reading.columns import NO_USER, Events

#: Each pass doubles the length of the chains that are followed. Not every engine has recursion.
_MOST_PASSES = 5
LONGEST_CHAIN = 2**_MOST_PASSES


@attrs.frozen
class Aliases:
    #: The columns `previous` and `person`, or None if the data has no alias.
    links: Table | None = None
    #: The numbers of earlier keys: those that were joined, those that several people claim, and
    #: those whose chain does not end.
    joined: int = 0
    shared: int = 0
    endless: int = 0

    def as_people(self, rows: Table, key: str) -> Table:
        """Replace each key in a column with its person's, and add `is_last_key`."""
        assert self.links is not None
        links = self.links.view()
        return rows.left_join(links, rows[key] == links.previous).select(
            *(rows[name] for name in rows.columns if name != key),
            is_last_key=links.person.isnull(),
            **{key: ibis.coalesce(links.person, rows[key])},
        )


def follow_aliases(events: Events, plan: Plan) -> Aliases:
    rows = events.select("kind", "key", "user", "at", "details")
    rows = rows.filter(_.kind == "tracking", _.key == ALIAS)
    if plan.until is not None:
        rows = rows.filter(_.at < plan.until)
    claims = rows.select("user", previous=events.member(rows.details, "previousKey"))
    claims = claims.filter(_.previous != _.user, _.previous.notin(NO_USER))
    # A key that several people claim, as on a shared device, leads to nobody.
    links = claims.group_by("previous").aggregate(
        person=ibis.ifelse(_.user.min() == _.user.max(), _.user.min(), None)
    )
    counts = _count(links)
    for _pass in range(_MOST_PASSES):
        if not counts["unfinished"]:
            break
        longer = _with_next(links).select("previous", person=ibis.coalesce(_.next, _.person))
        left = _count(longer)
        if left["unfinished"] == counts["unfinished"]:  # Only cycles are left.
            break
        links, counts = longer, left
    if counts["unfinished"]:
        links = _with_next(links).filter(_.next.isnull()).drop("next")
    joined = counts["linked"] - counts["unfinished"]
    return Aliases(
        events.shared(links.filter(_.person.notnull())) if joined else None,
        joined,
        counts["keys"] - counts["linked"],
        counts["unfinished"],
    )


def _with_next(links: Table) -> Table:
    """Add `next`: the key that each link's own end leads to, if any."""
    onward = links.view().select(start=_.previous, next=_.person)
    return links.left_join(onward, links.person == onward.start).select(
        "previous", "person", "next"
    )


def _count(links: Table) -> dict[str, Any]:
    (counts,) = fetch(
        _with_next(links).aggregate(
            keys=_.count(), linked=_.person.count(), unfinished=_.next.count()
        )
    )
    return counts
