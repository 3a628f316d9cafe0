"""Percentiles, and details that are measured in place of `value`."""

import random
import re

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.events import (
    HOUR,
    arm,
    ask,
    assert_same,
    export,
    placed,
    rolled_out,
    tracked,
    write,
)

FIELD = 'it\'s "ms".$[0] --'


def calls(slow_share=0.12, users=600, at=0, weights=None):
    """With "on", most calls are quicker and a few are much slower. Also gives each arm's values."""
    rng, events, values = random.Random(1), [], {"off": [], "on": []}
    for n in range(users):
        user, variant, habit = f"u{n}", ["off", "on"][n % 2], rng.gauss(0, 0.2)
        events.append(placed(user, variant, at + n, weights, attributes={"app": "ab"[n // 2 % 2]}))
        for _ in range(rng.randint(1, 7)):
            value = rng.lognormvariate(6 + habit, 0.3)
            if variant == "on":
                value *= 3 if rng.random() < slow_share else 0.73
            values[variant].append(value)
            events.append(tracked(user, "call", at + n + 1, value, **{FIELD: value, "tokens": 2}))
    return events, values


def test_a_percentile_finds_the_slow_tail_that_the_mean_hides(tmp_path):
    import numpy

    events, values = calls()
    shares = [1, 50, 95, 99.9]
    metrics = ["call:mean:lower", *(f"call:p{share}:lower" for share in shares)]
    result = ask(write(tmp_path, events + events[::3]), metrics)
    mean, *rows = result.results
    assert [r.control_mean for r in rows] == pytest.approx(numpy.percentile(values["off"], shares))
    assert [r.mean for r in rows] == pytest.approx(numpy.percentile(values["on"], shares))
    assert mean.p_value > 0.05
    assert result.verdicts["call:p95"].endswith('higher than "off", which is worse.')
    assert "each arm needs 10,000 events with a value" in result.verdicts["call:p99.9"]
    assert result.decision.harmful == ("on",)
    assert "call:p95" in result.to_html()


@pytest.mark.slow
def test_a_percentile_guards_steps_and_segments_at_every_look(tmp_path):
    first, _ = calls()
    second, _ = calls(slow_share=0, at=24 * HOUR, weights={"on": 1001, "off": 1000})
    guardrail = Metric("call", "p95", better="lower", guardrail=True)
    options = {"sequential": True, "segments": "app"}
    alone = ask(write(tmp_path / "first", first), guardrail, **options)
    assert alone.decision.text == 'Do not ship "on": the guardrail call:p95 is worse.'
    for value, segment in alone.segments["app"].items():
        (filtered,) = ask(
            tmp_path / "first", guardrail, where={"app": value}, sequential=True
        ).results
        (row,) = segment.results
        assert (row.mean, *row.lift_ci) == pytest.approx((filtered.mean, *filtered.lift_ci))
    (fixed,) = ask(tmp_path / "first", guardrail).results
    assert alone.results[0].lift_ci[0] < fixed.lift_ci[0]

    both = ask(write(tmp_path / "both", first + second), guardrail, **options)
    assert both.splits[0].results[0].lift_ci == pytest.approx(alone.results[0].lift_ci)
    assert 'worse with "on" in step 1, and step 2 shows that this has gone' in both.decision.text


@pytest.mark.slow
def test_errors_are_by_unit_where_the_split_is(tmp_path):
    """Giving each of a user's events to a member of their organisation must change nothing."""
    rng, by_user, by_unit = random.Random(2), [], []
    for n in range(200):
        variant, habit = ["off", "on"][n % 2], rng.gauss(0, 1)
        by_user.append(placed(f"o{n}", variant))
        for member in range(rng.randint(1, 9)):
            value = rng.lognormvariate(habit, 0.2)
            by_user.append(tracked(f"o{n}", "call", value=value))
            by_unit.append(placed(f"{n}-{member}", variant, unit=f"o{n}"))
            by_unit.append(tracked(f"{n}-{member}", "call", value=value))
    (ours,), (theirs,) = (
        ask(write(tmp_path / name, events), "call:p75").results
        for name, events in (("units", by_unit), ("users", by_user))
    )
    assert (ours.p_value, *ours.lift_ci) == pytest.approx((theirs.p_value, *theirs.lift_ci))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("levels", "median"), [([0] * 30 + list(range(200, 220)), 0), ([1, 2, 4, 4, 4, 5], 4)]
)
def test_zeros_and_ratings_are_not_taken_for_rounding(tmp_path, levels, median):
    events = arm("off", 300) + arm("on", 300)
    for variant in ("off", "on"):
        for n in range(300):
            events.append(tracked(f"{variant}-{n}", "call", value=levels[n % len(levels)]))
    (row,) = ask(write(tmp_path, events), "call:p50").results
    assert (row.control_mean, row.mean, row.p_value) == (median, median, 1)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_a_field_is_measured_as_value_is(tmp_path, format):
    events, _ = calls(users=200)
    odd = [{}, {FIELD: "slow"}, {FIELD: True}, {FIELD: [1]}, {FIELD: 1e300}]
    write(tmp_path, events + [tracked("u0", "call", 5, **details) for details in odd], format)
    measures = ["sum", "mean", "p50"]
    metrics = [Metric("call", m, field=field) for field in (None, FIELD) for m in measures]
    result = ask(tmp_path, [*metrics, Metric("call", "mean", field="token")])
    numbers = [(row.mean, row.control_mean, row.p_value) for row in result.results]
    assert numbers[3:6] == [pytest.approx(row) for row in numbers[:3]]
    lacking = f'5 events with no number in the detail "{FIELD}"'
    assert f"call.{FIELD}:sum counts {lacking} as 0." in result.warnings
    assert f"call.{FIELD}:p50 leaves out {lacking}." in result.warnings
    assert "None has one: check its spelling" in result.warnings[-1]


@pytest.mark.slow
def test_postgres_gives_the_same_percentiles_of_a_field(postgres_dsn, tmp_path):
    from aioopenfeature.exporters import PostgresExporter

    events = [*calls()[0], tracked("u0", "call", 5, **{FIELD: "slow"})]
    export(PostgresExporter(postgres_dsn), events)
    question = {"metrics": ["call:p50", Metric("call", "p95", field=FIELD)], "segments": "app"}
    assert_same(ask(postgres_dsn, **question), ask(write(tmp_path, events), **question))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(
            ({"measure": name}, "from p1 to p99.9")
            for name in ("p0.5", "p100", "p99.99", "P95", 95)
        ),
        ({"measure": "p95", "per": Metric("view")}, "no ratios, means or percentiles"),
        ({"per": Metric("call", "p95")}, "no ratios, means or percentiles"),
        ({"measure": "count", "field": "ms"}, "field needs a sum, a mean or a percentile"),
        ({"measure": "sum", "field": ""}, "field must not be empty"),
    ],
)
def test_a_metric_that_cannot_be_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Metric("call", **arguments)


@pytest.mark.slow
def test_what_a_percentile_cannot_do_is_named(tmp_path):
    write(tmp_path, calls(users=200)[0] + rolled_out() + [tracked("u0", "disk:p100")])
    for options, message in [
        ({"cuped": "1d"}, "cuped does not apply to the percentile 'call:p95'"),
        ({"cap": 99}, "cap does not apply to the percentile 'call:p95'"),
        ({"flag": "creep"}, "'call:p95' cannot be compared in a progressive rollout"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            ask(tmp_path, "call:p95", **options)
    with pytest.raises(ValueError, match=r"from p1 to p99\.9, not 'p100'"):
        ask(tmp_path, "call:p100")
    result = ask(tmp_path, ["disk:p100", "call:p95"], cuped="1d", cap=99)
    assert "call:p95 has no CUPED: a percentile cannot be adjusted." in result.warnings


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["tied", "gap"])
def test_false_alarms_in_a_few_of_the_benchmarks_runs(shape):
    from tests.benchmarks.measures import false_alarms

    rates = false_alarms(shape, users_in_an_arm=200, reports=2)
    assert len(rates) == 3
    # As if events were independent, these would be over 25%.
    assert 0.01 <= sum(rates.values()) / 3 <= 0.08


@pytest.mark.slow
@pytest.mark.parametrize("usual", ["varied", "tied"])
@pytest.mark.parametrize(("timeouts", "harmful"), [(17, ()), (60, ("on",))])
def test_a_few_more_timeouts_in_a_canary_are_no_harm(tmp_path, usual, timeouts, harmful):
    """At 4%, 12 of 300 calls time out. With 17, the canary's p95 is a timeout by chance."""
    events = []
    for variant, users, slow in ("off", 5700, 228), ("on", 300, timeouts):
        for n in range(users):
            value = 30_000 if n < slow else 100 + n % 200 * (usual == "varied")
            events.append(placed(f"{variant}{n}", variant, weights={"on": 5, "off": 95}))
            events.append(tracked(f"{variant}{n}", "call", value=value))
    write(tmp_path, events)
    for sequential in (True, False):
        result = ask(tmp_path, "call:p95:lower", sequential=sequential)
        (row,) = result.results
        assert (row.mean, result.decision.harmful) == (30_000, harmful)
        if not harmful:
            assert row.p_value > 0.15
            assert max(row.lift_ci[0], row.difference_ci[0]) < 0


@pytest.mark.slow
def test_harm_has_gone_when_both_percentiles_are_back_in_one_tie(tmp_path):
    events = []
    for day, retries in enumerate([3, 0]):
        for n in range(600):
            user, is_on, at = f"{day}-{n}", n % 2, day * 24 * HOUR + n
            events.append(placed(user, ["off", "on"][is_on], at, value=is_on * (day + 1)))
            events.append(tracked(user, "retries", at + 1, retries * is_on))
    decision = ask(write(tmp_path, events), "retries:p95:lower").decision
    assert (decision.action, "step 2 shows that this has gone" in decision.text) == ("wait", True)


@pytest.mark.slow
def test_a_job_that_watches_a_canarys_percentile_rarely_stops_it():
    from tests.benchmarks.measures import stopped_at_some_look

    assert stopped_at_some_look("timeouts", 0.05, "p95", runs=20) <= 1


@pytest.mark.slow
def test_values_from_one_organisation_are_too_little_data(tmp_path):
    events = []
    for unit in range(60):
        for n in range(25):
            events.append(placed(f"{unit}-{n}", ["off", "on"][unit % 2], unit=str(unit)))
            events += [tracked(f"{unit}-{n}", "call", value=100 + n + unit)] * (unit < 2)
    guardrails = [Metric("call", m, better="lower", guardrail=True) for m in ("p50", "mean")]
    decision = ask(write(tmp_path, events), guardrails).decision
    assert (decision.action, decision.harmful) == ("wait", ())
    assert decision.text.count('untested for "on": each arm needs 20 units with a value.') == 2


@pytest.mark.slow
def test_a_field_that_one_arm_lacks_is_named_with_that_arm(tmp_path):
    timed_out = [tracked(f"{n}", "call", 900, **{FIELD: "timeout"}) for n in ["u1", "u3"] * 200]
    write(tmp_path, calls(users=200)[0] + timed_out)
    (warning,) = ask(tmp_path, Metric("call", "p50", field=FIELD)).warnings
    assert re.search(r'They are \d\d% of the events in "on" and 0% in "off"', warning)


@pytest.mark.slow
def test_a_guardrail_is_not_cleared_by_a_value_that_has_gone(tmp_path):
    events = []
    for value, users in (1, 2400), (2, 400):
        for n in range(users):
            user, is_on, at = f"{value}-{n}", n % 2, value * 24 * HOUR + n
            events.append(placed(user, ["off", "on"][is_on], at, value=value * is_on))
            events.append(tracked(user, "call", at + 1, n // 2 % 100))
            events += [tracked(user, "buy", at + 1)] * (n // 2 % 10 < 2 + 4 * is_on)
    guardrail = Metric("call", "p99", better="lower", guardrail=True)
    decision = ask(write(tmp_path, events), ["buy", guardrail]).decision
    assert (decision.action, "call:p99 is untested" in decision.text) == ("unknown", True)


@pytest.mark.slow
def test_intervals_are_as_wide_as_a_bootstrap_by_user_makes_them():
    from tests.benchmarks.measures import widths_over_bootstrap

    assert widths_over_bootstrap(seed=1) == pytest.approx([1, 1, 1], abs=0.2)
