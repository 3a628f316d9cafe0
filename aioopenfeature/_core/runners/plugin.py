"""One plugin's life on a loop: open it with retries, work, drain its lanes, and close it."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from math import inf
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from aioopenfeature._concurrency.durations import CLOSING_DELAY, LAST_MOMENT, URGENT_BACKOFF
from aioopenfeature._concurrency.signal import Signal, never
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.tasks import Helpers
from aioopenfeature._contracts.faults import PluginFault
from aioopenfeature._core.hosting.host import Ending, Host
from aioopenfeature._delivery import waiting
from aioopenfeature._delivery.lane import Lane, LaneState
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkState
from aioopenfeature._delivery.sending.workers import Workers
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._wire.failures import backoff, confirm_failure, describe, is_failure, jitter


class PluginState(Enum):
    CLOSED = auto()
    OPENING = auto()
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

    Its tasks resume from `state` when the loop's end cancels them.
    """

    def __init__(self, label: str) -> None:
        self.label = label
        self.state = CLOSED
        #: Why the last try at opening failed, if it did.
        self.open_error: BaseException | None = None
        #: Notified when the state or the plugin's status changes.
        self.changed = Signal()
        # The registry writes these two: whether anything routes to the plugin, and the lanes that
        # send to it, one for each name that it is bound under.
        self.is_bound = False
        self.lanes: list[Lane] = []
        self._host: Host | None = None
        #: A lane is here until its task ends, and in the host's `lanes` until its workers halt.
        self._workers: dict[Lane, Workers] = {}
        self._closing_from = CLOSED
        self._throttle = Throttle()

    def _move(self, state: PluginState) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self.refresh()

    def refresh(self) -> None:
        """Tell the lanes whether they can send, and everybody else that something has changed.

        A lane that replaces another waits for it to drain, which keeps order and the limits.
        """
        names = set[str]()
        for lane in self.lanes:
            with lane.lock:
                is_open = self._can_send() and lane.name not in names
                lane.health.set_plugin_state(is_open=is_open, is_fatal=self._is_fatal())
            names.add(lane.name)
        self.changed.notify()

    @property
    def is_idle(self) -> bool:
        return self._host is None and not self._workers and self.state is CLOSED

    @property
    def needs_a_loop(self) -> bool:
        """Whether there is anything to deliver or to close."""
        return self.state is SUSPENDED or any(
            lane.pending or lane.is_spool_open for lane in self.lanes
        )

    def is_settled(self) -> bool:
        """Say whether it has had its first try at opening."""
        has_tried = self.open_error is not None and self.state in (OPENING, RETRYING, FAILED)
        return (self.state is OPEN or has_tried) and not self._must_reopen()

    def is_serving(self, lane: Lane) -> bool:
        return lane in self._workers

    def start(self, host: Host) -> None:
        """Start the tasks that are needed and not running. Call it under the instance's lock."""
        for lane in self.lanes:
            if not (lane in self._workers or lane.is_removed) and _is_due_to_start(lane, host):
                spawn = partial(host.spawn, name=lane.name, outlasts_run=True)
                self._workers[lane] = Workers(lane, host.loop, spawn)
                host.lanes.add(lane)
                lane.open_spool()
                host.spawn(partial(self._serve, lane, host), lane.name)
        must_close = self.state is SUSPENDED and (host.ending is Ending.STOP or not self.is_bound)
        if self._host is None and (must_close or self._is_needed(host)):
            self._host = host
            self._prepare()
            host.spawn(partial(self._run, host), self.label)
        self.refresh()

    def _is_needed(self, host: Host) -> bool:
        return (self.is_bound and not host.ending) or not host.lanes.isdisjoint(self.lanes)

    # The plugin's task.

    async def _run(self, host: Host) -> None:
        async with Helpers() as helpers:
            helpers.start(self._open_and_work(host), self.label)
            await Signal.wait_for_any((self.changed, host.changed), partial(self._end, host))
        # A close cannot be resumed, so the loop's end must not interrupt it.
        host.spawn(partial(self._finish, host), self.label, outlasts_run=True)

    async def _finish(self, host: Host) -> None:
        if self.state is CLOSING and self._host is host:
            await self._close_in_time(host)
        with host.owner.lock:
            if self._host is host:
                self._host = self.open_error = None
                self._move(SUSPENDED if self.state is SUSPENDED else CLOSED)
                host.owner.reconcile()

    async def _open_and_work(self, host: Host) -> None:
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
            if self.state is CLOSING or self._host is not host:  # It ended as it was cancelled.
                self._closing_from = RETRYING if error else OPEN
                return
            self.open_error = error
            self._move(OPEN if error is None else FAILED if self._is_fatal() else RETRYING)
            if error is not None:
                failures += 1
                await self._wait_to_retry(error, backoff(failures, jitter()), host)
        failures = 0
        while not host.ending:
            try:
                return await self._work()
            except BaseException as error:
                await self._warn(
                    error,
                    "failed in the background, and will be restarted",
                    PluginFault.BACKGROUND_WORK_FAILED,
                )
                failures += 1
                await anyio.sleep(backoff(failures, jitter()))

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
            with lane.lock:
                lane.ledger.note_error(describe(error))
                lane.health.note_failure(Outage.CANNOT_OPEN, monotonic(), delay)
        if host.ending:
            await self.changed.wait_until(self._has_recovered, min(delay, URGENT_BACKOFF))
        else:
            await Signal.wait_for_any(
                (self.changed, host.changed), lambda: self._has_recovered() or host.ending, delay
            )
        # While the host is ending, only events are a reason to try again.
        signals = self.changed, *(lane.spool_changed for lane in self.lanes)
        await Signal.wait_for_any(
            signals, lambda: not host.ending or any(lane.pending for lane in self.lanes)
        )

    def _end(self, host: Host) -> bool:
        """Stop taking calls if the time has come, and say whether it has."""
        with host.owner.lock:
            if self._host is not host or self.state is CLOSING:
                return True
            # Other loops may be evaluating, so at a loop's end plugins stay open for all lanes.
            is_leaving = host.ending in (Ending.LOOP_END, Ending.EXIT)
            if (self._is_needed(host) or (is_leaving and host.lanes)) and not self._must_reopen():
                return False
            if (
                is_leaving
                and self.is_bound
                and self._starts_once()
                and self.state in (OPEN, SUSPENDED)
            ):
                self._move(SUSPENDED)
            else:
                self._closing_from = self.state
                self._move(CLOSING)
            return True

    async def _close_in_time(self, host: Host) -> None:
        if deadline := host.deadline:  # Another sink's last call may still use this plugin.
            moment = min(CLOSING_DELAY, (deadline.close_by - monotonic()) / 10)
            await host.changed.wait_until(lambda: not host.lanes, moment)
        timeout = host.deadline.close_by - monotonic() if host.deadline else inf
        timeout = max(min(timeout, host.owner.shutdown_timeout), LAST_MOMENT)
        with anyio.move_on_after(timeout) as scope:
            try:
                await self._close(timeout, was_open=self._closing_from in (OPEN, SUSPENDED))
            except BaseException as error:
                if not is_failure(error):
                    raise
                logger.warning(
                    "%s failed to close: %s",
                    self.label,
                    describe(error),
                    extra=PluginFault.CLOSE_FAILED.of(self.label),
                )
        if scope.cancelled_caught:
            logger.warning(
                "%s did not close in time",
                self.label,
                extra=PluginFault.CLOSE_TIMED_OUT.of(self.label),
            )

    async def _warn(
        self, error: BaseException, what: str, fault: PluginFault | None = None
    ) -> None:
        await confirm_failure(error)
        if self._throttle.allows(what):
            extra = fault.of(self.label) if fault else None
            logger.warning("%s %s: %s", self.label, what, describe(error), extra=extra)

    # A lane's task.

    async def _serve(self, lane: Lane, host: Host) -> None:
        if lane in host.lanes:
            if lane.state is LaneState.CARRIED_OVER:  # Each short loop must not hurry a probe anew.
                rest = min(lane.health.probe_at - monotonic(), host.owner.shutdown_timeout)
                await host.changed.wait_until(lambda: host.ending or rest <= 0, rest)
            signals = self.changed, host.changed
            await Signal.wait_for_any(signals, lambda: lane.is_retired or host.ending)
            workers, delivered = self._workers[lane], lane.ledger.delivered
            await _drain(lane, workers, host)
            with host.owner.lock:
                if lane in host.lanes and not host.over.is_set():
                    is_leaving = host.ending is Ending.LOOP_END and not host.next_owner
                    if is_leaving and host.deadline and lane.ledger.delivered == delivered:
                        workers.note_hang(monotonic() - host.deadline.began)
                    self.halt(lane, host)
        await host.wait_for_disk(lane)
        if lane.is_removed or (lane.is_retired and not host.ending):
            lane.remove()
            await drop_rest(lane, "their sink was removed before they could be delivered")
        with host.owner.lock:
            if not host.over.is_set():
                del self._workers[lane]
                host.owner.reconcile()

    def halt(self, lane: Lane, host: Host) -> None:
        """Stop sending, and have the lane's store save what it can."""
        host.lanes.remove(lane)
        self._workers[lane].halt(resend=host.ending in (Ending.STOP, None))
        if host.ending and lane.state is LaneState.RETIRED:
            lane.carry_over()
        # The next loop is likely to come soon, and would only have to adopt it all again.
        is_down = host.ending is Ending.LOOP_END and lane.health.state is SinkState.DOWN
        if host.next_owner or is_down:
            lane.pause_spool()
        else:
            lane.close_spool()
        host.changed.notify()

    def leave(self, *, forked: bool) -> None:
        """Leave a loop without closing anything. A forked child also leaves the parent's events."""
        workers, self._workers, self._host, self.open_error = self._workers, {}, None, None
        for lane, one in workers.items():
            if forked:
                one.disown()
            else:
                one.halt(resend=False)
                lane.close_spool()
        if forked:
            self.changed = Signal()
            for lane in self.lanes:
                lane.reset()
        if forked or self.state is not SUSPENDED:
            self._move(CLOSING)
            self._move(CLOSED)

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
        return False

    def _has_recovered(self) -> bool:
        """Say whether it has become ready by itself, after a try that failed."""
        return False

    def _must_reopen(self) -> bool:
        return False

    def _starts_once(self) -> bool:
        return False


