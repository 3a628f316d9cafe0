"""Waiting, on any loop, for something that any thread may bring about."""

from collections.abc import Callable, Sequence
from math import inf
from time import monotonic

import anyio

from aioopenfeature._concurrency.loop import Loop


def never() -> bool:
    return False


class Signal:
    """A condition variable that belongs to no loop."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: dict[anyio.Event, Loop] = {}

    def notify(self) -> None:
        """Have every waiter look again."""
        if not self._waiters:
            return
        for event, loop in self._waiters.copy().items():
            # In this order, a waiter is not lost if a signal handler raises between the two.
            loop.call(event.set)
            self._waiters.pop(event, None)

    async def wait_until(self, check: Callable[[], object], timeout: float = inf) -> bool:
        """Wait until `check()` is true, and say whether it is. No checkpoint if it already is."""
        return bool(check()) or await Signal.wait_for_any((self,), check, timeout)

    @staticmethod
    async def wait_for_any(
        signals: Sequence["Signal"], check: Callable[[], object], timeout: float = inf
    ) -> bool:
        """Do as `wait_until` does, where any of these signals may bring the change."""
        if timeout < inf:
            with anyio.move_on_after(timeout):
                return await Signal.wait_for_any(signals, check)
            return bool(check())
        loop = Loop()
        while True:
            event = anyio.Event()
            for signal in signals:
                signal._waiters[event] = loop
            try:
                if check():
                    return True
                await event.wait()
            finally:
                for signal in signals:
                    signal._waiters.pop(event, None)


class Turn:
    """Tells code that never has to wait when it has held the loop for long enough."""

    __slots__ = ("_allowed", "_ends", "number")

    def __init__(self, allowed: float) -> None:
        #: Changes when the loop turns after `is_over` was asked.
        self.number = 0
        self._allowed = allowed
        self._ends = 0.0

    def is_over(self) -> bool:
        """True once the loop has not turned for the allowed time since this was first asked."""
        if self._ends:
            return monotonic() > self._ends
        self._ends = monotonic() + self._allowed
        Loop().call_soon(self.reset)
        return False

    def reset(self) -> None:
        self.number += 1
        self._ends = 0.0
