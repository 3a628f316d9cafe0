"""Mistakes that a result hides are warned of, and the official client's attributes work."""

import pytest

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.providers import InMemoryProvider
from tests.spec.support import Collector, Spy, Stub

pytestmark = pytest.mark.anyio


async def test_a_failure_is_warned_of_once_for_each_flag_and_code(caplog):
    async with OpenFeature(InMemoryProvider()) as api:
        client = api.get_client()
        for key in ["a", "b"] * 3:
            await client.get_boolean_value(key, False)
    for _ in range(3):
        await client.get_boolean_value("a", False)
    starts = [
        "Flag 'a' gave its default value: FLAG_NOT_FOUND",
        "Flag 'b' gave its default value: FLAG_NOT_FOUND",
        "Flag 'a' gave its default value: PROVIDER_NOT_READY: the instance is stopped",
    ]
    for message, start in zip(caplog.messages, starts, strict=True):
        assert message.startswith(start)


async def test_warnings_are_limited_in_rate_and_one_held_back_comes_later(caplog, monkeypatch):
    async with OpenFeature(InMemoryProvider()) as api:
        for minute in range(2):
            monkeypatch.setattr("aioopenfeature._model.log.monotonic", lambda m=minute: m * 61)
            for number in range(1000):
                await api.get_client().get_boolean_value(f"flag-{number}", False)
    assert [message.split("'")[1] for message in caplog.messages] == [
        f"flag-{number}" for number in range(40)
    ]


async def test_the_warning_holds_nothing_of_the_context(caplog):
    context = EvaluationContext("user-42", {"home": {"phone": 5550100}})
    async with OpenFeature(Stub(ValueError(f"bad {context}\n")), hooks=[Spy()]) as api:
        await api.get_client().get_boolean_value("flag", False, context)
    [message] = caplog.messages
    assert "GENERAL: bad" in message
    assert [word for word in ("user-42", "5550100", "\n") if word in message] == []


async def test_a_value_in_the_contexts_place_keeps_its_meaning_and_warns_once(caplog):
    sink = Collector()
    async with OpenFeature(exporters=[sink], context={"targetingKey": "u"}) as api:
        client = api.get_client()
        await client.track("meant", EvaluationContext(None, {"value": 1}))
        await client.track("meant", {"value": 1}, {"value": 2})
        await client.track("meant", TrackingEventDetails(1))
        assert caplog.messages == []
        for name in ("purchase", "refund"):
            await client.track(name, {"value": 77})
    assert (sink.events[-1].details.value, sink.events[-1].context.attributes) == (
        None,
        {"value": 77},
    )
    [message] = caplog.messages
    assert "track('purchase', {'value': ...}) takes the mapping as the context" in message


async def test_a_client_has_the_official_clients_attributes(api):
    client, first, second = api.get_client("shop"), Spy(), Spy()
    await api.set_provider(provider := Stub(), "shop")
    client.context = {"targetingKey": "u"}
    client.add_hooks([first])
    assert (client.domain, client.provider, client.hooks) == ("shop", provider, [first])
    client.hooks = [second]
    await client.get_boolean_value("flag", False)
    assert provider.contexts == [client.context] == [EvaluationContext("u")]
    assert (len(first.log), len(second.log)) == (0, 3)
    with pytest.raises(TypeError, match="call add_hooks"):
        client.hooks.append(first)
    with pytest.raises(TypeError, match="a context must be"):
        client.context = "u"
