"""Section 3: contexts, their precedence, and transaction contexts."""

from datetime import UTC, datetime

import anyio
import pytest

from aioopenfeature import EvaluationContext
from tests.spec.support import Collector, Spy, Stub, Tracking

pytestmark = pytest.mark.anyio

LEVELS = ("api", "transaction", "client", "call", "hook")


@pytest.mark.spec("3.1.1", "3.1.2", "3.1.3")
def test_a_context_has_an_optional_key_and_typed_fields():
    fields = {"b": True, "s": "x", "i": 1, "f": 0.5, "d": datetime.now(UTC), "o": {"k": (1,)}}
    context = EvaluationContext("u", fields)
    assert (context.targeting_key, EvaluationContext().targeting_key) == ("u", None)
    assert context.attributes["d"] == fields["d"]
    assert dict(context.attributes.items()) == fields


@pytest.mark.spec("3.1.4")
def test_a_key_has_one_value_whatever_its_type():
    merged = EvaluationContext(None, {"k": {"a": 1}}).merge({"k": {"b": 2}})
    assert merged.attributes == {"k": {"b": 2}}
    assert merged.merge({"k": 1}).attributes == {"k": 1}


def context_at(level):
    """Sets its own level's attribute, and those of all the levels that outrank it."""
    return EvaluationContext(level, dict.fromkeys(LEVELS[LEVELS.index(level) :], level))


@pytest.mark.spec("3.2.1.1", "3.2.3", "4.3.5", "6.1.3")
async def test_evaluation_and_tracking_merge_in_the_same_order(api, client):
    await api.set_provider(provider := Tracking())
    api.set_evaluation_context(context_at("api"))
    client.set_evaluation_context(context_at("client"))
    client.add_hooks([Spy(adds=context_at("hook"))])
    with api.transaction_context(context_at("transaction")):
        await client.get_boolean_value("flag", False, context_at("call"))
        await client.track("bought", context_at("call"))
    await api.flush()
    each_its_own = {level: level for level in LEVELS}
    assert provider.contexts == [EvaluationContext("hook", each_its_own)]
    assert provider.tracked[0][1] == EvaluationContext("call", {**each_its_own, "hook": "call"})
    assert api.get_evaluation_context() == context_at("api")
    assert client.get_evaluation_context() == context_at("client")
    assert api.get_client().get_evaluation_context() == EvaluationContext()


async def test_a_user_set_only_in_the_transaction_reaches_everything(api, client, spy):
    await api.add_exporter(exporter := Collector())
    await api.set_provider(provider := Tracking())
    api.add_hooks([hook := spy(), spy(fails="after")][::-1])
    user = EvaluationContext("u", {"plan": "pro"})
    with api.transaction_context(user):
        await client.get_boolean_value("flag", False)
        await client.track("bought")
    await api.flush()
    assert [seen[0].evaluation_context for seen in hook.seen.values()] == [user] * 4
    assert [provider.contexts[0], provider.tracked[0][1]] == [user] * 2
    assert [(e.kind, e.context) for e in exporter.events] == [("feature", user), ("tracking", user)]


@pytest.mark.spec("3.3.1.2.1")
async def test_each_task_has_its_own_transaction_context(api, client):
    await api.set_provider(provider := Stub())

    async def request(user):
        api.set_transaction_context(EvaluationContext(user))
        await anyio.lowlevel.checkpoint()
        await client.get_boolean_value("flag", False, {"expected": user})

    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(request, f"user-{number}")
    assert len(provider.contexts) == 20
    assert all(one.targeting_key == one.attributes["expected"] for one in provider.contexts)
    assert api.get_transaction_context() == EvaluationContext()


async def test_a_block_replaces_the_transaction_context_and_restores_it(api):
    with api.transaction_context({"targetingKey": "outer", "a": 1}) as outer:
        with pytest.raises(KeyError), api.transaction_context({"targetingKey": "inner"}):  # noqa: PT012
            assert api.get_transaction_context() == EvaluationContext("inner")
            raise KeyError
        assert api.get_transaction_context() == outer == EvaluationContext("outer", {"a": 1})
        in_thread = await anyio.to_thread.run_sync(api.get_transaction_context)
        assert in_thread == outer
    assert api.get_transaction_context() == EvaluationContext()


class Box:
    context = None

    def get_transaction_context(self):
        return self.context

    def set_transaction_context(self, context):
        self.context = context


@pytest.mark.spec("3.3.1.1", "3.3.1.2.1", "3.3.1.2.2", "3.3.1.2.3")
async def test_the_propagator_can_be_replaced(api, client):
    await api.set_provider(provider := Stub())
    api.set_transaction_context_propagator(box := Box())
    await client.get_boolean_value("flag", False)
    api.set_transaction_context({"targetingKey": "through the API"})
    assert box.context == EvaluationContext("through the API")
    box.context = {"targetingKey": "directly"}
    await client.get_boolean_value("flag", False)
    assert provider.contexts == [EvaluationContext(), EvaluationContext("directly")]


@pytest.mark.spec("1.4.10")
async def test_a_propagator_that_raises_costs_only_its_own_context(api, client, caplog):
    class Broken(Box):
        def get_transaction_context(self):
            raise RuntimeError("outside a request")

    await api.set_provider(provider := Tracking())
    api.set_transaction_context_propagator(Broken())
    assert await client.get_boolean_value("flag", False, EvaluationContext("u")) is True
    await client.track("bought", EvaluationContext("u"))
    await api.flush()
    assert provider.contexts == [provider.tracked[0][1]] == [EvaluationContext("u")]
    assert caplog.text.count("propagator failed") == 1
