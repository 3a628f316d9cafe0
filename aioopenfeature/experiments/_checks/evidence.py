"""What the checks look at."""

from collections.abc import Mapping, Sequence

import attrs

from aioopenfeature.experiments._design import Allocation
from aioopenfeature.experiments._query.people import Query, Status
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._query.totals import Totals
from aioopenfeature.experiments._result import Comparison


@attrs.frozen
class Evidence:
    query: Query
    survey: Survey
    totals: Totals
    #: The units counted in each variant.
    units: Mapping[str, int]
    srm_p_value: float | None
    #: The least corrected p-value of a test that the flag's versions have the same lift.
    versions_p_value: float | None
    excluded: Mapping[str, int]
    #: The other splits that ran at the same time as the chosen one.
    concurrent: Sequence[Allocation]
    #: By an event's name: the ids that several people used, and the events lost by that.
    shared_ids: Mapping[str, tuple[int, int]]
    results: Sequence[Comparison]

    @property
    def users(self) -> int:
        return self.totals.people[Status.COUNTED]
