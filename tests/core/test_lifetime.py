import asyncio
import threading
from contextvars import Context

import anyio
import pytest

from aioopenfeature import Delivery, ErrorCode, OpenFeature, ProviderEvent, ProviderStatus
from aioopenfeature.errors import ProviderFatalError, ProviderNotReadyError, RetryableError
from tests.support.sinks import (
    USER,
    Flags,
    Slow,
    Store,
    Tracker,
    counts,
    never,
    numbered,
    track,
    warnings,
)

pytestmark = pytest.mark.anyio


class Unopenable(Store):
    def __init__(self, *failures, **options):
        super().__init__(**options)
        self.failures = list(failures)

    async def open(self):
        self.note("open")
        if self.failures:
            failure = self.failures.pop(0)
            if failure is never:
                await never()
            raise failure


def our_tasks():
    return [task.name for task in anyio.get_running_tasks() if "aioopenfeature" in str(task.name)]


async def test_a_stop_drains_then_closes_and_leaves_no_task(caplog):
    provider, store = Tracker(), Store(delivery=Delivery(flush_interval=3600))
    async with OpenFeature(provider, exporters=[store]) as api:
        await track(api, *range(10))
        assert our_tasks()
    assert provider.names == store.names == numbered(10)
    assert (provider.log, store.log) == (["shutdown"], ["open", "close"])
    assert (our_tasks(), warnings(caplog)) == ([], [])


async def test_between_stop_and_start_evaluations_default_and_events_are_dropped():
    provider, store = Slow(ready=True), Store(kinds="tracking")
    api = OpenFeature(provider, exporters=[store])
    client = api.get_client()
    for _ in range(2):
        await api.start()
        await api.start()
        assert await client.get_boolean_value("flag", False)
        await client.track("running", USER)
        await api.stop()
        await api.stop()
        details = await client.get_boolean_details("flag", False)
        assert (details.value, details.error_code) == (False, ErrorCode.PROVIDER_NOT_READY)
        await client.track("stopped", USER)
    assert provider.log == ["initialize", "shutdown"] * 2
    assert store.log == ["open", "close"] * 2
    assert counts(api) == counts(api, "provider") == (2, 2, 0, 0)


async def test_start_and_stop_may_come_from_different_tasks_and_overlap():
    store = Store()
    api = OpenFeature(exporters=[store])
    for action in (api.start, api.stop):
        async with anyio.create_task_group() as group:
            group.start_soon(action)
            group.start_soon(action)
    assert store.log == ["open", "close"]


async def test_a_start_during_a_stop_waits_for_it():
    store = Store(stalled=True)
    api = OpenFeature(exporters=[store])
    await track(api, "before")
    async with anyio.create_task_group() as group:
        group.start_soon(api.stop)
        await store.until(lambda: store.in_flight)
        group.start_soon(api.start)
        await anyio.wait_all_tasks_blocked()
        store.release()
    await track(api, "after")
    await api.stop()
    assert (store.names, store.log) == (["before", "after"], ["open", "close"] * 2)


async def test_an_exception_from_the_body_comes_out_as_itself_after_the_drain():
    store = Store()

    async def body():
        async with OpenFeature(exporters=[store]) as api:
            await track(api, "a")
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await body()
    assert store.names == ["a"]


async def test_a_cancelled_body_still_drains():
    store = Store()
    with anyio.CancelScope() as scope:
        async with OpenFeature(exporters=[store]) as api:
            await track(api, "a")
            scope.cancel()
            await never()
    assert (store.names, store.log) == (["a"], ["open", "close"])


async def evaluate(api, answers, task_status):
    # `wait_all_tasks_blocked` can miss this task for ever: both poll, and they may wake together.
    task_status.started()
    answers.append(await api.get_client().get_boolean_value("flag", False))


async def test_the_first_awaited_call_starts_it_and_only_evaluations_wait():
    provider, answers = Slow(), []
    api = OpenFeature(provider)
    await anyio.to_thread.run_sync(api.get_client().track_nowait, "early", USER)
    await track(api, "first")
    async with anyio.create_task_group() as group:
        await group.start(evaluate, api, answers)
        assert answers == []
        provider.become_ready()
    await api.stop()
    assert (answers, provider.names) == ([True], ["early", "first"])


