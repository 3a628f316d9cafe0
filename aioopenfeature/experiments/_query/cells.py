"""Repeating rows, so that one run of the join serves all users together and each breakdown."""

import ibis
from ibis import Table

from aioopenfeature.experiments._query.people import Query

#: The number of the breakdown that has all users, which is always made.
ALL_USERS = -1


def by_breakdown(rows: Table, query: Query) -> Table:
    """Repeat each row for each `breakdown`, with its `cell` there. That of `ALL_USERS` is null."""
    cells = list(enumerate(query.cells))
    if not cells:
        return rows.mutate(breakdown=ibis.literal(ALL_USERS) + 0, cell=ibis.null("int64"))
    rows = rows.mutate(breakdown=ibis.literal([ALL_USERS, *range(len(cells))]).unnest())
    return rows.mutate(cell=rows.breakdown.cases(*((n, cell.of(rows)) for n, cell in cells)))
