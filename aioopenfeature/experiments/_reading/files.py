"""Files of events as one table in an embedded DuckDB.

A file's format is told from its content. DuckDB scans Parquet where it lies. Text is parsed here
and stored once, so that each line that is passed over is counted.
"""

import glob
import gzip
import io
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple, cast
from uuid import uuid4

import duckdb
import ibis
import pyarrow
import pyarrow.parquet
from ibis import Table

from aioopenfeature._buckets.bucket import is_bucket_url
from aioopenfeature.experiments._reading import spreadsheet
from aioopenfeature.experiments._reading.buckets import download
from aioopenfeature.experiments._reading.columns import Events, find_fields, lacking
from aioopenfeature.experiments._reading.csv import read_csv
from aioopenfeature.experiments._reading.jsonl import read_json
from aioopenfeature.experiments._reading.log import ForeignFileError, ReadingLog, Row

_TEXT_SCHEMA = pyarrow.schema(
    [
        *((name, pyarrow.string()) for name in ("kind", "userKey", "key", "variation", "eventId")),
        ("creationDate", pyarrow.int64()),
        ("creationDateMs", pyarrow.int64()),
        ("value", pyarrow.float64()),
        *((name, pyarrow.string()) for name in ("version", "assignment", "trackingEventDetails")),
        *((name, pyarrow.string()) for name in ("flagValue", "contextKind")),
    ]
)
#: One of DuckDB's row groups, which it stores without going through its log.
_BATCH = 122_880
_HEAD = 8192
_JSON = re.compile(r'\A\s*(\[\s*)?\{\s*"|^\{"kind":', re.MULTILINE)
_TORN_GZIP = (EOFError, zlib.error, gzip.BadGzipFile)


class _File(NamedTuple):
    #: What a message calls it: its path, or the URL of the object that it is a copy of.
    name: str
    path: str


@contextmanager
def open_files(
    sources: list[str], detailed: Container[str], progress: Callable[[str], object]
) -> Iterator[tuple[Events, ReadingLog]]:
    with tempfile.TemporaryDirectory(prefix="aioopenfeature-") as scratch:
        files = _find(sources, Path(scratch), progress)
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # Beyond this, DuckDB works on disk.
            "memory_limit": "1400MB",
            "temp_directory": f"{scratch}/spill",
            "preserve_insertion_order": False,
        }
        try:
            with closing(duckdb.connect(f"{scratch}/report.duckdb", config=settings)) as database:
                database.execute("SET enable_progress_bar = false")
                # Each thread needs its share of that memory.
                database.execute("SET threads = least(current_setting('threads'), 8)")
                loader = _Loader(database, Path(scratch), detailed, progress)
                yield loader.load(files), loader.log
        except duckdb.Error as error:
            raise OSError(f"DuckDB: {str(error).splitlines()[0]}") from error


def _find(sources: list[str], scratch: Path, progress: Callable[[str], object]) -> list[_File]:
    """Every file once, however many sources or links lead to it."""
    found: dict[str, _File] = {}
    for source in dict.fromkeys(sources):
        if is_bucket_url(source):
            for url, copy in download(source, scratch, progress).items():
                found.setdefault(url, _File(url, copy))
        else:
            for path in _on_disk(source):
                found.setdefault(os.path.realpath(path), _File(path, path))
    return list(found.values())


def _on_disk(source: str) -> Iterator[str]:
    if scheme := re.match(r"(?i)\s*[a-z][a-z0-9+:]+://", source):
        # The rest of it may hold a password.
        raise ValueError(
            f"{scheme[0].strip()} is not read here: give a folder, an s3://, gs:// or az:// URL, "
            "or an Ibis table"
        )
    source = os.path.expanduser(source)
    matches = [source] if os.path.exists(source) else glob.glob(source, recursive=True)
    if not matches:
        raise FileNotFoundError(f"no file or folder matches {source!r}")
    for match in sorted(matches):
        yield from _walk(match, set())


