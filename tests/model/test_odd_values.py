"""What applications really hold, and what cannot be carried."""

from collections import Counter, OrderedDict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntFlag, StrEnum
from math import inf, nan
from pathlib import PurePosixPath
from uuid import UUID

import attrs
import msgspec
import pytest

from aioopenfeature import EvaluationContext, TrackingEventDetails
from tests.model.support import record

pytestmark = pytest.mark.anyio

Plan = Enum("Plan", {"PRO": "pro", "PAIR": (1, 2), "NONE": None})
NOON = datetime(2024, 5, 1, 12)
ID = "12345678-1234-5678-1234-567812345678"


@dataclass
class Box:
    item: object


@attrs.define
class AttrsBox:
    item: object


class StructBox(msgspec.Struct):
    item: object


class Moment(datetime):
    pass


class Raising(dict):
    def items(self):
        raise RuntimeError("the secret contents")


WRITTEN_AS = [
    (Decimal("9.99"), 9.99),
    (UUID(ID), ID),
    (PurePosixPath("/a/b"), "/a/b"),
    (b"\x00\xff", "AP8="),
    (bytearray(b"hi"), "aGk="),
    (memoryview(b"hi"), "aGk="),
    (list(Plan), ["pro", [1, 2], None]),
    (StrEnum("Tier", {"GOLD": "gold"}).GOLD, "gold"),
    (IntFlag("Right", ["READ", "WRITE"])(3), 3),
    ({"b", "c", "a"}, ["a", "b", "c"]),
    (frozenset({1, "a"}), ["a", 1]),
    ({"b": 1, "a": 2}.keys(), ["a", "b"]),
    ({"b": 1, "a": 2}.values(), [1, 2]),
    (deque(range(2)), [0, 1]),
    (range(2), [0, 1]),
    (namedtuple("Point", "x y")(1, 2), [1, 2]),
    (Box(AttrsBox(StructBox(Decimal(1)))), {"item": {"item": {"item": 1.0}}}),
    (EvaluationContext("u", {"a": 1}), {"a": 1, "targetingKey": "u"}),
    (OrderedDict(a=Counter("xx")), {"a": {"x": 2}}),
    ({1: 0, None: 0, Plan.PRO: 0, UUID(ID): 0}, {"1": 0, "None": 0, "pro": 0, ID: 0}),
    (NOON, "2024-05-01T12:00:00Z"),
    (Moment(2024, 5, 1, 12, 0, 0, 500), "2024-05-01T12:00:00.000500Z"),
    (NOON.replace(tzinfo=timezone(timedelta(hours=5.5))), "2024-05-01T12:00:00+05:30"),
    (NOON.replace(tzinfo=timezone(timedelta(seconds=30))), "2024-05-01T11:59:30Z"),
    (date(2024, 5, 1), "2024-05-01"),
    (time(9, 30), "09:30:00"),
    ([nan, inf, -inf, Decimal("NaN")], [None] * 4),
    (2**64, 2**64),
    (10**3999, 10**3999),
    ({"a\ud800": "\udfffb"}, {"a\ufffd": "\ufffdb"}),
    ("é😀\x00\n\x85\u2028", "é😀\x00\n\x85\u2028"),
]


async def test_each_type_has_its_written_form(tmp_path, caplog):
    async def act(client):
        for given, _ in WRITTEN_AS:
            await client.track("e", {"targetingKey": "u", "x": given}, {"x": given})

    events = await record(tmp_path, act)
    for event, (_, written) in zip(events, WRITTEN_AS, strict=True):
        assert repr(event.to_dict()["evaluationContext"]["x"]) == repr(written)
        assert repr(event.details.to_dict()["x"]) == repr(written)
    assert "Left out" not in caplog.text


def test_a_provider_sees_datetimes_as_datetimes():
    attributes = EvaluationContext(None, {"at": NOON, "on": NOON.date()}).attributes
    assert attributes == {"at": NOON.replace(tzinfo=UTC), "on": NOON.date()}


def nested(depth, wrap, leaf=1):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


