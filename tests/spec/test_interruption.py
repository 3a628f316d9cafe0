"""Evaluations that run out of time, or are cancelled."""

import asyncio

import anyio
import pytest

from aioopenfeature import OpenFeature
from tests.spec.support import AsyncSpy, Collector, Living, Slow, Spy, Stub

pytestmark = pytest.mark.anyio

asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def test_a_provider_that_outlasts_the_timeout_gives_the_default():
    provider, hook, exporter = Slow(), AsyncSpy(), Collector()
    options = {"hooks": [hook], "exporters": [exporter], "evaluation_timeout": 0.05}
    async with OpenFeature(provider, **options) as api:
        details = await api.get_client().get_boolean_details("flag", False)
    assert (details.value, details.reason, details.error_code) == (False, "ERROR", "GENERAL")
    assert "timed out" in details.error_message
    assert hook.log == ["spy.before", "spy.error", "spy.finally_after"]
    assert [event.to_dict()["variation"] for event in exporter.events] == ["SdkDefault"]


async def test_an_evaluation_within_the_timeout_is_unchanged():
    async with OpenFeature(Stub(), hooks=[AsyncSpy()], evaluation_timeout=60) as api:
        assert await api.get_client().get_boolean_value("flag", False) is True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "answer", "value"),
    [
        ("before", True, False),
        ("after", True, False),
        ("error", OSError(), False),
        ("finally_after", True, True),
    ],
)
async def test_the_timeout_covers_a_hook_that_hangs(stage, answer, value):
    hooks = [other := Spy(), AsyncSpy(hangs=stage)]
    async with OpenFeature(Stub(answer), hooks=hooks, evaluation_timeout=0.1) as api:
        with anyio.fail_after(5):
            assert await api.get_client().get_boolean_value("flag", False) is value
    assert other.log[-1] == "spy.finally_after"


async def test_the_timeout_covers_the_wait_for_a_start():
    api = OpenFeature(Living(gate=anyio.Event()), evaluation_timeout=0.02, startup_timeout=60)
    with anyio.fail_after(10):
        details = await api.get_client().get_boolean_details("flag", False)
    await api.stop()
    assert (details.value, details.error_code) == (False, "PROVIDER_NOT_READY")


async def cancel_at(moment, client):
    """Cancel an evaluation once `moment` is set. Returns the values that it gave."""
    values = []

    async def evaluate():
        values.append(await client.get_boolean_value("flag", False))

    async with anyio.create_task_group() as group:
        group.start_soon(evaluate)
        await moment.wait()
        group.cancel_scope.cancel()
    return values


@pytest.mark.parametrize("timeout", [None, 60])
async def test_cancellation_propagates_after_the_finally_hooks(timeout):
    provider, hook, exporter = Slow(), AsyncSpy(), Collector()
    options = {"hooks": [hook], "exporters": [exporter], "evaluation_timeout": timeout}
    async with OpenFeature(provider, **options) as api:
        assert await cancel_at(provider.entered, api.get_client()) == []
    assert hook.log == ["spy.before", "spy.finally_after"]
    assert hook.seen["finally_after"][1].error_code == "GENERAL"
    assert exporter.events == []


@pytest.mark.parametrize("stage", ["before", "after", "error", "finally_after"])
async def test_cancellation_within_a_hook_runs_each_other_finally_once(stage):
    hooks = [AsyncSpy(), hanging := AsyncSpy(hangs=stage), AsyncSpy()]
    async with OpenFeature(Stub(OSError() if stage == "error" else True), hooks=hooks) as api:
        assert await cancel_at(hanging.is_hanging, api.get_client()) == []
    assert [hook.log.count("spy.finally_after") for hook in hooks[::2]] == [1, 1]


@pytest.mark.slow
async def test_a_finally_hook_that_hangs_cannot_hold_a_cancellation():
    hooks = [last := Spy(), AsyncSpy(hangs="finally_after")]
    async with OpenFeature(provider := Slow(), hooks=hooks) as api:
        assert await cancel_at(provider.entered, api.get_client()) == []
    assert last.log == ["spy.before", "spy.finally_after"]


async def test_a_loop_of_instant_evaluations_can_be_cancelled():
    async with OpenFeature(Stub()) as api:
        client = api.get_client()
        with anyio.move_on_after(0.01) as scope:
            for _ in range(2_000_000):
                await client.get_boolean_value("flag", False)
    assert scope.cancelled_caught


@asyncio_only
async def test_an_asyncio_timeout_comes_out_as_itself(anyio_backend):
    async with OpenFeature(Slow(), hooks=[hook := AsyncSpy()]) as api:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02):
                await api.get_client().get_boolean_value("flag", False)
    assert hook.log[-1] == "spy.finally_after"


@asyncio_only
async def test_a_cancellation_of_the_providers_own_is_only_a_failure(anyio_backend):
    class Sharing(Stub):
        """Waits for a fetch that it shares with another request, which was cancelled."""

        async def resolve(self, *_):
            fetch = asyncio.get_running_loop().create_future()
            fetch.cancel()
            await fetch

    async with OpenFeature(Sharing()) as api:
        request = asyncio.create_task(api.get_client().get_boolean_details("flag", False))
        await asyncio.wait([request])
    assert not request.cancelled()
    assert request.result().error_code == "GENERAL"
