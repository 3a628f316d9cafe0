"""A server that answers, but evaluates nothing; and credentials that change."""

import threading

import anyio
import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.providers import GoFeatureFlagProvider, OFREPProvider
from aioopenfeature.providers._ofrep import health as _ofrep_health
from tests.providers.support import FLAGS, Signals, client_of
from tests.support.http import Response

pytestmark = pytest.mark.anyio


async def ready_signals(client):
    signals = Signals(client)
    await signals.next("READY")
    return signals


@pytest.mark.parametrize("status", [307, 400, 401, 403, 404, 500])
async def test_a_constant_refusal_is_an_error_until_a_probe_is_taken(ofrep, caplog, status):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        signals = await ready_signals(client)
        healthy, probed = ofrep.respond, threading.Event()

        def refuse(request):
            if request.path == FLAGS:
                probed.set()
            return Response(status, {"message": "no"})

        ofrep.respond = refuse
        for _ in range(3):
            assert (await client.get_boolean_details("flag", False)).error_code == "GENERAL"
        assert f"HTTP {status}" in (await signals.next("ERROR")).message
        assert client.get_provider_status() == "ERROR"
        assert "Flags fall back to their defaults" in caplog.text
        assert await anyio.to_thread.run_sync(probed.wait, 60)
        ofrep.respond = healthy
        await signals.next("READY")
        assert len(ofrep.evaluations) == 3


@pytest.mark.parametrize(("status", "flags"), [(401, "aaa"), (500, "abc")])
async def test_a_refusing_server_is_still_asked_and_one_answer_ends_it(ofrep, status, flags):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        ofrep.serve(status)
        for flag in flags:
            assert client.get_provider_status() == "READY"
            await client.get_boolean_value(flag, False)
        assert client.get_provider_status() == "ERROR"
        ofrep.serve(value=True)
        assert await client.get_boolean_value("a", False)
        assert client.get_provider_status() == "READY"


async def test_refusals_that_no_probe_confirms_lapse_without_traffic(ofrep, monkeypatch):
    monkeypatch.setattr(_ofrep_health, "_QUIET_SECONDS", 0.05)
    async with client_of(OFREPProvider(ofrep.url)) as client:
        signals = await ready_signals(client)
        ofrep.serve(500)
        for flag in "abc":
            await client.get_boolean_value(flag, False)
        await signals.next("ERROR")
        await signals.next("READY")


@pytest.mark.parametrize(
    ("answer", "flags"),
    [(Response(500), "a" * 10), (Response(404, {"errorCode": "FLAG_NOT_FOUND"}), "abcdefghij")],
    ids=["one broken flag", "unknown flags"],
)
async def test_trouble_with_single_flags_leaves_the_status_alone(ofrep, answer, flags):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        ofrep.answer = lambda _: answer
        for flag in flags:
            await client.get_boolean_value(flag, False)
            assert client.get_provider_status() == "READY"


@pytest.mark.parametrize("provider", [OFREPProvider, GoFeatureFlagProvider])
async def test_a_token_is_renewed_while_the_provider_runs(ofrep, provider):
    token, healthy = {"X-API-Key": "first"}, ofrep.respond
    ofrep.respond = lambda r: healthy(r) if r.headers["X-API-Key"] == token["X-API-Key"] else 401
    async with client_of(provider(ofrep.url, headers=lambda: token)) as client:
        token["X-API-Key"] = "second"
        assert await client.get_boolean_value("flag", False)
        await client.track("purchase")
    assert {request.status for request in ofrep.requests} == {200}
    assert len(ofrep.requests) == (2 if provider is OFREPProvider else 3)


async def test_a_headers_function_cannot_replace_the_api_key(ofrep):
    extra = {}
    async with client_of(GoFeatureFlagProvider(ofrep.url, "key", headers=lambda: extra)) as client:
        assert await client.get_boolean_value("flag", False)
        extra["authorization"] = "other"
        assert "not both" in (await client.get_boolean_details("flag", False)).error_message
    assert {request.headers["Authorization"] for request in ofrep.requests} == {"Bearer key"}


async def test_credentials_that_once_worked_do_not_make_a_later_start_fatal(ofrep):
    api = OpenFeature(GoFeatureFlagProvider(ofrep.url), startup_timeout=60)
    async with api:
        pass
    refusals, healthy = [401, 403], ofrep.respond
    ofrep.respond = lambda request: refusals.pop() if refusals else healthy(request)
    async with api:
        await api.get_client().track("purchase")
        assert await api.flush(60)
    assert (refusals, api.stats()["provider"].delivered) == ([], 1)
