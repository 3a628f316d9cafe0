import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from tests.support.sinks import USER, Flags, Store, Tracker, counts, numbered, track, warnings

pytestmark = pytest.mark.anyio


def small(overflow, size=3):
    # A stalled call must not time out, however slowly the test runs.
    return Delivery(size, overflow, max_concurrency=1, batch_size=1, timeout=3600)


async def occupy(api, sink):
    await track(api, "first")
    await sink.until(lambda: sink.in_flight)


@pytest.mark.parametrize(("overflow", "kept"), [("drop_newest", "012"), ("drop_oldest", "789")])
async def test_a_full_queue_drops_by_its_policy(overflow, kept):
    store = Store(stalled=True)
    async with OpenFeature(exporters=[store], delivery=small(overflow)) as api:
        await occupy(api, store)
        await track(api, *range(10))
        assert counts(api) == (0, 7, 0, 4)
        store.release()
    assert store.names == ["first", *kept]


@pytest.mark.slow
async def test_a_flood_is_counted_exactly_and_logged_sparingly(caplog):
    store = Store(stalled=True)
    async with OpenFeature(exporters=[store], delivery=small("drop_newest", 100)) as api:
        await occupy(api, store)
        await track(api, *["secret-name"] * 100_000)
        assert counts(api) == (0, 99_900, 0, 101)
        store.release()
    assert warnings(caplog) == [
        "store: 1 event(s) dropped: the queue is full",
        "store: 99899 event(s) dropped: the queue is full",
    ]


async def test_wait_holds_the_caller_until_there_is_room_but_not_the_other_sinks():
    store, other, returned = Store(stalled=True, delivery=small("wait")), Tracker(), []

    async def backfill():
        for number in range(20):
            await track(api, number)
            returned.append(number)

    async with OpenFeature(other, exporters=[store]) as api, anyio.create_task_group() as group:
        await occupy(api, store)
        group.start_soon(backfill)
        await other.until(lambda: len(other.events) == 5)
        await anyio.wait_all_tasks_blocked()
        assert returned == [0, 1, 2]
        store.release()
    assert store.names == ["first", *numbered(20)]


async def test_wait_loses_nothing_from_many_tasks():
    provider = Tracker()
    async with (
        OpenFeature(provider, delivery=small("wait")) as api,
        anyio.create_task_group() as group,
    ):
        for number in range(1000):
            group.start_soon(track, api, number)
    assert counts(api, "provider") == (1000, 0, 0, 0)


async def test_evaluation_and_track_nowait_do_not_wait_even_under_wait():
    store = Store(stalled=True)
    async with OpenFeature(Flags(), exporters=[store], delivery=small("wait", 1)) as api:
        await occupy(api, store)
        await track(api, "queued")
        api.get_client().track_nowait("dropped", USER)
        assert await api.get_client().get_boolean_value("flag", False, USER)
        assert counts(api) == (0, 2, 0, 2)
        store.release()


async def test_cancelled_waiters_keep_their_events_within_a_bound():
    sinks = [Store(stalled=True), Store(stalled=True, name="second")]
    async with OpenFeature(exporters=sinks, delivery=small("wait")) as api:
        await occupy(api, sinks[0])
        await occupy(api, sinks[1])
        await anyio.wait_all_tasks_blocked()
        for number in range(50):
            with anyio.CancelScope() as scope:
                scope.cancel()
                await track(api, number)
        assert counts(api) == counts(api, "second") == (0, 45, 0, 7)
        for sink in sinks:
            sink.release()
    assert sinks[0].names == ["first", "first", *numbered(5)]


async def test_a_stop_frees_the_waiters():
    store = Store(stalled=True)
    api = OpenFeature(exporters=[store], delivery=small("wait"))
    await occupy(api, store)
    async with anyio.create_task_group() as group:
        for number in range(10):
            group.start_soon(track, api, number)
        await anyio.wait_all_tasks_blocked()
        await api.stop(0)
    assert counts(api) == (0, 11, 0, 0)
