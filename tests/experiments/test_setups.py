"""Ordinary set-ups that fool a naive report. Each gives the truth, or no verdict and the cause."""

import json
import re

import pytest

from aioopenfeature import EvaluationContext
from tests.experiments.events import ask, left_out
from tests.experiments.shop import Shop, split

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def assert_finds(result, lift):
    """The report is trusted, holds the true lift, and names a difference only if there is one."""
    (row,) = result.results
    assert result.trusted, result.warnings
    assert row.lift_ci[0] < lift < row.lift_ci[1]
    assert result.verdicts[row.metric].startswith("No clear difference") == (lift == 0)


def assert_withheld(result, pattern):
    assert not result.trusted
    assert all(verdict.startswith("No verdict") for verdict in result.verdicts.values())
    assert re.search(pattern, " ".join(result.warnings))


def as_released(folder):
    """Take out what 0.1.0 did not write."""
    path = folder / "events.jsonl"
    rows = (json.loads(line) | {"assignment": None} for line in path.read_text().splitlines())
    path.write_text("\n".join(map(json.dumps, rows)))
    return folder


def test_staff_forced_on(shop):
    async def visit(n):
        await shop.is_on(f"u{n}", n / 400, staff=n % 100 == 0)
        await shop.maybe(1 if n % 100 == 0 else 0.2, f"u{n}", 8, 50 if n % 100 else 400)

    result = ask(shop.run(visit, range(3000), {"if": [{"var": "staff"}, "on", split()]}), "buy:sum")
    assert_finds(result, 0)
    assert (left_out(result), result.warnings) == ({"users_not_randomised": 30}, ())
    before = ask(as_released(shop.folder), "buy:sum")
    assert (sum(before.users.values()), before.results[0].lift > 0.4) == (3000, True)
    assert "cannot tell" in str(before)


def test_one_country_is_split(shop):
    async def visit(n):
        await shop.is_on(f"u{n}", n / 400, country="US" if n % 3 else "DE")
        await shop.maybe(0.1 if n % 3 else 0.3, f"u{n}", 8)

    rule = {"if": [{"==": [{"var": "country"}, "DE"]}, split(), "off"]}
    result = ask(shop.run(visit, range(3000), rule), "buy")
    assert_finds(result, 0)
    assert (left_out(result), result.warnings) == ({"users_not_randomised": 2000}, ())


def test_a_ramp(shop):
    async def visit(n):
        await shop.is_on(f"u{n}", n * 7 / 2000)
        await shop.maybe(0.1 if n < 2000 else 0.3, f"u{n}", n * 7 / 2000 + 0.001)

    shop.run(visit, range(2000), split(10))
    result = ask(shop.run(visit, range(2000, 4000), split(50)), "buy")
    assert_finds(result, 0)
    assert [(s.weights, str(s.first.date()), sum(s.users.values())) for s in result.splits] == [
        ({"off": 90, "on": 10}, "2026-03-01", 2000),
        ({"off": 50, "on": 50}, "2026-03-08", 2000),
    ]
    first = ask(shop.folder, "buy", split=1)
    assert_finds(first, 0)
    assert first.users == result.splits[0].users

    pooled = ask(as_released(shop.folder), "buy", weights={"off": 70, "on": 30})
    assert_withheld(pooled, 'moves over time.*`since="2026-03-08"`')
    assert_finds(ask(shop.folder, "buy", since="2026-03-08", new_users_only=True), 0)


