"""Keeping callers from holding the loop, and from flooding a sink that only lacks the processor."""

import weakref
from collections.abc import Callable
from time import monotonic, process_time, thread_time, time

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.loop import loop_holder
from aioopenfeature._concurrency.signal import Signal, Turn
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outcomes.sink_health import SinkState

#: A flood is this many events from one task in a row, or from all tasks in one turn of the loop.
_FLOOD_FROM_ONE, _FLOOD_FROM_ALL = 32, 1000
#: The most steps in a pause. The first few only yield, which is enough to wake a worker.
_STEPS, _WAKING_STEPS = 50, 8
#: A pause goes on until the store is below this `fullness`, so that the next is not at once.
_RELIEVED = 0.75
#: Seconds of pause that a second of the processor's use earns, and that a second of waiting does.
_EARNED_BY_WORK, _EARNED_BY_TIME = 4, 0.02


class Pacer:
    """Awaited calls await `pace` now and then, and `relieve` when they meet a crowded lane."""

    def __init__(self) -> None:
        self._turn = Turn(durations.CALLER_TURN)
        self._last_task: Callable[[], object] = lambda: None
        self._pauses: weakref.WeakKeyDictionary[Lane, _Pauses] = weakref.WeakKeyDictionary()

    async def pace(self) -> None:
        """Give the loop a turn if one task is holding it; otherwise return at once."""
        if (task := loop_holder()) is None:  # Whatever drives this call could not resume it.
            return
        # A long turn of the loop may be many requests, each of which makes only a few calls.
        is_tight = self._turn.is_over() and self._last_task() is task
        self._last_task = weakref.ref(task)
        if is_tight:
            await checkpoint()
            self._turn.reset()

    async def relieve(self, lane: Lane) -> None:
        """Pause a caller who has added to a crowded lane, if that lets the lane catch up."""
        health = lane.health
        if (health.outage or health.state is SinkState.FATAL) and not lane.store.is_writing:
            return
        if not (_is_alive(lane) or _lacks_a_worker(lane) or _is_in_thread(lane)):
            return
        if (pauses := self._pauses.get(lane)) is None:
            pauses = self._pauses[lane] = _Pauses()
        has_credit = pauses.credit > 0 or pauses.earn_by_time(lane)
        is_free = lane.store.is_writing or _lacks_a_worker(lane)
        if (has_credit or is_free) and (task := loop_holder()) is not None:
            await pauses.pause(lane, task)


def _is_alive(lane: Lane) -> bool:
    """Say whether the sink has shown that it answers, or has yet to have the chance."""
    return lane.ledger.last_delivery is not None or lane.health.state is SinkState.STARTING


def _lacks_a_worker(lane: Lane) -> bool:
    """Say whether a call could begin now, if only a worker had a turn of the loop."""
    has_slot = len(lane.taken) < lane.settings.max_concurrency and not lane.sink.threads.is_full
    return has_slot and lane.health.state is SinkState.UP and bool(lane.store.ready)


class _Pauses:
    """One lane's pauses. One caller leads each, and the others wait for it to end.

    Sleeping costs credit, and the processor time that is used meanwhile earns it. So pauses go on
    for a sink that is short of the processor, and soon end for one that is waiting for a server.
    """

    def __init__(self) -> None:
        self.credit = durations.FIRST_CREDIT
        self._earned_at = time()
        #: The count of delivered events, and the seconds of sleep since that last rose.
        self._delivered, self._slept = 0, 0.0
        self._led_until = 0.0
        self._ended = Signal()
        self._turn = Turn(durations.CALLER_TURN)
        self._last_caller, self._in_a_row = 0, 0
        self._last_turn, self._in_this_turn = 0, 0

    def earn_by_time(self, lane: Lane) -> bool:
        """Now and then, give another chance to a sink that delivers."""
        latest = lane.ledger.last_delivery or 0
        if latest > self._earned_at:
            earned = min((latest - self._earned_at) * _EARNED_BY_TIME, durations.FIRST_CREDIT)
            self.credit, self._earned_at = self.credit + earned, latest
        return self.credit > 0

    def _is_flood(self, task: object) -> bool:
        self._turn.is_over()  # It counts turns only while it is being asked.
        self._in_a_row = self._in_a_row + 1 if id(task) == self._last_caller else 1
        self._in_this_turn = self._in_this_turn + 1 if self._turn.number == self._last_turn else 1
        self._last_caller, self._last_turn = id(task), self._turn.number
        return self._in_a_row >= _FLOOD_FROM_ONE or self._in_this_turn >= _FLOOD_FROM_ALL

    async def pause(self, lane: Lane, task: object) -> None:
        is_flood = self._is_flood(task)
        if (left := self._led_until - monotonic()) > 0:
            await self._ended.wait_until(lambda: not self._led_until, left)
            return
        if _lacks_a_worker(lane) or _is_in_thread(lane) or (is_flood and _is_alive(lane)):
            self._led_until = monotonic() + durations.LONGEST_PAUSE
            try:
                await self._lead(lane, is_flood)
            finally:
                self._led_until = 0.0
                self._ended.notify()

    async def _lead(self, lane: Lane, is_flood: bool) -> None:
        for step in range(_STEPS):
            if lane.store.fullness < _RELIEVED:
                return
            is_flood |= self._in_this_turn >= _FLOOD_FROM_ALL  # It may have come after the leader.
            if lane.store.is_writing:  # The spool's thread is ours, and waits for no server.
                await anyio.sleep(durations.NAP)
            elif _lacks_a_worker(lane):
                await (checkpoint() if step < _WAKING_STEPS else anyio.sleep(durations.NAP))
            elif self.credit > 0 and (is_flood or _is_in_thread(lane)):
                await self._nap(lane, is_flood)
            else:
                return

    async def _nap(self, lane: Lane, is_flood: bool) -> None:
        # Unless the callers had the loop to themselves, its thread's time may be any task's.
        used = process_time if is_flood else lambda: process_time() - thread_time()
        began, before = monotonic(), used()
        await anyio.sleep(durations.NAP)
        # A nap that lasted long did so because other tasks held the loop, which is not its cost.
        cost = min(max(monotonic() - began, durations.NAP), 4 * durations.NAP)
        if lane.ledger.delivered != self._delivered:
            self._delivered, self._slept = lane.ledger.delivered, 0.0
        self._slept += cost
        work = used() - before if self._slept < durations.LONGEST_FRUITLESS_SLEEP else 0
        earned = work * _EARNED_BY_WORK - cost
        self.credit = max(min(self.credit + earned, durations.MOST_CREDIT), -durations.NAP)
        self._earned_at = time()


def _is_in_thread(lane: Lane) -> bool:
    """Yielding is not enough for work in a thread: the loop takes the GIL back before it wakes."""
    return lane.store.is_writing or ThreadPool.is_any_awaited()
