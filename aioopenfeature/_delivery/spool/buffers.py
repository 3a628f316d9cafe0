"""The part of a spool that is in memory: what waits for the disk, and what has come from it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Container, Iterable, Sequence
from itertools import islice

from aioopenfeature._concurrency.signal import Doorbell
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.counting.ledger import Ledger, Loss
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.store import Store

#: The share of `queue_bytes` that is read ahead from the disk, and that makes the intake crowded.
_SHARE = 8


class SpoolBuffers(Store):
    """Callers fill the intake, and workers empty `ready`. `SpoolStore` joins the two."""

    def __init__(self, settings: Delivery, ledger: Ledger, lock: threading.RLock) -> None:
        super().__init__(settings)
        self._ledger, self._lock = ledger, lock
        #: Rung when the thread has something to do.
        self._bell = Doorbell()
        #: How often a probe has asked for the newest event.
        self._newest_wanted = 0
        self._window = min(settings.queue_size, max(2 * settings.batch_size, 10_000))
        self._share, self._half_count = -(-self._max_bytes // _SHARE), -(-self._max_count // 2)
        self._intake: deque[Entry] = deque()
        self._writing: list[Entry] = []
        #: Bytes in the intake or being written, and bytes that are ready or taken.
        self._intake_bytes = self._loaded_bytes = 0
        #: Events that are ready or taken, and that a failing disk did not get.
        self._memory_only: dict[int, Entry | None] = {}
        self._settled: list[int] = []
        self._refusals: dict[str, list[Entry]] = {}

    # From the lane, in any thread.

    def append(self, entry: Entry) -> bool:
        count, size = len(self._intake) + 1, self._intake_bytes + entry.size
        if count > self._max_count or size + self._read_ahead_bytes > self._max_bytes:
            return False
        self._intake.append(entry)
        self._intake_bytes = size
        self.pending += 1
        self.is_crowded = count >= self._half_count or size >= self._share
        self._bell.ring()
        return True

    @property
    def _read_ahead_bytes(self) -> int:
        """A large chunk may overshoot its share, but the intake always keeps one of its own."""
        most = self._max_bytes if self._memory_only else self._max_bytes - self._share
        return min(self._loaded_bytes, most)

    def evict_oldest(self, size: int) -> list[Entry]:
        excess = self._intake_bytes + self._read_ahead_bytes + size - self._max_bytes
        self._leave_intake(entries := self._pop_for(self._intake, excess))
        return entries

    def evict_unsaved(self, count: int) -> list[Entry]:
        if not self.is_closed:
            return []
        if self.ready:  # A close leaves only what the disk did not get.
            self.settle(entries := self.take(min(count, len(self.ready))))
            return entries
        entries = [self._intake.popleft() for _ in range(min(count, len(self._intake)))]
        self._leave_intake(entries)
        return entries

    def _leave_intake(self, entries: Sequence[Entry], *, is_saved: bool = False) -> None:
        self._intake_bytes -= sum(entry.size for entry in entries)
        self.pending -= 0 if is_saved else len(entries)

    def take(self, count: int, start: int = 0) -> list[Entry]:
        self._newest_wanted += start < 0
        self._bell.ring()
        return super().take(count, start)

    def give_back(self, entries: list[Entry]) -> None:
        super().give_back(entries)
        self._bell.ring()

    def _note_safe(self, numbers: Iterable[int]) -> None:
        for number in numbers if self._memory_only else ():
            self._memory_only.pop(number, None)

    def oldest(self) -> list[Entry]:
        return [*super().oldest(), *self._writing[:1], *islice(self._intake, 1)]

    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        numbers = [entry.number for entry in entries]
        self.pending -= len(entries)
        self._loaded_bytes -= sum(entry.size for entry in entries)
        self._note_safe(numbers)
        if refusal is None:
            self._settled += numbers
        else:
            self._refusals.setdefault(refusal, []).extend(entries)
        self._bell.ring()

    @property
    def fullness(self) -> float:
        return max(len(self._intake) / self._half_count, self._intake_bytes / self._share)

    @property
    def unsaved(self) -> int:
        return len(self._intake) + len(self._writing) + len(self._memory_only)

    # From the thread.

    def _has_room_in_memory(self) -> bool:
        return len(self.ready) < self._window and self._loaded_bytes < self._share

    def _put_back(self, keep: int) -> None:
        with self._lock:
            self._intake.extendleft(reversed(self._writing[keep:]))
            del self._writing[keep:]

    def _remove_ready(self, numbers: Container[int]) -> list[Entry]:
        removed = [entry for entry in self.ready if entry.number in numbers]
        kept = [entry for entry in self.ready if entry.number not in numbers]
        self.ready.clear()
        self.ready.extend(kept)
        self._loaded_bytes -= sum(entry.size for entry in removed)
        return removed

    def _make_ready(self, entries: list[Entry]) -> bool:
        with self._lock:
            self.ready.extend(entries)
            self._loaded_bytes += sum(entry.size for entry in entries)
        return bool(entries)

    def _bypass(self) -> bool:
        """The disk has failed: pass events on in memory, as far as there is room."""
        with self._lock:
            # They get a window of their own, so that a backlog on disk does not hold them up.
            if len(self._memory_only) >= self._window and not self._has_room_in_memory():
                return False
            self._memory_only.update({entry.number: entry for entry in self._writing})
            self._leave_intake(self._writing, is_saved=True)
            self._make_ready(self._writing)
            self._writing.clear()
        return True

    def _lose(self, entries: list[Entry], how: Loss, why: str) -> None:
        numbers = {entry.number for entry in entries}
        with self._lock:
            self._writing[:] = [entry for entry in self._writing if entry.number not in numbers]
            self._leave_intake(entries)
            self._ledger.lose_unsaved(entries, how, why)

    def _lost(self, unread: int, loaded: list[int], why: str) -> None:
        with self._lock:
            ready = {entry.number: entry for entry in self.ready} if loaded else {}
            self._memory_only.update({number: ready.get(number) for number in loaded})
            self.pending -= unread
            if unread:
                self._ledger.lose_unread(unread, why)
