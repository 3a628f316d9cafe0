"""Endings that are out of the ordinary: closed loops, early stops, and no stop at all."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from aioopenfeature import Hook, OpenFeature
from aioopenfeature.integrations._private import allow_start
from tests.support.sinks import (
    FOR_EVER,
    USER,
    Flags,
    Slow,
    Store,
    counts,
    numbered,
    run_script,
    track,
)


def test_a_closed_loop_is_freed_and_the_next_takes_over_its_queue(caplog):
    store, loops = Store(), []
    api = OpenFeature(Slow(ready=True), exporters=[store])
    for name in numbered(20):
        loop = asyncio.new_event_loop()
        loop.run_until_complete(track(api, name))
        loop.close()
        loops.append(weakref.ref(loop))
    del loop
    asyncio.run(api.stop())
    gc.collect()
    assert store.names == numbered(20)
    assert [loop for loop in loops if loop() is not None] == []
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_a_loop_that_is_never_closed_or_is_closed_in_another_leaves_a_quiet_exit():
    out, log = run_script(
        """
        api = OpenFeature(exporters=[Printer()])
        first, second = asyncio.new_event_loop(), asyncio.new_event_loop()
        first.run_until_complete(track(api, "a"))

        async def close_the_first():
            first.close()
            await track(api, "b")
        second.run_until_complete(close_the_first())
        import warnings; warnings.simplefilter("ignore", ResourceWarning)
        """
    )
    assert ([line.split()[1] for line in out], log) == (["a", "b"], [])


@pytest.mark.anyio
async def test_a_provider_that_was_never_initialised_is_not_shut_down():
    provider = Slow(ready=True)
    async with OpenFeature() as api:
        await api.set_provider(provider, wait=False)
    assert provider.log in ([], ["initialize", "shutdown"])


@pytest.mark.anyio
async def test_a_provider_whose_start_was_cut_short_is_shut_down():
    provider = Slow()
    async with OpenFeature() as api:
        await api.set_provider(provider, wait=False)
        await provider.until(lambda: provider.log)
    assert provider.log == ["initialize", "shutdown"]


def test_a_stop_does_not_wait_for_evaluations_that_threads_have_finished():
    """With no GIL, a count that threads share can drift. A stop would then wait for ever here."""
    with OpenFeature(Flags(), shutdown_timeout=FOR_EVER) as api:
        evaluate = api.get_sync_client().get_boolean_value
        with ThreadPoolExecutor(6) as pool:
            answers = pool.map(lambda _: all(evaluate("f", False) for _ in range(5000)), range(6))
    assert list(answers) == [True] * 6


@pytest.mark.anyio
async def test_a_sync_evaluation_that_times_out_in_a_takeover_gives_its_default():
    """Its hook holds it until the provider is closing, and that close outlasts its timeout."""
    has_begun, is_closing, may_close = (threading.Event() for _ in range(3))

    class Closing(Slow):
        answers_from_memory = False

        async def run(self):
            try:
                await anyio.sleep_forever()
            finally:
                is_closing.set()

        def shutdown(self):
            may_close.wait()

    class Holding(Hook):
        def before(self, hook_context, hints):
            has_begun.set()
            is_closing.wait()

    api = OpenFeature(Closing(ready=True), shutdown_timeout=FOR_EVER, evaluation_timeout=0.2)
    client = api.get_sync_client()
    await anyio.to_thread.run_sync(api.__enter__)
    client.add_hooks([Holding()])
    with ThreadPoolExecutor() as pool:
        evaluation = pool.submit(client.get_boolean_details, "flag", False)
        await anyio.to_thread.run_sync(has_begun.wait)
        evaluation.add_done_callback(lambda _: may_close.set())
        async with api:
            assert evaluation.result().error_message == "the evaluation timed out"


@pytest.mark.anyio
async def test_a_flush_from_another_thread_does_not_restart_a_servers_instance():
    store = Store()
    api = OpenFeature(exporters=[store])
    client, is_over = api.get_sync_client(), threading.Event()

    def flush_again_and_again():
        while not is_over.is_set():
            client.flush()
        client.flush()
        client.persist()

    await api.start()
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, flush_again_and_again)
        await track(api, "a")
        await store.until(lambda: store.events)
        await api.stop()
        await allow_start(api)  # As the ASGI middleware does at a server's shutdown.
        is_over.set()
    assert store.log == ["open", "close"]

    api.get_client().track_nowait("b", USER)
    assert await api.flush()
    await api.stop()
    assert counts(api) == (2, 0, 0, 0)


@pytest.mark.parametrize(("use", "warnings"), [("pass", 1), ("api.__exit__()", 0)])
def test_a_process_that_keeps_making_instances_is_warned_once(use, warnings):
    _, log = run_script(
        f"""
        for _ in range(150):
            api = OpenFeature(exporters=[Store()])
            api.get_sync_client().track("purchase", USER)
            {use}
        """
    )
    assert ["Make one instance and share it" in line for line in log] == [True] * warnings
