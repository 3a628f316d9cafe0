"""An instance's time on one event loop, and the tasks that it runs there."""

from collections.abc import Callable, Coroutine
from functools import partial
from math import inf
from time import monotonic
from typing import Any

import anyio

from aioopenfeature._model.log import Throttle
from aioopenfeature._support.failures import describe
from aioopenfeature._support.loop import Loop, TaskFunction, uncancel
from aioopenfeature._support.process import abandon, is_interrupt
from aioopenfeature._support.signal import Signal

#: How long the loop's end waits for the application's other tasks before draining.
_CLEAN_UP_PATIENCE = 2.0
#: asyncio holds its tasks weakly, and a host must outlive an instance that nobody holds.
_hosts: set["Host"] = set()


class Host:
    """The host task waits for a stop or for the loop's end, and then winds everything down.

    Every other task is a *kept* one: it belongs to no request, and outlasts the cancellation that a
    loop sends to all tasks as it ends, so that there is still someone to drain the lanes.
    """

    def __init__(
        self, wind_down: Callable[["Host"], Coroutine[Any, Any, None]], patience: float
    ) -> None:
        self.loop = Loop()
        self.changed = Signal()
        #: Seconds allowed for winding down at the loop's end.
        self.patience = patience
        #: When lanes stop draining, when plugins must have closed, and when the host gives up.
        self.drain_by = self.close_by = self.end_by = inf
        self.is_ending = False
        #: False if it is ending because the loop is, in which case the queues outlive it.
        self.is_stopping = False
        self.is_over = False
        self._wind_down = wind_down
        self._tasks: dict[object, tuple[str, object]] = {}
        self._scopes: set[anyio.CancelScope] = set()
        self._throttle = Throttle()
        self._task = self.loop.spawn(self._main, "aioopenfeature host")
        _hosts.add(self)

    def end(self, timeout: float, *, stopping: bool) -> None:
        """Begin to wind down, from any thread."""
        self.is_stopping |= stopping
        reserve = min(max(timeout / 10, 0.05), 1.0)
        drain_by = monotonic() + max(timeout - reserve, timeout / 2)
        if drain_by < self.drain_by:
            self.drain_by = drain_by
            self.close_by = min(self.close_by, drain_by + reserve * 0.8)
            self.end_by = min(self.end_by, drain_by + reserve)
        self.is_ending = True
        self.changed.notify()

    def keep(self, function: TaskFunction, name: str) -> None:
        """Run `function` until it returns, starting it afresh if it is cancelled from outside."""
        key = object()
        self._tasks[key] = name, None

        async def run() -> None:
            try:
                await self._persevere(function)
            except (KeyboardInterrupt, SystemExit):  # It goes on to end the loop; we must stay.
                self.keep(function, name)
                raise
            finally:
                self._tasks.pop(key, None)
                self.changed.notify()

        def spawn() -> None:
            if not self.is_over:
                self._tasks[key] = name, self.loop.spawn(run, f"aioopenfeature {name}")

        self.loop.call(spawn)

    async def _persevere(self, function: TaskFunction) -> None:
        pause = 0.0
        while not self.is_over:
            try:
                with anyio.CancelScope(shield=True) as scope:
                    self._scopes.add(scope)
                    if pause:
                        await anyio.sleep(pause)
                    await function()
                return
            except BaseException as error:
                if isinstance(error, GeneratorExit) or is_interrupt(error):
                    raise
                uncancel()
                if isinstance(error, Exception):
                    self._throttle.warn("bug", "A background task failed: %s", describe(error))
                    pause = 0.25
            finally:
                self._scopes.discard(scope)

    async def _main(self) -> None:
        try:
            await self.changed.wait_until(lambda: self.is_ending)
        except anyio.get_cancelled_exc_class():
            uncancel()
            await self._persevere(self._let_others_finish)
            if not self.is_ending:
                self.end(self.patience, stopping=False)
        try:
            await self._persevere(partial(self._wind_down, self))
        finally:
            self._finish()

    async def _let_others_finish(self) -> None:
        """Tasks that were cancelled along with us may still track as they clean up."""
        others = self.loop.cancelled_tasks(except_named="aioopenfeature")
        with anyio.move_on_after(min(self.patience, _CLEAN_UP_PATIENCE)):
            while not (self.is_ending or all(task.done() for task in others)):
                await self.changed.wait_until(lambda: self.is_ending, 0.001)

    async def wait_until(self, check: Callable[[], object], deadline: Callable[[], float]) -> None:
        """Wait for `check`, or for a deadline that a second stop may bring forward."""
        while not check() and (due := deadline()) > monotonic():
            await self.changed.wait_until(lambda: check() or deadline() < due, due - monotonic())

    async def wait_for_tasks(self, deadline: Callable[[], float]) -> list[str]:
        """Wait for the kept tasks to return, and name those that have not."""
        await self.wait_until(lambda: not self._tasks, deadline)
        return sorted({name for name, _ in list(self._tasks.values())})

    def _finish(self) -> None:
        self.is_over = True
        for scope in list(self._scopes):
            self.loop.call(scope.cancel)
        if self._tasks:
            abandon(self)
        _hosts.discard(self)
        self.changed.notify()

    def abandon(self, *, touch_loop: bool) -> None:
        """Give up on a loop that no longer runs. If it runs again, our tasks just return."""
        abandon(self)
        self.is_over = self.is_ending = True
        if touch_loop:
            self._finish()