async def test_a_stop_delivers_what_was_tracked_before_any_start():
    store = Store()
    api = OpenFeature(exporters=[store])
    await anyio.to_thread.run_sync(api.get_client().track_nowait, "early", USER)
    await api.stop()
    assert store.names == ["early"]


async def test_an_outage_at_the_start_warns_gives_defaults_and_is_retried(caplog):
    provider = Slow(ConnectionError("down"), TimeoutError(), ready=True)
    async with OpenFeature(provider) as api:
        client, ready = api.get_client(), anyio.Event()
        assert client.get_provider_status() is ProviderStatus.ERROR
        assert await client.get_boolean_value("flag", False) is False
        client.add_handler(ProviderEvent.PROVIDER_READY, lambda _: ready.set())
        await ready.wait()
        assert await client.get_boolean_value("flag", False) is True
    assert provider.log == ["initialize"] * 3 + ["shutdown"]
    assert ["down" in line for line in warnings(caplog)] == [True, False]  # And the flag's.


async def test_a_provider_that_recovers_by_itself_is_not_initialised_again():
    provider = Slow(ConnectionError(), ready=True)
    async with OpenFeature(provider) as api:
        provider.emit(ProviderEvent.PROVIDER_READY)
        await track(api, "a")
        assert await api.flush()
        await anyio.wait_all_tasks_blocked()
    assert provider.log == ["initialize", "shutdown"]


async def test_a_fatal_provider_fails_the_start_and_closes_the_rest():
    store = Store()
    with pytest.raises(ProviderFatalError, match="bad key"):
        await OpenFeature(
            Slow(ProviderFatalError("bad key"), ready=True), exporters=[store]
        ).start()
    assert (store.log, our_tasks()) == (["open", "close"], [])


async def test_an_exporter_that_is_set_up_wrongly_raises_at_start_and_at_add():
    api = OpenFeature(exporters=[Unopenable(PermissionError("read-only"))])
    with pytest.raises(PermissionError, match="read-only"):
        await api.start()
    async with api:
        with pytest.raises(ValueError, match="no such table"):
            await api.add_exporter(Unopenable(ValueError("no such table"), name="late"))
        await track(api, "a")
    assert (counts(api), counts(api, "late")) == ((1, 0, 0, 0), (0, 0, 0, 0))


@pytest.mark.parametrize("outage", [ConnectionError(), RetryableError(), never])
async def test_an_exporter_in_an_outage_is_opened_again_and_loses_nothing(outage):
    store = Unopenable(outage, outage, delivery=Delivery(timeout=0.05))
    async with OpenFeature(exporters=[store]) as api:
        await track(api, "a")
    assert (store.names, store.log) == (["a"], ["open"] * 3 + ["close"])


async def test_a_start_that_fails_does_not_try_to_open_again_as_it_stops():
    store = Unopenable(*[PermissionError("read-only")] * 9)
    with pytest.raises(PermissionError):
        await OpenFeature(exporters=[store]).start()
    assert store.log == ["open"]


async def test_an_unstarted_instance_logs_its_errors_and_raises_none(caplog):
    api = OpenFeature(Slow(ProviderFatalError("bad key"), ready=True))
    details = await api.get_client().get_boolean_details("flag", False)
    await api.stop()
    assert details.error_code is ErrorCode.PROVIDER_FATAL
    assert ["bad key" in line for line in warnings(caplog)] == [True, True]  # And the flag's.


@pytest.mark.usefixtures("time_to_close")
async def test_closing_goes_on_past_plugins_that_fail_or_hang(caplog):
    class Raising(Store):
        async def close(self):
            raise OSError("cannot close")

    class Hanging(Flags):
        shutdown = never

    store = Store()
    async with OpenFeature(Hanging(), exporters=[Raising(name="r"), store], shutdown_timeout=0.1):
        pass
    assert store.log == ["open", "close"]
    assert sorted(warnings(caplog)) == [
        "Provider 'Hanging' did not close in time",
        "r failed to close: OSError: cannot close",
    ]


