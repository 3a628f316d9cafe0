"""The files that one lane owns: the one that it writes, and those that it adopted."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Protocol

import attrs

from aioopenfeature._concurrency.durations import DISK_POLL
from aioopenfeature._concurrency.fork import ForkGuard
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.spool.file import (
    PAGE_BYTES,
    NewerFormatError,
    Row,
    SettledRow,
    SpoolFile,
    files_of,
    is_damage,
    new_path,
)
from aioopenfeature._delivery.spool.locks import Locks
from aioopenfeature._delivery.spool.records import pack, unpack
from aioopenfeature._delivery.spool.refused import Refused
from aioopenfeature._model.log import Throttle, logger

#: A place in the backlog is a share of the way through it, from 0 to this.
NEWEST_PLACE = 1.0
#: The write-ahead log's shared-memory index, and its header.
_FIXED_BYTES = 36 * 1024
#: One commit holds at most a tenth of `spool_max_bytes`, and at most this.
_MOST_COMMIT_BYTES = 4 * 2**20
#: The room that is kept free, in commits: two for the write-ahead log, and one for a new chunk.
_RESERVED_COMMITS = 3
_DAMAGED = "a spool file is damaged"


@attrs.define(eq=False)
class Chunk:
    """A row on disk whose events have been put in memory."""

    file: SpoolFile
    #: The row's key.
    first: int
    #: Its events, and the bytes of their records.
    count: int
    size: int
    #: The lane's numbers for those of its events that still need keeping.
    unsettled: set[int]

    @property
    def is_partly_settled(self) -> bool:
        return len(self.unsettled) < self.count


class Enrol(Protocol):
    def __call__(self, events: int, span: int, created: float) -> int:
        """Count an adopted file's events, reserve `span` numbers for them, and give the first."""


