"""Libraries that call the official SDK, served by an instance."""

import queue
import threading
from functools import partial
from types import MappingProxyType

import anyio
import pytest
from anyio.to_thread import run_sync

pytest.importorskip("openfeature.provider")

from openfeature import api as official
from openfeature.evaluation_context import EvaluationContext
from openfeature.event import ProviderEvent
from openfeature.exception import ErrorCode
from openfeature.flag_evaluation import Reason
from openfeature.provider import ProviderStatus
from openfeature.track import TrackingEventDetails

import aioopenfeature
from aioopenfeature import FlagResolutionDetails, OpenFeature, Provider, Split
from aioopenfeature.bridge import as_official_provider
from aioopenfeature.testing import FlagOverrides, Recorder
from tests.bridge.official import PATIENCE
from tests.support.sinks import Store, received, run_script

VALUES = {"boolean": True, "string": "b", "integer": 3, "float": 0.5, "object": {"a": [1]}}
SPLIT = Split({"v": 1, "w": 1})


class Memory(Provider):
    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        self.context = evaluation_context
        if flag_key not in VALUES:
            raise aioopenfeature.errors.FlagNotFoundError("no such flag")
        value = VALUES[flag_key]
        value = MappingProxyType(value) if flag_key == "object" else value
        return FlagResolutionDetails(value, None, None, "SPLIT", "v", {"version": 7}, split=SPLIT)


class Remote(Memory):
    async def initialize(self, evaluation_context):
        await anyio.sleep(0.01)
        self.opened_in = threading.get_ident()

    async def resolve(self, *question):
        await anyio.lowlevel.checkpoint()
        return await super().resolve(*question)


@pytest.fixture(autouse=True)
def official_sdk():
    yield
    official.shutdown()
    official.clear_providers()


def wait_for_the_announcement():
    for thread in threading.enumerate():  # From 0.10, one reports the initialisation.
        if "_run_initialize" in thread.name:
            thread.join()


def library(api, domain=None):
    official.set_provider(as_official_provider(api, domain))
    return official.get_client()


@pytest.mark.anyio
@pytest.mark.parametrize("kind", VALUES)
async def test_each_type_is_answered_to_awaited_calls_and_to_threads(kind):
    async with OpenFeature(Remote()) as api:
        client, default = library(api), type(VALUES[kind])()
        awaited = await getattr(client, f"get_{kind}_details_async")(kind, default)
        assert awaited == await run_sync(getattr(client, f"get_{kind}_details"), kind, default)
    assert (awaited.value, awaited.variant, awaited.error_code) == (VALUES[kind], "v", None)
    assert (awaited.reason, awaited.flag_metadata) == (Reason.SPLIT, {"version": 7})


@pytest.mark.anyio
async def test_exposures_and_events_get_the_transactions_user():
    async with OpenFeature(Memory(), exporters=[store := Store()]) as api:
        client = library(api)
        with api.transaction_context({"targetingKey": "user-1", "plan": "pro"}):
            assert client.get_boolean_value("boolean", False)  # On the loop's own thread.
            assert await client.get_string_value_async("string", "") == "b"
            client.track("purchase", None, TrackingEventDetails(9.5, {"currency": "EUR"}))
            await run_sync(client.track, "gift", EvaluationContext("user-2", {"age": 7}))
    boolean, string, purchase, gift = store.events
    assert [event.context.targeting_key for event in store.events] == [*["user-1"] * 3, "user-2"]
    assert (boolean.split, string.variant, string.provider_name) == (SPLIT, "v", "Memory")
    assert (purchase.details.value, purchase.details.attributes) == (9.5, {"currency": "EUR"})
    assert gift.context.attributes == {"plan": "pro", "age": 7}


@pytest.mark.anyio
@pytest.mark.parametrize("first", ["track", "evaluation"])
async def test_the_first_call_from_a_loop_starts_the_instance_there(first):
    api = OpenFeature(provider := Remote(), exporters=[Store()])
    client = library(api)
    if first == "track":
        client.track("purchase", EvaluationContext("user-1"))
    assert await client.get_string_value_async("string", "") == "b"
    assert provider.opened_in == threading.get_ident()
    await api.stop()


def test_a_script_that_knows_only_the_official_sdk_delivers():
    out, log = run_script(
        """
        from openfeature import api as official
        from aioopenfeature import api
        from aioopenfeature.bridge import as_official_provider

        api.configure(Slow(ready=True), exporters=[Printer(kinds="tracking")], context=USER)
        official.set_provider(as_official_provider())
        official.get_client().track(str(official.get_client().get_boolean_value("flag", False)))
        """
    )
    assert (received(out), log) == (["True"], [])


def test_failures_keep_their_codes():
    with OpenFeature(Memory()) as api:
        client = library(api)
        missing = client.get_string_details("missing", "default")
        assert (missing.value, missing.error_code) == ("default", ErrorCode.FLAG_NOT_FOUND)
        assert (missing.reason, missing.error_message) == (Reason.ERROR, "no such flag")
        assert client.get_string_details("boolean", "").error_code is ErrorCode.TYPE_MISMATCH
    assert client.get_string_details("string", "").error_code is ErrorCode.PROVIDER_NOT_READY


