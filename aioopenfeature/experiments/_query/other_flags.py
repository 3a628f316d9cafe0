"""The variants that a step's users got from other flags."""

from typing import NamedTuple

import attrs
from ibis import _

from aioopenfeature.experiments._query.packing import text_at_first
from aioopenfeature.experiments._query.people import Query, Status, people
from aioopenfeature.experiments._query.steps import slice_of
from aioopenfeature.experiments._query.survey import fetch


class Overlap(NamedTuple):
    """The units in one of our arms whose first variant of another flag was this one."""

    flag: str
    variant: str
    arm: str
    #: The start of their slice, if our rollout is progressive.
    slice: int | None
    units: int


def overlaps(query: Query, exposed_before: int) -> list[Overlap]:
    """Look at the chosen step's users who were first exposed before a time."""
    plan, step = query.plan, query.design.chosen
    ours = people(attrs.evolve(query.until(exposed_before), horizon=query.horizon))
    ours = ours.filter(_.status == Status.COUNTED.value, _.step == step.number)

    theirs = query.events.select_evaluations("key", "user", "at", "variant")
    theirs = theirs.filter(_.key != plan.flag, _.variant.notnull())
    if plan.until is not None:
        theirs = theirs.filter(_.at < plan.until)
    if query.aliases.links is not None:
        theirs = query.aliases.as_people(theirs, "user")
    theirs = theirs.select("key", "at", "variant", member=_.user)

    pairs = theirs.join(ours, theirs.member == ours.user)
    units = pairs.group_by("key", "arm", "unit" if query.design.has_units else "user").aggregate(
        first_variant=text_at_first(pairs.at, pairs.variant), first_exposed=pairs.exposed.min()
    )
    slices = {"slice": slice_of(units.first_exposed, step)} if step.is_progressive else {}
    groups = units.group_by("key", "first_variant", "arm", **slices).aggregate(units=_.count())
    arms = query.design.variants
    return [
        Overlap(row["key"], row["first_variant"], arms[row["arm"]], row.get("slice"), row["units"])
        for row in fetch(groups)
        if row["key"] and row["first_variant"]
    ]
