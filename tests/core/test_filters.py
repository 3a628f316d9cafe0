"""What keeps an event, or a part of it, from a sink: before_send, accept and private attributes."""

import logging

import pytest

from aioopenfeature import (
    Delivery,
    EvaluationContext,
    ExposureEvent,
    OpenFeature,
    Split,
    TrackingEvent,
    TrackingEventDetails,
)
from aioopenfeature.errors import PermanentError
from aioopenfeature.hooks import LoggingHook
from aioopenfeature.testing import Recorder
from tests.spec.support import Stub
from tests.support.sinks import USER, Flags, Store, Tracker

pytestmark = pytest.mark.anyio


def tally(api, sink="store"):
    stats = api.stats()[sink]
    return stats.submitted, stats.delivered, stats.failed, stats.filtered


async def both(api, context=USER, details=None):
    await api.get_client().get_boolean_value("flag", False, context)
    await api.get_client().track("buy", context, details)


def consent(event):
    return event if event.context.attributes.get("consent") else None


async def test_what_before_send_drops_reaches_nothing_and_is_not_seen(tmp_path):
    provider, store = Tracker(), Store(delivery=Delivery(spool=tmp_path))
    async with OpenFeature(provider, exporters=[store], before_send=consent) as api:
        with Recorder(api) as recorder:
            await both(api, USER.merge({"note": "refused"}))
        assert await api.persist()
        assert (tally(api), tally(api, "provider"), recorder.events) == (
            (0, 0, 0, 2),
            (0, 0, 0, 1),
            [],
        )
        await both(api, USER.merge({"consent": True}))
    assert (sorted(store.names), provider.names) == (["buy", "flag"], ["buy"])


async def test_before_send_sees_private_attributes_and_cannot_add_them():
    def enrich(event):
        email = event.context.attributes["email"]
        return event.replace(context=event.context.merge({"host": email[4:], "copy": {"a": email}}))

    store, private = Store(), ["email", "copy.a"]
    async with OpenFeature(
        Flags(),
        exporters=[store],
        before_send=enrich,
        private_attributes=private,
        exposure_attributes=["host", "email", "absent"],
    ) as api:
        await both(api, USER.merge({"email": "ann@x.test"}))
    assert [e.context.attributes for e in store.events] == [{"host": "x.test", "copy": {}}] * 2
    assert store.events[0].to_dict()["assignment"]["attributes"] == {"host": "x.test"}


async def test_a_pseudonyms_repeats_are_skipped_and_its_loss_is_not_seen():
    def pseudonym(event):
        return event.replace(context={"targetingKey": event.context.targeting_key[::-1]})

    store = Store(PermanentError())
    async with OpenFeature(Flags(), exporters=[store], before_send=pseudonym) as api:
        for _ in range(4):
            await api.get_client().get_boolean_value("flag", False, USER)
            await api.flush()
    assert [event.context.targeting_key for event in store.events] == ["1-resu"]
    assert tally(api) == (2, 1, 1, 0)


def quote(event):
    raise ValueError(f"cannot read {event.context.attributes}")


@pytest.mark.parametrize(
    ("before_send", "cause"),
    [
        (quote, "ValueError: cannot read"),
        (lambda event: True, "it returned a bool"),
        (lambda event: event.to_dict(), "it returned a dict"),
        (lambda event: event.replace(id="x"), "'id' cannot be replaced"),
        (lambda event: event.replace(context="ann"), "a context must be"),
        (lambda e: TrackingEvent("x") if e.kind == "feature" else ExposureEvent("x", 1), "not a"),
        (lambda e: TrackingEvent("") if e.kind == "tracking" else ExposureEvent(7, 1), "a string"),
    ],
)
async def test_a_broken_before_send_fails_the_event_and_logs_none_of_it(caplog, before_send, cause):
    exporters = [Store(), Store(name="other", accept=["other"])]
    async with OpenFeature(Flags(), exporters=exporters, before_send=before_send) as api:
        await both(api, USER.merge({"email": "ann@x.test", "born": 1987}))
    assert (tally(api), tally(api, "other")) == ((2, 0, 2, 0), (0, 0, 0, 2))
    assert "before_send failed" in caplog.text
    assert cause in caplog.text
    assert [word for word in ("ann@", "1987") if word in "".join(caplog.messages)] == []


