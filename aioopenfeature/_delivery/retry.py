"""What to do when a call to a sink fails."""

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._support.encoding import UnsentError
from aioopenfeature._support.failures import backoff, describe
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)

_BISECTION_CALLS = 64


class Recovery:
    """The efforts made for one batch, from its first failure until all of it is settled."""

    def __init__(self, lane: Lane, now: float) -> None:
        self._lane = lane
        self._give_up_at = now + lane.settings.retry_for
        self._failures = 0
        self._spare_calls = _BISECTION_CALLS

    def handle(
        self, parts: list[list[Entry]], error: BaseException, now: float
    ) -> tuple[float, float]:
        """Settle what can be settled of `parts[-1]`, and leave the rest there to be sent again.

        Returns how long to wait first: the least that the sink allows, and the time to back off.
        """
        lane, entries = self._lane, parts[-1]
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        why = describe(error, (event for _, event in entries))
        lane.ledger.last_error = why
        parts.pop()

        if isinstance(error, BatchTooLargeError | BatchRejectedError):
            self._halve(parts, entries, isinstance(error, BatchRejectedError), why)
            return 0, 0
        if isinstance(error, PartialError):
            entries = self._settle_part(entries, error, why)
            if not entries:
                return 0, 0
            if isinstance(error, UnsentError) and error.rejected:
                parts.append(entries)
                return 0, 0
        elif isinstance(error, PermanentError) or not (
            lane.sink.repeatable or isinstance(error, RetryableError)
        ):
            lane.lose(entries, "failed", why)
            return 0, 0

        self._failures += 1
        asked = getattr(error, "retry_after", None)
        least = asked if isinstance(asked, int | float) and asked > 0 else 0
        delay = backoff(self._failures)
        if not (lane.spool and lane.spool.holds(entries)):
            if now + least >= self._give_up_at:
                lane.lose(entries, "failed", why)
                return 0, 0
            delay = min(delay, self._give_up_at - now)
        parts.append(entries)
        lane.ledger.retried += len(entries)
        lane.ledger.throttle.warn(
            "retry", "%s: sending failed, and will be retried: %s", lane.name, why
        )
        return least, max(least, delay)

    def _halve(
        self, parts: list[list[Entry]], entries: list[Entry], bisecting: bool, why: str
    ) -> None:
        if len(entries) == 1 or (bisecting and self._spare_calls < 2):
            self._lane.lose(entries, "failed", why)
            return
        if bisecting:
            self._spare_calls -= 2
        middle = len(entries) // 2
        parts += entries[middle:], entries[:middle]

    def _settle_part(self, entries: list[Entry], error: PartialError, why: str) -> list[Entry]:
        accepted: list[Entry] = []
        rejected: list[Entry] = []
        again: list[Entry] = []
        for entry in entries:
            key = entry[1].id
            group = rejected if key in error.rejected else again if key in error.retry else accepted
            group.append(entry)
        if accepted:
            self._lane.deliver(accepted)
        if rejected:
            self._lane.lose(rejected, "failed", why)
        return again
