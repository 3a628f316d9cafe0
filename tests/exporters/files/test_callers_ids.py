"""Events with the caller's own ids and times, in files and in object stores."""

import re
import threading
from itertools import count
from urllib.parse import unquote

import anyio
import msgspec
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import PartialError
from aioopenfeature.exporters import FileExporter, ObjectStoreExporter
from tests.exporters.files.support import exposure, files, full_disk, parse, purchase, rows
from tests.support.http import HttpStub, Response

pytestmark = pytest.mark.anyio

STORED = Response(200, headers={"ETag": '"1"'})
NOON = "2026-03-01T12:00:00Z"


def with_id(event, id="../order/1"):
    return msgspec.structs.replace(event, id=id)


def users(found):
    return sorted(row["userKey"] for row in found)


@pytest.fixture
def bucket():
    pytest.importorskip("obstore")
    with HttpStub(lambda _: STORED) as stub:
        keys = {"access_key_id": "dummy", "secret_access_key": "dummy", "endpoint": stub.url}
        stub.exporter = ObjectStoreExporter("s3://events", config=keys)
        yield stub


def objects(bucket):
    return {r.path: r.body for r in bucket.requests if r.status == 200}


def stored(bucket):
    return [row for key, data in objects(bucket).items() for row in parse(key, data)]


async def test_later_events_with_one_id_and_one_time_are_all_written(tmp_path, options):
    exporter = FileExporter(tmp_path, **options)
    for batch in ("ab", "c", "c"):
        await exporter.export([with_id(purchase(user, when=NOON)) for user in batch])
    assert users(rows(tmp_path)) == [*"abcc"]
    assert {row["eventId"] for row in rows(tmp_path)} == {"../order/1"}
    assert not any("order" in name for name in files(tmp_path))


async def test_one_id_on_both_sides_of_a_failed_write(tmp_path, options):
    exporter = FileExporter(tmp_path, **options)
    events = [with_id(purchase("a")), with_id(exposure("b"))]
    with full_disk(after=1), pytest.raises(PartialError) as caught:
        await exporter.export(events)
    assert caught.value.retry == {"../order/1"}
    await exporter.export([with_id(purchase("c"))])  # Another batch may come before the retry.
    await exporter.export(events)
    assert users(rows(tmp_path)) == [*"abc"]


async def test_one_id_on_both_sides_of_a_failed_upload(bucket):
    events = [with_id(purchase("a")), with_id(exposure("b"))]
    bucket.respond = lambda request: 503 if "/feature/" in request.path else STORED
    with pytest.raises(PartialError) as caught:
        await bucket.exporter.export(events)
    assert caught.value.retry == {"../order/1"}
    bucket.respond = lambda _: STORED
    await bucket.exporter.export([with_id(exposure("c"))])
    await bucket.exporter.export([*events, with_id(purchase("d"))])
    assert users(stored(bucket)) == [*"abcd"]
    assert not any("order" in key for key in objects(bucket))


async def test_an_oversized_event_does_not_take_another_with_its_id_along(tmp_path):
    exporter = FileExporter(tmp_path, delivery=Delivery(max_event_bytes=1_000, flush_interval=60))
    async with OpenFeature(exporters=[exporter]) as api:
        track = api.get_client().track
        await track("large", None, {"text": "\0" * 500}, event_id=1)
        for _ in range(200):
            await track("between")
        await track("small", event_id=1)
    assert [row["key"] for row in rows(tmp_path)] == ["between"] * 200 + ["small"]
    assert api.stats()[exporter.name].failed == 1


async def test_backdated_events_among_new_ones_continue_their_days_files(tmp_path):
    exporter = FileExporter(tmp_path, filename="{date}/{kind}-{timestamp}-{id}.jsonl")
    times = [NOON, "1969-12-31T23:59:59Z", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
    for when in times * 3:
        await exporter.export([purchase(when=when)])
    assert [re.sub(r"-\w{24}\.jsonl", "", name) for name in files(tmp_path)] == [
        f"{when[:10]}/tracking-{re.sub('[-:]', '', when)}" for when in sorted(times)
    ]
    assert len(rows(tmp_path)) == 12


async def test_a_backfill_of_more_days_than_fit_in_a_timeout_gets_ahead(bucket):
    events = [purchase(str(day), when=f"2026-03-{day:02}T12:00:00Z") for day in range(1, 31)]
    numbers, hanging, released = count(1), threading.Semaphore(0), threading.Event()

    def respond(request):
        if next(numbers) % 11 == 0:
            hanging.release()
            released.wait(60)
        return STORED

    bucket.respond = respond
    for _ in range(2):
        async with anyio.create_task_group() as call:
            call.start_soon(bucket.exporter.export, events)
            assert await anyio.to_thread.run_sync(hanging.acquire, True, 60)
            call.cancel_scope.cancel()
    released.set()
    await bucket.exporter.export(events)
    assert len(bucket.requests) == 32
    assert users(stored(bucket)) == sorted(str(day) for day in range(1, 31))
    for key, data in objects(bucket).items():
        assert f"/date=2026-03-{int(parse(key, data)[0]['userKey']):02}/" in unquote(key)
