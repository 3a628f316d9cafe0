"""How many requests OFREPProvider makes: pooling, sharing, the cache, pauses and outages."""

import threading
import time

import anyio
import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import OFREPProvider
from tests.providers.support import FLAGS, Signals, client_of, together
from tests.support.http import HANG_UP, Response

pytestmark = pytest.mark.anyio


def echo(request):
    return Response(200, {"value": request.json["context"], "reason": "SPLIT", "variant": "v"})


class Held:
    """An answer that waits to be released."""

    def __init__(self):
        self._arrived, self.release = threading.Event(), threading.Event()

    def __call__(self, request):
        self._arrived.set()
        self.release.wait(60)
        return echo(request)

    async def arrival(self):
        assert await anyio.to_thread.run_sync(self._arrived.wait, 60)


@pytest.fixture
def skip_ahead(monkeypatch):
    """Move the clock of the cache and of pauses forward."""
    offsets = []
    for module in ("_ofrep.provider", "_ofrep.session"):
        monkeypatch.setattr(
            f"aioopenfeature.providers.{module}.monotonic", lambda: time.monotonic() + sum(offsets)
        )
    return offsets.append


@pytest.mark.slow
async def test_200_evaluations_are_at_the_server_together(ofrep):
    everyone = threading.Barrier(200, timeout=60)
    ofrep.answer = lambda request: (everyone.wait(), echo(request))[1]
    users = [{"targetingKey": f"u{number}"} for number in range(200)]
    async with client_of(OFREPProvider(ofrep.url, timeout=90)) as client:
        assert await together(*[client.get_object_value("flag", {}, u) for u in users]) == users


@pytest.mark.slow
async def test_evaluations_beyond_the_pool_wait_their_turn(ofrep):
    ofrep.answer = echo
    users = [{"targetingKey": f"u{number}"} for number in range(600)]
    async with client_of(OFREPProvider(ofrep.url, timeout=90)) as client:
        assert await together(*[client.get_object_value("flag", {}, u) for u in users]) == users


async def test_a_connection_is_reused_and_nothing_is_cached_by_default(ofrep):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        for _ in range(5):
            assert await client.get_boolean_value("flag", False)
    assert len(ofrep.evaluations) == 5
    assert len({request.connection for request in ofrep.evaluations}) == 1


async def test_identical_evaluations_share_a_request_but_not_a_value(ofrep):
    ofrep.answer = echo
    users = [{"a": 1, "b": 2}, {"b": 2, "a": 1}] * 25 + [{"a": True, "b": 2}]
    async with client_of(OFREPProvider(ofrep.url)) as client:
        values = await together(*[client.get_object_value("flag", {}, user) for user in users])
    assert len(ofrep.evaluations) == 2
    assert values == users
    assert values[-1]["a"] is True
    assert len(set(map(id, values))) == len(users)


async def test_callers_that_share_a_request_keep_their_own_defaults(ofrep):
    ofrep.serve(reason="DEFAULT")
    async with client_of(OFREPProvider(ofrep.url)) as client:
        calls = [client.get_string_value("flag", "a"), client.get_integer_value("flag", 2)]
        assert await together(*calls) == ["a", 2]
    assert len(ofrep.evaluations) == 1


async def test_a_cancelled_caller_does_not_cancel_the_shared_request(ofrep):
    ofrep.answer = held = Held()
    provider = OFREPProvider(ofrep.url, timeout=90)
    async with client_of(provider) as client:
        async with anyio.create_task_group() as first:
            first.start_soon(client.get_object_value, "flag", {}, {"a": 1})
            await held.arrival()
            first.cancel_scope.cancel()

        async def release():
            await anyio.wait_all_tasks_blocked()
            held.release.set()

        value, _ = await together(client.get_object_value("flag", {}, {"a": 1}), release())
    assert (value, len(ofrep.evaluations)) == ({"a": 1}, 1)


@pytest.mark.slow
async def test_a_stop_ends_the_evaluations_under_way(ofrep):
    ofrep.answer = held = Held()
    async with OpenFeature(OFREPProvider(ofrep.url, timeout=90)) as api:

        async def stop():
            await held.arrival()
            await api.stop(2)

        details, _ = await together(api.get_client().get_boolean_details("flag", False), stop())
        held.release.set()
        assert "shut down" in details.error_message
        await api.start()
        assert await api.get_client().get_object_value("flag", {}, {"a": 1}) == {"a": 1}


@pytest.mark.parametrize("other", ["asyncio", "trio"])
async def test_another_threads_loop_can_evaluate(ofrep, other):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        assert await anyio.to_thread.run_sync(
            lambda: anyio.run(client.get_boolean_value, "flag", False, backend=other)
        )
        assert await client.get_boolean_value("flag", False)


async def test_the_cache_is_by_flag_and_context_and_expires(ofrep, skip_ahead):
    ofrep.answer = echo
    async with client_of(OFREPProvider(ofrep.url, cache_ttl=600)) as client:
        first = await client.get_object_details("flag", {}, {"a": [1]})
        first.value["a"].append("edited")
        again = await client.get_object_details("flag", {}, {"a": [1]})
        assert (first.reason, again.reason, again.variant) == ("SPLIT", "CACHED", "v")
        assert (again.value, len(ofrep.evaluations)) == ({"a": [1]}, 1)
        assert (await client.get_object_details("flag", {}, {"a": [2]})).reason == "SPLIT"
        assert (await client.get_object_details("other", {}, {"a": [1]})).reason == "SPLIT"
        skip_ahead(601)
        assert (await client.get_object_details("flag", {}, {"a": [1]})).reason == "SPLIT"


