"""The decision, its assumptions and its exit status, on events with chosen counts."""

import json
import math
import re

import pytest

from aioopenfeature import EvaluationContext, TrackingEvent
from aioopenfeature._cli import main
from aioopenfeature.experiments import Decision, Metric
from tests.experiments.events import HOUR, arm, ask, did, left_out, placed, saw, write

CRASH = Metric("crash", better="lower", guardrail=True)


def events_of(name, **counts):
    return [did(f"{v}-{n}", name=name) for v, count in counts.items() for n in range(count)]


@pytest.fixture
def command(tmp_path, capsys):
    def call(events, *options):
        write(tmp_path / "events", events)
        status = main(["report", str(tmp_path / "events"), "--flag=f", "--control=off", *options])
        return status, capsys.readouterr().out

    return call


@pytest.mark.parametrize(
    ("on", "errors", "status", "action"),
    [(500, 10, 0, "wait"), (500, 90, 3, "stop"), (300, 90, 4, "unknown")],
)
def test_the_exit_status_follows_the_decision(command, on, errors, status, action):
    events = arm("off", 500) + arm("on", on) + events_of("error", off=10, on=errors)
    assert command(events, "--guardrail=error")[0] == 0
    found, out = command([], "--guardrail=error", "--exit-code", "--json")
    decision = json.loads(out)["decision"]
    assert (found, decision["action"], decision["winner"]) == (status, action, None)
    assert decision["harmful"] == ["on"] * (status == 3)
    assert "Always-valid" in command([], "--guardrail=error", "--exit-code")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--metric=error", 'Ship "on": error is better'),
        ("--metric=error:higher", 'Ship "on": error is better'),
        ("--metric=error:count:lower", 'Do not ship "on": error:count is worse.'),
        ("--guardrail=error:count", 'Do not ship "on": the guardrail error:count is worse.'),
        ("--guardrail=error:higher", "No decision yet"),
        ("--metric=bid:lower", 'Ship "on": bid:lower is better'),
    ],
)
def test_a_direction_is_given_with_the_name_or_said_to_be_assumed(command, option, expected):
    events = events_of("error", off=20, on=60) + events_of("bid:lower", off=20, on=60)
    _, out = command(arm("off", 500) + arm("on", 500) + events, option)
    assert expected in out
    assert ("assumes that higher is better" in out) == option.endswith(("c=error", "bid:lower"))


def test_a_plan_may_hold_guardrails_and_the_exit_code(command, tmp_path):
    (plan := tmp_path / "plan.toml").write_text('guardrails = ["error"]\nexit_code = true')
    events = arm("off", 500) + arm("on", 500) + events_of("error", off=10, on=90)
    assert command(events, "--plan", str(plan))[0] == 3


def test_advice_names_keywords_in_python_and_options_in_the_command(command, tmp_path):
    events = [*arm("off", 9, 1), did("off-1", at=9e8)]
    _, out = command(events, "--metric=buy", "--html", str(page := tmp_path / "page.html"))
    for text in out, page.read_text():
        assert re.search(r"--until \d{4}-\S+ leaves.*use --sequential\.", text, re.DOTALL)
        assert "`" not in text
    result = ask(tmp_path / "events", "buy")
    assert (re.search("--[a-z]", str(result)), '`until="' in result.warnings[0]) == (None, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("buyers", "expected", "text"),
    [
        ((280, 400), ("ship", "b", ()), 'It is also clearly better than "a".'),
        ((300, 290), ("ship", "a", ()), '"a" leads on buy, but is not clearly the best.'),
        ((200, 100), ("wait", None, ("b",)), 'Do not ship "b": buy is worse. No other variant'),
        ((300, 100), ("ship", "a", ("b",)), 'clearly worse. Do not ship "b": buy is worse.'),
        ((110, 100), ("stop", None, ("a", "b")), "Keep the control"),
    ],
)
def test_several_arms_are_each_judged_and_the_winners_compared(tmp_path, buyers, expected, text):
    write(tmp_path, arm("off", 2000, 200) + arm("a", 2000, buyers[0]) + arm("b", 2000, buyers[1]))
    result = ask(tmp_path, "buy")
    assert result.decision == Decision(*expected, result.decision.text)
    assert text in result.decision.text
    page = result.to_html()
    banner = re.search("<header.*</header>", page, re.DOTALL)[0]
    assert re.findall(r"harmful: (\w+)", banner) == list(expected[2])
    assert len(set(re.findall(r'y="39.0" text-anchor="end">(.*?)<', page))) == 1, "one axis"


