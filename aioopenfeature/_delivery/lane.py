"""One sink's bounded queue. It belongs to no loop, and any thread may add to it."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from time import monotonic, time
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from aioopenfeature._concurrency.native import RLock
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._delivery.counting.callers import Caller
from aioopenfeature._delivery.counting.ledger import Ledger, Loss, Watch
from aioopenfeature._delivery.entries import Entry, number_of
from aioopenfeature._delivery.outcomes.backlog import BacklogWatch
from aioopenfeature._delivery.outcomes.call_limit import CallLimit, CallRange
from aioopenfeature._delivery.outcomes.decision import Policy
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkHealth, SinkState
from aioopenfeature._delivery.store import OLDEST, MemoryStore, Store
from aioopenfeature._model.events import Event

if TYPE_CHECKING:
    from aioopenfeature._delivery.spool.writer import SpoolWriter

#: As `wake_at`, this means that new events do not wake the workers, since no queue is so long.
#: It is not infinity because `offer` compares with it, and a small integer is quicker.
NEVER = 2**30 - 1
#: Freeing more events than this at once would hold up the loop.
FREE_AT_ONCE = 2500
_FULL = "the queue is full"


class Sink(Struct, frozen=True):
    """How to reach a provider or an exporter."""

    send: Callable[[list[Entry]], Awaitable[object]]
    #: Where a plain `def` runs. A call that timed out may still hold one of these.
    threads: ThreadPool
    #: How many calls it may have in flight.
    calls: CallRange
    #: False for a provider's one-event `track`, which is sent again only if it sent nothing.
    repeatable: bool = True
    #: The kinds of event that it takes.
    kinds: tuple[str, ...] = ("tracking",)
    #: Says which of those events it takes. With None, it takes them all.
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
    #: It has been drained or given up on, and takes no more events.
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
    #: Its event has been queued, or dropped.
    DONE = auto()


class Waiter(Struct, eq=False):
    """An event that waits for room under `overflow="wait"`, and the signal that it has got it."""

    lane: Lane
    entry: Entry
    state: WaiterState = WaiterState.WAITING
    changed: Signal = field(default_factory=Signal)


class InterruptedBatch(Struct, frozen=True):
    """A batch that was being retried when its loop ended. The next loop carries on from here."""

    size: int
    #: When it first failed, by the sink's `retry_clock`.
    failing_since: float


class DiskMark(Struct, frozen=True):
    """What a caller waits to have on disk."""

    last_number: int
    #: The ticket of a check that the spool's files are still there. With 0, none is waited for.
    file_check: int = 0


class Lane:
    """Events on their way to one sink. Callers offer them, and a `Schedule` takes them.

    `lock` guards the lane, its `store`, its `ledger`, its `health` and its `limit`. Those belong to
    this package: the core uses the lane's methods and properties.
    """

    def __init__(self, name: str, stats_key: str, settings: Delivery, sink: Sink) -> None:
        self.name = name
        self.stats_key = stats_key
        self.settings = settings
        self.sink = sink
        self.accept = sink.accept
        has_spool = settings.spool is not None
        self.policy = Policy(
            retry_for=settings.retry_for,
            repeatable=sink.repeatable,
            durable=has_spool,
            doubts_refusals=has_spool,
        )
        #: This many events leave at once, while there is still room behind them for more. Fewer
        #: wait for `flush_interval`.
        self.full_batch = max(1, min(settings.batch_size, settings.queue_size // 2))
        #: False while the instance is stopped, and once the lane has been removed.
        self._is_accepting = True
        self.state = LaneState.IN_USE
        self.reset()

    def reset(self) -> None:
        """Start empty. A forked child does this, and leaves what it inherited to the parent."""
        # The lock is re-entrant because a signal handler may call `track_nowait`.
        self.lock = RLock()
        #: Tells the workers that there may be something to do.
        self.changed = Signal()
        self.sink.threads.on_free = self.changed.notify
        self.ledger = Ledger(self.name)
        self.seen = self.ledger.seen
        self.health = SinkHealth(self.changed)
        self.limit = CallLimit(self.sink.calls, self.settings.timeout)
        self.backlog_watch = BacklogWatch()
        #: The thread that keeps the store on disk, if the lane has a spool.
        self.disk = self._make_disk()
        self.store: Store = MemoryStore(self.settings) if self.disk is None else self.disk.store
        #: Entries up to this number leave now, whether or not they fill a batch.
        self._due_through = 0
        #: `offer` wakes the workers when this many entries are ready.
        self.wake_at = NEVER
        #: The first entry of each batch that has been taken and not settled, by its number.
        self.taken: dict[int, Entry] = {}
        #: These are also kept by the number of their first entry.
        self.interrupted: dict[int, InterruptedBatch] = {}
        #: The events that wait for room, oldest first.
        self._waiters: deque[Waiter] = deque()
        self._abandoned_count = 0
        self._abandoned_bytes = 0

    def _make_disk(self) -> SpoolWriter | None:
        if self.settings.spool is None:
            return None
        # It is imported here so that an application with no spool does not load SQLite.
        from aioopenfeature._delivery.spool.writer import SpoolWriter

        return SpoolWriter(self.settings, self.ledger, self.lock, self._on_spool_change)

    def _on_spool_change(self, send_now: bool) -> None:
        if send_now:
            self.make_due()
        self._grant_room()
        self.changed.notify()

    # For callers of `track`.

    def offer(self, event: Event, can_wait: bool = False) -> Waiter | Lane | None:
        """Queue an event, and give what a caller who can wait should wait for.

        Usually that is nothing. It is a `Waiter` if the event needs room. If the lane is crowded or
        has dropped the event, it is the lane itself, which the caller passes to `Pacer.relieve` so
        that the workers get a pause in which to catch up.
        """
        size = event._measure()
        try:
            # This costs half as much as `with`. It is inside the `try`, so that a Ctrl-C which
            # comes just after it still releases the lock.
            self.lock.acquire()
            ledger, store = self.ledger, self.store
            if self.disk is not None:
                ledger.persist_losses.note_caller()
            number = ledger.last_number + 1
            ledger.last_number = number
            if not store.pending:
                ledger.pending_since = time()
            entry = Entry(number, size, event)
            if self._is_accepting and not self._waiters and store.append(entry):
                if store.is_crowded:
                    return self._hurry_crowded(number, can_wait)
                if len(store.ready) >= self.wake_at:
                    self._wake()
                return None
            waiter = self._overflow(entry, can_wait)
            if waiter is not None:
                return waiter
        finally:
            try:  # noqa: SIM105
                self.lock.release()
            except RuntimeError:  # A Ctrl-C came while it was still waiting for the lock.
                pass
        ledger.report()
        return self

    def _hurry_crowded(self, newest_number: int, can_wait: bool) -> Lane | None:
        """Send without waiting to fill a batch, and give this lane if its caller should pause."""
        self._send_through(newest_number)
        # A caller who will wait once the queue is full need not pause before that, unless the
        # spool's thread needs the processor.
        will_wait = can_wait and self.settings.overflow == "wait"
        return None if will_wait and not self.is_writing else self

    def _send_through(self, number: int) -> None:
        self._due_through = number
        self._wake()

    def _wake(self) -> None:
        if self.wake_at != NEVER:
            self.wake_at = NEVER
            self.changed.notify()

    def _overflow(self, entry: Entry, can_wait: bool) -> Waiter | None:
        """Deal with an entry that could not be appended."""
        if not self._is_accepting:
            self.ledger.lose_unsaved([entry], "dropped", "the instance is stopped")
            return None
        if entry.size > self.settings.queue_bytes:
            self.ledger.lose_unsaved([entry], "failed", "too large: one event is over queue_bytes")
            return None
        self._send_through(entry.number)
        if self.settings.overflow == "wait" and can_wait:
            waiter = Waiter(self, entry)
            self._waiters.append(waiter)
            return waiter
        if self.settings.overflow == "drop_oldest":
            oldest = self.store.evict_oldest(entry.size)
            if oldest:
                self.ledger.lose_unsaved(oldest, "dropped", _FULL)
                if self.store.append(entry):
                    return None
        self.ledger.lose_unsaved([entry], "dropped", _FULL)
        return None

    def abandon(self, waiter: Waiter) -> None:
        """Keep a cancelled caller's event in line, unless such events have doubled the queue."""
        with self.lock:
            if waiter.state is not WaiterState.WAITING:
                return
            count = self._abandoned_count + 1
            size = self._abandoned_bytes + waiter.entry.size
            if count <= self.settings.queue_size and size <= self.settings.queue_bytes:
                waiter.state = WaiterState.ABANDONED
                self._abandoned_count = count
                self._abandoned_bytes = size
                return
            self._waiters.remove(waiter)
            self._release(waiter)
            self.ledger.lose_unsaved([waiter.entry], "dropped", _FULL)
            self._grant_room()
        self.ledger.report()

    def _grant_room(self) -> None:
        """Queue the waiting events, in order, as far as there is room."""
        while self._waiters and self.store.append(self._waiters[0].entry):
            waiter = self._waiters.popleft()
            self._release(waiter)
            self._send_through(waiter.entry.number)

    def _release(self, waiter: Waiter) -> None:
        if waiter.state is WaiterState.ABANDONED:
            self._abandoned_count -= 1
            self._abandoned_bytes -= waiter.entry.size
        waiter.state = WaiterState.DONE
        waiter.changed.notify()

    def refuse(self, why: str) -> None:
        """Count an event that is unfit to be queued."""
        with self.lock:
            self.ledger.refuse(why)
        self.ledger.report()

    def count_filtered(self) -> None:
        """Count an event that `before_send` or `accept` turned away."""
        with self.lock:
            self.ledger.filtered += 1

    # For callers of `flush` and `persist`.

    @contextmanager
    def watching(self, changed: Signal) -> Iterator[Watch]:
        """Have what is pending now leave without waiting to fill a batch, and follow it."""
        with self.lock:
            self.make_due()
            watch = Watch(self.ledger.last_number, self.pending, changed)
            watches = self.ledger.watches  # After a fork, `self.ledger` would be another one.
            watches.append(watch)
            if self.disk is not None:
                self.disk.hurry()
        self.changed.notify()
        try:
            yield watch
        finally:
            with self.lock:
                watches.remove(watch)

    @property
    def is_being_flushed(self) -> bool:
        return bool(self.ledger.watches)

    def begin_persist(self, caller: Caller) -> DiskMark:
        """Have what is pending now saved at once, and give the mark to wait for."""
        with self.lock:
            self.ledger.persist_losses.begin_persist(caller)
            if self.disk is None:
                return DiskMark(self.last_number)
            return DiskMark(self.last_number, self.disk.hurry())

    def is_saved_through(self, mark: DiskMark) -> bool | None:
        """Say whether the pending events up to a mark are on disk. None if they may yet be."""
        with self.lock:
            if self.disk is None:
                return not self.pending
            is_saved = self.disk.is_saved_through(mark.last_number, mark.file_check)
            if is_saved and self._waiters and self._waiters[0].entry.number <= mark.last_number:
                return None  # One of them is still waiting for room in the store.
            return is_saved

    def end_persist(self, caller: Caller, mark: DiskMark) -> bool:
        """Say whether all up to the mark is on disk, and nothing of this caller's was lost."""
        with self.lock:
            is_saved = self.is_saved_through(mark) is True
            losses = self.ledger.persist_losses
            has_lost_none = losses.end_persist(caller, mark.last_number, is_saved=is_saved)
            return is_saved and has_lost_none

    # For the workers, which hold the lock.

    def has_batch(self) -> bool:
        """Say whether enough entries are ready to fill a batch, or any that must leave now."""
        ready = self.store.ready
        if not ready:
            return False
        return len(ready) >= self.full_batch or ready[0].number <= self._due_through

    def has_too_few_calls(self) -> bool:
        """Say whether a batch is waiting because as many are out as the limit allows."""
        return len(self.taken) >= self.limit.calls and self.has_batch()

    def wake_when(self, count: int) -> None:
        """Have `offer` signal `changed` once this many entries are ready."""
        self.wake_at = count

    def make_due(self) -> None:
        """Have all that has been offered leave without waiting to fill a batch."""
        self._due_through = self.ledger.last_number

    def take(self, count: int, start: int = OLDEST) -> list[Entry]:
        """Begin a batch of up to `count` entries. At least one must be ready."""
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

    def end_batch(self, first_number: int) -> None:
        """Note that every entry of a batch has been settled or given back."""
        del self.taken[first_number]

    # For the core: the lane's life.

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

    def lose_unsaved(self, how: Loss, why: str) -> bool:
        """Give up on some events that no disk will keep. Call it until it returns False."""
        with self.lock:
            entries = self.store.evict_unsaved(FREE_AT_ONCE)
            if not entries and not self._is_accepting:
                entries = self._release_waiters(FREE_AT_ONCE)
            if not entries:
                self.ledger.end_watches()
                return False
            self.ledger.lose_unsaved(entries, how, why)
            self._grant_room()
            return True

    def _release_waiters(self, most: int) -> list[Entry]:
        entries: list[Entry] = []
        while self._waiters and len(entries) < most:
            waiter = self._waiters.popleft()
            self._release(waiter)
            entries.append(waiter.entry)
        return entries

    # For the core: its counts.

    @property
    def pending(self) -> int:
        with self.lock:
            return self.store.pending + len(self._waiters)

    @property
    def unsaved(self) -> int:
        """The pending events that would be lost with the process."""
        with self.lock:
            return self.store.unsaved + len(self._waiters)

    def stats(self) -> DeliveryStats:
        with self.lock:
            return self.ledger.stats(self.pending)

    def oldest_age(self) -> float | None:
        """Give the seconds for which the oldest pending event has waited, if one is in memory."""
        with self.lock:
            entries = [*self.taken.values(), *self.store.oldest()]
            if not entries:
                return None
            now = time()
            waiting_since = min(entries, key=number_of).event._time_ns / 1e9
            # A caller may give an event any time. One that is in the future, or from before the
            # lane was last empty, says nothing of how long it has waited.
            if not self.ledger.pending_since <= waiting_since <= now:
                waiting_since = self.ledger.pending_since
            return max(now - waiting_since, 0)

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

    # For the core: its sink. Times are on the scale of `time.monotonic`.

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
        """The sink's state as `health()` shows it. One that refuses everything is down."""
        return self.health.reported_state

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

    # For the core: its spool. A lane that has none does nothing here, and has nothing to wait for.

    @property
    def spool_directory(self) -> Path | None:
        return None if self.disk is None else self.disk.directory

    @property
    def spool_error(self) -> OSError | None:
        """Why the directory cannot be used, if that is a set-up mistake."""
        return None if self.disk is None else self.disk.error

    @property
    def spool_changed(self) -> Signal:
        """Notified when the spool has loaded, saved or closed."""
        return Signal() if self.disk is None else self.disk.changed

    @property
    def is_spool_open(self) -> bool:
        return self.disk is not None and not self.disk.is_closed

    @property
    def is_loading(self) -> bool:
        """Whether the spool is still looking for a backlog, which will then count as pending."""
        return self.disk is not None and self.disk.is_loading

    @property
    def is_writing(self) -> bool:
        """Whether the spool's thread is at work, and would go faster if callers paused."""
        return self.disk is not None and self.disk.is_writing

    def is_saving(self, through: int) -> bool:
        """Say whether the spool is closing, or is still writing the events up to this number."""
        if self.disk is not None and self.disk.is_closing:
            return True
        return self.is_writing and self.is_saved_through(DiskMark(through)) is None

    def open_spool(self) -> None:
        """Begin to find the events of earlier runs."""
        if self.disk is not None:
            self.disk.open()

    def pause_spool(self) -> None:
        """Go on saving, and keep hold of what is saved, but find no more."""
        if self.disk is not None:
            self.disk.pause()

    def close_spool(self) -> None:
        """Begin to save what can be saved, and to let go of it."""
        if self.disk is not None:
            self.disk.close()

    def join_spool(self, timeout: float) -> None:
        """Block until a close is done, where there is no loop to wait on."""
        if self.disk is not None:
            self.disk.join(timeout)

    def inherit_backlog(self, gone: Lane) -> int:
        """Take on what a removed lane of this name left in the same spool, and count it."""
        if self.disk is None or gone.disk is None or gone.disk.directory != self.disk.directory:
            return 0
        count = gone.disk.disown()
        if count:
            self.disk.look_again()
        return count


#: What `offer` gave a caller to wait for, from each lane that did.
Holds = tuple[Waiter | Lane, ...]
