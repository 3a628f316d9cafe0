"""With concurrent callers, each `persist` answers for its own caller's events."""

from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import RetryableError
from tests.support.sinks import USER, Store, broken, raising

pytestmark = pytest.mark.anyio

LOSSES = {
    "invalid": {"value": "many"},
    "refused by the spool's thread": {"text": "x" * 300_000},
    "refused by the queue": {"text": "x" * 2_000_000},
}


def instance(folder):
    return OpenFeature(exporters=[Store()], delivery=Delivery(spool=folder, queue_bytes=10**6))


async def in_another_task(function):
    answers = []

    async def run():
        answers.append(await function())

    async with anyio.create_task_group() as group:
        group.start_soon(run)
    return answers[0]


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_task_hears_of_its_loss_although_another_heard_first(tmp_path, loss):
    async def later_request():
        await client.track("fine", USER)
        return await api.persist(60)

    async with instance(tmp_path) as api:
        await (client := api.get_client()).track("lost", USER, LOSSES[loss])
        assert not await in_another_task(lambda: api.persist(60))
        assert await in_another_task(later_request)
        await client.track("fine", USER)
        assert [await api.persist(60), await api.persist(60)] == [False, True]


@pytest.mark.parametrize("loss", LOSSES)
def test_so_does_a_thread(tmp_path, loss):
    with instance(tmp_path) as api, ThreadPoolExecutor(1) as other:
        (client := api.get_sync_client()).track("lost", USER, LOSSES[loss])
        assert not other.submit(client.persist, 60).result()
        assert other.submit(client.persist, 60).result()
        assert [client.persist(60), client.persist(60)] == [False, True]


async def test_with_a_full_spool_every_event_that_was_called_safe_arrives(tmp_path):
    safe, sink = set(), broken(raising(RetryableError, "down"))

    async def request(name):
        await api.get_client().track(name, USER, {"note": "x" * 300})
        if await api.persist(60):
            safe.add(name)

    delivery = Delivery(spool=tmp_path, spool_max_bytes=2**17)
    async with OpenFeature(exporters=[sink], delivery=delivery) as api:
        for wave in range(20):
            async with anyio.create_task_group() as group:
                for number in range(50):
                    group.start_soon(request, f"{wave}-{number}")
            if api.stats()["store"].dropped:
                break
        sink.fault = None
        assert await api.flush(60)
    assert api.stats()["store"].dropped
    assert set() < safe <= set(sink.names)
