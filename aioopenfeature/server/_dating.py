"""When an event happened, by the server's clock.

The report counts an action only if it came after the user's exposure. So wherever a time is
uncertain, an exposure gets the earliest that it can be, and a tracked event the latest.
"""

from datetime import UTC, datetime, timedelta

from aioopenfeature.server._batches import SentEvent

#: No browser's event is dated further back than this from its arrival.
MAX_AGE_MS = 5 * 60 * 1000
#: The longest that a request is taken to be on its way. A larger gap is a clock that is wrong.
_MAX_TRANSIT_MS = 10_000
#: A `creationDate` is in seconds, but some clients write milliseconds, which are above this.
_MAX_SECONDS = 9_999_999_999
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def date_from_service(event: SentEvent, arrival_ms: int) -> datetime:
    """A service's clock is believed."""
    return _as_datetime(_claimed_ms(event, arrival_ms))


def date_from_browser(event: SentEvent, arrival_ms: int, sent_at_ms: float | None) -> datetime:
    """A browser's clock may be hours out, but it does tell how old an event was when it left."""
    time_ms = _claimed_ms(event, arrival_ms)
    if sent_at_ms is not None:
        # This is the clock's error plus the time in transit, so adding it dates the event late.
        # An exposure that was slow to arrive would then follow a click that came quickly.
        gap_ms = arrival_ms - sent_at_ms
        is_clock_right = 0 <= gap_ms <= _MAX_TRANSIT_MS
        if not (event.is_exposure and is_clock_right):
            time_ms += gap_ms
    return _as_datetime(min(max(time_ms, arrival_ms - MAX_AGE_MS), arrival_ms))


def _claimed_ms(event: SentEvent, arrival_ms: int) -> float:
    if event.creation_date_ms is not None:
        return event.creation_date_ms
    seconds = event.creation_date
    if seconds is None:
        return arrival_ms
    if seconds > _MAX_SECONDS:
        return seconds
    start_ms = seconds * 1000
    if event.is_exposure or not seconds.is_integer():
        return start_ms
    # It happened at some time in that second, and before it arrived.
    return min(start_ms + 999, max(start_ms, arrival_ms))


def _as_datetime(time_ms: float) -> datetime:
    return _EPOCH + timedelta(milliseconds=time_ms)
