import sys
import tomllib
from unittest import mock

import pytest

from aioopenfeature import OpenFeature, load_exporter
from aioopenfeature.exporters import FileExporter, ObjectStoreExporter
from tests.exporters.files.support import files, needs_parquet, output, purchase, python, rows

CSV = {"format": "csv"}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"format": "xml"}, ValueError, "format must be one of .*'xml'"),
        ({"format": None}, TypeError, "format must be a string"),
        ({"compression": "zstd"}, ValueError, "compression for jsonl must be one of"),
        ({"compression": True}, TypeError, "compression for jsonl must be a string"),
        ({"format": "parquet", "compression": "lzo"}, ValueError, "compression for parquet"),
        ({"columns": ["key"]}, ValueError, "are for format='csv'"),
        ({"header": False}, ValueError, "are for format='csv'"),
        ({**CSV, "columns": "key"}, TypeError, "columns must be a list"),
        ({**CSV, "columns": []}, ValueError, "columns must not be empty"),
        ({**CSV, "columns": ["UserKey"]}, ValueError, "no column 'UserKey'.*'userKey'"),
        ({**CSV, "columns": ["key", "key"]}, ValueError, "'key' twice"),
        ({**CSV, "columns": {"exposure": ["key"]}}, ValueError, "not 'exposure'"),
        ({**CSV, "columns": {"tracking": ["variation"]}}, ValueError, "no column 'variation'"),
        ({**CSV, "delimiter": r"\t"}, ValueError, "delimiter must be one character"),
        ({**CSV, "delimiter": '"'}, ValueError, "no quote or line end"),
        ({**CSV, "header": "false"}, TypeError, "header must be True or False"),
        ({"filename": ""}, ValueError, "filename must not be empty"),
        ({"filename": "events-{id}.jsonl"}, ValueError, "put {kind} in filename"),
        ({"filename": "{kind}-{userKey}"}, ValueError, "unknown field {userKey}"),
        ({"filename": "{kind.upper}"}, ValueError, "unknown field {kind.upper}"),
        ({"filename": "{kind}-{date:%Y}"}, ValueError, "unknown field {date:%Y}"),
        ({"filename": "{kind}-{}"}, ValueError, "unknown field {}"),
        ({"filename": "{kind"}, ValueError, "not a valid template"),
        ({"filename": "{kind}-{{ .Hostname}}"}, ValueError, "single braces"),
        ({"filename": "../{kind}"}, ValueError, "relative path"),
        ({"filename": "/{kind}"}, ValueError, "relative path"),
        ({"filename": "{kind}/", "compression": "gzip"}, ValueError, "relative path"),
        ({"filename": "..\\{kind}"}, ValueError, "relative path"),
        ({"filename": "{kind}\0"}, ValueError, "relative path"),
        ({"filename": "{kind}" + "é" * 150}, ValueError, "over 245 bytes"),
    ],
)
@pytest.mark.parametrize(
    ("exporter", "place"), [(FileExporter, "events"), (ObjectStoreExporter, "s3://bucket")]
)
def test_a_bad_format_or_template_raises_and_names_the_cause(
    exporter, place, settings, error, message
):
    with pytest.raises(error, match=message):
        exporter(place, **settings)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"directory": ""}, ValueError, "directory must not be empty"),
        ({"directory": None}, TypeError, "directory must be a path"),
        ({"directory": "a\0"}, ValueError, "NUL"),
        ({"directory": "s3://bucket"}, ValueError, "ObjectStoreExporter takes those"),
        ({"rotate_bytes": 0}, ValueError, "rotate_bytes must be at least 1"),
        ({"rotate_bytes": "1MB"}, TypeError, "rotate_bytes must be a whole number"),
        ({"rotate_seconds": -1}, ValueError, "rotate_seconds must be above 0"),
    ],
)
def test_a_bad_file_setting_raises_and_names_the_cause(settings, error, message):
    with pytest.raises(error, match=message):
        FileExporter(**{"directory": "events", **settings})


@pytest.mark.anyio
async def test_a_directory_that_cannot_be_written_fails_the_start(tmp_path):
    (tmp_path / "taken").touch()
    api = OpenFeature(exporters=[FileExporter(tmp_path / "taken" / "events")])
    with pytest.raises(NotADirectoryError, match=r"cannot write to the directory .*taken/events"):
        await api.start()


@pytest.mark.anyio
async def test_the_start_creates_the_directory_and_leaves_it_empty(tmp_path):
    async with OpenFeature(exporters=[FileExporter(tmp_path / "a" / "b")]):
        assert list((tmp_path / "a" / "b").iterdir()) == []


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("format", "extension"), [("JSON", "jsonl"), ("JsonL", "jsonl"), ("CSV", "csv")]
)
async def test_a_format_may_have_any_letter_case(tmp_path, format, extension):
    await FileExporter(tmp_path, format, filename="{kind}.{format}").export([purchase()])
    assert files(tmp_path) == [f"tracking.{extension}"]


@pytest.mark.anyio
async def test_a_relative_directory_stays_put_when_the_process_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exporter = FileExporter("events")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    await exporter.export([purchase()])
    assert len(rows(tmp_path / "events")) == 1


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure")])
def test_a_missing_store_extra_is_named(scheme, extra):
    with (
        mock.patch.dict(sys.modules, {"obstore": None, "obstore.store": None}),
        pytest.raises(ImportError, match=rf"aioopenfeature\[{extra}\]"),
    ):
        ObjectStoreExporter(f"{scheme}://bucket")


def test_text_formats_need_no_extra_and_parquet_names_its_own(tmp_path):
    script = """
sys.modules.update(arro3=None, obstore=None, pyarrow=None)
import anyio
from aioopenfeature import TrackingEvent
from aioopenfeature.exporters import FileExporter, ObjectStoreExporter
for format in ("jsonl", "csv"):
    anyio.run(FileExporter(args[0], format).export, [TrackingEvent("purchase")])
try:
    FileExporter(args[0], "parquet")
except ImportError as error:
    print(error)
"""
    assert "aioopenfeature[parquet]" in output(python(script, tmp_path))
    assert len(rows(tmp_path)) == 2


def test_the_name_is_stable_and_tells_destinations_apart():
    assert FileExporter("a").name == FileExporter("./a/", "JSON", rotate_bytes=9).name
    others = [FileExporter("b"), FileExporter("a", "csv"), FileExporter("a", kinds=["feature"])]
    assert len({exporter.name for exporter in [FileExporter("a"), *others]}) == 4


@pytest.mark.anyio
async def test_parquet_batches_are_large_and_rare(tmp_path):
    needs_parquet()
    text, parquet = FileExporter(tmp_path), FileExporter(tmp_path, "Parquet")
    async with OpenFeature(exporters=[text, parquet]):
        assert (
            parquet.effective_delivery.batch_size,
            parquet.effective_delivery.flush_interval,
        ) == (20_000, 60)
        assert (text.effective_delivery.batch_size, text.effective_delivery.flush_interval) == (
            5_000,
            1,
        )


@pytest.mark.anyio
async def test_the_options_can_be_written_in_toml(tmp_path):
    settings = tomllib.loads("""
        format = "csv"
        filename = "{kind}.tsv"
        delimiter = "\\t"
        header = false
        rotate_bytes = 1_000_000
        rotate_seconds = inf
        columns.tracking = ["userKey", "value"]
    """)
    await load_exporter("file", directory=tmp_path, **settings).export([purchase()])
    assert (tmp_path / "tracking.tsv").read_text() == "user-1\t1.5\n"
