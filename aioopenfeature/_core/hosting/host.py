"""An instance's time on one event loop."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Protocol

import anyio

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.fork import abandon, after_fork
from aioopenfeature._concurrency.loop import Loop, uncancel
from aioopenfeature._concurrency.native import RLock
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._core.hosting.background import is_background
from aioopenfeature._core.hosting.ending import Deadline, Ending
from aioopenfeature._core.hosting.tasks import TASK_PREFIX, Tasks
from aioopenfeature._delivery.lane import Lane

#: The hosts that still have a task. asyncio holds its tasks weakly, and a host must go on
#: delivering for an instance that nobody holds any more.
_hosts: set["Host"] = set()


class HostedRuntime(Protocol):
    """What a host, and the tasks on it, need of their instance. `Runtime` describes each."""

    lock: RLock
    shutdown_timeout: float
    evaluation_timeout: float | None

    @property
    def is_sending(self) -> bool: ...

    def reconcile(self) -> None: ...

    def end_host(self, host: "Host", timeout: float, ending: Ending) -> None: ...

    def leave_dead_loop(self) -> None: ...

    async def wind_down(self, host: "Host") -> None: ...


class Host:
    """Holds an instance's tasks on one loop, and the deadline by which they must end.

    The host's own task waits for a stop or for the loop's end, and then has the instance wind down.
    """

    def __init__(self, runtime: HostedRuntime, loop: Loop) -> None:
        self.runtime = runtime
        self.loop = loop
        self.tasks = Tasks(loop, on_end=self._forget_if_done)
        #: Notified when the deadline or the next owner changes, a lane halts, or a task ends.
        self.changed = self.tasks.changed
        #: None until the host is asked to end.
        self.deadline: Deadline | None = None
        #: The lanes that have been started again, for events that came during the ending.
        self.drained_again: set[Lane] = set()
        self._next_owner: Loop | None = None
        self._own_task: object = None
        self._has_own_task_ended = False
        loop.call(self._start_own_task)
        _hosts.add(self)
        if not is_background(loop):
            loop.before_close(_end_tasks_before_close)

    @property
    def ending(self) -> Ending | None:
        return None if self.deadline is None else self.deadline.ending

    @property
    def is_over(self) -> bool:
        """Whether the instance has left this loop. Tasks that are still here must do nothing."""
        return self.tasks.over.is_set()

    @property
    def next_owner(self) -> Loop | None:
        """Another loop that called while this one was ending, and will own the instance next."""
        if self.ending is not None and self.ending.keeps_queues:
            return self._next_owner
        return None

    @property
    def is_giving_way(self) -> bool:
        """Whether this is the background loop, and the application's is waiting to take over."""
        return self.next_owner is not None and is_background(self.loop)

    def hand_over_to(self, loop: Loop) -> None:
        self._next_owner = loop
        self.changed.notify()

    def end(self, timeout: float, ending: Ending) -> None:
        """Begin to wind down, from any thread. A second call can bring the deadline forward."""
        new = Deadline.after(timeout, ending, monotonic())
        self.deadline = new if self.deadline is None else self.deadline.combined_with(new)
        self.changed.notify()

    # Waiting on this loop.

    async def wait_until(
        self, check: Callable[[], object], deadline: Callable[[], float], *signals: Signal
    ) -> None:
        """Wait for `check`, or for a deadline that may be brought forward meanwhile."""

        def has_news(due: float) -> object:
            return check() or deadline() < due

        while not check():
            due = deadline()
            if due <= monotonic():
                return
            await Signal.wait_for_any(
                (self.changed, *signals), partial(has_news, due), due - monotonic()
            )

    async def wait_for_tasks(self, deadline: Callable[[], float]) -> None:
        await self.wait_until(lambda: self.tasks.is_empty, deadline)

    async def wait_for_disk(self, lane: Lane, timeout: float) -> None:
        """Wait for a lane's spool to save and close, unless the next owner is about to open it."""
        through = lane.last_number
        await Signal.wait_for_any(
            (self.changed, lane.spool_changed),
            lambda: self.next_owner is not None or not lane.is_saving(through),
            timeout,
        )

    # Its own task.

    def _start_own_task(self) -> None:
        self._own_task = self.loop.spawn(self._run, f"{TASK_PREFIX} host")

    async def _run(self) -> None:
        try:
            await self._wait_for_ending()
            await self.tasks.run_to_the_end(partial(self.runtime.wind_down, self))
        finally:
            self._has_own_task_ended = True
            self.finish()

    async def _wait_for_ending(self) -> None:
        try:
            await self.changed.wait_until(lambda: self.deadline is not None or self.is_over)
        except anyio.get_cancelled_exc_class():  # This is how we learn that the loop is ending.
            uncancel()
            await self.tasks.run_to_the_end(self._let_others_finish)
            if self.deadline is None:
                self.runtime.end_host(self, self.runtime.shutdown_timeout, Ending.LOOP_END)

    async def _let_others_finish(self) -> None:
        """Wait for the application's cancelled tasks, which may still track as they clean up."""
        others = self.loop.watch_cancelled_tasks(TASK_PREFIX, self.changed.notify)
        timeout = min(self.runtime.shutdown_timeout, durations.CLEAN_UP_TIMEOUT)
        await self.changed.wait_until(lambda: self.deadline is not None or not others, timeout)

    # Its end.

    def finish(self) -> None:
        """Cancel the tasks that are left. If their loop has paused, they end when it resumes."""
        self.tasks.cancel()
        self._forget_if_done()

    def _forget_if_done(self) -> None:
        if self._has_own_task_ended and self.tasks.is_empty:
            _hosts.discard(self)

    def finish_before_close(self) -> None:
        """Leave a paused loop that is about to be closed, and run it until our tasks have ended."""
        if self._has_own_task_ended:
            return

        async def wait_for_cancelled_tasks() -> None:
            await self.changed.wait_until(lambda: self not in _hosts, durations.HASTY_STOP)

        self.runtime.leave_dead_loop()
        self.loop.resume(wait_for_cancelled_tasks)

    def block_until_over(self, spare: float) -> None:
        """From another thread, wait for an ending, and for this long past its deadline."""
        end_by = inf if self.deadline is None else self.deadline.end_by
        self.tasks.over.wait(end_by + spare - monotonic())


def count_running_hosts() -> int:
    return sum(1 for host in _hosts.copy() if not host.is_over)


def _end_tasks_before_close(loop: Loop) -> None:
    """`run_until_complete` and `close` cancel no task, and one that never ends is never freed."""
    for host in _hosts.copy():
        if host.loop.is_same_as(loop):
            host.finish_before_close()


def _leave_parents_hosts() -> None:
    for host in _hosts:
        host.tasks.disown()
        abandon(host)
    _hosts.clear()


after_fork(_leave_parents_hosts)
