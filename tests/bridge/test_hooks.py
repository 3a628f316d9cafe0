import threading
from contextvars import ContextVar
from datetime import UTC, datetime

import anyio
import pytest

pytest.importorskip("openfeature.provider")

from openfeature import exception as official_errors
from openfeature import flag_evaluation as official_flags
from openfeature.client import ClientMetadata
from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.hook import Hook as OfficialHook
from openfeature.hook import HookContext as OfficialHookContext
from openfeature.provider import Metadata

from aioopenfeature import (
    ErrorCode,
    EvaluationContext,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    Hook,
    OpenFeature,
    Provider,
)
from aioopenfeature.bridge import BridgedProvider
from tests.bridge.official import PATIENCE, Official, raising

pytestmark = pytest.mark.anyio


class Recorder(OfficialHook):
    """Takes its arguments by keyword only, as the official SDK passes them."""

    def __init__(self):
        self.calls = {}
        self.threads = set()

    def _note(self, stage, arguments):
        self.calls[stage] = arguments
        self.threads.add(threading.current_thread())
        arguments["hook_context"].hook_data.setdefault("stages", []).append(stage)

    def before(self, **arguments):
        self._note("before", arguments)

    def after(self, **arguments):
        self._note("after", arguments)

    def error(self, **arguments):
        self._note("error", arguments)

    def finally_after(self, **arguments):
        self._note("finally_after", arguments)


class Native(Provider):
    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        self.context = evaluation_context
        return FlagResolutionDetails("B")


def before(function):
    hook = OfficialHook()
    hook.before = lambda hook_context, hints: function(hook_context.evaluation_context)
    return hook


async def evaluate(provider, hooks, context=None):
    async with OpenFeature(provider, hooks=hooks) as api:
        return await api.get_client().get_string_details("flag", "default", context)


@pytest.mark.parametrize("level", ["api", "client", "call", "provider"])
async def test_a_hook_gets_official_types_wherever_it_is_added(level):
    hook = Recorder()
    hooks = {level: [hook]}
    provider = Official(hooks=hooks.get("provider", []))
    async with OpenFeature(provider, hooks=hooks.get("api", [])) as api:
        client = api.get_client("shop")
        client.add_hooks(hooks.get("client", []))
        options = FlagEvaluationOptions(hooks.get("call", []), {"hint": 1})
        await client.get_string_value("flag", "default", {"targetingKey": "u1"}, options)
    context = hook.calls["after"]["hook_context"]
    assert type(context) is OfficialHookContext
    assert context.flag_type is official_flags.FlagType.STRING
    assert vars(context) == {
        "flag_key": "flag",
        "flag_type": "STRING",
        "default_value": "default",
        "evaluation_context": OfficialContext("u1"),
        "client_metadata": ClientMetadata("shop", "shop"),
        "provider_metadata": Metadata("official"),
        "hook_data": {"stages": ["before", "after", "finally_after"]},
    }
    details = hook.calls["after"]["details"]
    assert details == official_flags.FlagEvaluationDetails("flag", "B", reason="STATIC")
    assert details.reason is official_flags.Reason.STATIC
    assert hook.calls["before"]["hints"] == {"hint": 1}


async def test_each_before_stage_sees_what_the_earlier_ones_added():
    seen = {}

    def add(name, context):
        seen[name] = sorted(context.attributes)
        return {name: True}

    class Async(Hook):
        async def before(self, hook_context, hints):
            return add("async", hook_context.evaluation_context)

    class Sync(Hook):
        def before(self, hook_context, hints):
            return add("sync", hook_context.evaluation_context)

    later = Recorder()
    bridged = before(lambda context: OfficialContext(None, add("bridged", context)))
    provider = Official(hooks=[bridged])
    await evaluate(provider, [later, Async(), Sync()])
    assert seen == {"async": [], "sync": ["async"], "bridged": ["async", "sync"]}
    everything = OfficialContext(None, {"async": True, "sync": True, "bridged": True})
    assert provider.contexts == [everything]
    assert later.calls["after"]["hook_context"].evaluation_context == everything


