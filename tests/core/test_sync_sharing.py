"""The sync client beside an application's own event loop."""

import threading

import anyio
import pytest
from anyio.to_thread import run_sync

from aioopenfeature import OpenFeature
from tests.core.test_sync_client import Remote, Stages, in_memory
from tests.support.sinks import USER, Store, counts, eventually, numbered, warnings

pytestmark = pytest.mark.anyio


async def test_a_thread_shares_the_running_instance():
    provider, hook, store = Remote(), Stages(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:
        client = api.get_sync_client()

        def endpoint():
            client.track("purchase")
            plain = client.get_string_value("flag", "")
            client.add_hooks([hook])
            return plain, client.get_string_value("flag", ""), client.flush()

        with api.transaction_context(USER):
            assert await run_sync(endpoint) == ("user-1", "from-hook", True)
        assert provider.opened_in == threading.get_ident()
        assert (store.log, store.names) == (["open"], ["purchase", "flag", "flag"])


async def test_the_loops_own_thread_gets_answers_from_memory_and_tracks(caplog):
    async with OpenFeature(in_memory(), exporters=[store := Store()]) as api:
        client = api.get_sync_client()
        assert client.get_string_value("string", "", USER) == "b"
        assert client.get_all_details(USER)["string"].value == "b"
        client.track("purchase", USER)
    assert (store.names, warnings(caplog)) == (["string", "purchase"], [])


@pytest.mark.parametrize("needs_loop", ["provider", "hook"])
async def test_the_loops_own_thread_never_waits_for_the_loop(needs_loop, caplog):
    plugins = {"provider": (Remote(), []), "hook": (in_memory(), [Stages()])}
    provider, hooks = plugins[needs_loop]
    async with OpenFeature(provider, hooks=hooks) as api:
        for _ in range(3):
            details = api.get_sync_client().get_string_details("string", "default", USER)
            assert (details.value, details.error_code) == ("default", "GENERAL")
    (warning,) = [line for line in warnings(caplog) if "'string'" in line]
    assert "await the async client" in warning


async def test_flush_and_with_on_the_loops_own_thread_say_what_to_do(caplog):
    async with OpenFeature(exporters=[Store()]) as api:
        api.get_sync_client().track("purchase", USER)
        assert api.get_sync_client().flush() is False
        with pytest.raises(RuntimeError, match="async with"), api:
            pass
    assert (len(warnings(caplog)), counts(api)) == (1, (1, 0, 0, 0))


@pytest.mark.parametrize("call", ["evaluation", "flush"])
async def test_a_thread_that_the_loop_is_blocked_on_keeps_to_its_timeout(call):
    async with OpenFeature(Remote(), exporters=[Store()], evaluation_timeout=0.05) as api:
        client, answers = api.get_sync_client(), []
        calls = {
            "evaluation": lambda: client.get_boolean_value("flag", False, USER),
            "flush": lambda: client.flush(0.05),
        }
        client.track("purchase", USER)
        thread = threading.Thread(target=lambda: answers.append(calls[call]()))
        thread.start()
        thread.join(8)
        assert answers == [False]


async def test_with_works_inside_a_loop_that_does_not_own_the_instance():
    with OpenFeature(Remote(), exporters=[store := Store()]) as api:  # As in a notebook.
        assert api.get_sync_client().get_string_value("flag", "", USER) == "user-1"
        assert await api.get_client().get_string_value("other", "", USER) == "user-1"
    assert store.names == ["flag", "other"]


async def test_a_start_takes_over_from_the_background_loop_while_threads_are_busy():
    provider, store = Remote(), Store(kinds="tracking")
    api = OpenFeature(provider, exporters=[store])
    client, answers, enough = api.get_sync_client(), [], threading.Event()

    def work():
        while not enough.is_set():
            client.track(str(len(answers)), USER)
            answers.append(client.get_string_details("flag", "", USER))

    assert await run_sync(client.get_string_value, "flag", "", USER) == "user-1"
    assert provider.opened_in != threading.get_ident()
    async with anyio.create_task_group() as group:
        group.start_soon(run_sync, work)
        try:
            await eventually(lambda: answers)
            await api.start()
            assert provider.opened_in == threading.get_ident()
            assert await run_sync(client.get_string_value, "flag", "", USER) == "user-1"
        finally:
            enough.set()
    await api.stop()
    assert {(details.value, details.error_message) for details in answers} == {("user-1", None)}
    assert sorted(store.names, key=int) == numbered(len(answers))
    assert store.log == ["open", "close"] * 2


def test_sync_code_goes_on_after_the_applications_loop_has_ended(backend):
    api = OpenFeature(Remote(), exporters=[store := Store()])
    for name in "ab":
        anyio.run(api.start, backend=backend)
        assert api.get_sync_client().get_string_value(name, "", USER) == "user-1"
    with api:
        pass
    assert store.names == ["a", "b"]
