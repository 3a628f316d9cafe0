from functools import partial

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import PermanentError
from tests.support.sinks import (
    USER,
    Store,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    on_mock_clock,
    track,
)

pytestmark = pytest.mark.anyio


async def flush_around(api, action):
    """Do `action` while a flush is waiting, and return the flush's answer."""
    answers = []

    async def flush():
        answers.append(await api.flush())

    async with anyio.create_task_group() as group:
        group.start_soon(flush)
        await anyio.wait_all_tasks_blocked()
        await action()
    return answers[0]


async def test_flush_from_another_thread_is_false_for_every_refused_event():
    def track_and_flush():
        client.track("a", USER)
        return client.flush(60)

    async def refuse(_):
        await eventually(lambda: api._runtime.registry.lanes()[0].ledger.watches)
        raise PermanentError

    async with OpenFeature(exporters=[broken(refuse)]) as api:
        client = api.get_sync_client()
        answers = [await anyio.to_thread.run_sync(track_and_flush) for _ in range(60)]
    assert (set(answers), counts(api)) == ({False}, (0, 0, 60, 0))


async def test_flush_sends_a_part_filled_batch_at_once():
    store = Store(delivery=Delivery(flush_interval=3600))
    async with OpenFeature(exporters=[store]) as api:
        await track(api, "a", "b")
        assert await api.flush()
        assert store.names == ["a", "b"]
        assert await api.flush(0)


@pytest.mark.parametrize("later", [never, PermanentError()])
async def test_flush_takes_no_notice_of_later_events(later):
    provider = Tracker(None, later, stalled=True)
    async with OpenFeature(
        provider, delivery=Delivery(max_concurrency=1), shutdown_timeout=60
    ) as api:
        await track(api, "earlier")

        async def action():
            await track(api, "later")
            provider.release()

        assert await flush_around(api, action)
        await api.stop(0)
    assert provider.names == ["earlier"]


async def test_flush_is_false_for_a_pending_event_that_is_lost_but_not_for_an_older_loss():
    async with OpenFeature(exporters=[Store(PermanentError())]) as api:
        await track(api, "lost")
        assert not await api.flush()
        await track(api, "kept")
        assert await api.flush()


async def test_flush_is_false_if_a_later_event_pushes_an_earlier_one_out():
    provider = Tracker(stalled=True)
    delivery = Delivery(queue_size=1, overflow="drop_oldest", max_concurrency=1)
    async with OpenFeature(provider, delivery=delivery) as api:
        await track(api, "sent")
        await provider.until(lambda: provider.in_flight)
        await track(api, "pushed out")

        async def action():
            await track(api, "later")
            provider.release()

        assert not await flush_around(api, action)


@pytest.mark.parametrize("timeout", [None, 0, -1, 0.02])
async def test_flush_gives_up_on_a_sink_that_never_answers(timeout):
    async with OpenFeature(exporters=[Store(stalled=True)], shutdown_timeout=0.02) as api:
        await track(api, "a")
        assert not await api.flush(timeout)
        assert counts(api) == (0, 0, 0, 1)


async def test_a_stop_ends_a_flush():
    api = OpenFeature(exporters=[Store(stalled=True)], shutdown_timeout=3600)
    await track(api, "a")
    assert not await flush_around(api, lambda: api.stop(0))
    assert await api.flush()


async def test_flush_covers_a_provider_that_has_been_replaced():
    old = Tracker(stalled=True)
    async with OpenFeature(old) as api:
        await track(api, "a")
        await api.set_provider(Tracker(), wait=False)
        assert not await api.flush(0.01)
        old.release()
        assert await api.flush()
        assert old.names == ["a"]


async def test_persist_without_a_spool_is_true_only_if_nothing_is_pending():
    async with OpenFeature(exporters=[Store()]) as api:
        await track(api, "a")
        assert not await api.persist()
        await api.flush()
        assert await api.persist()


@on_mock_clock
async def test_a_lane_that_finishes_does_not_hide_the_progress_of_another():
    async def taking(seconds, _):
        await anyio.sleep(seconds)

    # In its first five seconds, the quick sink delivers one event and the slow one another. In the
    # next five, the quick one finishes and the slow one goes from one to two.
    quick = broken(partial(taking, 3), Store(name="quick", accept=["0", "1"]))
    slow = broken(partial(taking, 4), Store(name="slow"))
    delivery = Delivery(batch_size=1, max_concurrency=1)
    async with OpenFeature(exporters=[quick, slow], delivery=delivery, shutdown_timeout=5) as api:
        await track(api, *range(4))
        assert await api.flush()
