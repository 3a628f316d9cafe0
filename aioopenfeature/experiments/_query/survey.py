"""What is in the data, found before the join so that a mistyped name fails early."""

import enum
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import Any

import attrs
import ibis
from ibis import Table, _

from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._exposures import DISABLED, Assignment, Exposures, Period
from aioopenfeature.experiments._options import UNITS, spellings
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.packing import only
from aioopenfeature.experiments._reading.columns import EVALUATION, Events
from aioopenfeature.experiments._reading.engines import engine_of
from aioopenfeature.experiments._words import listing

MOST_VALUES = 50
#: The last millisecond of the year 9999. A later time is no date.
_LAST_TIME = 253_402_300_799_999
#: How far ahead of ours another machine's clock may be.
CLOCK_SKEW = 10 * UNITS["m"]


@attrs.define
class Tracked:
    """The tracking events of one name. `last` is in the future only if all of them are."""

    first: int
    last: int
    counts: Counter[Period] = attrs.Factory(Counter)

    def is_ahead(self, now: int) -> bool:
        return self.first > now + CLOCK_SKEW


@attrs.define
class Survey:
    #: When the report began.
    now: int
    flags: set[str] = attrs.Factory(set)
    events: dict[str, Tracked] = attrs.Factory(dict)
    #: The exposures of the plan's flag, at any time.
    exposures: list[Exposures] = attrs.Factory(list)
    #: Its evaluations while it was disabled.
    disabled: list[Exposures] = attrs.Factory(list)
    #: For each of its variants, some of the values that it had: over one, if it had several.
    values: defaultdict[str, set[str]] = attrs.Factory(lambda: defaultdict(set))
    #: Its evaluations from `since` to `until`, by variant. None stands for fallbacks.
    evaluations: Counter[str | None] = attrs.Factory(Counter)
    unusable: int = 0
    #: By kind and key, how many events before `until` are dated in the future.
    future: Counter[tuple[str, str]] = attrs.Factory(Counter)


@attrs.frozen
class Breakdown:
    """Users by something that their first exposure has. `attribute` is None for its version."""

    attribute: str | None
    values: list[str]


def fetch(table: Table) -> list[dict[str, Any]]:
    return engine_of(table).fetch(table)


def place(column: Any, names: Iterable[str]) -> Any:
    """Each name's place in the list, and one more for anything else.

    Numbers are much cheaper than text to carry in a join.
    """
    branches = [(name, n) for n, name in enumerate(names)]
    return column.cases(*branches, else_=len(branches))


def first_match(*branches: tuple[Any, enum.IntEnum], otherwise: enum.IntEnum) -> Any:
    """The number of the first state whose condition holds. A condition of None never does."""
    possible = [(test, state.value) for test, state in branches if test is not None]
    return ibis.cases(*possible, else_=otherwise.value) if possible else ibis.literal(+otherwise)


def reached(times: Any, moment: int | None) -> Any:
    return None if moment is None else times >= moment


def survey(source: Events, plan: Plan) -> Survey:
    whole, by_flag = _survey(source, plan, plan.flag)
    return by_flag.get(plan.flag, whole)


def survey_all(source: Events, plan: Plan) -> tuple[Survey, dict[str, Survey]]:
    """Give what is known of the source as a whole, and each flag's survey, from one query."""
    return _survey(source, plan, None)


