"""Files as exporters write them, and as crashes and spreadsheets leave them."""

import csv
import gzip
import json
import re
import shutil

import pytest

from aioopenfeature import EvaluationContext, TrackingEvent, TrackingEventDetails
from tests.experiments.events import arm, ask, assert_same, did, left_out, messy, saw, write

pytestmark = pytest.mark.slow

EVENTS = messy(500)
SMALL = [*arm("off", 3, 2), *arm("on", 3, 3)]
GOFF_COLUMNS = "kind contextKind userKey creationDate key variation value default source"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return ask(write(tmp_path_factory.mktemp("clean"), EVENTS))


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def resave(folder, change=None, delimiter=";", encoding="utf-8", above="", **dialect):
    """Save each CSV file again, with `change(column, cell)` applied."""
    for path in folder.iterdir():
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file, delimiter=";")
        if change:
            rows = [[change(*pair) for pair in zip(header, row, strict=True)] for row in rows]
        with path.open("w", newline="", encoding=encoding) as file:
            file.write(above)
            csv.writer(file, delimiter=delimiter, **dialect).writerows([header, *rows])
    return folder


def in_column(name, change):
    return lambda column, cell: change(cell) if column == name and cell else cell


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("jsonl", {"compression": "gzip"}),
        ("csv", {}),
        ("csv", {"compression": "gzip", "rotate_bytes": 5000}),
        ("csv", {"header": False}),
        ("csv", {"header": False, "delimiter": ","}),
        ("csv", {"delimiter": "~"}),
        ("csv", {"columns": GOFF_COLUMNS.split(), "header": False}),
        ("csv", {"columns": ["value", "variation", "creationDateMs", "key", "userKey"]}),
        ("parquet", {"filename": "key=x/{date}/[{kind}]*-{id}.{format}"}),
        ("parquet", {"compression": "zstd"}),
    ],
)
def test_every_format_gives_the_same_report(tmp_path, expected, format, options):
    assert_same(ask(write(tmp_path, EVENTS, format, **options)), expected)


def test_formats_can_be_mixed_and_the_name_does_not_matter(tmp_path, expected):
    for n, format in enumerate(["jsonl", "csv", "parquet"]):
        write(tmp_path, EVENTS[n::3], format)
    for n, path in enumerate(sorted(tmp_path.iterdir())):
        (tmp_path / f"part{n}").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert_same(ask(tmp_path), expected)


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_one_file_may_be_several_joined(tmp_path, expected, format):
    parts = write(tmp_path / "parts", EVENTS, format).iterdir()
    (tmp_path / "all").write_bytes(b"".join(b"\xef\xbb\xbf" + p.read_bytes() for p in parts))
    assert_same(ask(tmp_path / "all"), expected)


def test_a_file_is_read_once_however_it_is_named(tmp_path, expected):
    folder = write(tmp_path / "a" / "b", EVENTS)
    (folder / "loop").symlink_to(folder)
    assert_same(ask([f"{tmp_path}/a/*/*.jsonl", folder, only(folder, "tracking*")]), expected)


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_user_keys_stay_text(tmp_path, format):
    keys = ["007", "7", "7.0", "1e3", "1000", "NA", "null", "=1", "'=1", "'a", " 7", "a\r\0"]
    write(tmp_path, [*(saw(key, "off") for key in keys), did("007", 12), did("07", 1)], format)
    write(tmp_path, [saw("z", "007")], format)
    result = ask(tmp_path)
    assert result.users == {"off": 12, "007": 1}
    assert [row.control_mean for row in result.results] == [1 / 12, 1 / 12, 1]


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_ids_that_look_like_numbers_stay_text(tmp_path, format):
    ids = ["1" * 31 + "2", "1" * 31 + "3", "0" * 29 + "1e1", "0" * 30 + "10"]
    events = [saw("a", "off"), saw("z", "on"), *(did("a", id=id) for id in [*ids, ids[0]])]
    result = ask(write(tmp_path, events, format), "buy:count")
    assert (result.results[0].control_mean, left_out(result)) == (4, {"duplicate_events": 1})


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_a_value_that_is_text_is_no_number_in_any_format(tmp_path, format):
    details = TrackingEventDetails(None, {"value": "12.5"})
    text = TrackingEvent("buy", details, context=EvaluationContext("off-0"))
    result = ask(write(tmp_path, [*SMALL, text], format), "buy:sum")
    assert result.results[0].control_mean == pytest.approx(20 / 3)
    assert result.warnings == ("buy:sum counts 1 event with no number as 0.",)


