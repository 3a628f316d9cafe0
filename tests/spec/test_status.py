"""Sections 1.7, 2.4, 2.5 and 2.8: a provider's life, and its status."""

import sys

import anyio
import pytest

from aioopenfeature import ErrorCode, OpenFeature, ProviderEvent, ProviderStatus
from aioopenfeature.errors import ProviderFatalError, ProviderNotReadyError
from tests.spec.support import Heard, Living, Stub, settle, until
from tests.support.pages import run

pytestmark = pytest.mark.anyio

READY, ERROR = ProviderEvent.PROVIDER_READY, ProviderEvent.PROVIDER_ERROR


@pytest.mark.spec("1.7.1", "1.7.3", "1.7.4", "1.7.5", "2.8.1")
async def test_the_status_follows_the_events(api, client):
    assert set(ProviderStatus) == {"NOT_READY", "READY", "STALE", "ERROR", "FATAL"}
    await api.set_provider(provider := Living())
    for event, code, status in [
        (ProviderEvent.PROVIDER_STALE, None, "STALE"),
        (ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, None, "STALE"),
        (ERROR, ErrorCode.GENERAL, "ERROR"),
        (READY, None, "READY"),
    ]:
        provider.emit(event, error_code=code)
        assert client.get_provider_status() == status
        assert await client.get_boolean_value("flag", False) is True
    provider.emit(ERROR, error_code=ErrorCode.PROVIDER_FATAL, message="key revoked")
    provider.emit(ProviderEvent.PROVIDER_STALE)
    assert client.get_provider_status() == "FATAL"
    details = await client.get_boolean_details("flag", False)
    assert (details.error_code, details.error_message) == ("PROVIDER_FATAL", "key revoked")
    assert len(provider.contexts) == 4


@pytest.mark.spec("1.7.6", "2.5.2")
@pytest.mark.parametrize("kind", [Living, Stub])
@pytest.mark.parametrize("ending", ["stop", "shutdown"])
async def test_after_its_shutdown_a_provider_is_not_ready(api, client, kind, ending):
    await api.set_provider(provider := kind())
    await getattr(api, ending)()
    provider.emit(READY)
    assert client.get_provider_status() is ProviderStatus.NOT_READY
    assert await client.get_boolean_value("flag", False) is False
    await api.set_provider(provider)
    assert await client.get_boolean_value("flag", False) is True
    if kind is Living:
        assert provider.life == ["initialize", "shutdown", "initialize"]


@pytest.mark.spec("2.8.2", "5.3.1")
@pytest.mark.parametrize("emits", [True, False])
async def test_ready_is_heard_once_whether_or_not_initialize_emits_it(api, emits):
    class Either(Stub):
        async def initialize(self, evaluation_context, domain=None):
            if emits:
                self.emit(READY, message="mine")

    api.add_handler(READY, heard := Heard())
    await api.set_provider(Either())
    await settle()
    assert [details.message for details in heard] == ["mine" if emits else None]


@pytest.mark.spec("2.4.2.1", "2.8.3", "5.1.4", "5.1.5", "5.3.2")
@pytest.mark.parametrize("emits", [True, False])
@pytest.mark.parametrize(
    ("kind", "code", "status"),
    [(OSError, "GENERAL", "ERROR"), (ProviderFatalError, "PROVIDER_FATAL", "FATAL")],
)
async def test_a_failed_initialize_is_heard_once(api, client, emits, kind, code, status):
    class Failing(Stub):
        async def initialize(self, evaluation_context, domain=None):
            if emits:
                self.emit(ERROR, message="down", error_code=ErrorCode(code))
            raise kind("down")

    api.add_handler(ERROR, heard := Heard())
    with pytest.raises(kind, match="down"):
        await api.set_provider(provider := Failing())
    assert [(details.message, details.error_code) for details in heard] == [("down", code)]
    assert (api.get_provider(), client.get_provider_status()) == (provider, status)
    expected = "PROVIDER_FATAL" if status == "FATAL" else "PROVIDER_NOT_READY"
    assert (await client.get_boolean_details("flag", False)).error_code == expected
    assert provider.contexts == []


async def test_a_failed_initialize_is_tried_again(api, client):
    api.add_handler(READY, heard := Heard())
    with pytest.raises(OSError, match="down"):
        await api.set_provider(provider := Living(failure=OSError("down")))
    provider.failure = None
    await until(lambda: heard)
    assert await client.get_boolean_value("flag", False) is True


async def test_a_provider_whose_initialize_failed_is_not_asked_although_it_said_ready(api, client):
    class Hasty(Stub):
        async def initialize(self, evaluation_context, domain=None):
            self.emit(READY)
            raise OSError("down")

    with pytest.raises(OSError, match="down"):
        await api.set_provider(Hasty())
    assert client.get_provider_status() == "ERROR"
    assert await client.get_boolean_value("flag", False) is False


@pytest.mark.spec("2.8.5.1")
async def test_a_provider_with_no_initialize_is_ready_from_registration(api, client):
    api.add_handler(READY, heard := Heard())
    await api.set_provider(Stub(), wait=False)
    assert client.get_provider_status() is ProviderStatus.READY
    await settle()
    assert heard.names == ["stub"]


@pytest.mark.spec("2.4.1")
async def test_initialize_may_take_fewer_arguments_or_be_a_plain_def(api):
    calls = []

    class NoDomain(Stub):
        async def initialize(self, evaluation_context):
            calls.append(evaluation_context.targeting_key)

    class Blocking(Stub):
        def initialize(self, evaluation_context, domain=None):
            calls.append(domain)

    api.set_evaluation_context({"targetingKey": "service"})
    await api.set_provider(NoDomain(), "shop")
    await api.set_provider(Blocking(), "shop")
    assert calls == ["service", "shop"]


async def test_an_initialize_that_never_returns_does_not_keep_the_service_down(caplog):
    async with OpenFeature(Living(gate=anyio.Event()), startup_timeout=0.05) as api:
        assert "not ready after 0.05 s" in caplog.text
        details = await api.get_client().get_boolean_details("flag", False)
        assert (details.value, details.error_code) == (False, "PROVIDER_NOT_READY")
        with pytest.raises(ProviderNotReadyError, match=r"after 0\.05 s"):
            await api.set_provider(second := Living(gate=anyio.Event()), "shop")
        second.gate.set()
        await until(lambda: api.get_client("shop").get_provider_status() == "READY")


NEVER_READY = """
import sys, threading, anyio
from aioopenfeature import OpenFeature, Provider

class Stuck(Provider):
    {initialize}
    async def resolve(self, *_): ...

async def main():
    api = OpenFeature(Stuck(), startup_timeout=0.05, shutdown_timeout=0.5)
    print((await api.get_client().get_boolean_details("flag", False)).error_code)

anyio.run(main, backend=sys.argv[1])
"""


@pytest.mark.parametrize(
    "initialize",
    [
        "async def initialize(self, context): await anyio.sleep_forever()",
        "def initialize(self, context): threading.Event().wait()",
    ],
    ids=["async-def", "def"],
)
def test_an_initialize_that_never_returns_lets_the_process_exit(
    initialize, anyio_backend, tmp_path
):
    script = NEVER_READY.format(initialize=initialize)
    assert "PROVIDER_NOT_READY" in run([sys.executable, "-c", script, anyio_backend], tmp_path)
