import threading

import anyio
import pytest

pytest.importorskip("openfeature.provider")

from openfeature import exception as official_errors
from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.event import ProviderEventDetails

from aioopenfeature import ErrorCode, OpenFeature, ProviderEvent, ProviderStatus
from aioopenfeature.bridge import BridgedProvider
from aioopenfeature.errors import ProviderFatalError, ProviderNotReadyError
from aioopenfeature.providers import InMemoryProvider
from tests.bridge.events import Inbox
from tests.bridge.official import PATIENCE, Living, Official, raising

pytestmark = pytest.mark.anyio

ONE_LIFE = ["attach", "initialize", "shutdown", "detach"]


async def test_a_provider_lives_once_for_each_start():
    provider = Living()
    api = OpenFeature(provider, context={"region": "eu"})
    for _ in range(2):
        async with api:
            assert api.get_client().get_provider_status() is ProviderStatus.READY
    assert provider.life == ONE_LIFE * 2
    assert provider.initial_context == OfficialContext(None, {"region": "eu"})


async def test_a_provider_in_two_domains_and_wrapped_twice_has_one_life():
    provider = Living()
    async with OpenFeature() as api:
        await api.set_provider(provider, "a")
        await api.set_provider(BridgedProvider(BridgedProvider(provider), inline=True), "b")
        await api.set_provider(InMemoryProvider(), "a")
        stale = Inbox(api.get_client("b"), ProviderEvent.PROVIDER_STALE)
        provider.emit_provider_stale(ProviderEventDetails())
        await stale.next()
        assert await api.get_client("b").get_string_value("flag", "default") == "B"
        assert provider.life == ["attach", "initialize"]
        await api.set_provider(InMemoryProvider(), "b")
    assert provider.life == ONE_LIFE


async def test_events_and_statuses_cross_from_another_thread():
    provider = Official()
    async with OpenFeature(provider) as api:
        client = api.get_client()
        changes = Inbox(client, ProviderEvent.PROVIDER_CONFIGURATION_CHANGED)
        errors = Inbox(client, ProviderEvent.PROVIDER_ERROR)

        async def emit(method, **fields):
            await anyio.to_thread.run_sync(method, ProviderEventDetails(**fields))

        await emit(provider.emit_provider_configuration_changed, flags_changed=["flag"])
        change = await changes.next()
        assert (change.provider_name, change.flags_changed) == ("official", ["flag"])

        codes = official_errors.ErrorCode
        await emit(provider.emit_provider_error, error_code=codes.PARSE_ERROR, message="line 3")
        error = await errors.next()
        assert (error.error_code, error.message) == (ErrorCode.PARSE_ERROR, "line 3")
        assert client.get_provider_status() is ProviderStatus.ERROR
        assert await client.get_string_value("flag", "default") == "B"

        await emit(provider.emit_provider_error, error_code=codes.PROVIDER_FATAL)
        await errors.next()
        assert client.get_provider_status() is ProviderStatus.FATAL


async def test_ready_is_heard_once_however_often_it_is_emitted():
    class Eager(Official):
        def initialize(self, evaluation_context):
            self.emit_provider_ready(ProviderEventDetails())

    provider = Eager()
    api = OpenFeature(provider)
    ready = Inbox(api, ProviderEvent.PROVIDER_READY)
    stale = Inbox(api, ProviderEvent.PROVIDER_STALE)
    async with api:
        provider.emit_provider_ready(ProviderEventDetails())
        provider.emit_provider_stale(ProviderEventDetails())
        await stale.next()
    assert len(ready.all) == 1


async def test_an_async_initialize_without_a_context_and_an_async_close_are_awaited():
    class Async(Official):
        async def initialize(self):
            self.open = True

        async def close(self):
            self.open = False

    provider = Async()
    async with OpenFeature(provider):
        assert provider.open
    assert not provider.open


@pytest.mark.parametrize("by_user", [False, True])
async def test_an_async_create_runs_before_attach_unless_it_has_run(by_user):
    class Created(Living):
        async def create(self):
            self.life.append("create")
            self.factory = object()

        def attach(self, on_emit):
            assert self.factory
            super().attach(on_emit)

    provider = Created()
    if by_user:
        await provider.create()
    async with OpenFeature(provider):
        pass
    assert provider.life == ["create", *ONE_LIFE]


async def test_a_fatal_error_fails_the_start():
    provider = Living()
    provider.initialize = raising(official_errors.ProviderFatalError("bad key"))
    with pytest.raises(ProviderFatalError, match="bad key"):
        await OpenFeature(provider).start()


async def test_an_initialize_that_fits_no_call_fails_the_start():
    provider = Living()
    provider.initialize = lambda context, api_key: None
    with pytest.raises(ProviderFatalError, match="must take a context, or nothing"):
        await OpenFeature(provider).start()


class Flaky(Living):
    def initialize(self, evaluation_context):
        super().initialize(evaluation_context)
        if self.life.count("initialize") == 1:
            raise official_errors.ProviderNotReadyError("offline")


async def test_a_failed_initialize_is_tried_again():
    provider = Flaky()
    api = OpenFeature(provider, startup_timeout=0.01)
    ready = Inbox(api, ProviderEvent.PROVIDER_READY)
    async with api:
        await ready.next()
    assert provider.life == ["attach", "initialize", *ONE_LIFE[1:]]


async def test_a_provider_that_recovers_by_itself_is_not_initialised_again():
    provider = Flaky()
    bridged = BridgedProvider(provider)
    for _ in range(3):
        with pytest.raises(ProviderNotReadyError, match="offline"):
            await bridged.initialize(None)
        provider.emit_provider_error(ProviderEventDetails())
    assert provider.life == ["attach", "initialize"]
    async with OpenFeature(bridged) as api:  # A new start owes nothing to the last.
        assert api.get_client().get_provider_status() is ProviderStatus.READY


async def test_an_async_handler_hears_an_event_from_the_providers_thread():
    provider, heard = Official(), anyio.Event()

    async def handler(details):
        heard.set()

    async with OpenFeature(provider) as api:
        api.add_handler(ProviderEvent.PROVIDER_STALE, handler)
        await anyio.to_thread.run_sync(provider.emit_provider_stale, ProviderEventDetails())
        with anyio.fail_after(60):
            await heard.wait()


async def test_shutdown_reaches_a_provider_whose_initialize_never_returns():
    class Stuck(Official):
        entered, closed = threading.Event(), threading.Event()

        def initialize(self, evaluation_context):
            self.entered.set()
            self.closed.wait(PATIENCE * 3)

        def shutdown(self):
            self.closed.set()

    async with OpenFeature(Stuck(), startup_timeout=0.01) as api:
        assert await anyio.to_thread.run_sync(Stuck.entered.wait, PATIENCE)
        details = await api.get_client().get_string_details("flag", "default")
        assert details.error_code is ErrorCode.PROVIDER_NOT_READY
    assert Stuck.closed.is_set()


async def test_a_provider_is_detached_even_if_its_shutdown_raises():
    provider = Living()
    provider.shutdown = raising(RuntimeError("stuck"))
    async with OpenFeature(provider):
        pass
    assert provider.life[-1] == "detach"
