"""One sink's bounded queue. It belongs to no loop, and any thread may add to it."""

import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

import attrs

from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._delivery.ledger import Entry, Ledger, Loss, Watch
from aioopenfeature._model.events import Event
from aioopenfeature._support.signal import Signal
from aioopenfeature._support.threads import ThreadPool

if TYPE_CHECKING:
    from aioopenfeature._delivery.spool import Spool

NEVER = sys.maxsize


@attrs.frozen
class Sink:
    """How to reach a provider or an exporter."""

    send: Callable[[list[Entry]], Awaitable[object]]
    #: Where a plain `def` runs. A call that timed out may still hold one of these.
    threads: ThreadPool
    #: False for a provider's one-event `track`, which is sent again only if it asks to be.
    repeatable: bool = True
    #: Which events it takes. None takes all.
    accept: Callable[[Event], object] | None = None


class Lane:
    """Events on their way to one sink.

    Events enter `intake` and workers take them from `queue`. Those are one deque, unless there is a
    spool, which sits between the two.
    """

    def __init__(self, name: str, settings: Delivery, sink: Sink) -> None:
        self.name = name
        self.settings = settings
        self.sink = sink
        self.accept = sink.accept
        #: This many events leave at once, while there is still room behind them for more. Fewer
        #: wait for `flush_interval`.
        self.full_batch = max(1, min(settings.batch_size, settings.queue_size // 2))
        self.accepting = True
        self._directory = (
            None if settings.spool is None else Path(settings.spool).expanduser().absolute()
        )
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child does this, and leaves what it inherited to the parent."""
        self.lock = threading.RLock()  # Re-entrant, for `track_nowait` in a signal handler.
        self.ledger = Ledger(self.name)
        self.seen = self.ledger.seen
        self.queue: deque[Entry] = deque()
        self.intake = self.queue
        self.last_number = 0
        #: Entries up to this number leave now, whether or not they fill a batch.
        self.due_through = 0
        #: `offer` calls `_wake` when `intake` reaches this length.
        self.wake_at = NEVER
        #: For the workers: there may be something to do.
        self.changed = Signal()
        self.sink_ready = False
        self.sink_fatal = False
        self.busy_since = 0.0
        self._in_flight = 0
        self._waiters: deque[tuple[int, Signal]] = deque()
        self._wake: Callable[[], None] = self.changed.notify
        self.spool: Spool | None = None
        if self._directory is not None:
            from aioopenfeature._delivery import spool

            self.spool = spool.Spool(self, self._directory)
            self.intake, self._wake, self.wake_at = deque(), self.spool.wake, 1
        self.set_accepting(self.accepting)

    def set_accepting(self, accepting: bool) -> None:
        self.accepting = accepting
        self._room = self.settings.queue_size if accepting else 0

    def set_sink_state(self, *, ready: bool, fatal: bool = False) -> None:
        self.sink_ready, self.sink_fatal = ready, fatal
        if fatal and self.spool:  # Its events stay on disk, so nobody need wait for them.
            with self.lock:
                for watch in self.ledger.watches:
                    watch.give_up()
        self.changed.notify()

    # The caller's side.

    def offer(self, event: Event, can_wait: bool = False) -> Entry | None:
        """Queue an event. If this returns its entry, the caller must `wait_for_room`."""
        try:
            self.lock.acquire()  # Half the cost of `with`. It is in the `try` for Ctrl-C's sake.
            self.ledger.submitted += 1
            self.last_number = number = self.last_number + 1
            intake = self.intake
            if len(intake) < self._room:
                intake.append((number, event))
                if len(intake) < self.wake_at:
                    return None
                self.wake_at = NEVER
                overflowed = None
            else:
                overflowed = (number, event)
                if self._overflow(overflowed, can_wait):
                    return overflowed
        finally:
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:  # Ctrl-C came while it was waiting for the lock.
                pass
        if overflowed:
            self.ledger.report()
        else:
            self._wake()
        return None

    def _overflow(self, entry: Entry, can_wait: bool) -> bool:
        policy = self.settings.overflow
        if not self.accepting:
            self.ledger.lose([entry], "dropped", "the instance is stopped")
        elif policy == "wait" and can_wait:
            self.intake.append(entry)
            return True
        else:
            if policy == "drop_oldest":
                self.intake.append(entry)
                entry = self.intake.popleft()
            if self.spool:
                self.spool.note_unsaved([entry])
            self.ledger.lose([entry], "dropped", "the queue is full")
        return False

    async def wait_for_room(self, entry: Entry) -> None:
        """Wait until `entry`, which is queued past the limit, is within it."""
        waiter = entry[0], Signal()
        self._waiters.append(waiter)
        try:
            await waiter[1].wait_until(lambda: self._has_room_for(entry[0]))
        except BaseException:
            with self.lock, suppress(ValueError):
                self._waiters.remove(waiter)
            self.stop_waiting(entry)
            raise

    def _has_room_for(self, number: int) -> bool:
        with self.lock:
            size = self.settings.queue_size
            return len(self.intake) <= size or number - self.intake[0][0] < size

    def stop_waiting(self, entry: Entry) -> None:
        """A cancelled caller's event stays, unless such events have doubled the queue."""
        with self.lock, suppress(ValueError):
            if len(self.intake) > 2 * self.settings.queue_size + len(self._waiters):
                self.intake.remove(entry)
                if self.spool:
                    self.spool.note_unsaved([entry])
                self.ledger.lose([entry], "dropped", "the queue is full")
        self.ledger.report()

    def release_waiters(self) -> None:
        while self._waiters and self._has_room_for(self._waiters[0][0]):
            self._waiters.popleft()[1].notify()

    def refuse(self, why: str) -> None:
        """Count an event that is unfit to be queued."""
        with self.lock:
            self.ledger.submitted += 1
            self.ledger.count_loss(1, "failed", why)
        self.ledger.report()

    def count_filtered(self) -> None:
        """Count an event that `before_send` or `accept` turned away."""
        with self.lock:
            self.ledger.filtered += 1

    @property
    def backlog(self) -> int:
        return max(len(self.queue), len(self.intake))

    def is_falling_behind(self) -> bool:
        """Say whether a backlog is growing that the sink, given time, would work off."""
        backlog = self.backlog
        if backlog < min(max(2 * self.full_batch, 1000), (self.settings.queue_size + 1) // 2):
            return False
        if self.spool and len(self.intake) == backlog:
            return self.spool.is_writing()
        # A large batch takes a working sink longer, so more silence is needed to doubt it.
        now = monotonic() - self.full_batch * 2e-4
        just_begun = not self.busy_since or now - self.busy_since < 0.1
        return now - self.ledger.last_delivery < 1.0 or (just_begun and not self.sink_fatal)

    def lacks_only_a_worker(self, count: int) -> bool:
        """Say whether `count` more events would overflow a queue whose sink is ready and idle."""
        if len(self.queue) + count <= self.settings.queue_size:
            return False
        return self.sink_ready and not (self._in_flight or self.sink.threads.is_full)

    # The workers' side.

    def has_batch(self) -> bool:
        with self.lock:
            queue = self.queue
            return len(queue) >= self.full_batch or (
                bool(queue) and queue[0][0] <= self.due_through
            )

    def batches_through(self, number: int) -> int:
        """Say about how many batches the queued entries up to this number would make."""
        with self.lock:
            count = min(len(self.queue), number - self.queue[0][0] + 1) if self.queue else 0
            return -(-count // self.full_batch)

    def take(self) -> list[Entry]:
        """Take the next batch, if one is due. Each entry must then be settled or given back."""
        with self.lock:
            queue = self.queue
            if not queue or (len(queue) < self.full_batch and queue[0][0] > self.due_through):
                return []
            count = min(len(queue), self.settings.batch_size)
            entries = [queue.popleft()] if count == 1 else [queue.popleft() for _ in range(count)]
            self._in_flight += count
            if self._waiters:
                self.release_waiters()
            if self.spool:
                self.spool.note_taken()
            return entries

    def deliver(self, entries: Sequence[Entry]) -> None:
        with self.lock:
            self._in_flight -= len(entries)
            self.ledger.deliver(entries)
            if self.spool:
                self.spool.note_settled(entries)

    def lose(self, entries: Sequence[Entry], how: Loss, why: str) -> None:
        with self.lock:
            self._in_flight -= len(entries)
            self.ledger.lose(entries, how, why)
            if self.spool:
                self.spool.note_settled(entries)
        self.ledger.report()

    def give_back(self, entries: list[Entry]) -> None:
        with self.lock:
            entries.sort(reverse=True)
            self._in_flight -= len(entries)
            self.queue.extendleft(entries)
            self.due_through = max(self.due_through, entries[0][0])

    # The owner's side.

    @property
    def pending(self) -> int:
        with self.lock:
            spooled = len(self.intake) + self.spool.held if self.spool else 0
            return len(self.queue) + self._in_flight + spooled

    def stats(self) -> DeliveryStats:
        with self.lock:
            return self.ledger.stats(self.pending)

    def hurry(self) -> None:
        """Have everything that is queued now leave without waiting to fill a batch."""
        with self.lock:
            self.due_through = self.last_number
        self.changed.notify()
        if self.spool:
            self.spool.hurry()

    def watch(self, changed: Signal) -> Watch:
        """Hurry what is pending now, and follow it until `unwatch`."""
        with self.lock:
            watch = Watch(self.last_number, self.pending, changed)
            self.ledger.watches.append(watch)
        self.hurry()
        return watch

    def unwatch(self, watch: Watch) -> None:
        with self.lock, suppress(ValueError):
            self.ledger.watches.remove(watch)

    def drop_all(self, why: str) -> None:
        """Count whatever is still in memory as dropped."""
        with self.lock:
            entries = list(self.queue)
            self.queue.clear()
            entries += self.intake
            self.intake.clear()
            if entries:
                self.ledger.lose(entries, "dropped", why)
            for watch in self.ledger.watches:
                watch.give_up()
            self.release_waiters()
