"""The events that a sink has refused for good. They are set aside until somebody decides.

Each sink has one SQLite file of them, which every process opens only for a moment. Its rows hold
the same records as a spool's chunks.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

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
        if not self.path.exists():  # Opening it otherwise would cancel this process's locks on it.
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            create_private(self.path)
        with closing(connect(self.path)) as db:
            if not has_tables(db, self.path):
                db.executescript(_SCHEMA)
            with db:
                db.execute("BEGIN IMMEDIATE")
                yield db

    def add(self, groups: list[tuple[str, int, bytes]]) -> None:
        """Set aside groups of events, each given as (cause, count, records)."""
        with self._transaction() as db:
            rows = [(self._sink, *group) for group in groups]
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
            rows = db.execute("SELECT id, events, length(records) FROM refused").fetchall()
            for key, events, length in rows:
                count, size = count + int(events), size - length
                if size <= 0:
                    db.execute("DELETE FROM refused WHERE id <= ?", [key])
                    return count
            # Deleting rows takes room on the disk, and deleting the file gives it back. A process
            # that opened it just before cannot write to it now, and so keeps its events.
            self.path.unlink()
            return count

    def restore(self, after_id: int = 0) -> int:
        """Make events a backlog again, and return their number. A kill can only repeat them."""
        if self.last_id() <= after_id:
            return 0
        file, count = SpoolFile(new_path(self.path.parent, self._sink), 2**22), 0
        with closing(Locks()) as locks, self._transaction() as db:
            locks.acquire(file.path)
            try:
                file.create(self._sink)
                for (records,) in db.execute(
                    "SELECT records FROM refused WHERE id > ?", [after_id]
                ):
                    entries = unpack(records, 0)
                    for count, entry in enumerate(entries, count + 1):  # noqa: B020
                        entry.number = count
                    file.write(entries[0].number, count, len(entries), pack(entries))
            except BaseException:
                file.discard()
                raise
            file.disconnect()
            db.execute("DELETE FROM refused WHERE id > ?", [after_id])
        return count
