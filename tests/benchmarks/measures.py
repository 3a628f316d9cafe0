"""Simulations of percentiles, of `detect`, and of warnings about data that misleads.

    python -m tests.benchmarks.measures [--quick] [--runs N] [PART ...]

The parts are percentiles, looks, bootstrap, detect and clean. All are seeded, and all but `looks`
go through `report()`. For percentiles, each of a report's 50 segments is an A/A test of its own.
For `looks`, NumPy sorts the values, and gives them to the report's sequential test. For `detect`,
the report on a pilot gives the days, and a new experiment of that length is judged by Welch's test.
"""

import argparse
import itertools
import math
import tempfile
from collections import Counter
from contextlib import contextmanager

import numpy
import scipy.stats
from numpy.random import default_rng

from aioopenfeature.experiments import Metric
from aioopenfeature.experiments._distribution import Distribution
from aioopenfeature.experiments._metric import formula_of
from aioopenfeature.experiments._result import Outcome
from aioopenfeature.experiments._sample import Sample
from aioopenfeature.experiments._statistics import compare
from aioopenfeature.experiments._verdicts import outcome
from tests.experiments.tables import DAY, Tables

SEGMENTS = 50
LOOKS = 50
PERCENTILES = ["call:p50", "call:p90", "call:p99"]


@contextmanager
def tables():
    with tempfile.TemporaryDirectory() as folder:
        yield Tables(folder)


def latencies(rng, users, median=200):
    """Each event's user and value. A user's events are alike, and some users have many."""
    owners = numpy.repeat(numpy.arange(users), rng.geometric(1 / 6, users))
    habits = rng.normal(0, 0.5, users)
    return owners, median * numpy.exp(habits[owners] + rng.normal(0, 0.4, len(owners)))


def whole_milliseconds(rng, users):
    owners, values = latencies(rng, users, median=12)
    return owners, values.round()


def with_a_gap(rng, users):
    """A tenth of the calls are very slow, so that p90 lies in the gap between two humps."""
    owners, values = latencies(rng, users)
    return owners, values + 30_000 * (rng.random(len(values)) < 0.1)


def with_timeouts(rng, users):
    """One call in 25 times out, so that a small arm's p95 is often a timeout by chance."""
    owners, values = latencies(rng, users)
    return owners, numpy.where(rng.random(len(values)) < 0.04, 30_000, values)


SHAPES = {
    "smooth": latencies,
    "tied": whole_milliseconds,
    "gap": with_a_gap,
    "timeouts": with_timeouts,
}


def false_alarms(shape, users_in_an_arm, reports):
    """For each percentile, the share of the A/A tests that could be made that gave p < 0.05."""
    rng, alarms, tests = default_rng(23), Counter(), Counter()
    users = numpy.arange(2 * users_in_an_arm * SEGMENTS)
    for _ in range(reports):
        with tables() as data:
            data.expose(users, rng.random(len(users)) < 0.5, groups=users % SEGMENTS)
            owners, values = SHAPES[shape](rng, len(users))
            data.track("call", owners, values=values)
            result = data.ask(PERCENTILES, segments="group")
        for segment in result.segments["group"].values():
            for row in segment.results:
                if row.p_value is not None:
                    tests[row.metric] += 1
                    alarms[row.metric] += row.p_value < 0.05
    return {metric: alarms[metric] / tests[metric] for metric in tests}


def stopped_at_some_look(shape, share_on, percentile, runs, users=5000):
    """In how many A/A runs a guardrail is clearly worse at any look, as their users arrive."""
    formula = formula_of(Metric("call", percentile, better="lower", guardrail=True), None)
    rng, stopped = default_rng(23), 0
    for _ in range(runs):
        owners, values = SHAPES[shape](rng, users)
        is_on, shown = (rng.random(users) < share_on)[owners], set()
        for look in range(1, LOOKS + 1):
            has_come = owners < users * look / LOOKS
            arms = {
                variant: _sample(owners[kept], values[kept], formula.measure.share)
                for variant, kept in (("off", has_come & ~is_on), ("on", has_come & is_on))
            }
            shown.add(outcome(*compare(formula, arms, "off", sequential=True), formula))
        stopped += Outcome.WORSE in shown
    return stopped


def _sample(owners, values, share):
    """What the report's queries give for one arm, but with no ties spread over their unit."""
    users, events, ordered = len(numpy.unique(owners)), len(values), numpy.sort(values)
    if not users:
        return Sample()
    limit = ordered[math.ceil(share * events) - 1]
    is_below, is_tied = values < limit, values == limit
    below = is_below + is_tied * (share * events - is_below.sum()) / is_tied.sum()
    squares = (numpy.bincount(owners, below - share) ** 2).sum()
    error = math.sqrt(squares * users / max(users - 1, 1)) / events
    distribution = Distribution(share, events, numpy.arange(events), ordered, error)
    return Sample(users, users, users, users, distribution=distribution)