def test_the_exact_test_is_the_beta_binomial_mixture(tmp_path):
    from scipy.stats import betabinom, binom

    write(tmp_path, arm("off", 900) + arm("on", 100) + events_of("crash", off=2, on=6))
    result = ask(tmp_path, CRASH, weights={"off": 9, "on": 1})
    expected = binom.pmf(6, 8, 0.1) / betabinom.pmf(6, 8, 0.5, 0.5)
    assert (result.results[0].p_value, result.decision.action) == (pytest.approx(expected), "stop")
    assert "converted" not in result.to_html()


@pytest.mark.parametrize(
    ("users", "guardrail", "off", "on", "status"),
    [
        (100, "error", 2, 50, 3),
        (100, "error:count", 2, 50, 3),
        (100, "error", 1, 100, 3),
        (50, "error", 5, 45, 3),
        (100, "error", 10, 22, 0),
    ],
)
def test_a_collapse_in_a_small_even_split_is_stopped(command, users, guardrail, off, on, status):
    events = arm("off", users) + arm("on", users) + events_of("error", off=off, on=on)
    assert command(events, f"--guardrail={guardrail}", "--exit-code")[0] == status


def test_a_tiny_arm_that_never_succeeds_is_harmful(tmp_path):
    write(tmp_path, arm("off", 500, 490) + arm("on", 5))
    assert ask(tmp_path, "buy", weights={"off": 99, "on": 1}).decision.harmful == ("on",)


@pytest.mark.parametrize("crashes", [0, 4])
def test_a_rare_or_absent_guardrail_gives_its_bound_and_does_not_block(tmp_path, crashes):
    write(tmp_path, arm("off", 1000, 100) + arm("on", 1000, 200) + events_of("crash", off=crashes))
    result = ask(tmp_path, ["buy", CRASH, Metric("crash", "mean", guardrail=True)])
    assert result.decision.action == "ship"
    assert f"so at most {100 * -math.expm1(math.log(0.05) / 1000):.1f}%" in result.decision.text
    assert ('"crash", has never been tracked' in str(result.warnings)) == (not crashes)


def test_a_guardrail_that_only_the_variant_fails_to_report_blocks(tmp_path):
    write(tmp_path, arm("off", 1000, 100) + arm("on", 1000, 200))
    write(tmp_path, [did(f"off-{n}", n, name="latency") for n in range(500)])
    result = ask(tmp_path, ["buy", Metric("latency", "mean", better="lower", guardrail=True)])
    assert (result.decision.action, "is untested" in result.decision.text) == ("unknown", True)


