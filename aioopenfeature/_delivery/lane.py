"""One sink's bounded queue. It belongs to no loop, and any thread may add to it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from time import monotonic, time

from msgspec import Struct, field
from msgspec.structs import replace

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._delivery.counting.ledger import Ledger, Loss, Watch
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.outcomes.decision import Policy
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkHealth, SinkState
from aioopenfeature._delivery.store import MemoryStore, Store, by_number
from aioopenfeature._model.events import Event

#: No queue is this long. Python compares it faster than a larger number.
NEVER = 2**30 - 1
#: Freeing more events than this at once would hold up the loop.
FREE_AT_ONCE = 2500


class Sink(Struct, frozen=True):
    """How to reach a provider or an exporter."""

    send: Callable[[list[Entry]], Awaitable[object]]
    #: Where a plain `def` runs. A call that timed out may still hold one of these.
    threads: ThreadPool
    #: False for a provider's one-event `track`, which is sent again only if it sent nothing.
    repeatable: bool = True
    #: The kinds of event that it takes, and which of those. None takes all.
    kinds: tuple[str, ...] = ("tracking",)
    accept: Callable[[Event], object] | None = None


def for_batches(
    method: Callable[..., object], threads: ThreadPool
) -> Callable[[list[Entry]], Awaitable[object]]:
    """Make a `Sink.send` of a plugin's `def` or `async def` that takes a list of events."""
    call = awaitable(method, threads)
    return lambda entries: call([entry.event for entry in entries])


class LaneState(Enum):
    IN_USE = auto()
    #: Another lane has replaced it, or its exporter has been removed. It is drained first.
    RETIRED = auto()
    #: It is retired, and a loop has ended before it was drained.
    CARRIED_OVER = auto()
    REMOVED = auto()


_MOVES = {
    LaneState.IN_USE: (LaneState.RETIRED,),
    LaneState.RETIRED: (LaneState.CARRIED_OVER, LaneState.REMOVED),
    LaneState.CARRIED_OVER: (LaneState.REMOVED,),
    LaneState.REMOVED: (),
}


class WaiterState(Enum):
    WAITING = auto()
    #: The caller was cancelled, and its event keeps its place.
    ABANDONED = auto()
    DONE = auto()


class Waiter(Struct, eq=False):
    """An event that waits for room under `overflow="wait"`. The lane grants that once."""

    lane: Lane
    entry: Entry
    state: WaiterState = WaiterState.WAITING
    changed: Signal = field(default_factory=Signal)


def _make_store(
    settings: Delivery, ledger: Ledger, lock: threading.RLock, changed: Callable[[bool], None]
) -> Store:
    if settings.spool is None:
        return MemoryStore(settings)
    from aioopenfeature._delivery.spool.store import SpoolStore

    return SpoolStore(settings, ledger, lock, changed)


