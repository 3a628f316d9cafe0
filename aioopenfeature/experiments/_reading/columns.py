"""From the columns that exporters write to the ones that the join reads."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ibis
from ibis import Table, _

from aioopenfeature.experiments._reading.engines import Engine, engine_of

#: The names that each field goes by, without case or punctuation, in order of preference.
_NAMES = {
    "kind": ("kind",),
    "user": ("userkey",),
    "key": ("key",),
    "variant": ("variation",),
    "failed": ("default", "isdefault"),
    "seconds": ("creationdate", "createdat", "formatteddate"),
    "milliseconds": ("creationdatems",),
    "id": ("eventid",),
    "value": ("trackingvalue", "value"),
    "details": ("trackingeventdetails", "trackingdetails"),
    "context": ("evaluationcontext",),
    "version": ("version",),
    "assignment": ("assignment",),
    "served": ("flagvalue", "value"),
    "context_kind": ("contextkind",),
}
#: The columns that queries read of an evaluation.
EVALUATION = ("key", "user", "at", "variant", "version", "assignment", "served")
#: The kind of a context whose user has not signed in.
ANONYMOUS = "anonymousUser"
#: What stands in an event for no user, and for no variant.
NO_USER = ("", "undefined-targetingKey")
_NO_VARIANT = "SdkDefault"
#: A time above this is in milliseconds, whatever its column: GO Feature Flag's clients differ.
_LAST_SECOND = 9_999_999_999
#: The square of a larger value could overflow. Like NaN and infinity, it counts as no number.
_LARGEST_VALUE = 1e100


def find_fields(columns: Iterable[str]) -> dict[str, str]:
    """Return the column that holds each field, for the fields that are there."""
    plain = {re.sub(r"[\W_]", "", column).lower(): column for column in columns}
    return {
        field: plain[name]
        for field, names in _NAMES.items()
        for name in reversed(names)
        if name in plain
    }


def lacking(fields: Iterable[str]) -> str | None:
    """Name the columns without which events cannot be joined."""
    there = set(fields)
    needed = {"userKey": {"user"}, "key": {"key"}, "creationDate": {"seconds", "milliseconds"}}
    return ", ".join(name for name, choices in needed.items() if not choices & there) or None


class Events:
    """Tables of events, read as one with the same columns whatever wrote them.

    Those are `kind`, `user`, `key`, `variant`, `version`, `at` (Unix milliseconds), `value`, `id`,
    `context_kind`, `served` (an exposure's value, as text), and as JSON text `details` and
    `assignment`. `user` is null without a targeting key, and `variant` for a fallback or a
    tracking event.

    `store` computes a table and keeps its rows. Only the report's own database has one, since a
    user's is never written to.
    """

    def __init__(
        self, tables: Sequence[Table], store: Callable[[Table], Table] | None = None
    ) -> None:
        self._store = store
        #: The stored rows of each query that many flags need, or None when there is only one flag.
        self._stored: dict[Any, Table] | None = None
        self._evaluations: Table | None = None
        fields = [_fields(table) for table in tables]
        self._engine = engine_of(tables[0])
        self._tables = [
            (table, _columns(found, self._engine), "variant" in found)
            for table, found in zip(tables, fields, strict=True)
        ]

    def select(self, *names: str) -> Table:
        """Give a table for one use. One that a query used twice, engines would copy whole."""
        return ibis.union(*(table for table, _ in self.select_apart(*names)))

    def select_evaluations(self, *names: str) -> Table:
        if self._evaluations is not None:
            return self._evaluations.select(*names)
        return self.select("kind", *names).filter(_.kind == "feature").drop("kind")

    def for_many_flags(self) -> "Events":
        """Give the same events, but do the work that flags share once, if it can be stored."""
        if self._store is None:
            return self
        events = copy.copy(self)
        events._stored = {}
        # In order of their keys, so that a query for one flag skips the blocks of the others.
        events._evaluations = self._store(self.select_evaluations(*EVALUATION).order_by("key"))
        return events

    def shared(self, table: Table) -> Table:
        """Mark a query as the same for every flag."""
        if self._store is None or self._stored is None:
            return table
        if table.op() not in self._stored:
            self._stored[table.op()] = self._store(table)
        return self._stored[table.op()]

    def select_apart(self, *names: str) -> Iterator[tuple[Table, bool]]:
        """Give each table alone, and whether it has variants, as files of tracking events lack."""
        for table, columns, has_variants in self._tables:
            yield table.select(**{name: columns[name] for name in names}), has_variants

    def member(self, document: Any, *path: str) -> Any:
        """Give what is at `path` in a column of JSON, as text."""
        return self._engine.member(document, path)

    def number(self, document: Any, name: str) -> Any:
        """Give a member of a column of JSON as a float, or null if it is missing or no number."""
        return _in_range(self._engine.number(document, name))

    def hashed(self, column: Any) -> Any:
        return self._engine.hashed(column)

    def earliest(self, column: Any, times: Any) -> Any:
        """Aggregate to the column's value at the least of `times`."""
        return self._engine.earliest(column, times)


def _fields(table: Table) -> dict[str, Any]:
    fields = {field: table[name] for field, name in find_fields(table.columns).items()}
    if missing := lacking(fields):
        raise ValueError(f"the table has no column {missing}; it has {', '.join(table.columns)}")
    if not fields["user"].type().is_string() and not fields["user"].type().is_uuid():
        raise TypeError(
            f"user keys must be text, or 007 becomes 7, but this column is {fields['user'].type()}"
        )
    if "id" in fields and fields["id"].type().is_floating():
        raise TypeError("event ids must be text, or rounding makes duplicates of different events")
    return fields


def _columns(fields: dict[str, Any], engine: Engine) -> dict[str, Any]:
    def document(field: str) -> Any:
        return engine.as_json(fields[field]) if field in fields else ibis.null("string")

    def text(field: str) -> Any:
        return fields[field].cast("string") if field in fields else ibis.null("string")

    kind = text("kind")
    if "kind" not in fields:
        kind = ibis.ifelse(text("variant").nullif("").notnull(), "feature", "tracking")
    variant = text("variant").nullif("").nullif(_NO_VARIANT)
    if "failed" in fields:
        variant = ibis.ifelse(fields["failed"].cast("boolean"), None, variant)
    return {
        "kind": kind,
        "user": ibis.ifelse(text("user").isin(NO_USER), None, text("user")),
        "key": text("key"),
        "variant": variant,
        "at": _time(fields, kind, engine),
        "value": _in_range(_value(fields, engine)),
        "id": text("id").nullif(""),
        "version": text("version").nullif(""),
        "details": document("details"),
        "assignment": document("assignment"),
        "served": document("served").nullif(""),
        "context_kind": text("context_kind"),
    }


def _time(fields: dict[str, Any], kind: Any, engine: Engine) -> Any:
    times = []
    for field in ("milliseconds", "seconds"):
        if (column := fields.get(field)) is None:
            continue
        if column.type().is_timestamp():
            times.append(engine.milliseconds(column))
        else:
            # With whole seconds, an action in the second of the exposure counts as after it.
            whole = column.cast("int64")
            within = whole * 1000 + ibis.ifelse(kind == "tracking", 999, 0)
            times.append(ibis.ifelse(whole > _LAST_SECOND, whole, within))
    return ibis.coalesce(*times) if len(times) > 1 else times[0]


def _in_range(number: Any) -> Any:
    return ibis.ifelse(number.abs() < _LARGEST_VALUE, number, None)


def _value(fields: dict[str, Any], engine: Engine) -> Any:
    """The tracked number. In a table of both kinds, a `value` that is not numeric is a flag's."""
    value, details = fields.get("value"), fields.get("details")
    if value is not None and value.type().is_numeric():
        return value.cast("float64")
    if details is None:
        return ibis.null("float64") if value is None else engine.as_json(value).try_cast("float64")
    kind = details.type()
    if kind.is_map():
        return details.get("value").try_cast("float64")
    if kind.is_struct() and "value" in kind.names:
        return details["value"].try_cast("float64")
    if kind.is_json() or kind.is_string():
        return engine.tracked_value(details)
    return ibis.null("float64")
