"""Parquet, and what DuckDB and pyarrow make of a folder of files."""

import json
import sys

import pytest

from aioopenfeature.exporters import FileExporter
from aioopenfeature.exporters._files import disk
from tests.exporters.files.support import both, exposure, files, ids, needs_parquet, purchase, rows
from tests.support.pages import ROOT, assert_shows, run

parquet = needs_parquet()
duckdb = pytest.importorskip("duckdb")
pyarrow_csv = pytest.importorskip("pyarrow.csv")
pyarrow_json = pytest.importorskip("pyarrow.json")

FIRST = "kind:string contextKind:string userKey:string creationDate:int64 key:string"
LAST = "eventId:string creationDateMs:int64"
SCHEMAS = {
    "feature": f"{FIRST} variation:string value:string default:bool version:string source:string "
    f"{LAST} numericValue:double assignment:string",
    "tracking": f"{FIRST} evaluationContext:string trackingEventDetails:string {LAST} value:double",
}


def query(sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        return database.execute(sql).fetchall()


@pytest.mark.anyio
async def test_each_kind_has_one_schema_whatever_the_values(tmp_path):
    exporter = FileExporter(tmp_path, "parquet", filename="{kind}/{id}.parquet")
    for value, number in [(None, None), ("blue", 3), (7, 99.77), ({"a": [1]}, float("inf"))]:
        await exporter.export([exposure(value=value), purchase(value=number, extra=value)])
    for kind, schema in SCHEMAS.items():
        for path in (tmp_path / kind).iterdir():
            assert " ".join(f"{f.name}:{f.type}" for f in parquet.read_schema(path)) == schema
        assert parquet.read_table(tmp_path / kind).num_rows == 4
    sums = f"select sum(value), count(value) from '{tmp_path}/tracking/*.parquet'"
    assert query(sums) == [(102.77, 2)]
    values = f"select value, numericValue from '{tmp_path}/feature/*.parquet' order by eventId"
    assert query(values) == [("null", None), ('"blue"', None), ("7", 7), ('{"a":[1]}', None)]


@pytest.mark.anyio
async def test_numbers_keep_every_digit_in_the_json_columns(tmp_path):
    await FileExporter(tmp_path, "parquet").export(
        [purchase(value=10**400, big=2**63 + 1, f=99.77)]
    )
    (row,) = rows(tmp_path)
    assert row["value"] is None
    assert json.loads(row["trackingEventDetails"]) == {
        "value": 10**400,
        "big": 2**63 + 1,
        "f": 99.77,
    }


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("compression", "codec"),
    [(None, "SNAPPY"), ("ZSTD", "ZSTD"), ("gzip", "GZIP"), ("none", "UNCOMPRESSED")],
)
async def test_parquet_compresses_inside_the_file(tmp_path, compression, codec):
    await FileExporter(tmp_path, "parquet", compression=compression).export([purchase()])
    (path,) = tmp_path.glob("*.parquet")
    assert parquet.read_metadata(path).row_group(0).column(0).compression == codec


@pytest.mark.anyio
@pytest.mark.parametrize("filename", ["{kind}-{id}.parquet", "{kind}.parquet"])
async def test_a_reader_never_sees_half_a_parquet_file(tmp_path, monkeypatch, filename):
    write, counts = disk._write, []

    def write_in_halves(file, data):
        write(file, data[: len(data) // 2])
        counts.append(
            (parquet.read_table(tmp_path).num_rows, len(list(tmp_path.glob("*.parquet"))))
        )
        write(file, data[len(data) // 2 :])

    monkeypatch.setattr(disk, "_write", write_in_halves)
    exporter = FileExporter(tmp_path, "parquet", filename=filename)
    for _ in range(3):
        await exporter.export([purchase(), purchase()])
    assert counts == [(0, 0), (2, 1), (4, 2)]
    assert len(files(tmp_path)) == 3


@pytest.mark.slow
@pytest.mark.anyio
async def test_duckdb_and_pyarrow_read_a_folder_of_many_batches(tmp_path, options):
    exporter = FileExporter(tmp_path, **options, rotate_bytes=300_000)
    events = []
    for size in [*range(1, 40), 5_000]:
        await exporter.export(batch := both(size))
        events += batch
    format = options["format"]
    function, read = {
        "jsonl": ("read_json", pyarrow_json.read_json),
        "csv": ("read_csv", lambda path: pyarrow_csv.read_csv(path, None, dialect)),
        "parquet": ("read_parquet", parquet.read_table),
    }[format]
    dialect = pyarrow_csv.ParseOptions(delimiter=";", newlines_in_values=True)
    found = [
        id
        for kind in SCHEMAS
        for (id,) in query(f"select eventId from {function}('{tmp_path}/{kind}-*')")
    ]
    assert sorted(found) == ids(events)
    assert ids(row for path in tmp_path.iterdir() for row in read(path).to_pylist()) == ids(events)


def test_the_example_exports_to_parquet_and_queries_it(tmp_path):
    printed = run([sys.executable, ROOT / "examples" / "parquet_export.py"], tmp_path)
    assert_shows(printed, "off 500 50 1250.00\non 500 100 2500.00")