def _survey(source: Events, plan: Plan, flag: str | None) -> tuple[Survey, dict[str, Survey]]:
    """Only the exposures of `flag` are told apart, or with None those of every flag."""
    found = Survey(time.time_ns() // 1_000_000)
    tables = source.select_apart("kind", "key", "variant", "version", "assignment", "served", "at")
    # Most exposures have the same assignment, so they are grouped before its JSON is parsed.
    alike = ibis.union(*(_alike(*table, plan, flag, found.now) for table in tables))
    groups = alike.group_by(
        "kind",
        "key",
        "period",
        "ahead",
        "variant",
        "version",
        "week",
        **assignment_of(source, alike),
    ).aggregate(
        rows=_.rows.sum(),
        first=_["first"].min(),
        last=_["last"].max(),
        least_served=_.least_served.min(),
        most_served=_.most_served.max(),
    )

    evaluated = defaultdict(list)
    for row in sorted(fetch(groups), key=lambda row: bool(row["ahead"])):
        kind, key, first, last = row["kind"], row["key"], row["first"], row["last"]
        if kind not in ("feature", "tracking") or not key or row["period"] is None:
            found.unusable += row["rows"]
            continue
        period = Period(row["period"])
        if row["ahead"] and period is not Period.AFTER:
            found.future[kind, key] += row["rows"]
        if kind == "tracking":
            tracked = found.events.setdefault(key, Tracked(first, last))
            if not row["ahead"] or tracked.is_ahead(found.now):
                tracked.first, tracked.last = min(tracked.first, first), max(tracked.last, last)
            tracked.counts[period] += row["rows"]
            continue
        found.flags.add(key)
        if flag in (None, key):
            evaluated[key].append(row)
    return found, {key: _of_one_flag(found, rows) for key, rows in evaluated.items()}


def _of_one_flag(whole: Survey, rows: list[dict[str, Any]]) -> Survey:
    found = Survey(
        whole.now, whole.flags, whole.events, unusable=whole.unusable, future=whole.future
    )
    for row in rows:
        if row["period"] in (Period.ENROLMENT, Period.FOLLOW_UP):
            found.evaluations[row["variant"]] += row["rows"]
        if row["variant"] is not None:
            found.exposures.append(exposures_of(row))
            found.values[row["variant"]] |= {row["least_served"], row["most_served"]} - {None}
        elif row["reason"] == DISABLED:
            found.disabled.append(exposures_of(row))
    return found


def exposures_of(row: dict[str, Any]) -> Exposures:
    return Exposures(
        variant=row["variant"] or "",
        version=row["version"],
        assignment=Assignment(*(row[name] for name in Assignment._fields)),
        period=Period(row["period"]),
        count=int(row["rows"]),
        first=row["first"],
        last=row["last"],
    )


def _alike(events: Table, has_variants: bool, plan: Plan, flag: str | None, now: int) -> Table:
    """Count one table's events. Each key costs time, so one without exposures gets fewer."""
    of_exposures = {name: events[name] for name in ("variant", "version", "assignment")}
    of_exposures["week"] = events.at - events.at % UNITS["w"]
    keys = {"period": period_of(events.at, plan), "ahead": events.at > now + CLOCK_SKEW}
    counts = {"rows": _.count(), "first": _.at.min(), "last": _.at.max()}
    if has_variants:
        is_exposure = events.kind == "feature"
        if flag is not None:
            is_exposure &= events.key == flag
        keys |= {name: only(column, is_exposure) for name, column in of_exposures.items()}
        served = only(events.served, is_exposure)
        counts |= {"least_served": served.min(), "most_served": served.max()}
        return events.group_by("kind", "key", **keys).aggregate(**counts)
    absent = {name: ibis.null(column.type()) for name, column in of_exposures.items()}
    absent |= dict.fromkeys(["least_served", "most_served"], ibis.null("string"))
    return events.group_by("kind", "key", **keys).aggregate(**counts).mutate(**absent)


def period_of(at: Any, plan: Plan) -> Any:
    period = first_match(
        (reached(at, plan.until), Period.AFTER),
        (reached(at, plan.enrol_until), Period.FOLLOW_UP),
        (None if plan.since is None else at < plan.since, Period.BEFORE),
        otherwise=Period.ENROLMENT,
    )
    return ibis.ifelse(at <= _LAST_TIME, period, None)


def assignment_of(events: Events, rows: Table) -> dict[str, Any]:
    """The fields of an `Assignment`, as columns."""
    return {
        "weights": events.member(rows.assignment, "weights").fill_null(""),
        "reason": events.member(rows.assignment, "reason").fill_null(""),
        "unit": ibis.ifelse(events.member(rows.assignment, "unit").notnull(), "unit", ""),
    }


def is_among(
    events: Events, rows: Table, wanted: Collection[Assignment], present: Iterable[Exposures]
) -> Any:
    """Whether each exposure has a wanted assignment, given those present. None means that none has.

    Parsing JSON is slow, so this reads the fewest fields that tell those from the rest.
    """
    others = {group.assignment for group in present} - set(wanted)
    if not wanted or not others:
        return ibis.literal(True) if wanted else None

    def keys(assignments: Iterable[Assignment], fields: tuple[str, ...]) -> set[str]:
        return {" ".join(getattr(a, field) for field in fields) for a in assignments}

    choices = (fields for n in (1, 2, 3) for fields in combinations(Assignment._fields, n))
    fields = next(f for f in choices if keys(wanted, f).isdisjoint(keys(others, f)))
    key, *rest = (assignment_of(events, rows)[field] for field in fields)
    for column in rest:
        key = key.concat(" ", column)
    return key.isin(sorted(keys(wanted, fields)))


def meets_where(events: Events, rows: Table, plan: Plan) -> Any:
    """Whether each exposure has the attributes that the plan asks for. It is never null."""
    tests = (
        events.member(rows.assignment, "attributes", name).isin(spellings(values))
        for name, values in plan.where
    )
    return ibis.and_(*tests).fill_null(False)


def evaluations(events: Events, plan: Plan) -> Table:
    """The flag's evaluations before `until`."""
    rows = events.select_evaluations(*EVALUATION)
    end = _LAST_TIME if plan.until is None else plan.until
    return rows.filter(_.key == plan.flag, _.at < end)


def _enrolments(events: Events, plan: Plan) -> Table:
    rows = evaluations(events, plan)
    rows = rows.filter(_.variant.notnull(), period_of(rows.at, plan) == Period.ENROLMENT.value)
    return rows if plan.version is None else rows.filter(_.version == plan.version)


def attribute_values(events: Events, plan: Plan, design: Design, attribute: str) -> list[str]:
    """The values that an attribute has in the chosen split: all, or one more than the limit."""
    rows = _enrolments(events, plan).select("assignment").distinct()
    rows = rows.filter(is_among(events, rows, design.chosen.assignments, design.exposures))
    values = rows.select(value=events.member(rows.assignment, "attributes", attribute))
    found = fetch(values.filter(_.value.notnull()).distinct().limit(MOST_VALUES + 1))
    if not found:
        raise ValueError(
            f"no exposure has the attribute {attribute!r}: exposures hold only those that "
            "OpenFeature(exposure_attributes=...) names"
        )
    return sorted(row["value"] for row in found)


def segment(events: Events, plan: Plan, design: Design, attribute: str) -> Breakdown:
    values = attribute_values(events, plan, design, attribute)
    if len(values) > MOST_VALUES:
        raise ValueError(
            f"the segment {attribute!r} has over {MOST_VALUES} values, which is the limit; "
            f"some are {listing(values[:3])}"
        )
    return Breakdown(attribute, values)
