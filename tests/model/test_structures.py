"""Contexts and details as values: snapshots, merging, equality and plain mappings."""

import copy
import pickle
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from types import MappingProxyType
from uuid import UUID

import pytest

from aioopenfeature import EvaluationContext, TrackingEventDetails
from tests.model.support import record
from tests.spec.support import Stub

both = pytest.mark.parametrize(
    ("kind", "head"), [(EvaluationContext, "u"), (TrackingEventDetails, 1.5)]
)


@both
def test_it_takes_its_own_deep_snapshot(kind, head):
    flat, nested = {"n": 1}, {"cart": {"items": [{"sku": "a"}]}}
    made = [kind(head, flat), kind(head, nested), kind(head, MappingProxyType(flat))]
    flat["n"] = nested["cart"]["items"][0]["sku"] = "changed"
    assert made[0].attributes == made[2].attributes == {"n": 1}
    assert made[1].attributes == {"cart": {"items": ({"sku": "a"},)}}


@both
def test_it_is_immutable_at_every_depth(kind, head):
    made = kind(head, {"inner": {"n": 1}})
    for name in ("attributes", "value", "targeting_key", "other"):
        with pytest.raises(AttributeError):
            setattr(made, name, None)
    for mapping in (made.attributes, made.attributes["inner"]):
        for change in ("m['n'] = 2", "del m['n']", "m |= {}", "m.clear()", "m.update(n=2)"):
            with pytest.raises((TypeError, AttributeError)):
                exec(change, {"m": mapping})
    made.to_dict()["inner"]["n"] = 2
    assert made == kind(head, {"inner": {"n": 1}})
    assert not hasattr(made, "add")


@both
def test_it_compares_by_value_and_survives_copy_and_pickle(kind, head):
    fields = {"list": [1, {"k": "v"}], "when": datetime(2024, 1, 1, tzinfo=UTC)}
    made = kind(head, fields)
    rebuilt = kind(head, dict(reversed(made.attributes.items())))
    for same in (rebuilt, copy.copy(made), copy.deepcopy(made), pickle.loads(pickle.dumps(made))):
        assert (type(same), same, hash(same)) == (kind, made, hash(made))
        with pytest.raises(TypeError):
            same.attributes["list"][1]["k"] = "changed"
    assert made not in (kind(head), kind(None, fields), made.to_dict())
    assert EvaluationContext() != TrackingEventDetails()
    assert repr(head) in repr(made)


@both
def test_merge_overlays_top_level_fields_and_changes_neither(kind, head):
    under, over = kind(head, {"a": 1, "o": {"x": 1}}), kind(None, {"a": None, "o": {"y": 2}})
    assert under.merge(over) == kind(head, {"a": None, "o": {"y": 2}})
    assert over.merge(under) == under == under.merge(None) == kind(head, {"a": 1, "o": {"x": 1}})
    assert under.merge(kind(head * 2).to_dict()) == kind(head * 2, under.attributes)


def test_an_empty_key_names_nobody_but_zero_is_a_value():
    assert EvaluationContext("u").merge(EvaluationContext("")).targeting_key == "u"
    assert EvaluationContext("u").merge(EvaluationContext(0)).targeting_key == "0"
    assert TrackingEventDetails(5).merge(TrackingEventDetails(0)).to_dict() == {"value": 0}
    assert TrackingEventDetails(5).merge(0).value == 0


def test_to_dict_is_flat_and_the_special_field_wins():
    context = EvaluationContext("u", {"targetingKey": "other", "tags": ("a",)})
    assert context.to_dict() == {"targetingKey": "u", "tags": ["a"]}
    assert TrackingEventDetails(0, {"value": "other"}).to_dict() == {"value": 0}
    assert EvaluationContext().to_dict() == TrackingEventDetails(None, None).to_dict() == {}


@pytest.mark.parametrize(
    ("given", "key"),
    [
        (42, "42"),
        (42.0, "42"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Decimal("12345678901234567891"), "12345678901234567891"),
        (Enum("Who", {"ADA": "ada"}).ADA, "ada"),
        (IntEnum("Who", {"ADA": 7}).ADA, "7"),
    ],
)
def test_an_id_becomes_its_text(given, key, caplog):
    for context in (EvaluationContext(given), EvaluationContext().merge({"targetingKey": given})):
        assert (type(context.targeting_key), context.targeting_key) == (str, key)
    assert caplog.messages == []


@pytest.mark.parametrize(
    "given", [True, 1.5, 2.0**60, float("nan"), Decimal("NaN"), ["u"], {"id": 1}, ...], ids=str
)
def test_what_is_no_id_is_left_out_so_that_users_are_never_confused(given, caplog):
    assert EvaluationContext(given, {"a": 1}) == EvaluationContext(None, {"a": 1})
    assert "targeting_key" in caplog.text


@pytest.mark.parametrize("name", ["targetingKey", "targeting_key"])
def test_a_key_among_the_attributes_is_the_targeting_key(name):
    expected = EvaluationContext("7", {"plan": "pro"})
    assert EvaluationContext(attributes={name: 7, "plan": "pro"}) == expected
    assert EvaluationContext("service").merge({name: 7, "plan": "pro"}) == expected
    assert EvaluationContext().merge(MappingProxyType({name: 7, "plan": "pro"})) == expected


@pytest.mark.parametrize(
    ("given", "value"), [(0, 0), (Decimal("9.99"), 9.99), (Fraction(1, 2), 0.5), (-0.0, -0.0)]
)
def test_any_real_number_is_a_value(given, value):
    assert repr(TrackingEventDetails(given).value) == repr(value)


@pytest.mark.anyio
async def test_a_value_that_is_no_number_costs_its_own_event(tmp_path, caplog):
    nonfinite = TrackingEventDetails(None, {"ratio": float("nan")})

    async def act(client):
        for value in ("9.99", True, [1], 1j, 10**5000, object()):
            await client.track("bad", {"targetingKey": "u"}, TrackingEventDetails(value))
            await client.track("bad", {"targetingKey": "u"}, {"value": value})
        await client.track("bad", None, TrackingEventDetails("9.99").merge(nonfinite))
        await client.track("mended", None, TrackingEventDetails("9.99").merge({"value": 1}))

    assert [event.name for event in await record(tmp_path, act)] == ["mended"]
    assert "not a number" in caplog.text
    assert "9.99" not in caplog.text


@pytest.mark.anyio
async def test_a_record_serves_as_context_or_details_and_its_losses_are_named(tmp_path, caplog):
    @dataclass
    class User:
        targeting_key: int
        session: object

    @dataclass
    class Order:
        value: Decimal
        cursor: object

    async def act(client):
        await client.track("bought", User(7, object()), Order(Decimal("1.5"), object()))

    [event] = await record(tmp_path, act)
    assert (event.context, event.details) == (EvaluationContext("7"), TrackingEventDetails(1.5))
    assert "'session'" in caplog.text
    assert "'cursor'" in caplog.text


@pytest.mark.anyio
async def test_a_proxy_that_raises_when_looked_at_does_not_reach_the_request(tmp_path, caplog):
    class Unbound:
        """Like a framework's `current_user` outside a request."""

        def __getattribute__(self, name):
            raise RuntimeError("outside a request")

    async def act(client):
        assert await client.get_boolean_value("flag", False, Unbound()) is True
        await client.track("context", Unbound())
        await client.track("field", {"user": Unbound(), "targetingKey": Unbound()})
        await client.track("details", None, Unbound())

    events = await record(tmp_path, act, Stub())
    assert [event.to_dict()["key"] for event in events] == ["flag", "context", "field"]
    assert "raised RuntimeError" in caplog.text
