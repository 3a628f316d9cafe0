"""What became of a lane's events: the counts, the warnings, and who is waiting to know."""

from collections.abc import Sequence
from time import monotonic
from typing import Literal, TypeAlias

from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._delivery.seen import Seen
from aioopenfeature._model.events import Event
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._support.signal import Signal

#: An event with its place in the lane's order.
Entry: TypeAlias = tuple[int, Event]
Loss: TypeAlias = Literal["dropped", "failed"]


class Watch:
    """Follows the events that were pending at one moment, and no later ones."""

    __slots__ = ("changed", "last", "left", "whole")

    def __init__(self, last: int, left: int, changed: Signal) -> None:
        self.last = last
        self.left = left
        self.whole = True
        self.changed = changed

    def note(self, entries: Sequence[Entry], *, lost: bool) -> None:
        count = len([None for number, _ in entries if number <= self.last])
        if count:
            self.left -= count
            self.whole &= not lost
            if self.left <= 0:
                self.changed.notify()

    def give_up(self) -> None:
        if self.left > 0:
            self.left, self.whole = 0, False
            self.changed.notify()


class Ledger:
    """One lane's accounts. The lane's lock guards every change."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.submitted = 0
        self.delivered = 0
        self.retried = 0
        self.filtered = 0
        self.lost: dict[Loss, int] = {"dropped": 0, "failed": 0}
        self.last_error: str | None = None
        self.last_delivery = -float("inf")
        self.watches: list[Watch] = []
        self.seen = Seen()
        self.throttle = Throttle()
        self._unreported: dict[tuple[Loss, str], tuple[int, str]] = {}

    def deliver(self, entries: Sequence[Entry]) -> None:
        self.delivered += len(entries)
        self.last_delivery = monotonic()
        for watch in self.watches:
            watch.note(entries, lost=False)

    def lose(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        for _, event in entries:
            if event.kind == "feature":
                self.seen.forget(event)
        for watch in self.watches:
            watch.note(entries, lost=True)
        self.count_loss(len(entries), how, why)

    def count_loss(self, count: int, how: Loss, why: str) -> None:
        self.lost[how] += count
        if how == "failed":
            self.last_error = why
        cause = how, why.partition(":")[0]
        self._unreported[cause] = self._unreported.get(cause, (0, why))[0] + count, why

    def report(self, *, everything: bool = False) -> None:
        """Log losses, each cause once a minute. Call it without the lock: handlers may block."""
        for cause in list(self._unreported):
            if everything or self.throttle.allows(cause):
                count, why = self._unreported.pop(cause, (0, ""))
                if count:
                    logger.warning("%s: %d event(s) %s: %s", self.label, count, cause[0], why)

    def stats(self, pending: int) -> DeliveryStats:
        return DeliveryStats(
            submitted=self.submitted,
            delivered=self.delivered,
            pending=pending,
            retried=self.retried,
            filtered=self.filtered,
            last_error=self.last_error,
            **self.lost,
        )


def total(first: DeliveryStats, second: DeliveryStats) -> DeliveryStats:
    counts = ("submitted", "delivered", "dropped", "failed", "pending", "retried", "filtered")
    return DeliveryStats(
        **{name: getattr(first, name) + getattr(second, name) for name in counts},
        last_error=second.last_error or first.last_error,
    )
