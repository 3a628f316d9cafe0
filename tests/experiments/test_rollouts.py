"""Ramps, pauses, rollbacks and edits through the real SDK, and the advice that they get."""

import re

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.rollout import DAY, ERRORS, Rollout, Stage

pytestmark = pytest.mark.slow
BAD = 0.3


def shares(result):
    return [split.weights and split.weights.get("on", 0) for split in result.splits]


def gist(result):
    return result.decision.action, result.decision.winner, result.decision.harmful


def advised(result, name):
    """The value that the gravest warning gives for a keyword."""
    return re.search(f'`{name}="(.*?)"`', result.warnings[0])[1]


STOP, WAIT, SHIP = ("stop", None, ("on",)), ("wait", None, ()), ("ship", "on", ())


@pytest.mark.parametrize("returning", [0, 0.8], ids=["new users", "returning users"])
@pytest.mark.parametrize(
    ("stages", "expected", "harm"),
    [
        ([Stage(5), Stage(20), Stage(50), Stage(100)], [5, 20, 50, 100], None),
        ([Stage(50), Stage(0), Stage(50, BAD)], [50, 0, 50], 3),
        ([Stage(50), Stage(None), Stage(50, BAD)], [50, 50], 2),
        ([Stage(10), Stage(50, BAD), Stage(10, visits=100)], [10, 50, 10], 2),
        ([Stage(10, BAD), Stage(0), Stage(100)], [10, 0, 100], 1),
        ([Stage(50), Stage(50, BAD, value="newer")], [50, 50], 2),
    ],
    ids=["up", "paused", "disabled", "down", "rolled back", "edited"],
)
def test_each_step_is_found_and_harm_is_named(tmp_path, stages, expected, harm, returning):
    result = Rollout(stages, returning=returning).run(tmp_path).ask(sequential=True)
    assert shares(result) == expected
    assert gist(result) == (STOP if harm else WAIT)
    if harm:
        assert f"the guardrail error is worse in step {harm}." in result.decision.text
        assert result.splits[harm - 1].results[0].mean > 0.8 * BAD
    latest = next(split for split in result.splits if split.analysed)
    assert (latest.results, latest.users) == (result.results, result.users)


def test_a_disabled_flag_ends_the_step_and_its_events(tmp_path):
    rollout = Rollout([Stage(50, BAD), Stage(None), Stage(None)], returning=0.8).run(tmp_path)
    result = rollout.ask()
    assert result.results == rollout.ask(until="2026-03-02").results
    assert (gist(result), "Events count until 2026-03-02" in result.warnings[0]) == (STOP, True)


def test_a_pause_is_seen_beside_a_rule_for_staff(tmp_path):
    def staff_and(percent, on=0.02):
        rest = {"fractional": [["on", percent], ["off", 100 - percent]]}
        return Stage(percent, on, targeting={"if": [{"var": "staff"}, "on", rest]})

    result = Rollout([staff_and(50), staff_and(0), staff_and(50, BAD)]).run(tmp_path).ask()
    assert (shares(result), gist(result)) == ([50, 0, 50], STOP)
    assert [sum(split.users.values()) for split in result.splits] == [1960] * 3
    assert result.excluded["users_not_randomised"] == 120
    assert result.excluded["users_in_other_splits"] == 2 * 1960


@pytest.mark.parametrize(("visits", "expected"), [(4000, WAIT), (60, STOP)])
def test_harm_stands_until_a_later_step_has_the_data_to_show_it_gone(tmp_path, visits, expected):
    stages = [Stage(20, 0.1), Stage(50, value="mended", visits=visits)]
    result = Rollout(stages, returning=0.5).run(tmp_path).ask(sequential=True)
    assert gist(result) == expected
    assert ("step 2 shows that this has gone" in result.decision.text) == (expected == WAIT)


def test_harm_has_gone_when_neither_arm_fails_any_more(tmp_path):
    result = Rollout([Stage(10, BAD, 0), Stage(50, 0, 0)]).run(tmp_path).ask()
    assert (gist(result), "has gone" in result.decision.text) == (WAIT, True)


class Subscribers(Rollout):
    """2,500 users who keep coming back. Those who would subscribe do so once, sooner with "on"."""

    def __init__(self, stages):
        super().__init__(stages, visits=7500)
        self.undecided = set(self.rng.sample(range(2500), 1500))
        self.visits = 0

    def visitor(self):
        self.visits += 1
        return self.visits % 2500

    async def act(self, stage, number, is_on, track):
        await super().act(stage, number, is_on, track)
        if number in self.undecided and self.rng.random() < (0.7 if is_on else 0.2):
            self.undecided.remove(number)
            await track("subscribe")


def test_carry_over_is_not_called_harm_and_the_advice_finds_the_gain(tmp_path):
    rollout = Subscribers([Stage(40), Stage(50)]).run(tmp_path)
    result = rollout.ask(["subscribe"])
    assert result.results[0].lift_ci[1] < 0
    assert (gist(result), result.trusted) == (("unknown", None, ()), False)
    assert "Nobody had met it before step 1" in result.decision.text
    assert "worse" not in re.search("Step 2:.*\n.*", str(result))[0]
    assert gist(rollout.ask(["subscribe"], until=advised(result, "until"))) == SHIP
    assert gist(rollout.ask(["subscribe"], new_users_only=True)) == SHIP


