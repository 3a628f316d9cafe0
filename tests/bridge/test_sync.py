"""Official providers and hooks, called through the sync client."""

import threading

import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.bridge import BridgedProvider
from tests.bridge.official import PATIENCE, Living, Official, raising

from openfeature.evaluation_context import EvaluationContext  # isort: skip
from openfeature.exception import FlagNotFoundError  # isort: skip
from openfeature.hook import Hook  # isort: skip
from openfeature.provider.in_memory_provider import InMemoryFlag, InMemoryProvider  # isort: skip


class Noting(Hook):
    def __init__(self):
        self.threads = []

    def before(self, hook_context, hints):
        self.threads.append(threading.current_thread())
        return EvaluationContext("from-hook")

    def after(self, hook_context, details, hints):
        self.threads.append(threading.current_thread())


@pytest.mark.parametrize("inline", [False, True])
def test_only_an_inline_provider_is_asked_in_the_callers_thread(inline):
    with OpenFeature(BridgedProvider(provider := Living(), inline=inline)) as api:
        assert api.get_sync_client().get_string_value("flag", "A") == "B"
        api.get_sync_client().track("purchase", {"targetingKey": "user-1"})
    assert (provider.threads == [threading.current_thread()]) is inline
    assert [name for name, *_ in provider.tracked] == ["purchase"]


@pytest.mark.anyio
async def test_an_inline_provider_and_its_hooks_answer_on_the_loops_own_thread():
    provider = Living(hooks=[hook := Noting()])
    async with OpenFeature(BridgedProvider(provider, inline=True)) as api:
        assert api.get_sync_client().get_string_value("flag", "A") == "B"
        provider.answer = raising(FlagNotFoundError("gone"))
        assert api.get_sync_client().get_string_details("flag", "A").error_code == "FLAG_NOT_FOUND"
    assert provider.contexts[0].targeting_key == "from-hook"
    assert set(hook.threads) == {threading.current_thread()}


@pytest.mark.anyio
@pytest.mark.parametrize("timeout", [None, 30])
async def test_an_official_hook_runs_for_a_sync_call_on_the_loops_own_thread(timeout):
    flags = InMemoryProvider({"flag": InMemoryFlag("b", {"b": "B"})})
    provider, hook = BridgedProvider(flags, inline=True), Noting()
    async with OpenFeature(provider, hooks=[hook], evaluation_timeout=timeout) as api:
        assert api.get_sync_client().get_string_value("flag", "A") == "B"
    assert hook.threads == [threading.current_thread()] * 2


@pytest.mark.parametrize("timeout", [None, 30])
def test_an_official_hook_leaves_the_callers_thread_only_for_a_timeout(timeout):
    provider, hook = Official(), Noting()
    with OpenFeature(provider, hooks=[hook], evaluation_timeout=timeout) as api:
        assert api.get_sync_client().get_string_value("flag", "A") == "B"
    assert provider.contexts[0].targeting_key == "from-hook"
    assert (hook.threads == [threading.current_thread()] * 2) is (timeout is None)


def test_a_provider_that_blocks_keeps_to_the_timeout():
    release = threading.Event()
    with OpenFeature(Official(lambda *_: release.wait(PATIENCE)), evaluation_timeout=0.05) as api:
        details = api.get_sync_client().get_string_details("flag", "A")
        release.set()
    assert (details.value, details.error_message) == ("A", "the evaluation timed out")


def test_an_inline_providers_own_async_resolver_is_still_awaited():
    class Async(Official):
        async def resolve_string_details_async(self, flag_key, default_value, evaluation_context):
            return self.resolve_string_details("async", default_value, evaluation_context)

    provider = Async(lambda key, *_: InMemoryFlag("a", {"a": key}).resolve(None))
    with OpenFeature(BridgedProvider(provider, inline=True)) as api:
        assert api.get_sync_client().get_string_value("flag", "A") == "async"
