"""GoFeatureFlagProvider(in_process=True) against a stand-in for the relay."""

import json
import threading
from urllib.parse import urlsplit

import anyio
import pytest

from aioopenfeature import EvaluationContext, FlagEvaluationOptions, OpenFeature, Split
from aioopenfeature._cli import main
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import (
    GoFeatureFlagProvider,
    InMemoryFlag,
    InMemoryProvider,
    MultiProvider,
)
from tests.providers.support import RelayStub, Signals, client_of
from tests.support.http import HANG_UP, Response

pytest.importorskip("httpx2")
pytest.importorskip("fnv_hash_fast")
pytestmark = pytest.mark.anyio

USER = EvaluationContext("user-1", {"plan": "pro"})


def flag(variation="on", **more):
    return {
        "variations": {"on": True, "off": False},
        "defaultRule": {"variation": variation},
        **more,
    }


@pytest.fixture
def relay(no_authorities):
    halves = flag(defaultRule={"percentage": {"on": 50, "off": 50}}, version="7")
    with RelayStub({"banner": flag(), "halves": halves, "quiet": flag(trackEvents=False)}) as stub:
        yield stub


def provider_for(relay, poll_interval=600, **options):
    return GoFeatureFlagProvider(relay.url, in_process=True, poll_interval=poll_interval, **options)


async def test_flags_are_fetched_once_and_evaluated_here(relay):
    rule = {"query": 'region eq "eu" and plan eq "pro"', "variation": "on"}
    relay.configuration["flags"]["ruled"] = flag("off", targeting=[rule])
    relay.configuration["evaluationContextEnrichment"] = {"region": "eu"}
    async with client_of(provider_for(relay, api_key="key")) as client:
        ruled = await client.get_boolean_details("ruled", False, USER)
        assert (ruled.value, ruled.reason) == (True, "TARGETING_MATCH")
        halves = await client.get_boolean_details("halves", False, USER)
        assert halves.split == Split({"on": 50, "off": 50})
        assert (await client.get_boolean_details("nope", False)).error_code == "FLAG_NOT_FOUND"
        (request,) = relay.requests
    assert (request.path, request.json) == ("/v1/flag/configuration", {"flags": []})
    assert request.headers["Authorization"] == "Bearer key"
    assert "If-None-Match" not in request.headers


async def test_a_poll_sends_the_etag_and_a_change_is_announced(relay):
    async with client_of(provider_for(relay, 0.01)) as client:
        signals = Signals(client)
        await relay.polled(3)
        assert [request.status for request in relay.polls[:3]] == [200, 304, 304]
        flags = {**relay.configuration["flags"], "banner": flag("off")}
        relay.configuration = {"flags": {key: flags[key] for key in ("banner", "halves")}}
        changed = await signals.next("CONFIGURATION_CHANGED")
        assert list(changed.flags_changed) == ["banner", "quiet"]
        assert await client.get_boolean_value("banner", True, USER) is False


@pytest.mark.parametrize(
    "answer",
    [
        HANG_UP,
        Response(401),
        Response(404),
        Response(500, {"errorCode": "RETRIEVING_FLAGS_ERROR"}),
        Response(200, b"<html>", {"ETag": '"page"'}),
        Response(200, {"status": "ok"}),
        Response(200, b"null"),
        Response(200, {}),  # A relay that has started while its own source is down.
        Response(200, {"flags": {}}),
        Response(200, {"evaluationContextEnrichment": {"region": "eu"}}),
        Response(200, {"flags": [1]}),
        Response(200, b'{"flags":{"a":' + b"[" * 100_000),
    ],
    ids=lambda answer: f"{answer.status} {str(answer.body)[:20]}",
)
async def test_the_last_good_flags_outlast_an_outage(relay, caplog, answer):
    async with client_of(provider_for(relay, 0.01)) as client:
        signals = Signals(client)
        await signals.next("READY")
        healthy, relay.respond = relay.respond, lambda _: answer
        assert relay.url in (await signals.next("STALE")).message
        assert await client.get_boolean_value("banner", False, USER)
        assert "The last good flags stay in use" in caplog.text
        relay.respond = healthy
        await signals.next("READY")
        await relay.polled(3)
        assert 304 in [request.status for request in relay.polls]


