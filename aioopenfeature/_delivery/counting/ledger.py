"""What became of a lane's events: the counts, the warnings, and who is waiting to know."""

from collections.abc import Sequence
from time import time
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

from msgspec import Struct

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._delivery.counting.callers import Caller, giving_caller
from aioopenfeature._delivery.counting.seen import Seen
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._model.log import Throttle, logger

Loss: TypeAlias = Literal["dropped", "failed"]

#: After a loss of more events than this, all exposures are forgotten, which is quicker.
_FORGET_ONE_BY_ONE = 2000
#: In place of a caller's count of losses: one that no true count equals.
_HAS_LOST = -1


class Watch(Struct, eq=False):
    """Follows the events that were pending at one moment, and no later ones."""

    last: int
    left: int
    changed: Signal
    lost: int = 0

    def note(self, entries: Sequence[Entry]) -> int:
        count = len([None for entry in entries if entry.number <= self.last])
        self.left -= count
        if count and self.left <= 0:
            self.changed.notify()
        return count


class Ledger:
    """One lane's accounts. The lane's lock guards every change."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.delivered = self.retried = self.filtered = 0
        self.lost: dict[Loss, int] = {"dropped": 0, "failed": 0}
        #: Each event that is submitted takes the next number. A spool reserves some to spare.
        self.last_number = self._spare_numbers = 0
        self.last_error: str | None = None
        #: When it last ceased to be empty, and last delivered, in seconds since the epoch.
        self.pending_since = 0.0
        self.last_delivery: float | None = None
        self.watches: list[Watch] = []
        self.seen = Seen()
        self.throttle = Throttle()
        #: How often events were lost before they reached a disk, how many of those losses some
        #: `persist` has reported, and the highest number among the events.
        self._unsaved_losses = self._reported_losses = self._last_lost = 0
        #: `_unsaved_losses` when each caller first gave an event, since its last `persist`.
        self._callers = WeakKeyDictionary[Caller, int]()
        self._unreported: dict[tuple[Loss, str], tuple[int, str]] = {}

    def deliver(self, entries: Sequence[Entry]) -> None:
        self.delivered += len(entries)
        self.last_delivery = time()
        for watch in self.watches:
            watch.note(entries)

    def lose(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        if len(entries) > _FORGET_ONE_BY_ONE:
            self.seen.clear()
        elif not self.seen.is_empty:
            for entry in entries:
                if (event := entry.event).kind == "feature":
                    self.seen.forget(event)
        for watch in self.watches:
            watch.lost += watch.note(entries)
        self.count_loss(len(entries), how, why)

    def lose_unsaved(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        self._unsaved_losses += 1
        self._last_lost = max(self._last_lost, entries[-1].number)
        self.lose(entries, how, why)

    def refuse(self, why: str) -> None:
        """Count an event that is unfit to be queued. That concerns only its own caller."""
        self.last_number += 1
        self._callers[giving_caller()] = _HAS_LOST
        self.count_loss(1, "failed", why)

    def lose_unread(self, count: int, why: str) -> None:
        """Count events that were only on disk, and so cannot be named."""
        self.count_loss(count, "failed", why)
        self.seen.clear()
        self.end_watches()

    def count_loss(self, count: int, how: Loss, why: str) -> None:
        self.lost[how] += count
        if how == "failed":
            self.last_error = why
        cause = how, why.partition(":")[0]
        self._unreported[cause] = self._unreported.get(cause, (0, why))[0] + count, why

    def note_error(self, why: str) -> None:
        self.last_error = why

    def adopt(self, count: int, span: int) -> int:
        """Count events from a spool, or with a negative `count` cease to. Reserve numbers too."""
        self._spare_numbers += span - count
        self.last_number += span
        return self.last_number - span + 1

    def end_watches(self) -> None:
        """Tell whoever is waiting that the rest is not going to be delivered for now."""
        for watch in self.watches:
            if watch.left > 0:
                watch.left, watch.lost = 0, watch.left
                watch.changed.notify()

    def note_caller(self) -> None:
        """Note that the running task or thread is giving an event, which it may want to persist."""
        self._callers.setdefault(giving_caller(), self._unsaved_losses)

    def begin_persist(self, who: Caller) -> None:
        """Have a caller answer for the losses that nobody has been told of, too."""
        reported = self._reported_losses
        self._callers[who] = min(self._callers.get(who, reported), reported)

    def end_persist(self, who: Caller, through: int, is_saved: bool) -> bool:
        """Say whether nothing that concerns a caller was lost. `through` is its last event."""
        is_whole = self._callers.pop(who, self._reported_losses) == self._unsaved_losses
        if not is_saved:  # Its events may yet be lost.
            self._callers[who] = self._unsaved_losses
        # The loss of a later event is left for a later call to report.
        reported = self._unsaved_losses - (self._last_lost > through)
        self._reported_losses = max(self._reported_losses, reported)
        return is_whole

    def report(self, *, everything: bool = False) -> None:
        """Log losses, each cause once a minute. Call it without the lock: handlers may block."""
        for cause in list(self._unreported):
            if everything or self.throttle.allows(cause):
                count, why = self._unreported.pop(cause, (0, ""))
                if count:
                    logger.warning("%s: %d event(s) %s: %s", self.label, count, cause[0], why)

    def stats(self, pending: int) -> DeliveryStats:
        return DeliveryStats(
            submitted=self.last_number - self._spare_numbers,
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
