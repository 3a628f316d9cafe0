import csv
import io
import json
import tempfile
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aioopenfeature import EvaluationContext, ExposureEvent
from aioopenfeature.exporters import FileExporter
from tests.exporters.files.support import exposure, purchase


def written(events, **options):
    with tempfile.TemporaryDirectory() as folder:
        exporter = FileExporter(folder, "csv", filename="{kind}", **options)
        anyio.run(exporter.export, events)
        return "".join(path.read_bytes().decode() for path in sorted(Path(folder).iterdir()))


def cells(events, column):
    text = written(events, columns=[column], header=False)
    return [cell for (cell,) in csv.reader(io.StringIO(text, newline=""), delimiter=";")]


def test_go_feature_flags_file_is_reproduced_exactly(reference_data):
    fixtures = reference_data / "goff-fixtures"
    events = [
        ExposureEvent(
            wire["key"],
            wire["value"],
            wire["variation"],
            context=EvaluationContext(wire["userKey"], {"anonymous": True}),
            _time_ns=wire["creationDate"] * 10**9,
        )
        for wire in map(json.loads, (fixtures / "feature-events.jsonl").read_bytes().splitlines())
    ]
    columns = "kind contextKind userKey creationDate key variation value default source"
    text = written(events, columns=columns.split(), delimiter=";", header=False)
    assert text.encode() == (fixtures / "feature-events.csv").read_bytes()


def test_the_default_columns():
    when = "2026-03-01T00:00:00Z"
    seen, bought = exposure(when=when), purchase(value=-2.5, when=when, note="a;b")
    assert written([seen, bought]).splitlines() == [
        "kind;contextKind;userKey;creationDate;key;variation;value;default;source;"
        "eventId;creationDateMs;assignment",
        f"feature;user;user-1;1772323200;flag;on;true;false;SERVER;{seen.id};1772323200000;{{}}",
        "kind;contextKind;userKey;creationDate;key;value;evaluationContext;trackingEventDetails;"
        "eventId;creationDateMs",
        'tracking;user;user-1;1772323200;purchase;-2.5;"{""targetingKey"":""user-1""}";'
        f'"{{""note"":""a;b"",""value"":-2.5}}";{bought.id};1772323200000',
    ]


def test_one_list_of_columns_serves_both_kinds():
    events = [exposure(flag_metadata={"version": 7}), purchase()]
    text = written(events, columns=["key", "version", "value"], delimiter=",")
    assert text == "key,version,value\nflag,7,true\nkey,version,value\npurchase,,1.5\n"


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+49", "-5", "@SUM(A1)", "\t=1", "\r=1", "\n=1", " =1", "\0=1", "＝1", "'a", "'=1"],
)
def test_text_that_a_spreadsheet_would_run_stays_text(text):
    context, metadata = EvaluationContext(text), {"version": text}
    seen = ExposureEvent(text, text, text, flag_metadata=metadata, context=context)
    for column in ("userKey", "key", "variation", "value", "version"):
        assert cells([seen], column) == [f"'{text}"]
    for column in ("userKey", "key"):
        assert cells([purchase(text, name=text)], column) == [f"'{text}"]


def test_a_tracking_value_is_a_number_or_empty():
    values = [-3, 0, 99.77, 1e-7, 2**70, None, float("nan")]
    wanted = ["-3", "0", "99.77", "1e-7", str(2**70), "", ""]
    assert cells([purchase(value=value) for value in values], "value") == wanted


def test_an_exposures_value_is_text_or_json():
    values = ["blue", "", -1, -0.5, False, None, [1, "x"], {"a": "=1"}]
    wanted = ["blue", "", "-1", "-0.5", "false", "null", '[1,"x"]', '{"a":"=1"}']
    assert cells([exposure(value=value) for value in values], "value") == wanted


TEXT = st.text(st.sampled_from("\"';,\t|\r\n\0=-. \\]^a1\u2028") | st.characters(codec="utf-8"))


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1), st.sampled_from(";,\t|.]^\\e§"))
def test_any_text_reads_back_with_any_delimiter(pairs, delimiter):
    events = [purchase(user, name=name) for user, name in pairs]
    text = written(events, columns=["userKey", "key", "value"], delimiter=delimiter)
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    assert header == ["userKey", "key", "value"]
    assert [[c.removeprefix("'") for c in row] for row in rows] == [[*p, "1.5"] for p in pairs]
    assert not any(cell.lstrip(" \t\r\n").startswith(("=", "-")) for row in rows for cell in row)