def test_duckdb_spills_to_a_folder_that_is_removed(tmp_path, monkeypatch):
    from ibis.backends.duckdb import Backend

    folders, run = [], Backend.to_pyarrow

    def watch(backend, *arguments, **options):
        folders.extend(backend.con.sql("SELECT current_setting('temp_directory')").fetchall()[0])
        return run(backend, *arguments, **options)

    monkeypatch.setattr(Backend, "to_pyarrow", watch)
    monkeypatch.chdir(write(tmp_path, SMALL))
    before = set(tmp_path.iterdir())
    ask(".")
    (folder,) = set(folders)
    assert not (tmp_path / folder).parent.exists()
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("format", ["jsonl", "csv"])
@pytest.mark.parametrize("lost", [2, 9, 20, 60, 100, 140])
def test_a_torn_last_line_is_skipped_and_counted(tmp_path, format, lost):
    write(tmp_path, [*SMALL, did("off-2", 999)], format)
    path = only(tmp_path, "tracking*")
    path.write_bytes(path.read_bytes()[:-lost])
    result = ask(tmp_path)
    assert [row.control_mean for row in result.results] == pytest.approx([2 / 3, 2 / 3, 20 / 3])
    assert list(left_out(result)) == ["skipped_lines"]
    assert f"1 torn or unreadable line: 1 in {path}" in str(result)


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_gzip_file_that_was_cut_short_gives_what_it_has(tmp_path, format):
    write(tmp_path, [*SMALL, did("off-2", 999)], format)
    path = only(tmp_path, "tracking*")
    path.write_bytes(gzip.compress(path.read_bytes(), compresslevel=0)[:-30])
    result = ask(tmp_path)
    assert result.results[2].control_mean == pytest.approx(20 / 3)
    assert left_out(result) == {"skipped_lines": 1}
    assert f"damaged gzip: {path}" in str(result)


def test_bad_lines_cost_only_themselves(tmp_path):
    path = only(write(tmp_path, SMALL), "feature*")
    bad = [b'{"kind":"feat', b"[1]", b'{"level":"info"}', b'{"kind":"\xff"}', b"\0\0\0", b""]
    path.write_bytes(b"\r\n".join([*bad, path.read_bytes()]))
    result = ask(tmp_path)
    assert (result.users, left_out(result)) == ({"off": 3, "on": 3}, {"skipped_lines": 5})


def test_foreign_files_are_skipped_and_counted(tmp_path):
    import pyarrow.parquet

    write(tmp_path, SMALL, "parquet")
    foreign = {
        "notes.txt": b"Ask about the kind, key and value of each user key\n",
        "prices.csv": b"key;kind;value\na;b;1\n",
        "accounts.csv": b"user_key,created_at,value\na,2026-01-01,1\n",
        "photo.png": b"\x89PNG\0\1\xff",
        "package.json": b'{\n"name": "x"\n}',
        "app.jsonl": b'{"kind":"log"}\n{"kind":"log"}\n',
        "half.parquet": only(tmp_path, "feature*").read_bytes()[:200],
        "book.xlsx": b"PK\3\4\0\0x",
    }
    for name, content in foreign.items():
        (tmp_path / name).write_bytes(content)
    pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), tmp_path / "other.parquet")
    (tmp_path / "gone").symlink_to("nowhere")
    (tmp_path / "just-opened.jsonl").touch()
    result = ask(tmp_path)
    assert (result.users, left_out(result)) == ({"off": 3, "on": 3}, {"skipped_files": 10})
    assert re.search(r"Skipped 10 files: .*book.xlsx \(a workbook.* and 5 more", result.warnings[0])


def test_a_source_with_no_events_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file or folder matches"):
        ask(tmp_path / "*.csv")
    with pytest.raises(ValueError, match="https:// is not read here"):
        ask("https://127.0.0.1/events")
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(ValueError, match=r"holds no events. Skipped 1 file: .*notes.txt"):
        ask(tmp_path)


