"""Events as rows of one PostgreSQL table."""

import os
import re
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import ceil
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from aioopenfeature._contracts.checks import check_switch, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._model.events import Event
from aioopenfeature._support.encoding import encode_lines
from aioopenfeature._support.extras import needs_extra
from aioopenfeature.errors import BatchRejectedError, RetryableError
from aioopenfeature.exporters._client import ClientExporter, SetupError

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[Any]"

#: Each column's type, and how its value is taken from the wire form `e`.
_COLUMNS = {
    "event_id": ("text PRIMARY KEY", "e->>'eventId'"),
    "kind": ("text NOT NULL", "e->>'kind'"),
    "context_kind": ("text NOT NULL", "e->>'contextKind'"),
    "user_key": ("text NOT NULL", "e->>'userKey'"),
    "created_at": (
        "timestamptz NOT NULL",
        "to_timestamp((e->>'creationDateMs')::double precision / 1000)",
    ),
    "key": ("text NOT NULL", "e->>'key'"),
    "variation": ("text", "e->>'variation'"),
    "value": ("jsonb", "e->'value'"),
    "is_default": ("boolean", "(e->>'default')::boolean"),
    "version": ("text", "e->>'version'"),
    "source": ("text", "e->>'source'"),
    # The details may hold a `value` that is text, or an integer too large for the column.
    "tracking_value": (
        "double precision",
        "jsonb_path_query_first(e, 'strict $.trackingEventDetails.value"
        ' ? (@.type() == "number" && @.abs() <= 1.7976931348623157e308)\','
        " silent => true)::double precision",
    ),
    "tracking_details": ("jsonb", "e->'trackingEventDetails'"),
    "evaluation_context": ("jsonb", "e->'evaluationContext'"),
}
_STRAY_AT = re.compile(r"\w+://[^/]*/[^?]*@")
_STAGE = "pg_temp.aioopenfeature_batch"
#: libpq gives no SQLSTATE for a failed connection, so a refusal is known only by its words.
_REFUSED = re.compile(
    r'authentication failed|no password supplied|pg_hba\.conf|(role|database) ".*" does not exist'
    r"|permission denied for database|not permitted to log in|invalid \w+ value|invalid integer"
)


class _Link:
    """A connection, with a way for another thread to end a call that hangs on it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.Lock()
        # A descriptor of our own, because libpq may close its one at any time.
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))

    def interrupt(self) -> None:
        with self._lock, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()
        with self._lock:
            self._socket.close()


class _Links:
    """The connections that are not in use. One is made whenever none is free."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._idle: list[_Link] = []
        self._closed = False

    @contextmanager
    def transaction(self, in_use: list[_Link]) -> Iterator[Connection]:
        """Lend a connection, and commit at the end. It is in `in_use` for that long."""
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        link = idle or _Link(self._connect())
        in_use.append(link)
        try:
            link.connection.autocommit = False
            yield link.connection
            link.connection.commit()
        except BaseException:
            if link.connection.broken:  # Whatever ended this one has probably ended the others.
                self._close_idle()
            link.close()
            raise
        finally:
            in_use.clear()
        with self._lock:
            self._idle.append(link)
        if self._closed:
            self._close_idle()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for link in idle:
            link.close()


