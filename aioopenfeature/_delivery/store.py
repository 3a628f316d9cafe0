"""Where a lane's pending events are. `MemoryStore` is the default; `SpoolStore` is the other."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from itertools import islice, repeat
from operator import attrgetter
from pathlib import Path

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._delivery.entries import Entry

by_number, _size_of = attrgetter("number"), attrgetter("size")


class Store(ABC):
    """The lane calls these methods under its lock, and none of them touches the disk."""

    #: Where its events outlast the process, if they do, and why that place cannot be used.
    directory: Path | None = None
    error: OSError | None = None

    def __init__(self, settings: Delivery) -> None:
        #: The entries that can be taken now, oldest first.
        self.ready: deque[Entry] = deque()
        #: Events that have been appended and not yet settled or evicted, wherever they are.
        self.pending = 0
        #: Whether `fullness` was 1 or more at the last append.
        self.is_crowded = False
        #: Notified when the properties below change.
        self.changed = Signal()
        self._max_count, self._max_bytes = settings.queue_size, settings.queue_bytes

    @abstractmethod
    def append(self, entry: Entry) -> bool:
        """Add an entry if there is room for it, and say whether there was."""

    @abstractmethod
    def evict_oldest(self, size: int) -> list[Entry]:
        """Remove the oldest entries to make room for one of this size; or none, if they cannot."""

    def _pop_for(self, queue: deque[Entry], excess: int) -> list[Entry]:
        """Pop at least one entry from a queue, and at least `excess` bytes."""
        for count, entry in enumerate(queue, 1):
            if (excess := excess - entry.size) <= 0:
                return [queue.popleft() for _ in range(count)]
        return []

    @abstractmethod
    def evict_unsaved(self, count: int) -> list[Entry]:
        """Remove up to `count` entries that are not on disk, and are not going to be."""

    def take(self, count: int, start: int = 0) -> list[Entry]:
        """Take ready entries from this place, -1 being the newest. Settle each, or give it back."""
        ready = self.ready
        if start:
            ready.rotate(-start)
            entries = self.take(count)
            ready.rotate(max(start, 0))
            return entries
        return [ready.popleft()] if count == 1 else list(map(deque.popleft, repeat(ready, count)))

    def oldest(self) -> list[Entry]:
        """Give the first entry of each of its queues in memory."""
        return list(islice(self.ready, 1))

    def give_back(self, entries: list[Entry]) -> None:
        ready, last = self.ready, max(map(by_number, entries))
        while ready and ready[0].number < last:
            entries.append(ready.popleft())
        ready.extendleft(sorted(entries, key=by_number, reverse=True))

    @abstractmethod
    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        """End taken entries: they were delivered, or they failed for the cause in `refusal`."""

    @property
    @abstractmethod
    def fullness(self) -> float:
        """How full callers have made it. At 1, what empties it is falling behind."""

    @property
    @abstractmethod
    def unsaved(self) -> int:
        """The pending events that would be lost with the process."""

    # Only a store with a thread has use for the rest.

    def open(self) -> None:  # noqa: B027
        """Begin to find the events of earlier runs."""

    def pause(self) -> None:  # noqa: B027
        """Go on saving, and keep hold of what is saved, but find no more."""

    def close(self) -> None:  # noqa: B027
        """Begin to save what can be saved, and to let go of it."""

    def join(self, timeout: float) -> None:  # noqa: B027
        """Block until a close is done, where there is no loop to wait on."""

    def look_again(self) -> None:  # noqa: B027
        """Look now for a backlog that has just lost its owner."""

    def hurry(self) -> int:
        """Save now what would otherwise gather, and check the files. Gives that check's number."""
        return 0

    def disown(self) -> int:
        """Stop counting what a close left on disk, and return its number."""
        return 0

    @property
    def is_loading(self) -> bool:
        return False

    @property
    def is_closing(self) -> bool:
        return False

    @property
    def is_closed(self) -> bool:
        return True

    @property
    def is_writing(self) -> bool:
        """Whether its own thread is at work, and would go faster if callers paused."""
        return False

    def is_saved_through(self, number: int, check: int) -> bool | None:
        """Say whether the pending events up to this one are on disk. None if they may yet be."""
        return not self.pending


class MemoryStore(Store):
    def __init__(self, settings: Delivery) -> None:
        super().__init__(settings)
        self._bytes = 0  # Of all that is pending, in flight too.
        self._half_count, self._half_bytes = -(-self._max_count // 2), -(-self._max_bytes // 2)

    def append(self, entry: Entry) -> bool:
        count, size = len(self.ready) + 1, self._bytes + entry.size
        if count < self._half_count and size < self._half_bytes:
            self.is_crowded = False
        elif count <= self._max_count and size <= self._max_bytes:
            self.is_crowded = True
        else:
            return False
        self.ready.append(entry)
        self._bytes = size
        self.pending += 1
        return True

    def evict_oldest(self, size: int) -> list[Entry]:
        self.settle(entries := self._pop_for(self.ready, self._bytes + size - self._max_bytes))
        return entries

    def evict_unsaved(self, count: int) -> list[Entry]:
        self.settle(entries := self.take(min(count, len(self.ready))))
        return entries

    def settle(self, entries: Sequence[Entry], refusal: str | None = None) -> None:
        self.pending -= len(entries)
        self._bytes -= entries[0].size if len(entries) == 1 else sum(map(_size_of, entries))

    @property
    def fullness(self) -> float:
        return max(len(self.ready) / self._half_count, self._bytes / self._half_bytes)

    @property
    def unsaved(self) -> int:
        return self.pending