SINCE = datetime(2024, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("function", "key", "changes"),
    [
        (lambda context: context, "u1", {}),
        (lambda context: context.merge(OfficialContext("u2", {"n": True})), "u2", {"n": True}),
        (lambda context: context.attributes.update(plan="pro"), "u1", {"plan": "pro"}),
        (lambda context: {"plan": "not a context"}, "u1", {}),
    ],
    ids=["same", "merged", "edited", "ignored"],
)
async def test_only_what_a_hook_changes_is_merged(function, key, changes):
    provider, fields = Native(), {"since": SINCE, "n": 1}
    await evaluate(provider, [before(function)], EvaluationContext("u1", fields))
    assert repr(provider.context) == repr(EvaluationContext(key, fields | changes))


async def test_an_error_stage_gets_the_official_exception():
    class VendorError(official_errors.FlagNotFoundError):
        pass

    hook, error = Recorder(), VendorError("gone")
    await evaluate(Official(raising(error)), [hook])
    assert hook.calls["error"]["exception"] is error
    failed = hook.calls["finally_after"]["details"]
    assert failed.error_code is official_errors.ErrorCode.FLAG_NOT_FOUND

    await evaluate(Official(lambda *_: official_flags.FlagResolutionDetails(3)), [hook])
    assert type(hook.calls["error"]["exception"]) is official_errors.TypeMismatchError


async def test_an_official_error_from_a_hook_keeps_its_code():
    details = await evaluate(Native(), [before(raising(official_errors.InvalidContextError("no")))])
    assert (details.error_code, details.error_message) == (ErrorCode.INVALID_CONTEXT, "no")


async def test_a_hook_is_asked_about_flag_types_in_the_official_enum():
    class Booleans(Recorder):
        def supports_flag_value_type(self, flag_type):
            return flag_type is official_flags.FlagType.BOOLEAN

    hook = Booleans()
    async with OpenFeature(Native(), hooks=[hook]) as api:
        await api.get_client().get_string_value("flag", "default")
        assert hook.calls == {}
        await api.get_client().get_boolean_value("flag", False)
    assert "before" in hook.calls


@pytest.mark.parametrize("inline", [False, True])
async def test_a_providers_hooks_run_on_the_loop_only_if_it_is_inline(inline):
    hook = Recorder()
    await evaluate(BridgedProvider(Official(hooks=[hook]), inline=inline), [])
    assert hook.threads
    assert (threading.current_thread() in hook.threads) is inline


async def test_hooks_in_threads_can_set_and_reset_a_context_variable():
    span = ContextVar("span")
    seen = []

    class Span(OfficialHook):
        def __init__(self, name):
            self.name = name

        def before(self, hook_context, hints):
            hook_context.hook_data["token"] = span.set(f"{span.get('')}/{self.name}")

        def finally_after(self, hook_context, details, hints):
            span.reset(hook_context.hook_data["token"])
            seen.append(span.get(None))

    provider = Official(lambda *_: official_flags.FlagResolutionDetails(span.get()))
    assert (await evaluate(provider, [Span("outer"), Span("inner")])).value == "/outer/inner"
    assert seen == ["/outer", None]
    assert span.get(None) is None


async def test_the_last_stage_runs_when_an_evaluation_is_cancelled_in_a_blocked_one():
    entered, release = threading.Event(), threading.Event()

    class Blocked(Recorder):
        def before(self, **arguments):
            entered.set()
            release.wait(PATIENCE)

    hook = Blocked()
    async with OpenFeature(Native(), hooks=[hook]) as api, anyio.create_task_group() as tasks:
        tasks.start_soon(api.get_client().get_string_value, "flag", "default")
        assert await anyio.to_thread.run_sync(entered.wait, PATIENCE)
        tasks.cancel_scope.cancel()
    release.set()
    assert "finally_after" in hook.calls


async def test_a_hook_passed_with_each_evaluation_reuses_its_thread():
    class PerCall(Recorder):
        pass

    hook = PerCall()
    async with OpenFeature(Native()) as api:
        for _ in range(20):
            await api.get_client().get_string_value("flag", "", None, FlagEvaluationOptions([hook]))
    assert len(hook.threads) == 1
