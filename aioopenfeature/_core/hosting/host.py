"""An instance's time on one event loop, and the tasks that it runs there."""

import signal
import threading
from collections.abc import Callable, Coroutine
from enum import IntEnum, auto
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Protocol

import anyio
from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.fork import abandon, is_interrupt
from aioopenfeature._concurrency.loop import Loop, TaskFunction, uncancel
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._core.hosting.background import is_background
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkState
from aioopenfeature._model.log import Throttle
from aioopenfeature._wire.failures import describe

#: asyncio holds its tasks weakly, and a host must outlive an instance that nobody holds.
_hosts: set["Host"] = set()


class Ending(IntEnum):
    """Why a host ends. A later one overrides an earlier one."""

    #: The loop ends, or hands the instance to another. The queues are kept.
    LOOP_END = auto()
    EXIT = auto()
    STOP = auto()


class Deadline(Struct, frozen=True):
    ending: Ending
    began: float
    #: When lanes that keep their events begin no more calls.
    call_by: float
    #: When lanes stop draining, when plugins must have closed, and when the host gives up.
    drain_by: float
    close_by: float
    end_by: float


class Owner(Protocol):
    """What a host needs of its instance."""

    lock: threading.RLock
    shutdown_timeout: float

    def reconcile(self) -> None: ...

    def end_host(self, host: "Host", timeout: float, ending: Ending) -> None: ...

    async def wind_down(self, host: "Host") -> None: ...


