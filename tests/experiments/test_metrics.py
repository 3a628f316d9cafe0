"""Ratios, filters, windows, CUPED, units and the decision. These also run on tea-tasting 2."""

import csv
import random

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.events import HOUR, arm, ask, did, placed, tracked, write

DAY = 24 * HOUR
#: From scipy and statsmodels: the two means, the difference, the lift, its interval, and p.
NSW = {
    "plain": (4554.801, 6349.144, 1794.342, 0.393945, 0.105780, 0.757206, 0.007893),
    "cuped": (4574.427, 6321.561, 1747.134, 0.381935, 0.096826, 0.741155, 0.009452),
    "ratio": (7049.097, 8389.940, 1340.843, 0.190215, -0.022405, 0.449078, 0.092977),
    "degree": (4854.493, 8046.518, 3192.025, 0.657540, 0.051513, 1.612844, 0.030237),
    "none": (4495.415, 5649.462, 1154.047, 0.256716, -0.049912, 0.662305, 0.125898),
}


def test_the_national_supported_work_experiment(reference_data, tmp_path):
    """LaLonde (1986), in the sample of Dehejia and Wahba (1999)."""
    events, weights = [], {"off": 260, "on": 185}
    with (reference_data / "nsw" / "nsw.csv").open() as file:
        for n, row in enumerate(csv.DictReader(file)):
            variant, attributes = (
                ["off", "on"][int(row["treat"])],
                {"nodegree": int(row["nodegree"])},
            )
            events.append(placed(f"p{n}", variant, 0, weights, attributes=attributes))
            for year, at in (("re75", -DAY), ("re78", DAY)):
                events += [did(f"p{n}", float(row[year]), at)] * (float(row[year]) > 0)
    metrics = ["buy:sum", Metric("buy", "sum", per=Metric("buy"))]
    result = ask(write(tmp_path, events), metrics, segments=["nodegree"])
    segments = [result.segments["nodegree"][value].results[0] for value in (0, "1")]
    (adjusted,) = ask(tmp_path, "buy:sum", cuped="2d").results
    rows = [result.results[0], adjusted, result.results[1], *segments]
    for row, expected in zip(rows, NSW.values(), strict=True):
        assert (row.control_mean, row.mean, row.difference) == pytest.approx(expected[:3], abs=1e-3)
        assert (row.lift, *row.lift_ci, row.p_value) == pytest.approx(expected[3:], abs=1e-6)


def test_a_ratio_by_unit_with_cuped_is_tea_tastings_on_the_units_rows(tmp_path):
    import pyarrow
    import tea_tasting

    rng, events, units = random.Random(2), [], []
    for unit in range(120):
        variant, size = ["off", "on"][unit % 2], rng.lognormvariate(3, 0.7)
        sums = dict.fromkeys(["y", "d", "y0", "d0"], 0.0)
        for user in (f"{unit}-{n}" for n in range(rng.randint(1, 6))):
            events.append(placed(user, variant, unit=str(unit)))
            for suffix, at in [("", 5), ("0", -5)] * rng.randint(1, 2):
                events.append(did(user, value := size + rng.random() * 5, at))
                sums[f"y{suffix}"] += value
                sums[f"d{suffix}"] += 1
        units.append(sums | {"variant": variant})
    (row,) = ask(write(tmp_path, events), "buy:mean", cuped="1h").results
    metric = tea_tasting.RatioOfMeans("y", "d", "y0", "d0")
    theirs = metric.analyze(pyarrow.Table.from_pylist(units), "off", "on", "variant")
    assert (row.mean, row.p_value, *row.difference_ci) == pytest.approx(
        (theirs.treatment, theirs.pvalue, theirs.effect_size_ci_lower, theirs.effect_size_ci_upper)
    )
    power = metric.solve_power(pyarrow.Table.from_pylist(units), "effect_size")[0]
    assert row.detectable_lift * row.control_mean == pytest.approx(power.effect_size, rel=0.05)
    assert row.detectable_lift < ask(tmp_path, "buy:mean").results[0].detectable_lift / 3


def test_a_covariate_that_differs_between_the_arms_is_not_used(tmp_path):
    history = [did(f"on-{n}", 5, at=-1) for n in range(60)]
    write(tmp_path, arm("off", 200, 60) + arm("on", 200, 60) + history)
    result = ask(tmp_path, "buy", cuped="1d")
    assert result.results == ask(tmp_path, "buy").results
    assert "the arms differ before exposure" in result.warnings[0]


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_filters_and_windows(tmp_path, format):
    days = [(1, 1, "EUR"), (7, 20, "EUR"), (7.5, 300, "USD"), (8, 4000, "EUR")]
    events = [tracked("a", "buy", day * DAY, value, currency=c) for day, value, c in days]
    metrics = [
        Metric("buy", "sum", where={"currency": "EUR"}),
        Metric("buy", "sum", window=("7d", "8d")),
        Metric("buy", "mean", where={"currency": ["USD", "GBP"]}, window="9d", label="dollars"),
    ]
    write(tmp_path, [placed("a", "off"), placed("b", "on"), *events], format)
    assert {
        row.metric: row.control_mean for row in ask(tmp_path, metrics, window="2d").results
    } == {
        "buy:sum (currency=EUR)": 1,
        "buy:sum (7d to 8d)": 320,
        "dollars": 300,
    }


def test_a_negative_mean_keeps_its_direction(tmp_path):
    result = ask(write(tmp_path, arm("off", 99, 50, -9) + arm("on", 99, 50, -1)), "buy:sum")
    (row,) = result.results
    assert (row.lift, row.detectable_lift, row.difference_ci[0] > 0) == (None, None, True)
    assert 'Ship "on"' in str(result)


@pytest.mark.parametrize(
    ("errors", "decision"),
    [
        ({"better": "lower", "guardrail": True}, 'Do not ship "on": the guardrail error is worse.'),
        ({"better": "lower"}, '"on" is a trade-off: buy is better, but error is worse.'),
        (
            {"better": "higher", "guardrail": True},
            'Ship "on": buy is better, and nothing is clearly worse.',
        ),
    ],
)
def test_the_decision_knows_which_way_is_better(tmp_path, errors, decision):
    failures = [
        did(f"{v}-{n}", name="error") for v, k in (("off", 6), ("on", 36)) for n in range(k)
    ]
    write(tmp_path, arm("off", 300, 30) + arm("on", 300, 70) + failures)
    result = ask(tmp_path, ["buy", Metric("error", **errors)])
    assert decision in str(result)
    assert (">Guardrails<" in result.to_html()) == ("guardrail" in errors)
