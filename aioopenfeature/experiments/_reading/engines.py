"""What differs between the engines that run the queries.

The queries are plain Ibis. Where Ibis has no translation for an engine, or one that would give
other numbers, that engine's class here supplies its own.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
from ibis import Table
from ibis.common.exceptions import (
    OperationNotDefinedError,
    UnsupportedBackendType,
    UnsupportedOperationError,
)

#: What Ibis raises for an operation or a type that an engine lacks.
_LACKING = (OperationNotDefinedError, UnsupportedOperationError, UnsupportedBackendType)
#: A number as JSON writes it, short of the sizes at which PostgreSQL's cast would raise.
_NUMBER = "^-?[0-9]{1,101}([.][0-9]{1,200})?([eE][-+]?[0-9]{1,2})?$"


def _one(a: Any) -> None: ...


def _two(a: Any, b: Any) -> None: ...


def _call(name: str, *arguments: Any, returns: Any = dt.string, udf: Any = ibis.udf.scalar) -> Any:
    """Call one of the engine's own functions. Text among the arguments stays a literal."""
    values = [a if isinstance(a, ibis.Expr) else ibis.literal(a) for a in arguments]
    return _function(udf, name, tuple(value.type() for value in values), returns)(*values)


@cache
def _function(udf: Any, name: str, parameters: tuple[Any, ...], returns: Any) -> Any:
    """Declare a function only once, or Ibis would not see that two calls of it are the same."""
    stub = _one if len(parameters) == 1 else _two
    return udf.builtin(stub, name=name, signature=(parameters, returns))


def _aggregate(name: str, *arguments: Any, returns: Any) -> Any:
    return _call(name, *arguments, returns=returns, udf=ibis.udf.agg)


def _filtered(column: ops.Value, where: ops.Value | None) -> Any:
    """An aggregate's column, with null in the rows that its `where` leaves out."""
    if where is None:
        return column.to_expr()
    return ibis.ifelse(where.to_expr(), column.to_expr(), None)


def _interpolated(in_order: Any, count: Any, share: Any) -> Any:
    """The quantile of a sorted array, as DuckDB, PostgreSQL and Spark define it."""
    place = share * ibis.greatest(count - 1, 0)
    below, above = in_order[place.floor()], in_order[place.ceil()]
    return ibis.ifelse(count > 0, below + (above - below) * (place - place.floor()), None)


class Engine:
    """An engine for which Ibis's own translations are taken to serve."""

    #: For each kind of operation that Ibis would get wrong here, what to compute in its place.
    _substitutes: ClassVar[Mapping[type, Callable[[Any], Any]]] = {}

    def __init__(self, name: str) -> None:
        self.name = name

    def as_json(self, column: Any) -> Any:
        """Give a column of JSON, text, structs or maps as JSON text."""
        if column.type().is_struct() or column.type().is_map():
            column = self._nested_as_json(column)
        return column.cast("string")

    def member(self, document: Any, path: tuple[str, ...]) -> Any:
        """Give what is at `path` in JSON text: text without its quotes, and anything else as JSON.

        Ibis writes a name into a JSON path as it stands, so a dot or a quote would change the path.
        """
        for name in path:
            document = self._member(document, name)
        return document

    def number(self, document: Any, name: str) -> Any:
        """Give a member of JSON text as a float, or null if it is missing or no number."""
        text = self.member(document, (name,))
        return ibis.ifelse(text.re_search(_NUMBER), text, None).cast("float64")

    def tracked_value(self, details: Any) -> Any:
        """Give the number `value` from a column of JSON or its text."""
        return details.cast("json")["value"].unwrap_as("float64")

    def milliseconds(self, timestamps: Any) -> Any:
        """Give Unix time in whole milliseconds, rounded down."""
        seconds = timestamps.truncate("s").epoch_seconds().cast("int64")
        return seconds * 1000 + timestamps.millisecond().cast("int64")

    def hashed(self, column: Any) -> Any:
        """Give a 64-bit hash of text, which is only good for comparing."""
        return column.hash()

    def earliest(self, column: Any, times: Any) -> Any:
        """Aggregate to the column's value at the least of `times`, even if that value is null."""
        return column.argmin(times)

    def fetch(self, table: Table) -> list[dict[str, Any]]:
        """Run a query, and give its rows."""
        if self._substitutes:
            table = table.op().replace(self._substitute).to_expr()
        try:
            rows: list[dict[str, Any]] = self._run(table).to_pylist()
        except _LACKING as error:
            raise ValueError(
                f"the engine {self.name!r} lacks an operation that the report needs ({error}); "
                "it runs on DuckDB, PostgreSQL, Spark, ClickHouse and BigQuery, so export the "
                "events to Parquet files or to one of those"
            ) from None
        return rows

    def _nested_as_json(self, column: Any) -> Any:
        return column.cast("json")

    def _member(self, document: Any, name: str) -> Any:
        found = document.cast("json")[name]
        return ibis.coalesce(found.unwrap_as("string"), found.cast("string").nullif("null"))

    def _run(self, table: Table) -> Any:
        return table.to_pyarrow()

    def _substitute(self, operation: Any, new_arguments: dict[str, Any] | None) -> Any:
        """Ibis calls this for each operation of a query, after those that it depends on."""
        if new_arguments:
            operation = operation.copy(**new_arguments)
        substitute = self._substitutes.get(type(operation))
        return operation if substitute is None else substitute(operation).op()


