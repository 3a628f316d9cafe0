"""Where a lane's pending events are. `MemoryStore` is the default; `SpoolStore` is the other."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from math import ceil

from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.entries import Entry, number_of

#: Positions among the ready entries, for `Store.take`.
OLDEST = 0
NEWEST = -1


class Store(ABC):
    """The lane calls these methods under its lock, and none of them touches the disk."""

    def __init__(self, settings: Delivery) -> None:
        #: The entries that can be taken now, oldest first.
        self.ready: deque[Entry] = deque()
        #: Events that have been appended and not yet settled or evicted, wherever they are.
        self.pending = 0
        #: Whether `fullness` was 1 or more at the last append.
        self.is_crowded = False
        self._max_count = settings.queue_size
        self._max_bytes = settings.queue_bytes

    @abstractmethod
    def append(self, entry: Entry) -> bool:
        """Add an entry if there is room for it, and say whether there was."""

    @abstractmethod
    def evict_oldest(self, size: int) -> list[Entry]:
        """Remove the oldest entries to make room for one of this size; or none, if they cannot."""

    @abstractmethod
    def evict_unsaved(self, count: int) -> list[Entry]:
        """Remove up to `count` entries that are not on disk, and are not going to be."""

    def take(self, count: int, start: int = OLDEST) -> list[Entry]:
        """Take ready entries from this position on. The caller settles each, or gives it back."""
        ready = self.ready
        if start == OLDEST:
            return pop_first(ready, count)
        if start == NEWEST:
            return [ready.pop()]
        ready.rotate(-start)
        entries = pop_first(ready, count)
        ready.rotate(start)
        return entries

    def give_back(self, entries: list[Entry]) -> None:
        """Put taken entries back among the ready ones, in their old order."""
        newest = max(map(number_of, entries))
        front = list(entries)
        while self.ready and self.ready[0].number < newest:
            front.append(self.ready.popleft())
        self.ready.extendleft(sorted(front, key=number_of, reverse=True))

    @abstractmethod
    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        """End taken entries: they were delivered, or they failed for the cause in `refusal`."""

    @abstractmethod
    def oldest(self) -> list[Entry]:
        """Give the first entry of each of its queues in memory."""

    @property
    @abstractmethod
    def fullness(self) -> float:
        """How full callers have made it. At 1, what empties it is falling behind."""

    @property
    @abstractmethod
    def unsaved(self) -> int:
        """The pending events that would be lost with the process."""


def pop_first(queue: deque[Entry], count: int) -> list[Entry]:
    if count == 1:  # A provider's `track` takes one at a time, and a comprehension costs a call.
        return [queue.popleft()]
    return [queue.popleft() for _ in range(count)]


def pop_to_free(queue: deque[Entry], wanted_bytes: int) -> list[Entry]:
    """Pop at least one entry, and at least this many bytes; or none, if the queue has too few."""
    freed = 0
    for count, entry in enumerate(queue, 1):
        freed += entry.size
        if freed >= wanted_bytes:
            return pop_first(queue, count)
    return []


class MemoryStore(Store):
    """One queue. It is crowded when it is half full, by count or by bytes."""

    def __init__(self, settings: Delivery) -> None:
        super().__init__(settings)
        #: The bytes of all that is pending, with the entries that are being sent.
        self._bytes = 0
        self._crowded_count = ceil(self._max_count / 2)
        self._crowded_bytes = ceil(self._max_bytes / 2)

    def append(self, entry: Entry) -> bool:
        count = len(self.ready) + 1
        size = self._bytes + entry.size
        if count < self._crowded_count and size < self._crowded_bytes:
            self.is_crowded = False
        elif count <= self._max_count and size <= self._max_bytes:
            self.is_crowded = True
        else:
            return False
        # A signal handler may track or exit after any call, so the counts come first.
        self._bytes = size
        self.pending += 1
        self.ready.append(entry)
        return True

    def evict_oldest(self, size: int) -> list[Entry]:
        entries = pop_to_free(self.ready, self._bytes + size - self._max_bytes)
        self.settle(entries)
        return entries

    def evict_unsaved(self, count: int) -> list[Entry]:
        entries = self.take(min(count, len(self.ready)))
        self.settle(entries)
        return entries

    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        self.pending -= len(entries)
        for entry in entries:
            self._bytes -= entry.size

    def oldest(self) -> list[Entry]:
        return [self.ready[0]] if self.ready else []

    @property
    def fullness(self) -> float:
        return max(len(self.ready) / self._crowded_count, self._bytes / self._crowded_bytes)

    @property
    def unsaved(self) -> int:
        return self.pending
