"""Whether a sink is up, and when to try one that is down."""

from enum import Enum, auto
from math import inf

from aioopenfeature._concurrency.durations import LAST_PROBE, LONGEST_BACKOFF
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.states import checked_move

#: This many failures in a row are an outage. Fewer may be one batch's bad luck.
_FAILURES_TO_DOWN = 3

#: After a probe that a loop's end waited for in vain, this many times as long passes with none.
_REST_FOR_EACH_WAIT = 4


class SinkState(Enum):
    STARTING = auto()
    UP = auto()
    DOWN = auto()
    FATAL = auto()


class Outage(Enum):
    """How a sink is failing."""

    CANNOT_OPEN = auto()
    CALLS_FAIL = auto()
    #: Nothing has come of its calls, and no more can be made.
    HANGS = auto()
    REFUSES_ALL = auto()


_STARTING, _UP, _DOWN, _FATAL = SinkState
_MOVES = {
    _STARTING: (_UP, _DOWN, _FATAL),
    _UP: (_STARTING, _DOWN, _FATAL),
    _DOWN: (_UP, _FATAL),  # An outage outlasts a close, so that the next loop knows of it.
    _FATAL: (_STARTING, _UP),
}


class SinkHealth:
    """Times are on the scale of `time.monotonic`. The lane's lock guards every change."""

    def __init__(self, changed: Signal) -> None:
        self.state = _STARTING
        #: Whether the plugin can be called.
        self.is_open = False
        self.outage: Outage | None = None
        self.failures = 0
        #: How long a loop's end waits for a probe. It grows for a sink that is slow to answer.
        self.last_probe_timeout = LAST_PROBE
        #: When the failures in a row began, by `retry_clock`.
        self.failing_since = inf
        self.failed_at = self.probe_at = self.paused_until = -inf
        self._paused_for = 0.0
        #: It has shown that it works, so a refusal of an event up to this number is that event's.
        self.proven_through = 0
        self._oldest_refused = 0
        self._changed = changed

    def _move(self, state: SinkState) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self._changed.notify()

    def set_plugin_state(self, *, is_open: bool, is_fatal: bool) -> None:
        self.is_open = is_open and not is_fatal
        if is_fatal:
            self._move(_FATAL)
        elif is_open and self.outage is Outage.CANNOT_OPEN:
            self.outage, self.failures, self.failing_since = None, 0, inf
            self._move(_UP)
        else:
            self._move(_DOWN if self.state is _DOWN else _UP if is_open else _STARTING)

    def note_success(self, now: float) -> None:
        """Note an accepted call. One that was under way does not end a pause that was asked for."""
        if now >= self.paused_until and self.state is not _FATAL:
            self.outage, self.failures, self.failing_since = None, 0, inf
            self.last_probe_timeout = LAST_PROBE
            self._move(_UP if self.is_open or self.state is _DOWN else _STARTING)

    def note_failure(self, outage: Outage, now: float, delay: float, pause: float = 0) -> None:
        """Note a failed call or open. `delay` is the backoff, and `pause` the sink's own wish."""
        self.failing_since = min(self.failing_since, self.retry_clock(now))
        if pause and now + pause > self.paused_until:
            self._paused_for += now + pause - max(now, self.paused_until)
            self.paused_until = now + pause
        # Calls that were already under way when it went down do not lengthen the backoff.
        if self.state is not _DOWN or now >= self.probe_at:
            self.failures += 1
        self.outage, self.failed_at = outage, now
        self.probe_at = max(now + delay, self.paused_until)
        is_certain = pause or outage in (Outage.HANGS, Outage.REFUSES_ALL)
        if (is_certain or self.failures >= _FAILURES_TO_DOWN) and self.state is not _FATAL:
            self._move(_DOWN)

    def note_refused_backlog(self, oldest: int) -> None:
        self._oldest_refused = oldest

    def note_accepted_sample(self, number: int, last_number: int) -> None:
        """If it takes the oldest event that it refused, it was down. If another, it was not."""
        if number != self._oldest_refused:
            self.proven_through = last_number

    def note_cut_short(self, now: float, waited: float) -> None:
        """Note that a loop's end waited this long for an answer, in vain."""
        delay = _REST_FOR_EACH_WAIT * min(waited, self.last_probe_timeout)
        if self.state is _DOWN and waited >= self.last_probe_timeout:
            self.last_probe_timeout = min(2 * self.last_probe_timeout, LONGEST_BACKOFF)
        self.note_failure(Outage.HANGS, now, delay)
        if not self.is_open:
            self.outage = Outage.CANNOT_OPEN

    def retry_clock(self, now: float) -> float:
        """Return a time that stands still during the pauses that the sink asked for."""
        return max(now, self.paused_until) - self._paused_for
