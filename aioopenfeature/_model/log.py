"""The package's logger, and warnings that are limited in rate."""

import logging
from collections.abc import Hashable
from time import monotonic

logger = logging.getLogger("aioopenfeature")


class Throttle:
    """Lets each kind of message through once in `interval` seconds, in bounded memory."""

    __slots__ = ("_interval", "_kinds", "_next")

    def __init__(self, interval: float = 60.0, kinds: int = 32) -> None:
        self._interval = interval
        self._kinds = kinds
        self._next: dict[Hashable, float] = {}

    def allows(self, kind: Hashable) -> bool:
        now = monotonic()
        if self._next.get(kind, now) > now:
            return False
        if len(self._next) >= self._kinds:
            self._next = {k: due for k, due in self._next.copy().items() if due > now}
            if len(self._next) >= self._kinds:
                return False
        self._next[kind] = now + self._interval
        return True

    def warn(self, kind: Hashable, message: str, *args: object) -> None:
        if self.allows(kind):
            logger.warning(message, *args)

    def reset(self) -> None:
        self._next = {}


#: For odd values, which are met while a context is built, before any instance sees it.
value_warnings = Throttle()
