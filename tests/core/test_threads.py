"""Threads and their loops, sharing one instance."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.providers import MultiProvider
from tests.support.sinks import USER, Flags, Slow, Store, Tracker, counts, numbered, track


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.00005)
    yield
    sys.setswitchinterval(interval)


class StartsOnce(Slow):
    def _final_shutdown(self):
        pass


@pytest.mark.parametrize(
    "make_provider",
    [
        Flags,
        lambda: Slow(ready=True),
        lambda: StartsOnce(ready=True),
        lambda: MultiProvider([Flags()]),
    ],
    ids=["plain", "initialised", "starts once", "multi"],
)
def test_a_loop_for_each_request_in_many_threads_gives_no_defaults(backend, make_provider):
    store = Store(kinds="tracking")
    api = OpenFeature(make_provider(), exporters=[store], startup_timeout=60)

    async def request():
        details = await api.get_client().get_boolean_details("flag", False, USER)
        await track(api, "buy")
        return details.error_message

    with ThreadPoolExecutor(4) as pool:
        errors = set(pool.map(lambda _: anyio.run(request, backend=backend), range(200)))
    anyio.run(api.stop, backend=backend)
    assert (errors, counts(api)) == ({None}, (200, 0, 0, 0))


@pytest.mark.anyio
async def test_swapping_providers_loses_no_other_threads_event(frequent_switches):
    store, enough, sent = Store(delivery=Delivery(queue_size=10**7)), threading.Event(), []

    def work():
        while not enough.is_set():
            sent.append(api.get_client().track_nowait("a", USER))

    async with OpenFeature(Tracker(), exporters=[store]) as api, anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, work)
        for _ in range(100):
            await api.set_provider(Flags())
        enough.set()
    assert counts(api) == (len(sent), 0, 0, 0)


def test_an_evaluation_goes_on_alone_when_the_owners_loop_pauses():
    class Remote(Slow):
        async def resolve(self, *arguments):
            if asyncio.get_running_loop() is owner:
                self.note("asked")
                await anyio.sleep_forever()
            return await super().resolve(*arguments)

    owner, provider = asyncio.new_event_loop(), Remote(ready=True)
    api = OpenFeature(provider)

    async def own():
        await api.start()
        answer = pool.submit(anyio.run, api.get_client().get_boolean_value, "flag", False)
        await provider.until(lambda: "asked" in provider.log)
        return answer

    with ThreadPoolExecutor(1) as pool:
        assert owner.run_until_complete(own()).result() is True
    owner.close()


@pytest.mark.anyio
async def test_a_call_that_hangs_in_its_thread_fails_no_event_behind_it():
    release, names = threading.Event(), []

    class Blocking(Flags):
        def track(self, name, context, details):
            names.append(name)
            release.wait()

    async with OpenFeature(Blocking(), delivery=Delivery(max_concurrency=1, timeout=0.2)) as api:
        await track(api, *range(4))
        assert not await api.flush(0.7)
        assert counts(api, "provider") == (0, 0, 1, 3)
        release.set()
    assert names == numbered(4)