@pytest.mark.parametrize("configuration", [{}, {"flags": {}}, {"flags": None}])
async def test_a_relay_that_never_had_flags_takes_tracking_events(relay, tmp_path, configuration):
    relay.configuration, cache = configuration, tmp_path / "cache"
    async with client_of(provider_for(relay, cache=cache)) as client:
        assert client.get_provider_status() == "READY"
        await client.track("purchase", USER)
    assert ([event["key"] for event in relay.collected], cache.exists()) == (["purchase"], False)


async def test_a_relay_that_starts_with_no_flags_is_stale_until_it_has_some(relay, caplog):
    whole, relay.configuration = relay.configuration, {}
    async with client_of(provider_for(relay, 0.01)) as client:
        signals = Signals(client)
        assert "answered with no flags" in (await signals.next("STALE")).message
        assert (await client.get_boolean_details("banner", False)).error_code == "FLAG_NOT_FOUND"
        relay.configuration = whole
        assert "banner" in (await signals.next("CONFIGURATION_CHANGED")).flags_changed
        assert client.get_provider_status() == "READY"
    assert caplog.text.count("answered with no flags") == 1


@pytest.mark.parametrize("body", [b"null", b'{"status": "ok"}'])
async def test_another_servers_json_does_not_pass_for_a_relay_with_no_flags(relay, body):
    relay.respond = lambda _: Response(200, body)
    async with client_of(provider_for(relay)) as client:
        assert client.get_provider_status() == "ERROR"


async def test_a_relay_that_hangs_makes_the_flags_stale(relay):
    released = threading.Event()
    provider = provider_for(relay, 0.01)
    async with client_of(provider) as client:
        signals = Signals(client)
        relay.respond = lambda _: released.wait(60) and 503
        # Not from the start, which a busy machine would miss.
        provider._local._source._timeout = 0.02
        assert "within 0.02 s" in (await signals.next("STALE")).message
        released.set()


async def test_the_endpoint_may_be_an_object_that_stands_for_a_url(relay):
    async with client_of(GoFeatureFlagProvider(urlsplit(relay.url), in_process=True)) as client:
        assert await client.get_boolean_value("banner", False, USER)
    assert [event["key"] for event in relay.collected] == ["banner"]


async def test_a_broken_flag_fails_alone(relay):
    relay.configuration["flags"]["broken"] = "no flag"
    async with client_of(provider_for(relay)) as client:
        assert (await client.get_boolean_details("broken", False, USER)).error_code == "PARSE_ERROR"
        assert await client.get_boolean_value("banner", False, USER)


async def test_a_wrong_key_fails_the_start(relay):
    relay.respond = lambda _: Response(401, {"message": "Unauthorized"})
    with pytest.raises(ProviderFatalError, match="HTTP 401"):
        async with client_of(provider_for(relay)):
            pass


async def test_the_application_starts_while_the_relay_is_down(relay):
    relay.stop()
    async with client_of(provider_for(relay), startup_timeout=0.2) as client:
        signals = Signals(client)
        assert (await client.get_boolean_details("banner", False, USER)).error_code
        relay.start()
        await signals.next("READY")
        assert await client.get_boolean_value("banner", False, USER)


