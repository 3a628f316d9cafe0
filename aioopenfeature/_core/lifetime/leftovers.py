"""Warnings about events that nothing is sending, and about instances that nobody stops."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import anyio

from aioopenfeature._concurrency.durations import DISK_TIMEOUT
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._core.hosting.host import count_running_hosts
from aioopenfeature._core.registry import Registry
from aioopenfeature._core.rq_warning import warn_if_in_a_job
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.log import Throttle, logger

#: This many events are no longer a few that come before the application's start.
_PILE_OF_EVENTS = 900
#: The lanes are looked at for such a pile only once in this many calls.
_CALLS_FOR_EACH_LOOK = 50
#: This many running instances suggest that one is being made for each request or job.
_PILE_OF_INSTANCES = 100

_once_in_a_process = Throttle(interval=inf)
_threads = ThreadPool("spool-survey")


class _Unsaved(NamedTuple):
    """The events of one sink that are only in memory."""

    events: int
    #: The newest event's number, which tells these from as many other events at a later time.
    last_number: int


class Leftovers:
    """Remembers what an instance has left undelivered, so as to warn of it once."""

    def __init__(self, registry: Registry) -> None:
        #: Whether the exit's last delivery is over.
        self.has_exited = False
        self._registry = registry
        #: What the last loop's end left, by sink, and the seconds for which it had tried.
        self._left_by_loop: dict[str, _Unsaved] = {}
        self._tried_for = 0.0
        self._reported: dict[str, _Unsaved] = {}
        self._calls_without_loop = 0
        self._has_piled_up = False
        self._throttle = Throttle()

    def _unsaved(self) -> dict[str, _Unsaved]:
        by_sink: dict[str, _Unsaved] = {}
        for lane in self._registry.lanes():
            if events := lane.unsaved:
                if lane.name in by_sink:  # An older lane of this name is still draining.
                    events += by_sink[lane.name].events
                by_sink[lane.name] = _Unsaved(events, lane.last_number)
        return by_sink

    def time_spent(self) -> float:
        """Give the seconds that a drain has already spent on exactly what is left."""
        return self._tried_for if self._unsaved() == self._left_by_loop else 0

    def note_call_without_loop(self) -> None:
        """A call has come, and no loop is there to send its event."""
        self._calls_without_loop += 1
        if self._calls_without_loop == 1 and self._registry.lanes():
            warn_if_in_a_job()
        if self._has_piled_up or self._calls_without_loop % _CALLS_FOR_EACH_LOOK != 0:
            return
        lanes = self._registry.lanes()
        if any(lane.pending >= min(_PILE_OF_EVENTS, lane.settings.queue_size) for lane in lanes):
            self._has_piled_up = True
            logger.warning(
                "Events from track_nowait are piling up, because no event loop is running to send "
                "them. In sync code, use api.get_sync_client(). This is said once."
            )

    def report_at_loop_end(self, tried_for: float) -> None:
        self._tried_for = tried_for
        self._left_by_loop = self._unsaved()
        # A program may run a loop for each job, so the warning about what is left is throttled.
        if not self._left_by_loop or self._throttle.allows("loop"):
            self.report("The event loop ended")

    def report_at_exit(self) -> None:
        self.has_exited = True
        self.report("The process is exiting")

    def report(self, when: str) -> None:
        """Log the losses so far, and warn once of the events that are only in memory."""
        for lane in self._registry.lanes():
            lane.report_losses()
        unsaved = self._unsaved()
        if unsaved and unsaved != self._reported:
            logger.warning(
                "%s with %d event(s) undelivered, which are lost unless the instance runs "
                "again: %s",
                when,
                sum(one.events for one in unsaved.values()),
                ", ".join(f"{one.events} for {name}" for name, one in unsaved.items()),
            )
        self._reported = unsaved


def warn_if_instances_pile_up() -> None:
    if count_running_hosts() >= _PILE_OF_INSTANCES:
        _once_in_a_process.warn(
            "instances",
            "%d OpenFeature instances are running. Each keeps its tasks, threads and connections "
            "until it is stopped, even if nothing refers to it. Make one instance and share it, or "
            "use each in a `with` block. This is said once.",
            _PILE_OF_INSTANCES,
        )


async def report_orphans(lanes: Sequence[Lane]) -> None:
    """Warn of the spooled backlogs whose sink is no longer configured."""
    from aioopenfeature._delivery.spool import survey

    for directory in {lane.spool_directory for lane in lanes if lane.spool_directory}:
        sinks = [lane.name for lane in lanes if lane.spool_directory == directory]
        with anyio.move_on_after(DISK_TIMEOUT):
            await _threads.run(survey.report_orphans, directory, sinks)
