"""Tight loops give way, and requests are left alone."""

import asyncio
import sys
import threading
import time

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from tests.support.sinks import USER, Flags, Store, Tracker, counts, never, numbered, track

pytestmark = pytest.mark.anyio


async def test_a_tight_loop_lets_other_tasks_run_and_can_be_cancelled():
    async with OpenFeature(Tracker(never), shutdown_timeout=0) as api:
        client = api.get_client()
        for call in (lambda: client.track("a", USER), lambda: client.get_boolean_value("f", False)):

            async def spin(call=call):
                while True:
                    await call()

            async with anyio.create_task_group() as group:
                group.start_soon(spin)
                await anyio.lowlevel.checkpoint()
                await anyio.lowlevel.checkpoint()
                group.cancel_scope.cancel()
    assert sum(counts(api, "provider")) > 0


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_calls_that_a_callback_drives_outside_any_task_do_not_raise(anyio_backend):
    def drive():  # As Twisted runs a coroutine on its asyncio reactor.
        try:
            track(api, *range(200)).send(None)
        except Exception as error:
            ended.set_result(type(error))

    ended = asyncio.get_running_loop().create_future()
    async with OpenFeature(exporters=[store := Store()]) as api:
        asyncio.get_running_loop().call_soon(drive)
        assert await ended is StopIteration
    assert store.names == numbered(200)


async def test_requests_are_never_paused_however_many_share_a_turn():
    order = []

    async def request(number):
        order.append(number)
        await track(api, "a", "b")
        order.append(number)

    async with OpenFeature(Tracker(stalled=True), shutdown_timeout=0) as api:  # noqa: SIM117
        async with anyio.create_task_group() as group:
            for number in range(3000):
                group.start_soon(request, number)
    assert order[::2] == order[1::2]


@pytest.mark.parametrize(
    "size",
    [1, 10, 100, *(pytest.param(n, marks=pytest.mark.slow) for n in (256, 1000, 1100, 100_000))],
)
async def test_a_tight_loop_loses_nothing_to_healthy_sinks(size):
    total = min(size * 100, 50_000)
    async with OpenFeature(
        Tracker(), exporters=[Store()], delivery=Delivery(queue_size=size), shutdown_timeout=120
    ) as api:
        await track(api, *range(total))
    assert counts(api) == counts(api, "provider") == (total, 0, 0, 0)


@pytest.mark.parametrize("size", [1, 2, 10])
async def test_a_tiny_queue_loses_nothing_when_each_turn_of_the_loop_is_long(size):
    async def hog():
        while True:
            time.sleep(0.002)  # noqa: ASYNC251
            await anyio.lowlevel.checkpoint()

    api = OpenFeature(Tracker(), exporters=[Store()], delivery=Delivery(queue_size=size))
    async with api, anyio.create_task_group() as group:
        group.start_soon(hog)
        await track(api, *range(40))
        group.cancel_scope.cancel()
    assert counts(api) == counts(api, "provider") == (40, 0, 0, 0)


async def test_a_sink_whose_threads_all_hang_holds_up_no_request():
    release, order = threading.Event(), []

    class Hung(Flags):
        def track(self, *_):
            release.wait()

    async def request(number):
        order.append(number)
        await api.get_client().get_boolean_value("flag", False, USER)
        order.append(number)

    delivery = Delivery(queue_size=4, max_concurrency=1, timeout=0.05)
    try:
        async with OpenFeature(Hung(), delivery=delivery, shutdown_timeout=0) as api:
            await track(api, "hangs")
            assert not await api.flush()
            await track(api, *range(4))
            async with anyio.create_task_group() as group:
                for number in range(20):
                    group.start_soon(request, number)
    finally:
        release.set()
    assert order[::2] == order[1::2]


if sys.version_info >= (3, 12):

    def test_a_tight_loop_of_eager_tasks_lets_other_tasks_run():
        async def main():
            loop = asyncio.get_running_loop()
            async with OpenFeature(exporters=[Store()]) as api:
                loop.set_task_factory(asyncio.eager_task_factory)
                loop.call_soon((turned := asyncio.Event()).set)
                for _ in range(5000):
                    await asyncio.gather(track(api, "a"), track(api, "b"))
                assert turned.is_set()
            assert counts(api) == (10_000, 0, 0, 0)

        asyncio.run(main())
