"""One plugin's life on a loop: open it with retries, let it work, and close it."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from aioopenfeature._concurrency.durations import (
    BUSY_OPENING,
    CLOSING_DELAY,
    LAST_MOMENT,
    URGENT_BACKOFF,
)
from aioopenfeature._concurrency.native import thread_id
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.tasks import Helpers
from aioopenfeature._concurrency.threads import PluginThread
from aioopenfeature._contracts.faults import PluginFault
from aioopenfeature._core.hosting import ending as rules
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.runners.lane_task import LaneTask, is_due_to_start
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._wire.failures import backoff, confirm_failure, describe, is_failure, jitter


class PluginState(Enum):
    CLOSED = auto()
    OPENING = auto()
    #: A try at opening has failed, and it is waiting for the next.
    RETRYING = auto()
    OPEN = auto()
    #: It will not be opened again, unless it says itself that it has recovered.
    FAILED = auto()
    CLOSING = auto()
    #: It can start only once, so a loop's end has left it open.
    SUSPENDED = auto()


CLOSED, OPENING, RETRYING, OPEN, FAILED, CLOSING, SUSPENDED = PluginState
_MOVES = {
    CLOSED: (OPENING, CLOSING),
    OPENING: (RETRYING, OPEN, FAILED, CLOSING),
    RETRYING: (OPENING, CLOSING),
    OPEN: (SUSPENDED, CLOSING),
    FAILED: (OPENING, CLOSING),
    CLOSING: (CLOSED,),
    SUSPENDED: (OPEN, CLOSING),
}


class PluginRunner:
    """One plugin, however often it is bound. Subclasses say how to open and close it.

    It has one task for the plugin's life, and a `LaneTask` for each lane that sends to it. If the
    loop's end cancels the plugin's task, that task begins again and resumes from `state`.
    """

    def __init__(self, label: str) -> None:
        self.label = label
        self.state = CLOSED
        #: Why the last try at opening failed, if it did.
        self.open_error: BaseException | None = None
        #: Notified when the state, the lanes or the plugin's status change.
        self.changed = Signal()
        #: Whether any call is routed to the plugin. The registry writes this.
        self.is_bound = False
        #: One for each name that it is bound under, oldest first. The registry writes this too.
        self.lanes: list[Lane] = []
        #: Where the plugin's task is, while it has one.
        self._host: Host | None = None
        self._started_at = 0.0
        self._lane_tasks: dict[Lane, LaneTask] = {}
        #: While it is closing, whether its opening had succeeded.
        self._was_open = False
        self._under_gevent = PluginThread()
        self._throttle = Throttle()

    def _move(self, state: PluginState) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self.refresh()

    def refresh(self) -> None:
        """Tell the lanes whether they can send, and everybody else that something has changed.

        A lane that replaces another of its name waits until that has drained. So events keep their
        order, and the sink gets no more calls at once than its limit.
        """
        older_names = set[str]()
        for lane in self.lanes:
            with lane.lock:  # Another thread must not overwrite newer facts with older ones.
                is_open = self._can_send() and lane.name not in older_names
                lane.note_plugin_state(is_open=is_open, is_fatal=self._is_fatal())
            older_names.add(lane.name)
        self.changed.notify()

    @property
    def is_idle(self) -> bool:
        """Whether it is closed, and has no task."""
        return self._host is None and not self._lane_tasks and self.state is CLOSED

    @property
    def needs_a_loop(self) -> bool:
        """Whether there is anything to deliver or to close."""
        if self.state is SUSPENDED:
            return True
        return any(lane.pending or lane.is_spool_open for lane in self.lanes)

    @property
    def is_sending(self) -> bool:
        """Whether any of its lanes has workers running."""
        return any(task.is_sending for task in list(self._lane_tasks.values()))

    def is_settled(self) -> bool:
        """Say whether it has had its first try at opening."""
        has_failed = self.open_error is not None and self.state in (OPENING, RETRYING, FAILED)
        return (self.state is OPEN or has_failed) and not self._must_reopen()

    def is_starting_in_another_thread(self) -> bool:
        """Say whether a loop other than the caller's has lately begun its first try at opening."""
        host = self._host
        if host is None or host.loop.thread == thread_id() or not host.loop.is_running():
            return False
        is_first_try = self.state in (CLOSED, OPENING) and self.open_error is None
        return is_first_try and monotonic() < self._started_at + BUSY_OPENING

    def has_task_for(self, lane: Lane) -> bool:
        return lane in self._lane_tasks

    # What the instance does to it, under the instance's lock.

    def start(self, host: Host) -> None:
        """Start the tasks that are needed and not running."""
        for lane in self.lanes:
            if lane not in self._lane_tasks and is_due_to_start(lane, host):
                task = LaneTask(lane, host, self.changed, on_end=self._lane_tasks.pop)
                self._lane_tasks[lane] = task
                task.start()
        if self._host is None and (self._is_needed(host) or self._must_end_suspension(host)):
            self._started_at = monotonic()
            self._host = host
            self._prepare()
            host.tasks.spawn(partial(self._run, host), self.label)
        self.refresh()

    def _is_needed(self, host: Host) -> bool:
        return (self.is_bound and host.ending is None) or self.is_sending

    def _must_end_suspension(self, host: Host) -> bool:
        """Say whether a plugin that an earlier loop left open needs a task, only to be closed."""
        is_stopping = host.ending is not None and host.ending.refuses_calls
        return self.state is SUSPENDED and (is_stopping or not self.is_bound)

    def halt_lanes(self) -> None:
        """Stop the lanes that are still sending, because the time for draining is up."""
        for task in list(self._lane_tasks.values()):
            if task.is_sending:
                task.halt()

    def leave_loop(self) -> None:
        """Give up its tasks without closing the plugin, which only its own loop could do."""
        for task in self._lane_tasks.values():
            task.leave()
        self._forget_tasks()
        if self.state is not SUSPENDED:
            self._move(CLOSING)
            self._move(CLOSED)

    def leave_parent(self) -> None:
        """In a forked child: start closed and empty, since all that it had is the parent's."""
        for task in self._lane_tasks.values():
            task.disown()
        self._forget_tasks()
        self.changed = Signal()
        for lane in self.lanes:
            lane.reset()
        self._move(CLOSING)
        self._move(CLOSED)

    def _forget_tasks(self) -> None:
        self._lane_tasks.clear()
        self._host = None
        self.open_error = None

    # The plugin's task: opening and working.

    async def _run(self, host: Host) -> None:
        async with Helpers() as helpers:
            helpers.start(self._open_and_work(host), self.label)
            await Signal.wait_for_any(
                (self.changed, host.changed), partial(self._begin_closing_if_unneeded, host)
            )
        # A close cannot be resumed, so it gets a task that the loop's end does not cancel.
        host.tasks.spawn(partial(self._finish, host), self.label, outlasts_run=True)

    async def _open_and_work(self, host: Host) -> None:
        if await self._open_with_retries(host):
            await self._work_with_restarts(host)

    async def _open_with_retries(self, host: Host) -> bool:
        """Try until the plugin is open. False if it ceased to be needed during a try."""
        failures = 0
        while self.state is not OPEN:
            await checkpoint_if_cancelled()
            if self.state is SUSPENDED:
                self._move(OPEN)
                break
            if self.state is FAILED:
                await self.changed.wait_until(self._has_recovered)
                await checkpoint_if_cancelled()
            self._move(OPENING)
            error = await self._try_to_open()
            if self._host is not host:
                return False
            if self.state is CLOSING:  # The try ended just as it was being cancelled.
                self._was_open = error is None
                return False
            self.open_error = error
            if error is None:
                self._move(OPEN)
            else:
                self._move(FAILED if self._is_fatal() else RETRYING)
                failures += 1
                await self._wait_to_retry(error, backoff(failures, jitter()), host)
        return True

    async def _try_to_open(self) -> BaseException | None:
        try:
            if not self._has_recovered():
                await self._open()
        except BaseException as error:
            await self._warn(error, "could not start")
            return error
        return None

    async def _wait_to_retry(self, error: BaseException, delay: float, host: Host) -> None:
        for lane in self.lanes:
            lane.note_open_failure(describe(error), delay)
        if host.ending is None:
            await Signal.wait_for_any(
                (self.changed, host.changed),
                lambda: self._has_recovered() or host.ending is not None,
                delay,
            )
        else:
            await self.changed.wait_until(self._has_recovered, min(delay, URGENT_BACKOFF))
        # While the host is ending, only events are a reason to try again. A spool may find some.
        await Signal.wait_for_any(
            (self.changed, *(lane.spool_changed for lane in self.lanes)),
            lambda: host.ending is None or any(lane.pending for lane in self.lanes),
        )

    async def _work_with_restarts(self, host: Host) -> None:
        failures = 0
        while host.ending is None:
            try:
                return await self._work()
            except BaseException as error:
                what = "failed in the background, and will be restarted"
                await self._warn(error, what, PluginFault.BACKGROUND_WORK_FAILED)
                failures += 1
                await anyio.sleep(backoff(failures, jitter()))

    async def _warn(
        self, error: BaseException, what: str, fault: PluginFault | None = None
    ) -> None:
        """Log a plugin's failure. If `error` is our own cancellation, raise it instead."""
        await confirm_failure(error)
        if self._throttle.allows(what):
            extra = None if fault is None else fault.of(self.label)
            logger.warning("%s %s: %s", self.label, what, describe(error), extra=extra)

    # The plugin's task: closing.

    def _begin_closing_if_unneeded(self, host: Host) -> bool:
        """Move to CLOSING or SUSPENDED if the time has come, and say whether it has."""
        with host.runtime.lock:
            if self._host is not host or self.state is CLOSING:
                return True
            waits_for_others = rules.closes_after_all_lanes(host.ending) and host.runtime.is_sending
            if (self._is_needed(host) or waits_for_others) and not self._must_reopen():
                return False
            self._was_open = self.state in (OPEN, SUSPENDED)
            fate = rules.fate_of_plugin(
                host.ending, is_bound=self.is_bound, starts_once=self._starts_once()
            )
            if self._was_open and fate is rules.PluginFate.SUSPEND:
                self._move(SUSPENDED)
            else:
                self._move(CLOSING)
            return True

    async def _finish(self, host: Host) -> None:
        if self.state is CLOSING and self._host is host:
            await self._wait_for_other_sinks(host)
            await self._close_in_time(host)
        with host.runtime.lock:
            if self._host is not host:
                return
            self._host = None
            self.open_error = None
            self._move(SUSPENDED if self.state is SUSPENDED else CLOSED)
            host.runtime.reconcile()

    async def _wait_for_other_sinks(self, host: Host) -> None:
        """In an ending, wait a moment: another sink's last call may use this plugin's client."""
        if host.deadline is not None:
            moment = min(CLOSING_DELAY, (host.deadline.close_by - monotonic()) / 10)
            await host.changed.wait_until(lambda: not host.runtime.is_sending, moment)

    async def _close_in_time(self, host: Host) -> None:
        timeout = host.runtime.shutdown_timeout
        if host.deadline is not None:
            timeout = min(timeout, host.deadline.close_by - monotonic())
        timeout = max(timeout, LAST_MOMENT)
        with anyio.move_on_after(timeout) as scope:
            try:
                await self._close(timeout, was_open=self._was_open)
            except BaseException as error:
                if not is_failure(error):
                    raise
                extra = PluginFault.CLOSE_FAILED.of(self.label)
                logger.warning("%s failed to close: %s", self.label, describe(error), extra=extra)
        if scope.cancelled_caught:
            extra = PluginFault.CLOSE_TIMED_OUT.of(self.label)
            logger.warning("%s did not close in time", self.label, extra=extra)

    # What a subclass says.

    def family(self) -> Iterator["PluginRunner"]:
        """Give the plugins that must be open for this one to work, and then itself."""
        yield self

    def set_up_error(self) -> BaseException | None:
        """Give the error that a start must raise, if the plugin's trouble is not an outage."""
        raise NotImplementedError

    def _prepare(self) -> None:
        """Do what cannot wait for the plugin's task to begin."""

    async def _open(self) -> None:
        raise NotImplementedError

    async def _work(self) -> None:
        """Do the plugin's background work."""

    async def _close(self, timeout: float, *, was_open: bool) -> None:
        raise NotImplementedError

    def _can_send(self) -> bool:
        return self.state is OPEN

    def _is_fatal(self) -> bool:
        """Say whether it has failed in a way that trying again cannot mend."""
        return False

    def _has_recovered(self) -> bool:
        """Say whether it has become ready by itself, after a try that failed."""
        return False

    def _must_reopen(self) -> bool:
        """Say whether it must be closed and opened again, although it is still needed."""
        return False

    def _starts_once(self) -> bool:
        """Say whether it could not be opened again after a close."""
        return False