def test_a_split_by_organisation(shop):
    flags = [f"f{n}" for n in range(8)]
    appetite = [shop.rng.choice([0.05, 0.8]) for _ in range(200)]

    async def visit(n):
        for flag in flags:
            await shop.is_on(f"u{n}", n // 8 / 30, flag, org=f"org{n // 8}")
        await shop.maybe(appetite[n // 8], f"u{n}", 8)

    by_flag_and_org = {"cat": [{"var": "$flagd.flagKey"}, {"var": "org"}]}
    rule = {"fractional": [by_flag_and_org, ["on", 50], ["off", 50]]}
    shop.run(visit, range(1600), rule, flags=flags)
    results = [ask(shop.folder, "buy", flag=flag) for flag in flags]
    assert all(result.trusted and not result.warnings for result in results)
    assert sum(result.results[0].p_value < 0.05 for result in results) <= 2
    by_user = ask(as_released(shop.folder), "buy", flag="f0").results[0]
    assert results[0].results[0].detectable_lift > 2 * by_user.detectable_lift


def test_a_new_key_at_login(shop):
    changed = set()

    async def visit(n):
        key, on = f"visitor-{n}", await shop.is_on(f"visitor-{n}", n / 150)
        if n % 4 == 0:
            await shop.client.alias(key, EvaluationContext(key := f"account-{n}"))
            if await shop.is_on(key, n / 150 + 0.1) != on:
                changed.add(n)
        await shop.maybe(0.5 if on else 0.2, key, 7)

    result = ask(shop.run(visit, range(900)), "buy")
    assert_finds(result, 1.5)
    assert (sum(result.users.values()), left_out(result)) == (900, {})
    assert f"changed at login for {len(changed)} users" in result.warnings[0]


def test_an_earlier_login_with_no_aliases(shop):
    async def visit(n):
        on = await shop.is_on(f"visitor-{n}", n / 400)
        key = f"account-{n}" if shop.rng.random() < (0.4 if on else 0.1) else f"visitor-{n}"
        await shop.maybe(0.3, key, n / 400 + 0.1)

    assert_withheld(ask(shop.run(visit, range(3000)), "buy"), "have no exposure.*alias")


def test_a_flag_that_only_some_users_reach_keeps_its_verdict(shop):
    async def visit(n):
        on = n % 2 and await shop.is_on(f"u{n}", n / 400)
        await shop.maybe(0.4 if on else 0.2, f"u{n}", n / 400 + 0.1)

    result = ask(shop.run(visit, range(3000)), "buy")
    assert_finds(result, 1)
    assert "have no exposure" in result.warnings[0]


@pytest.mark.parametrize(("start", "cause"), [(40, "gap of 33 days"), (7, "lifts differ")])
def test_a_flag_used_again(shop, start, cause):
    async def visit(n):
        day = n % 3000 * 7 / 3000 + start * (n >= 3000)
        on = await shop.is_on(f"u{n}", day)
        await shop.maybe(0.4 * ((1.5 if n < 3000 else 0.76) if on else 1), f"u{n}", day + 0.001)

    shop.run(visit, range(3000), version=1)
    assert_withheld(
        ask(shop.run(visit, range(3000, 6000), version=2), "buy"), f"{cause}.*`version`"
    )
    assert_finds(ask(shop.folder, "buy", version=2), -0.24)


def test_since_after_first_exposures(shop):
    async def first_visit(n):
        on = await shop.is_on(f"u{n}", n / 400)
        await shop.maybe(0.3, f"u{n}", n / 400 + (0.01 if on else 6))

    async def second_visit(n):
        await shop.is_on(f"u{n}", 5 + n / 4000)

    shop.run(first_visit, range(4000))
    shop.run(second_visit, range(2000))
    result = ask(shop.folder, "buy", since="2026-03-06")
    assert_withheld(result, "2,000 users .* exposed earlier.*`new_users_only=True`")
    mended = ask(shop.folder, "buy", since="2026-03-06", new_users_only=True)
    assert_finds(mended, 0)
    assert left_out(mended) == {"users_exposed_earlier": 2000}


@pytest.mark.parametrize("until", [None, "2026-03-15"])
def test_tracking_that_ends_before_the_exposures(shop, until):
    async def visit(n):
        day = n * 14 / 4000
        bought = day + (0.1 if await shop.is_on(f"u{n}", day) else 2.9)
        await shop.maybe(0.3 * (bought < 10), f"u{n}", bought)

    result = ask(
        shop.run(visit, range(4000)), "buy", window="3d", complete_windows=True, until=until
    )
    assert_finds(result, 0)
    assert "to 2026-03-10, and the exposures 2026-03-01 to 2026-03-14" in result.warnings[0]


def test_a_trial_that_outlasts_enrolment(shop):
    async def visit(n):
        await shop.is_on(f"u{n}", n / 400)
        await shop.maybe(0.2, f"u{n}", n / 400 + 7)

    cut = ask(shop.run(visit, range(3000)), "buy", until="2026-03-08")
    assert cut.verdicts["buy"].startswith("Too little data")
    assert "`enrol_until`" in cut.warnings[0]
    result = ask(shop.folder, "buy", enrol_until="2026-03-08")
    assert_finds(result, 0)
    assert result.results[0].control_mean == pytest.approx(0.2, abs=0.03)
    assert (left_out(result), result.warnings) == ({"users_after_enrolment": 200}, ())


def test_a_segment(shop):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 1000, country="US" if n % 3 else "DE")
        await shop.maybe(0.2 if on and not n % 3 else 0.1, f"u{n}", 7)

    shop.run(visit, range(6000), attributes=["country"])
    german = ask(shop.folder, "buy", where={"country": "DE"})
    assert_finds(german, 1)
    assert german.results[0].control_mean == pytest.approx(0.1, abs=0.02)
    whole = ask(shop.folder, "buy", segments=["country"])
    de, us = (whole.segments["country"][country] for country in ("DE", "US"))
    assert (de.users, de.results[0].lift_ci) == (
        german.users,
        pytest.approx(german.results[0].lift_ci),
    )
    assert de.results[0].adjusted_p_value == pytest.approx(2 * de.results[0].p_value)
    assert us.results[0].adjusted_p_value > 0.05
    assert 'The effect of "on" differs by country' in str(whole)


def test_latency_that_is_lower_and_measured_more_often(shop):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 100)
        for _ in range(shop.rng.randint(1, 8 if on else 5)):
            await shop.track(f"u{n}", 7, shop.rng.expovariate(1 / (80 if on else 100)), "latency")

    assert_finds(ask(shop.run(visit, range(700)), "latency:mean"), -0.2)
