"""The file formats: from the JSON of events of one kind to the bytes of a file."""

import gzip
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO, Protocol

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._extras import needs_extra
from aioopenfeature.exporters._files.csv import ColumnChoice, Csv
from aioopenfeature.exporters._files.steps import steps

#: For where each batch becomes a file of its own. The lane hands a batch over in one turn of the
#: loop, so a larger one would be a longer stall.
LARGE_RARE_BATCHES: dict[str, Any] = {"batch_size": 20_000, "flush_interval": 60.0, "timeout": 60.0}

#: A gzip member that holds nothing. Ending on it shows that the write before it was whole.
_EMPTY_GZIP = b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x03" + bytes(9)


class Format(Protocol):
    name: str
    #: What the name of a file must end in, beside its extension.
    suffix: str
    #: How each body ends, if a file may have several one after another. Otherwise None.
    ending: bytes | None

    def head(self, kind: str) -> bytes:
        """Give what comes before a file's first body."""

    def body(self, kind: str, lines: Sequence[bytes]) -> bytes: ...

    def can_continue(self, kind: str, file: BinaryIO) -> bool:
        """Whether a file, which is read from its start, has the columns that `body` gives."""


class _Text:
    """JSON Lines, or CSV. With gzip, each body is a whole member, readable once it is written."""

    def __init__(self, csv: Csv | None, compression: str) -> None:
        self._csv = csv
        self._gzip = compression == "gzip"
        self.name = "csv" if csv else "jsonl"
        self.suffix = ".gz" if self._gzip else ""
        self.ending: bytes | None = _EMPTY_GZIP if self._gzip else b"\n"

    def head(self, kind: str) -> bytes:
        header = self._csv.header(kind) if self._csv else b""
        return _compress(header) if header and self._gzip else header

    def body(self, kind: str, lines: Sequence[bytes]) -> bytes:
        if self._csv:
            data = b"".join([self._csv.rows(kind, step) for step in steps(lines)])
        else:
            data = b"\n".join([*lines, b""])
        return _compress(data) + _EMPTY_GZIP if self._gzip else data

    def can_continue(self, kind: str, file: BinaryIO) -> bool:
        if self._csv is None:
            return True  # Each line of JSON names its own fields.
        if head := self.head(kind):
            return file.read(len(head)) == head
        try:
            return self._csv.is_as_wide(kind, gzip.GzipFile(fileobj=file) if self._gzip else file)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            return False


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=6, mtime=0)


class _Parquet:
    name = "parquet"
    suffix = ""
    ending: bytes | None = None

    def __init__(self, compression: str) -> None:
        with needs_extra("parquet", "The Parquet format"):
            from aioopenfeature.exporters._files.parquet import to_parquet
        self._to_parquet = to_parquet
        self._compression = compression

    def head(self, kind: str) -> bytes:
        return b""

    def body(self, kind: str, lines: Sequence[bytes]) -> bytes:
        return self._to_parquet(kind, lines, self._compression)

    def can_continue(self, kind: str, file: BinaryIO) -> bool:
        return False


def make_format(
    format: str,
    compression: str | None,
    columns: ColumnChoice | None,
    delimiter: str,
    header: bool,
    kinds: Sequence[str],
) -> Format:
    """Check an exporter's format options, and give the format that they describe."""
    format = _one_of("format", format, ("jsonl", "json", "csv", "parquet"))
    codecs = ("snappy", "zstd", "gzip", "none") if format == "parquet" else ("none", "gzip")
    codec = _one_of(
        f"compression for {format}", codecs[0] if compression is None else compression, codecs
    )
    if format == "csv":
        return _Text(Csv(columns, delimiter, header, kinds), codec)
    if (columns, delimiter, header) != (None, ";", True):
        raise ValueError(f"columns, delimiter and header are for format='csv', not {format!r}")
    return _Parquet(codec) if format == "parquet" else _Text(None, codec)


def _one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if check_text(name, value).lower() not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return value.lower()