def test_replace_copies_and_keeps_the_id_and_time():
    event, cart = TrackingEvent("buy", TrackingEventDetails(1), context=USER), ["a"]
    copy = event.replace(name="bought", details={"value": 2, "cart": cart}, domain="shop")
    cart.append("b")
    assert (copy.id, copy.timestamp, copy.context) == (event.id, event.timestamp, USER)
    assert (copy.name, copy.domain, event.name) == ("bought", "shop", "buy")
    assert copy.details.to_dict() == {"cart": ["a"], "value": 2}
    exposure = ExposureEvent("flag", True).replace(variant="on", split=Split({"on": 1}))
    assert (exposure.variant, exposure.to_dict()["assignment"]) == ("on", {"weights": {"on": 1}})
    for fields in ({"timestamp": None}, {"flag_key": "f"}, {"_time_ns": 0}, {"name": ""}):
        with pytest.raises(TypeError, match=next(iter(fields))):
            event.replace(**fields)
    with pytest.raises(ValueError, match="details: its value is a str"):
        event.replace(details={"value": "9.99"})


@pytest.mark.parametrize(
    ("accept", "taken"),
    [
        (["buy"], ["buy"]),
        ("fl*", ["flag"]),
        (["b?y*", "[f]lag"], ["flag", "buy", "buy.more"]),
        (["BUY", "uy", "buy.mor"], []),
        (lambda event: event.kind == "tracking", ["buy", "buy.more"]),
    ],
)
async def test_accept_routes_by_name_or_predicate(accept, taken):
    chosen, every = Store(accept=accept), Store(name="every")
    async with OpenFeature(Flags(), exporters=[chosen, every]) as api:
        await both(api)
        api.get_client().track_nowait("buy.more", USER)
    assert (chosen.names, len(every.names)) == (taken, 3)
    assert tally(api) == (len(taken), len(taken), 0, 3 - len(taken))
    assert api.stats()["store"].to_dict()["filtered"] == 3 - len(taken)


async def test_an_exposure_that_accept_turned_away_is_not_seen():
    store = Store(accept=consent)
    async with OpenFeature(Flags(), exporters=[store]) as api:
        for agreed in (False, True, True):
            await api.get_client().get_boolean_value("flag", False, USER.merge({"consent": agreed}))
    assert tally(api) == (1, 1, 0, 1)


async def test_a_broken_accept_fails_only_its_own_exporters_events(caplog):
    async with OpenFeature(Flags(), exporters=[Store(accept=quote), Store(name="good")]) as api:
        await both(api, USER.merge({"email": "ann@x.test"}))
    assert (tally(api), tally(api, "good")) == ((2, 0, 2, 0), (2, 2, 0, 0))
    assert "accept failed: ValueError" in caplog.text
    assert "ann@" not in caplog.text


async def test_a_plugins_own_accept_attribute_routes_nothing():
    store = Store()
    assert callable(store.accept)
    async with OpenFeature(Flags(), exporters=[store]) as api:
        await both(api)
    assert tally(api) == (2, 2, 0, 0)


def test_set_up_mistakes_raise_at_set_up():
    async def awaited(event):
        return event

    for wrong in (awaited, "scrub"):
        with pytest.raises(TypeError, match="before_send must be"):
            OpenFeature(before_send=wrong)
    for wrong in (awaited, 7, [7], [], [""]):
        with pytest.raises((TypeError, ValueError), match="accept"):
            Store(accept=wrong)
    with pytest.raises(TypeError, match="exposure_attributes must be a list"):
        OpenFeature(exposure_attributes="country")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"a": {"b": {"c": 1, "d": 2}}, "c": 3}, {"a": {"b": {"d": 2}}, "c": 3}),
        ({"a": [{"b": [[{"c": 1}], 2]}, None]}, {"a": [{"b": [[{}], 2]}, None]}),
        ({"a.b.c": 1, "a.b": {"c": 1}, "a": {"b.c": 1}}, {"a.b": {}, "a": {}}),
        ({"a": "b.c", "x": {"a": {"b": {"c": 1}}}}, {"a": "b.c", "x": {"a": {"b": {"c": 1}}}}),
    ],
)
async def test_a_private_path_is_removed_from_events_and_not_from_evaluation(given, kept):
    provider, store, context = Tracker(), Store(), EvaluationContext("u", given)
    async with OpenFeature(provider, exporters=[store], private_attributes=["a.b.c"]) as api:
        await both(api, context, given)
    assert provider.context == EvaluationContext("u", given)
    events = [*store.events, *provider.events]
    assert [event.context for event in events] == [EvaluationContext("u", kept)] * 3
    assert [event.details.to_dict() for event in events[1:]] == [kept] * 2


async def test_a_private_path_stays_out_of_the_logging_hooks_lines(caplog):
    caplog.set_level(logging.DEBUG, "aioopenfeature")
    hooks = [LoggingHook(include_evaluation_context=True)]
    provider = Stub(ValueError("cannot dial 555-0100"))
    async with OpenFeature(provider, hooks=hooks, private_attributes=["shipping.phone"]) as api:
        await both(api, USER.merge({"shipping": {"phone": "555-0100", "city": "Oslo"}}))
    assert '"shipping":{"city":"Oslo"}' in caplog.text
    assert "cannot dial" in caplog.text
    assert "555-0100" not in caplog.text