def cycle(container, put):
    put(container, container)
    return container


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"k": x}, Box, lambda x: frozenset([x])])
@pytest.mark.parametrize("leaf", [1, UUID(ID)])
def test_nesting_is_carried_to_32_levels(wrap, leaf, caplog):
    fields = {"deep": nested(32, wrap, leaf), "deeper": nested(33, wrap, leaf)}
    assert list(EvaluationContext(None, fields).attributes) == ["deep"]
    assert "'deeper' (nested past 32 levels)" in caplog.text


UNFIT = {
    "unknown type object": object(),
    "unknown type complex": 1j,
    "unknown type generator": (n for n in range(2)),
    "unknown type type": Box,
    "unknown type ellipsis": [1, ...],
    "a cycle": cycle([], list.append),
    "a cycle)": cycle(Box(None), lambda box, item: setattr(box, "item", {"in": item})),
    "nested past 32": nested(500, lambda x: {"k": x}),
    "over 1,000,000 items": range(10**12),
    "over 1,000,000 items)": nested(4, lambda x: [x] * 1000),
    "an integer of over": 10**5000,
    "raised RuntimeError": Raising(),
}


@pytest.mark.parametrize("why", UNFIT)
def test_a_field_that_cannot_be_carried_is_left_out_and_named(why, caplog):
    details = TrackingEventDetails(1, {"before": 1, "odd": UNFIT[why], "after": 2})
    assert details.to_dict() == {"before": 1, "after": 2, "value": 1}
    [message] = caplog.messages
    assert f"'odd' ({why}" in message
    assert "secret" not in message


def test_one_warning_names_every_field_however_often_it_recurs(caplog):
    for _ in range(100):
        context = EvaluationContext("u", {"a": object(), "user": {"name": "Ada", "db": object()}})
    assert context.attributes == {"user": {"name": "Ada"}}
    [message] = caplog.messages
    assert "'a' (" in message
    assert "'user.db' (" in message


def test_keys_that_become_the_same_text_are_warned_about(caplog):
    assert EvaluationContext(None, {"by_id": {1: "a", "1": "b"}}).attributes["by_id"] == {"1": "b"}
    assert "'by_id.1'" in caplog.text


def test_a_value_that_is_used_twice_is_no_cycle(caplog):
    shared = {"n": 1}
    context = EvaluationContext(None, {"a": [shared, shared], "b": shared})
    assert (context.to_dict(), caplog.messages) == ({"a": [shared] * 2, "b": shared}, [])


async def test_one_odd_event_among_99_loses_only_its_cycle(tmp_path, caplog):
    odd = {"d": Decimal(1), "u": UUID(ID), "t": NOON, "s": {1}, "b": b"hi"}
    odd["loop"] = odd

    async def act(client):
        for number in range(100):
            await client.track("e", {"targetingKey": number}, odd if number == 50 else None)

    events = await record(tmp_path, act)
    assert [event.context.targeting_key for event in events] == list(map(str, range(100)))
    written = {"d": 1.0, "u": ID, "t": "2024-05-01T12:00:00Z", "s": [1], "b": "aGk="}
    assert events[50].details.to_dict() == written
    assert "'loop' (a cycle)" in caplog.text


@pytest.mark.parametrize("number", [nan, inf, Decimal("-Infinity")])
async def test_nan_is_written_as_null_and_the_warning_names_the_event(tmp_path, caplog, number):
    async def act(client):
        user = EvaluationContext("u")
        await client.track("as-value", user, TrackingEventDetails(number))
        await client.track("nested", user, {"deep": [{"x": number}]})
        await client.track("in-context", user.merge({"x": number}))
        await client.track("clean", user, 1)

    lines = [event.to_dict() for event in await record(tmp_path, act)]
    assert lines[0]["trackingEventDetails"] == {"value": None}
    assert lines[1]["trackingEventDetails"] == {"deep": [{"x": None}]}
    assert lines[2]["evaluationContext"] == {"x": None, "targetingKey": "u"}
    named = [message.split("'")[1] for message in caplog.messages if "NaN" in message]
    assert named == ["as-value", "nested", "in-context"]
