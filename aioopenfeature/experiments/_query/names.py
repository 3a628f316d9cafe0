"""The columns that the queries make for themselves, named so that no name holds any of the data."""

import enum
from typing import Any

import attrs
from ibis import Table


class Merge(enum.Enum):
    """How the values of several rows become one."""

    SUM = enum.auto()
    GREATEST = enum.auto()


@attrs.frozen
class Column:
    """What a column holds, and which one it is among several of that kind."""

    holds: str
    which: tuple[int | str, ...] = ()
    merge: Merge = Merge.SUM

    @property
    def name(self) -> str:
        return "_".join([self.holds, *map(str, self.which)])

    def of(self, rows: Table | dict[str, Any]) -> Any:
        """This column of a table, or its value in a row that was fetched."""
        return rows[self.name]

    def merged(self, rows: Table) -> Any:
        column = self.of(rows).cast("float64")
        return column.sum() if self.merge is Merge.SUM else column.max()


def named(columns: dict[Column, Any]) -> dict[str, Any]:
    """Keywords for Ibis."""
    return {column.name: value for column, value in columns.items()}
