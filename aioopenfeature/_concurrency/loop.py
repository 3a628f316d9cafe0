"""The one file that knows whether asyncio or trio is running.

anyio has no way to start a task outside a task group, or to call into a loop without waiting.
"""

import sys
import types
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import cache, partial
from time import monotonic
from typing import Any, Protocol, TypeVar

from aioopenfeature._concurrency.native import start_thread, thread_id

T = TypeVar("T")
TaskFunction = Callable[[], Coroutine[Any, Any, None]]


class LoopEvent(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


def running() -> Any:
    """Return what identifies this thread's running loop, or None.

    It imports neither library, and allows for one that another thread has only half imported.
    """
    trio = sys.modules.get("trio.lowlevel")
    if trio is not None and hasattr(trio, "in_trio_task") and trio.in_trio_task():
        return trio.current_trio_token()
    asyncio = sys.modules.get("asyncio.events")
    return asyncio._get_running_loop() if hasattr(asyncio, "_get_running_loop") else None  # type: ignore[union-attr]


def _is_asyncio(loop: object) -> bool:
    """Say whether what `running` gave is an asyncio loop, and not trio's token or None."""
    return hasattr(loop, "call_soon_threadsafe")


def current_task() -> object:
    """Return the task that is running, or None."""
    if (loop := running()) is None:
        return None
    library = "asyncio" if _is_asyncio(loop) else "trio.lowlevel"
    return sys.modules[library].current_task()


def task_finder() -> Callable[[], object]:
    """Give a quicker `current_task`, for this thread and loop only.

    Unless it is told the loop, asyncio makes a system call to find it.
    """
    loop = running()
    if _is_asyncio(loop):
        return partial(sys.modules["asyncio"].current_task, loop)
    return current_task


def defer_ctrl_c_in(function: Callable[..., object]) -> None:
    """Have trio keep Ctrl-C for the main task's next checkpoint while `function` is running.

    asyncio always does so. The mark is on the function's code, so calls cost no more.
    """
    if mark := getattr(sys.modules.get("trio.lowlevel"), "enable_ki_protection", None):
        mark(function)


def loop_holder() -> object:
    """Return what stands for the task that has the loop, or None if the caller is in no task."""
    task = current_task()
    if task is None or not _is_asyncio(running()):
        return task
    factory = running().get_task_factory()
    eager_factory = getattr(sys.modules["asyncio"], "eager_task_factory", None)  # From Python 3.12.
    # An eager task runs inside the one that made it, so there all tasks must count as one.
    is_eager = factory is not None and factory is eager_factory
    return factory if is_eager else task


def is_stray_cancellation(error: BaseException) -> bool:
    """Say whether `error` is a cancellation that nobody aimed at this task.

    asyncio raises one in whoever awaits a future that was cancelled.
    """
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return False
    is_aimed_at_us = _is_asyncio(running()) and asyncio.current_task().cancelling() > 0
    return not is_aimed_at_us


def uncancel() -> None:
    """After catching a cancellation that no cancel scope sent, have asyncio forget it."""
    if _is_asyncio(running()):
        task = sys.modules["asyncio"].current_task()
        while task.uncancel():
            pass


class Loop:
    """A handle, usable from any thread, on the loop that was running when it was made."""

    __slots__ = ("_is_asyncio", "_native", "_offset", "thread")

    def __init__(self) -> None:
        self._native = running()
        if self._native is None:
            raise RuntimeError("no asyncio or trio event loop is running in this thread")
        self._is_asyncio = _is_asyncio(self._native)
        self.thread = thread_id()
        #: How far `time.monotonic` is ahead of the loop's clock. `make_clock` measures it.
        self._offset: float | None = None

    @property
    def backend(self) -> str:
        """anyio's name for this kind of loop."""
        return "asyncio" if self._is_asyncio else "trio"

    @property
    def can_pause(self) -> bool:
        """Whether it can stop running, as between calls of `run_until_complete`, with no sign."""
        return self._is_asyncio

    def resume(self, function: TaskFunction) -> bool:
        """Run `function` on this loop, which has paused in this thread. False if it cannot be."""
        if not self._is_asyncio or self._native.is_closed():
            return False
        self._native.run_until_complete(function())
        return True

    def before_close(self, function: Callable[["Loop"], object]) -> None:
        """Have `function` called if the application closes this loop, while it can still be run.

        asyncio has no hook for this, so the loop's `close` is wrapped. A loop keeps one function.
        """
        if self._is_asyncio and not isinstance(self._native.close, _CloseWithNotice):
            with suppress(AttributeError):  # A loop that is written in C may have no `__dict__`.
                self._native.close = _CloseWithNotice(self._native, partial(function, self))

    def is_same_as(self, other: "Loop") -> bool:
        return self._native is other._native

    def is_current(self) -> bool:
        return running() is self._native

    @property
    def is_running(self) -> Callable[[], bool]:
        """A cheap test that fails between calls of `run_until_complete`, and after the last.

        trio cannot pause, and cannot end without cancelling its tasks, so there it never fails.
        """
        return self._native.is_running if self._is_asyncio else lambda: True

    def make_clock(self) -> Callable[[], float]:
        """Give the loop's clock, which a test may speed up, on the scale of `time.monotonic`.

        The first call must be on the loop.
        """
        clock = self._native.time if self._is_asyncio else sys.modules["trio"].current_time
        if self._offset is None:
            self._offset = monotonic() - clock()
        offset = self._offset
        return lambda: clock() + offset

    def make_event(self) -> LoopEvent:
        """Give the loop's own kind of event, which costs half of what anyio's does."""
        event: LoopEvent = sys.modules[self.backend].Event()
        return event

    def deadline(self, time: float) -> float:
        """Turn a time of the clock that `make_clock` gives into the deadline of a cancel scope."""
        return time - (self._offset or 0)

    def call_soon(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`, which must not raise. False if the loop has closed."""
        try:
            if not self._is_asyncio:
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
            not self._is_asyncio or sys.modules["asyncio"].current_task() is not None
        )

    def watch_cancelled_tasks(self, except_named: str, on_end: Callable[[], object]) -> set[Any]:
        """Give the tasks that are being cancelled, as a set that each leaves when it has ended.

        trio's have all ended before ours are cancelled.
        """
        tasks = sys.modules["asyncio"].all_tasks() if self._is_asyncio else ()
        left = {t for t in tasks if t.cancelling() and not t.get_name().startswith(except_named)}
        for task in left:
            task.add_done_callback(left.discard)
            task.add_done_callback(lambda _: on_end())
        return left

    def spawn(self, function: TaskFunction, name: str, *, outlasts_run: bool = False) -> object:
        """Start a task that has no parent and no context variables. Call it on the loop.

        The task always begins. It must let no other exception out than a cancellation, and the
        caller must hold the result for as long as it runs. It is cancelled when the loop ends,
        unless `outlasts_run`: then the loop's end waits for it, as trio's does for a shielded task.
        """
        if not self._is_asyncio:
            trio = sys.modules["trio.lowlevel"]
            return trio.spawn_system_task(function, name=name, context=Context())
        asyncio = sys.modules["asyncio"]

        async def begin() -> None:
            try:
                await _pause()
            except asyncio.CancelledError:  # Before the first step: pass it on to `function`.
                asyncio.current_task().cancel()
            await function()

        # A task that is cancelled before its first step would run none of its code. So that step,
        # which only goes as far as the pause, is taken here.
        coroutine = begin()
        coroutine.send(None)
        task_class = _lasting_task_class() if outlasts_run else asyncio.Task
        task = task_class(coroutine, loop=self._native, name=name, context=Context())
        task.add_done_callback(_retrieve_exception)
        return task


def _retrieve_exception(task: Any) -> None:
    """Keep asyncio from logging a Ctrl-C that has passed through a task and reached the program."""
    if not task.cancelled():
        task.exception()


class _CloseWithNotice:
    """Stands in for an asyncio loop's `close`."""

    def __init__(self, loop: Any, notice: Callable[[], object]) -> None:
        self._loop = loop
        self._close = loop.close
        self._notice = notice

    def __call__(self) -> None:
        try:
            if running() is None and not self._loop.is_running():
                with suppress(RuntimeError):  # One of the application's tasks has stopped the loop.
                    self._notice()
        finally:
            self._close()


@cache
def _lasting_task_class() -> Any:
    """Give a kind of task that the end of `asyncio.run` waits for, and cannot cancel."""
    import asyncio

    class LastingTask(asyncio.Task[None]):
        def cancel(self, msg: object = None) -> bool:
            # `asyncio.run` cancels every task between two runs of its loop. Nobody else does.
            return self.get_loop().is_running() and super().cancel(msg)

    return LastingTask


def run_in_this_thread(function: TaskFunction, backend: str) -> None:
    """Run a loop that goes on working while the interpreter exits."""
    import anyio

    async def main() -> None:
        if backend == "asyncio":
            running().set_default_executor(_ThreadForEachCall())
        await function()

    anyio.run(main, backend=backend)


class _ThreadForEachCall(ThreadPoolExecutor):
    """asyncio's own executor refuses work during an exit, and every look-up of a host needs it."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = Future[T]()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        start_thread(run, "aioopenfeature-executor")
        return future


@types.coroutine
def _pause() -> Generator[None, None, None]:
    """Suspend the coroutine that awaits this, once."""
    yield
