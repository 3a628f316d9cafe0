"""A small run of the simulation that tests/benchmarks/server.py runs with 20,000 browsers."""

import anyio
import pytest

from tests.server import ramp
from tests.spec.support import lines_in

pytest.importorskip("ibis")


@pytest.mark.slow
def test_stale_browsers_leave_a_trusted_report_with_the_true_lift(tmp_path):
    outcome = anyio.run(ramp.simulate, tmp_path, 4500)
    exposures = [line for line in lines_in(tmp_path / "events") if line["kind"] == "feature"]
    assert outcome.refused == outcome.stale > 800
    assert len(exposures) == len(outcome.arms)
    assert {line["userKey"]: line["variation"] for line in exposures} == outcome.arms

    report = ramp.report_on(tmp_path)
    [result] = report.results
    assert (report.trusted, report.sample_ratio_mismatch) == (True, False)
    assert [step.weights["on"] for step in report.splits] == [10, 25, 50]
    low, high = result.lift_ci
    assert 0 < low < ramp.TRUE_LIFT < high
    assert (report.decision.action, report.decision.winner) == ("ship", "on")