def _walk(path: str, visited: set[str]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in visited:
        visited.add(real)
        for name in sorted(os.listdir(path)):
            yield from _walk(os.path.join(path, name), visited)


class _Loader:
    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        scratch: Path,
        detailed: Container[str],
        progress: Callable[[str], object],
    ) -> None:
        self.log = ReadingLog()
        self._database = database
        self._scratch = scratch
        self._detailed = detailed
        self._progress = progress
        #: Parquet files, grouped by their columns.
        self._parquet: dict[str, list[str]] = {}

    def load(self, files: list[_File]) -> Events:
        database = self._database
        database.from_arrow(_TEXT_SCHEMA.empty_table()).create("text_events")
        rows = self._rows(files)
        views = []
        while batch := list(islice(rows, _BATCH)):
            columns = [list(map(itemgetter(n), batch)) for n in range(len(_TEXT_SCHEMA))]
            database.from_arrow(pyarrow.table(columns, _TEXT_SCHEMA)).insert_into("text_events")
            views = ["text_events"]
        for n, paths in enumerate(self._parquet.values()):
            patterns = [glob.escape(os.path.abspath(path)) for path in paths]
            scan = database.read_parquet(patterns, hive_partitioning=False)
            # Only our columns: on seeing one of geometry, Ibis would download an extension.
            ours = dict.fromkeys(find_fields(scan.columns).values())
            names = [name.replace('"', '""') for name in ours]
            scan.select(", ".join(f'"{name}"' for name in names)).create_view(f"parquet{n}")
            views.append(f"parquet{n}")
        backend = ibis.duckdb.from_connection(database)
        tables = [_table(backend, name) for name in views or ["text_events"]]
        events = Events(tables, partial(_store, backend))
        spreadsheet.check_leading_zeros(events, self.log)
        return events

    def _rows(self, files: list[_File]) -> Iterator[Row]:
        for n, (name, path) in enumerate(files, 1):
            step = f"Reading file {n:,} of {len(files):,}"
            self._progress(step)
            try:
                for count, row in enumerate(self._read(name, path), 1):
                    if not count % _BATCH:
                        self._progress(f"{step}: {count:,} events")
                    yield row
            except ForeignFileError as error:
                self.log.files[name] = str(error)
                del self.log.lines[name]

    def _read(self, name: str, path: str) -> Iterator[Row]:
        if not os.path.isfile(path):
            raise ForeignFileError("not a regular file, or gone")
        with open(path, "rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream = io.BufferedReader(_Gunzip(file, self.log, name), _HEAD) if zipped else file
            head = stream.peek(_HEAD)
            if head.startswith(b"PAR1"):
                self._add_parquet(self._unpack(stream) if zipped else path)
            elif head:
                yield from self._read_text(stream, head, name)

    def _read_text(self, stream: IO[bytes], head: bytes, name: str) -> Iterator[Row]:
        encoding, errors = spreadsheet.encoding_of(head)
        start = head.decode(encoding, "replace")
        is_json = _JSON.search(start)
        if not is_json and "\0" in start.partition("\n")[0]:
            workbook = spreadsheet.is_workbook(head, name)
            raise ForeignFileError("a workbook: save it as CSV" if workbook else "not text")
        buffer = cast("io.BufferedReader", stream)
        with io.TextIOWrapper(buffer, encoding, errors, newline="") as text:
            yield from (read_json if is_json else read_csv)(text, name, self.log, self._detailed)

    def _unpack(self, stream: IO[bytes]) -> str:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return copy.name

    def _add_parquet(self, path: str) -> None:
        try:
            with open(path, "rb") as file:
                schema = pyarrow.parquet.read_schema(file)
        except (pyarrow.ArrowException, OSError):
            raise ForeignFileError("unfinished or damaged Parquet") from None
        if missing := lacking(find_fields(schema.names)):
            raise ForeignFileError(f"Parquet with no column {missing}")
        self._parquet.setdefault(str([(f.name, str(f.type)) for f in schema]), []).append(path)


def _table(backend: Any, name: str) -> Table:
    with warnings.catch_warnings():
        # Ibis 12 reads a schema by a call that DuckDB 2 has deprecated.
        warnings.filterwarnings("ignore", "fetch_arrow_table", DeprecationWarning)
        return backend.table(name)


def _store(backend: Any, query: Table) -> Table:
    """A temporary table stays in memory while it fits, and costs no time to compress."""
    name = f"stored_{uuid4().hex}"
    backend.raw_sql(f"CREATE TEMPORARY TABLE {name} AS {backend.compile(query)}")
    return _table(backend, name)


class _Gunzip(io.RawIOBase):
    """Reads as much as there is of a gzip file that is still being written, or was cut short."""

    def __init__(self, file: IO[bytes], log: ReadingLog, path: str) -> None:
        self._gzip = gzip.GzipFile(fileobj=file)
        self._log = log
        self._path = path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._path in self._log.cut_short:
            return 0
        try:
            return self._gzip.readinto1(buffer)
        except _TORN_GZIP:
            self._log.cut_short.add(self._path)
            return 0
