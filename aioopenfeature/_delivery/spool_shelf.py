"""The files that one lane owns: its own, and those that it adopted."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic

import attrs

from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._delivery.spool_file import NewerFormatError, SpoolFile, files_of, is_damage
from aioopenfeature._delivery.spool_records import pack, unpack
from aioopenfeature._model.log import Throttle, logger

#: After a disk error, the disk is left alone for this long.
_REST = 1.0
#: The write-ahead log's shared-memory index, and its header.
_FIXED_BYTES = 36 * 1024


@attrs.define(eq=False)
class _Chunk:
    """A row on disk whose events are also in memory."""

    file: SpoolFile
    first: int
    last: int
    count: int
    size: int
    unsettled: dict[int, Entry]


class Shelf:
    """Disk errors stop here: each method warns, and then does what it can without the disk."""

    def __init__(
        self, directory: Path, sink: str, max_bytes: int, on_unreadable: Callable[[int], None]
    ) -> None:
        self.directory = directory
        #: The most that one commit may hold. The write-ahead log stays within about twice this.
        self.commit_bytes = max(4096, min(max_bytes // 10, 4 * 2**20))
        self.room = self._budget = max_bytes - 3 * self.commit_bytes - _FIXED_BYTES
        #: The chunk of each event that is both on disk and in memory, oldest first.
        self.loaded: dict[int, _Chunk] = {}
        self.files: list[SpoolFile] = []
        self._sink = sink
        self._on_unreadable = on_unreadable
        self._own: SpoolFile | None = None
        self._finished: list[_Chunk] = []
        self._refused: set[Path] = set()
        self._rest_until = 0.0
        self._throttle = Throttle()
        #: Held by whoever calls the methods here, so that a fork can wait for a quiet moment.
        self.in_use = threading.Lock()
        self.pid = os.getpid()
        _shelves.add(self)

    @property
    def is_failing(self) -> bool:
        return monotonic() < self._rest_until

    @property
    def has_unread(self) -> bool:
        return any(file.unread for file in self.files)

    @contextmanager
    def _guard(self, file: SpoolFile | None = None) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if file is not None and is_damage(error):
                file.damaged = True
                self._remove(file)
                return
            self._rest_until = monotonic() + _REST
            message = "%s: the spool in %s has failed (%s), so new events wait in memory only"
            self._throttle.warn("disk", message, self._sink, self.directory, error)

    def adopt(self, enrol: Callable[[int, int], int]) -> None:
        """Take over this sink's ownerless files. `enrol(events, span)` gives a first number."""
        known = {file.path for file in self.files} | self._refused
        with self._guard():
            for path in files_of(self.directory, self._sink):
                with self._guard():
                    if path not in known and (file := SpoolFile.claim(path)):
                        self._adopt(file, enrol)
        self._measure()

    def _adopt(self, file: SpoolFile, enrol: Callable[[int, int], int]) -> None:
        try:
            first, last = file.take_stock(self.commit_bytes)
        except NewerFormatError as error:
            logger.error("%s: refused a backlog, and left it as it is: %s", self._sink, error)
            self._refused.add(file.path)
            file.release()
            return
        except sqlite3.Error as error:
            if not is_damage(error):
                file.release()
                raise
            file.damaged = True
        self.files.insert(len(self.files) - (self._own is not None), file)
        if file.unread:
            file.shift = enrol(file.unread, last - first + 1) - first
        else:
            self._remove(file)

    def save(self, entries: list[Entry], data: bytes, *, keep_loaded: bool) -> bool:
        """Commit one chunk, and say whether that worked."""
        with self._guard(self._own):
            if self._own is None:
                self._own = SpoolFile.create(self.directory, self._sink, self.commit_bytes)
                self.files.append(self._own)
            first, last = entries[0][0], entries[-1][0]
            self._own.write([(first, last, len(entries), data)])
            if keep_loaded:
                self._own.cursor = first
                self._note_loaded(self._own, first, last, entries, len(data))
            else:
                self._own.unread += len(entries)
            self._measure()
            return True
        return False

    def load(self) -> list[Entry]:
        """Read the oldest chunk that is only on disk."""
        for file in [file for file in self.files if file.unread]:
            with self._guard(file):
                while file.unread and (row := file.read_next()):
                    file.cursor, last, count, data = row
                    count = min(count, file.unread)
                    file.unread -= count
                    if data is not None and (entries := _readable(data, file.shift)):
                        self._note_loaded(file, file.cursor, last, entries, len(data))
                        return entries
                    file.damaged = True
                    self._on_unreadable(count)
                if file.unread or not file.loaded:  # Rows are missing, or none of them read.
                    file.damaged = True
                    self._remove(file)
        return []

    def _note_loaded(
        self, file: SpoolFile, first: int, last: int, entries: list[Entry], size: int
    ) -> None:
        unsettled = {entry[0]: entry for entry in entries}
        chunk = _Chunk(file, first, last, len(entries), size, unsettled)
        self.loaded.update(dict.fromkeys(unsettled, chunk))
        file.loaded += 1

    def oldest(self) -> set[int]:
        """The numbers of the unsettled events of the oldest chunk in memory."""
        return next((set(chunk.unsettled) for chunk in self.loaded.values()), set())

    def forget(self, numbers: Iterable[int]) -> None:
        """Note that these events need no keeping. `sweep` then deletes them."""
        for number in numbers:
            if chunk := self.loaded.pop(number, None):
                del chunk.unsettled[number]
                if not chunk.unsettled:
                    self._finished.append(chunk)

    def sweep(self) -> None:
        """Delete the chunks that are wholly settled, and the adopted files that this empties."""
        while self._finished and not self.is_failing:
            file, size, rows = self._finished[0].file, 0, list[int]()
            for chunk in self._finished:
                size += chunk.size
                if chunk.file is not file or (rows and size > self.commit_bytes):
                    break
                rows.append(chunk.first)
            with self._guard(file):
                file.delete(rows)
                del self._finished[: len(rows)]
                file.loaded -= len(rows)
                if not (file.loaded or file.unread) and (file.damaged or file is not self._own):
                    self._remove(file)
            self._measure()

    def trim(self) -> None:
        if self._own is not None and not self.is_failing:
            with self._guard(self._own):
                self._own.trim()

    def close(self) -> None:
        """Leave exactly the unsettled events on disk, and let go of every file."""
        self._rest_until = 0.0
        self.sweep()
        for chunk in dict.fromkeys(self.loaded.values()):
            if len(chunk.unsettled) < chunk.count and chunk.file in self.files:
                rest = [(n - chunk.file.shift, event) for n, event in chunk.unsettled.values()]
                with self._guard():
                    chunk.file.write([(chunk.first, chunk.last, len(rest), pack(rest))])
        for file in list(self.files):
            if file.loaded or file.unread:
                file.release()
            else:
                self._remove(file)
        self.files, self._own, self._finished, self.loaded = [], None, [], {}
        self.room = self._budget

    def _remove(self, file: SpoolFile) -> None:
        self.files.remove(file)
        if file is self._own:
            self._own = None
        self._finished = [chunk for chunk in self._finished if chunk.file is not file]
        if file.loaded:
            self.loaded = {n: chunk for n, chunk in self.loaded.items() if chunk.file is not file}
        if file.unread:
            self._on_unreadable(file.unread)
        with self._guard():
            if aside := file.discard():
                logger.warning("%s: a damaged spool file was set aside as %s", self._sink, aside)

    def _measure(self) -> None:
        with suppress(sqlite3.Error):
            self.room = self._budget - sum(file.size() for file in self.files)


def _readable(data: bytes, shift: int) -> list[Entry]:
    try:
        return unpack(data, shift)
    except (ValueError, TypeError, LookupError):
        return []


_shelves: weakref.WeakSet[Shelf] = weakref.WeakSet()
_paused: list[Shelf] = []


def _before_fork() -> None:
    # A child that inherited one of SQLite's mutexes in its locked state would hang on it.
    _paused.extend(shelf for shelf in list(_shelves) if shelf.in_use.acquire(timeout=1.0))


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().in_use.release()


def _after_fork_in_child() -> None:
    _paused.clear()
    for shelf in [shelf for shelf in _shelves if shelf.pid != os.getpid()]:
        _shelves.remove(shelf)
        for file in shelf.files:
            file.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
