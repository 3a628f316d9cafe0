"""One SQLite file of a spool. It holds one sink's events, and one process owns it at a time."""

import os
import re
import sqlite3
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from aioopenfeature._concurrency.fork import abandon

FORMAT_VERSION = 1
#: SQLite's files grow by pages of this size.
PAGE_BYTES = 4096
_SUFFIX = ".sqlite3"
#: The endings of the write-ahead log and of its index, which SQLite keeps beside a file.
_LOG, _LOG_INDEX = "-wal", "-shm"
#: A file's name ends with the time in hexadecimal nanoseconds, and then this many random digits.
_RANDOM_DIGITS = 8
#: No row's key is this low.
_BEFORE_ALL_ROWS = -1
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


class Row(NamedTuple):
    """One chunk of events. The lowest number in it, `first`, is its key."""

    first: int
    last: int
    events: int
    #: None if they fail their checksum.
    records: bytes | None


class SettledRow(NamedTuple):
    """A row that waits to be deleted."""

    first: int
    size: int


def is_damage(error: Exception) -> bool:
    """Tell a file that will never read from a disk that is full, failing or busy."""
    extended_code = getattr(error, "sqlite_errorcode", 0)
    primary_code = extended_code & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def stem_of(sink: str) -> str:
    """Give what the names of a sink's files begin with: its name made safe, and a hash of it."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", sink)[:60].strip("-")
    digest = sha256(sink.encode(errors="replace")).hexdigest()[:12]
    return f"{readable}-{digest}"


def new_path(directory: Path, sink: str) -> Path:
    directory.mkdir(0o700, parents=True, exist_ok=True)
    random_digits = os.urandom(_RANDOM_DIGITS // 2).hex()
    return directory / f"{stem_of(sink)}.{time.time_ns():x}{random_digits}{_SUFFIX}"


def files_of(directory: Path, sink: str | None = None) -> list[Path]:
    """List the files of one sink, or of all, each sink's oldest first."""
    stem = "*" if sink is None else stem_of(sink)
    return sorted(directory.glob(f"{stem}.*{_SUFFIX}"))


def create_private(path: Path) -> None:
    """Make a file that only its owner can read. SQLite gives its side files the same mode."""
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, timeout=1.0, check_same_thread=False)


