"""Contexts and details are ordinary Python classes, which applications extend, copy and store."""

import copy
import pickle
import weakref
from datetime import UTC, datetime
from pathlib import Path

import pytest

from aioopenfeature import EvaluationContext, TrackingEventDetails
from tests.model.support import record

FIELDS = {"plan": "pro", "cart": {"items": [1, 2.5]}, "since": datetime(2024, 5, 1, tzinfo=UTC)}


class Customer(EvaluationContext):
    def __init__(self, number, plan):
        self.number = number
        super().__init__(f"customer-{number}", {"plan": plan})


class Order(TrackingEventDetails):
    __slots__ = ("__weakref__", "cents")

    def __init__(self, cents):
        super().__init__(cents / 100, {"currency": "EUR"})
        self.cents = cents


def samples():
    """`released_pickles/` holds `pickle.dumps(samples())`, as each release wrote it."""
    return [
        EvaluationContext("u", FIELDS),
        EvaluationContext(),
        TrackingEventDetails(9.5, FIELDS),
        Customer(7, "pro"),
        Order(950),
    ]


def test_a_subclass_has_its_own_constructor_and_attributes():
    customer, order = Customer(7, "pro"), Order(950)
    customer.note = "new"
    assert (customer.number, customer.note, customer.targeting_key) == (7, "new", "customer-7")
    assert (order.cents, order.value) == (950, 9.5)


def test_a_subclass_equals_the_plain_value():
    plain = EvaluationContext("customer-7", {"plan": "pro"})
    assert Customer(7, "pro") == plain != Customer(8, "pro")
    assert hash(Customer(7, "pro")) == hash(plain)
    assert Order(950) == TrackingEventDetails(9.5, {"currency": "EUR"}) != Order(951)


def test_a_subclass_can_be_weakly_referenced():
    for make in (lambda: Customer(7, "pro"), lambda: Order(950)):
        made = make()
        reference = weakref.ref(made)
        assert reference() is made
        del made
        assert reference() is None


@pytest.mark.parametrize("made", samples(), ids=lambda made: type(made).__name__)
def test_copies_pickles_and_merges_keep_the_class_and_the_value(made):
    protocols = range(pickle.HIGHEST_PROTOCOL + 1)
    twins = [pickle.loads(pickle.dumps(made, protocol)) for protocol in protocols]
    for twin in (*twins, copy.copy(made), copy.deepcopy(made), made.merge(None)):
        assert (type(twin), twin, hash(twin)) == (type(made), made, hash(made))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_what_a_release_pickled_still_loads(release):
    stored = Path(__file__).with_name("released_pickles") / f"{release}.pickle"
    loaded = pickle.loads(stored.read_bytes())
    assert [(type(one), one) for one in loaded] == [(type(one), one) for one in samples()]


@pytest.mark.anyio
async def test_an_exporter_is_given_the_callers_own_objects(tmp_path):
    async def act(client):
        await client.track("bought", Customer(7, "pro"), Order(950))

    [event] = await record(tmp_path, act)
    assert (event.context.number, event.details.cents) == (7, 950)
    assert event.to_dict()["userKey"] == "customer-7"
