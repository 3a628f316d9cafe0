"""Parquet files with a fixed schema for each kind. Importing this needs the `parquet` extra."""

import io
from collections.abc import Sequence
from math import isfinite
from typing import Any

from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
from arro3.io import write_parquet

from aioopenfeature.exporters._files.columns import Columns
from aioopenfeature.exporters._files.steps import give_way, steps

#: arro3 holds the GIL while it builds a row group, so a group has only about this much JSON.
_GROUP_BYTES = 2**19

_TEXT, _INTEGER, _FLOAT = DataType.string(), DataType.int64(), DataType.float64()
_FIRST = {
    "kind": _TEXT,
    "contextKind": _TEXT,
    "userKey": _TEXT,
    "creationDate": _INTEGER,
    "key": _TEXT,
}
_LAST = {"eventId": _TEXT, "creationDateMs": _INTEGER}
_TYPES = {
    "feature": {
        **_FIRST,
        "variation": _TEXT,
        "value": _TEXT,
        "default": DataType.bool(),
        "version": _TEXT,
        "source": _TEXT,
        **_LAST,
        "numericValue": _FLOAT,
        "assignment": _TEXT,
    },
    "tracking": {
        **_FIRST,
        "evaluationContext": _TEXT,
        "trackingEventDetails": _TEXT,
        **_LAST,
        "value": _FLOAT,
    },
}


class _Output(io.BytesIO):
    def write(self, data: Any, /) -> int:
        give_way()  # The only moments at which arro3 runs our code.
        return super().write(data)


def to_parquet(kind: str, lines: Sequence[bytes], compression: str) -> bytes:
    types = _TYPES[kind]
    schema = Schema([Field(name, of, nullable=of == _FLOAT) for name, of in types.items()])
    rows = max(1, _GROUP_BYTES * len(lines) // sum(map(len, lines)))
    # A batch for each row group. Taking in and freeing one for each step holds the GIL for long.
    batches = [
        RecordBatch.from_arrays(_arrays(kind, lines[start : start + rows]), schema=schema)
        for start in range(0, len(lines), rows)
    ]
    output = _Output()
    write_parquet(
        RecordBatchReader.from_batches(schema, batches),
        output,
        compression={"none": "uncompressed", "zstd": "zstd(1)", "gzip": "gzip(1)"}.get(
            compression, compression
        ),
        max_row_group_size=rows,
    )
    return output.getvalue()


def _arrays(kind: str, lines: Sequence[bytes]) -> list[Array]:
    types = _TYPES[kind]
    cells: dict[str, list[Any]] = {name: [] for name in types}
    for step in steps(lines):
        table = Columns(kind, step)
        for name, of in types.items():
            cells[name] += map(_to_float, table.numbers()) if of == _FLOAT else table[name]
    give_way()
    return [Array(cells[name], of) for name, of in types.items()]


def _to_float(number: str | None) -> float | None:
    # An integer can be too large for a float. The JSON beside it still has every digit.
    return value if number is not None and isfinite(value := float(number)) else None
