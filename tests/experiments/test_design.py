"""Splits, aliases and event ids: what the report makes of the exposures that it is given."""

from itertools import pairwise

import pytest

from tests.experiments.events import alias, arm, ask, did, left_out, placed, saw, write


@pytest.fixture
def check(tmp_path):
    return lambda *events, **options: ask(write(tmp_path, events), "buy:sum", **options)


def test_chains_are_followed_and_the_first_exposure_gives_the_arm(check):
    chain = [alias(*pair) for pair in pairwise("zyxwvutsa")]
    result = check(placed("z", "on"), placed("a", "off"), placed("b", "off"), *chain, did("v", 5))
    assert (result.users, result.results[0].mean) == ({"off": 1, "on": 1}, 5)
    assert "changed at login for 1 user" in result.warnings[0]


def test_a_shared_device_and_a_cycle_merge_nobody(check):
    links = [alias("tv", "a"), alias("tv", "b"), alias("c", "d"), alias("d", "c"), alias("a", "a")]
    result = check(*(placed(key, "off") for key in ["tv", *"abcd"]), *links, did("a"))
    assert result.users["off"] == 5
    assert "1 key claimed by several people" in str(result)
    assert "2 keys in a cycle" in str(result)


def test_weights_in_another_scale_are_the_same_split(check):
    events = placed("a", "off"), placed("b", "on", weights={"off": 50.0, "on": 50, "gone": 0})
    assert [split.users for split in check(*events, did("a")).splits] == [{"off": 1, "on": 1}]


def test_a_rollout_is_not_analysed_and_ends_the_outcomes(check):
    rollout = [placed(user, "on", 100, {"on": 100, "off": 0}) for user in "abc"]
    result = check(placed("a", "off"), placed("b", "on"), *rollout, did("a", 1), did("a", 20, 101))
    assert [split.analysed for split in result.splits] == [True, False]
    assert (result.users, result.results[0].control_mean) == ({"off": 1, "on": 1}, 1)
    assert "Events count until 2026-03-01T00:01:40" in result.warnings[0]


def test_rules_alone_give_no_verdict_until_weights_vouch_for_them(check, tmp_path):
    ruled = [saw(variant, variant, reason="TARGETING_MATCH") for variant in ("off", "on")]
    result = check(*ruled, saw("x", "off", reason="DEFAULT"), did("on"))
    assert (result.trusted, left_out(result)) == (False, {"users_not_randomised": 1})
    assert ask(tmp_path, weights={"off": 1, "on": 1}).trusted


@pytest.mark.slow
@pytest.mark.parametrize("id", ["order 7 ", "-7", "=A1", "'7", "1.5E+10", 'é;"\n'])
def test_one_id_counts_once_in_any_mix_of_formats(tmp_path, id):
    write(tmp_path, [*arm("off", 2), saw("z", "on"), did("off-0", 10, at=5, id=id)], "csv")
    write(tmp_path, [did("off-0", 99, at=9, id=id), did("off-0", 1, id=f"{id} ")])
    result = ask(write(tmp_path, [did("off-1", 99, at=7, id=id)], "parquet"), "buy:sum")
    assert left_out(result) == {"duplicate_events": 2}
    assert result.results[0].control_mean == 5.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": ["town"]}, "segment 'town' has over 50 values"),
        ({"segments": ["plan"]}, "no exposure has the attribute 'plan'.*exposure_attributes"),
        ({"where": {"town": "Ys"}}, "no user has 'town=Ys'; in the data 'town' has"),
        ({"split": 2}, "no split 2; the last is 1"),
        ({"version": 2}, "no exposure has version '2'"),
        ({"enrol_until": "2020-01-01"}, "before enrol_until"),
        ({"cuped": "14"}, "cuped needs a number and a unit"),
    ],
)
def test_a_mistake_is_named(check, options, message):
    events = [placed(f"u{n}", "off", attributes={"town": n}) for n in range(51)]
    with pytest.raises(ValueError, match=message):
        check(*events, did("u1"), **options)


def test_a_user_in_several_units_keeps_the_first(check):
    result = check(
        *(placed("moves", "on", 0, unit="z"), placed("moves", "off", 5, unit="a")),
        *(placed("stays", "off", 0, unit="b"), placed("stays", "off", 5, unit="c")),
        *(placed("at once", "on", 0, unit="z"), placed("at once", "off", 0, unit="a")),
        *(placed("rehashed", "on", 0, unit="d"), placed("rehashed", "off", 5, unit="d")),
        did("moves", 7, 9),
    )
    assert (result.users, result.results[0].mean) == ({"off": 1, "on": 1}, 7)
    assert left_out(result) == {"users_in_several_variants": 2}
    assert "The arm changed with the unit for 1 user" in str(result)


def test_members_with_two_devices_do_not_bias_an_uneven_split(check):
    events, weights = [], {"on": 9, "off": 1}
    for n in range(1000):
        devices = {f"phone{n}": n % 10, f"laptop{n}": n // 10 % 10} if n < 100 else {n: n % 10}
        for at, (cookie, bucket) in enumerate(devices.items()):
            for key in f"cookie-{cookie}", f"member{n}":
                events.append(placed(key, "on" if bucket else "off", at, weights, str(cookie)))
            events.append(alias(f"cookie-{cookie}", f"member{n}", at))
        events.append(did(f"member{n}", 100 if n < 100 else 1, 5))
    result = check(*events)
    assert (result.users, result.results[0].lift) == ({"off": 100, "on": 900}, pytest.approx(0))


@pytest.mark.parametrize(("on", "is_trusted"), [(5, True), (9, False)])
def test_a_few_users_in_several_variants_spoil_a_small_arm(check, on, is_trusted):
    weights = {"on": on, "off": 10 - on}
    events = [placed(f"u{n}", "on" if n % 10 < on else "off", 0, weights) for n in range(200)]
    events += [placed(f"m{n}", variant, 0, weights) for n in range(6) for variant in weights]
    assert check(*events, did("u0", 1), did("u9", 2)).trusted is is_trusted


@pytest.mark.parametrize(("usual", "is_trusted"), [(10, False), (100, True)])
def test_a_small_arm_that_missed_the_large_orders_gets_no_verdict(check, usual, is_trusted):
    weights = {"on": 9, "off": 1}
    events = [placed(f"u{n}", "on" if n % 10 else "off", 0, weights) for n in range(1000)]
    events += [did(f"u{n}", usual if n % 10 else 10) for n in range(200)]
    result = check(*events, *(did(f"u{n}", 500) for n in range(201, 210)))
    assert result.results[0].p_value < 0.05
    assert result.trusted is is_trusted
    assert ("may just have missed the rare large values" in str(result.warnings)) is not is_trusted
