"""What happens as an instance passes from one loop to another, or to a stop or an exit."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature._core.cross_loop.from_sync import SyncAccess
from aioopenfeature.errors import ErrorCode, ProviderFatalError
from aioopenfeature.providers import MultiProvider
from tests.delivery.spools import spooled
from tests.support.sinks import (
    FOR_EVER,
    USER,
    Flags,
    Slow,
    Store,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    numbered,
    raising,
    run_script,
    state,
    track,
    warnings,
)

pytestmark = pytest.mark.timeout(120)


def test_a_providers_stray_cancellation_is_one_failed_call_for_a_caller_on_another_loop():
    class Stray(Slow):
        async def resolve(self, *_):
            self.note("resolve")
            (future := asyncio.get_running_loop().create_future()).cancel()
            await future

    async def main():
        async with OpenFeature(provider) as api:
            ask = api.get_client().get_boolean_details
            return await anyio.to_thread.run_sync(anyio.run, ask, "flag", False)

    provider = Stray(ready=True)
    assert anyio.run(main).error_code is ErrorCode.GENERAL
    assert provider.log.count("resolve") == 1


def test_a_start_takes_over_from_the_background_loop_without_waiting_for_a_hung_sink():
    async def main():
        await api.start()
        await api.stop(60)

    store = broken(never, Store(delivery=Delivery(timeout=FOR_EVER)))
    api = spooled(None, store, timeout=FOR_EVER, flush_interval=0)
    api.get_sync_client().track("a", USER)
    anyio.run(eventually, lambda: store.calls)
    store.fault = None
    anyio.run(main)
    assert store.names == ["a"]


def test_flush_is_true_for_a_healthy_sink_when_loops_overlap(backend, tmp_path):
    async def job(number):
        await track(api, number)
        return await api.flush(60)

    api = spooled(tmp_path, store := broken(lambda _: anyio.sleep(0.005)))
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda n: anyio.run(job, n, backend=backend), range(24)))
    anyio.run(api.stop, backend=backend)
    assert (answers, set(store.names)) == ([True] * 24, set(numbered(24)))


@pytest.mark.usefixtures("time_to_close")
def test_a_sink_that_hangs_as_it_opens_is_down_after_one_loops_end(backend):
    class BlackHole(Store):
        open = never

    api = spooled(None, BlackHole(), timeout=0.1)
    anyio.run(track, api, "a", backend=backend)
    assert state(api) == "down"
    anyio.run(api.stop, 0)


def test_an_exit_does_not_chase_a_thread_that_goes_on_tracking():
    out, _ = run_script("""
        class Leisurely(Printer):
            async def export(self, events):
                await anyio.sleep(0.05)
                await super().export(events)

        def feed():
            while True:
                client.track("later", USER)
                time.sleep(0.005)

        client = OpenFeature(exporters=[Leisurely()], shutdown_timeout=3600).get_sync_client()
        client.track("first", USER)
        threading.Thread(target=feed, daemon=True).start()
        """)
    assert out[0].startswith("got first")


def test_a_loop_that_stalls_across_a_stops_deadline_still_stops_cleanly(caplog):
    async def main():
        await track(api, "a")
        await api.flush(0)
        await store.until(lambda: store.calls)
        asyncio.get_running_loop().call_later(0.05, time.sleep, 0.3)
        await api.stop(0.2)

    api = OpenFeature(exporters=[store := Store(stalled=True)])
    asyncio.run(main())
    assert counts(api) == (0, 1, 0, 0)
    assert not [text for text in warnings(caplog) if "background task" in text]


def test_events_from_between_two_loops_share_a_spool_file(tmp_path):
    api = spooled(tmp_path, store := Store())
    anyio.run(track, api, 0)
    for number in range(1, 10):
        api.get_client().track_nowait(str(number), USER)
        time.sleep(0.05)
    assert len(list(tmp_path.glob("*.sqlite3"))) <= 2
    anyio.run(api.stop)
    assert store.names == numbered(10)


def test_jobs_in_an_outage_do_not_each_leave_a_spool_file(tmp_path):
    api = spooled(tmp_path, broken(raising(ConnectionRefusedError)))
    for number in range(10):
        anyio.run(track, api, number)
    assert len(list(tmp_path.glob("*.sqlite3"))) <= 3
    anyio.run(api.stop, 0)


def test_a_stop_after_a_dead_loop_leaves_other_workers_backlogs_alone(tmp_path):
    out, _ = run_script(
        """
        async def job():
            await track(api, "a")
            assert await api.flush(60)

        def is_serving():
            return any("spool-store" in thread.name for thread in threading.enumerate())

        api = OpenFeature(exporters=[Store()], delivery=Delivery(spool=sys.argv[1]))
        loop = asyncio.new_event_loop()
        loop.run_until_complete(job())
        loop.close()
        asyncio.run(api.stop())
        anyio.run(eventually, lambda: not is_serving())
        print(counts(api))
        """,
        tmp_path,
    )
    assert out == ["(1, 0, 0, 0)"]


def test_a_replaced_provider_that_starts_only_once_does_not_hold_the_loops_end(backend):
    class Once(Tracker):
        def _final_shutdown(self):
            pass

    async def main():
        await api.start()
        await track(api, "a")
        await api.set_provider(Flags(), wait=False)

    old = broken(lambda _: anyio.sleep(0.2), Once())
    api = OpenFeature(old, shutdown_timeout=FOR_EVER)
    anyio.run(main, backend=backend)
    anyio.run(api.stop, backend=backend)
    assert (old.names, old.log) == (["a"], ["shutdown"])


def test_a_loops_end_lets_a_replaced_provider_finish_its_shutdown(backend):
    class Flushing(Slow):
        async def shutdown(self):
            await anyio.sleep(0.3)
            self.note("flushed")

    async def main():
        await api.start()
        await api.set_provider(Flags())

    api = OpenFeature(old := Flushing(ready=True))
    anyio.run(main, backend=backend)
    assert old.log == ["initialize", "flushed"]


def test_a_fatal_provider_is_not_initialised_again_as_the_loop_ends():
    async def clean_up_slowly():
        try:
            await never()
        finally:
            await asyncio.sleep(0.1)

    async def main():
        tasks.append(asyncio.create_task(clean_up_slowly()))
        await api.get_client().get_boolean_value("flag", False)

    tasks, provider = [], Slow(ProviderFatalError("revoked"), ready=True)
    api = OpenFeature(provider)
    asyncio.run(main())
    assert provider.log.count("initialize") == 1


def test_a_stop_that_comes_while_another_loop_is_ending_delivers(backend):
    class SlowToClose(Store):
        async def close(self):
            closing.set()
            await anyio.sleep(0.2)

    async def track_and_stop():
        await track(api, *range(1, 5))
        await api.stop(60)

    closing, api = threading.Event(), OpenFeature(exporters=[store := SlowToClose()])
    with ThreadPoolExecutor() as threads:
        first = threads.submit(anyio.run, track, api, 0, backend=backend)
        assert closing.wait(60)
        anyio.run(track_and_stop, backend=backend)
        first.result()
    assert store.names == numbered(5)


def test_set_provider_does_not_raise_if_the_owner_leaves_once_the_provider_is_ready():
    class SlowToClose(Flags):
        async def shutdown(self):
            await anyio.sleep(0.08)

    async def owner():
        await api.start()
        started.set()
        await eventually(lambda: new.log)

    started, new, api = threading.Event(), Slow(ready=True), OpenFeature(SlowToClose())
    with ThreadPoolExecutor() as threads:
        first = threads.submit(anyio.run, owner)
        assert started.wait(60)
        anyio.run(api.set_provider, new)
        first.result()
    assert new.log[0] == "initialize"


@pytest.mark.parametrize("is_child", [False, True])
def test_a_sync_caller_whose_provider_closes_as_it_wakes_waits_for_the_next_loop(
    is_child, monkeypatch
):
    class OnlyWhileOpen(Slow):
        answers_from_memory = True

        async def resolve(self, *question):
            assert self.log[-1] == "initialize"
            return await super().resolve(*question)

    async def reach_and_lose_the_loop(*arguments):
        resolve = await reach(*arguments)
        anyio.run(api.start)  # This takes the instance over, and closes it as the loop ends.
        return resolve

    reach = SyncAccess.reach
    monkeypatch.setattr(SyncAccess, "reach", reach_and_lose_the_loop)
    provider = OnlyWhileOpen(ready=True)
    api = OpenFeature(MultiProvider([provider]) if is_child else provider)
    details = api.get_sync_client().get_boolean_details("flag", False)
    anyio.run(api.stop)
    assert (details.value, details.error_message) == (True, None)
