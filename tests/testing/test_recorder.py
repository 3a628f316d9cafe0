from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from unittest.mock import ANY
from uuid import UUID

import pytest

from aioopenfeature import EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing import Recorder

ID = UUID(int=7)
USER = EvaluationContext(42, {"plan": "pro", "email": "a@b.example"})
FIELDS = {"gift": True, "order": ID, "day": date(2024, 2, 29), "cart": {"prices": [0.1 + 0.2, 1]}}


@pytest.fixture
def instance():
    flags = {"checkout": InMemoryFlag("on", {"on": True})}
    return OpenFeature(InMemoryProvider(flags), private_attributes=["email"])


@pytest.fixture
def recorder(instance):
    with Recorder(instance) as recorder:
        yield recorder


@pytest.fixture
def bought(instance, recorder):
    details = TrackingEventDetails(Decimal("99.9"), FIELDS)
    instance.get_client("shop").track_nowait("purchase", USER, details)
    return recorder


def failure(check, *arguments, **criteria):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **criteria)
    return str(caught.value)


@pytest.mark.parametrize(
    "criteria",
    [
        {},
        {"targeting_key": "42", "domain": "shop", "value": 99.9},
        {"targeting_key": 42, "value": Decimal("99.9")},
        {"value": pytest.approx(100, abs=0.2), "targeting_key": ANY},
        {"details": FIELDS},
        {"details": {"value": 99.9, "order": str(ID), "gift": ANY}},
        {"details": {"cart": {"prices": [pytest.approx(0.3), 1.0]}}},
        {"details": TrackingEventDetails(99.9, {"gift": True})},
        {"context": {"plan": "pro", "targetingKey": 42}},
        {"context": EvaluationContext("42")},
    ],
)
def test_what_matches(bought, criteria):
    assert bought.assert_tracked("purchase", **criteria) is bought.events[0]
    assert "^ matches" in failure(bought.assert_not_tracked, "purchase", **criteria)


@pytest.mark.parametrize(
    ("criteria", "difference"),
    [
        ({"targeting_key": "43"}, "targeting_key is '42', not '43'"),
        ({"targeting_key": None}, "targeting_key is '42', not None"),
        ({"context": EvaluationContext("43")}, "targeting_key is '42', not '43'"),
        ({"value": None}, "value is 99.9, not None"),
        ({"domain": None}, "domain is 'shop', not None"),
        ({"details": {"gift": 1}}, "details['gift'] is True, not 1"),
        ({"details": {"coupon": ANY}}, "details['coupon'] is missing"),
        ({"details": {"coupon": None}}, "details['coupon'] is missing"),
        ({"details": {"cart": {}}}, "details['cart'] is"),
        ({"details": {"cart": {"prices": [ANY]}}}, "details['cart'] is"),
        ({"context": {"email": "a@b.example"}}, "context['email'] is missing"),
    ],
)
def test_what_does_not_match(bought, criteria, difference):
    assert difference in failure(bought.assert_tracked, "purchase", **criteria)
    bought.assert_not_tracked("purchase", **criteria)


@pytest.mark.anyio
async def test_a_failure_shows_what_was_recorded(instance, recorder):
    assert "Nothing was recorded" in failure(recorder.assert_tracked, "purchase")
    await instance.get_client().get_boolean_value("checkout", False, USER)
    await instance.get_client().track("purchase", USER, {"value": 0, "currency": "EUR"})
    assert failure(recorder.assert_tracked, "purchase", value=5).splitlines() == [
        "Expected 1 tracked event 'purchase' with value=5, and found 0.",
        "Recorded:",
        "  1. exposed 'checkout': targeting_key='42', variant='on', value=True, reason='STATIC', "
        "context={'plan': 'pro'}",
        "  2. tracked 'purchase': targeting_key='42', value=0, details={'currency': 'EUR'}, "
        "context={'plan': 'pro'}",
        "     ^ value is 0, not 5",
    ]


def test_a_long_listing_keeps_the_near_miss(instance, recorder):
    for name in [*["view"] * 500, "purchase", *["view"] * 500]:
        instance.get_client().track_nowait(name, USER, {"text": "x" * 5000})
    message = failure(recorder.assert_tracked, "purchase", value=1)
    assert "501. tracked 'purchase'" in message
    assert message.endswith("and 981 more")
    assert len(message) < 10_000


