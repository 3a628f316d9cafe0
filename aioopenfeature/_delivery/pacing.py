"""Slowing callers that would hold the loop, or flood a sink that is working."""

import weakref
from collections.abc import Callable, Iterable
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._support.loop import loop_holder
from aioopenfeature._support.signal import Turn

#: The most calls between two looks at what the callers are doing.
_STRIDE = 64
_TURN = 0.001
#: However many tasks are flooding a lane, none waits longer than this.
_LONGEST_PAUSE = 0.1
#: More turns of the loop than it takes to wake a lane's worker.
_WAKING_TURNS = 8


class _Brake:
    """Holds a half-full lane's intake to one stride a millisecond, from all tasks together.

    Unless the queue is tiny, that is far more than requests bring, so only a flood meets it.
    """

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.stride = max(1, min(_STRIDE, lane.settings.queue_size // 4))
        self._counted = lane.last_number
        #: When the events so far would have arrived, at that rate.
        self._due = 0.0

    def pause(self, now: float, *, is_tight: bool) -> float:
        """Return how long the caller should wait for this lane's sake."""
        lane = self.lane
        # Awaited calls brought at most a stride; the rest is not this caller's to make up for.
        added, self._counted = min(lane.last_number - self._counted, self.stride), lane.last_number
        due, self._due = self._due + added * _TURN / self.stride, now
        if not lane.is_falling_behind():
            return 0
        if added and due > now and 2 * lane.backlog >= lane.settings.queue_size:
            self._due = min(due, now + _LONGEST_PAUSE)
            return max(self._due - now, _TURN)
        return _TURN if is_tight else 0


class Pacer:
    """Each awaited call counts `calls_left` down, and awaits `pace` when it runs out."""

    def __init__(self) -> None:
        self._turn = Turn(_TURN)
        self._last_task: Callable[[], object] = lambda: None
        self.set_lanes(())

    def set_lanes(self, lanes: Iterable[Lane]) -> None:
        self._brakes = [_Brake(lane) for lane in lanes]
        self._stride = min((brake.stride for brake in self._brakes), default=_STRIDE)
        self.calls_left = self._stride

    async def pace(self) -> None:
        """Give the loop a turn if a tight loop is holding it; otherwise return at once.

        Yielding is not enough for a sink that works in a thread, because the loop takes the GIL
        back before the thread wakes. So callers that are outrunning a working sink pause.
        """
        self.calls_left = self._stride
        if (task := loop_holder()) is None:  # Whatever drives this call could not resume it.
            return
        # A long turn of the loop may be many requests, each of which makes only a few calls.
        is_tight = self._turn.is_over() and self._last_task() is task
        self._last_task = weakref.ref(task)
        now, pause = monotonic(), 0.0
        for brake in self._brakes:
            pause = max(pause, brake.pause(now, is_tight=is_tight))
        if pause or is_tight:
            await (anyio.sleep(pause) if pause else checkpoint())
            self._turn.reset()
        for _ in range(_WAKING_TURNS):  # On a busy loop, a pause is only one or two.
            if not any(brake.lane.lacks_only_a_worker(self._stride) for brake in self._brakes):
                break
            await checkpoint()
