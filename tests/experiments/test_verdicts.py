"""Data and plans on which "Ship" would be wrong, beside those like them on which it is right."""

import random

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.events import HOUR, alias, arm, ask, did, left_out, placed, saw, write
from tests.experiments.shop import Shop, split
from tests.experiments.test_setups import assert_finds

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def by_plan(pro, free):
    return {"if": [{"var": "pro"}, split(pro), split(free)]}


@pytest.mark.parametrize("days", [10, 0.001])
def test_two_rules_that_split_at_the_same_time(shop, days):
    async def visit(n):
        pro = n % 3 == 2
        on = await shop.is_on(f"u{n}", n * days / 3000, pro=pro)
        await shop.maybe(0.3 * ((2 if pro else 0.5) if on else 1), f"u{n}", days)

    shop.run(visit, range(3000), by_plan(80, 50))
    both = ask(shop.folder, "buy")
    assert both.decision.text.startswith('Do not ship "on": buy is worse in step 1.')
    assert "Steps 1 and 2 ran at the same time" in both.warnings[0]
    free, pro = (ask(shop.folder, "buy", split=number) for number in (1, 2))
    assert_finds(free, -0.5)
    assert_finds(pro, 1)
    assert "nothing is clearly worse. This holds only for step 2." in str(pro)


@pytest.mark.parametrize(
    ("is_new", "steps"),
    [
        pytest.param(lambda n: n > 1100 or (n > 1000 and n % 2), 2, id="a slow deploy"),
        pytest.param(lambda n: 1000 < n < 2000, 3, id="a ramp that went back"),
        pytest.param(lambda n: n // 750 % 2, 4, id="and forward again"),
        pytest.param(lambda n: n > 1000 and n % 150, 2, id="stragglers"),
    ],
)
def test_splits_that_take_turns_keep_their_verdict(shop, is_new, steps):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 1000, pro=bool(is_new(n)))
        await shop.maybe(0.6 if on else 0.3, f"u{n}", 3)

    result = ask(shop.run(visit, range(3000), by_plan(50, 10)), "buy")
    assert [split.analysed for split in result.splits] == [False] * (steps - 1) + [True]
    assert result.warnings == ()
    assert 'Ship "on": buy is better, and nothing is clearly worse.\n' in str(result)


def test_a_guardrail_that_has_no_direction_is_not_approved(shop):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 400)
        await shop.maybe(0.5 if on else 0.3, f"u{n}", 7)
        await shop.maybe(0.2 if on else 0.02, f"u{n}", 7, name="refund")
        await shop.maybe(0.2, f"u{n}", 7, name="call")

    def guarded(event, **options):
        return ask(shop.folder, ["buy", Metric(event, guardrail=True, label="g", **options)])

    shop.run(visit, range(1000))
    risen = guarded("refund")
    assert 'No decision yet: the guardrail g is higher with "on". Say which way' in str(risen)
    assert risen.verdicts["g"].endswith('higher than "off".')
    assert "no direction given" in risen.to_html()
    assert 'Ship "on"' in str(guarded("refund", better="higher"))
    assert 'Ship "on"' in str(guarded("call"))
    silent = guarded("refund", better="lower", where={"typo": 1})
    assert (silent.decision.action, "check that some have" in silent.warnings[0]) == ("ship", True)
    assert Metric("refund").better == "higher"


@pytest.mark.parametrize(
    ("lost", "lift", "is_trusted"), [(0.25, 0, False), (0.06, 1, True), (0.01, 1, True)]
)
def test_events_that_one_arm_tracks_with_no_key(shop, lost, lift, is_trusted):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 400)
        key = None if not on and shop.rng.random() < lost else f"u{n}"
        await shop.maybe(0.4 * (1 + lift * on), key, 8)

    result = ask(shop.run(visit, range(3000)), "buy")
    assert (result.results[0].p_value < 0.05, result.trusted) == (True, is_trusted)
    seen = f'{result.excluded["events_without_exposure"]} events "buy" with no targeting key'
    assert [seen in warning for warning in result.warnings] == [True] * (lost > 0.01)


@pytest.mark.parametrize("name", ["buy", "view"])
def test_a_date_in_the_future_closes_no_window(shop, name):
    async def visit(n):
        await shop.is_on(f"u{n}", n / 50)
        await shop.maybe(0.3, f"u{n}", n / 50 + 0.01)

    options = {"window": "7d", "complete_windows": True}
    before = ask(shop.run(visit, range(500)), "buy", **options)
    after = ask(shop.run(lambda n: shop.track("u1", 99_999, name=name), [1]), "buy", **options)
    assert after.excluded["users_with_open_window"] > 300
    assert (after.users, after._dates, before.warnings) == (before.users, before._dates, ())
    assert ('1 event "buy" dated in the future' in str(after)) == (name == "buy")


def test_an_id_that_different_people_use_counts_once_with_a_warning(tmp_path):
    retried = [alias("cookie", "off-0"), did("cookie", id="a"), did("off-0", at=2, id="a")]
    write(tmp_path, [*arm("off", 4), *arm("on", 4), *retried])
    assert ask(tmp_path, "buy").warnings == ()
    result = ask(write(tmp_path, [did(f"on-{n}", at=n + 1, id="b") for n in (0, 1, 2, 2)]), "buy")
    assert (left_out(result), result.results[0].mean) == ({"duplicate_events": 4}, 0.25)
    (warning,) = result.warnings
    assert "share 1 id" in warning
    assert "leaves out 2 events" in warning


