"""The queries that count every flag's users and every event, and what they say of arrivals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import ibis
from ibis import _

from aioopenfeature.experiments._exposures import Period
from aioopenfeature.experiments._options import DAY, UNITS, to_datetime
from aioopenfeature.experiments._overview.findings import EventSummary, FlagSummary
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.packing import only
from aioopenfeature.experiments._query.survey import CLOCK_SKEW, fetch, period_of
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._words import counted, moment, quoted

#: An event has stopped if it has been silent for a day, in which this many would have come.
_FEWEST_MISSING = 20
#: A flag is failing if it has been evaluated for this long since it last served a variant.
_LONGEST_FAULT = UNITS["h"]


class Served(NamedTuple):
    """A flag's evaluations from `since` to `until`."""

    users: dict[str, int]
    #: Times are in milliseconds. Those in the future are left out, unless there are no others.
    last_exposure: int | None
    last_evaluation: int

    def summary(self, flag: str) -> FlagSummary:
        last = None if self.last_exposure is None else to_datetime(self.last_exposure)
        return FlagSummary(flag=flag, users=self.users, last_exposure=last, note="")


class Arrived(NamedTuple):
    """The tracking events of one name before `until`."""

    name: str
    #: How many there are from `since` on, less copies, and how many at any time.
    since_start: int
    ever: int
    first: int
    last: int

    def has_stopped(self, latest: int) -> bool:
        """`latest` is the time of the last event of any kind."""
        silence, span = latest - self.last, max(self.last - self.first, DAY)
        return silence > DAY and self.ever * silence / span >= _FEWEST_MISSING

    def summary(self, latest: int) -> EventSummary:
        last = to_datetime(self.last)
        return EventSummary(self.name, self.since_start, last, self.has_stopped(latest))


def count_users(events: Events, plan: Plan, now: int) -> dict[str, Served]:
    rows = events.select_evaluations("key", "user", "variant", "at")
    rows = rows.filter(_.key != "", period_of(rows.at, plan) == Period.ENROLMENT.value)
    groups = rows.group_by("key", "variant").aggregate(
        users=_.user.nunique(), last=_last_time(rows.at, now)
    )
    by_flag = defaultdict(list)
    for row in sorted(fetch(groups), key=lambda row: row["variant"] or ""):
        by_flag[row["key"]].append(row)
    return {
        flag: Served(
            {row["variant"]: row["users"] for row in variants if row["variant"]},
            max((row["last"] for row in variants if row["variant"]), default=None),
            max(row["last"] for row in variants),
        )
        for flag, variants in sorted(by_flag.items())
    }


def count_events(events: Events, plan: Plan, now: int) -> list[Arrived]:
    rows = events.select("kind", "key", "id", "at")
    rows = rows.mutate(period=period_of(rows.at, plan))
    rows = rows.filter(_.kind == "tracking", _.key != "", _.period != Period.AFTER.value)
    is_inside = rows.period == Period.ENROLMENT.value
    groups = rows.group_by("key").aggregate(
        # Hashes are quicker to count, and with 64 bits two ids all but never share one.
        with_id=only(events.hashed(rows.id), is_inside & rows.id.notnull()).nunique(),
        without_id=only(1, is_inside & rows.id.isnull()).count(),
        ever=_.count(),
        first=_.at.min(),
        last=_last_time(rows.at, now),
    )
    return sorted(
        Arrived(r["key"], r["with_id"] + r["without_id"], r["ever"], r["first"], r["last"])
        for r in fetch(groups)
    )


def _last_time(times: ibis.Column, now: int) -> ibis.Value:
    """One event from a wrong clock must not make it seem that events are still arriving."""
    return ibis.coalesce(only(times, times <= now + CLOCK_SKEW).max(), times.min())


def latest_time(served: Mapping[str, Served], arrived: Sequence[Arrived], now: int) -> int:
    """The time of the last event of any kind that is not dated in the future."""
    times = [*(flag.last_evaluation for flag in served.values()), *(e.last for e in arrived)]
    return max((time for time in times if time <= now + CLOCK_SKEW), default=now)


def check_evaluations(
    served: Mapping[str, Served], running: Iterable[str], latest: int
) -> Iterator[str]:
    """`running` has the keys of the flags whose splits should be bringing exposures."""
    if not served:
        yield "No flag has been evaluated, or its exposures are not exported here."
    for flag in running:
        exposed, evaluated = served[flag].last_exposure, served[flag].last_evaluation
        if exposed is not None and exposed + _LONGEST_FAULT < evaluated <= latest:
            yield (
                f"Every evaluation of {quoted(flag)} since {moment(exposed)} fell back to the "
                "default."
            )


def check_arrivals(arrived: Sequence[Arrived], latest: int, end: int) -> Iterator[str]:
    """`latest` is the time of the last event of any kind, and `end` is `until` or the present."""
    if end - latest > DAY:
        days = counted((end - latest) // DAY, "day")
        yield f"Nothing has arrived for {days}: the last event is from {moment(latest)}."
    if not arrived:
        yield "There are no tracking events, only evaluations."
    for event in arrived:
        if event.has_stopped(latest):
            yield (
                f"The events {quoted(event.name)} stopped at {moment(event.last)}, while other "
                f"events went on until {moment(latest)}."
            )