def test_duckdb_may_not_fetch_extensions(tmp_path, monkeypatch):
    import duckdb
    from ibis.backends.duckdb import Backend

    path = only(write(tmp_path, SMALL, "parquet"), "feature*")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        rows = database.sql(f"SELECT *, 'POINT(1 2)'::GEOMETRY AS place FROM '{path}'")
        rows.write_parquet(str(tmp_path / "with-geometry.parquet"))
    settings, run = [], Backend.to_pyarrow

    def watch(backend, *arguments, **options):
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        settings.extend(backend.con.sql(query).fetchall())
        return run(backend, *arguments, **options)

    monkeypatch.setattr(Backend, "to_pyarrow", watch)
    monkeypatch.setattr(Backend, "_load_extensions", lambda *_, **__: pytest.fail("asked for one"))
    assert ask(tmp_path).users == {"off": 3, "on": 3}
    assert set(settings) == {("false",)}


def german(number):
    return f"{float(number):,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": ","},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL},
        {"above": "sep=;\r\n"},
        {"above": "Checkout test;;;\r\n;;;\r\n"},
        {"change": in_column("value", lambda cell: cell.replace(".", ","))},
        {"change": in_column("value", german), "delimiter": ","},
        {"change": in_column("value", lambda cell: cell.replace(".", ""))},
        {"change": in_column("value", lambda cell: "12. Mai")},
        {"change": in_column("default", str.upper)},
        {"change": in_column("default", {"true": "WAHR", "false": "FALSCH"}.get)},
        {"change": in_column("creationDate", lambda cell: f"{int(cell):,}")},
        {"change": in_column("creationDate", lambda cell: f"{int(cell):.2E}")},
    ],
)
def test_a_csv_that_a_spreadsheet_saved_gives_the_same_report(tmp_path, expected, options):
    assert_same(ask(resave(write(tmp_path, EVENTS, "csv"), **options)), expected)


def test_rounded_milliseconds_fall_back_to_seconds_in_the_open(tmp_path, expected):
    change = in_column("creationDateMs", lambda cell: f"{int(cell):.5E}".replace(".", ","))
    result = ask(resave(write(tmp_path, EVENTS, "csv"), change))
    assert_same(result, expected)
    assert "A spreadsheet has rounded creationDateMs" in result.warnings[0]


@pytest.mark.parametrize("source", ["creationDate", "creationDateMs"])
@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_times_unit_is_told_from_its_size(tmp_path, expected, format, source):
    rows = [event.to_dict() for event in EVENTS]
    rows = [row | dict.fromkeys(["creationDate", "creationDateMs"], row[source]) for row in rows]
    with (tmp_path / "events").open("w", newline="", encoding="utf-8") as file:
        if format == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, sorted({*rows[0], *rows[1]}))
            writer.writeheader()
            for row in rows:
                details = {"trackingEventDetails": json.dumps(row.get("trackingEventDetails"))}
                key = re.sub(r"^'", "''", row["userKey"])
                writer.writerow(row | details | {"userKey": key, "evaluationContext": ""})
    assert_same(ask(tmp_path), expected)


def test_variants_that_a_spreadsheet_took_for_booleans_keep_their_names(tmp_path):
    write(tmp_path, [*arm("false", 2, 1), *arm("true", 3)], "csv")
    resave(tmp_path, lambda column, cell: cell.upper() if cell in ("true", "false") else cell)
    assert ask(tmp_path, control="false").users == {"false": 2, "true": 3}


NO_JSON = {"tracking": ["kind", "userKey", "creationDate", "key", "value"]}


@pytest.mark.parametrize(("cell", "value"), [("12,5", 12.5), ("1.234,5", 1234.5), ("0,125", 0.125)])
def test_decimal_commas_with_no_details_to_check_them_by(tmp_path, cell, value):
    write(tmp_path, [*arm("off", 1, 1), saw("z", "on")], "csv", columns=NO_JSON)
    resave(tmp_path, in_column("value", lambda _: cell))
    assert ask(tmp_path, "buy:sum").results[0].control_mean == value


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (None, {"change": in_column("userKey", lambda key: key.lstrip("0"))}, "line 2: userKey"),
        (NO_JSON, {"change": in_column("userKey", lambda _: "1,23457E+17")}, "line 2: userKey"),
        (None, {"change": in_column("eventId", lambda _: "1.23457E+31")}, "rounded eventId"),
        (None, {"encoding": "cp1252"}, "line 3: the text is not UTF-8"),
        (None, {"change": in_column("value", lambda _: "55")}, "line 2: value and the value in"),
        (NO_JSON, {"change": in_column("value", lambda _: "1,234")}, "decimals or thousands"),
        (NO_JSON, {"change": in_column("value", lambda _: "12. Mai")}, "value is not a number"),
        (NO_JSON, {"change": in_column("creationDate", lambda _: "1.77E+09")}, "rounded the time"),
        (NO_JSON, {"change": in_column("creationDate", lambda _: "1/3/26")}, "no row fits"),
        (["kind", "userKey", "key", "value"], {}, "CSV with no column creationDate"),
        (["kind", "userKey", "key", "creationDate"], {}, "need the column variation"),
    ],
)
def test_damage_that_cannot_be_undone_is_named(tmp_path, columns, options, message):
    events = [saw("007", "off"), saw("é", "on"), did("007", 12.5), did("é", 1)]
    with pytest.raises(ValueError, match=message):
        ask(resave(write(tmp_path, events, "csv", columns=columns), **options))


