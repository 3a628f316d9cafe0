"""How often an overview of harmless flags raises any alarm, when a job looks again and again.

    python -m tests.benchmarks.overview [--runs N] [--flags N]

Each flag has 4,000 users in a day, of whom 5% have an error. As in `rollouts.py`, a look adds the
rows up in NumPy and gives the totals to the report's own tests, checks and decision. The first
run's last look is also made by `overview()`, and must come out the same.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import attrs
import pytest

from aioopenfeature._cli.commands.report import exit_status
from aioopenfeature.experiments import overview
from aioopenfeature.experiments._options import DAY
from tests.benchmarks.rollouts import BEGINNING, PLAN, Day, look
from tests.experiments.rollout import ERRORS, Stage

USERS, ERROR_RATE, LOOKS = 4000, 0.05, 10
PERCENTS = (50, 50, 20, 10)


def rows_of(flag, percent, rng):
    assignment = {"reason": "SPLIT", "weights": {"on": percent, "off": 100 - percent}}
    for n in range(USERS):
        event = {"userKey": f"{rng.getrandbits(64):016x}"}
        event["creationDateMs"] = BEGINNING + n * (DAY // USERS)
        event["creationDate"] = event["creationDateMs"] // 1000
        variant = "on" if rng.random() * 100 < percent else "off"
        yield event | {
            "kind": "feature",
            "key": flag,
            "variation": variant,
            "assignment": assignment,
        }
        if rng.random() < ERROR_RATE:
            yield event | {"kind": "tracking", "key": "error"}


def check_against_overview(rows, looks):
    with tempfile.TemporaryDirectory() as folder:
        lines = (json.dumps(row) for of_flag in rows.values() for row in of_flag)
        Path(folder, "events.jsonl").write_text("\n".join(lines))
        result = overview(folder, metrics=ERRORS)
    assert len(result.flags) == len(rows)
    for flag in result.flags:
        status, p_values = looks[flag.flag]
        assert exit_status(flag.decision) == status
        assert [flag.report.results[0].p_value] == pytest.approx(p_values)
        assert flag.report.splits[0]._correction == len(rows)


def count_alarms(runs, flags):
    """Count the runs with an alarm at any look.

    The keys are each exit status, "shared" for either, and "apart" if each flag had 5% to itself.
    """
    plan, seen = attrs.evolve(PLAN, family=flags), Counter()
    for seed in range(runs):
        rng, rows, last, alarms = random.Random(seed), {}, {}, set()
        for n in range(flags):
            flag, percent = f"flag-{n}", PERCENTS[n % len(PERCENTS)]
            rows[flag] = list(rows_of(flag, percent, rng))
            days = [Day(SimpleNamespace(stages=[Stage(percent)], rows=rows[flag]), 0)]
            for number in range(1, LOOKS + 1):
                now = BEGINNING + number * DAY // LOOKS
                last[flag] = status, _ = look(days, now, plan)
                if status:
                    alarms |= {"shared", status}
                if look(days, now)[0]:
                    alarms.add("apart")
        if seed == 0:
            check_against_overview(rows, last)
        seen.update(alarms)
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--flags", type=int, default=20)
    parser.add_argument("--quick", action="store_true", help="only see that it works")
    arguments = parser.parse_args()
    runs, flags = (1, 3) if arguments.quick else (arguments.runs, arguments.flags)
    seen = count_alarms(runs, flags)
    print(f"An alarm in {seen['shared']} of {runs} runs.")
    print(f"A flag was called harmful in {seen[3]}, and had no verdict in {seen[4]}.")
    print(f"With a report for each flag, there would be one in {seen['apart']}.")


if __name__ == "__main__":
    main()
