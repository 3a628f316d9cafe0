"""The part of a spool that is in memory: what waits for the disk, and what has come from it.

Callers fill the *intake*. The `SpoolWriter` moves its entries to the disk, and only then are they
*ready* for the workers. While the sink keeps up, the same entries go straight on; once it falls
behind, they are read back as there is room. While the disk is failing they are *memory-only*.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from math import ceil

from aioopenfeature._concurrency.native import Doorbell
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.counting.ledger import Ledger, Loss
from aioopenfeature._delivery.entries import Entry, number_of, total_size
from aioopenfeature._delivery.spool.request import Request
from aioopenfeature._delivery.store import NEWEST, OLDEST, Store, pop_first, pop_to_free

#: The share of `queue_bytes` that is read ahead from the disk, and that makes the intake crowded.
_SHARE_OF_BYTES = 1 / 8
#: At least this many events are read ahead, if `queue_size` and their bytes allow.
_LEAST_READ_AHEAD = 10_000


class SpoolStore(Store):
    """The lane's lock guards every field. The methods for the writer take it themselves."""

    def __init__(
        self,
        settings: Delivery,
        ledger: Ledger,
        lock: AbstractContextManager[object],
        start_writer: Callable[[], None],
    ) -> None:
        super().__init__(settings)
        self._ledger = ledger
        self._lock = lock
        self._start_writer = start_writer
        #: Whether the writer's thread is running. The writer sets this.
        self.has_writer = False
        #: Rung when the writer has something to do.
        self.bell = Doorbell()
        # A probe that takes the newest ready entry wants a newer one next time. The writer can
        # load one from the disk, or let one from the intake pass a spool that is full.
        self.load_newest = Request()
        self.pass_newest = Request()

        self._intake: deque[Entry] = deque()
        #: The entries that the writer has taken from the intake. Only its thread changes this.
        self.writing: list[Entry] = []
        #: The events, ready or taken, that the disk does not have, by number. One has no entry if
        #: a worker had taken it when its file was lost.
        self._memory_only: dict[int, Entry | None] = {}
        #: What the writer has yet to delete from the disk, and to set aside for each cause.
        self._delivered: list[int] = []
        self._refused: dict[str, list[Entry]] = {}
        #: The pending events whose files were let go at the last close.
        self._left_on_disk = 0

        #: The bytes in the intake or being written, and the bytes that are ready or taken.
        self._intake_bytes = 0
        self._loaded_bytes = 0
        self._share_bytes = ceil(self._max_bytes * _SHARE_OF_BYTES)
        self._crowded_count = ceil(self._max_count / 2)
        two_batches = 2 * settings.batch_size
        self._read_ahead_count = min(self._max_count, max(two_batches, _LEAST_READ_AHEAD))

    # For the lane, in any thread.

    def append(self, entry: Entry) -> bool:
        count = len(self._intake) + 1
        size = self._intake_bytes + entry.size
        if count > self._max_count or size > self._most_intake_bytes():
            return False
        # A signal handler may track or exit after any call, so the counts come first.
        self._intake_bytes += entry.size
        self.pending += 1
        self.is_crowded = count >= self._crowded_count or size >= self._share_bytes
        self._intake.append(entry)
        self.bell.ring()
        if not self.has_writer:
            self._start_writer()
        return True

    def _most_intake_bytes(self) -> int:
        """Give what is left of `queue_bytes` beside the entries that are ready or taken."""
        left = self._max_bytes - self._loaded_bytes
        if self._memory_only:
            return max(left, 0)
        # A large chunk may be read past its share, which must not keep new events from the disk.
        return max(left, self._share_bytes)

    def evict_oldest(self, size: int) -> list[Entry]:
        excess = self._intake_bytes + size - self._most_intake_bytes()
        entries = pop_to_free(self._intake, excess)
        self._uncount_unwritten(entries)
        return entries

    def evict_unsaved(self, count: int) -> list[Entry]:
        if self.has_writer:  # It may yet save them.
            return []
        if self.ready:  # After a close, the only ready entries are those that the disk lacks.
            entries = self.take(min(count, len(self.ready)))
            self.settle(entries)
        else:
            entries = pop_first(self._intake, min(count, len(self._intake)))
            self._uncount_unwritten(entries)
        return entries

    def _uncount_unwritten(self, entries: Sequence[Entry]) -> None:
        self._intake_bytes -= total_size(entries)
        self.pending -= len(entries)

    def take(self, count: int, start: int = OLDEST) -> list[Entry]:
        if start == NEWEST:
            self.load_newest.ask()
            self.pass_newest.ask()
        self.bell.ring()
        return super().take(count, start)

    def give_back(self, entries: list[Entry]) -> None:
        super().give_back(entries)
        self.bell.ring()

    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        numbers = [entry.number for entry in entries]
        self.pending -= len(entries)
        self._loaded_bytes -= total_size(entries)
        self.note_safe(numbers)
        if refusal is None:
            self._delivered += numbers
        else:
            self._refused.setdefault(refusal, []).extend(entries)
        self.bell.ring()

    def oldest(self) -> list[Entry]:
        return [queue[0] for queue in (self.ready, self.writing, self._intake) if queue]

    @property
    def fullness(self) -> float:
        by_count = len(self._intake) / self._crowded_count
        return max(by_count, self._intake_bytes / self._share_bytes)

    @property
    def unsaved(self) -> int:
        return len(self._intake) + len(self.writing) + len(self._memory_only)

    # For the writer: from the intake to the disk.

    @property
    def intake_count(self) -> int:
        return len(self._intake)

    def has_unwritten_through(self, number: int) -> bool:
        """Say whether an event up to this number is still on its way to the disk."""
        with self._lock:
            oldest_queue = self.writing or self._intake
            return bool(oldest_queue) and oldest_queue[0].number <= number

    def has_unwritten_after(self, number: int) -> bool:
        with self._lock:
            return bool(self._intake) and self._intake[-1].number > number

    def begin_writing(self, max_count: int, max_bytes: int) -> None:
        """Move the oldest entries of the intake to `writing`, until a limit is reached."""
        size = 0
        with self._lock:
            while self._intake and len(self.writing) < max_count and size < max_bytes:
                entry = self._intake.popleft()
                self.writing.append(entry)
                size += entry.size

    def put_back(self, keep: int) -> None:
        """Return all but the first `keep` entries of `writing` to the intake."""
        with self._lock:
            self._intake.extendleft(reversed(self.writing[keep:]))
            del self.writing[keep:]

    def end_writing(self, *, make_ready: bool) -> None:
        """Empty `writing`. Entries that are not made ready now are read from the disk later."""
        with self._lock:
            self._intake_bytes -= total_size(self.writing)
            if make_ready:
                self.make_ready(self.writing)
            self.writing.clear()

    def bypass_disk(self) -> bool:
        """Make `writing` ready without saving it, and say whether memory had room for that."""
        with self._lock:
            # These have an allowance of their own, so a backlog on disk does not hold them up.
            has_allowance = len(self._memory_only) < self._read_ahead_count
            if not (has_allowance or self.has_room_to_read_ahead):
                return False
            self._memory_only.update({entry.number: entry for entry in self.writing})
            self.end_writing(make_ready=True)
        return True

    def lose_writing(self, entries: list[Entry], how: Loss, why: str) -> None:
        """Give up on some entries of `writing`."""
        numbers = {entry.number for entry in entries}
        with self._lock:
            self.writing[:] = [entry for entry in self.writing if entry.number not in numbers]
            self._uncount_unwritten(entries)
            self._ledger.lose_unsaved(entries, how, why)

    def drop_unwritten(self, why: str) -> None:
        """Give up on `writing`, and on the whole intake."""
        with self._lock:
            entries = [*self.writing, *self._intake]
            self._intake.clear()
            self.lose_writing(entries, "dropped", why)

    @property
    def has_memory_only(self) -> bool:
        return bool(self._memory_only)

    def some_memory_only(self, count: int) -> list[Entry]:
        """Give up to `count` entries that the disk lacks, in order."""
        with self._lock:
            at_hand = (entry for entry in self._memory_only.values() if entry is not None)
            return sorted(islice(at_hand, count), key=number_of)

    def note_safe(self, numbers: Iterable[int]) -> None:
        """Note that these events are on disk now, or no longer need to be."""
        with self._lock:
            if self._memory_only:
                for number in numbers:
                    self._memory_only.pop(number, None)

    # For the writer: from the disk to the workers.

    @property
    def is_read_ahead_full(self) -> bool:
        return self._loaded_bytes >= self._share_bytes

    @property
    def has_room_to_read_ahead(self) -> bool:
        return len(self.ready) < self._read_ahead_count and not self.is_read_ahead_full

    def make_ready(self, entries: list[Entry]) -> None:
        with self._lock:
            self.ready.extend(entries)
            self._loaded_bytes += total_size(entries)

    def _remove_ready(self, numbers: Container[int]) -> list[Entry]:
        removed = [entry for entry in self.ready if entry.number in numbers]
        kept = [entry for entry in self.ready if entry.number not in numbers]
        self.ready.clear()
        self.ready.extend(kept)
        self._loaded_bytes -= total_size(removed)
        return removed

    def unload(self, numbers: Collection[int]) -> bool:
        """Leave these events only on disk, unless a worker has one. Say whether that was done."""
        with self._lock:
            still_ready = [entry for entry in self.ready if entry.number in numbers]
            if len(still_ready) < len(numbers):
                return False
            self._remove_ready(numbers)
        return True

    def drop_ready(self, numbers: Container[int], why: str) -> None:
        """Give up on these events, but for those that a worker has."""
        with self._lock:
            dropped = self._remove_ready(numbers)
            if dropped:
                self.pending -= len(dropped)
                self._ledger.lose(dropped, "dropped", why)

    @property
    def has_settled(self) -> bool:
        return bool(self._delivered or self._refused)

    def take_settled(self) -> tuple[list[int], dict[str, list[Entry]]]:
        """Give the numbers that were delivered, and the entries refused for each cause, once."""
        with self._lock:
            settled = self._delivered, self._refused
            self._delivered = []
            self._refused = {}
        return settled

    # For the writer: files that are found, lost and let go.

    def adopt(self, events: int, span: int, created: float) -> int:
        """Count a file's events as pending. Reserve `span` numbers for them, and give the first.

        `created` is when the file was made, in seconds since the epoch.
        """
        with self._lock:
            counted_already = min(events, self._left_on_disk)
            self._left_on_disk -= counted_already
            if not self.pending or created < self._ledger.pending_since:
                self._ledger.pending_since = created
            self.pending += events - counted_already
            first_number = self._ledger.adopt(events - counted_already, span)
            if counted_already:  # They have new numbers, by which no flush is watching for them.
                self._ledger.end_watches()
            return first_number

    def note_lost_file(self, unread: int, loaded: list[int], why: str) -> None:
        """Count the `unread` events of a file as failed. Its `loaded` ones are now memory-only."""
        with self._lock:
            if loaded:
                ready = {entry.number: entry for entry in self.ready}
                self._memory_only.update({number: ready.get(number) for number in loaded})
            if unread:
                self.pending -= unread
                self._ledger.lose_unread(unread, why)

    def leave_on_disk(self, saved: Container[int]) -> None:
        """At a close: keep in memory only what the disk lacks. The rest still counts as pending."""
        with self._lock:
            self._remove_ready(saved)
            self._memory_only = {entry.number: entry for entry in self.ready}
            self._left_on_disk = self.pending - self.unsaved
            self._ledger.end_watches()

    def disown(self) -> int:
        """Stop counting what a close left on disk, and return its number."""
        with self._lock:
            count = self._left_on_disk
            self._left_on_disk = 0
            self.pending -= count
            self._ledger.disown(count)
            return count
