"""Lifts, intervals and p-values, and what is said when there can be none."""

import json
import math
import re

import pytest

from tests.experiments.events import arm, ask, did, write


def test_several_variants_get_holms_correction_and_the_verdict_follows_it(tmp_path):
    buyers = {"off": 100, "a": 130, "b": 160, "c": 101}
    write(tmp_path, [event for name, n in buyers.items() for event in arm(name, 1000, n)])
    result = ask(tmp_path, "buy")
    a, b, c = result.results
    assert a.p_value < 0.05 < a.adjusted_p_value
    adjusted = [row.adjusted_p_value for row in (b, a, c)]
    assert adjusted == pytest.approx([3 * b.p_value, 2 * a.p_value, c.p_value])
    assert result.verdicts["buy"] == (
        '"b" is 60.0% higher than "off"; no clear difference between "a" and "off"; '
        'no clear difference between "c" and "off".'
    )


def test_a_sample_ratio_mismatch_heads_the_report_and_withholds_the_verdict(tmp_path):
    write(tmp_path, arm("off", 1000, 100) + arm("on", 1000, 200) + arm("third", 850, 90))
    result = ask(tmp_path, "buy", dropped=150)
    assert result.srm_p_value == pytest.approx(math.exp(-(2 * 50**2 + 100**2) / 950 / 2))
    assert result.sample_ratio_mismatch
    assert re.match(r"!{80,}\nSAMPLE RATIO MISMATCH: off has 35.1%", str(result))
    assert "the SDK dropped 150 events" in result.warnings[0]
    assert result.verdicts["buy"].startswith("No verdict")

    intended = ask(tmp_path, "buy", weights={"off": 20, "on": 20, "third": 17})
    assert (intended.srm_p_value, intended.warnings) == (pytest.approx(1), ())


def test_an_intended_arm_that_nobody_got_is_a_mismatch(tmp_path):
    write(tmp_path, arm("off", 100, 10))
    result = ask(tmp_path, weights={"off": 1, "on": 1})
    assert (result.users, result.sample_ratio_mismatch) == ({"off": 100, "on": 0}, True)


CASES = {
    "one arm": (arm("off", 99, 9), 'Too little data: only "off" has users.'),
    "one user": (arm("off", 1, 1) + arm("on", 1), "each arm needs 50 users"),
    "few buyers": (arm("off", 99, 4) + arm("on", 99, 9), "each arm needs 5 users"),
    "no buyers": ([*arm("off", 99), *arm("on", 99), did("x", 1)], "each arm needs 5 users"),
    "all alike": (arm("off", 99, 99, 0.1) + arm("on", 98, 98, 0.1), "the same value"),
    "all differ": (arm("off", 99, 99, 1) + arm("on", 99, 99, 2), 'higher than "off" (2 against 1)'),
    "zero control": (arm("off", 99) + arm("on", 99, 50), 'higher than "off" (5.051 against 0)'),
    "broken variant": (arm("off", 99, 50) + arm("on", 99), 'lower than "off" (0 against 5.05'),
    "refunds": (arm("off", 99, 50, -1) + arm("on", 99, 50, -9), 'lower than "off" (-4.545 '),
    "near zero": (
        [*arm("off", 99, 9, 1), did("off-50", -9 + 1e-9), *arm("on", 99, 9, 1)],
        "No clear difference",
    ),
    "huge": (arm("off", 99, 9, 1e300) + arm("on", 99, 9, 1e99), "Too little data"),
}


@pytest.mark.slow
@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_odd_data_gives_words_and_never_nan(tmp_path, case, sequential):
    events, verdict = CASES[case]
    result = ask(write(tmp_path, events), sequential=sequential)
    assert verdict in result.verdicts["buy:sum"]
    everything = f"{result} {result.to_html()} {json.dumps(result.to_dict())}"
    assert not re.search(r"\b(nan|inf|infinity)\b", everything, re.IGNORECASE)