async def test_run_starts_after_initialize_is_restarted_and_is_cancelled_before_shutdown():
    class Polling(Slow):
        async def run(self):
            self.note("run")
            if self.log.count("run") == 1:
                raise OSError("poll failed")
            try:
                await never()
            finally:
                self.note("cancelled")

    provider = Polling(ready=True)
    async with OpenFeature(provider):
        await provider.until(lambda: provider.log.count("run") == 2)
    assert provider.log == ["initialize", "run", "run", "cancelled", "shutdown"]


async def test_a_sink_hung_in_a_thread_cannot_hold_the_stop():
    entered, release = threading.Event(), threading.Event()

    class Blocking(Flags):
        def track(self, name, context, details):
            entered.set()
            release.wait()

    async with OpenFeature(Blocking(), shutdown_timeout=0.05) as api:
        await track(api, *range(200))
        await anyio.to_thread.run_sync(entered.wait)
        assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
    release.set()
    assert counts(api, "provider") == (0, 200, 0, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("time_to_close")
async def test_a_sink_that_swallows_cancellation_cannot_hold_the_stop_and_is_named(caplog):
    relent = anyio.Event()

    async def stubborn(_):
        with anyio.CancelScope(shield=True):
            await relent.wait()

    store = Store(stubborn, delivery=Delivery(flush_interval=0))
    async with OpenFeature(exporters=[store], shutdown_timeout=0.1) as api:
        await track(api, "a")
        await store.until(lambda: store.calls)
    assert "store has not ended although it was cancelled" in " ".join(warnings(caplog))
    relent.set()
    while our_tasks():
        await anyio.lowlevel.checkpoint()
    assert (counts(api), store.log) == ((0, 1, 0, 0), ["open", "close"])


async def test_queued_events_reach_the_old_provider_before_it_is_shut_down():
    old, new = Tracker(stalled=True), Tracker()
    async with OpenFeature(old) as api:
        await track(api, *range(100))
        await api.set_provider(new)
        await track(api, "new")
        assert old.log == []
        old.release()
        await old.until(lambda: old.log)
        assert len(old.events) == 100
    assert (new.names, old.log) == (["new"], ["shutdown"])
    assert counts(api, "provider") == (101, 0, 0, 0)


async def test_an_old_provider_that_never_answers_is_given_up_on():
    old = Tracker(stalled=True)
    async with OpenFeature(old, shutdown_timeout=0.05) as api:
        await track(api, *range(100))
        await api.set_provider(Flags())
        await old.until(lambda: old.log)
    assert counts(api, "provider") == (0, 100, 0, 0)


async def test_an_evaluation_in_progress_ends_before_its_provider_is_shut_down():
    class Remote(Flags):
        async def resolve(self, *arguments):
            await self.receive([])
            self.note("answered")
            return await super().resolve(*arguments)

    old = Remote(stalled=True)
    async with OpenFeature(old) as api, anyio.create_task_group() as group:
        group.start_soon(api.get_client().get_boolean_value, "flag", False)
        await old.until(lambda: old.in_flight)
        await api.set_provider(Flags())
        old.release()
    assert old.log == ["answered", "shutdown"]


@pytest.mark.parametrize("wait", [True, False])
async def test_a_provider_can_come_back_at_any_point_of_its_leaving(wait):
    first = Slow(ready=True)
    async with OpenFeature(first) as api:
        for turns in range(12):
            await track(api, turns)
            await api.set_provider(Flags(), wait=wait)
            for _ in range(turns):
                await anyio.lowlevel.checkpoint()
            await api.set_provider(first)
            assert first.log[-1] == "initialize"
            assert await api.get_client().get_boolean_value("flag", False)
    assert first.log == ["initialize", "shutdown"] * (len(first.log) // 2)
    assert sorted(first.names, key=int) == numbered(12)


async def test_set_provider_times_out_but_the_provider_stays_bound():
    provider = Slow()
    api = OpenFeature(startup_timeout=0.01)
    await api.stop()
    with pytest.raises(ProviderNotReadyError):
        await api.set_provider(provider)
    await track(api, "a")
    provider.become_ready()
    await api.stop()
    assert provider.names == ["a"]


async def test_removing_an_exporter_drains_and_closes_it():
    store = Store(OSError())
    async with OpenFeature() as api:
        await api.add_exporter(store)
        with pytest.raises(ValueError, match="already"):
            await api.add_exporter(store)
        await track(api, "kept")
        await api.remove_exporter(store)
        assert (store.names, store.log) == (["kept"], ["open", "close"])
        await track(api, "too late")
        with pytest.raises(ValueError, match="not one of"):
            await api.remove_exporter(store)
    assert counts(api) == (1, 0, 0, 0)


async def test_other_loops_hand_their_calls_to_the_owner(backend):
    home, threads = threading.get_ident(), []

    class Bound(Slow):
        async def resolve(self, flag_key, *arguments):
            threads.append(threading.get_ident())
            if flag_key == "broken":
                raise OSError("remote")
            return await super().resolve(flag_key, *arguments)

    provider = Bound(ready=True)

    async def elsewhere():
        client = api.get_client()
        assert await client.get_boolean_value("flag", False)
        assert (await client.get_boolean_details("broken", False)).error_message == "remote"
        await track(api, *range(500))
        assert await api.flush()
        await api.set_provider(Flags(), "other")
        await api.stop()

    async with OpenFeature(provider) as api:
        thread = threading.Thread(
            target=Context().run,  # With no GIL, a thread would inherit anyio's note of this loop.
            args=[lambda: threads.append(anyio.run(elsewhere, backend=backend))],
        )
        thread.start()
        await anyio.to_thread.run_sync(thread.join)
    assert threads == [home, home, None]
    assert (len(provider.events), provider.log) == (500, ["initialize", "shutdown"])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_application_that_cancels_every_task_loses_nothing(anyio_backend):
    store = Store(never, delivery=Delivery(flush_interval=0))
    api = OpenFeature(exporters=[store])
    await track(api, "interrupted")
    await store.until(lambda: store.in_flight)
    tasks = [task for task in asyncio.all_tasks() if "aioopenfeature" in task.get_name()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await track(api, "later")
    await api.stop()
    assert (store.names, store.log) == (["interrupted", "later"], ["open", "close"] * 2)


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_an_idle_instance_sets_no_timer(anyio_backend):
    import trio

    async with OpenFeature(Tracker(OSError()), exporters=[Store(OSError())]) as api:
        await track(api, *range(5))
        await api.flush()
        await anyio.wait_all_tasks_blocked()
        assert trio.lowlevel.current_statistics().seconds_to_next_deadline == float("inf")


async def test_a_second_stop_may_bring_the_deadline_forward():
    store = Store(stalled=True)
    api = OpenFeature(exporters=[store], delivery=Delivery(timeout=3600))
    await track(api, "a")
    async with anyio.create_task_group() as group:
        group.start_soon(api.stop, 3600)
        await store.until(lambda: store.in_flight)
        await api.stop(0)
    assert (counts(api), store.log) == ((0, 1, 0, 0), ["open", "close"])


async def test_an_exporter_that_is_added_again_keeps_its_order_and_its_cap():
    store = Store(stalled=True, delivery=Delivery(max_concurrency=1, batch_size=1))
    async with OpenFeature(exporters=[store]) as api, anyio.create_task_group() as group:
        await track(api, *range(4))
        group.start_soon(api.remove_exporter, store)
        await anyio.wait_all_tasks_blocked()
        await api.add_exporter(store)
        await track(api, *range(4, 8))
        await anyio.wait_all_tasks_blocked()
        store.release()
    assert (store.names, store.most_in_flight, store.log) == (numbered(8), 1, ["open", "close"])


async def test_an_evaluation_that_waits_for_the_start_follows_a_swap():
    api, answers = OpenFeature(Slow(), startup_timeout=3600), []
    async with anyio.create_task_group() as group:
        await group.start(evaluate, api, answers)
        await api.set_provider(Flags())
    await api.stop()
    assert answers == [True]
