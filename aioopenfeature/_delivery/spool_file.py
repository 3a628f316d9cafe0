"""One SQLite file of a spool. It holds one sink's events, and one process owns it at a time.

Ownership is a lock on a file beside it, which the system releases when the owner dies.
"""

import errno
import os
import re
import sqlite3
import sys
import time
import zlib
from collections.abc import Iterable
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile

import attrs

from aioopenfeature._support.process import abandon

FORMAT_VERSION = 1
_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG)
_SUFFIX = ".sqlite3"
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE sink (name TEXT NOT NULL);
    CREATE TABLE chunks (
        first INTEGER PRIMARY KEY, -- No record in the chunk has a lower number,
        last INTEGER NOT NULL,     -- or a higher one.
        events INTEGER NOT NULL,
        crc32 INTEGER NOT NULL,
        records BLOB NOT NULL
    );
    PRAGMA user_version = {FORMAT_VERSION};
"""


class NewerFormatError(Exception):
    """The file was written by a later release."""


def is_damage(error: Exception) -> bool:
    """Tell a file that will never read from a disk that is full, failing or busy."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def _stem(sink: str) -> str:
    digest = sha256(sink.encode(errors="replace")).hexdigest()[:12]
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', sink)[:60].strip('-')}-{digest}"


def files_of(directory: Path, sink: str | None = None) -> list[Path]:
    """List the files of one sink, or of all, each sink's oldest first."""
    return sorted(directory.glob(f"{'*' if sink is None else _stem(sink)}.*{_SUFFIX}"))


def _lock(path: Path) -> int | None:
    """Take the lock that goes with `path`, and return its descriptor; None if someone has it."""
    descriptor = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            return None
        raise
    return descriptor


def _check_version(db: sqlite3.Connection, path: Path) -> bool:
    """Say whether the file has its tables: an owner may have died before it made them."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has spool format {version}, and this release reads up to {FORMAT_VERSION}"
        )
    return bool(version)


class SpoolFile:
    """A file that this process owns. Only the spool's thread uses it."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path = path
        #: Added to the numbers in the file to give the lane's numbers.
        self.shift = 0
        #: Chunks up to this one have been put in memory; `unread` events have not.
        self.cursor = -1
        self.unread = 0
        #: The chunks that are in memory and not yet settled.
        self.loaded = 0
        self.damaged = False
        self._lock = lock
        self._db: sqlite3.Connection | None = None

    @classmethod
    def claim(cls, path: Path) -> "SpoolFile | None":
        """Take a file whose owner is gone."""
        lock = _lock(path)
        if lock is None:
            return None
        file = cls(path, lock)
        if path.exists():
            return file
        file.discard()  # Someone else finished it first.
        return None

    @classmethod
    def create(cls, directory: Path, sink: str, log_bytes: int) -> "SpoolFile":
        directory.mkdir(0o700, parents=True, exist_ok=True)
        path = directory / f"{_stem(sink)}.{time.time_ns():x}{os.urandom(4).hex()}{_SUFFIX}"
        lock = _lock(path)
        if lock is None:
            raise BlockingIOError(f"cannot lock {path}")
        file = cls(path, lock)
        try:
            # SQLite gives its side files the mode of the main one.
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            file.db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;")
            file._tune(log_bytes)
            file.db.executescript(_SCHEMA)
            file.db.execute("INSERT INTO sink VALUES (?)", [sink.encode(errors="replace").decode()])
            file.db.commit()
            file.trim()
        except Exception:
            file.discard()
            raise
        return file

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(self.path, timeout=1.0, check_same_thread=False)
        return self._db

    def _tune(self, log_bytes: int) -> None:
        self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute(f"PRAGMA wal_autocheckpoint = {max(1, log_bytes // 4096)}")
        self.db.execute(f"PRAGMA journal_size_limit = {log_bytes}")

    def take_stock(self, log_bytes: int) -> tuple[int, int]:
        """Count a claimed file's events into `unread`; return their lowest and highest numbers."""
        if not _check_version(self.db, self.path):
            return 0, 0
        self._tune(log_bytes)
        query = "SELECT min(first), max(last), sum(events) FROM chunks"
        first, last, count = self.db.execute(query).fetchone()
        self.unread = count or 0
        return first or 0, last or 0

    def size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        size: int = self.db.execute(query).fetchone()[0]
        return size

    def write(self, chunks: Iterable[tuple[int, int, int, bytes]]) -> None:
        """Add or replace chunks, given as (first, last, events, records), in one commit."""
        rows = [(first, last, n, zlib.crc32(data), data) for first, last, n, data in chunks]
        with self.db:
            self.db.executemany("REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)", rows)

    def delete(self, firsts: Iterable[int]) -> None:
        with self.db:
            self.db.executemany("DELETE FROM chunks WHERE first = ?", [[one] for one in firsts])

    def read_next(self) -> tuple[int, int, int, bytes | None] | None:
        """Return the chunk after `cursor`. Its records are None if they fail their checksum."""
        query = "SELECT * FROM chunks WHERE first > ? ORDER BY first LIMIT 1"
        rows = self.db.execute(query, [self.cursor]).fetchall()
        if not rows:
            return None
        first, last, count, checksum, data = rows[0]
        sound = isinstance(data, bytes) and zlib.crc32(data) == checksum
        return first, last, count, data if sound else None

    def trim(self) -> None:
        """Give the write-ahead log's space back."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def release(self) -> None:
        """Leave the file for whoever comes next."""
        self._disconnect()
        os.close(self._lock)

    def discard(self) -> Path | None:
        """Delete the file; or if it is damaged, rename it and return the new name."""
        aside = self.path.with_suffix(".damaged") if self.damaged else None
        try:
            self._disconnect()
            for side in ("", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    if aside:
                        os.rename(f"{self.path}{side}", f"{aside}{side}")
                    else:
                        os.unlink(f"{self.path}{side}")
        finally:
            os.close(self._lock)
        with suppress(OSError):
            self.path.with_suffix(".lock").unlink()
        return aside

    def disown(self) -> None:
        """In a forked child: closing the parent's connection could cost the parent its log."""
        abandon(self._db)
        os.close(self._lock)

    def _disconnect(self) -> None:
        if self._db is not None:
            with suppress(sqlite3.Error):
                self._db.close()
            self._db = None


@attrs.frozen
class Backlog:
    """What one file holds, as seen from outside."""

    path: Path
    sink: str
    events: int
    size: int
    #: Why the file cannot be read, if it cannot.
    problem: str | None = None


def survey(directory: Path, skip: Iterable[str] = ()) -> list[Backlog]:
    """Look at the files of every sink but those in `skip`, whoever owns them, changing none."""
    found = []
    skipped = tuple(f"{_stem(sink)}." for sink in skip)
    for path in files_of(directory):
        if path.name.startswith(skipped):
            continue
        try:
            size = path.stat().st_size
            with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
                if _check_version(db, path):
                    (sink,) = db.execute("SELECT name FROM sink").fetchone()
                    (count,) = db.execute("SELECT sum(events) FROM chunks").fetchone()
                    found.append(Backlog(path, sink, count or 0, size))
        except (OSError, TypeError, sqlite3.Error, NewerFormatError) as error:
            if path.exists():
                found.append(Backlog(path, path.name.partition(".")[0], 0, 0, str(error)))
    return found


def check_directory(directory: Path) -> OSError | None:
    """Make the directory, and return why it cannot be used if that is a set-up mistake."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError as error:
        if error.errno not in _DISK_TROUBLE:
            why = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
            return type(error)(f"cannot use {directory} as the spool: {why}")
    return None
