"""The few operations for which Ibis's own translation does not serve, in each engine's terms."""

from typing import Any

import ibis
import ibis.expr.datatypes as dt


def _unary(a: Any) -> None: ...


def _binary(a: Any, b: Any) -> None: ...


def _builtin(name: str, *parameters: Any, returns: Any = dt.string) -> Any:
    stub = _unary if len(parameters) == 1 else _binary
    return ibis.udf.scalar.builtin(stub, name=name, signature=(parameters, returns))


def as_json(column: Any, engine: str) -> Any:
    """Give a column of JSON, text, structs or maps as JSON text."""
    kind = column.type()
    if kind.is_struct() or kind.is_map():
        column = _builtin("to_json", kind)(column) if engine == "pyspark" else column.cast("json")
    return column.cast("string")


def member(document: Any, path: tuple[str, ...], engine: str) -> Any:
    """Give what is at `path` in JSON text: text without its quotes, and anything else as JSON.

    Ibis writes a name into a JSON path as it stands, so a dot or a quote in it changes the path.
    """
    if engine == "duckdb":
        pointer = "/".join(name.replace("~", "~0").replace("/", "~1") for name in path)
        # As an expression, because sqlglot would rewrite a literal as a path of its own kind.
        extract = _builtin("json_extract_string", dt.string, dt.string)
        return extract(document.nullif(""), ibis.literal("/").concat(pointer))
    for name in path:
        document = _member(document, name, engine)
    return document


def _member(document: Any, name: str, engine: str) -> Any:
    if engine == "postgres":
        extract = _builtin("jsonb_extract_path_text", dt.jsonb, dt.string)
        return extract(document.cast("jsonb"), name)
    if engine == "pyspark":
        parse = _builtin("from_json", dt.string, dt.string, returns=dt.Map(dt.string, dt.string))
        return parse(document, "map<string, string>").get(name)
    found = document.cast("json")[name]
    return ibis.coalesce(found.unwrap_as("string"), found.cast("string").nullif("null"))


def hashed(column: Any, engine: str) -> Any:
    """Give a hash of text, which is only good for comparing."""
    if engine == "duckdb":  # Ibis would make it signed by way of a bit string, which is slow.
        return _builtin("hash", dt.string, returns=dt.uint64)(column)
    return column.hash()


def earliest(column: Any, times: Any, engine: str) -> Any:
    """Aggregate to the column's value at the least of `times`, even if that value is null."""
    if engine == "postgres":  # Ibis 12's `argmin` reads element 0 of an array that starts at 1.
        return column.collect(order_by=times, include_null=True)[0]
    if engine == "duckdb":  # This is faster than the sorted aggregate that Ibis asks for.
        signature = (column.type(), times.type()), column.type()
        return ibis.udf.agg.builtin(_binary, name="arg_min_null", signature=signature)(
            column, times
        )
    return column.argmin(times)
