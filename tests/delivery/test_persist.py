"""With concurrent callers, each `persist` answers for its own caller's events."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import RetryableError
from tests.delivery.spools import spooled
from tests.support.sinks import USER, Store, broken, raising

pytestmark = pytest.mark.anyio

INVALID = {"value": "many"}
TOO_LARGE = {"for the spool": {"text": "x" * 300_000}, "for the queue": {"text": "x" * 2_000_000}}
LOSSES = {"invalid": INVALID, **TOO_LARGE}


def instance(folder):
    return OpenFeature(exporters=[Store()], delivery=Delivery(spool=folder, queue_bytes=10**6))


async def in_a_task(function, *arguments):
    answers = []

    async def run():
        answers.append(await function(*arguments))

    async with anyio.create_task_group() as group:
        group.start_soon(run)
    return answers[0]


async def request(api, details=None):
    await api.get_client().track("purchase", USER, details)
    return await api.persist(60)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("asks_in_a_task", [False, True])
async def test_a_task_hears_of_its_loss_although_others_ask_first(tmp_path, loss, asks_in_a_task):
    async with instance(tmp_path) as api:
        await api.get_client().track("lost", USER, LOSSES[loss])
        await in_a_task(request, api)
        assert await in_a_task(request, api)
        await api.get_client().track("fine", USER)
        assert not await (in_a_task(api.persist, 60) if asks_in_a_task else api.persist(60))
        assert await api.persist(60)


@pytest.mark.parametrize("loss", LOSSES)
def test_so_does_a_thread(tmp_path, loss):
    with instance(tmp_path) as api, ThreadPoolExecutor(1) as other:
        (client := api.get_sync_client()).track("lost", USER, LOSSES[loss])
        other.submit(client.persist, 60).result()
        assert other.submit(client.persist, 60).result()
        assert [client.persist(60), client.persist(60)] == [False, True]


@pytest.mark.parametrize("loss", TOO_LARGE)
async def test_a_loss_that_nobody_has_heard_of_is_told_to_the_next_who_asks(tmp_path, loss):
    async with instance(tmp_path) as api:
        await in_a_task(api.get_client().track, "lost", USER, TOO_LARGE[loss])
        assert [await api.persist(60), await api.persist(60)] == [False, True]


async def test_an_invalid_event_does_not_concern_other_callers(tmp_path):
    async with instance(tmp_path) as api:
        await in_a_task(api.get_client().track, "page-view", USER, INVALID)
        assert await in_a_task(request, api)
        assert not await in_a_task(request, api, INVALID)


async def test_with_a_full_spool_every_event_that_was_called_safe_arrives(tmp_path):
    safe, sink = set(), broken(raising(RetryableError, "down"))

    async def pay(name):
        await api.get_client().track(name, USER, {"note": "x" * 300})
        if await api.persist(60):
            safe.add(name)

    delivery = Delivery(spool=tmp_path, spool_max_bytes=2**17)
    async with OpenFeature(exporters=[sink], delivery=delivery) as api:
        for wave in range(20):
            async with anyio.create_task_group() as group:
                for number in range(50):
                    group.start_soon(pay, f"{wave}-{number}")
            if api.stats()["store"].dropped:
                break
        sink.fault = None
        assert await api.flush(60)
    assert api.stats()["store"].dropped
    assert set() < safe <= set(sink.names)


async def test_a_spool_that_evicts_sends_the_rest_without_waiting_to_fill_a_batch(tmp_path):
    settings = {"spool_max_bytes": 2**17, "overflow": "drop_oldest", "flush_interval": 3600}
    async with spooled(tmp_path, sink := Store(), **settings) as api:
        while not api.stats()["store"].dropped:
            await api.get_client().track("purchase", USER, {"note": "x" * 2000})
            await api.persist(60)
        with anyio.fail_after(60):
            await sink.until(lambda: sink.events)
