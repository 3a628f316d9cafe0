"""Who waits, and who is woken."""

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature._delivery.intake import pacing
from aioopenfeature.errors import RetryableError
from tests.delivery.spools import spooled
from tests.support.sinks import (
    USER,
    Slow,
    Store,
    Tracker,
    broken,
    counts,
    never,
    numbered,
    on_mock_clock,
    raising,
    track,
)


@pytest.mark.anyio
async def test_waiters_get_room_in_their_order_whatever_is_dropped_or_comes_meanwhile():
    turns = anyio.Semaphore(0)
    store = broken(lambda _: turns.acquire())
    delivery = Delivery(queue_size=3, overflow="wait", batch_size=1, max_concurrency=1)
    async with OpenFeature(exporters=[store], delivery=delivery) as api:
        await track(api, 0)
        await store.until(lambda: store.calls)
        await track(api, 1, 2, 3)
        async with anyio.create_task_group() as group:
            for number in range(4, 10):
                api.get_client().track_nowait("dropped", USER)
                group.start_soon(track, api, number)
                if number % 2:
                    turns.release()
                await anyio.wait_all_tasks_blocked()
            for _ in range(10):
                turns.release()
    assert [name for name in store.names if name != "dropped"] == numbered(10)


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("has_spool", [False, True])
async def test_many_tasks_that_each_track_a_little_lose_nothing_to_a_healthy_sink(
    tmp_path, has_spool
):
    async with spooled(tmp_path if has_spool else None, Store(), queue_size=10_000) as api:  # noqa: SIM117
        async with anyio.create_task_group() as group:
            for _ in range(600):
                group.start_soon(track, api, *range(40))
    assert counts(api) == (24_000, 0, 0, 0)


@pytest.mark.anyio
async def test_a_start_that_is_cancelled_closes_what_it_opened():
    tasks, store, provider = len(anyio.get_running_tasks()), Store(), Slow()

    async def enter():
        async with OpenFeature(provider, exporters=[store]):
            pytest.fail("the provider never became ready")

    async with anyio.create_task_group() as group:
        group.start_soon(enter)
        await store.until(lambda: store.log)
        group.cancel_scope.cancel()
    await anyio.wait_all_tasks_blocked()
    assert (store.log, len(anyio.get_running_tasks())) == (["open", "close"], tasks)


# On the mock clock, time passes only while a task sleeps.


async def seconds_asleep(function, *arguments):
    began = anyio.current_time()
    await function(*arguments)
    return anyio.current_time() - began


@on_mock_clock
async def test_an_evaluation_never_sleeps_for_a_lane_that_it_adds_nothing_to():
    async def evaluate():
        for _ in range(3000):
            await api.get_client().get_boolean_value("flag", False, USER)

    provider = broken(lambda _: anyio.sleep(0.05), Tracker())
    async with OpenFeature(provider, delivery=Delivery(queue_size=1000)) as api:
        for _ in range(1000):
            api.get_client().track_nowait("buy", USER)
        await provider.until(lambda: provider.events)
        assert await seconds_asleep(evaluate) == 0


@pytest.mark.parametrize("fault", [raising(RetryableError), raising(RetryableError, 60), never])
@on_mock_clock
async def test_a_flood_never_sleeps_for_a_sink_that_is_down(fault):
    delivery = Delivery(queue_size=100, max_concurrency=2)
    async with OpenFeature(exporters=[store := Store()], delivery=delivery) as api:
        await track(api, "delivered")
        assert await api.flush()
        store.fault = fault
        await track(api, "stuck")
        await anyio.sleep(15)
        assert await seconds_asleep(track, api, *range(3000)) == 0
        store.fault = None
        await api.flush(100)


@on_mock_clock
async def test_requests_never_sleep_for_a_sink_that_is_slow():
    async def request():
        slept.append(await seconds_asleep(track, api, "a", "b"))

    slept, provider = [], broken(lambda _: anyio.sleep(0.5), Tracker())
    async with OpenFeature(provider, delivery=Delivery(queue_size=50, max_concurrency=2)) as api:
        for _ in range(100):
            async with anyio.create_task_group() as group:
                for _ in range(5):
                    group.start_soon(request)
            await anyio.sleep(0.03)
        assert counts(api, "provider")[1] > 0
        provider.fault = None
    assert set(slept) == {0}


@pytest.mark.anyio
@pytest.mark.parametrize(("other_work", "most_naps"), [(0, 100), (1, 3000)], ids=["idle", "busy"])
async def test_a_flood_stops_sleeping_for_a_sink_that_is_only_slow(
    monkeypatch, other_work, most_naps
):
    async def sleep(seconds):
        naps.append(seconds)
        await anyio.lowlevel.checkpoint()

    naps, store = [], Store()
    monkeypatch.setattr(pacing, "process_time", lambda: len(naps) * other_work)
    delivery = Delivery(queue_size=100, max_concurrency=1, timeout=3600)
    async with OpenFeature(exporters=[store], delivery=delivery, shutdown_timeout=0) as api:
        await track(api, "delivered")
        assert await api.flush(60)
        store.stalled = True
        monkeypatch.setattr(anyio, "sleep", sleep)
        await track(api, *range(5000))
    assert 0 < len(naps) < most_naps