def test_zeros_dropped_from_the_exposures_alone_are_noticed(tmp_path):
    write(tmp_path / "a", [saw("007", "off")], "csv")
    resave(tmp_path / "a", lambda _, cell: {"007": "7", "false": "FALSE"}.get(cell, cell))
    with pytest.raises(ValueError, match="dropped the leading zeros"):
        ask(write(tmp_path, [did("007")]))


def goff(event):
    return {k: v for k, v in event.to_dict().items() if k not in ("eventId", "creationDateMs")}


def test_whole_seconds_count_from_the_second_of_the_exposure(tmp_path):
    write(tmp_path, [saw("a", "off", at=5.7), saw("z", "on")])
    events = [goff(did("a", 1, at=4.9)), goff(did("a", 20, at=5.8))]
    events.append(goff(did("a", 300)) | {"creationDate": 1772323205700})
    (tmp_path / "webhook.json").write_text(json.dumps({"events": events}, indent=2))
    assert ask(tmp_path, "buy:sum").results[0].control_mean == 320


def test_go_feature_flags_parquet_and_csv_templates(tmp_path):
    import pyarrow.parquet

    (tmp_path / "feature.csv").write_text(
        'feature;user;a;1772323200;f;off;"x;y\nz;false;SERVER\n'
        "feature;user;b;1772323200;f;on;map[a:1];false;PROVIDER_CACHE\n"
        "feature;user;c;1772323200;f;SdkDefault;<no value>;true;SERVER\n"
        "feature;user;d;1772323200;f;on;1;fal"
    )
    (tmp_path / "tracking.csv").write_text(
        "tracking;user;a;1772323200;buy;map[targetingKey:a];map[currency:EUR value:1.5e+06]\n"
    )
    details = pyarrow.array([[("value", "<float64 Value>")]], pyarrow.map_("string", "string"))
    columns = {k: [v] for k, v in goff(did("b")).items()} | {"trackingEventDetails": details}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "tracking.parquet")
    result = ask(tmp_path)
    assert [(r.control_mean, r.mean) for r in result.results] == [(1, 1), (1, 1), (1.5e6, 0)]
    assert left_out(result) == {"fallback_evaluations": 1, "skipped_lines": 1}
    assert "buy:sum counts 1 event with no number as 0." in result.warnings


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_files_that_go_feature_flag_wrote(reference_data, tmp_path, suffix):
    samples = reference_data / "goff-fixtures"
    for name in ("feature-events", "generated-feature-values"):
        shutil.copy(samples / f"{name}.{suffix}", tmp_path)
    for name in ("tracking-events.jsonl", "generated-tracking.jsonl"):
        shutil.copy(samples / name, tmp_path)
    shutil.copy(samples / "tracking-events-custom-template.csv", tmp_path)
    result = ask(tmp_path, "random-key", flag="random-key", control="Default")
    assert (result.users, left_out(result)) == ({"Default": 2}, {"skipped_files": 1})
    write(tmp_path, [saw("z", "other", flag="f2")])
    (row,) = ask(tmp_path, "checkout:sum", flag="f2", control="v").results
    assert row.control_mean == 99.77


@pytest.mark.parametrize("scheme", ["jdbc:postgresql", "POSTGRESQL", " s3"])
def test_a_url_that_is_not_read_keeps_its_password_out_of_the_error(scheme):
    with pytest.raises(ValueError, match="is not read here") as refusal:
        ask(f"{scheme}://analyst:hunter2@127.0.0.1/shop")
    assert "hunter2" not in str(refusal.value)
