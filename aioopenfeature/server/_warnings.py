"""Warnings that callers can cause, and so must not be able to fill the log with."""

from time import monotonic

from aioopenfeature.integrations._shared import logger

_INTERVAL = 60.0


class Warnings:
    """Logs each of a few fixed kinds of warning at most once a minute."""

    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def warn(self, kind: str, message: str) -> None:
        now = monotonic()
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + _INTERVAL
            logger.warning("%s. This is said at most once a minute.", message)
