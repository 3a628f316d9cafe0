"""Data and plans on which "Ship" would be wrong, beside those like them on which it is right."""

import pytest

from aioopenfeature.experiments import Metric
from tests.experiments.events import ask
from tests.experiments.shop import Shop, split
from tests.experiments.test_setups import assert_finds, assert_withheld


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
    assert_withheld(ask(shop.folder, "buy"), "Splits 1 and 2 ran at the same time.*--split")
    free, pro = (ask(shop.folder, "buy", split=number) for number in (1, 2))
    assert_finds(free, -0.5)
    assert_finds(pro, 1)
    assert "nothing is clearly worse. This holds only for split 2." in str(pro)


@pytest.mark.parametrize(
    "is_new",
    [
        pytest.param(lambda n: n > 1100 or (n > 1000 and n % 2), id="a slow deploy"),
        pytest.param(lambda n: 1000 < n < 2000, id="a ramp that went back"),
        pytest.param(lambda n: n // 750 % 2, id="and forward again"),
        pytest.param(lambda n: n > 1000 and n % 150, id="stragglers"),
    ],
)
def test_splits_that_take_turns_keep_their_verdict(shop, is_new):
    async def visit(n):
        on = await shop.is_on(f"u{n}", n / 1000, pro=bool(is_new(n)))
        await shop.maybe(0.6 if on else 0.3, f"u{n}", 3)

    result = ask(shop.run(visit, range(3000), by_plan(50, 10)), "buy")
    assert result.splits[1].analysed
    assert 'Ship "on": buy is better, and nothing is clearly worse.\n' in str(result)


def test_a_guardrail_that_has_no_direction_or_no_test_is_not_approved(shop):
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
    untested = guarded("refund", better="lower", where={"typo": 1})
    assert 'No decision yet on "on": buy is better, but the guardrail g is untested.' in str(
        untested
    )
    assert Metric("refund").better == "higher"
