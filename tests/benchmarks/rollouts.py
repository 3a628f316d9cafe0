"""How often `--exit-code` stops a harmless rollout, and how often a harmful one.

    python -m tests.benchmarks.rollouts [--quick] [--runs N] [SCENARIO ...]

Each run is a seeded rollout through the real SDK, checked at 50 evenly spaced times. A whole report
at each check would take days, so a check adds the rows up in NumPy and gives the totals to the
report's own tests, checks and decision. It leaves out the check of the sample ratio over time. In
each scenario's first run, three checks are also made by `report()`, and must come out the same.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy
import pytest
import scipy.stats

from aioopenfeature._cli.commands.report import exit_status
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._checks.judgement import judge
from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._design import Design, Step
from aioopenfeature.experiments._exposures import Assignment, Basis, Exposures, Period, Split
from aioopenfeature.experiments._options import DAY, to_datetime
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._query.aliases import Aliases
from aioopenfeature.experiments._query.people import Query, Status
from aioopenfeature.experiments._query.survey import Survey, Tracked
from aioopenfeature.experiments._query.totals import Totals
from aioopenfeature.experiments._sample import LEVELS, Sample
from aioopenfeature.experiments._stretches import Stretch
from tests.experiments.events import START
from tests.experiments.rollout import ERRORS, Rollout, Stage

LOOKS = 50
BEGINNING = round(START.timestamp() * 1000)
UP = [Stage(percent) for percent in (1, 5, 10, 25, 50)]
#: The arguments of each scenario's `Rollout`. Errors come at 2% of visits unless a stage says more.
HARMLESS = {
    "up": {"stages": UP},
    "up-returning": {"stages": UP, "returning": 0.6},
    "down-and-back": {"stages": [Stage(p) for p in (10, 50, 10, 0, 50)], "returning": 0.6},
    "by-unit": {"stages": UP, "returning": 0.6, "org_size": 10},
    "progressive": {"stages": [Stage((1, 60))], "visits": 10_000, "returning": 0.4},
}
HARMFUL = {
    "tripled": {"stages": [Stage(5, 0.06, visits=20_000)]},
    "tripled-in-a-ramp": {
        "stages": [Stage(1), Stage(5, 0.06, visits=27_000)],
        "returning": 0.3,  # About 20,000 users come to the second step.
    },
}
SCENARIOS = HARMLESS | HARMFUL
PLAN = Plan(flag="f", control="off", metrics=(ERRORS,), sequential=True)
FORMULAS = PLAN.formulas(())
NEVER = numpy.iinfo(numpy.int64).max


class Day:
    """One stage's users in the order of their first exposure, and when each first had an error."""

    def __init__(self, rollout, number):
        self.stage, start = rollout.stages[number], BEGINNING + number * DAY
        firsts, self.times, errors, back = {}, [], {}, {}
        for row in rollout.rows:
            user, at = row["userKey"], row["creationDateMs"]
            if row["kind"] == "tracking":
                if user in firsts:
                    errors.setdefault(user, at)
            elif start <= at < start + DAY:
                firsts.setdefault(user, row)
                self.times.append(at)
            elif user in firsts:
                back.setdefault(user, at)
        rows = list(firsts.values())
        self.exposed = numpy.array([row["creationDateMs"] for row in rows])
        self.is_on = numpy.array([row["variation"] == "on" for row in rows])
        self.failed = numpy.array([errors.get(user, NEVER) for user in firsts])
        self.back = numpy.array(sorted(back.values()))
        self.by_unit = "unit" in rows[0]["assignment"]
        units = [row["assignment"].get("unit", row["userKey"]) for row in rows]
        self.unit = numpy.unique(units, return_inverse=True)[1]

    def step(self, number, now):
        percent, is_progressive = self.stage.percent, isinstance(self.stage.percent, tuple)
        last = self.times[numpy.searchsorted(self.times, now) - 1]
        said = Assignment("", "SPLIT", "")
        group = Exposures("on", None, said, Period.ENROLMENT, 1, self.times[0], last)
        weights = None if is_progressive else {"off": 100 - percent, "on": percent}
        has_ended = (self.back < now).sum() > 0.01 * len(self.exposed)
        return Step(
            number=number,
            split=Split(Basis.STATED, percent, self.by_unit),
            assignments=frozenset(),
            stretch=Stretch.of([group]),
            weights=weights,
            intended=weights,
            variants=frozenset(["off", "on"]),
            values={},
            end=int(self.back[0]) if has_ended else None,
            is_progressive=is_progressive,
        )

    def totals(self, step, now):
        count = numpy.searchsorted(self.exposed, now)
        totals = Totals(people=Counter({Status.COUNTED: count}))
        ends = [now] if step.end is None else [step.end, now]
        starts = numpy.zeros(count, dtype=int)
        if step.is_progressive:
            starts = (self.exposed[:count] - step.first) // ((step.last - step.first) // 100 + 1)
        for start in numpy.unique(starts).tolist():
            arms = {}
            for variant, is_in in ("on", self.is_on[:count]), ("off", ~self.is_on[:count]):
                if (users := numpy.flatnonzero(is_in & (starts == start))).size:
                    arms[variant] = [self._sample(users, end) for end in ends]
            totals.cohorts[start] = {start if step.is_progressive else None: arms}
        return totals

    def _sample(self, users, end):
        failed = self.failed[users] < end
        size, active = len(users), int(failed.sum())
        if not self.by_unit:
            spreads = {("y", "y"): active * (1 - active / size)}
            return Sample(size, size, active, size, {"y": active}, spreads, (active,))
        sizes = numpy.bincount(self.unit[users])
        y, d = numpy.bincount(self.unit[users], failed)[sizes > 0], sizes[sizes > 0]
        gaps = {"y": y - y.mean(), "d": d - d.mean()}
        spreads = {(a, b): float(gaps[a] @ gaps[b]) for a, b in ("yy", "yd", "dd")}
        beyond = tuple(int((y > level * d).sum()) for level in LEVELS)
        return Sample(len(d), size, active, size, {"y": active, "d": size}, spreads, beyond)


