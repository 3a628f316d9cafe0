"""What every exporter must do, as checks that need no test framework."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import cycle
from typing import Any, TypeAlias
from uuid import uuid4

import anyio
import attrs

import aioopenfeature
from aioopenfeature._contracts.checks import check_count, check_instance
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._model.events import MAX_ID_LENGTH, Event
from aioopenfeature._model.flags import FlagResolutionDetails
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
from aioopenfeature.providers._in_memory import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing._blocking import blocking_calls
from aioopenfeature.testing._checks import (
    AWKWARD,
    PATIENCE,
    Check,
    Fault,
    during,
    read_all,
    require,
    run_checks,
    show,
    typed,
)

Rows: TypeAlias = Iterable[Mapping[str, Any]]

_VALUES = {"on": True, "text": "blue", "count": 3, "ratio": 0.25, "object": {"a": [1, None, "x"]}}
_BY_CHANCE = FlagResolutionDetails(
    True, reason="SPLIT", variant="on", split=Split({"on": 1, "off": 2.5}, unit="9f2c01aa")
)
_TIMES = [datetime(year, 12, 31, 23, 59, 59, 999_000, UTC) for year in (1, 1969, 2001, 2300, 9999)]


async def check_exporter(
    exporter: Exporter,
    read: Callable[[], Rows | Awaitable[Rows]],
    *,
    outage: Fault | None = None,
    stall: Fault | None = None,
    stored_as: Callable[[dict[str, Any]], Mapping[str, Any]] | None = None,
    holds_nul: bool = True,
    idempotent: bool = False,
    limits_size: bool = False,
    many: int = 2_500,
    only: Iterable[str] | None = None,
) -> None:
    """Send events through `exporter`, and raise `AssertionError` unless its store holds them.

    Args:
        exporter: An exporter that is not in use. It is opened and closed several times.
        read: Gives all that the store holds, each event as `to_dict()` gives it. Events from
            elsewhere are ignored. It is called once the exporter is closed; a `def`, in a thread.
        outage: Gives a context manager, sync or async, inside which the store fails. Without it
            the checks `outage` and `outage_at_start` are left out.
        stall: The same, for a store that takes requests and holds back its answers until the
            block ends. Without it the check `stall` is left out.
        stored_as: Turns an event's `to_dict()` into what `read` gives, if the two differ.
        holds_nul: False for a store that gets U+FFFD in place of NUL.
        idempotent: True if an event is stored once even when it is sent again.
        limits_size: True if an event over `max_event_bytes` must fail. Otherwise it may also be
            stored whole.
        many: A number of events that is more than one request may hold.
        only: The checks to run, of `round_trip`, `awkward_text`, `many_events`, `oversized_event`,
            `reopening`, `no_blocking`, `outage`, `outage_at_start` and `stall`. Two more run only
            when named: `assignment` and `callers_ids`.
    """
    check_instance("exporter", exporter)
    store = _Store(
        exporter, read, stored_as, holds_nul, idempotent, limits_size, check_count("many", many)
    )
    checks: dict[str, Check] = {
        "round_trip": store.round_trip,
        "awkward_text": store.awkward_text,
        "many_events": store.many_events,
        "oversized_event": store.oversized_event,
        "reopening": store.reopening,
        "no_blocking": store.no_blocking,
    }
    if outage is not None:
        checks["outage"] = lambda: store.outage(outage)
        checks["outage_at_start"] = lambda: store.outage_at_start(outage)
    if stall is not None:
        checks["stall"] = lambda: store.stall(stall)
    if only is not None:  # An exporter that was written before these must go on passing.
        checks |= {"assignment": store.assignment, "callers_ids": store.callers_ids}
    await run_checks(repr(exporter), checks, only)


class _Witness(Exporter):
    """Keeps the events that the exporter beside it was given."""

    def __init__(self, kinds: Iterable[str]) -> None:
        super().__init__(name="contract-witness", kinds=kinds)
        self.events: list[Event] = []

    async def export(self, events: Sequence[Event]) -> None:
        self.events.extend(events)


class _Run:
    """An instance with the exporter under test, and ways to give it events."""

    def __init__(self, exporter: Exporter, timeout: float = PATIENCE / 2) -> None:
        flags: dict[str, InMemoryFlag[Any]] = {t: InMemoryFlag(t, {t: t}) for t in AWKWARD}
        flags |= {key: InMemoryFlag("a", {"a": value}) for key, value in _VALUES.items()}
        flags["split"] = InMemoryFlag("on", {"on": True}, context_evaluator=lambda *_: _BY_CHANCE)
        self.witness = _Witness(exporter.kinds)
        self.api = aioopenfeature.OpenFeature(
            InMemoryProvider(flags),
            exporters=[exporter, self.witness],
            delivery=Delivery(timeout=timeout),
            exposure_window=0,
            exposure_attributes=["country"],
            shutdown_timeout=PATIENCE / 4,
        )
        self.client = self.api.get_client()
        self._name = exporter.name

    @property
    def stats(self) -> DeliveryStats:
        return self.api.stats()[self._name]

    async def send(self, count: int) -> None:
        """Record this many events of each kind."""
        for number in range(count):
            user = EvaluationContext(f"user-{number}", {"plan": "pro"})
            await self.client.get_boolean_value("on", False, user)
            await self.client.track("purchase", user, TrackingEventDetails(number))

    async def flush(self) -> None:
        await self.api.flush(PATIENCE)
        require(not self.stats.pending, f"events are still waiting: {self.stats}")

    async def until_it_fails(self) -> None:
        with anyio.move_on_after(PATIENCE):
            while self.stats.last_error is None and self.stats.pending:
                await self.api.flush(0.05)
        require(self.stats.last_error, f"no failure was reported in the outage: {self.stats}")


@attrs.frozen
class _Store:
    exporter: Exporter
    read: Callable[[], Rows | Awaitable[Rows]]
    stored_as: Callable[[dict[str, Any]], Mapping[str, Any]] | None
    holds_nul: bool
    idempotent: bool
    limits_size: bool
    many: int

    async def round_trip(self) -> None:
        run = _Run(self.exporter)
        fields = {
            "text": "a",
            "whole": 2**40,
            "fraction": 99.77,
            "yes": True,
            "nothing": None,
            "when": datetime(2024, 2, 29, 12, 30, tzinfo=UTC),
            "nested": {"list": [1, "two", {"three": 3.5}], "empty": {}},
        }
        user = EvaluationContext("user-1", fields)
        async with run.api:
            client = run.client
            await client.get_boolean_value("on", False, user)
            await client.get_string_value("text", "", {"targetingKey": "2", "anonymous": True})
            await client.get_integer_value("count", 0, user)
            await client.get_float_value("ratio", 0.0, user)
            await client.get_object_value("object", {}, user)
            await client.get_string_value("no-such-flag", "fallback", user)
            await client.get_boolean_value("on", False)
            for value in (99.77, 99.77, 0, -3, None, float("nan")):
                await client.track("purchase", user, TrackingEventDetails(value, fields))
            await client.track("no-user-and-no-details")
            await run.flush()
        await self._verify(run)

    async def awkward_text(self) -> None:
        run = _Run(self.exporter)
        async with run.api:
            for text in AWKWARD:
                user = EvaluationContext(text, {text: text})
                await run.client.get_string_value(text, "", user)
                await run.client.track(text, user, TrackingEventDetails(1, {text: [text]}))
            await run.client.track("long-key", EvaluationContext("é" * 2_000))
            await run.flush()
        await self._verify(run)

    async def assignment(self) -> None:
        run = _Run(self.exporter)
        async with run.api:
            for number, country in enumerate(["DE", None, *AWKWARD]):
                user = EvaluationContext(f"user-{number}", {"country": country})
                await run.client.get_boolean_value("split", False, user)
            await run.send(1)
            await run.flush()
        await self._verify(run, optional=())

    async def callers_ids(self) -> None:
        run = _Run(self.exporter)
        unique = uuid4().hex  # The store may hold the events of an earlier run.
        ids = [unique + text for text in AWKWARD]
        ids += [unique.ljust(MAX_ID_LENGTH, filler) for filler in 'x"\U0001f680']
        async with run.api:
            for id, time in zip(ids, cycle(_TIMES)):
                for _ in range(2):
                    await run.client.track("order", event_id=id, timestamp=time)
            await run.send(1)
            await run.flush()
        await self._verify(run, repeats=True)

    async def many_events(self) -> None:
        run = _Run(self.exporter)
        async with run.api:
            await run.send(-(-self.many // len(self.exporter.kinds)))
            await run.flush()
        await self._verify(run)

    async def oversized_event(self) -> None:
        run = _Run(self.exporter)
        async with run.api:
            await run.send(5)
            huge = "x" * (self.exporter.effective_delivery.max_event_bytes + 1)
            if "tracking" in self.exporter.kinds:
                await run.client.track("oversized", None, {"text": huge})
            else:
                await run.client.get_string_value("oversized", huge)
            await run.send(5)
            await run.flush()
        refused = self.limits_size or run.stats.failed
        await self._verify(run, refused="oversized" if refused else None)

    async def reopening(self) -> None:
        run = _Run(self.exporter)
        for _ in range(3):
            async with run.api:
                await run.send(3)  # With no flush: the stop must deliver them.
        await self._verify(run)

    async def no_blocking(self) -> None:
        run = _Run(self.exporter)
        with blocking_calls(self.exporter) as found:
            async with run.api:
                await run.send(3)
                await run.flush()
        require(not found, f"it blocks the event loop with {', '.join(sorted(found))}")
        await self._verify(run)

    async def outage(self, outage: Fault) -> None:
        run = _Run(self.exporter, timeout=3.0)
        async with run.api:
            await run.send(3)
            await run.flush()
            async with during(outage):
                await run.send(15)
                await run.until_it_fails()
            await run.send(3)
            await run.flush()
        await self._verify(run, repeats=not self.idempotent)

    async def outage_at_start(self, outage: Fault) -> None:
        run = _Run(self.exporter, timeout=3.0)
        try:
            async with during(outage):
                try:
                    await run.api.start()
                except Exception as error:
                    raise AssertionError(f"an outage fails the start with {error!r}") from error
                await run.send(3)
                await run.api.flush(0.3)
                require(not run.stats.delivered, "it reports delivery in the outage")
            await run.flush()
        finally:
            await run.api.stop()
        await self._verify(run, repeats=not self.idempotent)

    async def stall(self, stall: Fault) -> None:
        run = _Run(self.exporter)
        async with run.api:
            await run.send(1)
            await run.flush()
            async with during(stall):
                await run.send(1)
                # Only this task can end the stall, so a call that holds the loop has to fail.
                require(not await run.api.flush(0.3), "it reports delivery before the answer")
            await run.flush()
        require(not run.stats.retried, "it blocks the event loop while it waits for the store")
        await self._verify(run)

    async def _verify(
        self,
        run: _Run,
        *,
        refused: str | None = None,
        repeats: bool = False,
        optional: Collection[str] = ("assignment",),
    ) -> None:
        """Compare the store with what was sent. It may lack the fields that are `optional`."""
        wires = [event.to_dict() for event in run.witness.events]
        taken = [self._as_stored(wire) for wire in wires if wire["key"] != refused]
        wanted = {wire["eventId"]: wire for wire in taken}
        stats = run.stats
        require(
            wanted and (stats.delivered, stats.failed) == (len(taken), len(wires) - len(taken)),
            f"{len(taken)} of {len(wires)} events should have been delivered: {stats}",
        )
        rows = await self._read_back({*wanted, *(wire["eventId"] for wire in wires)}, len(wanted))
        counts = Counter(row["eventId"] for row in rows)
        missing = [wire for id, wire in wanted.items() if id not in counts]
        require(not missing, f"{len(missing)} events are not in the store: {show(missing)}")
        require(counts.keys() == wanted.keys(), "an event that counts as failed is in the store")
        require(repeats or len(rows) == len(wanted), f"{len(rows)} rows for {len(wanted)} events")
        for row in rows:
            fields = wanted[row["eventId"]].items()
            wire = {name: value for name, value in fields if name in row or name not in optional}
            require(row.keys() == wire.keys(), f"the fields {list(wire)} became {list(row)}")
            for name, value in wire.items():
                if typed(row[name]) != typed(value):
                    raise AssertionError(f"{name} was {show(value)} and is {show(row[name])}")

    async def _read_back(self, sent: Collection[str], count: int) -> list[Mapping[str, Any]]:
        """Read our events, giving a store that shows them late some time."""
        for pause in (0.0, 0.05, 0.2, 0.75, 2.0):
            await anyio.sleep(pause)
            rows = [row for row in await read_all(self.read) if row.get("eventId") in sent]
            if len({row["eventId"] for row in rows}) >= count:
                break
        return rows

    def _as_stored(self, wire: dict[str, Any]) -> Mapping[str, Any]:
        wire = wire if self.holds_nul else _without_nul(wire)
        return wire if self.stored_as is None else self.stored_as(wire)


def _without_nul(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_nul(key): _without_nul(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nul(item) for item in value]
    return value.replace("\x00", "\ufffd") if isinstance(value, str) else value
