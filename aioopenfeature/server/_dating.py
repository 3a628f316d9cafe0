"""When an event happened, by the server's clock.

The report counts an action only if it came after the user's exposure. So wherever a time is
uncertain, an exposure gets the earliest that it can be, and a tracked event the latest.
"""

from datetime import UTC, datetime, timedelta

from aioopenfeature.server._batches import SentEvent

#: No browser's event is dated further back than this from its arrival. `client.js` knows it too.
_MAX_AGE_MS = 5 * 60 * 1000
#: The longest that a request can be on its way, because `client.js` then gives it up.
_MAX_TRANSIT_MS = 10_000
#: A `creationDate` is in seconds, but some clients write milliseconds, which are above this.
_MAX_SECONDS = 9_999_999_999
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def date_from_service(event: SentEvent, arrival_ms: int) -> datetime:
    """A service's clock is believed."""
    return _as_datetime(_claimed_ms(event, arrival_ms))


class BrowserDates:
    """Dates the events of one batch, which must be given in their order.

    A browser's clock may be hours out, but it does tell how old an event was when it left.
    """

    def __init__(self, arrival_ms: int, sent_at_ms: float | None) -> None:
        self._arrival_ms = arrival_ms
        #: The clock's error plus the time in transit. Adding it dates an event a little late.
        self._gap_ms = 0 if sent_at_ms is None else arrival_ms - sent_at_ms
        self._has_dated_an_action = False

    def date(self, event: SentEvent) -> datetime:
        if event.is_exposure:
            return _as_datetime(self._earliest_ms(event))
        self._has_dated_an_action = True
        return _as_datetime(self._latest_ms(event))

    def _earliest_ms(self, exposure: SentEvent) -> float:
        time_ms = _claimed_ms(exposure, self._arrival_ms)
        is_clock_right = 0 <= self._gap_ms <= _MAX_TRANSIT_MS
        # An action was dated late, so an exposure that followed it has to be dated late too.
        if self._has_dated_an_action or not is_clock_right:
            time_ms += self._gap_ms
        return self._near_arrival(time_ms, _MAX_AGE_MS)

    def _latest_ms(self, action: SentEvent) -> float:
        time_ms = _claimed_ms(action, self._arrival_ms) + self._gap_ms
        # With this margin, a very old action still follows its exposure if that arrives later.
        time_ms = self._near_arrival(time_ms, _MAX_AGE_MS - _MAX_TRANSIT_MS)
        if action.not_before_ms is None:
            return time_ms
        # Its exposure went in another request, which was slow or is still on its way.
        exposed_ms = min(action.not_before_ms + self._gap_ms, self._arrival_ms + _MAX_TRANSIT_MS)
        return max(time_ms, exposed_ms)

    def _near_arrival(self, time_ms: float, max_age_ms: int) -> float:
        return min(max(time_ms, self._arrival_ms - max_age_ms), self._arrival_ms)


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
