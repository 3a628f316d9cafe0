"""Each benchmark runs briefly. They check that every event arrived, and nothing checks a time."""

import sys
from importlib.util import find_spec

import pytest

from tests.support.pages import ROOT, run


@pytest.mark.parametrize(
    ("name", "needs", "shows"),
    [
        ("evaluation", "openfeature", "official / ours"),
        ("tracking", "ldclient posthog segment httpx2", "launchdarkly / ours"),
        ("web", "fastapi uvicorn uvloop openfeature", "ours / bare"),
        ("imports", "openfeature", "our three packages / anyio and attrs"),
        ("load", "httpx2", "0 timers"),
        ("spool", "httpx2", "with a spool / without"),
        ("faults", "httpx2", "4 kills, 0 missing"),
    ],
)
def test_a_benchmark_works(name, needs, shows):
    for module in needs.split():
        if not find_spec(module):
            pytest.skip(f"{module} is missing: the extra [test] has it")
    if name in ("load", "spool") and sys.platform != "linux":
        pytest.skip("peak memory is read from /proc, which this system lacks")
    assert shows in run([sys.executable, "-m", "tests.benchmarks", "--quick", name], ROOT)
