"""Events in a SQLite table, one JSON document in each row."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import anyio

from aioopenfeature import Exporter, ExposureEvent, TrackingEvent


class SQLiteExporter(Exporter):
    max_concurrency = 1  # SQLite has one writer at a time.

    def __init__(self, path: str | Path, **common: Any) -> None:
        super().__init__(**common)  # name, kinds and delivery
        self._path = Path(path).absolute()

    async def open(self) -> None:
        await anyio.to_thread.run_sync(self._insert, [])  # A wrong path fails the start.

    async def export(self, events: Sequence[TrackingEvent | ExposureEvent]) -> None:
        await anyio.to_thread.run_sync(self._insert, events, abandon_on_cancel=True)

    def _insert(self, events: Sequence[TrackingEvent | ExposureEvent]) -> None:
        rows = [(event.id, event.kind, json.dumps(event.to_dict())) for event in events]
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("create table if not exists events (id text primary key, kind, body)")
            # A batch can arrive twice, with the same ids.
            database.executemany("insert or ignore into events values (?, ?, ?)", rows)