class _DuckDB(Engine):
    def member(self, document: Any, path: tuple[str, ...]) -> Any:
        pointer = "/".join(name.replace("~", "~0").replace("/", "~1") for name in path)
        # As an expression, because sqlglot would rewrite a literal as a path of its own kind.
        return _call("json_extract_string", document.nullif(""), ibis.literal("/").concat(pointer))

    def hashed(self, column: Any) -> Any:
        # Ibis would make it signed by way of a bit string, which is slow.
        return _call("hash", column, returns=dt.uint64)

    def earliest(self, column: Any, times: Any) -> Any:
        # This is faster than the sorted aggregate that Ibis asks for.
        return _aggregate("arg_min_null", column, times, returns=column.type())


class _PostgreSQL(Engine):
    def milliseconds(self, timestamps: Any) -> Any:
        # Ibis's `extract` works in decimals, which took most of a report's time. A float holds
        # every microsecond until the year 2106, and the cast rounds to the nearest.
        seconds = _call("date_part", "epoch", timestamps, returns=dt.float64)
        microseconds = (seconds * 1_000_000).cast("int64")
        return _call("int8div", microseconds, 1000, returns=dt.int64)

    def earliest(self, column: Any, times: Any) -> Any:
        # Ibis 12's `argmin` reads element 0 of an array that starts at 1.
        return column.collect(order_by=times, include_null=True)[0]

    def _member(self, document: Any, name: str) -> Any:
        return _call("jsonb_extract_path_text", document.cast("jsonb"), name)

    def _run(self, table: Table) -> Any:
        # Here a literal such as 1.0 is a decimal, and so is its sum, which Ibis would fail to read.
        floats = [name for name, kind in table.schema().items() if kind.is_floating()]
        converted = {name: _call("float8", table[name], returns=dt.float64) for name in floats}
        return super()._run(table.mutate(**converted) if converted else table)


class _Spark(Engine):
    def hashed(self, column: Any) -> Any:
        # Ibis's choice has only 32 bits.
        return _call("xxhash64", column, returns=dt.int64)

    def _nested_as_json(self, column: Any) -> Any:
        return _call("to_json", column)

    def _member(self, document: Any, name: str) -> Any:
        texts = dt.Map(dt.string, dt.string)
        return _call("from_json", document, "map<string, string>", returns=texts).get(name)


def _clickhouse_quantile(quantile: ops.Quantile) -> Any:
    values = _filtered(quantile.arg, quantile.where).cast("float64")
    return _interpolated(values.collect().sort(), values.count(), quantile.quantile.to_expr())


def _clickhouse_spread(name: str, spread: Any, *columns: ops.Value) -> Any:
    values = [_filtered(column, spread.where).cast("float64") for column in columns]
    kind = "Pop" if spread.how == "pop" else "Samp"
    return _aggregate(f"{name}{kind}Stable", *values, returns=dt.float64)


class _ClickHouse(Engine):
    _substitutes: ClassVar[Mapping[type, Callable[[Any], Any]]] = {
        # Ibis chooses functions that estimate these two from a sample.
        ops.Quantile: _clickhouse_quantile,
        ops.CountDistinct: lambda count: _aggregate(
            "uniqExact", _filtered(count.arg, count.where), returns=dt.int64
        ),
        # The usual functions lose all precision when values are large and close together.
        ops.Variance: lambda spread: _clickhouse_spread("var", spread, spread.arg),
        ops.Covariance: lambda spread: _clickhouse_spread(
            "covar", spread, spread.left, spread.right
        ),
        # The usual function counts bytes.
        ops.StringLength: lambda length: _call(
            "lengthUTF8", length.arg.to_expr(), returns=dt.uint64
        ).cast(dt.int32),
    }

    def as_json(self, column: Any) -> Any:
        if column.type().is_string():
            return column.cast("string")
        return _call("toJSONString", column).nullif("null")

    def tracked_value(self, details: Any) -> Any:
        return self.number(self.as_json(details), "value")

    def _member(self, document: Any, name: str) -> Any:
        raw = _call("JSONExtractRaw", document, name).nullif("").nullif("null")
        return ibis.ifelse(raw.startswith('"'), _call("JSONExtractString", document, name), raw)

    def _run(self, table: Table) -> Any:
        # A comparison gives 0 or 1, which Ibis would fail to read as a boolean.
        booleans = [name for name, kind in table.schema().items() if kind.is_boolean()]
        as_numbers = table.cast(dict.fromkeys(booleans, "int8"))
        # Without this setting, an outer join fills in zeros and empty text for nulls.
        rows = as_numbers.to_pyarrow(settings={"join_use_nulls": 1})
        return rows.cast(table.schema().to_pyarrow())


def _bigquery_quantile(quantile: ops.Quantile) -> Any:
    values = _filtered(quantile.arg, quantile.where).cast("float64")
    in_order = values.collect(order_by=values)
    return _interpolated(in_order, values.count(), quantile.quantile.to_expr())


class _BigQuery(Engine):
    """BigQuery has no cast between JSON and text, and no exact quantile among its aggregates."""

    _substitutes: ClassVar[Mapping[type, Callable[[Any], Any]]] = {ops.Quantile: _bigquery_quantile}

    def as_json(self, column: Any) -> Any:
        if column.type().is_string():
            return column
        return _call("to_json_string", column).nullif("null")

    def tracked_value(self, details: Any) -> Any:
        return self.number(self.as_json(details), "value")

    def _member(self, document: Any, name: str) -> Any:
        found = _call("parse_json", document.nullif(""), returns=dt.json)[name]
        return ibis.coalesce(_call("json_value", found), self.as_json(found))


_ENGINES: Mapping[str, type[Engine]] = {
    "duckdb": _DuckDB,
    "postgres": _PostgreSQL,
    "pyspark": _Spark,
    "clickhouse": _ClickHouse,
    "bigquery": _BigQuery,
}


def engine_of(table: Table) -> Engine:
    name = table.get_backend().name
    return _ENGINES.get(name, Engine)(name)
