"""Opening a source as one table of events."""

import os
import re
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import ibis
from ibis import Table
from ibis.common.exceptions import TableNotFound

from aioopenfeature._extras import needs_extra
from aioopenfeature.experiments._reading.columns import Events
from aioopenfeature.experiments._reading.files import open_files
from aioopenfeature.experiments._reading.log import ReadingLog
from aioopenfeature.experiments._words import listing

_DEFAULT_TABLE = "openfeature_events"
_DSN = re.compile(
    r"\s*(postgres(ql)?://|(\w+ ?=.*\s)?(host|hostaddr|port|dbname|user|password|service) ?=)"
)


def open_events(
    source: object, table: str | None, detailed: Container[str], progress: Callable[[str], object]
) -> AbstractContextManager[tuple[Events, ReadingLog]]:
    """Open any source. `detailed` names the events whose details will be read."""
    many = isinstance(source, Sequence) and not isinstance(source, str | bytes)
    parts: list[Any] = list(source) if many else [source]  # type: ignore[call-overload]
    if not parts:
        raise ValueError("source must name at least one folder, file or table")
    if any(isinstance(p, str) and _DSN.match(p) and not os.path.exists(p) for p in parts):
        if len(parts) > 1:
            raise ValueError("a PostgreSQL connection string must be the only source")
        return _open_postgres(parts[0], table or _DEFAULT_TABLE)
    if table is not None:
        raise ValueError("table goes with a PostgreSQL connection string as the source")
    if all(isinstance(part, Table) for part in parts):
        return _open_tables(parts)
    if all(isinstance(part, str | os.PathLike) for part in parts):
        return open_files([os.fspath(part) for part in parts], detailed, progress)
    kinds = " and ".join(sorted({type(part).__name__ for part in parts}))
    raise TypeError(f"source must be paths, a connection string or Ibis tables, not {kinds}")


@contextmanager
def _open_tables(tables: list[Table]) -> Iterator[tuple[Events, ReadingLog]]:
    yield Events(tables), ReadingLog()


@contextmanager
def _open_postgres(dsn: str, table: str) -> Iterator[tuple[Events, ReadingLog]]:
    with needs_extra("postgres", "A report from PostgreSQL"):
        import psycopg
    from aioopenfeature.exporters._postgres import parse_dsn

    parameters = parse_dsn("the connection string", dsn)
    if "PGCONNECT_TIMEOUT" not in os.environ:
        parameters.setdefault("connect_timeout", 10)
    schema, _, name = table.rpartition(".")
    try:
        with psycopg.connect(**parameters, prepare_threshold=None) as connection:
            # All queries must see the same rows, while exporters go on writing.
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.read_only = True
            with connection.transaction():
                # With stale statistics the planner expects one row, and such a join takes hours.
                connection.execute("SET LOCAL enable_nestloop = off")
                # It expects a group for each row where there are few, and so would sort the whole
                # table on disk, after compiling the query for longer than it takes to run.
                connection.execute("SET LOCAL enable_sort = off")
                connection.execute("SET LOCAL jit = off")
                backend = ibis.postgres.from_connection(connection)
                try:
                    events = backend.table(name, database=schema or None)
                except TableNotFound:
                    tables = listing(backend.list_tables(database=schema or None))
                    raise ValueError(f"no table {table!r}; tables there: {tables}") from None
                yield Events([events]), ReadingLog()
    except psycopg.Error as error:
        reason = error.diag.message_primary or " ".join(str(error).split())
        raise OSError(f"PostgreSQL: {reason}") from None
