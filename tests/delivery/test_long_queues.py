"""Events come out of a queue, or a spool, exactly as they went in."""

import json
from datetime import UTC, date, datetime

import pytest

from aioopenfeature import Delivery, EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter

pytestmark = pytest.mark.anyio

LONG = 2000
VALUES = [
    *(None, True, 0, -(2**63), 2**64 - 1, 10**400, 1.0, -0.0, 1e16, 5e-324, 0.1 + 0.2),
    *(float("nan"), float("inf"), "", "é\n\0\u2028😀", "\ud800", "x" * 20_000, "2026-01-02"),
    *(date(2026, 1, 2), datetime(2026, 1, 2, tzinfo=UTC), [1, [2.0]], {"a": {"b": None}}),
]


class Keeper(Exporter):
    def __init__(self, **options):
        super().__init__(name="keeper", **options)
        self.events = []

    async def export(self, events):
        self.events += events


class Down(Keeper):
    async def export(self, events):
        raise ConnectionError


def noting(made):
    return {"before_send": lambda event: made.append(repr(event)) or event}


def track_odd_events(api):
    """Queue each value in each place, at the end of a long queue."""
    client = api.get_client("shop")
    for number in range(LONG):
        client.track_nowait("filler", EvaluationContext(number))
    for value in VALUES:
        client.track_nowait("context", EvaluationContext("u", {"k": value}))
        client.track_nowait("details", {"targetingKey": "u"}, {"k": value, "value": 2})
        if type(value) in (int, float):
            client.track_nowait("value", EvaluationContext("u"), TrackingEventDetails(value))
    client.track_nowait("\ud800", EvaluationContext("\udfff"))


async def test_events_come_out_of_a_long_queue_as_they_went_in():
    async with OpenFeature(exporters=[sink := Keeper()], **noting(made := [])) as api:
        track_odd_events(api)
    assert sorted(map(repr, sink.events)) == sorted(made)


async def test_events_come_out_of_a_spool_as_they_went_in(tmp_path):
    delivery = Delivery(spool=tmp_path)
    settings = {"delivery": delivery, "shutdown_timeout": 0, **noting(made := [])}
    async with OpenFeature(exporters=[Down()], **settings) as api:
        track_odd_events(api)
        assert await api.persist(60)
    async with OpenFeature(exporters=[sink := Keeper()], delivery=delivery) as api:
        assert await api.flush(60)
    assert sorted(map(repr, sink.events)) == sorted(made)


async def test_a_subclass_of_a_built_in_exporter_is_given_a_list(tmp_path):
    kinds = set()

    class Mine(FileExporter):
        async def export(self, events):
            kinds.add(type(events))
            await super().export(events)

    async with OpenFeature(exporters=[Mine(tmp_path)]) as api:
        for number in range(LONG + 500):
            api.get_client().track_nowait("buy", EvaluationContext(number))
    lines = [line for path in tmp_path.glob("*.jsonl") for line in path.read_text().splitlines()]
    assert [json.loads(line)["userKey"] for line in lines] == list(map(str, range(LONG + 500)))
    assert kinds == {list}


async def test_a_repeated_call_sees_each_context_that_has_changed_since():
    async with OpenFeature(exporters=[sink := Keeper()], context={"api": 1}) as api:
        client, user, plain = api.get_client(), EvaluationContext("u"), {"call": 1}
        await client.track("e", user)
        api.set_evaluation_context({"api": 2})
        await client.track("e", user)
        client.context = {"client": 1}
        await client.track("e", user)
        with api.transaction_context({"request": 1}):
            await client.track("e", user)
        await client.track("e", plain)
        plain["call"] = 2
        await client.track("e", plain)
    assert [dict(event.context.attributes) for event in sink.events] == [
        {"api": 1},
        {"api": 2},
        {"api": 2, "client": 1},
        {"api": 2, "client": 1, "request": 1},
        {"api": 2, "client": 1, "call": 1},
        {"api": 2, "client": 1, "call": 2},
    ]
