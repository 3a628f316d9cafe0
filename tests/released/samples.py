"""What release 0.2.0 stored, and what any reader must find in it.

The samples of 0.1.0, whose exposures have no `assignment`, lie beside the tests of each store.
"""

import json
from operator import itemgetter
from pathlib import Path

import anyio
import pytest

from tests.exporters.files.support import rows
from tests.released.write_0_2 import WEIGHTS, run_experiment
from tests.support.sinks import Store

SAMPLES = Path(__file__).with_name("0.2.0")
#: Every store got these same events.
EVENTS = rows(SAMPLES / "files/jsonl")


def assert_same(found, expected):
    by_id = itemgetter("eventId")
    assert sorted(found, key=by_id) == sorted(expected, key=by_id)


def add_todays(exporter):
    """Run the experiment again, for users whose keys end in `+`, and return its events."""
    witness = Store(name="witness")
    anyio.run(run_experiment, [exporter, witness], "+")
    assert len(witness.events) == len(EVENTS)
    return json.loads(json.dumps([event.to_dict() for event in witness.events]))


def assert_report_is_right(source, runs):
    from aioopenfeature.experiments import report

    result = report(source, flag="checkout", control="off", metrics=["purchase:sum"])
    assert result.users == {"off": 4 * runs, "on": 4 * runs}
    [split] = result.splits  # Had either run lost its `assignment`, there would be two.
    assert split.weights["on"] / split.weights["off"] == WEIGHTS["on"] / WEIGHTS["off"]
    [row] = result.results
    assert (row.control_mean, row.mean) == pytest.approx((2.5 / 4, 7.5 / 4))
