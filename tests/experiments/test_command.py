"""`aioopenfeature report`, its page in a browser, the example and the benchmark."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from html.parser import HTMLParser

import pytest

from aioopenfeature._cli import main
from tests.experiments.events import HOUR, arm, ask, did, messy, saw, write
from tests.support.pages import ROOT, run

HOSTILE = "</title><script>document.body.remove()</script><img src=x>\"'&amp;"


@pytest.fixture
def command(tmp_path, capsys):
    def call(*options, events=None):
        folder = write(tmp_path / "events", events or arm("off", 900, 90) + arm("on", 100, 30))
        status = main(["report", str(folder), "--flag", "f", "--control", "off", *options])
        return status, *capsys.readouterr()

    return call


def test_the_table_with_a_verdict_for_each_metric(command):
    status, out, _ = command("--metric", "buy", "--metric", "buy:sum", "--weights", "off=9,on=1")
    assert status == 0
    assert out.splitlines()[:10] == [
        "Flag: f",
        "Users: off 900 (control), on 100",
        "Sample ratio: no mismatch (p = 1.0000)",
        "",
        "metric   variant  control    mean     lift        95% interval        p",
        "buy      on        10.00%  30.00%  +200.0%  +109.0% to +330.6%  <0.0001",
        "buy:sum  on             1       3  +200.0%  +109.0% to +330.6%  <0.0001",
        "",
        'buy: "on" is 200.0% higher than "off".',
        'buy:sum: "on" is 200.0% higher than "off".',
    ]


def test_json_has_its_shape_and_a_mismatch_goes_to_stderr(command):
    status, out, err = command("--metric", "buy:count", "--json")
    document = json.loads(out)
    assert status == 0
    assert list(document) == [
        *("flag", "control", "users", "excluded", "srm_p_value", "results"),
        *("verdicts", "warnings", "trusted", "splits", "segments", "decision"),
    ]
    assert (document["trusted"], document["segments"]) == (False, {})
    assert document["users"] == {"off": 900, "on": 100}
    (row,) = document["results"]
    low, high = row.pop("lift_ci")
    assert low < row["lift"] < high
    low, high = row.pop("difference_ci")
    assert [row.pop("difference"), (low + high) / 2] == pytest.approx([0.2, 0.2])
    assert row.pop("detectable_lift") == pytest.approx(1.32, abs=0.01)
    assert row.pop("p_value") == row.pop("adjusted_p_value") < 0.001
    assert row == pytest.approx(
        {"metric": "buy:count", "variant": "on", "control_mean": 0.1, "mean": 0.3, "lift": 2}
    )
    assert "SAMPLE RATIO MISMATCH" in err


@pytest.mark.slow
def test_every_option_reaches_the_report(command, tmp_path):
    options = {"window": "2d", "since": "2026-03-02", "until": "2026-03-09", "cap": 95}
    _, out, err = command(
        *(f"--{name}={value}" for name, value in options.items()),
        *("--metric=buy:sum", "--complete-windows", "--sequential", "--dropped=7", "--json"),
        *("--weights", "off=34%, on=33%", "--weights", "a,b=33"),
        events=messy(900, ("off", "on", "a,b")),
    )
    options |= {"weights": {"off": 34, "on": 33, "a,b": 33}, "complete_windows": True}
    expected = ask(tmp_path / "events", "buy:sum", sequential=True, dropped=7, **options)
    assert json.loads(out) == expected.to_dict()
    assert "dropped 7 events" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "bye"], "events in the data: 'buy'"),
        (["--weights", "90,10"], "must name each variant"),
        (["--weights", "on=1,on=2"], "names 'on' twice"),
        (["--cap", "p99"], "--cap needs a number"),
        (["--html", "no/such/folder.html"], "a folder that exists"),
    ],
)
def test_a_mistake_is_one_line(command, options, message):
    status, out, err = command("--metric", "buy", *options)
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]


def test_names_cannot_control_the_terminal(command):
    _, out, _ = command("--metric", "buy", events=arm("off", 1, 1) + arm("\x1b[2J\nx", 1))
    assert "\x1b" not in out
    assert r"\x1b[2J\nx 1" in out


def test_long_work_shows_its_step_on_a_terminal(command, monkeypatch):
    from ibis.backends.duckdb import Backend

    written, shown, query = [], threading.Event(), Backend.to_pyarrow

    class Terminal:
        def isatty(self):
            return True

        def write(self, text):
            written.append(text)
            if "Finding" in text:
                shown.set()

        def flush(self):
            pass

    def slowly(*arguments, **options):
        assert shown.wait(60)
        return query(*arguments, **options)

    monkeypatch.setattr(Backend, "to_pyarrow", slowly)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", Terminal())
        assert command("--metric", "buy")[0] == 0
    assert re.search(r"\rFinding flags and events \(\d+ s\)", "".join(written))
    assert written[-1].isspace()


def test_without_the_extra_the_error_names_it(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["ibis", "duckdb", "tea_tasting", "scipy", "pyarrow"]))
        from aioopenfeature.experiments import Report, report
        from aioopenfeature._cli import main
        assert main(["report", "--help"]) == 0
        assert main(["report", ".", "--flag=f", "--control=c", "--metric=m"]) == 1
    """
    assert "aioopenfeature[report]" in run([sys.executable, "-c", script], tmp_path)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def count(self, name):
        return sum(attributes.get("class") == name for _, attributes in self.elements)


def in_chromium(path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is missing: .ci/setup/report.sh installs it")
    options = [
        *("--headless", "--disable-gpu", "--no-first-run", "--disable-sync", "--disable-quic"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={path.parent / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    command = [chromium, *options, "--dump-dom", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.mark.slow
def test_the_page_has_its_plots_and_names_stay_text(command, tmp_path):
    events = []
    for n in range(400):
        events.append(saw(f"u{n}", HOSTILE if n % 3 else "off", at=n * HOUR))
        events += [did(f"u{n}", n, at=n * HOUR, name=HOSTILE)] * (n % 5 == 0)
    path = tmp_path / "report.html"
    metrics = "--metric", HOSTILE, "--metric", f"{HOSTILE}:sum"
    assert command(*metrics, "--html", str(path), events=events)[0] == 0
    page = in_chromium(path)
    assert (page.count("alarm"), page.count("interval"), page.count("arm")) == (1, 2, 6)
    lines = [a["points"].split() for tag, a in page.elements if tag == "polyline"]
    assert min(map(len, lines)) > 10
    assert {HOSTILE, f"{HOSTILE}:sum", "2026-03-01", "2026-03-17"} <= set(page.texts)
    assert not {"script", "img", "link"} & {tag for tag, _ in page.elements}
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.elements)


def test_the_example_will_not_double_its_events(tmp_path):
    (tmp_path / "feature.jsonl").touch()
    command = [sys.executable, ROOT / "examples/experiment/shop.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "is not empty" in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_benchmark_runs_and_both_ways_agree():
    output = run([sys.executable, "-m", "tests.benchmarks.report", "--quick"], ROOT)
    assert "Both ways gave the same numbers." in output