def test_a_report_with_every_user_left_out(tmp_path):
    write(tmp_path, arm("off", 3, 1) + arm("on", 3))
    result = ask(tmp_path, window="1d", complete_windows=True, cap=99)
    assert (result.users, result.srm_p_value) == ({"off": 0, "on": 0}, None)
    assert {row.mean for row in result.results} == {None}
    assert "Too little data" in str(result)
    assert "No users to plot" in result.to_html()


def test_tea_tastings_global_settings_do_not_change_the_report(tmp_path):
    import tea_tasting

    write(tmp_path, arm("off", 200, 20) + arm("on", 210, 40))
    plain = ask(tmp_path).results
    settings = {"alternative": "less", "confidence_level": 0.5, "use_t": False, "equal_var": True}
    with tea_tasting.config_context(**settings):
        assert ask(tmp_path).results == plain


def test_the_confidence_sequence_gives_growthbooks_figures():
    """gbstats 0.8.0 on Cookie Cats' day 7, from the standard error of its linear lift."""
    from aioopenfeature.experiments._statistics import confidence_sequence

    arms = (8502 / 44700, 44700), (8279 / 45489, 45489)
    ratio = arms[1][0] / arms[0][0]
    error = ratio * math.sqrt(sum((1 - p) / p / n for p, n in arms))
    half_width, p_value = confidence_sequence(ratio - 1, error, 90189)
    bounds = ratio - 1 - half_width, ratio - 1 + half_width
    assert bounds == pytest.approx((-0.08741, 0.00117), abs=1e-5)
    assert p_value == pytest.approx(0.0665, abs=1e-4)


def looks(rng, measure, sizes, lift=0.0):
    """Both arms' aggregates at each of 20 looks."""
    from aioopenfeature.experiments._sample import Sample

    so_far = {"off": Sample(), "on": Sample()}
    for _ in range(20):
        for variant, users in zip(so_far, sizes, strict=True):
            x = (rng.random(users) < 0.05 * (1 + lift * (variant == "on"))) * 1.0
            if measure == "sum":
                x *= rng.lognormal(3, 1, users)
            so_far[variant] += Sample(
                users,
                users,
                int((x > 0).sum()),
                users,
                {"y": x.sum()},
                {("y", "y"): x.var() * users},
            )
        yield dict(so_far)


@pytest.mark.parametrize(
    ("measure", "sizes"), [("share", (250, 250)), ("sum", (250, 250)), ("share", (900, 100))]
)
@pytest.mark.slow
def test_false_alarms_in_aa_simulations(measure, sizes):
    from numpy.random import default_rng

    from aioopenfeature.experiments._metric import Metric, formula_of
    from aioopenfeature.experiments._statistics import compare

    def alarm(arms, sequential):
        (row,) = compare(formula_of(Metric("m", measure), None), arms, "off", sequential=sequential)
        return row.p_value is not None and row.adjusted_p_value < 0.05

    rng, runs = default_rng(8), 1000
    fixed = sequential = 0
    for _ in range(runs):
        history = list(looks(rng, measure, sizes))
        fixed += alarm(history[-1], False)
        sequential += any(alarm(arms, True) for arms in history)
    print(f"false alarms: fixed {fixed / runs:.1%}, sequential {sequential / runs:.1%}")
    assert 0.03 <= fixed / runs <= 0.07
    assert sequential / runs <= 0.05


@pytest.mark.slow
def test_always_valid_intervals_hold_a_real_lift_at_every_look_and_find_it():
    from numpy.random import default_rng

    from aioopenfeature.experiments._metric import Metric, formula_of
    from aioopenfeature.experiments._statistics import compare

    rng, held, found = default_rng(8), 0, 0
    for _ in range(200):
        history = looks(rng, "share", (1000, 1000), lift=0.3)
        rows = [
            compare(formula_of(Metric("m"), None), a, "off", sequential=True)[0] for a in history
        ]
        assert all(
            (row.p_value < 0.05) == (not row.lift_ci[0] <= 0 <= row.lift_ci[1]) for row in rows
        )
        held += all(row.lift_ci[0] <= 0.3 <= row.lift_ci[1] for row in rows)
        found += rows[-1].p_value < 0.05
    assert held >= 190
    assert found >= 190