def look(days, now, plan=PLAN):
    """The exit status at this time, and each step's p-value."""
    days = [day for day in days if day.times[0] < now]
    steps = [day.step(number, now) for number, day in enumerate(days, 1)]
    design = Design(steps, len(steps), ["off", "on"], steps[-1].exposures, frozenset())
    query = Query(None, plan, design, FORMULAS, [], Aliases(), now)
    survey = Survey(now, events={"error": Tracked(BEGINNING, now)})
    evidence = {
        step: Evidence(
            query, survey, Comparer(step, day.totals(step, now), plan, FORMULAS), Counter()
        )
        for step, day in zip(steps, days, strict=True)
    }
    p_values = [step.results[0].p_value for step in evidence.values()]
    return exit_status(judge(evidence, query).decision), p_values


def statuses(scenario, seed, checked=()):
    """The exit status at each look of one run. The `checked` looks are made by `report()` too."""
    with tempfile.TemporaryDirectory() as folder:
        rollout = Rollout(**SCENARIOS[scenario], seed=seed).run(Path(folder))
        days = [Day(rollout, n) for n, stage in enumerate(rollout.stages) if stage.percent]
        for number in range(1, LOOKS + 1):
            now = BEGINNING + number * len(rollout.stages) * DAY // LOOKS
            status, p_values = look(days, now)
            if number in checked:
                result = rollout.ask(sequential=True, until=to_datetime(now))
                theirs = [split.results[0].p_value for split in result.splits if split.results]
                assert (exit_status(result.decision), theirs) == (status, pytest.approx(p_values))
            yield status


def count_alarms(scenario, runs, checked=(7, 33, LOOKS)):
    """In how many runs some look gave each status."""
    seen = Counter()
    for seed in range(runs):
        looks = statuses(scenario, seed, checked if seed == 0 else ())
        if scenario in HARMFUL and seed:
            seen[3] += 3 in looks  # The job ends at the first.
        else:
            found = set(looks)
            seen.update(found)
            seen["either"] += bool(found & {3, 4})
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--quick", action="store_true", help="one run of one scenario")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.scenarios, arguments.runs = ["up"], 1
    for scenario in arguments.scenarios:
        seen = count_alarms(scenario, arguments.runs)
        low, high = scipy.stats.binomtest(seen[3], arguments.runs).proportion_ci(0.9)
        line = f"{scenario:18} exit 3 in {seen[3]} of {arguments.runs} ({low:.1%} to {high:.1%})"
        print(f"{line}; 3 or 4 in {seen['either']}" if scenario in HARMLESS else line, flush=True)


if __name__ == "__main__":
    main()
