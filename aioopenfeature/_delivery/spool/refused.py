"""The events that a sink has refused for good. They are set aside until somebody decides.

Each sink has one SQLite file of them, which every process opens only for a moment. Its rows hold
the same records as a spool's chunks.
"""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.spool.file import (
    FORMAT_VERSION,
    SpoolFile,
    connect,
    create_private,
    has_tables,
    new_path,
    stem_of,
)
from aioopenfeature._delivery.spool.locks import Locks
from aioopenfeature._delivery.spool.records import pack, unpack

SUFFIX = ".refused"
#: The size to which the write-ahead log of a restored backlog is held.
_LOG_BYTES = 4 * 2**20
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS refused (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        sink TEXT NOT NULL,
        cause TEXT NOT NULL,
        events INTEGER NOT NULL,
        records BLOB NOT NULL
    );
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class Refused:
    """One sink's file of refused events, which need not exist."""

    def __init__(self, directory: Path, sink: str) -> None:
        self._sink = sink.encode(errors="replace").decode()
        self.path = directory / f"{stem_of(sink)}{SUFFIX}"

    @property
    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        # Closing any descriptor of a file cancels the process's SQLite locks on it, so a file that
        # exists is opened only through SQLite.
        if not self.path.exists():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            create_private(self.path)
        with closing(connect(self.path)) as db:
            if not has_tables(db, self.path):
                db.executescript(_SCHEMA)
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def add(self, refused: Mapping[str, list[Entry]]) -> None:
        """Set aside the events that were refused for each cause."""
        rows = [(self._sink, why, len(entries), pack(entries)) for why, entries in refused.items()]
        with self._transaction() as db:
            db.executemany("INSERT INTO refused VALUES (NULL, ?, ?, ?, ?)", rows)

    def last_id(self) -> int:
        if not self.size:
            return 0
        with self._transaction() as db:
            return int(db.execute("SELECT coalesce(max(id), 0) FROM refused").fetchone()[0])

    def discard(self, size: float) -> int:
        """Delete the oldest, until this many bytes are free, and return the number of events."""
        if not self.size:
            return 0
        with self._transaction() as db:
            count = 0
            freed = 0
            rows = db.execute("SELECT id, events, length(records) FROM refused").fetchall()
            for row_id, events, length in rows:
                count += int(events)
                freed += length
                if freed >= size:
                    db.execute("DELETE FROM refused WHERE id <= ?", [row_id])
                    return count
            # Deleting rows takes room on the disk, and deleting the file gives it back. A process
            # that opened it just before cannot write to it now, and so keeps its events.
            self.path.unlink()
            return count

    def restore(self, after_id: int = 0) -> int:
        """Make events a backlog again, and return their number. A kill can only repeat them."""
        if self.last_id() <= after_id:
            return 0
        file = SpoolFile(new_path(self.path.parent, self._sink), _LOG_BYTES)
        with closing(Locks()) as locks, self._transaction() as db:
            locks.acquire(file.path)
            try:
                file.create(self._sink)
                count = _copy_rows(db, after_id, file)
            except BaseException:
                file.discard()
                raise
            file.disconnect()
            db.execute("DELETE FROM refused WHERE id > ?", [after_id])
        return count


def _copy_rows(db: sqlite3.Connection, after_id: int, file: SpoolFile) -> int:
    """Write refused events to a new spool file, numbered from 1, and give their count."""
    count = 0
    for (records,) in db.execute("SELECT records FROM refused WHERE id > ?", [after_id]):
        entries = unpack(records, 0)
        for entry in entries:
            count += 1
            entry.number = count
        file.write(entries[0].number, entries[-1].number, len(entries), pack(entries))
    return count
