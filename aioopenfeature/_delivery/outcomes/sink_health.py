"""Whether a sink is up, and when to try one that is down."""

from enum import Enum, auto
from math import inf

from aioopenfeature._concurrency.durations import LAST_PROBE, LONGEST_BACKOFF
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.states import checked_move

#: This many failures in a row are an outage. Fewer may be one batch's bad luck.
_FAILURES_TO_DOWN = 3
#: A sink that has taken nothing of this many batches in a row is not healthy. Fewer may be a few
#: bad events.
_REFUSED_BATCHES_TO_UNHEALTHY = 5
#: After a loop's end has waited for a probe in vain, this many times as long passes with none.
_REST_FOR_EACH_WAIT = 4

#: A time before every other, for what has not happened, or is due already.
LONG_AGO = -inf
#: The `failing_since` of what is not failing. Any real time is earlier, so `min` replaces it.
NOT_FAILING = inf


class SinkState(Enum):
    #: Its plugin is not open yet.
    STARTING = auto()
    UP = auto()
    #: It is in an outage, and gets one probe at a time.
    DOWN = auto()
    #: Its provider has failed for good.
    FATAL = auto()


class Outage(Enum):
    """How a sink is failing."""

    CANNOT_OPEN = auto()
    CALLS_FAIL = auto()
    #: Nothing has come of its calls, and no more can be made.
    HANGS = auto()
    #: It has refused every spooled event that was tried, so they are kept and not failed.
    REFUSES_ALL = auto()


_MOVES = {
    SinkState.STARTING: (SinkState.UP, SinkState.DOWN, SinkState.FATAL),
    SinkState.UP: (SinkState.STARTING, SinkState.DOWN, SinkState.FATAL),
    # An outage outlasts a close of the plugin, so that the next loop knows of it.
    SinkState.DOWN: (SinkState.UP, SinkState.FATAL),
    SinkState.FATAL: (SinkState.STARTING, SinkState.UP),
}


class SinkHealth:
    """Times are on the scale of `time.monotonic`. The lane's lock guards every change."""

    def __init__(self, changed: Signal) -> None:
        self.state = SinkState.STARTING
        #: Whether the plugin can be called.
        self.is_open = False
        #: How its latest call or open failed, until one succeeds. It may not be DOWN yet.
        self.outage: Outage | None = None
        #: Its failures in a row, and when they began, by `retry_clock`.
        self.failures = 0
        self.failing_since = NOT_FAILING
        self.failed_at = LONG_AGO
        #: When it may next be tried, while it is down.
        self.probe_at = LONG_AGO
        #: How long a loop's end waits for a probe. It grows for a sink that is slow to answer.
        self.last_probe_timeout = LAST_PROBE
        #: The end of the pause that it last asked for, and the seconds of all such pauses.
        self.paused_until = LONG_AGO
        self._paused_for = 0.0
        #: The batches that have failed whole since it last accepted an event.
        self.refused_batches = 0
        #: It has shown that it works, so a refusal of an event up to this number is that event's.
        self.proven_through = 0
        self._oldest_refused_number = 0
        self._changed = changed

    @property
    def reported_state(self) -> SinkState:
        """The state for `health()`, in which a sink that refuses all that it is sent is down.

        Such a sink answers, so its calls are not held back as they are in an outage.
        """
        is_refusing = self.refused_batches >= _REFUSED_BATCHES_TO_UNHEALTHY
        if is_refusing and self.state is not SinkState.FATAL:
            return SinkState.DOWN
        return self.state

    def _move(self, state: SinkState) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self._changed.notify()

    def _end_outage(self) -> None:
        self.outage = None
        self.failures = 0
        self.failing_since = NOT_FAILING

    def set_plugin_state(self, *, is_open: bool, is_fatal: bool) -> None:
        self.is_open = is_open and not is_fatal
        if is_fatal:
            self._move(SinkState.FATAL)
        elif is_open and self.outage is Outage.CANNOT_OPEN:
            self._end_outage()
            self._move(SinkState.UP)
        elif self.state is SinkState.DOWN:
            self._changed.notify()  # Only an accepted call ends any other outage.
        elif is_open:
            self._move(SinkState.UP)
        else:
            self._move(SinkState.STARTING)

    def note_success(self, now: float) -> None:
        """Note an accepted call. One that was under way does not end a pause that was asked for."""
        if now < self.paused_until or self.state is SinkState.FATAL:
            return
        self._end_outage()
        self.last_probe_timeout = LAST_PROBE
        if self.is_open or self.state is SinkState.DOWN:
            self._move(SinkState.UP)
        else:
            self._move(SinkState.STARTING)

    def note_failure(self, outage: Outage, now: float, delay: float, pause: float = 0) -> None:
        """Note a failed call or open. `delay` is the backoff, and `pause` the sink's own wish."""
        self.failing_since = min(self.failing_since, self.retry_clock(now))
        if pause and now + pause > self.paused_until:
            self._paused_for += now + pause - max(now, self.paused_until)
            self.paused_until = now + pause
        # Calls that were already under way when it went down do not lengthen the backoff.
        if self.state is not SinkState.DOWN or now >= self.probe_at:
            self.failures += 1
        self.outage = outage
        self.failed_at = now
        self.probe_at = max(now + delay, self.paused_until)
        is_certain = pause > 0 or outage in (Outage.HANGS, Outage.REFUSES_ALL)
        is_down = is_certain or self.failures >= _FAILURES_TO_DOWN
        if is_down and self.state is not SinkState.FATAL:
            self._move(SinkState.DOWN)

    def note_refused_backlog(self, oldest_number: int) -> None:
        self._oldest_refused_number = oldest_number

    def note_accepted_sample(self, number: int, last_number: int) -> None:
        """Note that a sink which was refusing everything has accepted this one event.

        If that is the oldest one, which it refused before, then the sink was down and is back. If
        it is another, the sink has worked all along, and what it refuses of the backlog is bad.
        """
        if number != self._oldest_refused_number:
            self.proven_through = last_number

    def note_cut_short(self, now: float, waited: float) -> None:
        """Note that a loop's end waited this long for an answer, in vain."""
        delay = _REST_FOR_EACH_WAIT * min(waited, self.last_probe_timeout)
        if self.state is SinkState.DOWN and waited >= self.last_probe_timeout:
            self.last_probe_timeout = min(2 * self.last_probe_timeout, LONGEST_BACKOFF)
        self.note_failure(Outage.HANGS, now, delay)
        if not self.is_open:  # It was the open that hung, so an open that succeeds ends the outage.
            self.outage = Outage.CANNOT_OPEN

    def retry_clock(self, now: float) -> float:
        """Return a time that stands still during the pauses that the sink asked for."""
        return max(now, self.paused_until) - self._paused_for