def has_tables(db: sqlite3.Connection, path: Path) -> bool:
    """Check the format, and say whether its owner lived long enough to make the tables."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has spool format {version}, and this release reads up to {FORMAT_VERSION}"
        )
    return bool(version)


class SpoolFile:
    """A file that this process has locked. It is opened as needed, by one thread."""

    def __init__(self, path: Path, log_bytes: int) -> None:
        self.path = path
        self.size = 0
        #: Added to the numbers in the file to give the lane's numbers.
        self.shift = 0
        #: The events that are only on disk.
        self.unread = 0
        #: The keys of the rows that have been read, until they are deleted.
        self.read: set[int] = set()
        #: Those of the read rows whose events are all settled.
        self.settled: list[SettledRow] = []
        self.is_damaged = False
        #: The size to which the write-ahead log is held.
        self._log_bytes = log_bytes
        #: Every row with a key up to this one has been read.
        self._read_through = _BEFORE_ALL_ROWS
        self._db: sqlite3.Connection | None = None

    @property
    def db(self) -> sqlite3.Connection:
        if self._db is None:
            try:
                self._db = self._connect("NORMAL")
            except sqlite3.OperationalError:
                # A full disk has no room for the log's shared index. This keeps it in memory.
                self._db = self._connect("EXCLUSIVE")
        return self._db

    def _connect(self, locking_mode: str) -> sqlite3.Connection:
        db = connect(self.path)
        try:
            # The last statement reads the file, so that any trouble with it is raised here.
            db.executescript(f"""
                PRAGMA locking_mode = {locking_mode};
                PRAGMA synchronous = FULL;
                PRAGMA wal_autocheckpoint = {max(1, self._log_bytes // PAGE_BYTES)};
                PRAGMA journal_size_limit = {self._log_bytes};
                PRAGMA user_version;
            """)
        except sqlite3.Error:
            db.close()
            raise
        return db

    def create(self, sink: str) -> None:
        create_private(self.path)
        self.db.executescript(f"PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; {_SCHEMA}")
        with self.db:
            self.db.execute("INSERT INTO sink VALUES (?)", [sink.encode(errors="replace").decode()])
        self.trim()

    def move_to(self, path: Path) -> None:
        """Go on in a copy. An open file can still be read after it has been deleted."""
        copy = SpoolFile(path, self._log_bytes)
        try:
            create_private(path)
            self.db.backup(copy.db)
            copy.db.execute("PRAGMA journal_mode = WAL").fetchall()
        except (OSError, sqlite3.Error):
            copy.discard()
            raise
        self.discard()
        self.path = path
        self._db = copy._db

    @property
    def created(self) -> float:
        """When it was made, by its name, in seconds since the epoch."""
        stamp = self.path.suffixes[0].removeprefix(".")
        try:
            return int(stamp[:-_RANDOM_DIGITS], 16) / 1e9
        except ValueError:  # Somebody has renamed it.
            return 0

    @property
    def is_on_disk(self) -> bool:
        """Whether its files are all there. A cleaner of old files may have removed some."""
        if not os.path.exists(self.path):
            return False
        return self._db is None or os.path.exists(f"{self.path}{_LOG}")

    def take_stock(self) -> tuple[int, int]:
        """Count a claimed file's events into `unread`; return their lowest and highest numbers."""
        if not has_tables(self.db, self.path):
            return 0, 0
        query = "SELECT min(first), max(last), sum(events) FROM chunks"
        first, last, count = self.db.execute(query).fetchone()
        self.unread = count or 0
        self._measure()
        return first or 0, last or 0

    def write(self, first: int, last: int, events: int, records: bytes) -> None:
        row = first, last, events, zlib.crc32(records), records
        self._change("REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)", [row])

    def delete(self, firsts: Iterable[int]) -> None:
        self._change("DELETE FROM chunks WHERE first = ?", [[first] for first in firsts])

    def _change(self, statement: str, rows: list[Any]) -> None:
        with self.db:
            self.db.executemany(statement, rows)
        self._measure()

    def _measure(self) -> None:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        (self.size,) = self.db.execute(query).fetchone()

    def row(self, first: int) -> Row | None:
        return self._select("first = ?", first)

    def oldest_unread(self) -> Row | None:
        while True:
            row = self._select("first > ? ORDER BY first", self._read_through)
            if row is None:
                return None
            self._read_through = row.first
            if row.first not in self.read:  # It may have been read out of turn, as a sample.
                return row

    def sample_unread(self, place: float) -> Row | None:
        """Give the row at this share of the way through the rest, unless it has been read."""
        (newest_key,) = self.db.execute("SELECT coalesce(max(first), 0) FROM chunks").fetchone()
        key = self._read_through + round((newest_key - self._read_through) * place)
        row = self._select("first >= ? ORDER BY first", key)
        if row is None or row.first in self.read or row.first <= self._read_through:
            return None
        return row

    def mark_unread(self, first: int, events: int) -> None:
        self.read.discard(first)
        self.unread += events
        self._read_through = min(self._read_through, first - 1)

    def _select(self, condition: str, key: int) -> Row | None:
        query = f"SELECT * FROM chunks WHERE {condition} LIMIT 1"
        rows = self.db.execute(query, [key]).fetchall()
        if not rows:
            return None
        first, last, events, checksum, data = rows[0]
        is_sound = isinstance(data, bytes) and zlib.crc32(data) == checksum
        return Row(first, last, events, data if is_sound else None)

    def trim(self) -> None:
        """Give the write-ahead log's space back."""
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def disconnect(self) -> None:
        if self._db is not None:
            with suppress(sqlite3.Error):
                self._db.close()
            self._db = None

    def discard(self) -> Path | None:
        """Delete the file; or if it is damaged, rename it and return the new name."""
        new_name = self.path.with_suffix(".damaged") if self.is_damaged else None
        self.disconnect()
        for ending in ("", _LOG, _LOG_INDEX):
            with suppress(FileNotFoundError, NotADirectoryError):
                if new_name is None:
                    os.unlink(f"{self.path}{ending}")
                else:
                    os.rename(f"{self.path}{ending}", f"{new_name}{ending}")
        return new_name

    def disown(self) -> None:
        """In a forked child: closing the parent's connection could cost the parent its log."""
        abandon(self._db)
