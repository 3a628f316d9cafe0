"""Events as rows of one PostgreSQL table."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from operator import attrgetter
from typing import Any

from aioopenfeature._contracts.checks import check_switch, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event
from aioopenfeature.errors import BatchRejectedError, PartialError, RetryableError
from aioopenfeature.exporters._client import ClientExporter, SetupError
from aioopenfeature.exporters._postgres_pool import Connection, Link, Pool, interrupting
from aioopenfeature.exporters._postgres_table import COLUMNS, Assignment, Table
from aioopenfeature.exporters._requests import encode_fitting, too_large

_STRAY_AT = re.compile(r"\w+://[^/]*/[^?]*@")
#: libpq gives no SQLSTATE for a failed connection, so a refusal is known only by its words.
_REFUSED = re.compile(
    r'authentication failed|no password supplied|pg_hba\.conf|(role|database) ".*" does not exist'
    r"|permission denied for database|not permitted to log in|invalid \w+ value|invalid integer"
    r"|no such (database|user)"  # PgBouncer's.
)
#: The server's source files that raise SQLSTATE 54000 for a limit of its own and not of a row:
#: transaction ids or multixact ids that are about to wrap around, and a table's greatest size.
_SERVER_LIMITS = ("varsup.c", "multixact.c", "md.c")


class PostgresExporter(ClientExporter[Pool]):
    """Copies events into a table, once each. Needs the extra `postgres`.

    Args:
        dsn: A libpq URL or `key=value` string. What it leaves out comes from libpq's `PG*`
            variables and password file.
        table: `name` or `schema.name`, in the letter case that the database has.
        create_table: Whether to create the table if it is missing, and add the column
            `assignment` to one that lacks it and is not published for replication.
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
        accept: Accept = None,
    ) -> None:
        super().__init__(None, name=name, kinds=kinds, delivery=delivery, accept=accept)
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
        may_change = check_switch("create_table", create_table)
        self._table = Table(sql.Identifier(*parts).as_string(), may_change=may_change)
        self._new_connection = connect or self._connect_by_dsn
        self._assignment = Assignment.MISSING

    def _destination(self) -> str:
        place = [self._parameters.get(key, "") for key in ("service", "host", "port", "dbname")]
        return "/".join([*place, self._table.name])

    async def open(self) -> None:
        self._opening: list[Link] = []
        with interrupting(self._opening):
            await super().open()

    async def export(self, events: Sequence[Event]) -> None:
        in_use: list[Link] = []
        with interrupting(in_use):
            await self._call(self._store, events, in_use)

    def _connect(self) -> Pool:
        self._assignment = Assignment.MISSING  # Whatever failed before may have changed the table.
        return Pool(self._new_connection)

    def _disconnect(self, client: Pool) -> None:
        client.close()

    def _connect_by_dsn(self) -> Connection:
        import psycopg

        defaults: dict[str, Any] = {"fallback_application_name": "aioopenfeature"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = ceil(self._timeout)
        parameters: dict[str, Any] = defaults | self._parameters | {"client_encoding": "utf8"}
        # Prepared statements do not survive a pooler that shares sessions.
        return psycopg.connect(prepare_threshold=None, **parameters)

    def _check(self, client: Pool) -> None:
        with client.transaction(self._opening) as connection:
            self._table.create_if_missing(connection, self._timeout)
            self._table.check(connection)
        self._upgrade(client, self._opening)

    def _upgrade(self, client: Pool, in_use: list[Link]) -> Assignment:
        """Look for the column `assignment` before each batch, until it is there."""
        if (state := self._assignment) is not Assignment.WRITABLE:
            with client.transaction(in_use) as connection:
                self._assignment = state = self._table.upgrade(connection)
        return state

    def _store(self, client: Pool, events: Sequence[Event], in_use: list[Link]) -> None:
        # Two transactions that insert the same ids in different orders would deadlock.
        events = sorted(events, key=attrgetter("id"))
        limit = self.effective_delivery.max_event_bytes
        fitting = encode_fitting(events, limit)
        if fitting:
            assignment = self._upgrade(client, in_use)
            lines = b"\n".join([*(body for _, body in fitting), b""])
            with client.transaction(in_use) as connection:
                self._table.write(connection, lines, assignment, self._timeout)
            if assignment is not Assignment.WRITABLE and "feature" in self.kinds:
                self._warn_once(
                    f"exposures are stored without the column assignment, which {assignment.value}"
                )
        if unfit := {event.id for event in events} - {event.id for event, _ in fitting}:
            raise PartialError(too_large(limit), rejected=unfit)

    def _translate(self, error: Exception) -> Exception | None:
        import psycopg

        if not isinstance(error, psycopg.Error):
            return None
        state, message = error.sqlstate, " ".join(str(error).split())
        if state in (None, "08P01") and "statement pooling" in message:
            return SetupError(
                "PostgreSQL: a batch is a transaction, which PgBouncer's statement mode forbids: "
                "set its pool_mode to transaction or session"
            )
        if state is None:
            text = f"PostgreSQL: {message}"
            return SetupError(text) if _REFUSED.search(text) else RetryableError(text)
        text = f"PostgreSQL: {type(error).__name__} (SQLSTATE {state})"
        if _is_about_a_row(state, error.diag):  # The message may quote the row.
            return BatchRejectedError(text)
        text = f"{text} for the table {self._table.name}: {error.diag.message_primary}"
        return SetupError(text) if state[:2] in ("0A", "28", "3F", "42") else RetryableError(text)


def _is_about_a_row(state: str, diagnosis: Any) -> bool:
    """Say whether other rows could pass. If not, the table or the server needs mending."""
    if state == "23502":  # A null, perhaps in a column that someone has added.
        return diagnosis.column_name in COLUMNS
    if state == "23514":  # A failed check, or with no constraint's name, a missing partition.
        return diagnosis.constraint_name is not None
    if state == "54000":
        return diagnosis.source_file not in _SERVER_LIMITS
    if state == "2200H":  # A sequence has run out.
        return False
    # Bad data, a constraint, a limit, a trigger's exception.
    return state[:2] in ("22", "23", "54", "P0")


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