def test_a_doubled_event_fails_by_default(instance, bought):
    instance.get_client().track_nowait("purchase", USER)
    assert "found 2" in failure(bought.assert_tracked, "purchase")
    assert bought.assert_tracked("purchase", times=2) is bought.events[1]
    assert bought.assert_tracked("purchase", times=None)
    assert "at least 1" in failure(bought.assert_tracked, "refund", times=None)
    assert "Expected no tracked event, and found 2" in failure(bought.assert_not_tracked)
    bought.clear()
    bought.assert_not_tracked()


@pytest.mark.anyio
async def test_exposures(instance, recorder):
    client = instance.get_client()
    for key in ("checkout", "checkout", "typo"):
        await client.get_boolean_value(key, False, USER)
    recorder.assert_exposed("checkout", variant="on", value=True, targeting_key=42)
    recorder.assert_exposed("checkout", times=2)
    recorder.assert_not_exposed("checkout", variant="off")
    recorder.assert_not_tracked("checkout")
    assert "error_code is 'FLAG_NOT_FOUND'" in failure(recorder.assert_exposed, "typo")
    recorder.assert_exposed("typo", error_code="FLAG_NOT_FOUND")
    recorder.assert_exposed("typo", reason="ERROR")
    assert "^ matches" in failure(recorder.assert_not_exposed, "typo")
    assert [one.flag_key for one in recorder.exposures(value=False)] == ["typo"]


@pytest.mark.anyio
async def test_sinks_and_counts_are_as_without_it():
    class Keep(Exporter):
        events = []

        async def export(self, events):
            self.events += events

    instance = OpenFeature(exporters=[Keep()])
    with Recorder(instance) as recorder:
        async with instance:
            with instance.transaction_context(USER):
                await instance.get_client().track("purchase")
            recorder.assert_tracked("purchase", targeting_key="42")
    assert recorder.events == Keep.events
    assert {name: one.delivered for name, one in instance.stats().items()} == {"Keep": 1}


def test_recorders_overlap_and_keep_their_events(instance):
    track = instance.get_client().track_nowait
    track("before", USER)
    with Recorder(instance) as outer:
        with Recorder(instance) as inner:
            track("both", USER)
        track("outer", USER)
    track("after", USER)
    assert [event.name for event in outer.tracked()] == ["both", "outer"]
    assert [event.name for event in inner.tracked()] == ["both"]


def test_threads(instance, recorder):
    track = instance.get_client().track_nowait
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: track("click", {"targetingKey": n}), range(2000)))
    assert sorted(int(one.context.targeting_key) for one in recorder.events) == list(range(2000))


def test_a_mistake_cannot_pass_for_an_absence(bought):
    with pytest.raises(RuntimeError, match="only inside `with"):
        Recorder().assert_not_tracked()
    with pytest.raises(TypeError, match="unknown criterion 'user'"):
        bought.assert_not_tracked("purchase", user="42")
    with pytest.raises(TypeError, match="unknown criterion 'variant'"):
        bought.assert_not_tracked("purchase", variant="on")
    with pytest.raises(TypeError, match="a name must be"):
        bought.assert_not_tracked(["purchase"])
    with pytest.raises(TypeError, match="context must be a mapping"):
        bought.assert_not_tracked("purchase", context="42")
    with pytest.raises(ValueError, match="use assert_not_tracked"):
        bought.assert_tracked("purchase", times=0)


def test_the_official_context_and_details_serve_as_criteria():
    official = pytest.importorskip("openfeature.evaluation_context").EvaluationContext
    details = pytest.importorskip("openfeature.track").TrackingEventDetails
    api, user = OpenFeature(), official("ada", {"plan": "pro"})
    with Recorder(api) as recorder:
        api.get_client().track_nowait("purchase", user, details(5))
    recorder.assert_tracked("purchase", context=user, details=details(5))
    recorder.assert_not_tracked("purchase", context=official("bob"))
    recorder.assert_not_tracked("purchase", details=details(6))
