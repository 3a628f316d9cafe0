"""Each benchmark runs briefly. They check that every event arrived, and nothing checks a time."""

import re
import sys

import pytest

from tests.benchmarks.__main__ import NAMES, missing_for
from tests.support.pages import ROOT, run

#: What shows that a benchmark ran to its end. One that is not listed must print a figure.
SHOWS = {
    "evaluation": "official / ours",
    "tracking": "launchdarkly / ours",
    "peers": "with no exposure: the whole process",
    "concurrency": "none lost",
    "web": "ours / bare",
    "imports": "our three packages / anyio and attrs",
    "load": "0 timers",
    "spool": "with a spool / without",
    "faults": "4 kills, 0 missing",
}
OTHER_TESTS = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
RUN_ELSEWHERE = re.findall(r'"tests\.benchmarks\.(\w+)", "--quick"', OTHER_TESTS)


def test_benchmarks_are_found_and_their_helpers_are_not():
    assert {*SHOWS, *RUN_ELSEWHERE} <= set(NAMES)
    assert not {"measure", "collector", "peer_sdks"} & set(NAMES)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in RUN_ELSEWHERE])
@pytest.mark.slow
def test_a_benchmark_works(name):
    if message := missing_for(name):
        pytest.skip(message)
    pytest.importorskip("httpx2", reason="httpx2 is missing: the extra [test] has it")
    if name in ("load", "spool") and sys.platform != "linux":
        pytest.skip("peak memory is read from /proc, which this system lacks")
    output = run([sys.executable, "-m", "tests.benchmarks", "--quick", name], ROOT)
    _, results = output.split(" cores\n", maxsplit=1)
    assert re.search(r"\d", results)
    assert SHOWS.get(name, "") in results