def test_a_loop_for_each_job_fetches_only_when_a_poll_is_due(relay, anyio_backend, monkeypatch):
    client = OpenFeature(provider_for(relay), startup_timeout=60).get_client()
    unseen = FlagEvaluationOptions(record_exposure=False)

    def job(seconds):
        monkeypatch.setattr(
            "aioopenfeature.providers._polling.live_flags.monotonic", lambda: seconds
        )
        arguments = ("banner", None, USER, unseen)
        return anyio.run(client.get_boolean_details, *arguments, backend=anyio_backend).variant

    monkeypatch.setattr("aioopenfeature.providers._polling.live_flags._RESTART_SECONDS", 60)
    assert job(0) == "on"
    relay.configuration = {"flags": {"banner": flag("off")}}
    assert (job(479), len(relay.polls)) == ("on", 1)
    assert (job(601), len(relay.polls)) == ("off", 2)
    relay.respond = lambda _: 401
    assert (job(1_300), job(1_301), len(relay.polls)) == ("off", "off", 3)


async def test_each_exposure_reaches_the_collector_once_as_the_relay_expects(relay):
    async with client_of(provider_for(relay, meta={"env": "prod"})) as client:
        for _ in range(3):
            halves = await client.get_boolean_details("halves", False, USER)
        await client.get_boolean_value("quiet", False, USER)
        await client.get_string_value("quiet", "of another type", USER)
        await client.get_object_value("unknown", {"source": "SERVER"})
        await client.get_all_details(EvaluationContext("someone else"))
        await client.track("purchase", USER)
    seen, unknown, bought = relay.collected
    assert list(seen.items())[:10] == [
        *{"kind": "feature", "contextKind": "user", "userKey": "user-1"}.items(),
        *{"creationDate": seen["creationDateMs"] // 1000, "key": "halves"}.items(),
        *{"variation": halves.variant, "value": halves.value, "default": False}.items(),
        *{"version": "7", "source": "INPROCESS"}.items(),
    ]
    assert [unknown[name] for name in ("userKey", "variation", "value", "default")] == [
        "undefined-targetingKey",
        "SdkDefault",
        {"source": "SERVER"},
        True,
    ]
    assert (bought["kind"], bought["key"]) == ("tracking", "purchase")
    meta = relay.requests[-1].json["meta"]
    assert (meta["env"], meta["provider"], meta["openfeature"]) == ("prod", "python", True)


async def test_the_relay_hears_nothing_of_other_providers_flags(relay):
    others = [InMemoryProvider({"mine": InMemoryFlag("on", {"on": True})}) for _ in range(2)]
    async with OpenFeature(MultiProvider([others[0], provider_for(relay)])) as api:
        await api.set_provider(others[1], "other")
        for key in ("mine", "banner"):
            assert await api.get_client().get_boolean_value(key, False, USER)
        await api.get_client("other").get_boolean_value("halves", False, USER)
    assert [event["key"] for event in relay.collected] == ["banner"]


def test_sync_code_evaluates_in_its_own_thread_and_its_exposure_is_sent(relay, monkeypatch):
    from aioopenfeature.providers._engine.flag_set import FlagSet

    threads, resolve = [], FlagSet.resolve

    def watched(*arguments):
        threads.append(threading.current_thread())
        return resolve(*arguments)

    monkeypatch.setattr(FlagSet, "resolve", watched)
    with OpenFeature(provider_for(relay), startup_timeout=60) as api:
        assert api.get_sync_client().get_boolean_value("banner", False, USER)
    assert threads == [threading.current_thread()]
    assert [event["key"] for event in relay.collected] == ["banner"]


def test_the_command_line_puts_nobody_in_an_experiment(relay, tmp_path, capsys):
    config = tmp_path / "aioopenfeature.toml"
    config.write_text(
        f'[provider]\nplugin = "go-feature-flag"\nendpoint = "{relay.url}"\n'
        "in_process = true\npoll_interval = 30\n"
    )
    assert main(["eval", "banner", "--user", "u", "--json", "--config", str(config)]) == 0
    assert json.loads(capsys.readouterr().out)["value"] is True
    assert relay.requests == relay.polls


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_process": "false"}, "in_process must be True or False"),
        ({"poll_interval": 0}, "poll_interval must be above 0"),
    ],
)
def test_bad_settings_raise_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GoFeatureFlagProvider("https://relay.test", **options)
