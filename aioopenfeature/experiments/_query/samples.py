"""The columns of a `Sample`: from each person's variables, to a group's aggregates, and back."""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import attrs
import ibis
from ibis import Table

from aioopenfeature.experiments._query.names import Column, Merge
from aioopenfeature.experiments._sample import LEVELS, Concentration, Sample
from aioopenfeature.experiments._series import Series

UNITS = Column("units")
USERS = Column("users")


@attrs.frozen
class SampleColumns:
    #: The series' place among the query's.
    number: int
    series: Series

    def variable(self, name: str) -> Column:
        return Column("variable", (self.number, name))

    def per_user(self, rows: Table) -> dict[Column, Any]:
        """All that is merged over people, given rows that have their variables."""
        found = {self.variable(name): self.variable(name).of(rows) for name in self.series.terms}
        for name in self._counted:
            found[self._nonzero(name)] = ibis.ifelse(self.variable(name).of(rows) != 0, 1, 0)
        for name in self.series.watched:
            size = self.variable(name).of(rows).abs()
            found[self._largest(name)] = found[self._size(name)] = size
        return found

    def aggregates(self, units: Table) -> dict[Column, Any]:
        """What is found across units, and cannot be merged."""
        found = {}
        for a, b in self._pairs():
            x, y = self.variable(a).of(units), self.variable(b).of(units)
            found[self._covariance(a, b)] = x.var(how="pop") if a == b else x.cov(y, how="pop")
        rate = self.variable("y").of(units).abs()
        whole = self.variable("d").of(units).abs() if "d" in self.series.terms else 1
        for level, least in enumerate(self._levels):
            found[self._beyond(level)] = ibis.ifelse(rate > least * whole, 1, 0).sum()
        return found

    def read(self, row: dict[str, Any]) -> Sample:
        units, users = UNITS.of(row), int(USERS.of(row))
        return Sample(
            units=units,
            users=users,
            active=int(self._nonzero("y").of(row)),
            eligible=int(self._nonzero("d").of(row)) if "d" in self._counted else users,
            totals={name: self.variable(name).of(row) for name in self.series.terms},
            spreads={pair: self._covariance(*pair).of(row) * units for pair in self._pairs()},
            beyond=tuple(int(self._beyond(n).of(row)) for n in range(len(self._levels))),
            concentrations={
                name: Concentration(self._largest(name).of(row), self._size(name).of(row))
                for name in self.series.watched
            },
        )

    @property
    def _counted(self) -> list[str]:
        """The variables for which users with something other than zero are counted."""
        return [name for name in ("y", "d") if self.series.terms.get(name) is not None]

    @property
    def _levels(self) -> tuple[float, ...]:
        """The levels at which `Sample.beyond` counts. Without a denominator there is no rate."""
        return LEVELS if "d" in self.series.terms else LEVELS[:1]

    def _pairs(self) -> Iterator[tuple[str, str]]:
        return combinations_with_replacement(self.series.terms, 2)

    def _nonzero(self, name: str) -> Column:
        return Column("nonzero", (self.number, name))

    def _largest(self, name: str) -> Column:
        return Column("largest", (self.number, name), Merge.GREATEST)

    def _size(self, name: str) -> Column:
        return Column("size", (self.number, name))

    def _covariance(self, a: str, b: str) -> Column:
        return Column("covariance", (self.number, a, b))

    def _beyond(self, level: int) -> Column:
        return Column("beyond", (self.number, level))
