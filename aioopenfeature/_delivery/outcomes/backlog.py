"""Noticing that a sink which works is falling behind, because all its calls are busy."""

from math import inf

from aioopenfeature._concurrency.durations import BACKLOG_LOOK
from aioopenfeature._delivery.outcomes.sink_health import LONG_AGO

#: A burst makes a backlog grow once. One that has grown this many times is not going to clear.
_GROWTHS_TO_WARN = 3
#: A rise by less than this factor may be only the wavering of a backlog that is steady.
_LEAST_GROWTH = 1.2


class BacklogWatch:
    """Looks at a lane's backlog now and then, until it has had cause for one warning."""

    def __init__(self) -> None:
        #: When `look` is next due, on the scale of `time.monotonic`.
        self.look_at = LONG_AGO
        #: Since a call was last free: the backlog when it last grew, and how often it has.
        self._last_high: int | None = None
        self._growths = 0

    def look(self, backlog: int, now: float, *, are_calls_busy: bool) -> bool:
        """Say whether it is time for the warning. That is true at most once."""
        self.look_at = now + BACKLOG_LOOK
        if not are_calls_busy:
            self._last_high = None
            self._growths = 0
        elif self._last_high is None:
            self._last_high = backlog
        elif backlog > self._last_high * _LEAST_GROWTH:
            self._last_high = backlog
            self._growths += 1
        if self._growths < _GROWTHS_TO_WARN:
            return False
        self.look_at = inf
        return True
