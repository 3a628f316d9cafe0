"""A warning's advice, followed to the letter, finds the truth: that the variant does nothing.

`test_setups.py`, `test_rollouts.py` and `test_decision.py` follow the rest of the advice.
"""

import re

import pytest

from tests.experiments.events import HOUR, ask, did, placed, saw, write

pytestmark = pytest.mark.slow
DAY = 24 * HOUR


def follow(folder, seen, name, metric="buy", **options):
    """Report, find the warning, and report again with the value that it gives for a keyword."""
    before = ask(folder, metric, **options)
    (warning,) = (warning for warning in before.warnings if seen in warning)
    value = re.search(f'`{name}="(.*?)"`', warning)[1]
    return before, ask(folder, metric, **options | {name: value})


def assert_level(result):
    assert (result.trusted, result.decision.action) == (True, "wait")
    assert result.results[0].lift == pytest.approx(0, abs=0.02)


def cohort(start, on, off, buying, expose=saw):
    """A day's users. Every `buying`th of each arm buys."""
    events = []
    for variant, users in ("on", on), ("off", off):
        for n in range(users):
            user, at = f"{start}{variant}{n}", start + n * DAY / users
            events += [expose(user, variant, at), *[did(user, 1, at + 1)] * (n % buying == 0)]
    return events


def test_a_ratio_that_moves(tmp_path):
    write(tmp_path, cohort(0, 1000, 1000, 10) + cohort(DAY, 2000, 200, 2))
    before, after = follow(tmp_path, "moves over time", "until")
    assert (before.trusted, before.results[0].lift > 1) == (False, True)
    assert_level(after)


def test_a_long_gap(tmp_path):
    old = [*cohort(0, 500, 500, 10), *(did(f"0on{n}", at=DAY) for n in range(300))]
    before, after = follow(write(tmp_path, old + cohort(40 * DAY, 500, 500, 5)), "gap", "since")
    assert not before.trusted
    assert_level(after)


def test_dates_in_the_future(tmp_path):
    ahead = [did(f"0on{n}", at=40_000 * DAY) for n in range(200)]
    before, after = follow(write(tmp_path, cohort(0, 500, 500, 5) + ahead), "future", "until")
    assert before.results[0].lift > 1
    assert_level(after)


def test_events_that_end_too_soon(tmp_path):
    unheard = [saw(f"late{n}", ["on", "off"][n % 2], 3 * DAY + n) for n in range(1000)]
    before, after = follow(write(tmp_path, cohort(0, 500, 500, 5) + unheard), "too soon", "until")
    means = [result.results[0].mean for result in (before, after)]
    assert means == pytest.approx([0.1, 0.2], abs=0.005)
    assert_level(after)


def test_users_in_several_variants(tmp_path):
    moved = [saw(f"0off{n}", "on", 2 * DAY) for n in range(0, 500, 5)]
    write(tmp_path, cohort(0, 500, 500, 5) + moved + [saw("0off1", "on", 2 * DAY)])
    assert "use `since` or `until`" in " ".join(ask(tmp_path, "buy").warnings)
    assert_level(ask(tmp_path, "buy", until="2026-03-02"))


def test_a_small_arm_that_missed_the_large_orders(tmp_path):
    def expose(user, variant, at):
        return placed(user, variant, at, {"on": 9, "off": 1})

    large = [did(f"0on{n}", 60, DAY) for n in range(0, 45, 5)]
    write(tmp_path, cohort(0, 900, 100, 5, expose) + large)
    assert "limit large totals with `cap`" in ask(tmp_path, "buy:sum").warnings[0]
    assert_level(ask(tmp_path, "buy:sum", cap=90))


def test_a_gain_that_fades_among_returning_users_is_seen_in_the_newcomers(tmp_path):
    events = []
    for step, (users, weights) in enumerate([(2000, (1, 1)), (2120, (1, 1.01))]):
        for n in range(users):
            variant, at = ["off", "on"][n % 2], step * DAY + n
            events.append(
                placed(f"u{n}", variant, at, dict(zip(["off", "on"], weights, strict=True)))
            )
            is_lifted = variant == "on" and (step == 0 or n >= 2000)
            events += [did(f"u{n}", at=at + 1)] * (n // 2 % 10 < (6 if is_lifted else 2))
    write(tmp_path, events)
    assert "`new_users_only=True` shows each step's newcomers" in ask(tmp_path, "buy").warnings[1]
    newcomers = ask(tmp_path, "buy", new_users_only=True)
    assert [split.results[0].lift for split in newcomers.splits] == pytest.approx([2, 2])