class Lane:
    """Events on their way to one sink. Callers offer them, and a `Schedule` takes them."""

    def __init__(self, name: str, stats_key: str, settings: Delivery, sink: Sink) -> None:
        self.name = name
        self.stats_key = stats_key
        self.settings = settings
        self.sink = sink
        self.accept = sink.accept
        durable = settings.spool is not None
        self.policy = Policy(settings.retry_for, sink.repeatable, durable, doubts_refusals=durable)
        #: This many events leave at once, while there is still room behind them for more. Fewer
        #: wait for `flush_interval`.
        self.full_batch = max(1, min(settings.batch_size, settings.queue_size // 2))
        #: False while the instance is stopped, and once the lane has been removed.
        self._is_accepting = True
        self.state = LaneState.IN_USE
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child does this, and leaves what it inherited to the parent."""
        self.lock = threading.RLock()  # Re-entrant, for `track_nowait` in a signal handler.
        #: For the workers: there may be something to do.
        self.changed = Signal()
        self.sink.threads.on_free = self.changed.notify
        self.ledger = Ledger(self.name)
        self.seen = self.ledger.seen
        self.store = _make_store(self.settings, self.ledger, self.lock, self._on_store_change)
        self.health = SinkHealth(self.changed)
        #: Entries up to this number leave now, whether or not they fill a batch.
        self._due_through = 0
        #: `offer` wakes the workers when this many entries are ready.
        self.wake_at = NEVER
        #: The batches that have been taken and not settled, each under its first entry's number.
        self.taken: dict[int, Entry] = {}
        #: The size of each batch that a loop's end cut short, and since when it has been failing.
        self.retrying: dict[int, tuple[int, float]] = {}
        self._waiters: deque[Waiter] = deque()
        self._abandoned = self._abandoned_bytes = 0

    # The caller's side.

    def offer(self, event: Event, can_wait: bool = False) -> Waiter | Lane | None:
        """Queue an event. Gives what the caller may wait for: room, or this crowded lane."""
        size = event._measure()
        try:
            self.lock.acquire()  # Half the cost of `with`. It is in the `try` for Ctrl-C's sake.
            ledger, store = self.ledger, self.store
            if self.policy.durable:
                ledger.note_caller()
            ledger.last_number = number = ledger.last_number + 1
            if not store.pending:
                ledger.pending_since = time()
            entry = Entry(number, size, event)
            if self._is_accepting and not self._waiters and store.append(entry):
                if not store.is_crowded:
                    if len(store.ready) >= self.wake_at:
                        self._wake()
                    return None
                self._due_through = number  # A batch must not wait to fill while room runs out.
                self._wake()
                will_wait = can_wait and self.settings.overflow == "wait" and not store.is_writing
                return None if will_wait else self
            if waiter := self._overflow(entry, can_wait):
                return waiter
        finally:
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:  # Ctrl-C came while it was waiting for the lock.
                pass
        ledger.report()
        return self

    def _wake(self) -> None:
        if self.wake_at != NEVER:
            self.wake_at = NEVER
            self.changed.notify()

    def _overflow(self, entry: Entry, can_wait: bool) -> Waiter | None:
        policy, lose = self.settings.overflow, self.ledger.lose_unsaved
        if not self._is_accepting:
            lose([entry], "dropped", "the instance is stopped")
            return None
        if entry.size > self.settings.queue_bytes:
            lose([entry], "failed", "too large: one event is over queue_bytes")
            return None
        self._due_through = entry.number
        self._wake()
        if policy == "wait" and can_wait:
            self._waiters.append(waiter := Waiter(self, entry))
            return waiter
        if policy == "drop_oldest" and (oldest := self.store.evict_oldest(entry.size)):
            lose(oldest, "dropped", "the queue is full")
            if self.store.append(entry):
                return None
        lose([entry], "dropped", "the queue is full")
        return None

    def abandon(self, waiter: Waiter) -> None:
        """A cancelled caller's event stays, unless such events have doubled the queue."""
        with self.lock:
            if waiter.state is not WaiterState.WAITING:
                return
            count, size = self._abandoned + 1, self._abandoned_bytes + waiter.entry.size
            if count <= self.settings.queue_size and size <= self.settings.queue_bytes:
                waiter.state = WaiterState.ABANDONED
                self._abandoned, self._abandoned_bytes = count, size
                return
            self._waiters.remove(waiter)
            self.ledger.lose_unsaved([self._release(waiter)], "dropped", "the queue is full")
            self._grant_room()
        self.ledger.report()

    def _grant_room(self) -> None:
        while self._waiters and self.store.append(self._waiters[0].entry):
            self._due_through = self._release(self._waiters.popleft()).number
            self._wake()

    def _release(self, waiter: Waiter) -> Entry:
        if waiter.state is WaiterState.ABANDONED:
            self._abandoned -= 1
            self._abandoned_bytes -= waiter.entry.size
        waiter.state = WaiterState.DONE
        waiter.changed.notify()
        return waiter.entry

    def refuse(self, why: str) -> None:
        """Count an event that is unfit to be queued."""
        with self.lock:
            self.ledger.refuse(why)
        self.ledger.report()

    def count_filtered(self) -> None:
        """Count an event that `before_send` or `accept` turned away."""
        with self.lock:
            self.ledger.filtered += 1

    # The workers' side. They hold the lock.

    def has_batch(self) -> bool:
        ready = self.store.ready
        return len(ready) >= self.full_batch or (
            bool(ready) and ready[0].number <= self._due_through
        )

    def wake_when(self, count: int) -> None:
        """Have `offer` signal `changed` once this many entries are ready."""
        self.wake_at = count

    def make_due(self) -> None:
        """Have all that has been offered leave without waiting to fill a batch."""
        self._due_through = self.ledger.last_number

    def take(self, count: int, start: int = 0) -> list[Entry]:
        entries = self.store.take(min(count, len(self.store.ready)), start)
        self.taken[entries[0].number] = entries[0]
        if self._waiters:
            self._grant_room()
        return entries

    def settle(self, entries: Sequence[Entry], failure: str | None = None) -> None:
        """Count taken entries as delivered, or as failed for this cause."""
        self.store.settle(entries, failure)
        if failure is None:
            self.ledger.deliver(entries)
        else:
            self.ledger.lose(entries, "failed", failure)
        if self._waiters:
            self._grant_room()

    def give_back(self, entries: list[Entry]) -> None:
        self.store.give_back(entries)
        self.make_due()

    def end_batch(self, key: int) -> None:
        """Note that every entry of a batch has been settled or given back."""
        del self.taken[key]

    def _on_store_change(self, is_full: bool) -> None:
        if is_full:
            self.make_due()
        self._grant_room()
        self.changed.notify()

    # The owner's side.

    def set_stopped(self, is_stopped: bool) -> None:
        self._is_accepting = not (is_stopped or self.is_removed)

    def retire(self) -> None:
        self.state = checked_move(_MOVES, self.state, LaneState.RETIRED)

    def carry_over(self) -> None:
        self.state = checked_move(_MOVES, self.state, LaneState.CARRIED_OVER)

    def remove(self) -> None:
        self.state = checked_move(_MOVES, self.state, LaneState.REMOVED)
        self._is_accepting = False

    @property
    def is_retired(self) -> bool:
        return self.state is not LaneState.IN_USE

    @property
    def is_removed(self) -> bool:
        return self.state is LaneState.REMOVED

    def oldest_age(self) -> float | None:
        """Give the seconds for which the oldest pending event has waited, if one is in memory."""
        with self.lock:
            entries = [*self.taken.values(), *self.store.oldest()]
            if not entries:
                return None
            # An event may bear any time, but it has not waited since before the lane was empty.
            made = min(entries, key=by_number).event._time_ns / 1e9
            since = self.ledger.pending_since
            return max(time() - (made if since <= made <= time() else since), 0)

    @property
    def pending(self) -> int:
        with self.lock:
            return self.store.pending + len(self._waiters)

    @property
    def unsaved(self) -> int:
        """The pending events that would be lost with the process."""
        with self.lock:
            return self.store.unsaved + len(self._waiters)

    def is_saved_through(self, number: int, check: int) -> bool | None:
        with self.lock:
            answer = self.store.is_saved_through(number, check)
            is_waiting = self._waiters and self._waiters[0].entry.number <= number
            return None if answer and is_waiting else answer

    def stats(self) -> DeliveryStats:
        with self.lock:
            return self.ledger.stats(self.pending)

    @contextmanager
    def watching(self, changed: Signal) -> Iterator[Watch]:
        """Have what is pending now leave without waiting to fill a batch, and follow it."""
        with self.lock:
            self.make_due()
            watch = Watch(self.ledger.last_number, self.pending, changed)
            watches = self.ledger.watches
            watches.append(watch)
            self.store.hurry()
        self.changed.notify()
        try:
            yield watch
        finally:
            with self.lock:
                watches.remove(watch)

    def lose_unsaved(self, how: Loss, why: str) -> bool:
        """Give up on some events that no disk will keep. Call it until it returns False."""
        with self.lock:
            entries = self.store.evict_unsaved(FREE_AT_ONCE)
            if not entries and not self._is_accepting:
                count = min(len(self._waiters), FREE_AT_ONCE)
                entries = [self._release(self._waiters.popleft()) for _ in range(count)]
            if entries:
                self.ledger.lose_unsaved(entries, how, why)
                self._grant_room()
            else:
                self.ledger.end_watches()
            return bool(entries)

    # Its counts.

    @property
    def delivered(self) -> int:
        return self.ledger.delivered

    @property
    def lost(self) -> int:
        """The events that were dropped or that failed."""
        return sum(self.ledger.lost.values())

    @property
    def last_number(self) -> int:
        """The number of its newest event. It rises with each one that is offered."""
        return self.ledger.last_number

    @property
    def last_delivery(self) -> float | None:
        """When the sink last accepted an event, in seconds since the epoch."""
        return self.ledger.last_delivery

    def report_losses(self) -> None:
        """Log every loss that has not been logged yet. Call it without the lock."""
        self.ledger.report(everything=True)

    # Its sink. Times are on the scale of `time.monotonic`.

    def note_plugin_state(self, *, is_open: bool, is_fatal: bool) -> None:
        """Note whether the plugin can be called, and whether it has failed for good."""
        with self.lock:
            self.health.set_plugin_state(is_open=is_open, is_fatal=is_fatal)

    def note_open_failure(self, why: str, delay: float) -> None:
        """Note that the plugin could not be opened, and will be tried again after `delay`."""
        with self.lock:
            self.ledger.note_error(why)
            self.health.note_failure(Outage.CANNOT_OPEN, monotonic(), delay)

    def limit_retries(self, retry_for: float, *, trusts_refusals: bool) -> None:
        """Before the start: shorten `retry_for`, and perhaps take every refusal as final."""
        self.policy = replace(
            self.policy,
            retry_for=min(retry_for, self.policy.retry_for),
            doubts_refusals=self.policy.doubts_refusals and not trusts_refusals,
        )

    @property
    def reported_state(self) -> SinkState:
        """The sink's state as `health()` shows it."""
        return self.health.state

    @property
    def is_down(self) -> bool:
        """Whether the sink is in an outage, and so gets only one probe at a time."""
        return self.health.state is SinkState.DOWN

    @property
    def is_fatal(self) -> bool:
        return self.health.state is SinkState.FATAL

    @property
    def is_hung(self) -> bool:
        return self.health.outage is Outage.HANGS

    @property
    def is_refusing_backlog(self) -> bool:
        """Whether the sink is down because it has refused every spooled event that was tried."""
        return self.health.outage is Outage.REFUSES_ALL

    @property
    def is_repeatable(self) -> bool:
        """Whether a call that was cut short can safely be made again."""
        return self.policy.repeatable

    @property
    def failed_at(self) -> float:
        """When a call, or a round of probes, last failed."""
        return self.health.failed_at

    @property
    def probe_at(self) -> float:
        """When a sink that is down is next tried."""
        return self.health.probe_at

    @property
    def paused_until(self) -> float:
        """When the pause that the sink asked for, as with Retry-After, ends."""
        return self.health.paused_until

    @property
    def last_probe_timeout(self) -> float:
        """How long a loop's end waits for a probe of a sink that is down."""
        return self.health.last_probe_timeout

    # Its spool. A lane that has none does nothing here, and has nothing to wait for.

    @property
    def spool_directory(self) -> Path | None:
        return self.store.directory

    @property
    def spool_error(self) -> OSError | None:
        """Why the directory cannot be used, if that is a set-up mistake."""
        return self.store.error

    @property
    def spool_changed(self) -> Signal:
        """Notified when the spool has loaded, saved or closed."""
        return self.store.changed

    @property
    def is_spool_open(self) -> bool:
        return not self.store.is_closed

    @property
    def is_loading(self) -> bool:
        """Whether the spool is still looking for a backlog, which will then count as pending."""
        return self.store.is_loading

    def is_saving(self, through: int) -> bool:
        """Say whether the spool is closing, or is still writing the events up to this number."""
        if self.store.is_closing:
            return True
        return self.store.is_writing and self.is_saved_through(through, 0) is None

    def open_spool(self) -> None:
        """Begin to find the events of earlier runs."""
        self.store.open()

    def pause_spool(self) -> None:
        """Go on saving, and keep hold of what is saved, but find no more."""
        self.store.pause()

    def close_spool(self) -> None:
        """Begin to save what can be saved, and to let go of it."""
        self.store.close()

    def join_spool(self, timeout: float) -> None:
        """Block until a close is done, where there is no loop to wait on."""
        self.store.join(timeout)

    def inherit_backlog(self, gone: Lane) -> int:
        """Take on what a removed lane of this name left in the same spool, and count it."""
        if gone.spool_directory != self.spool_directory:
            return 0
        count = gone.store.disown()
        if count:
            self.store.look_again()
        return count


#: What `offer` gave a caller to wait for, from each lane that did.
Holds = tuple[Waiter | Lane, ...]
