"""Threads of our own for blocking work."""

import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, ParamSpec, TypeVar

import anyio

from aioopenfeature._concurrency.durations import IDLE_THREAD
from aioopenfeature._concurrency.fork import after_fork, is_refused_at_exit
from aioopenfeature._concurrency.loop import Loop

P = ParamSpec("P")
T = TypeVar("T")


class _Job(Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._context = copy_context()
        self._loop = Loop()
        self.done = anyio.Event()
        self.result: T
        self.error: BaseException | None = None

    def run(self) -> None:
        try:
            self.result = self._context.run(self._function)
        except BaseException as error:
            self.error = error

    def report(self) -> None:
        self._loop.call_soon(self.done.set)


class ThreadPool:
    """Up to `size` daemon threads, started as needed. With one, jobs run in order.

    A job that hangs costs this pool a thread. It costs the application's pool none, and does not
    keep the process from exiting. A pool works on any loop and after a fork, and needs no closing.
    """

    def __init__(self, name: str, size: int = 1) -> None:
        self._name = f"aioopenfeature-{name}"
        self._size = size
        #: Called in the thread when a job ends that its caller had given up on.
        self.on_free: Callable[[], object] = lambda: None
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._jobs: deque[_Job[Any]] = deque()
        self._threads = 0
        self._busy = 0

    @property
    def is_full(self) -> bool:
        """Whether a new job would have to wait for a thread."""
        return len(self._jobs) + self._busy >= self._size

    @staticmethod
    def is_any_awaited() -> bool:
        """Say whether any task is waiting for a job, in any pool."""
        return bool(_awaited)

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `function` in a thread, with the caller's context variables.

        Cancellation returns at once. A job that has begun runs on, and its outcome is discarded;
        one that has not begun never does.
        """
        job = _Job(partial(function, *args, **kwargs))
        with self._changed:
            try:
                if self._threads < min(self._size, self._busy + len(self._jobs) + 1):
                    threading.Thread(target=self._work, name=self._name, daemon=True).start()
                    self._threads += 1
            except RuntimeError as error:
                if not is_refused_at_exit(error):
                    raise
            if has_thread := self._threads:
                self._jobs.append(job)
                self._changed.notify()
        if not has_thread:
            job.run()
            job.report()
        _awaited.add(job)
        try:
            await job.done.wait()
        except BaseException:
            with self._changed:
                if job in self._jobs:
                    self._jobs.remove(job)
            raise
        finally:
            _awaited.discard(job)
        if job.error is None:
            return job.result
        if isinstance(job.error, Exception) and not isinstance(job.error, StopIteration):
            raise job.error
        raise RuntimeError(f"a thread raised {type(job.error).__name__}") from job.error

    def _work(self) -> None:
        while job := self._next_job():
            job.run()
            with self._changed:
                self._busy -= 1
            job.report()
            if job not in _awaited:
                self.on_free()
            del job  # An idle thread must not keep the last batch alive.

    def _next_job(self) -> _Job[Any] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._jobs, IDLE_THREAD):
                self._threads -= 1
                return None
            self._busy += 1
            return self._jobs.popleft()


def awaitable(function: Callable[..., Any], pool: ThreadPool) -> Callable[..., Awaitable[Any]]:
    """Return an `async def` as it is, and have a plain `def` run in `pool`."""
    if iscoroutinefunction(function):
        return function

    async def call(*args: object, **kwargs: object) -> Any:
        result = await pool.run(function, *args, **kwargs)
        # A plain decorator can hide an `async def`.
        return await result if isawaitable(result) else result

    return call


_pools: weakref.WeakSet[ThreadPool] = weakref.WeakSet()
_awaited: set[_Job[Any]] = set()


def _forget_threads() -> None:
    _awaited.clear()
    for pool in _pools:
        pool._reset()


after_fork(_forget_threads)