def two_steps(first, second):
    """Each step is the users of "off" and "on", and how many of "on" buy. A tenth of "off" do."""
    events = []
    for step, (off, on, buyers) in enumerate([first, second]):
        weights = {"off": 1, "on": 1 + step}
        for variant, users, count in ("off", off, off // 10), ("on", on, buyers):
            for n in range(users):
                events.append(placed(f"{step}{variant}{n}", variant, step * HOUR, weights))
                events += [did(f"{step}{variant}{n}", at=step * HOUR + 1)] * (n < count)
    return events


def test_a_step_must_be_clear_after_the_correction_for_their_number(tmp_path):
    write(tmp_path, two_steps((1000, 1000, 74), (100, 200, 20)))
    result = ask(tmp_path, "buy")
    assert 0.025 < result.splits[0].results[0].p_value < 0.05
    assert "among 2 steps that could be luck" in result.decision.text
    assert (result.decision.action, ask(tmp_path, "buy", split=1).decision.action) == (
        "wait",
        "stop",
    )


@pytest.mark.parametrize(
    ("first", "second", "action", "is_trusted"),
    [
        ((1000, 600, 10), (500, 1000, 100), "wait", True),
        ((1000, 1000, 20), (500, 500, 50), "stop", False),
        ((1000, 1000, 200), (500, 500, 50), "unknown", False),
    ],
)
def test_a_step_with_a_mismatch_is_left_out_and_harm_in_another_stands(
    tmp_path, first, second, action, is_trusted
):
    result = ask(write(tmp_path, two_steps(first, second)), "buy")
    assert (result.decision.action, result.trusted) == (action, is_trusted)
    assert ("Step 1 has no part in the decision" in result.warnings[0]) == is_trusted


@pytest.mark.slow
@pytest.mark.parametrize("country", ["DE", "US"])
def test_where_applies_before_a_step_is_chosen(tmp_path, country):
    events = []
    for n in range(2000):
        attributes, on = ({"country": "DE"}, 1) if n % 2 else ({"country": "US"}, 3)
        variant = "on" if n // 2 % (on + 1) else "off"
        events.append(placed(f"u{n}", variant, n, {"on": on, "off": 1}, attributes=attributes))
    write(tmp_path, [*events, did("u1", at=9)])
    result = ask(tmp_path, "buy", where={"country": country})
    assert (result.users["on"], result.warnings) == (500 if country == "DE" else 750, ())


def test_users_whom_a_vendors_rule_placed_are_left_out(tmp_path):
    events = [saw(f"u{n}", "01"[n % 2], n, reason="FALLTHROUGH") for n in range(200)]
    events += [saw(f"staff{n}", "1", n, reason="RULE_MATCH") for n in range(5)]
    events += [saw(f"vip{v}", v, 7, reason="TARGETING_MATCH") for v in "01"]
    events += [did(f"u{n}", at=300) for n in range(40)]
    write(tmp_path, [*events, *(did(f"staff{n}", at=300) for n in range(5))])
    assert "`weights`" in ask(tmp_path, "buy", control="0").warnings[0]
    result = ask(tmp_path, "buy", control="0", weights={"0": 1, "1": 1})
    assert (result.trusted, result.results[0].lift) == (True, 0)
    assert left_out(result) == {"users_not_randomised": 7}


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_guests_who_never_meet_the_flag_take_no_verdict_away(tmp_path, format):
    guests = [
        TrackingEvent(name="buy", context=EvaluationContext(key, {"anonymous": True}))
        for key in (f"a-long-cookie-of-a-guest-{n}" for n in range(100))
    ]
    result = ask(write(tmp_path, arm("off", 300, 30) + arm("on", 300, 90) + guests, format), "buy")
    assert (result.decision.action, "have no exposure" in str(result.warnings)) == ("ship", True)


@pytest.mark.slow
@pytest.mark.parametrize("value", [True, 2.0, "a prompt", {"b": 1, "a": ["é"]}])
@pytest.mark.parametrize("later", ["csv", "parquet"])
def test_another_format_is_no_edit_but_another_value_is(tmp_path, value, later):
    def day(number, served):
        variants = enumerate(["off", "on"] * 20, 100 * number)
        return [placed(f"u{n}", v, n, value=served if v == "on" else 0) for n, v in variants]

    write(tmp_path, [*day(0, value), did("u1", at=5)])
    write(tmp_path, day(1, value) + day(2, "edited"), later)
    sizes = [sum(split.users.values()) for split in ask(tmp_path, "buy").splits]
    assert sizes == [81, 39]  # An edit is seen at the first exposure to the new value.


def test_a_value_for_each_user_makes_no_steps(tmp_path):
    events = [placed(f"u{n}", ["off", "on"][n % 2], n, value=f"Hello {n}") for n in range(90)]
    assert len(ask(write(tmp_path, [*events, did("u1", at=99)]), "buy").splits) == 1


def test_a_batch_job_on_a_rule_is_no_pause(tmp_path):
    events = [placed(f"u{n}", ["off", "on"][n % 2], n * HOUR) for n in range(400)]
    events += [saw(f"job{n}", "on", 200.5 * HOUR + n, reason="TARGETING_MATCH") for n in range(300)]
    assert len(ask(write(tmp_path, [*events, did("u1", at=400 * HOUR)]), "buy").splits) == 1


@pytest.mark.parametrize(("keyless", "action"), [(3, "stop"), (30, "unknown")])
def test_a_few_errors_with_no_key_do_not_excuse_a_clean_control(tmp_path, keyless, action):
    write(tmp_path, arm("off", 99) + arm("on", 99) + events_of("crash", on=40))
    write(tmp_path, [did(None, name="crash") for _ in range(keyless)])
    assert ask(tmp_path, CRASH).decision.action == action


def test_one_exposure_with_a_wrong_date_makes_no_step(tmp_path):
    stray = placed("stray", "on", 9e8, {"off": 1, "on": 1})
    result = ask(write(tmp_path, [*two_steps((100, 100, 10), (100, 200, 20)), stray]), "buy")
    assert (len(result.splits), result.users) == (2, {"off": 100, "on": 200})


def test_a_split_with_no_weights_from_nobody_to_everybody_is_two_steps(tmp_path):
    """GO Feature Flag's format says SPLIT at 0% and at 100%, and gives neither any weights."""
    events = [placed(f"u{n}", ["off", "on"][n % 2], n) for n in range(100)]
    events += [saw(f"v{n}", ["off", "on"][n // 50], 200 + n, reason="SPLIT") for n in range(100)]
    result = ask(write(tmp_path, [*events, did("u1", at=9)]), "buy")
    assert [split.users for split in result.splits[1:]] == [{"off": 50}, {"on": 50}]
    assert result.splits[0].analysed