class Host:
    """The host's own task waits for a stop or for the loop's end, and then winds everything down.

    Its other tasks belong to no request, and outlast the cancellation that a loop sends to all
    tasks as it ends, so that there is still someone to drain the lanes.
    """

    def __init__(self, owner: Owner, loop: Loop) -> None:
        self.owner = owner
        self.loop = loop
        self.changed = Signal()
        #: None until the host is asked to end.
        self.deadline: Deadline | None = None
        self.over = threading.Event()
        #: The lanes whose workers are running.
        self.lanes: set[Lane] = set()
        #: Another loop that called while this one was ending, and so should own the instance next.
        self._next_owner: Loop | None = None
        #: The lanes that have been started again for events that came during the ending.
        self.restarted: set[Lane] = set()
        self._tasks: dict[object, tuple[str, object]] = {}
        self._scopes: set[anyio.CancelScope] = set()
        self._throttle = Throttle()
        loop.call(lambda: setattr(self, "_task", loop.spawn(self._main, "aioopenfeature host")))
        _hosts.add(self)

    @property
    def ending(self) -> Ending | None:
        return None if self.deadline is None else self.deadline.ending

    @property
    def next_owner(self) -> Loop | None:
        return self._next_owner if self.ending is Ending.LOOP_END else None

    def hand_over_to(self, loop: Loop) -> None:
        self._next_owner = loop
        self.changed.notify()

    async def wait_for_disk(self, lane: Lane) -> None:
        """Wait for a lane's store to save and close, unless the next owner is about to open it."""
        last = lane.last_number

        def is_done() -> bool:
            return bool(self.next_owner) or not lane.is_saving(last)

        await Signal.wait_for_any(
            (self.changed, lane.spool_changed), is_done, durations.DISK_TIMEOUT
        )

    def end(self, timeout: float, ending: Ending) -> None:
        """Begin to wind down, from any thread. A second call can bring the deadline forward."""
        now = monotonic()
        reserve = min(max(timeout / 10, durations.LEAST_RESERVE), durations.MOST_RESERVE)
        drain_by = now + max(timeout - reserve, timeout / 2)
        call_by = drain_by - min(durations.LAST_ANSWER, (drain_by - now) / 4)
        new = Deadline(ending, now, call_by, drain_by, drain_by + reserve * 0.8, drain_by + reserve)
        old = self.deadline or new
        earliest = min(old, new, key=lambda deadline: deadline.drain_by)
        self.deadline = replace(earliest, ending=max(old.ending, ending))
        self.changed.notify()

    def call_by(self, lane: Lane) -> float:
        """Say when a lane begins no more calls. Only a stop waits for a sink that is down."""
        deadline, health = self.deadline, lane.health
        if deadline is None:
            return inf
        if health.paused_until > deadline.drain_by:
            return -inf
        if self._is_giving_way:
            return min(deadline.call_by, deadline.began + durations.LAST_PROBE)
        if self.ending is not Ending.LOOP_END and lane.unsaved:
            return deadline.drain_by  # What is not sent now is lost.
        if self.ending is Ending.STOP or health.state is not SinkState.DOWN:
            return deadline.call_by
        if health.probe_at > monotonic():
            return -inf
        return min(deadline.call_by, deadline.began + health.last_probe_timeout)

    def drain_by(self, lane: Lane, calls_ended: float) -> float:
        """Say when to cut short a lane's last calls, whose events are then lost or sent twice."""
        if self.deadline is None or lane.health.outage is Outage.HANGS:
            return calls_ended
        if lane.health.state is SinkState.DOWN or (self._is_giving_way and lane.policy.repeatable):
            return min(self.deadline.drain_by, calls_ended + durations.LAST_ANSWER)
        return self.deadline.drain_by

    @property
    def _is_giving_way(self) -> bool:
        """Whether an application is waiting to start. Its loop can send the rest."""
        return self.next_owner is not None and is_background(self.loop)

    def spawn(self, function: TaskFunction, name: str, *, outlasts_run: bool = False) -> None:
        """Run `function` until it returns, starting it afresh if it is cancelled from outside."""
        key = object()
        self._tasks[key] = name, None

        async def run() -> None:
            try:
                await self._run_to_the_end(function)
            except (KeyboardInterrupt, SystemExit):  # It goes on to end the loop; we must stay.
                self.spawn(function, name, outlasts_run=outlasts_run)
                raise
            finally:
                del self._tasks[key]
                self.changed.notify()

        def start() -> None:
            if not self.over.is_set():
                task = self.loop.spawn(run, f"aioopenfeature {name}", outlasts_run=outlasts_run)
                self._tasks[key] = name, task

        self.loop.call(start)

    async def _run_to_the_end(self, function: Callable[[], Coroutine[Any, Any, None]]) -> None:
        pause: float | None = None
        while not self.over.is_set():
            try:
                with anyio.CancelScope(shield=True) as scope:
                    self._scopes.add(scope)
                    if pause is not None:
                        await anyio.sleep(pause)
                    await function()
                return
            except BaseException as error:
                if isinstance(error, GeneratorExit) or is_interrupt(error):
                    raise
                is_wrapped = isinstance(error, BaseExceptionGroup) and self.loop.backend == "trio"
                if is_wrapped and error.subgroup(KeyboardInterrupt):  # type: ignore[attr-defined]
                    # It landed in anyio's part of a helper. From here, trio passes it on.
                    signal.raise_signal(signal.SIGINT)
                uncancel()
                pause = 0
                if isinstance(error, Exception):
                    self._throttle.warn("bug", "A background task failed: %s", describe(error))
                    pause = durations.RESTART_DELAY
            finally:
                self._scopes.discard(scope)

    async def _main(self) -> None:
        try:
            await self.changed.wait_until(lambda: self.deadline or self.over.is_set())
        except anyio.get_cancelled_exc_class():
            uncancel()
            await self._run_to_the_end(self._let_others_finish)
            if self.deadline is None:
                self.owner.end_host(self, self.owner.shutdown_timeout, Ending.LOOP_END)
        try:
            await self._run_to_the_end(partial(self.owner.wind_down, self))
        finally:
            self.finish()

    async def _let_others_finish(self) -> None:
        """Tasks that were cancelled along with us may still track as they clean up."""
        others = self.loop.watch_cancelled_tasks("aioopenfeature", self.changed.notify)
        timeout = min(self.owner.shutdown_timeout, durations.CLEAN_UP_TIMEOUT)
        await self.changed.wait_until(lambda: self.deadline or not others, timeout)

    async def wait_until(
        self, check: Callable[[], object], deadline: Callable[[], float], *signals: Signal
    ) -> None:
        """Wait for `check`, or for a deadline that may be brought forward meanwhile."""
        while not check() and (due := deadline()) > monotonic():
            await Signal.wait_for_any(
                (self.changed, *signals), lambda: check() or deadline() < due, due - monotonic()
            )

    @property
    def task_names(self) -> list[str]:
        return sorted({name for name, _ in list(self._tasks.values())})

    async def wait_for_tasks(self, deadline: Callable[[], float]) -> None:
        await self.wait_until(lambda: not self._tasks, deadline)

    def finish(self) -> None:
        """Cancel the tasks that are left. If their loop has paused, they end when it runs again."""
        self.over.set()
        for scope in list(self._scopes):
            self.loop.call(scope.cancel)
        if self._tasks or not self.loop.is_current():
            abandon(self)
        _hosts.discard(self)
        self.changed.notify()

    def disown(self) -> None:
        """In a forked child: the loop and its tasks are the parent's."""
        self.over = threading.Event()
        self.over.set()
        abandon(self)