def test_a_guardrails_harm_counts_although_a_goals_steps_disagree(tmp_path):
    result = (
        Subscribers([Stage(40), Stage(50, BAD)])
        .run(tmp_path)
        .ask(["subscribe", ERRORS], sequential=True)
    )
    assert (gist(result), result.trusted) == (STOP, False)
    assert 'Do not ship "on": the guardrail error is worse in step 2.' in result.decision.text
    assert result.decision.text in str(result)


class Trials(Rollout):
    """As many subscribe in both arms, at once with "on" and half a day later with "off"."""

    async def act(self, stage, number, is_on, track):
        is_new = number == self._users - 1
        if is_new and stage.percent == 50 and self.rng.random() < 0.4:
            await track("subscribe", 0 if is_on else DAY / 2)


def test_a_cut_that_decides_gives_no_verdict_and_the_advice_finds_no_effect(tmp_path):
    rollout = Trials([Stage(50), Stage(100)], visits=4000, returning=0.3).run(tmp_path)
    result = rollout.ask(["subscribe"])
    assert (gist(result), result.results[0].lift_ci[0] > 0) == (("unknown", None, ()), True)
    mended = rollout.ask(["subscribe"], enrol_until=advised(result, "enrol_until"))
    assert (gist(mended), "`until`" in str(mended)) == (WAIT, False)
    assert gist(rollout.ask(["subscribe"], window="13h", complete_windows=True)) == WAIT


def test_a_gain_survives_later_events_that_are_alike_in_both_arms(tmp_path):
    stages = [Stage(50, 0.16, 0.1), *[Stage(100, 0.9)] * 2]
    result = Rollout(stages, visits=3000, returning=0.8).run(tmp_path).ask(["error:count"])
    assert gist(result) == SHIP


def test_a_gain_does_not_speak_for_a_value_that_came_later(tmp_path):
    stages = [Stage(50, 0.4, 0.2), Stage(50, 0.2, 0.2, value="newer", visits=150)]
    result = Rollout(stages).run(tmp_path).ask(["error"])
    assert (gist(result), 'a new value for "on"' in str(result)) == (WAIT, True)


def test_a_gain_does_not_speak_against_a_control_that_came_later(tmp_path):
    stages = [Stage(50, 0.4, 0.2), Stage(50, 0.4, 0.4, control="better")]
    assert gist(Rollout(stages, returning=0.5).run(tmp_path).ask(["error"])) == WAIT


def test_harm_is_back_when_its_value_is(tmp_path):
    stages = [Stage(50, BAD), Stage(50, value="mended"), Stage(50, BAD, visits=30)]
    result = Rollout(stages).run(tmp_path).ask(sequential=True)
    assert (shares(result), gist(result)) == ([50, 50, 50], STOP)


def test_after_a_bad_edit_the_advice_finds_the_harm(tmp_path):
    stages = [Stage(50, 0.4, 0.2), Stage(50, 0.05, 0.2, value="broken")]
    rollout = Rollout(stages, returning=0.5).run(tmp_path)
    text = rollout.ask(["error:higher"]).decision.text
    assert re.findall(r"`(\w+)", text) == ["new_users_only"]
    assert "step 1 does not speak for the new one" in text
    assert gist(rollout.ask(["error:higher"], new_users_only=True)) == STOP


def test_twenty_users_who_all_fail_stop_a_canary(tmp_path):
    result = Rollout([Stage(1, 1.0)]).run(tmp_path).ask(sequential=True)
    assert (result.users["on"] < 30, gist(result)) == (True, STOP)


def test_a_few_failing_organisations_stop_a_canary(tmp_path):
    rollout = Rollout([Stage(5, 1.0)], visits=4000, org_size=50, seed=2).run(tmp_path)
    result = rollout.ask(sequential=True)
    assert (result.users["on"] <= 5 * 50, gist(result)) == (True, STOP)


class Drifting(Rollout):
    """Errors grow tenfold during the day, in both arms."""

    visits = 0

    async def act(self, stage, number, is_on, track):
        self.visits += 1
        if self.rng.random() < (stage.on if is_on else stage.off) * (0.2 + self.visits / 4000):
            await track("error")


@pytest.mark.parametrize(("on", "expected"), [(0.1, WAIT), (0.15, STOP)])
def test_a_progressive_rollout_is_not_fooled_by_a_trend(tmp_path, on, expected):
    rollout = Drifting([Stage((0, 100), on, 0.1)], visits=8000).run(tmp_path)
    result = rollout.ask()
    low, high = result.results[0].lift_ci
    assert (gist(result), low < on / 0.1 - 1 < high) == (expected, True)
    failures = {row["userKey"] for row in rollout.rows if row["kind"] == "tracking"}
    rates = [
        sum(row["userKey"] in failures for row in rollout.rows if row.get("variation") == variant)
        / result.users[variant]
        for variant in ("off", "on")
    ]
    assert rates[1] / rates[0] - 1 > high, "pooled, the arms would differ by far more"


def test_users_whom_a_progressive_rollout_moves_keep_their_first_arm(tmp_path):
    rollout = Rollout([Stage((5, 60), BAD)], visits=6000, returning=0.6).run(tmp_path)
    result = rollout.ask([ERRORS, Metric("error", "count", better="lower")])
    assert gist(result) == STOP
    assert "pulls the result towards zero" in result.warnings[0]
    assert result.excluded["users_in_several_variants"] == 0
