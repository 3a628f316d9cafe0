"""What the checks look at."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import attrs

from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._query.people import Query, Status
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._query.totals import Totals
from aioopenfeature.experiments._result import Comparison
from aioopenfeature.experiments._sample import Pair
from aioopenfeature.experiments._series import Probe


@attrs.frozen
class Evidence:
    """All that is known of one step."""

    query: Query
    survey: Survey
    comparer: Comparer
    excluded: Mapping[str, int]

    @property
    def step(self) -> Step:
        return self.comparer.step

    @property
    def totals(self) -> Totals:
        return self.comparer.totals

    @property
    def results(self) -> Sequence[Comparison]:
        return self.comparer.results

    @cached_property
    def probes(self) -> list[tuple[Probe, dict[str, Pair]]]:
        """Each probe, with each variant beside the control."""
        return [(probe, self.comparer.probe(n)) for n, probe in enumerate(self.query.probes)]

    @property
    def users(self) -> int:
        return self.totals.people[Status.COUNTED]
