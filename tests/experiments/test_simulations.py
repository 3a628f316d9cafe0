"""How often an experiment with no effect raises an alarm, and the other tea-tasting."""

import os

import pytest

from aioopenfeature.experiments._metric import Metric, formula_of
from tests.support.pages import ROOT, run

RUNS = 1000


def sample(users, **columns):
    import numpy

    spreads = numpy.cov(list(columns.values()), ddof=0).reshape(len(columns), -1) * len(users)
    names = list(enumerate(columns))
    from aioopenfeature.experiments._sample import Sample

    return Sample(
        units=len(users),
        users=int(users.sum()),
        active=int((columns["y"] > 0).sum()),
        eligible=int(users.sum()),
        totals={name: float(column.sum()) for name, column in columns.items()},
        spreads={(a, b): float(spreads[i, j]) for i, a in names for j, b in names[i:]},
    )


def by_unit(rng):
    users = rng.integers(1, 16, 25)
    return sample(users, y=rng.binomial(users, rng.beta(1, 3, 25)), d=users)


def ratio(rng):
    orders = rng.poisson(1.5, 100)
    return sample(orders * 0 + 1, y=orders * rng.lognormal(3, 0.6, 100), d=orders)


def cuped(rng):
    habit = rng.gamma(1, 2, 100)
    return sample(habit * 0 + 1, y=rng.poisson(habit), y0=rng.poisson(habit))


@pytest.mark.slow
@pytest.mark.parametrize("draw", [by_unit, ratio, cuped])
def test_false_alarms(draw):
    from numpy.random import default_rng

    from aioopenfeature.experiments._sample import Sample
    from aioopenfeature.experiments._statistics import compare

    def alarm(arms, sequential):
        (row,) = compare(formula_of(Metric("m", "sum"), None), arms, "off", sequential=sequential)
        return row.p_value is not None and row.p_value < 0.05

    rng, fixed, sequential = default_rng(8), 0, 0
    for _ in range(RUNS):
        arms, alarms = {"off": Sample(), "on": Sample()}, []
        for _look in range(5):
            arms = {variant: so_far + draw(rng) for variant, so_far in arms.items()}
            alarms.append(alarm(arms, True))
        fixed += alarm(arms, False)
        sequential += any(alarms)
    print(f"false alarms: fixed {fixed / RUNS:.1%}, sequential {sequential / RUNS:.1%}")
    assert 0.03 <= fixed / RUNS <= 0.07
    assert sequential / RUNS <= 0.05


@pytest.mark.slow
def test_the_checks_that_chance_can_fail_pass_99_clean_runs_in_100():
    from numpy.random import default_rng

    from aioopenfeature.experiments._result import CHECK_ALPHA
    from aioopenfeature.experiments._sample_ratio import largest_shift, sample_ratio_p_value
    from aioopenfeature.experiments._statistics import imbalance_p_value

    rng, warned = default_rng(8), 0
    for _ in range(RUNS):
        cohorts = rng.multinomial(100, [0.8, 0.2], 56)
        sizes = dict(zip(["off", "on"], cohorts.sum(axis=0), strict=True))
        p_values = [
            sample_ratio_p_value(sizes, {"off": 80, "on": 20}),
            largest_shift(dict(enumerate(cohorts))).p_value,
            imbalance_p_value(formula_of(Metric("m", "sum"), None), cuped(rng), cuped(rng)),
        ]
        warned += min(p_values) < CHECK_ALPHA
    print(f"clean runs with a warning: {warned / RUNS:.1%}")
    assert warned / RUNS <= 0.01


@pytest.mark.slow
def test_the_statistics_on_tea_tasting_2():
    python = os.environ.get("AIOOPENFEATURE_TEST_TEA_TASTING_2")
    if not python:
        pytest.skip("AIOOPENFEATURE_TEST_TEA_TASTING_2 is not set: see .ci/setup/report.sh")
    version = "from importlib.metadata import version; print(version('tea-tasting'))"
    assert run([python, "-c", version], ROOT).startswith("2.")
    files = [f"tests/experiments/test_{name}.py" for name in ("metrics", "statistics")]
    quick = "not false_alarms and not always_valid"
    options = ["-q", "-p", "no:cacheprovider", "-m", "", "-k", quick]
    run([python, "-m", "pytest", *options, *files], ROOT)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["down-and-back", "by-unit", "progressive", "tripled"])
def test_a_job_that_watches_a_rollout_stops_only_a_harmful_one(scenario):
    """A few of the benchmark's seeded runs, with one look in each also made by `report()`."""
    from tests.benchmarks.rollouts import HARMFUL, count_alarms

    seen = count_alarms(scenario, runs=4, checked=[33])
    assert seen[3] == (4 if scenario in HARMFUL else 0)