def widths_over_bootstrap(seed, users=4000, resamples=300):
    """For each percentile, the width of the difference's interval over a bootstrap's by user."""
    rng = default_rng(seed)
    is_on = rng.random(users) < 0.5
    owners, values = latencies(rng, users)
    values *= numpy.where(is_on[owners], 1.2, 1)
    with tables() as data:
        data.expose(numpy.arange(users), is_on)
        data.track("call", owners, values=values)
        rows = data.ask(PERCENTILES).results

    def resampled(arm):
        members = numpy.flatnonzero(arm)
        times = numpy.bincount(rng.choice(members, len(members)), minlength=users)
        return numpy.percentile(numpy.repeat(values, times[owners]), [50, 90, 99])

    differences = [resampled(is_on) - resampled(~is_on) for _ in range(resamples)]
    low, high = numpy.percentile(differences, [2.5, 97.5], axis=0)
    return [(row.difference_ci[1] - row.difference_ci[0]) for row in rows] / (high - low)


class Traffic:
    """Visits to a shop, at 10% of which there is a purchase. The variant adds `LIFT` to that."""

    LIFT = 0.1

    def __init__(self, rng, kind, days, lift=LIFT):
        count = rng.poisson(1000 * days)
        self.at = numpy.sort(rng.uniform(0, days * DAY, count))
        pool = {"returning": 6000}.get(kind)
        self.user = numpy.arange(count) if pool is None else rng.integers(pool, size=count)
        # An organisation's ten users come at about the same time, and are alike.
        self.unit = self.user // 10 if kind == "units" else self.user
        units = self.unit.max() + 1
        self.is_on = (rng.random(units) < 0.5)[self.unit]
        habit = rng.gamma(4, 1 / 4, units)[self.unit] if kind != "new" else 1
        self.buys = rng.random(count) < 0.1 * habit * (1 + lift * self.is_on)
        self.kind = kind

    def write(self, data):
        data.expose(
            self.user, self.is_on, self.at, units=self.unit if self.kind == "units" else None
        )
        data.track("buy", self.user[self.buys], self.at[self.buys] + 1)

    def finds_the_lift(self):
        units, first = numpy.unique(self.unit, return_index=True)
        totals, is_on = numpy.bincount(self.unit, self.buys)[units], self.is_on[first]
        test = scipy.stats.ttest_ind(totals[is_on], totals[~is_on], equal_var=False)
        return test.pvalue < 0.05 and test.statistic > 0


def power(kind, pilots, runs_each, pilot_days=8):
    """How often a run as long as a pilot's report asks for finds the lift, and that length."""
    rng, found, lengths = default_rng(23), 0, []
    for _ in range(pilots):
        with tables() as data:
            Traffic(rng, kind, pilot_days).write(data)
            (row,) = data.ask("buy:count", detect=Traffic.LIFT).results
        lengths.append(pilot_days + row.days_needed)
        found += sum(Traffic(rng, kind, lengths[-1]).finds_the_lift() for _ in range(runs_each))
    return found / (pilots * runs_each), float(numpy.median(lengths))


def warnings_in_a_clean_run(seed):
    """Two weeks of returning users, with a real lift, earlier purchases, and a second flag."""
    rng = default_rng(seed)
    count, users = 30_000, 5000
    user, at = rng.integers(users, size=count), rng.uniform(0, 14 * DAY, count)
    is_on = (rng.random(users) < 0.5)[user]
    buys = rng.random(count) < 0.08 * rng.gamma(2, 1 / 2, users)[user] * (1 + 0.2 * is_on)
    elsewhere = rng.random(count) < 0.02
    with tables() as data:
        data.expose(user, is_on, at)
        data.expose(user, (rng.random(users) < 0.5)[user], at, flag="other")
        data.track("buy", user[buys], at[buys] + 30, rng.lognormal(3, 1, buys.sum()))
        data.track("view", user[elsewhere], at[elsewhere] - 30)
        data.track("view", user, at + 1, rng.lognormal(5, 0.6, count))
        return data.ask(["buy", "buy:sum", Metric("view", "mean", better="lower")]).warnings


def main():
    parts = ["percentiles", "looks", "bootstrap", "detect", "clean"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    arguments = parser.parse_args()
    runs = SEGMENTS if arguments.quick else max(arguments.runs, SEGMENTS)
    if "percentiles" in arguments.parts:
        for shape in SHAPES:
            rates = false_alarms(shape, 50 if arguments.quick else 500, runs // SEGMENTS)
            print(shape, *(f"{name} {rate:.1%}" for name, rate in rates.items()), flush=True)
    if "looks" in arguments.parts:
        watched = 1 if arguments.quick else runs // 10
        for shape, share in itertools.product(SHAPES, (0.05, 0.5)):
            stopped = {p: stopped_at_some_look(shape, share, p, watched) for p in ("p95", "p99")}
            print(f"{shape} at {share:.0%}: of {watched} runs, stopped {stopped}", flush=True)
    if "bootstrap" in arguments.parts:
        ratios = numpy.array([widths_over_bootstrap(seed) for seed in range(runs // 50)])
        print(
            "width over the bootstrap's: mean, least, most",
            ratios.mean(0),
            ratios.min(0),
            ratios.max(0),
        )
    if "detect" in arguments.parts:
        for kind in ("new", "returning", "units"):
            rate, days = power(kind, runs // 50, 50)
            print(f"{kind}: the lift is found in {rate:.1%}, after {days:.0f} days", flush=True)
    if "clean" in arguments.parts:
        runs = 2 if arguments.quick else runs
        warned = [found for seed in range(runs) if (found := warnings_in_a_clean_run(seed))]
        print(f"{len(warned)} of {runs} clean runs have a warning", *warned, sep="\n")


if __name__ == "__main__":
    main()