class PostgresExporter(ClientExporter[_Links]):
    """Copies events into a table, once each. Needs the extra `postgres`.

    Args:
        dsn: A libpq URL or `key=value` string. What it leaves out comes from libpq's `PG*`
            variables and password file.
        table: `name` or `schema.name`, in the letter case that the database has.
        create_table: Whether to create the table if it is missing.
        connect: In place of `dsn`, a function that gives a new psycopg connection, for
            credentials that expire. It is called in a thread.
    """

    default_delivery = Delivery(max_concurrency=2, batch_size=5_000, timeout=30.0)
    max_concurrency = 8

    def __init__(
        self,
        dsn: str | None = None,
        table: str = "openfeature_events",
        *,
        create_table: bool = True,
        connect: Callable[[], Connection] | None = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
    ) -> None:
        super().__init__(None, name=name, kinds=kinds, delivery=delivery)
        with needs_extra("postgres", "PostgresExporter"):
            from psycopg import sql
        if connect is not None and not callable(connect):
            raise TypeError("connect must be a function that gives a new psycopg connection")
        if connect is not None and dsn is not None:
            raise ValueError("dsn cannot be combined with connect")
        self._parameters = {} if dsn is None else parse_dsn("dsn", dsn)
        parts = check_text("table", table).split(".")
        if len(parts) > 2 or not all(0 < len(p.encode()) < 64 and "\0" not in p for p in parts):
            raise ValueError(f"table must be name or schema.name, of 1 to 63 bytes, not {table!r}")
        self._table = sql.Identifier(*parts).as_string()
        self._create_table = check_switch("create_table", create_table)
        self._new_connection = connect or self._connect_by_dsn
        self._insert = (
            f"INSERT INTO {self._table} ({', '.join(_COLUMNS)})"
            f" SELECT {', '.join(source for _, source in _COLUMNS.values())} FROM {_STAGE}"
            " ON CONFLICT (event_id) DO NOTHING"
        )

    def _destination(self) -> str:
        place = [self._parameters.get(key, "") for key in ("service", "host", "port", "dbname")]
        return "/".join([*place, self._table])

    async def open(self) -> None:
        self._opening: list[_Link] = []
        with _interrupting(self._opening):
            await super().open()

    async def export(self, events: Sequence[Event]) -> None:
        in_use: list[_Link] = []
        with _interrupting(in_use):
            await self._call(self._store, events, in_use)

    def _connect(self) -> _Links:
        return _Links(self._new_connection)

    def _disconnect(self, client: _Links) -> None:
        client.close()

    def _connect_by_dsn(self) -> Connection:
        import psycopg

        defaults: dict[str, Any] = {"fallback_application_name": "aioopenfeature"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = ceil(self._timeout)
        parameters: dict[str, Any] = defaults | self._parameters | {"client_encoding": "utf8"}
        # Prepared statements do not survive a pooler that shares sessions.
        return psycopg.connect(prepare_threshold=None, **parameters)

    def _begin(self, connection: Connection) -> None:
        # COPY cannot skip rows that are already there, so it fills a table of the session's own.
        connection.execute(
            f"SET LOCAL statement_timeout = {ceil(self._timeout * 1000)};"
            f" CREATE TEMP TABLE IF NOT EXISTS {_STAGE} (e jsonb) ON COMMIT DELETE ROWS"
        )

    def _check(self, client: _Links) -> None:
        with client.transaction(self._opening) as connection:
            self._begin(connection)
            missing = "SELECT WHERE to_regclass(%s) IS NULL"
            if self._create_table and connection.execute(missing, [self._table]).rowcount:
                # IF NOT EXISTS alone fails when several workers start at once.
                connection.execute("SELECT pg_advisory_xact_lock(hashtext('aioopenfeature'))")
                columns = ", ".join(f"{name} {kind}" for name, (kind, _) in _COLUMNS.items())
                connection.execute(f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})")
            connection.execute(self._insert)  # No rows, but it needs the columns, key and rights.

    def _store(self, client: _Links, events: Sequence[Event], in_use: list[_Link]) -> None:
        rows = _for_copy(encode_lines(events, self.effective_delivery.max_event_bytes))
        with client.transaction(in_use) as connection:
            self._begin(connection)
            with connection.cursor().copy(f"COPY {_STAGE} FROM STDIN (ENCODING 'UTF8')") as copy:
                copy.write(rows)
            connection.execute(self._insert)

    def _translate(self, error: Exception) -> Exception | None:
        import psycopg

        if not isinstance(error, psycopg.Error):
            return None
        state = error.sqlstate
        if state is None:
            text = f"PostgreSQL: {' '.join(str(error).split())}"
            return SetupError(text) if _REFUSED.search(text) else RetryableError(text)
        text = f"PostgreSQL: {type(error).__name__} (SQLSTATE {state})"
        # Bad data, a constraint, a limit, a trigger's exception. Their messages quote the row.
        if state[:2] in ("22", "23", "54", "P0"):
            return BatchRejectedError(text)
        text = f"{text} for the table {self._table}: {error.diag.message_primary}"
        return SetupError(text) if state[:2] in ("0A", "28", "3F", "42") else RetryableError(text)


def parse_dsn(name: str, dsn: str) -> dict[str, Any]:
    """Refuse a connection string that would put part of its password in a later error."""
    from psycopg import ProgrammingError, conninfo

    text = check_text(name, dsn).strip()
    try:
        parameters: dict[str, Any] = conninfo.conninfo_to_dict(text)
    except ProgrammingError:  # Its message quotes the text, which may hold the password.
        raise ValueError(
            f"{name} must be a URL such as postgresql://user:password@host/database, with special "
            "characters percent-encoded, or libpq's key=value pairs: this one is not valid"
        ) from None
    host, port = (str(parameters.get(key, "")) for key in ("host", "port"))
    # Part of such a password would be taken for the host, port or database, which errors name.
    if "@" in host[1:] or port.strip("0123456789,") or _STRAY_AT.match(text):
        raise ValueError(
            f"the host, port or database in {name} is not valid: in a URL, write @ as %40 and / "
            "as %2F in the user and the password"
        )
    return parameters


@contextmanager
def _interrupting(in_use: list[_Link]) -> Iterator[None]:
    """On cancellation, free the thread: psycopg would wait for ever on a server that hangs."""
    try:
        yield
    except anyio.get_cancelled_exc_class():
        for link in in_use.copy():
            link.interrupt()
        raise


def _for_copy(lines: bytes) -> bytes:
    """Escape JSON Lines for COPY's text format, with U+FFFD for the NUL that jsonb refuses."""
    if b"\\u0000" in lines:
        # Escaped backslashes are set aside, so that the text `\\u0000` is not taken for a NUL.
        parts = lines.split(b"\\\\")
        lines = b"\\\\".join([part.replace(b"\\u0000", b"\\ufffd") for part in parts])
    return lines.replace(b"\\", b"\\\\")
