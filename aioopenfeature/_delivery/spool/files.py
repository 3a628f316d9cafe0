"""The files that one lane owns: the one that it writes, and those that it adopted."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

import attrs

from aioopenfeature._concurrency.durations import DISK_POLL
from aioopenfeature._concurrency.fork import ForkGuard
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.spool.file import (
    NewerFormatError,
    Row,
    SpoolFile,
    files_of,
    is_damage,
    new_path,
)
from aioopenfeature._delivery.spool.locks import Locks
from aioopenfeature._delivery.spool.records import pack, unpack
from aioopenfeature._delivery.spool.refused import Refused
from aioopenfeature._model.log import Throttle, logger

#: The write-ahead log's shared-memory index, and its header.
_FIXED_BYTES = 36 * 1024


@attrs.define(eq=False)
class Chunk:
    """A row on disk whose events have been put in memory."""

    file: SpoolFile
    first: int
    count: int
    size: int
    unsettled: set[int]


class SpoolFiles:
    """Disk errors stop here: each method warns, and then does what it can without the disk.

    `on_loss` is told what a damaged or removed file held: the number of events that were only
    there, and the numbers of those that are in memory too.
    """

    def __init__(
        self,
        directory: Path,
        sink: str,
        max_bytes: int,
        on_loss: Callable[[int, list[int], str], None],
    ) -> None:
        #: The most that one commit may hold. The write-ahead log stays within about twice this.
        self.commit_bytes = max(4096, min(max_bytes // 10, 4 * 2**20))
        #: The chunk of each event that is both on disk and in memory, oldest first.
        self.loaded: dict[int, Chunk] = {}
        #: Hold its lock to call any method: a child that inherited one of SQLite's mutexes in its
        #: locked state would hang on it.
        self.guard = ForkGuard(self._disown)
        self.is_intact = True
        self._directory, self._sink, self._on_loss = directory, sink, on_loss
        self._budget = max_bytes - 3 * self.commit_bytes - _FIXED_BYTES
        self._locks, self._refused, self._throttle = Locks(), Refused(directory, sink), Throttle()
        self._files: list[SpoolFile] = []
        self._own: SpoolFile | None = None
        self._open: SpoolFile | None = None  # Of the adopted files, only this one is open.
        self._too_new: set[Path] = set()
        self._rest_until = 0.0

    @property
    def is_failing(self) -> bool:
        """Whether the disk has just failed, and is being spared new writes."""
        return monotonic() < self._rest_until

    @property
    def has_unread(self) -> bool:
        return any(file.unread for file in self._files)

    @contextmanager
    def _using(self, file: SpoolFile | None = None) -> Iterator[None]:
        if file is not None and file is not self._own and file is not self._open:
            if self._open is not None:
                self._open.disconnect()
            self._open = file
        try:
            yield
        except (OSError, sqlite3.Error, NewerFormatError) as error:
            if file in self._files and (is_damage(error) or not file.path.exists()):
                file.is_damaged = is_damage(error)
                self._remove(file)
                return
            self._rest_until = monotonic() + DISK_POLL
            message = "%s: the spool in %s has failed (%s), so new events wait in memory only"
            self._throttle.warn("disk", message, self._sink, self._directory, error)

    def scan(self, enrol: Callable[[int, int, float], int]) -> None:
        """Note files that have gone, and adopt ownerless ones. `enrol` gives a first number."""
        with self._using():
            found = dict.fromkeys(files_of(self._directory, self._sink))
            for file in [f for f in self._files if f.path not in found and f is not self._own]:
                self._remove(file)
            known = {file.path for file in self._files} | self._too_new
            for path in found:
                if path not in known and self._locks.acquire(path):
                    self._adopt(SpoolFile(path, self.commit_bytes), enrol)
        self.check()

    def check(self) -> None:
        """Write the file again if it has been removed. `is_intact` says whether that worked."""
        is_intact = False
        with self._using(self._own):
            self._keep_on_disk()
            is_intact = True
        self.is_intact = is_intact

    def stop_resting(self) -> None:
        self._rest_until = 0.0

    def _adopt(self, file: SpoolFile, enrol: Callable[[int, int, float], int]) -> None:
        self._files.insert(len(self._files) - (self._own is not None), file)
        with self._using(file):
            try:
                first, last = file.take_stock()
            except NewerFormatError as error:
                logger.error("%s: refused a backlog, and left it as it is: %s", self._sink, error)
                self._too_new.add(file.path)
            else:
                if not file.unread:
                    return self._remove(file)
                file.shift = enrol(file.unread, last - first + 1, file.created) - first
                return None
        if file in self._files:  # It is too new, or the disk failed and the next scan tries again.
            self._files.remove(file)
            file.disconnect()
            self._locks.release(file.path)

    def _keep_on_disk(self) -> None:
        own = self._own
        if own is None or (own.is_on_disk and self._locks.is_intact(own.path)):
            return
        old, new = own.path, new_path(self._directory, self._sink)
        self._locks.acquire(new)
        try:
            own.move_to(new)
        finally:
            self._locks.release(old if own.path == new else new)
        message = "%s: the spool's files in %s were removed, and have been written again"
        self._throttle.warn("removed", message, self._sink, self._directory)

    def room(self, wanted: int = 0) -> int:
        """Give the bytes that are free. To free those `wanted`, what was set aside goes first."""
        room = self._budget - sum(file.size for file in self._files)
        if (used := self._refused.size) and room - used < wanted <= room:
            with self._using():
                if count := self._refused.discard(wanted - room + used):
                    message = (
                        "%s: the spool is full, so %d event(s) that were set aside are deleted"
                    )
                    self._throttle.warn("set aside", message, self._sink, count)
                    return self.room(wanted)
        return room - used

    def save(self, entries: list[Entry], data: bytes, *, keep_loaded: bool) -> bool:
        """Commit one chunk, and say whether that worked."""
        with self._using(self._own):
            own = self._own or self._create()
            self._keep_on_disk()
            row = Row(entries[0].number, entries[-1].number, len(entries), data)
            own.write(*row[:3], data)
            if keep_loaded:
                self._note_loaded(own, row.first, entries, len(data))
            else:
                own.mark_unread(row.first, row.events)
            return True
        return False

    def _create(self) -> SpoolFile:
        file = SpoolFile(new_path(self._directory, self._sink), self.commit_bytes)
        self._locks.acquire(file.path)
        self._files.append(file)
        try:
            file.create(self._sink)
        except (OSError, sqlite3.Error):
            self._remove(file)
            raise
        self._own = file
        return file

    def load(self, place: float | None = None) -> list[Entry]:
        """Read the oldest chunk that is only on disk, or one at this share of the backlog."""
        files = [file for file in self._files if file.unread]
        if place is not None and files:  # Each file has its share of the places.
            index, place = (len(files) - 1, 1.0) if place >= 1 else divmod(place * len(files), 1)
            files = [files[int(index)]]
        for file in files:
            with self._using(file):
                while file.unread and (
                    row := file.oldest_unread() if place is None else file.sample_unread(place)
                ):
                    count = min(row.events, file.unread)
                    file.unread -= count
                    if entries := _readable(row, file.shift):
                        self._note_loaded(file, row.first, entries, len(row.records or b""))
                        return entries
                    file.is_damaged = True
                    self._on_loss(count, [], "a spool file is damaged")
                    if place is not None:
                        file.read.add(row.first)
                        file.settled.append((row.first, 0))
                if place is None and (
                    file.unread or not file.read
                ):  # Rows are missing, or unreadable.
                    file.is_damaged = True
                    self._remove(file)
        return []

    def _note_loaded(self, file: SpoolFile, first: int, entries: list[Entry], size: int) -> None:
        chunk = Chunk(file, first, len(entries), size, {entry.number for entry in entries})
        self.loaded.update(dict.fromkeys(chunk.unsettled, chunk))
        file.read.add(first)

    def unload(self, chunk: Chunk) -> None:
        for number in chunk.unsettled:
            del self.loaded[number]
        chunk.file.mark_unread(chunk.first, chunk.count)

    def set_aside(self, refusals: Mapping[str, list[Entry]]) -> bool:
        with self._using():
            self._refused.add([(why, len(part), pack(part)) for why, part in refusals.items()])
            return True
        return False

    def forget(self, numbers: Iterable[int]) -> None:
        """Note that these events need no keeping. `sweep` then deletes them."""
        for number in numbers:
            if chunk := self.loaded.pop(number, None):
                chunk.unsettled.remove(number)
                if not chunk.unsettled:
                    chunk.file.settled.append((chunk.first, chunk.size))

    def sweep(self) -> None:
        """Delete the chunks that are wholly settled, and the files that have nothing else."""
        for file in [file for file in self._files if file.settled]:
            is_spent = not file.unread and len(file.settled) == len(file.read)
            is_kept = file is self._own and not file.is_damaged
            while file.settled and not self.is_failing and (is_kept or not is_spent):
                self._delete_some(file)
            # Deleting rows takes room on the disk, and deleting a file gives it back.
            if is_spent and file.settled:
                self._remove(file)

    def _delete_some(self, file: SpoolFile) -> None:
        rows, total = list[int](), 0
        for first, size in file.settled:
            if (total := total + size) > self.commit_bytes and rows:
                break
            rows.append(first)
        with self._using(file):
            file.delete(rows)
            del file.settled[: len(rows)]
            file.read.difference_update(rows)

    def trim(self) -> None:
        if self._own is not None and not self.is_failing:
            with self._using(self._own):
                self._own.trim()

    def close(self) -> None:
        """Leave exactly the unsettled events on disk, and let go of every file."""
        self.stop_resting()
        self.check()
        self.sweep()
        for chunk in dict.fromkeys(self.loaded.values()):
            if len(chunk.unsettled) < chunk.count and (file := chunk.file) in self._files:
                with self._using(file):
                    if (row := file.row(chunk.first)) and (entries := _readable(row, file.shift)):
                        rest = [entry for entry in entries if entry.number in chunk.unsettled]
                        file.write(row.first, row.last, len(rest), pack(rest, file.shift))
        for file in list(self._files):
            file.disconnect()
            if not (file.read or file.unread):
                self._remove(file)
        self._locks.close()
        self._files, self._own, self._open, self.loaded = [], None, None, {}

    def _remove(self, file: SpoolFile) -> None:
        self._files.remove(file)
        if file is self._own:
            self._own = None
        numbers = []
        if len(file.read) > len(file.settled):
            numbers = [number for number, chunk in self.loaded.items() if chunk.file is file]
            self.forget(numbers)
        if file.unread or numbers:
            why = "a spool file is damaged" if file.is_damaged else "a spool file was removed"
            self._on_loss(file.unread, numbers, why)
        file.unread, file.settled = 0, []
        with self._using():
            if aside := file.discard():
                logger.warning("%s: a damaged spool file was set aside as %s", self._sink, aside)
        self._locks.release(file.path)

    def _disown(self) -> None:
        for file in self._files:
            file.disown()
        self._locks.close()


def _readable(row: Row, shift: int) -> list[Entry]:
    with suppress(ValueError, TypeError, LookupError):
        return unpack(row.records or b"", shift)
    return []
