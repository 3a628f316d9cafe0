"""What became of a lane's events: the counts, the warnings, and who is waiting to know."""

from collections.abc import Sequence
from time import time
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._delivery.counting.persist import PersistLosses
from aioopenfeature._delivery.counting.seen import Seen
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._model.log import Throttle, logger

Loss: TypeAlias = Literal["dropped", "failed"]

#: After a loss of more events than this, all exposures are forgotten, which is quicker.
_MOST_FORGOTTEN_ONE_BY_ONE = 2000


class Watch(Struct, eq=False):
    """Follows, for a flush, the events that were pending at one moment, and no later ones."""

    last_number: int
    #: How many of them are still pending.
    left: int
    #: Notified when none is.
    changed: Signal
    lost: int = 0

    @property
    def is_over(self) -> bool:
        return self.left <= 0

    def note_settled(self, entries: Sequence[Entry], *, are_lost: bool) -> None:
        count = len([entry for entry in entries if entry.number <= self.last_number])
        if not count:
            return
        if are_lost:
            self.lost += count
        self.left -= count
        if self.is_over:
            self.changed.notify()

    def give_up(self) -> None:
        if not self.is_over:
            self.lost += self.left
            self.left = 0
            self.changed.notify()


class _Cause(NamedTuple):
    """The losses that share one warning."""

    how: Loss
    #: The start of their message, up to the colon that the particulars follow.
    summary: str


class _Unlogged(NamedTuple):
    events: int
    latest_message: str


class Ledger:
    """One lane's accounts. The lane's lock guards every change."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.delivered = 0
        self.retried = 0
        self.filtered = 0
        self.lost: dict[Loss, int] = {"dropped": 0, "failed": 0}
        #: Each event that is submitted takes the next number.
        self.last_number = 0
        #: The numbers that stand for no event of ours, such as the gaps in an adopted spool file.
        self._unused_numbers = 0
        self.last_error: str | None = None
        #: When the lane last ceased to be empty, and last delivered, in seconds since the epoch.
        self.pending_since = 0.0
        self.last_delivery: float | None = None
        self.watches: list[Watch] = []
        self.seen = Seen()
        self.persist_losses = PersistLosses()
        self.throttle = Throttle()
        self._unlogged: dict[_Cause, _Unlogged] = {}

    def deliver(self, entries: Sequence[Entry]) -> None:
        self.delivered += len(entries)
        self.last_delivery = time()
        for watch in self.watches:
            watch.note_settled(entries, are_lost=False)

    def lose(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        self._forget_exposures(entries)
        for watch in self.watches:
            watch.note_settled(entries, are_lost=True)
        self._count_loss(len(entries), how, why)

    def lose_unsaved(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        """Count the loss of events that no disk has had, which `persist` must report."""
        self.persist_losses.note_loss(entries[-1].number)
        self.lose(entries, how, why)

    def lose_unread(self, count: int, why: str) -> None:
        """Count the loss of events that were only on disk, and so cannot be told apart."""
        self._count_loss(count, "failed", why)
        self.seen.clear()
        self.end_watches()

    def refuse(self, why: str) -> None:
        """Count an event that is unfit to be queued."""
        self.last_number += 1
        self.persist_losses.note_refusal()
        self._count_loss(1, "failed", why)

    def _forget_exposures(self, entries: Sequence[Entry]) -> None:
        """See that the next exposure after a lost one is not skipped as its repeat."""
        if len(entries) > _MOST_FORGOTTEN_ONE_BY_ONE:
            self.seen.clear()
            return
        for entry in entries:
            if entry.event.kind == "feature":
                self.seen.forget(entry.event)

    def _count_loss(self, count: int, how: Loss, why: str) -> None:
        self.lost[how] += count
        if how == "failed":
            self.last_error = why
        cause = _Cause(how, why.partition(":")[0])
        earlier = self._unlogged.get(cause)
        if earlier is not None:
            count += earlier.events
        self._unlogged[cause] = _Unlogged(count, why)

    def note_error(self, why: str) -> None:
        self.last_error = why

    def adopt(self, count: int, span: int) -> int:
        """Count events from a spool as submitted. Reserve `span` numbers, and give the first."""
        first_number = self.last_number + 1
        self.last_number += span
        self._unused_numbers += span - count
        return first_number

    def disown(self, count: int) -> None:
        """Stop counting as submitted some spooled events that have gone to another owner."""
        self._unused_numbers += count

    def end_watches(self) -> None:
        """Tell whoever is waiting that the rest is not going to be delivered for now."""
        for watch in self.watches:
            watch.give_up()

    def report(self, *, everything: bool = False) -> None:
        """Log losses, each cause once a minute. Call it without the lock: handlers may block."""
        for cause in list(self._unlogged):
            if not (everything or self.throttle.allows(cause)):
                continue
            loss = self._unlogged.pop(cause, None)  # Another thread may have just logged it.
            if loss is not None and loss.events:
                message = "%s: %d event(s) %s: %s"
                logger.warning(message, self.label, loss.events, cause.how, loss.latest_message)

    def stats(self, pending: int) -> DeliveryStats:
        return DeliveryStats(
            submitted=self.last_number - self._unused_numbers,
            delivered=self.delivered,
            dropped=self.lost["dropped"],
            failed=self.lost["failed"],
            pending=pending,
            retried=self.retried,
            filtered=self.filtered,
            last_error=self.last_error,
        )


def total(first: DeliveryStats, second: DeliveryStats) -> DeliveryStats:
    return DeliveryStats(
        submitted=first.submitted + second.submitted,
        delivered=first.delivered + second.delivered,
        dropped=first.dropped + second.dropped,
        failed=first.failed + second.failed,
        pending=first.pending + second.pending,
        retried=first.retried + second.retried,
        filtered=first.filtered + second.filtered,
        last_error=second.last_error or first.last_error,
    )
