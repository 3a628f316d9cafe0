"""Threads of our own for blocking work."""

import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, ParamSpec, TypeVar

import anyio

from aioopenfeature._concurrency import green, native
from aioopenfeature._concurrency.durations import IDLE_THREAD
from aioopenfeature._concurrency.fork import after_fork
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


class PluginThread:
    """Under gevent, the one real thread in which a plugin's blocking calls run, as greenlets.

    A gevent socket works only in the thread that made it, and so does a greenlet that a vendor's
    library starts to poll for flags. So the thread lasts as long as the plugin does. Without gevent
    this is never used.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = native.Lock()
        self._spawn: green.Spawn | None = None

    def try_to_start(self, function: Callable[[], object], name: str) -> bool:
        """Call `function` in a new greenlet. False if an exit allows no thread for it."""
        with self._lock:
            if self._spawn is None:
                started: native.SimpleQueue[green.Spawn] = native.SimpleQueue()
                is_gone = native.Doorbell()
                if not native.try_to_start_thread(partial(_serve, started, is_gone), name):
                    return False
                self._spawn = started.get()
                weakref.finalize(self, is_gone.ring).atexit = False
            self._spawn(function)
        return True


def _serve(started: "native.SimpleQueue[green.Spawn]", is_gone: native.Doorbell) -> None:
    """Be a plugin's thread. Its other greenlets run while this one waits."""
    started.put(green.spawner())
    while not is_gone.wait(None):
        pass


class ThreadPool:
    """Up to `size` daemon threads, started as needed. With one, jobs run in order.

    A job that hangs costs this pool a thread. It costs the application's pool none, and does not
    keep the process from exiting. A pool works on any loop and after a fork, and needs no closing.
    Pools whose jobs may use Python's sockets are given their plugin's `under_gevent`.
    """

    def __init__(self, name: str, size: int = 1, under_gevent: PluginThread | None = None) -> None:
        self._name = f"aioopenfeature-{name}"
        self._size = size
        self._under_gevent = under_gevent
        #: Called in the thread when a job ends that its caller had given up on.
        self.on_free: Callable[[], object] = lambda: None
        self._forget_threads()
        _pools.add(self)

    def _forget_threads(self) -> None:
        self._lock = native.Lock()
        self._jobs: deque[_Job[Any]] = deque()
        #: What wakes each thread that is waiting for a job.
        self._idle: list[native.Doorbell] = []
        self._threads = 0
        self._busy = 0

    def reset_after_fork(self) -> None:
        self._forget_threads()
        if self._under_gevent is not None:
            self._under_gevent.reset()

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
        if not self._hand_to_a_thread(job):  # The process is exiting, and allows no thread.
            job.run()
            job.report()
        _awaited.add(job)
        try:
            await job.done.wait()
        except BaseException:
            with self._lock:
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

    def _hand_to_a_thread(self, job: _Job[Any]) -> bool:
        with self._lock:
            wanted = min(self._size, self._busy + len(self._jobs) + 1)
            if self._threads < wanted and self._try_to_start_thread():
                self._threads += 1
            if not self._threads:
                return False
            self._jobs.append(job)
            if self._idle:
                self._idle.pop().ring()
        return True

    def _try_to_start_thread(self) -> bool:
        if plugin_thread := self._plugin_thread():
            return plugin_thread.try_to_start(self._work_as_greenlet, self._name)
        return native.try_to_start_thread(self._work_as_thread, self._name)

    def _plugin_thread(self) -> PluginThread | None:
        """Give the thread whose greenlets must run the jobs, if there is such a thread."""
        return self._under_gevent if green.is_gevent_in_use() else None

    def _work_as_thread(self) -> None:
        while job := self._next_job():
            # If gevent has patched Python since this thread began, a greenlet takes its place.
            plugin_thread = self._plugin_thread()
            if plugin_thread and plugin_thread.try_to_start(
                partial(self._work_as_greenlet, job), self._name
            ):
                return
            self._do(job)
            del job  # An idle thread must not keep the last batch alive.

    def _work_as_greenlet(self, first_job: _Job[Any] | None = None) -> None:
        if first_job is not None:
            self._do(first_job)
        while job := self._next_job():
            self._do(job)
            del job

    def _do(self, job: _Job[Any]) -> None:
        job.run()
        with self._lock:
            self._busy -= 1
        job.report()
        if job not in _awaited:
            self.on_free()

    def _next_job(self) -> _Job[Any] | None:
        """Wait for a job. None tells a thread that has been idle for long to end."""
        has_timed_out = False
        while True:
            with self._lock:
                if self._jobs:
                    self._busy += 1
                    return self._jobs.popleft()
                if has_timed_out:
                    self._threads -= 1
                    return None
                doorbell = native.Doorbell()
                self._idle.append(doorbell)
            has_timed_out = not doorbell.wait(IDLE_THREAD)
            if has_timed_out:
                with self._lock:
                    if doorbell in self._idle:
                        self._idle.remove(doorbell)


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


def _reset_pools() -> None:
    _awaited.clear()
    for pool in _pools:
        pool.reset_after_fork()


after_fork(_reset_pools)