def test_a_later_split_is_listed_whole_when_an_earlier_one_is_analysed(tmp_path):
    later = [placed(user, "on", 9 + n, {"on": 9, "off": 1}) for n, user in enumerate("abc")]
    write(tmp_path, [placed("a", "off"), placed("b", "on"), *later, did("a")])
    result = ask(tmp_path, "buy", split=1)
    assert "Events count until" in str(result)
    assert result.splits[1].users == {"on": 3}


def test_a_progressive_rollout_is_named(tmp_path):
    rng = random.Random(1)
    variants = ("on" if rng.random() < n / 1500 else "off" for n in range(1000))
    events = [saw(f"u{n}", v, n * HOUR / 10, reason="SPLIT") for n, v in enumerate(variants)]
    result = ask(write(tmp_path, [*events, did("u1", at=100 * HOUR)]), "buy")
    assert (result.trusted, result.srm_p_value) == (True, None)
    assert ["progressive rollout" in warning for warning in result.warnings] == [True]


def vendors_ramp(reason, shares, on=0.03):
    """A day of new users at each share, with no weights. Errors grow each day in both arms."""
    rng, events = random.Random(1), []
    for day, share in enumerate(shares):
        for n in range(1500):
            user, at, is_on = f"{day}-{n}", (day + n / 1500) * 24 * HOUR, rng.random() < share
            events.append(saw(user, "on" if is_on else "off", at, reason=reason))
            if rng.random() < (on if is_on else 0.03) * (1 + 2 * day):
                events.append(did(user, at=at + 1, name="error"))
    return events


@pytest.mark.parametrize(
    ("shares", "on", "action"),
    [
        ([0.05, 0.2, 0.7], 0.03, "wait"),
        ([0.05, 0.2, 0.7], 0.09, "stop"),
        ([0.1], 0.3, "stop"),
        ([0.1, 1], 0.3, "stop"),
        pytest.param([0, 0, 1], 0.03, "unknown", id="only switched on"),
    ],
)
def test_launchdarklys_percentage_rollout_can_be_watched(tmp_path, shares, on, action):
    staff = [saw(f"staff{n}", "on", n * 600, reason="RULE_MATCH") for n in range(100)]
    write(tmp_path, vendors_ramp("FALLTHROUGH", shares, on) + staff)
    result = ask(tmp_path, "error:lower", sequential=True)
    assert (result.decision.action, result.excluded["users_not_randomised"]) == (action, 100)


def test_a_share_that_moves_against_the_given_weights_is_a_fault(tmp_path):
    write(tmp_path, vendors_ramp("SPLIT", [0.5, 0.3]))
    result = ask(tmp_path, "error:lower", weights={"on": 1, "off": 1})
    assert (result.trusted, result.sample_ratio_mismatch) == (False, True)
    assert "If the share was meant to move, leave out `weights`" in " ".join(result.warnings)
    assert ask(tmp_path, "error:lower").decision.action == "wait"


def test_a_step_with_nobody_left_in_it_can_be_watched(tmp_path):
    events = [placed(f"u{n}", ["off", "on"][n % 2], n) for n in range(200)]
    events += [
        placed(f"u{n}", ["off", "on"][n % 2], HOUR + n, {"on": 9, "off": 8}) for n in range(99)
    ]
    write(tmp_path, [*events, did("u1", at=9)])
    result = ask(tmp_path, ["buy", "buy:p50"], sequential=True, new_users_only=True, detect=0.1)
    assert (result.users, result.decision.action) == ({"off": 0, "on": 0}, "wait")
    assert "too little data" in result.to_html()


def canary(control_buyers, buyers):
    events = []
    for variant, users, count in ("off", 3990, control_buyers), ("on", 210, buyers):
        weights = {"on": 5, "off": 95}
        events += [placed(f"{variant}{n}", variant, weights=weights) for n in range(users)]
        events += [did(f"{variant}{n}") for n in range(count)]
    return events


def test_one_purchase_does_not_hide_a_canarys_collapse(tmp_path):
    result = ask(write(tmp_path, canary(420, 1)), "buy", sequential=True)
    assert (result.decision.action, result.trusted) == ("stop", True)


def test_a_guardrail_that_only_looks_better_takes_no_verdict_away(tmp_path):
    write(tmp_path, canary(420, 14))
    result = ask(tmp_path, Metric("buy", better="lower", guardrail=True))
    assert (result.decision.action, result.trusted) == ("wait", True)
    assert result.warnings[0].endswith("Wait for more users, or use an even split.")
    assert not ask(tmp_path, "buy:lower").trusted


def test_the_page_gives_the_size_of_each_arm_and_a_huge_lift_in_full(tmp_path):
    write(tmp_path, arm("off", 100, 30, value=1) + arm("on", 110, 60, value=200))
    result = ask(tmp_path, ["buy", "buy:sum"], cuped="14d")
    page = result.to_html()
    assert "30 of 100 \N{RIGHTWARDS ARROW} 60 of 110 users with the event" in page
    assert ">+60,000%<" in page
    assert "has no CUPED" in page
    assert "are adjusted" not in page