def test_the_domain_and_the_test_helpers_apply():
    with OpenFeature() as api, FlagOverrides({"new": True}, api), Recorder(api) as recorder:
        assert library(api, "shop").get_boolean_value("new", False, EvaluationContext("user-1"))
    recorder.assert_exposed("new", domain="shop", targeting_key="user-1")


def test_statuses_and_events_are_passed_on():
    with OpenFeature(provider := Memory()) as api:
        client, heard = library(api), {kind: queue.Queue() for kind in ProviderEvent}
        assert client.get_provider_status() is ProviderStatus.READY
        wait_for_the_announcement()
        for kind, events in heard.items():
            client.add_handler(kind, events.put)
        heard[ProviderEvent.PROVIDER_READY].get(timeout=PATIENCE)

        def emit(name, **fields):
            provider.emit(aioopenfeature.ProviderEvent[name], **fields)
            details = heard[ProviderEvent[name]].get(timeout=PATIENCE)
            assert all(getattr(details, field) == value for field, value in fields.items())
            return client.get_provider_status()

        assert emit("PROVIDER_STALE", message="offline") is ProviderStatus.STALE
        assert emit("PROVIDER_CONFIGURATION_CHANGED", flags_changed=["a"]) is ProviderStatus.STALE
        assert emit("PROVIDER_ERROR", message="down") is ProviderStatus.ERROR
        assert emit("PROVIDER_ERROR", error_code=ErrorCode.PROVIDER_FATAL) is ProviderStatus.FATAL
        assert emit("PROVIDER_READY") is ProviderStatus.READY


@pytest.mark.anyio
async def test_a_provider_that_has_failed_already_is_reported():
    async with OpenFeature(provider := Memory()) as api:
        provider.emit(aioopenfeature.ProviderEvent.PROVIDER_ERROR, message="down")
        assert library(api).get_provider_status() is ProviderStatus.ERROR


@pytest.fixture
def heard(monkeypatch):
    """The events of our provider, with each official handler run at once, as 0.9 runs them."""
    run_at_once = lambda handler, details: handler(details)  # noqa: E731
    monkeypatch.setattr("openfeature._event_support._submit_handler", run_at_once, raising=False)
    names = []

    def note(kind, details):
        if details.provider_name == "aioopenfeature":
            names.append(kind.name.removeprefix("PROVIDER_"))

    for kind in ProviderEvent:
        official.add_handler(kind, partial(note, kind))
    return names


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("event", "code", "status", "events"),
    [
        ("READY", None, "READY", ["READY"]),
        ("STALE", None, "STALE", ["READY", "STALE"]),
        ("ERROR", None, "ERROR", ["ERROR"]),
        ("ERROR", "PROVIDER_FATAL", "FATAL", ["ERROR"]),
    ],
)
async def test_the_first_status_is_heard_once_and_stays(heard, event, code, status, events):
    async with OpenFeature(provider := Memory()) as api:
        code = code and aioopenfeature.ErrorCode[code]
        provider.emit(aioopenfeature.ProviderEvent[f"PROVIDER_{event}"], error_code=code)
        await anyio.wait_all_tasks_blocked()
        client = library(api)
        await run_sync(wait_for_the_announcement)
        await anyio.wait_all_tasks_blocked()
        assert (client.get_provider_status().name, heard) == (status, events)


@pytest.mark.anyio
async def test_a_change_during_the_official_start_is_not_overwritten(heard):
    async with OpenFeature(provider := Memory()) as api:
        exported, may_return = as_official_provider(api), threading.Event()
        has_begun = threading.Event()
        exported.initialize = lambda context: (has_begun.set(), may_return.wait(PATIENCE))
        official.add_handler(ProviderEvent.PROVIDER_STALE, lambda _: may_return.set())
        async with anyio.create_task_group() as group:
            group.start_soon(run_sync, official.set_provider, exported)
            await run_sync(has_begun.wait)
            assert official.get_client().get_string_value("string", "") == "b"
            provider.emit(aioopenfeature.ProviderEvent.PROVIDER_STALE)
        await run_sync(wait_for_the_announcement)
        assert official.get_client().get_provider_status() is ProviderStatus.STALE
        assert heard == ["STALE", "READY", "STALE"]


@pytest.mark.anyio
async def test_a_provider_that_wraps_ours_hears_of_a_status_that_it_cannot_assume():
    async with OpenFeature(provider := Memory()) as api:
        provider.emit(aioopenfeature.ProviderEvent.PROVIDER_STALE)
        await anyio.wait_all_tasks_blocked()
        exported, events = as_official_provider(api), []
        exported.attach(lambda provider, event, details: events.append(event))
        exported.initialize(EvaluationContext())
        await anyio.wait_all_tasks_blocked()
        exported.detach()
        assert events == [ProviderEvent.PROVIDER_STALE]


def test_the_official_shutdown_leaves_the_instance_running():
    with OpenFeature(Memory()) as api:
        library(api)
        official.shutdown()
        assert api.get_sync_client().get_string_value("string", "") == "b"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([official], "not openfeature.api"), ([OpenFeature], "api"), ([None, 1.5], "domain")],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        as_official_provider(*arguments)


def test_it_cannot_be_given_back_to_an_instance():
    with pytest.raises(TypeError, match="its own flags"):
        aioopenfeature.api.configure(as_official_provider())
