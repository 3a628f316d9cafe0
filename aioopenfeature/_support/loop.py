"""The one file that knows whether asyncio or trio is running.

anyio has no way to start a task outside a task group, or to call into a loop without waiting.
"""

import sys
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

TaskFunction = Callable[[], Coroutine[Any, Any, None]]


def running() -> Any:
    """Return what identifies this thread's running loop, or None."""
    trio = sys.modules.get("trio.lowlevel")
    if trio is not None and hasattr(trio, "in_trio_task") and trio.in_trio_task():
        return trio.current_trio_token()
    asyncio = sys.modules.get("asyncio.events")
    return asyncio._get_running_loop() if hasattr(asyncio, "_get_running_loop") else None  # type: ignore[union-attr]


def loop_holder() -> object:
    """Return what stands for the task that has the loop, or None if the caller is in no task."""
    if running() is None:
        return None
    if not Loop().is_asyncio:
        return sys.modules["trio.lowlevel"].current_task()
    asyncio = sys.modules["asyncio"]
    task, factory = asyncio.current_task(), running().get_task_factory()
    # An eager task runs inside the one that made it, so there all tasks must count as one.
    is_eager = factory is not None and factory is getattr(asyncio, "eager_task_factory", None)
    return factory if task and is_eager else task


def is_stray_cancellation(error: BaseException) -> bool:
    """Say whether `error` is a cancellation that nobody aimed at this task.

    asyncio raises one in whoever awaits a future that was cancelled.
    """
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return False
    return not (Loop().is_asyncio and asyncio.current_task().cancelling())


def uncancel() -> None:
    """After catching a cancellation that no cancel scope sent, have asyncio forget it."""
    if Loop().is_asyncio:
        task = sys.modules["asyncio"].current_task()
        while task.uncancel():
            pass


class Loop:
    """A handle, usable from any thread, on the loop that was running when it was made."""

    __slots__ = ("_native", "is_asyncio", "thread")

    def __init__(self) -> None:
        self._native = running()
        if self._native is None:
            raise RuntimeError("no asyncio or trio event loop is running in this thread")
        self.is_asyncio = hasattr(self._native, "call_soon_threadsafe")
        self.thread = threading.get_ident()

    def is_current(self) -> bool:
        return running() is self._native

    @property
    def is_running(self) -> Callable[[], bool]:
        """A cheap test that fails between calls of `run_until_complete`, and after the last.

        trio cannot pause, and cannot end without cancelling its tasks, so there it never fails.
        """
        return self._native.is_running if self.is_asyncio else lambda: True

    @property
    def clock(self) -> Callable[[], float]:
        """`anyio.current_time`, without the search for the loop at each call."""
        clock = self._native.time if self.is_asyncio else sys.modules["trio"].current_time
        return clock  # type: ignore[no-any-return]

    def call_soon(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`, which must not raise. False if the loop has closed."""
        try:
            if not self.is_asyncio:
                self._native.run_sync_soon(function)
            elif self._is_in_task():
                self._native.call_soon(function, context=Context())
            else:
                self._native.call_soon_threadsafe(function, context=Context())
        except RuntimeError:
            return False
        return True

    def call(self, function: Callable[[], object]) -> None:
        """Call `function` on the loop: now if we are on it, or else soon."""
        if self._is_in_task():
            function()
        else:
            self.call_soon(function)

    def _is_in_task(self) -> bool:
        # A signal handler is on the loop's thread too, but the loop is asleep and must be woken.
        return running() is self._native and (
            not self.is_asyncio or sys.modules["asyncio"].current_task() is not None
        )

    def cancelled_tasks(self, except_named: str) -> list[Any]:
        """The asyncio tasks that are being cancelled. trio's have all ended before ours are."""
        tasks = sys.modules["asyncio"].all_tasks() if self.is_asyncio else ()
        return [t for t in tasks if t.cancelling() and not t.get_name().startswith(except_named)]

    def spawn(self, function: TaskFunction, name: str) -> object:
        """Start a task that has no parent and no context variables. Call it on the loop.

        The task is cancelled when the loop ends, but it always begins. It must let no other
        exception out, and the caller must hold the result for as long as it runs.
        """
        if not self.is_asyncio:
            trio = sys.modules["trio.lowlevel"]
            return trio.spawn_system_task(function, name=name, context=Context())
        asyncio = sys.modules["asyncio"]

        async def begin() -> None:
            try:
                await _pause()
            except asyncio.CancelledError:  # Before the first step: pass it on to `function`.
                asyncio.current_task().cancel()
            await function()

        coroutine = begin()
        coroutine.send(None)
        task = asyncio.Task(coroutine, loop=self._native, name=name, context=Context())
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield
