"""Data that misleads gets a warning that says what was seen, and clean data gets none."""

import random

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.events import HOUR, arm, ask, did, placed, write

DAY = 24 * HOUR
pytestmark = pytest.mark.slow


def assert_consistent(row):
    for low, high in filter(None, [row.lift_ci, row.difference_ci]):
        assert (low > 0 or high < 0) == (row.p_value < 0.05)


def test_one_user_who_is_most_of_an_arm(tmp_path):
    crawler = [did("on-0", 400, at=n + 1) for n in range(300)]
    write(tmp_path, arm("off", 400, 300) + arm("on", 400, 300) + crawler)
    result = ask(tmp_path, ["buy", "buy:count", "buy:mean", "buy:p50"])
    assert [warning.partition(". ")[0] for warning in result.warnings] == [
        'One user makes up 50% of the events behind buy:count in "on" (301 of 600)',
        'One user makes up 98% of the total behind buy:mean in "on" (120,010 of 123,000)',
        'One user makes up 50% of the events behind buy:p50 in "on" (301 of 600)',
    ]
    assert result.trusted
    for row in result.results:
        assert_consistent(row)
    assert "limit large totals with `cap`" in result.warnings[0]
    assert ask(tmp_path, "buy:count", cap=99).warnings == ()


@pytest.mark.parametrize(("usual", "outlier"), [(10, -1e6), (-10, 1e6), (-10, -1e6)])
def test_a_cap_tames_an_outlier_of_either_sign(tmp_path, usual, outlier):
    events = arm("off", 400, 200, usual) + arm("on", 400, 200, usual) + [did("on-399", outlier)]
    assert "One user makes up" in ask(write(tmp_path, events), "buy:sum").warnings[0]
    result = ask(tmp_path, "buy:sum", cap=99)
    assert result.results[0].difference == pytest.approx(10 / 400 * outlier / 1e6)
    assert result.warnings == ()
    assert "buy:sum is capped at -10" in str(result)


@pytest.mark.parametrize("sequential", [False, True])
def test_no_interval_contradicts_its_p_value(sequential):
    from aioopenfeature.experiments._metric import formula_of
    from aioopenfeature.experiments._sample import Sample
    from aioopenfeature.experiments._statistics import compare

    def sample():
        users, mean = rng.randint(60, 3000), rng.lognormvariate(0, 0.4)
        spreads = {("y", "y"): users * rng.lognormvariate(2, 2)}
        return Sample(users, users, users, users, {"y": users * mean}, spreads)

    rng, formula = random.Random(1), formula_of(Metric("m", "sum"), None)
    for _ in range(600):
        (row,) = compare(formula, {"off": sample(), "on": sample()}, "off", sequential=sequential)
        assert_consistent(row)
        assert row.lift_ci is None or row.lift_ci[0] < row.lift < row.lift_ci[1]


@pytest.mark.parametrize(
    ("first", "later", "word"),
    [(2.2, 0.7, "reverses"), (2.2, 1, "fades"), (0.4, 1, "fades"), (1.5, 1.5, None), (1, 2, None)],
)
def test_an_effect_that_changes_with_days_since_exposure(tmp_path, first, later, word):
    from numpy import arange
    from numpy.random import default_rng

    from tests.experiments.tables import Tables

    rng, data, users = default_rng(1), Tables(tmp_path), arange(4000)
    is_on, exposed = users % 2 == 1, rng.uniform(0, DAY, len(users))
    data.expose(users, is_on, exposed)
    for day in range(0, 13, 2):
        buys = rng.random(len(users)) < 0.1 * (first if day < 3 else later) ** is_on
        data.track("buy", users[buys], exposed[buys] + day * DAY + 60)
    warnings = data.ask(["buy", "buy:sum"]).warnings
    assert len(warnings) == (2 if word else 0)
    for label, warning in zip(["the events of buy", "buy:sum"], warnings, strict=False):
        assert warning.startswith(f'The effect of "on" on {label} {word} with time since exposure')
        assert "in each user's first 3d" in warning


@pytest.mark.parametrize(
    ("at", "in_control", "is_seen"), [(-2, 5, True), (-2, 55, False), (-HOUR, 5, False)]
)
def test_events_just_before_exposure(tmp_path, at, in_control, is_seen):
    early = [did(f"{v}-{n}", at=at) for v, k in (("off", in_control), ("on", 60)) for n in range(k)]
    result = ask(write(tmp_path, arm("off", 300, 30) + arm("on", 300, 30) + early), "buy")
    seen = '60 of 300 users in "on" have an event "buy" in the 5m before it, against 5 of 300'
    assert [seen in warning for warning in result.warnings] == [True] * is_seen


def test_another_flag_whose_arms_follow_this_ones(tmp_path):
    rng, events, twin = random.Random(1), [], "it's <b>twin</b>"
    for n in range(1000):
        user, (ours, theirs) = f"u{n}", rng.sample(["off", "on"], 2)
        events += [placed(user, ours, n), did(user, at=n + 1)]
        events.append(placed(user, ours if n % 5 else theirs, n + 5, flag=twin))
        events.append(placed(user, rng.choice(["off", "on"]), n, flag="independent"))
        events.append(placed(user, "on", n, flag="finished"))
        if ours == "on":
            events.append(placed(user, rng.choice(["off", "on"]), n, flag="nested"))
    result = ask(write(tmp_path, events), "buy:count")
    (warning,) = result.warnings
    assert warning.startswith(f'The arms of the flag "{twin}" follow this one\'s')
    assert 'in "on" got its "on"' in warning
    assert "<b>twin" not in result.to_html()


def test_flags_that_are_independent_by_organisation_are_not_taken_to_follow(tmp_path):
    rng, events = random.Random(1), []
    for unit in range(60):
        for flag in ("f", *"abc"):
            variant = rng.choice(["off", "on"])
            events += [placed(f"{unit}-{n}", variant, unit=str(unit), flag=flag) for n in range(30)]
    assert ask(write(tmp_path, [*events, did("0-0")]), "buy").warnings == ()


def test_a_few_of_the_benchmarks_clean_runs_get_no_warning():
    from tests.benchmarks.measures import warnings_in_a_clean_run

    assert [warnings_in_a_clean_run(seed) for seed in range(4)] == [()] * 4
