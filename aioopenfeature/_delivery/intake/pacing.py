"""Keeping callers from holding the loop, and from flooding a sink that only lacks the processor.

An awaited `track` normally never yields. A task that calls it in a tight loop would then starve the
workers, which share its loop, and overflow a queue that a healthy sink could have emptied. So such
a caller is paused while that helps, but never for a sink that is waiting for a server.
"""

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

#: It is a flood when one task gives a crowded lane this many events in a row,
_FLOOD_FROM_ONE = 32
#: or when all tasks together give it this many in one turn of the loop.
_FLOOD_FROM_ALL = 1000
#: The most steps in a pause.
_MOST_STEPS = 50
#: The first few steps only yield, which is enough to wake a worker. Later ones sleep.
_YIELDING_STEPS = 8
#: A pause goes on until the store is below this `fullness`, so that the next is not at once.
_RELIEVED_FULLNESS = 0.75
#: The seconds of sleep that are earned by a second of the processor's use during a sleep,
_EARNED_BY_WORK = 4
#: and by a second that passes between a sink's deliveries.
_EARNED_BY_TIME = 0.02
#: A nap costs at most this many times its length. If it lasted longer, other tasks held the loop.
_MOST_NAP_OVERRUN = 4


class Pacer:
    """Awaited calls await `pace` now and then, and `relieve` when they meet a crowded lane."""

    def __init__(self) -> None:
        self._turn = Turn(durations.CALLER_TURN)
        #: A weak reference to the task that last called `pace`.
        self._last_task: Callable[[], object] = lambda: None
        self._pauses: weakref.WeakKeyDictionary[Lane, _Pauses] = weakref.WeakKeyDictionary()

    async def pace(self) -> None:
        """Give the loop a turn if one task is holding it; otherwise return at once."""
        task = loop_holder()
        if task is None:  # No loop's task is driving this call, so nothing could resume it.
            return
        # A long turn of the loop may be many requests, each of which makes only a few calls.
        is_holding_the_loop = self._turn.is_over() and self._last_task() is task
        self._last_task = weakref.ref(task)
        if is_holding_the_loop:
            await checkpoint()
            self._turn.reset()

    async def relieve(self, lane: Lane) -> None:
        """Pause a caller who has added to a crowded lane, if that lets the lane catch up."""
        is_failing = lane.health.outage is not None or lane.is_fatal
        if is_failing and not lane.is_writing:
            return
        if not (_is_alive(lane) or _lacks_a_worker(lane) or _waits_for_a_thread(lane)):
            return
        pauses = self._pauses.get(lane)
        if pauses is None:
            pauses = _Pauses()
            self._pauses[lane] = pauses
        # Waiting for our own thread or for a worker is sure to help, so it needs no credit.
        if not (pauses.has_credit(lane) or lane.is_writing or _lacks_a_worker(lane)):
            return
        task = loop_holder()
        if task is not None:
            await pauses.pause(lane, task)


def _is_alive(lane: Lane) -> bool:
    """Say whether the sink has shown that it answers, or has yet to have the chance."""
    return lane.last_delivery is not None or lane.health.state is SinkState.STARTING


def _lacks_a_worker(lane: Lane) -> bool:
    """Say whether a call could begin now, if only a worker had a turn of the loop."""
    has_slot = len(lane.taken) < lane.limit.calls and not lane.sink.threads.is_full
    return has_slot and lane.health.state is SinkState.UP and bool(lane.store.ready)


def _waits_for_a_thread(lane: Lane) -> bool:
    """Say whether work is going on in a thread, for which a caller must sleep and not only yield.

    After a yield, the loop takes the GIL back before the other thread has woken.
    """
    return lane.is_writing or ThreadPool.is_any_awaited()


def _other_threads_time() -> float:
    """Give the processor time that the process has used outside this thread."""
    return process_time() - thread_time()


