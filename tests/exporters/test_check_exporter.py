"""Each of the contract's checks fails for the fault that it is there to find."""

import threading
import time
from contextlib import asynccontextmanager

import anyio
import pytest

from aioopenfeature import Exporter
from aioopenfeature.errors import PermanentError, RetryableError
from aioopenfeature.testing._exporter_contract import check_exporter

pytestmark = pytest.mark.asyncio


class Sound(Exporter):
    """What a plugin's author would write first."""

    def __init__(self, **options):
        super().__init__(**options)
        self.rows = []
        self.down = False
        self.free = threading.Event()
        self.free.set()

    async def export(self, events):
        if self.down:
            raise ConnectionError
        await anyio.to_thread.run_sync(self.free.wait)
        self.rows += self.change([event.to_dict() for event in events])

    def change(self, rows):
        return rows

    async def read(self):
        return self.rows

    @asynccontextmanager
    async def outage(self):
        self.down = True
        yield
        self.down = False

    @asynccontextmanager
    async def stall(self):
        self.free.clear()
        try:
            yield
        finally:
            self.free.set()


class TurnsBooleansIntoNumbers(Sound):
    def change(self, rows):
        return [row | {"default": int(row["default"])} if "default" in row else row for row in rows]


class DropsNul(Sound):
    def change(self, rows):
        return [row | {"key": row["key"].replace("\0", "")} for row in rows]


class DropsTheAssignment(Sound):
    def change(self, rows):
        return [{k: v for k, v in row.items() if k != "assignment"} for row in rows]


class CutsIdsShort(Sound):
    def change(self, rows):
        return [row | {"eventId": row["eventId"][:128]} for row in rows]


class CutsBatchesShort(Sound):
    def change(self, rows):
        return rows[:20]


class WritesTwice(Sound):
    def change(self, rows):
        return rows * 2


class FailsTheBatchOfALargeEvent(Sound):
    def change(self, rows):
        if len(str(rows)) > 100_000:
            raise PermanentError
        return rows


class StaysClosed(Sound):
    async def close(self):
        self.change = lambda rows: []


class Sleeps(Sound):
    def change(self, rows):
        time.sleep(0)
        return rows


class ReadsAFile(Sound):
    def change(self, rows):
        with open(__file__, "rb"):
            return rows


class GivesUpInAnOutage(Sound):
    async def export(self, events):
        if self.down:
            raise PermanentError
        await super().export(events)


class TakesAnOutageForAMistake(Sound):
    async def open(self):
        if self.down:
            raise ValueError


class WaitsOnTheLoop(Sound):
    async def export(self, events):
        if not self.free.wait(0.5):
            raise RetryableError
        await super().export(events)


async def check(exporter, **options):
    faults = {"outage": exporter.outage, "stall": exporter.stall}
    await check_exporter(exporter, exporter.read, many=100, **faults, **options)


@pytest.mark.parametrize("kinds", [("tracking", "feature"), ("tracking",), ("feature",)])
async def test_a_sound_exporter_passes_every_check(kinds):
    exporter = Sound(kinds=kinds)
    await check(exporter)
    await check(exporter, only=["assignment", "callers_ids"])
    assert {row["kind"] for row in exporter.rows} == set(kinds)


async def test_an_exporter_with_the_released_fields_passes_the_released_checks():
    await check(DropsTheAssignment())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faulty", "name", "cause"),
    [
        (TurnsBooleansIntoNumbers, "round_trip", "default was False and is 0"),
        (WritesTwice, "round_trip", "28 rows for 14 events"),
        (DropsNul, "awkward_text", "key was 'nul"),
        (DropsTheAssignment, "assignment", "the fields .*'assignment'] became"),
        (CutsIdsShort, "callers_ids", "3 events are not in the store"),
        (CutsBatchesShort, "many_events", "not in the store"),
        (FailsTheBatchOfALargeEvent, "oversized_event", "20 of 21 events should"),
        (StaysClosed, "reopening", "12 events are not in the store"),
        (Sleeps, "no_blocking", r"sleep\(\) under Sleeps.change"),
        (ReadsAFile, "no_blocking", r"open\(\) under ReadsAFile.change"),
        (GivesUpInAnOutage, "outage", "should have been delivered"),
        (TakesAnOutageForAMistake, "outage_at_start", "fails the start"),
        (WaitsOnTheLoop, "stall", "blocks the event loop"),
    ],
)
async def test_a_fault_fails_its_check(faulty, name, cause):
    with pytest.raises(AssertionError, match=f"fails the check '{name}': .*{cause}"):
        await check(faulty(), only=[name])


@pytest.mark.parametrize("only", [[], ["outage"], ["roundtrip"]])
async def test_a_check_that_cannot_run_is_refused(only):
    with pytest.raises(ValueError, match="only must name some of"):
        await check_exporter(Sound(), list, only=only)
