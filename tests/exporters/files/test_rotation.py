"""Names and rotation."""

import os
import re
import socket

import pytest

from aioopenfeature.exporters import FileExporter
from aioopenfeature.exporters._files import rotation
from tests.exporters.files.support import (
    both,
    exposure,
    files,
    ids,
    needs_parquet,
    parse,
    purchase,
    rows,
)

pytestmark = pytest.mark.anyio

FIXED = "{kind}.{format}"


def extension(options):
    return options["format"] + (".gz" if "compression" in options else "")


async def test_a_file_holds_one_kind_and_its_name_starts_with_it(tmp_path, options):
    when = "2026-03-01T09:30:05Z"
    await FileExporter(tmp_path, **options).export([purchase(when=when), exposure(when=when)])
    for name, kind in zip(files(tmp_path), ["feature", "tracking"], strict=True):
        assert re.fullmatch(rf"{kind}-20260301T093005Z-[0-9a-f]{{24}}\.{extension(options)}", name)
        assert [row["kind"] for row in parse(name, (tmp_path / name).read_bytes())] == [kind]


async def test_the_fields_of_a_template(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "../web 1")
    template = "{date}/{hour}/{hostname}/{pid}-{timestamp}.{format}.gz"
    exporter = FileExporter(tmp_path, filename=template, compression="gzip", kinds=["tracking"])
    await exporter.export([purchase("../../user", name="/name", when="2026-03-01T10:30:05+01:00")])
    assert files(tmp_path) == [f"2026-03-01/09/_web_1/{os.getpid()}-20260301T093005Z.jsonl.gz"]


@pytest.mark.parametrize("field", ["", "-{id}"])
async def test_an_event_goes_to_the_day_on_which_it_happened(tmp_path, options, field):
    exporter = FileExporter(tmp_path, **options, filename="{date}/{kind}" + field + ".{format}")
    early = [purchase(when="2026-02-28T23:59:59Z") for _ in range(3)]
    late = [purchase(when="2026-03-01T00:00:00Z") for _ in range(2)]
    await exporter.export([early[0], late[0], early[1]])
    await exporter.export([early[2], late[1]])
    assert ids(rows(tmp_path / "2026-02-28")) == ids(early)
    assert ids(rows(tmp_path / "2026-03-01")) == ids(late)


async def test_batches_share_a_file_and_keep_their_order(tmp_path, text_options):
    exporter, events = FileExporter(tmp_path, **text_options), [purchase() for _ in range(3)]
    for event in events:
        await exporter.open()
        await exporter.export([event])
        await exporter.close()
    assert len(files(tmp_path)) == 1
    assert [row["eventId"] for row in rows(tmp_path)] == [event.id for event in events]


@pytest.mark.slow
@pytest.mark.parametrize("filename", [FIXED, "{kind}-{id}.{format}", "{kind}-{timestamp}.{format}"])
async def test_no_file_passes_the_size_limit(tmp_path, options, filename):
    exporter = FileExporter(tmp_path, **options, filename=filename, rotate_bytes=6_000)
    events = []
    for size in [1_000, *[5] * 30]:
        await exporter.export(batch := both(size))
        events += batch
    sizes = [path.stat().st_size for path in tmp_path.iterdir()]
    assert 3_000 < max(sizes) <= 6_000
    assert ids(rows(tmp_path)) == ids(events)


async def test_an_event_larger_than_the_limit_gets_a_file_of_its_own(tmp_path, options):
    exporter = FileExporter(tmp_path, **options, filename=FIXED, rotate_bytes=1)
    await exporter.export(events := [purchase() for _ in range(3)])
    assert files(tmp_path) == [f"tracking.{n}{extension(options)}" for n in ("1.", "2.", "")]
    assert ids(rows(tmp_path)) == ids(events)


@pytest.mark.parametrize("filename", [FIXED, "{kind}-{id}.{format}"])
async def test_rotation_by_age(tmp_path, text_options, monkeypatch, filename):
    exporter = FileExporter(tmp_path, **text_options, filename=filename, rotate_seconds=60)
    counts = []
    for now in (0, 59, 60, 119, 5_000):
        monkeypatch.setattr(rotation, "monotonic", lambda now=now: now)
        await exporter.export([purchase()])
        counts.append(len(files(tmp_path)))
    assert counts == [1, 1, 2, 2, 3]
    assert len(rows(tmp_path)) == 5


async def test_a_restart_and_a_second_writer_continue_the_newest_file(tmp_path):
    first, second = (FileExporter(tmp_path, "csv", filename=FIXED) for _ in range(2))
    await first.export([purchase("a")])
    await second.export([purchase("b")])
    await FileExporter(tmp_path, "csv", filename=FIXED, rotate_bytes=1).export([purchase("c")])
    await first.export([purchase("d")])
    await FileExporter(tmp_path, "csv", filename=FIXED).export([purchase("e")])
    users = {
        name: "".join(row["userKey"] for row in parse(name, (tmp_path / name).read_bytes()))
        for name in files(tmp_path)
    }
    assert users == {"tracking.csv": "ab", "tracking.1.csv": "cde"}


async def test_a_parquet_file_is_never_overwritten(tmp_path):
    needs_parquet()
    events = [purchase() for _ in range(3)]
    for event in events:
        await FileExporter(tmp_path, "parquet", filename=FIXED).export([event])
    assert files(tmp_path) == ["tracking.1.parquet", "tracking.2.parquet", "tracking.parquet"]
    assert ids(rows(tmp_path)) == ids(events)


async def test_a_csv_file_with_another_header_is_left_alone(tmp_path):
    (tmp_path / "tracking.csv").write_text("mine\n")
    await FileExporter(tmp_path, "csv", filename=FIXED, columns=["key"]).export([purchase()])
    assert (tmp_path / "tracking.csv").read_text() == "mine\n"
    assert (tmp_path / "tracking.1.csv").read_text() == "key\npurchase\n"


async def test_files_may_be_moved_away_between_batches(tmp_path, options):
    exporter = FileExporter(tmp_path / "live", **options)
    await exporter.export(before := both(1))
    (tmp_path / "live").rename(tmp_path / "shipped")
    await exporter.export(after := both(1))
    assert ids(rows(tmp_path / "shipped")) == ids(before)
    assert ids(rows(tmp_path / "live")) == ids(after)
