"""The PostgreSQL exporter's table: making it, bringing it up to date, and writing to it."""

import time
from enum import Enum
from math import ceil
from typing import Any

from aioopenfeature.exporters._client import SetupError
from aioopenfeature.exporters._postgres_pool import Connection

#: Each column's type, and how its value is taken from the wire form `e`.
COLUMNS = {
    "event_id": ("text PRIMARY KEY", "e->>'eventId'"),
    "kind": ("text NOT NULL", "e->>'kind'"),
    "context_kind": ("text NOT NULL", "e->>'contextKind'"),
    "user_key": ("text NOT NULL", "e->>'userKey'"),
    "created_at": (
        "timestamptz NOT NULL",
        # Seconds with a fraction would lose microseconds, for a time that is centuries away.
        "to_timestamp((e->>'creationDateMs')::bigint / 1000)"
        " + (e->>'creationDateMs')::bigint % 1000 * interval '1 millisecond'",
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
    "assignment": ("jsonb", "e->'assignment'"),
}
_STAGE = "pg_temp.aioopenfeature_batch"
#: Seconds before each try for the table's lock. A few tries find a gap between short transactions.
_LOCK_PAUSES = (0.0, 0.02, 0.05)

#: A new column in a published table halts every subscriber that lacks it, for all of its tables.
#: A partitioned table is usually published as its partitions, which would gain the column too.
_ASSIGNMENT_STATE = """
    SELECT CASE
        WHEN a.attnum IS NULL AND EXISTS (
            WITH RECURSIVE family(oid) AS (
                SELECT c.oid
                UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
            )
            SELECT FROM family JOIN pg_class member USING (oid)
            JOIN pg_namespace n ON n.oid = member.relnamespace
            JOIN pg_publication_tables ON (schemaname, tablename) = (n.nspname, member.relname)
        ) THEN 'PUBLISHED'
        WHEN a.attnum IS NULL AND pg_has_role(c.relowner, 'USAGE') AND c.relkind IN ('r', 'p')
            THEN 'ADDABLE'
        WHEN a.attnum IS NULL THEN 'MISSING'
        WHEN a.atttypid IN ('jsonb'::regtype, 'json'::regtype)
            AND has_column_privilege(c.oid, a.attnum, 'INSERT') THEN 'WRITABLE'
        ELSE 'UNWRITABLE'
    END
    FROM pg_class c LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = 'assignment'
    WHERE c.oid = to_regclass(%s)
"""
#: The columns that need a value and that nothing could fill: no default, no rule and no trigger.
_REQUIRED_COLUMNS = """
    SELECT a.attname::text
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
    WHERE c.oid = to_regclass(%s) AND c.relkind = 'r' AND NOT c.relhasrules AND a.attnum > 0
        AND a.attnotnull AND NOT a.atthasdef AND a.attidentity = '' AND t.typdefault IS NULL
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
"""


class Assignment(Enum):
    """The state of the column `assignment`, which an older table may lack."""

    WRITABLE = "is ready"
    ADDABLE = "cannot be added while others use the table, and will be once they pause"
    MISSING = "is missing: have the table's owner ADD COLUMN assignment jsonb"
    PUBLISHED = (
        "is missing from a table that is published for replication: ADD COLUMN assignment jsonb "
        "on each subscriber first, and then here"
    )
    UNWRITABLE = "is not jsonb, or the role may not insert into it"


class Table:
    """The statements for one table.

    Args:
        name: The table's name, quoted for SQL.
        may_change: Whether the user lets us create the table and add to it.
    """

    def __init__(self, name: str, *, may_change: bool) -> None:
        self.name = name
        self._may_change = may_change

    def create_if_missing(self, connection: Connection, timeout: float) -> None:
        _begin(connection, timeout)
        missing = "SELECT 1 WHERE to_regclass(%s) IS NULL"
        if self._may_change and self._ask(connection, missing):
            # IF NOT EXISTS alone fails when several workers start at once.
            connection.execute("SELECT pg_advisory_xact_lock(hashtext('aioopenfeature'))")
            columns = ", ".join(f"{name} {kind}" for name, (kind, _) in COLUMNS.items())
            connection.execute(f"CREATE TABLE IF NOT EXISTS {self.name} ({columns})")

    def check(self, connection: Connection) -> None:
        """Raise if no row could ever be written. It follows `create_if_missing`."""
        connection.execute(self._insert(Assignment.MISSING))  # Needs the columns, key and rights.
        if unfilled := sorted(set(self._ask(connection, _REQUIRED_COLUMNS)) - COLUMNS.keys()):
            raise SetupError(
                f"PostgreSQL: the table {self.name} needs a value in {', '.join(unfilled)}, which "
                "the exporter does not fill: give it a default, or drop its NOT NULL"
            )

    def upgrade(self, connection: Connection) -> Assignment:
        """Add the column `assignment` if we may, and can without waiting. Give its state."""
        from psycopg.errors import InsufficientPrivilege, LockNotAvailable, RaiseException

        for pause in _LOCK_PAUSES:
            time.sleep(pause)
            found = self._ask(connection, _ASSIGNMENT_STATE)  # Another worker may have added it.
            state = Assignment[found[0]] if found else Assignment.MISSING
            if state is not Assignment.ADDABLE:
                return state
            if not self._may_change:
                return Assignment.MISSING
            try:
                # Every other user of the table would queue behind a lock that we waited for.
                # The commit is in the same message, so that a slow network cannot prolong it.
                connection.execute(
                    f"LOCK TABLE {self.name} IN ACCESS EXCLUSIVE MODE NOWAIT;"
                    f" ALTER TABLE {self.name} ADD COLUMN IF NOT EXISTS assignment jsonb; COMMIT"
                )
            except LockNotAvailable:
                connection.rollback()
            except (InsufficientPrivilege, RaiseException):  # An event trigger may forbid it.
                connection.rollback()
                return Assignment.MISSING
            else:
                return Assignment.WRITABLE
        return Assignment.ADDABLE

    def write(
        self, connection: Connection, lines: bytes, assignment: Assignment, timeout: float
    ) -> None:
        """Insert events, given as JSON Lines, and skip those whose ids are there."""
        _begin(connection, timeout)
        with connection.cursor().copy(f"COPY {_STAGE} FROM STDIN (ENCODING 'UTF8')") as copy:
            copy.write(_for_copy(lines))
        connection.execute(self._insert(assignment))

    def _insert(self, assignment: Assignment) -> str:
        sources = {name: source for name, (_, source) in COLUMNS.items()}
        if assignment is not Assignment.WRITABLE:
            del sources["assignment"]
        return (
            f"INSERT INTO {self.name} ({', '.join(sources)})"
            f" SELECT {', '.join(sources.values())} FROM {_STAGE}"
            " ON CONFLICT (event_id) DO NOTHING"
        )

    def _ask(self, connection: Connection, question: str) -> list[Any]:
        from psycopg.rows import scalar_row

        return connection.cursor(row_factory=scalar_row).execute(question, [self.name]).fetchall()


def _begin(connection: Connection, timeout: float) -> None:
    # COPY cannot skip rows that are already there, so it fills a table of the session's own.
    connection.execute(
        f"SET LOCAL statement_timeout = {ceil(timeout * 1000)};"
        f" CREATE TEMP TABLE IF NOT EXISTS {_STAGE} (e jsonb) ON COMMIT DELETE ROWS"
    )


def _for_copy(lines: bytes) -> bytes:
    """Escape JSON Lines for COPY's text format, with U+FFFD for the NUL that jsonb refuses."""
    if b"\\u0000" in lines:
        # Escaped backslashes are set aside, so that the text `\\u0000` is not taken for a NUL.
        parts = lines.split(b"\\\\")
        lines = b"\\\\".join([part.replace(b"\\u0000", b"\\ufffd") for part in parts])
    return lines.replace(b"\\", b"\\\\")
