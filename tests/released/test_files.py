"""Files that release 0.2.0 wrote, in every format."""

import gzip
import shutil

import pytest

from tests.exporters.files.support import STORED_AS, files, needs_parquet, parse, rows
from tests.released.samples import EVENTS, SAMPLES, add_todays, assert_report_is_right, assert_same
from tests.released.write_0_2 import LAYOUTS, WEIGHTS, file_exporter


@pytest.fixture(params=LAYOUTS)
def folder(request, tmp_path):
    """A copy of one layout's samples."""
    if request.param == "parquet":
        needs_parquet()
    return shutil.copytree(SAMPLES / "files" / request.param, tmp_path / request.param)


def read(folder):
    """Give every row. A file with no header takes its columns from the sample that has one."""
    if "no-header" not in folder.name:
        return rows(folder)
    found = []
    for path in folder.iterdir():
        kind = path.name.partition(".")[0]
        header = (SAMPLES / f"files/csv/{kind}.csv").read_bytes().splitlines(keepends=True)[0]
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        found += parse("with a header.csv", header + text)
    return found


def test_the_samples_have_every_part_of_an_assignment():
    assignments = {event["key"]: event.get("assignment") for event in EVENTS}
    attributes = {"plan": "pro"}
    assert len(EVENTS) == 15
    assert assignments == {
        "checkout": {"reason": "SPLIT", "weights": WEIGHTS, "attributes": attributes},
        "by-team": {
            "reason": "SPLIT",
            "weights": {"off": 1, "on": 3},
            "unit": "9f2c01aa",
            "attributes": attributes,
        },
        "missing": {"reason": "ERROR", "attributes": attributes},
        "purchase": None,
        "$alias": None,
    }


def test_todays_events_are_added_and_all_read_whole(folder):
    file_format = LAYOUTS[folder.name]["format"]
    before = {name: (folder / name).read_bytes() for name in files(folder)}
    todays = add_todays(file_exporter(folder))
    stored_as = STORED_AS[file_format] or dict
    assert_same(read(folder), [stored_as(event) for event in EVENTS + todays])
    for name, content in before.items():
        assert (folder / name).read_bytes().startswith(content)
    if file_format != "parquet":  # A text file is continued, and a Parquet file cannot be.
        assert files(folder) == list(before)


@pytest.mark.slow
def test_the_report_reads_them_alone_and_with_todays(folder):
    pytest.importorskip("duckdb")
    assert_report_is_right(folder, runs=1)
    add_todays(file_exporter(folder))
    assert_report_is_right(folder, runs=2)