async def test_a_full_cache_forgets_the_least_recently_used(ofrep):
    async with client_of(OFREPProvider(ofrep.url, cache_ttl=600, cache_size=2)) as client:
        for key in "abacab":
            await client.get_boolean_value(key, False)
    assert "".join(request.path[-1] for request in ofrep.evaluations) == "abcb"


async def test_errors_are_not_cached_and_a_cached_disabled_flag_stays_disabled(ofrep):
    async with client_of(OFREPProvider(ofrep.url, cache_ttl=600)) as client:
        ofrep.serve(404, errorCode="FLAG_NOT_FOUND")
        assert (await client.get_boolean_details("flag", False)).error_code
        ofrep.serve(value=True, reason="DISABLED", variant="on")
        for _ in range(2):
            assert (await client.get_boolean_details("flag", False)).reason == "DISABLED"
    assert len(ofrep.evaluations) == 2


@pytest.mark.parametrize(
    ("status", "header", "seconds"),
    [(429, "200", 200), (503, "200", 200), (429, "2999-01-01T00:00:00Z", 300)],
)
async def test_no_request_is_made_until_retry_after(ofrep, skip_ahead, status, header, seconds):
    async with client_of(OFREPProvider(ofrep.url)) as client:
        ofrep.serve(status, {"Retry-After": header})
        await client.get_boolean_value("flag", False)
        ofrep.serve(value=True)
        skip_ahead(seconds - 60)
        details = await client.get_boolean_details("other", False)
        assert (details.error_code, len(ofrep.evaluations)) == ("GENERAL", 1)
        assert "asked for no requests" in details.error_message
        skip_ahead(61)
        assert await client.get_boolean_value("flag", False)


@pytest.mark.parametrize("answer", [HANG_UP, 502, 503, 504], ids=str)
async def test_it_fails_fast_while_the_server_is_down_and_recovers_unasked(ofrep, answer):
    async with client_of(OFREPProvider(ofrep.url, cache_ttl=600)) as client:
        signals = Signals(client)
        await signals.next("READY")
        await client.get_boolean_value("cached", False)
        healthy, ofrep.respond = ofrep.respond, lambda _: answer
        for _ in range(100):
            assert (await client.get_boolean_details("flag", False)).error_code == "GENERAL"
        assert len(ofrep.evaluations) == 1 + 3 + (answer is HANG_UP)  # One was sent again.
        assert "the server is down" in (await signals.next("ERROR")).message
        assert client.get_provider_status() == "ERROR"
        assert await client.get_boolean_value("cached", False)

        ofrep.respond = healthy
        await signals.next("READY")
        assert await client.get_boolean_value("flag", False)


@pytest.mark.slow
async def test_a_hanging_server_is_found_down_though_callers_leave_first(ofrep):
    provider = OFREPProvider(ofrep.url, timeout=1)
    async with client_of(provider, evaluation_timeout=0.05) as client:
        signals = Signals(client)
        ofrep.respond = held = Held()
        await together(*[client.get_boolean_value(key, False) for key in "abc"])
        assert "within 1 s" in (await signals.next("ERROR")).message
        held.release.set()


async def test_one_broken_flag_or_scattered_failures_are_no_outage(ofrep):
    ofrep.answer = lambda r: {"broken": 500, "flaky": 503}.get(r.path.split("/")[-1]) or echo(r)
    async with client_of(OFREPProvider(ofrep.url)) as client:
        for key in ["broken"] * 5 + ["flaky", "flaky", "good"] * 3:
            await client.get_object_value(key, {})
        assert (len(ofrep.evaluations), client.get_provider_status()) == (14, "READY")


async def test_the_application_starts_while_the_server_is_down(ofrep):
    ofrep.stop()
    async with OpenFeature(OFREPProvider(ofrep.url), startup_timeout=0.5) as api:
        client = api.get_client()
        signals = Signals(client)
        assert (await client.get_boolean_details("flag", False)).error_code
        ofrep.start()
        await signals.next("READY")
        assert await client.get_boolean_value("flag", False)


@pytest.mark.parametrize("status", [401, 403])
async def test_refused_credentials_fail_the_start(ofrep, status):
    ofrep.bulk = lambda _: status
    with pytest.raises(ProviderFatalError, match="check the credentials"):
        async with client_of(OFREPProvider(ofrep.url)):
            pass


@pytest.mark.parametrize("status", [400, 404, 500, 501])
async def test_a_server_need_not_offer_bulk_evaluation(ofrep, status):
    ofrep.bulk = lambda _: status
    async with client_of(OFREPProvider(ofrep.url)) as client:
        assert await client.get_boolean_value("flag", False)
    assert (ofrep.requests[0].path, ofrep.requests[0].json) == (FLAGS, {"context": {}})
