"""The number of events that each user may send in a minute."""

from collections import OrderedDict
from math import ceil
from time import monotonic

import attrs

from aioopenfeature.server._bodies import Refusal
from aioopenfeature.server._callers import Browser

_MINUTE = 60.0
#: About 5 MB of users. Past this, the one who has been quiet for longest is forgotten.
MAX_USERS = 20_000


@attrs.define
class _Minute:
    ends: float
    events: int = 0


class RateLimit:
    """A user's minute begins with their first event."""

    def __init__(self, events_per_minute: int) -> None:
        self._limit = events_per_minute
        #: By the hash of the targeting key, so that an entry's size does not depend on the key's.
        self._minutes: OrderedDict[int, _Minute] = OrderedDict()

    def spend(self, browser: Browser, events: int) -> None:
        """Count all of these events, or refuse all of them."""
        limit = f"the limit is {self._limit:,} events a minute for each user"
        if events > self._limit:  # No wait would help, so the caller has to send fewer at once.
            raise Refusal(413, f"the batch has too many events: {limit}")
        user, now = hash(browser.user.targeting_key), monotonic()
        minute = self._minutes.pop(user, None)
        if minute is None or minute.ends <= now:
            minute = _Minute(now + _MINUTE)
        self._minutes[user] = minute
        if len(self._minutes) > MAX_USERS:
            self._minutes.popitem(last=False)
        if minute.events + events > self._limit:
            wait = {"Retry-After": str(ceil(minute.ends - now))}
            raise Refusal(429, f"too many events: {limit}", headers=wait)
        minute.events += events

    def give_back(self, browser: Browser, events: int) -> None:
        """Stop counting events that the server has asked to be sent again."""
        if minute := self._minutes.get(hash(browser.user.targeting_key)):
            minute.events = max(0, minute.events - events)