def _is_due_to_start(lane: Lane, host: Host) -> bool:
    """While the host is ending, a lane starts again only for events that came too late."""
    if not host.ending:
        return True
    has_had_its_turn = host.next_owner or (
        lane in host.restarted and host.ending is not Ending.STOP
    )
    if has_had_its_turn or not lane.unsaved or monotonic() >= host.call_by(lane):
        return False
    host.restarted.add(lane)
    return True


async def _drain(lane: Lane, workers: Workers, host: Host) -> None:
    """Deliver what is pending: by the host's deadline, or with none while it gets anywhere."""
    async with Helpers() as helpers:

        async def deliver() -> None:
            await _deliver_pending(lane, workers, host)
            helpers.cancel()

        # The deadline is looked at first, or the flush would hurry a probe that nobody waits for.
        helpers.start(deliver(), f"drain of {lane.name}")
        await host.wait_until(never, partial(host.call_by, lane), lane.changed)
        workers.stop_calling()
        drain_by = partial(host.drain_by, lane, monotonic())
        await host.wait_until(workers.is_idle, drain_by, lane.changed)


async def _deliver_pending(lane: Lane, workers: Workers, host: Host) -> None:
    await waiting.loaded(lane)
    while left := lane.pending:
        await waiting.flush([lane], inf if host.ending else host.owner.shutdown_timeout)
        if host.ending is None and lane.pending >= left:
            return
        # Unless this is a stop, other threads may go on adding, and the lane never be empty.
        if host.ending in (Ending.LOOP_END, Ending.EXIT) or lane.health.state is SinkState.FATAL:
            break
    workers.stop_calling()
    await lane.changed.wait_until(workers.is_idle)


async def drop_rest(lane: Lane, why: str) -> None:
    while lane.lose_unsaved("dropped", why):
        await checkpoint()
    lane.ledger.report(everything=True)
