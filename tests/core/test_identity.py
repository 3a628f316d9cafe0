"""The caller's own id and time, and aliases."""

from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import pytest

from aioopenfeature import Delivery, OpenFeature
from tests.model.support import record
from tests.support.sinks import USER, Store, counts

pytestmark = pytest.mark.anyio

NOON = datetime(2024, 5, 1, 12, 0, 0, 123456, tzinfo=UTC)


async def test_the_callers_id_is_the_event_id(tmp_path):
    given = [-7, 0, UUID(int=1), "order 1/é\n", "x" * 200]

    async def act(client):
        for one in given:
            await client.track("e", USER, event_id=one)

    events = await record(tmp_path, act)
    assert [event.to_dict()["eventId"] for event in events] == list(map(str, given))


@pytest.mark.parametrize("spool", [False, True])
async def test_the_callers_time_is_kept_to_the_microsecond(tmp_path, spool):
    times = [NOON, NOON.replace(year=1960), datetime.max.replace(tzinfo=UTC)]
    same = [NOON.replace(tzinfo=None), NOON.astimezone(timezone(timedelta(hours=-7)))]
    store = Store(delivery=Delivery(spool=tmp_path if spool else None, max_concurrency=1))
    async with OpenFeature(exporters=[store]) as api:
        for time in times + same:
            api.get_client().track_nowait("e", USER, event_id="same", timestamp=time)
    assert [event.timestamp for event in store.events] == [*times, NOON, NOON]
    assert {event.id for event in store.events} == {"same"}
    assert store.events[0].to_dict()["creationDateMs"] == 1714564800123


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"event_id": ""}, "event_id is empty"),
        ({"event_id": " "}, "event_id is empty"),
        ({"event_id": "x" * 201}, "the limit is 200 characters"),
        ({"event_id": -(10**5000)}, "the limit is 200 characters"),
        ({"event_id": True}, "event_id is a bool"),
        ({"event_id": 1.5}, "event_id is a float"),
        ({"timestamp": 1714564800}, "timestamp is a int, not a datetime"),
        ({"timestamp": date(2024, 5, 1)}, "timestamp is a date, not a datetime"),
        ({"timestamp": datetime.min.replace(tzinfo=timezone.max)}, "not a time that UTC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_wrong_id_or_time_fails_that_event_alone(caplog, keywords, cause):
    store = Store()
    async with OpenFeature(exporters=[store]) as api:
        await api.get_client().track("wrong", USER, **keywords)
        await api.get_client().track("right", USER)
    assert (store.names, api.stats()["store"].failed) == (["right"], 1)
    [message] = caplog.messages
    assert "'wrong'" in message
    assert cause in message


async def test_an_alias_names_the_earlier_key_as_a_context_would(tmp_path):
    async def act(client):
        await client.alias("cookie", USER)
        client.context = USER
        await client.alias(42)

    lines = [event.to_dict() for event in await record(tmp_path, act)]
    assert [(line["key"], line["userKey"], line["trackingEventDetails"]) for line in lines] == [
        ("$alias", "user-1", {"previousKey": "cookie"}),
        ("$alias", "user-1", {"previousKey": "42"}),
    ]


@pytest.mark.parametrize("previous", [None, "", 1.5])
async def test_an_alias_of_nobody_fails(caplog, previous):
    async with OpenFeature(exporters=[Store()]) as api:
        await api.get_client().alias(previous, USER)
    assert (counts(api)[0], api.stats()["store"].failed) == (0, 1)
    assert "previous_key is not a targeting key" in caplog.text
