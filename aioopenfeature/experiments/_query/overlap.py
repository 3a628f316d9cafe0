"""Splits that ran at the same time, as those of two rules do. The steps of a ramp take turns."""

from collections import Counter, defaultdict

from ibis import _

from aioopenfeature.experiments._design import Allocation, Design
from aioopenfeature.experiments._options import UNITS
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.survey import by_split, fetch
from aioopenfeature.experiments._reading.columns import Events

#: The chosen split's time is cut into slots, since a ramp that went back has no gap in its dates.
_SLOTS = 50
#: A deploy may mix two splits for this share of the slots, or for this long.
_DEPLOY_SHARE = 0.2
_DEPLOY_TIME = UNITS["h"]
#: Below this share of the chosen split's exposures, another's are stragglers.
_STRAGGLERS = 0.01


def concurrent_splits(events: Events, plan: Plan, design: Design) -> list[Allocation]:
    """The other splits that could have been analysed, and that ran beside the chosen one."""
    chosen = design.chosen
    rivals = [
        split
        for split in design.splits
        if split is not chosen
        and split.basis is chosen.basis
        and split.compares(plan.control)
        and max(split.first, chosen.first) <= min(split.last, chosen.last)
    ]
    if not rivals:
        return []
    step = (chosen.last - chosen.first) // _SLOTS + 1
    rows = by_split(events, plan, design, [chosen, *rivals])
    rows = rows.filter(_.at.between(chosen.first, chosen.last))
    groups = rows.group_by("number", slot=_.at - (_.at - chosen.first) % step)
    slots: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for row in fetch(groups.aggregate(exposures=_.count())):
        slots[row["number"]][row["slot"]] = row["exposures"]

    def ran_beside(split: Allocation) -> bool:
        ours, theirs = slots[chosen.number], slots[split.number]
        shared = len(ours.keys() & theirs.keys())
        whole = max(split.last, chosen.last) - min(split.first, chosen.first)
        return (
            shared > _DEPLOY_SHARE * len(ours)
            and shared * step > min(_DEPLOY_TIME, _DEPLOY_SHARE * whole)
            and theirs.total() > _STRAGGLERS * ours.total()
        )

    return [split for split in rivals if ran_beside(split)]
