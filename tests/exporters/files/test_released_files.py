"""Files that release 0.1.0 wrote, on their own and in one folder with today's."""

import gzip
import json
import shutil
from pathlib import Path

import anyio
import pytest

from aioopenfeature import ExposureEvent, Split
from aioopenfeature._cli import main
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.released_files_1.write import LAYOUTS, write
from tests.exporters.files.support import STORED_AS, exposure, files, needs_parquet, parse, rows

SAMPLES = Path(__file__).with_name("released_files_1")


@pytest.fixture(params=LAYOUTS)
def folder(request, tmp_path):
    """A copy of one layout's samples."""
    if request.param == "parquet":
        needs_parquet()
    return shutil.copytree(SAMPLES / request.param, tmp_path / request.param)


def write_today(folder):
    anyio.run(write, folder.parent, [folder.name], "+")


def text_of(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read(folder):
    """Give every row. A file with no header takes its columns from the sample that has one."""
    if "no-header" not in folder.name:
        return rows(folder)
    found = []
    for path in sorted(folder.iterdir()):
        header = text_of(SAMPLES / "csv" / f"{path.name.split('.')[0]}.csv").splitlines()[0]
        header += b";assignment\n" if path.name.startswith("feature.1.") else b"\n"
        found += parse("with a header.csv", header + text_of(path))
    return found


def test_every_released_event_reads_whole_beside_todays(folder):
    write_today(folder)
    stored_as = STORED_AS[LAYOUTS[folder.name]["format"]] or dict
    released = [stored_as(wire) for wire in rows(SAMPLES / "jsonl")]
    found = read(folder)
    assert (len(released), len(found)) == (16, 32)
    assert [row for row in found if not row["userKey"].endswith("+")] == released


def test_todays_fields_are_the_released_ones_and_then_assignment(folder):
    write_today(folder)
    shapes = {(row["kind"], row["userKey"].endswith("+")): list(row) for row in read(folder)}
    assert shapes["tracking", True] == shapes["tracking", False]
    assert shapes["feature", True] == [*shapes["feature", False], "assignment"]


def test_a_released_table_gets_no_row_with_more_columns(folder):
    (old,) = folder.glob("feature*")
    before = old.read_bytes()
    for _ in range(2):
        write_today(folder)
    expected = {"jsonl": 2, "csv": 3, "parquet": 6}[LAYOUTS[folder.name]["format"]]
    assert len(files(folder)) == expected
    assert old.read_bytes().startswith(before) if expected == 2 else old.read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2], ids=["alone", "beside today's"])
def test_the_report_counts_every_user(folder, capsys, runs):
    pytest.importorskip("duckdb")
    if runs == 2:
        write_today(folder)
    options = ["--flag", "checkout", "--control", "off", "--metric", "purchase:sum", "--json"]
    assert main(["report", str(folder), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["users"] == {"off": 4 * runs, "on": 4 * runs}
    (result,) = report["results"]
    assert (result["control_mean"], result["mean"]) == pytest.approx((2.5 / 4, 7.5 / 4))


@pytest.mark.parametrize(
    ("layout", "function"), [("csv", "read_csv"), ("parquet", "read_parquet")], ids=str
)
def test_duckdb_reads_both_as_one_table_by_name(tmp_path, layout, function):
    duckdb = pytest.importorskip("duckdb")
    needs_parquet()
    write_today(folder := shutil.copytree(SAMPLES / layout, tmp_path / layout))
    table = f"{function}('{folder}/feature*', union_by_name=true)"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        counts = database.execute(f"select count(*), count(assignment) from {table}").fetchall()
    assert counts == [(20, 10)]


@pytest.mark.anyio
async def test_the_assignment_is_stored_as_json(tmp_path, options):
    event = ExposureEvent("flag", 1, "a;b", "SPLIT", split=Split({"a;b": 1, '"c"': 3}, "9f"))
    await FileExporter(tmp_path, **options).export([event])
    (row,) = rows(tmp_path)
    stored = row["assignment"] if options["format"] == "jsonl" else json.loads(row["assignment"])
    assert stored == {"reason": "SPLIT", "weights": {"a;b": 1, '"c"': 3}, "unit": "9f"}


@pytest.mark.anyio
@pytest.mark.parametrize("compression", ["none", "gzip"])
async def test_a_file_with_no_header_is_continued_whatever_its_first_row(tmp_path, compression):
    options = {"filename": "{kind}", "header": False, "delimiter": "§", "compression": compression}
    for _ in range(2):
        await FileExporter(tmp_path, "csv", **options).export([exposure('"§\n§""\n§')])
    assert len(files(tmp_path)) == 1