class _FloodMeter:
    """Tells a flood of events from the ordinary traffic of many requests."""

    def __init__(self) -> None:
        self._turn = Turn(durations.CALLER_TURN)
        self._last_task_id = 0
        self._in_a_row = 0
        self._last_turn = 0
        self._in_this_turn = 0

    def count_event(self, task: object) -> None:
        self._turn.is_over()  # A `Turn` counts the loop's turns only while it is being asked.
        if id(task) != self._last_task_id:
            self._last_task_id = id(task)
            self._in_a_row = 0
        if self._turn.number != self._last_turn:
            self._last_turn = self._turn.number
            self._in_this_turn = 0
        self._in_a_row += 1
        self._in_this_turn += 1

    @property
    def is_from_one_task(self) -> bool:
        return self._in_a_row >= _FLOOD_FROM_ONE

    @property
    def is_from_all_tasks(self) -> bool:
        return self._in_this_turn >= _FLOOD_FROM_ALL


class _Pauses:
    """One lane's pauses. One caller leads each, and the others wait for it to end.

    Sleeping costs credit, and the processor time that is used meanwhile earns it. So pauses go on
    for a sink that is short of the processor, and soon end for one that is waiting for a server.
    """

    def __init__(self) -> None:
        #: The seconds that callers may still sleep, and when that last changed, by `time.time`.
        self._credit = durations.FIRST_CREDIT
        self._earned_at = time()
        #: The lane's count of delivered events, and the seconds of sleep since that last rose.
        self._delivered = 0
        self._slept_in_vain = 0.0
        #: While a caller leads a pause, when the others stop waiting for it.
        self._led_until: float | None = None
        self._ended = Signal()
        self._flood = _FloodMeter()

    def has_credit(self, lane: Lane) -> bool:
        """Say whether callers may sleep. A sink that delivers slowly earns another chance."""
        last_delivery = lane.last_delivery
        if self._credit <= 0 and last_delivery is not None and last_delivery > self._earned_at:
            earned = (last_delivery - self._earned_at) * _EARNED_BY_TIME
            self._credit += min(earned, durations.FIRST_CREDIT)
            self._earned_at = last_delivery
        return self._credit > 0

    async def pause(self, lane: Lane, task: object) -> None:
        self._flood.count_event(task)
        is_flood = self._flood.is_from_one_task or self._flood.is_from_all_tasks
        led_until, now = self._led_until, monotonic()
        if led_until is not None and now < led_until:
            await self._ended.wait_until(lambda: self._led_until is None, led_until - now)
        elif _lacks_a_worker(lane) or _waits_for_a_thread(lane) or (is_flood and _is_alive(lane)):
            self._led_until = now + durations.LONGEST_PAUSE
            try:
                await self._lead(lane, is_flood)
            finally:
                self._led_until = None
                self._ended.notify()

    async def _lead(self, lane: Lane, is_flood: bool) -> None:
        for step in range(_MOST_STEPS):
            if lane.store.fullness < _RELIEVED_FULLNESS:
                return
            if self._flood.is_from_all_tasks:  # The flood may have come after the leader's event.
                is_flood = True
            if lane.is_writing:  # The spool's thread is ours, and waits for no server.
                await anyio.sleep(durations.NAP)
            elif _lacks_a_worker(lane):
                if step < _YIELDING_STEPS:
                    await checkpoint()
                else:
                    await anyio.sleep(durations.NAP)
            elif self._credit > 0 and (is_flood or _waits_for_a_thread(lane)):
                await self._nap_on_credit(lane, is_flood)
            else:
                return

    async def _nap_on_credit(self, lane: Lane, is_flood: bool) -> None:
        # In a flood, the callers have the loop to themselves, so its work during a nap is the
        # sink's. Otherwise that work may be any task's, and only other threads' work counts.
        processor_time = process_time if is_flood else _other_threads_time
        began = monotonic()
        used_before = processor_time()
        await anyio.sleep(durations.NAP)
        slept = monotonic() - began
        cost = min(max(slept, durations.NAP), _MOST_NAP_OVERRUN * durations.NAP)

        if lane.delivered != self._delivered:
            self._delivered = lane.delivered
            self._slept_in_vain = 0.0
        self._slept_in_vain += cost
        credit = self._credit - cost
        if self._slept_in_vain < durations.LONGEST_FRUITLESS_SLEEP:
            credit += (processor_time() - used_before) * _EARNED_BY_WORK
        self._credit = max(min(credit, durations.MOST_CREDIT), -durations.NAP)
        self._earned_at = time()