class SpoolFiles:
    """Disk errors stop here: each method warns, and then does what it can without the disk.

    `on_loss` is told what a damaged or removed file held: the count of events that were only
    there, the numbers of those that are in memory too, and the cause.
    """

    def __init__(
        self,
        directory: Path,
        sink: str,
        max_bytes: int,
        on_loss: Callable[[int, list[int], str], None],
    ) -> None:
        #: The most that one commit may hold.
        self.commit_bytes = max(PAGE_BYTES, min(max_bytes // 10, _MOST_COMMIT_BYTES))
        #: The chunk of each event that is both on disk and in memory, by number, oldest first.
        self.loaded: dict[int, Chunk] = {}
        #: Hold its lock to call any method: a forked child that inherited one of SQLite's mutexes
        #: in its locked state would hang on it.
        self.guard = ForkGuard(self._disown)
        #: Whether the last `check` found our own file in place, or could put it back.
        self.is_intact = True
        self._directory = directory
        self._sink = sink
        self._on_loss = on_loss
        self._budget = max_bytes - _RESERVED_COMMITS * self.commit_bytes - _FIXED_BYTES
        self._locks = Locks()
        self._refused = Refused(directory, sink)
        self._throttle = Throttle()
        #: Oldest first, so the one that this process writes is last.
        self._files: list[SpoolFile] = []
        self._own: SpoolFile | None = None
        #: Only one adopted file is connected at a time, however many there are.
        self._connected: SpoolFile | None = None
        #: The files that a later release wrote, which are left alone.
        self._too_new: set[Path] = set()
        self._rest_until = 0.0

    @property
    def is_failing(self) -> bool:
        """Whether the disk has just failed, and is being spared new writes."""
        return monotonic() < self._rest_until

    def stop_resting(self) -> None:
        """Try a failing disk again without waiting."""
        self._rest_until = 0.0

    @property
    def has_unread(self) -> bool:
        return any(file.unread for file in self._files)

    @property
    def has_events(self) -> bool:
        return bool(self.loaded) or self.has_unread

    @contextmanager
    def _catching_errors(self, file: SpoolFile | None = None) -> Iterator[None]:
        """End the block at a disk error, and go on after it. `file` is the one that it uses.

        A file that is damaged or gone is given up. After any other error, the disk gets a rest.
        """
        if file is not None and file is not self._own and file is not self._connected:
            if self._connected is not None:
                self._connected.disconnect()
            self._connected = file
        try:
            yield
        except (OSError, sqlite3.Error, NewerFormatError) as error:
            if file in self._files and (is_damage(error) or not file.path.exists()):
                file.is_damaged = is_damage(error)
                self._remove(file)
            else:
                self._rest_until = monotonic() + DISK_POLL
                message = "%s: the spool in %s has failed (%s), so new events wait in memory only"
                self._throttle.warn("disk", message, self._sink, self._directory, error)

    # Finding files, and keeping ours.

    def scan(self, enrol: Enrol) -> None:
        """Note the files that have gone, and adopt those that have no owner."""
        with self._catching_errors():
            found = files_of(self._directory, self._sink)
            on_disk = set(found)
            for file in list(self._files):
                if file.path not in on_disk and file is not self._own:
                    self._remove(file)
            known = {file.path for file in self._files} | self._too_new
            for path in found:
                if path not in known and self._locks.acquire(path):
                    self._adopt(SpoolFile(path, self.commit_bytes), enrol)
        self.check()

    def _adopt(self, file: SpoolFile, enrol: Enrol) -> None:
        if self._own is None:
            self._files.append(file)
        else:
            self._files.insert(len(self._files) - 1, file)  # Our own file stays last.
        with self._catching_errors(file):
            try:
                first, last = file.take_stock()
            except NewerFormatError as error:
                logger.error("%s: refused a backlog, and left it as it is: %s", self._sink, error)
                self._too_new.add(file.path)
            else:
                if file.unread:
                    file.shift = enrol(file.unread, last - first + 1, file.created) - first
                else:
                    self._remove(file)
                return
        if file in self._files:  # It is too new, or the disk failed and the next scan tries again.
            self._files.remove(file)
            file.disconnect()
            self._locks.release(file.path)

    def check(self) -> None:
        """Write our file again if it has been removed. `is_intact` says whether that worked."""
        is_intact = False
        with self._catching_errors(self._own):
            self._keep_on_disk()
            is_intact = True
        self.is_intact = is_intact

    def _keep_on_disk(self) -> None:
        own = self._own
        if own is None or (own.is_on_disk and self._locks.is_intact(own.path)):
            return
        old, new = own.path, new_path(self._directory, self._sink)
        self._locks.acquire(new)
        try:
            own.move_to(new)
        finally:
            has_moved = own.path == new
            self._locks.release(old if has_moved else new)
        message = "%s: the spool's files in %s were removed, and have been written again"
        self._throttle.warn("removed", message, self._sink, self._directory)

    # Writing.

    def room(self, wanted: int = 0) -> int:
        """Give the bytes that are free. To free those `wanted`, what was set aside goes first."""
        room_without_refused = self._budget - sum(file.size for file in self._files)
        room = room_without_refused - self._refused.size
        if room < wanted <= room_without_refused:
            with self._catching_errors():
                count = self._refused.discard(wanted - room)
                if count:
                    message = (
                        "%s: the spool is full, so %d event(s) that were set aside are deleted"
                    )
                    self._throttle.warn("set aside", message, self._sink, count)
                    return self.room(wanted)
        return room

    def save(self, entries: list[Entry], data: bytes, *, keep_loaded: bool) -> bool:
        """Commit one chunk, and say whether that worked. `data` is the entries, packed."""
        first, last = entries[0].number, entries[-1].number
        with self._catching_errors(self._own):
            own = self._own or self._create()
            self._keep_on_disk()
            own.write(first, last, len(entries), data)
            if keep_loaded:
                self._note_loaded(own, first, entries, len(data))
            else:
                own.mark_unread(first, len(entries))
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

    def set_aside(self, refused: Mapping[str, list[Entry]]) -> bool:
        """Keep the events that were refused for each cause, and say whether that worked."""
        with self._catching_errors():
            self._refused.add(refused)
            return True
        return False

    # Reading.

    def load_oldest(self) -> list[Entry]:
        """Read the oldest chunk that is only on disk."""
        for file in [file for file in self._files if file.unread]:
            with self._catching_errors(file):
                while file.unread:
                    row = file.oldest_unread()
                    if row is None:
                        break
                    entries = self._load(file, row)
                    if entries:
                        return entries
                # Either rows are missing, or all that were left were unreadable.
                if file.unread or not file.read:
                    file.is_damaged = True
                    self._remove(file)
        return []

    def load_sample(self, place: float) -> list[Entry]:
        """Read the chunk at this share of the way through what is only on disk, if there is one."""
        files = [file for file in self._files if file.unread]
        if not files:
            return []
        # Each file has an equal share of the places.
        index = min(int(place * len(files)), len(files) - 1)
        file, place_in_file = files[index], place * len(files) - index
        with self._catching_errors(file):
            while file.unread:
                row = file.sample_unread(place_in_file)
                if row is None:
                    break
                entries = self._load(file, row)
                if entries:
                    return entries
                # Reading in order must not come to this row later, and count its loss again.
                file.read.add(row.first)
                file.settled.append(SettledRow(row.first, 0))
        return []

    def _load(self, file: SpoolFile, row: Row) -> list[Entry]:
        """Put a row's events in memory. If it is damaged, count them as lost and give none."""
        count = min(row.events, file.unread)
        file.unread -= count
        entries = _entries_in(row, file.shift)
        if entries:
            self._note_loaded(file, row.first, entries, len(row.records or b""))
        else:
            file.is_damaged = True
            self._on_loss(count, [], _DAMAGED)
        return entries

    def _note_loaded(self, file: SpoolFile, first: int, entries: list[Entry], size: int) -> None:
        chunk = Chunk(file, first, len(entries), size, {entry.number for entry in entries})
        self.loaded.update(dict.fromkeys(chunk.unsettled, chunk))
        file.read.add(first)

    def unload(self, chunk: Chunk) -> None:
        """Note that a chunk, of which nothing is settled, is only on disk again."""
        for number in chunk.unsettled:
            del self.loaded[number]
        chunk.file.mark_unread(chunk.first, chunk.count)

    def oldest_loaded_numbers(self) -> set[int]:
        """Give the unsettled numbers of the chunk that was loaded first, if there is one."""
        chunk = next(iter(self.loaded.values()), None)
        return set() if chunk is None else set(chunk.unsettled)

    # Deleting.

    def forget(self, numbers: Iterable[int]) -> None:
        """Note that these events need no keeping. `sweep` then deletes them."""
        for number in numbers:
            chunk = self.loaded.pop(number, None)
            if chunk is None:
                continue
            chunk.unsettled.remove(number)
            if not chunk.unsettled:
                chunk.file.settled.append(SettledRow(chunk.first, chunk.size))

    def sweep(self) -> None:
        """Delete the chunks that are wholly settled, and the files that have nothing else."""
        for file in [file for file in self._files if file.settled]:
            is_spent = not file.unread and len(file.settled) == len(file.read)
            is_still_written = file is self._own and not file.is_damaged
            if is_still_written or not is_spent:
                while file.settled and not self.is_failing:
                    self._delete_some(file)
            # Deleting rows takes room on the disk, and deleting a file gives it back. So even our
            # own file goes, if its rows could not be deleted.
            if is_spent and file.settled:
                self._remove(file)

    def _delete_some(self, file: SpoolFile) -> None:
        """Delete as many settled rows as one commit may hold, and at least one."""
        keys: list[int] = []
        size = 0
        for row in file.settled:
            size += row.size
            if keys and size > self.commit_bytes:
                break
            keys.append(row.first)
        with self._catching_errors(file):
            file.delete(keys)
            del file.settled[: len(keys)]
            file.read.difference_update(keys)

    def trim(self) -> None:
        """Give back the space of our file's write-ahead log."""
        if self._own is not None and not self.is_failing:
            with self._catching_errors(self._own):
                self._own.trim()

    def _remove(self, file: SpoolFile) -> None:
        """Delete a file, or set it aside if it is damaged, and report the events that it held."""
        self._files.remove(file)
        if file is self._own:
            self._own = None
        in_memory = []
        if len(file.read) > len(file.settled):
            in_memory = [number for number, chunk in self.loaded.items() if chunk.file is file]
            self.forget(in_memory)
        if file.unread or in_memory:
            why = _DAMAGED if file.is_damaged else "a spool file was removed"
            self._on_loss(file.unread, in_memory, why)
        file.unread = 0
        file.settled = []
        with self._catching_errors():
            new_name = file.discard()
            if new_name is not None:
                logger.warning("%s: a damaged spool file was set aside as %s", self._sink, new_name)
        self._locks.release(file.path)

    # Letting go.

    def close(self) -> None:
        """Leave exactly the unsettled events on disk, and let go of every file."""
        self.stop_resting()
        self.check()
        self.sweep()
        for chunk in dict.fromkeys(self.loaded.values()):  # Each chunk comes once, in order.
            if chunk.is_partly_settled and chunk.file in self._files:
                self._rewrite_without_settled(chunk)
        for file in list(self._files):
            file.disconnect()
            if not (file.read or file.unread):
                self._remove(file)
        self._locks.close()
        self._files = []
        self._own = None
        self._connected = None
        self.loaded = {}

    def _rewrite_without_settled(self, chunk: Chunk) -> None:
        file = chunk.file
        with self._catching_errors(file):
            row = file.row(chunk.first)
            if row is None:
                return
            entries = _entries_in(row, file.shift)
            if entries:
                rest = [entry for entry in entries if entry.number in chunk.unsettled]
                file.write(row.first, row.last, len(rest), pack(rest, file.shift))

    def _disown(self) -> None:
        """In a forked child: leave the files and their locks to the parent."""
        for file in self._files:
            file.disown()
        self._locks.close()


def _entries_in(row: Row, shift: int) -> list[Entry]:
    """Unpack a row. One that is damaged gives no entries."""
    try:
        return unpack(row.records or b"", shift)
    except (ValueError, TypeError, LookupError):
        return []
