"""Warnings about events that nothing is sending."""

from collections.abc import Sequence
from typing import TypeAlias

import anyio

from aioopenfeature._concurrency.durations import DISK_TIMEOUT
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._core.registry import Registry
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.log import Throttle, logger

#: This many events are no longer a few that come before the application's start.
_PILE, _LOOK_EVERY = 900, 50
_threads = ThreadPool("spool-survey")

#: For each sink, how many events are only in memory. Its latest number tells these from others.
_Left: TypeAlias = dict[str, tuple[int, int]]


class Leftovers:
    def __init__(self, registry: Registry) -> None:
        #: The seconds that the last loop's end spent on the events that are still left.
        self._tried_for = 0.0
        self._left_by_loop: _Left = {}
        self._reported: _Left = {}
        self._calls_without_loop = 0
        #: Whether the exit's last delivery is over.
        self.has_exited = False
        self._registry = registry
        self._has_piled_up = False
        self._throttle = Throttle()

    def _left(self) -> _Left:
        left: _Left = {}
        for lane in self._registry.lanes():
            if unsaved := lane.unsaved:
                left[lane.name] = unsaved + left.get(lane.name, (0,))[0], lane.ledger.last_number
        return left

    def time_spent(self) -> float:
        """Give the seconds that a drain has already spent on exactly what is left."""
        return self._tried_for if self._left() == self._left_by_loop else 0

    def note_call_without_loop(self) -> None:
        """A call has come, and no loop is there to send its event."""
        self._calls_without_loop += 1
        if self._calls_without_loop % _LOOK_EVERY or self._has_piled_up:
            return
        lanes = self._registry.lanes()
        if any(lane.pending >= min(_PILE, lane.settings.queue_size) for lane in lanes):
            self._has_piled_up = True
            logger.warning(
                "Events from track_nowait are piling up, because no event loop is running to send "
                "them. In sync code, use api.get_sync_client(). This is said once."
            )

    def report_at_loop_end(self, tried_for: float) -> None:
        self._tried_for, self._left_by_loop = tried_for, self._left()
        # There may be a loop for each job.
        if not self._left_by_loop or self._throttle.allows("loop"):
            self.report("The event loop ended")

    def report_at_exit(self) -> None:
        self.has_exited = True
        self.report("The process is exiting")

    def report(self, when: str) -> None:
        """Warn, once, of the events that are only in memory."""
        for lane in self._registry.lanes():
            lane.ledger.report(everything=True)
        left = self._left()
        if left and left != self._reported:
            logger.warning(
                "%s with %d event(s) undelivered, which are lost unless the instance runs "
                "again: %s",
                when,
                sum(count for count, _ in left.values()),
                ", ".join(f"{count} for {name}" for name, (count, _) in left.items()),
            )
        self._reported = left


async def report_orphans(lanes: Sequence[Lane]) -> None:
    """Warn of the spooled backlogs whose sink is no longer configured."""
    from aioopenfeature._delivery.spool import survey

    for directory in {lane.spool_directory for lane in lanes if lane.spool_directory}:
        sinks = [lane.name for lane in lanes if lane.spool_directory == directory]
        with anyio.move_on_after(DISK_TIMEOUT):
            await _threads.run(survey.report_orphans, directory, sinks)
