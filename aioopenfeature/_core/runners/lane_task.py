"""One lane's time on one loop: send until it is no longer needed, drain it, and halt."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from math import inf
from time import monotonic

from anyio.lowlevel import checkpoint

from aioopenfeature._concurrency.durations import DISK_TIMEOUT
from aioopenfeature._concurrency.signal import Signal, never
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.tasks import Helpers
from aioopenfeature._core.hosting import ending as rules
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._delivery import waiting
from aioopenfeature._delivery.lane import Lane, LaneState
from aioopenfeature._delivery.sending.workers import Workers


class LaneTaskState(Enum):
    #: Its workers are running. This includes the drain.
    SENDING = auto()
    #: Its workers have halted, and its spool is writing what is left.
    SAVING = auto()
    ENDED = auto()


SENDING, SAVING, ENDED = LaneTaskState
_MOVES = {SENDING: (SAVING, ENDED), SAVING: (ENDED,), ENDED: ()}


def latest_call_start(lane: Lane, host: Host) -> float:
    """Give the latest time at which a lane may begin a call on this host."""
    if host.deadline is None:
        return inf
    return host.deadline.latest_call_start(lane, monotonic(), app_is_waiting=host.is_giving_way)


def is_due_to_start(lane: Lane, host: Host) -> bool:
    """Say whether a lane with no task needs one. In an ending, only late events are a reason."""
    if lane.is_removed:
        return False
    if host.ending is None:
        return True
    may_drain_again = rules.may_drain_again(
        host.ending,
        has_next_owner=host.next_owner is not None,
        has_drained_again=lane in host.drained_again,
    )
    return may_drain_again and lane.unsaved > 0 and monotonic() < latest_call_start(lane, host)


class LaneTask:
    """Runs a lane's workers until the lane is retired or the host ends.

    Its state changes under the instance's lock. If the loop's end cancels its task, that task
    begins again and resumes from the state.

    Args:
        plugin_changed: Notified when the lane may have been retired.
        on_end: Called with the lane, under the instance's lock, when this task has ended.
    """

    def __init__(
        self, lane: Lane, host: Host, plugin_changed: Signal, on_end: Callable[[Lane], object]
    ) -> None:
        self._lane = lane
        self._host = host
        self._plugin_changed = plugin_changed
        self._on_end = on_end
        self._state = SENDING
        spawn_worker = partial(host.tasks.spawn, name=lane.name, outlasts_run=True)
        self._workers = Workers(lane, host.loop, spawn_worker)

    @property
    def is_sending(self) -> bool:
        return self._state is SENDING

    def _move(self, state: LaneTaskState) -> None:
        self._state = checked_move(_MOVES, self._state, state)

    def start(self) -> None:
        lane, host = self._lane, self._host
        if host.ending is not None:
            host.drained_again.add(lane)
        lane.open_spool()
        host.tasks.spawn(self._run, lane.name)

    async def _run(self) -> None:
        lane, host = self._lane, self._host
        if self.is_sending:
            await self._wait_until_unneeded()
            await self._drain_and_halt()
        await host.wait_for_disk(lane, DISK_TIMEOUT)
        # A retired lane that an ending has interrupted is carried over to the next loop instead.
        if lane.is_removed or (lane.is_retired and host.ending is None):
            lane.remove()
            await drop_rest(lane, "their sink was removed before they could be delivered")
        with host.runtime.lock:
            if self._state is not ENDED:
                self._move(ENDED)
                self._on_end(lane)
                host.runtime.reconcile()

    async def _wait_until_unneeded(self) -> None:
        lane, host = self._lane, self._host
        if lane.state is LaneState.CARRIED_OVER:
            # A drain tries the sink at once. With a short loop for each job, a sink that is down
            # would then be tried far more often than its backoff allows.
            until_probe = min(lane.probe_at - monotonic(), host.runtime.shutdown_timeout)
            if until_probe > 0:
                await host.changed.wait_until(lambda: host.ending is not None, until_probe)
        await Signal.wait_for_any(
            (self._plugin_changed, host.changed),
            lambda: lane.is_retired or host.ending is not None,
        )

    async def _drain_and_halt(self) -> None:
        lane, host = self._lane, self._host
        delivered_before = lane.delivered
        await self.drain()
        with host.runtime.lock:
            if not self.is_sending:  # The host's time ran out, and it has halted us already.
                return
            if host.deadline is not None and rules.may_record_hang(
                host.deadline.ending,
                has_next_owner=host.next_owner is not None,
                has_delivered=lane.delivered > delivered_before,
            ):
                self._workers.note_hang(monotonic() - host.deadline.began)
            self.halt()

    async def drain(self) -> None:
        """Deliver what is pending, until the helper below has finished or the time has run out.

        If the host is not ending there is no deadline, and the helper gives up when progress stops.
        """
        lane, host, workers = self._lane, self._host, self._workers
        async with Helpers() as helpers:

            async def deliver_and_end_the_wait() -> None:
                await self._deliver_pending()
                helpers.cancel()

            # The helper begins only once this task waits. So if the time for calls has passed
            # already, its flush cannot hurry a probe that nobody would wait for.
            helpers.start(deliver_and_end_the_wait(), f"drain of {lane.name}")
            await host.wait_until(never, partial(latest_call_start, lane, host), lane.changed)
            workers.stop_calling()
            await host.wait_until(
                workers.is_idle, partial(self._cancel_at, monotonic()), lane.changed
            )

    def _cancel_at(self, stopped_calling: float) -> float:
        host = self._host
        if host.deadline is None:
            return stopped_calling
        return host.deadline.cancel_at(
            self._lane, stopped_calling, app_is_waiting=host.is_giving_way
        )

    async def _deliver_pending(self) -> None:
        lane, host = self._lane, self._host
        await waiting.loaded(lane)
        while (pending_before := lane.pending) > 0:
            # An ending has its deadline. Without one, a drain ends when it stops making progress.
            stall_timeout = host.runtime.shutdown_timeout if host.ending is None else inf
            await waiting.flush([lane], stall_timeout)
            if host.ending is None and lane.pending >= pending_before:
                return
            if lane.is_fatal or not rules.drains_until_empty(host.ending):
                break
        self._workers.stop_calling()
        await lane.changed.wait_until(self._workers.is_idle)

    def halt(self) -> None:
        """Stop sending, and have the lane's spool save what it can."""
        lane, host = self._lane, self._host
        self._move(SAVING)
        after = rules.after_drain(host.ending, lane, has_next_owner=host.next_owner is not None)
        self._workers.halt(requeue_unrepeatable=after.requeues_calls)
        if host.ending is not None and lane.state is LaneState.RETIRED:
            lane.carry_over()
        if after.spool is rules.SpoolFate.PAUSE:
            lane.pause_spool()
        else:
            lane.close_spool()
        host.changed.notify()

    def leave(self) -> None:
        """End at once, because the loop has stopped or the host's time is up."""
        self._move(ENDED)
        self._workers.halt(requeue_unrepeatable=False)
        self._lane.close_spool()

    def disown(self) -> None:
        """In a forked child: end, and leave the lane's events to the parent."""
        self._move(ENDED)
        self._workers.disown()


async def drop_rest(lane: Lane, why: str) -> None:
    """Count as dropped whatever no disk has, a part at a time so that the loop is not held up."""
    while lane.lose_unsaved("dropped", why):
        await checkpoint()
    lane.report_losses()
