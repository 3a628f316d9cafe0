"""The rules for leaving a loop. Nothing here has a side effect or reads a clock.

An ending drains each lane, halts its workers, and closes each plugin. These functions say how
long each step may take, and what becomes of whatever is left. Times are on the scale of
`time.monotonic`. Where an `ending` may be None, the lane is being drained because its sink was
replaced or removed, and the instance goes on.
"""

from enum import Enum, IntEnum, auto
from math import inf
from typing import Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._concurrency import durations

#: A time that has always passed.
NO_MORE_CALLS = -inf
#: Of the time that is kept back from the drain, the part that plugins get for closing. The rest is
#: for those that are then cancelled.
_SHARE_FOR_CLOSING = 0.8


class Ending(IntEnum):
    """Why an instance leaves its loop. If two endings meet, the later member wins."""

    #: The loop ends, or gives way to another. Calls are still accepted, and the queues are kept.
    LOOP_END = auto()
    #: The process exits. Calls are still accepted, but what is only in memory will be lost.
    EXIT = auto()
    #: The application has called `stop`. Calls are refused, and what no disk has is dropped.
    STOP = auto()

    @property
    def refuses_calls(self) -> bool:
        return self is Ending.STOP

    @property
    def keeps_queues(self) -> bool:
        """Whether events that are only in memory wait for another loop."""
        return self is Ending.LOOP_END


class SinkFacts(Protocol):
    """What the rules ask about a lane and its sink. `Lane` describes each."""

    @property
    def unsaved(self) -> int: ...
    @property
    def is_down(self) -> bool: ...
    @property
    def is_hung(self) -> bool: ...
    @property
    def is_repeatable(self) -> bool: ...
    @property
    def probe_at(self) -> float: ...
    @property
    def paused_until(self) -> float: ...
    @property
    def last_probe_timeout(self) -> float: ...


class Deadline(Struct, frozen=True):
    """The times of one ending, in the order in which they come."""

    ending: Ending
    began: float
    #: Lanes whose events will be kept begin no more calls, so that those under way can end.
    call_by: float
    #: Calls that are still under way are cancelled.
    drain_by: float
    #: Plugins that are still closing are cancelled.
    close_by: float
    #: The instance leaves the loop, whatever is still running there.
    end_by: float

    @classmethod
    def after(cls, timeout: float, ending: Ending, now: float) -> Self:
        reserve = min(max(timeout / 10, durations.LEAST_RESERVE), durations.MOST_RESERVE)
        time_to_drain = max(timeout - reserve, timeout / 2)
        drain_by = now + time_to_drain
        return cls(
            ending,
            began=now,
            call_by=drain_by - min(durations.LAST_ANSWER, time_to_drain / 4),
            drain_by=drain_by,
            close_by=drain_by + reserve * _SHARE_FOR_CLOSING,
            end_by=drain_by + reserve,
        )

    def combined_with(self, later: Self) -> Self:
        """Give the times of whichever is the more urgent, and the ending that wins."""
        urgent = later if later.drain_by < self.drain_by else self
        return replace(urgent, ending=max(self.ending, later.ending))

    def latest_call_start(self, sink: SinkFacts, now: float, *, app_is_waiting: bool) -> float:
        """Give the latest time at which a lane may begin a call.

        `app_is_waiting` says that the background loop is giving way to the application's.
        """
        if sink.paused_until > self.drain_by:  # Its Retry-After outlasts the ending.
            return NO_MORE_CALLS
        if app_is_waiting:  # The application's loop can send the rest.
            return min(self.call_by, self.began + durations.LAST_PROBE)
        if not self.ending.keeps_queues and sink.unsaved:  # What is not sent now is lost.
            return self.drain_by
        # A stop is the application's own request to deliver, so it waits for a sink to come back.
        if self.ending is Ending.STOP or not sink.is_down:
            return self.call_by
        # The sink is down and its events are kept, so only a probe that is due is worth a wait.
        if sink.probe_at > now:
            return NO_MORE_CALLS
        return min(self.call_by, self.began + sink.last_probe_timeout)

    def cancel_at(self, sink: SinkFacts, stopped_calling: float, *, app_is_waiting: bool) -> float:
        """Give the time to cancel a lane's last calls, whose events are then lost or sent twice."""
        if sink.is_hung:
            return stopped_calling
        next_owner_resends = app_is_waiting and sink.is_repeatable
        if sink.is_down or next_owner_resends:
            return min(self.drain_by, stopped_calling + durations.LAST_ANSWER)
        return self.drain_by


class SpoolFate(Enum):
    #: It lets go of its files, so that another process can send what they hold.
    CLOSE = auto()
    #: It keeps its files, since this instance is about to read them again on another loop.
    PAUSE = auto()


class AfterDrain(Struct, frozen=True):
    #: Whether every call that was cut short goes back to the queue. If not, a provider's `track`
    #: that was cut short counts as failed, as it may have taken effect. A spool keeps even that.
    requeues_calls: bool
    spool: SpoolFate


def after_drain(ending: Ending | None, sink: SinkFacts, *, has_next_owner: bool) -> AfterDrain:
    """Say what becomes of a lane's last calls and of its spool."""
    if ending is None or ending is Ending.STOP:
        return AfterDrain(requeues_calls=True, spool=SpoolFate.CLOSE)
    is_needed_soon = has_next_owner or (ending.keeps_queues and sink.is_down)
    spool = SpoolFate.PAUSE if is_needed_soon else SpoolFate.CLOSE
    return AfterDrain(requeues_calls=False, spool=spool)


def may_record_hang(ending: Ending, *, has_next_owner: bool, has_delivered: bool) -> bool:
    """Say whether calls that a drain left unanswered, if any, mark the sink as hung.

    The next loop's end then does not wait for that sink again.
    """
    return ending.keeps_queues and not has_next_owner and not has_delivered


def drains_until_empty(ending: Ending | None) -> bool:
    """Say whether a drain goes on after one flush. While calls are accepted, it might never end."""
    return ending is None or ending.refuses_calls


def may_drain_again(ending: Ending, *, has_next_owner: bool, has_drained_again: bool) -> bool:
    """Say whether a lane that has been drained starts again, for events that came too late."""
    if has_next_owner:
        return False
    return ending.refuses_calls or not has_drained_again


def closes_after_all_lanes(ending: Ending | None) -> bool:
    """Say whether plugins close only when every lane has halted, as calls are still served."""
    return ending is not None and not ending.refuses_calls


class PluginFate(Enum):
    CLOSE = auto()
    #: It is left open for the next loop, because it could not be opened a second time.
    SUSPEND = auto()


def fate_of_plugin(ending: Ending | None, *, is_bound: bool, starts_once: bool) -> PluginFate:
    """Say what becomes of an open plugin that has nothing more to do on this loop."""
    if starts_once and is_bound and closes_after_all_lanes(ending):
        return PluginFate.SUSPEND
    return PluginFate.CLOSE
