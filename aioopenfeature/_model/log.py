"""The package's logger, and warnings that are limited in rate."""

import logging
from collections.abc import Hashable
from time import monotonic

logger = logging.getLogger("aioopenfeature")


class Throttle:
    """Lets each kind of message through once in `interval` seconds, in bounded memory.

    While as many as `kinds` different kinds are being held back, no new kind gets through.
    """

    __slots__ = ("_allowed_at", "_interval", "_most_kinds")

    def __init__(self, interval: float = 60.0, kinds: int = 32) -> None:
        self._interval = interval
        self._most_kinds = kinds
        #: When each kind that has been let through may come again.
        self._allowed_at: dict[Hashable, float] = {}

    def allows(self, kind: Hashable) -> bool:
        now = monotonic()
        if self._allowed_at.get(kind, now) > now:
            return False
        if len(self._allowed_at) >= self._most_kinds:
            self._forget_expired(now)
            if len(self._allowed_at) >= self._most_kinds:
                return False
        self._allowed_at[kind] = now + self._interval
        return True

    def _forget_expired(self, now: float) -> None:
        known = self._allowed_at.copy()  # Another thread may add to it meanwhile.
        self._allowed_at = {kind: when for kind, when in known.items() if when > now}

    def warn(self, kind: Hashable, message: str, *args: object) -> None:
        if self.allows(kind):
            logger.warning(message, *args)

    def reset(self) -> None:
        self._allowed_at = {}


#: For odd values, which are met while a context is built, before any instance sees it.
value_warnings = Throttle()
