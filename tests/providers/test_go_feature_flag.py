"""GoFeatureFlagProvider against a stand-in for the relay, and the relay's own fixtures."""

import json

import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import GoFeatureFlagProvider
from tests.providers.support import FLAGS, Signals, client_of
from tests.support.http import Response

pytestmark = pytest.mark.anyio

COLLECTOR = "/v1/data/collector"


def batches(relay):
    return [request for request in relay.requests if request.path.endswith(COLLECTOR)]


async def test_a_tracking_event_is_what_the_relays_own_tests_post(ofrep, reference_data):
    fixtures = reference_data / "goff-fixtures"
    theirs = json.loads((fixtures / "collector-request-mixed.json").read_bytes())
    ofrep.bulk = lambda _: Response(200, (fixtures / "collector-response.json").read_bytes())
    expected = theirs["events"][1]
    # The fixture's value is text, which OpenFeature does not allow.
    expected["trackingEventDetails"]["value"] = 99.77
    async with client_of(GoFeatureFlagProvider(ofrep.url, meta=theirs["meta"])) as client:
        await client.track(
            expected["key"], expected["evaluationContext"], expected["trackingEventDetails"]
        )
    [request] = batches(ofrep)
    [event] = request.json["events"]
    assert list(request.json) == ["meta", "events"]
    assert request.json["meta"].items() >= theirs["meta"].items()
    assert request.headers["Content-Type"] == "application/json"
    assert type(event["creationDate"]) is int
    assert event["creationDate"] == event["creationDateMs"] // 1000
    del expected["creationDate"]
    assert {key: event[key] for key in expected} == expected


async def test_tracking_goes_in_batches_and_exposures_do_not_go(ofrep):
    provider = GoFeatureFlagProvider(f"{ofrep.url}/relay/", "key\n", headers={"X-Team": "web"})
    async with OpenFeature(provider, delivery=Delivery(flush_interval=60)) as api:
        client = api.get_client()
        assert await client.get_boolean_value("flag", False, {"targetingKey": "u"})
        for number in range(2_500):
            await client.track("buy", {"targetingKey": number})
    assert api.stats()["provider"].delivered == 2_500
    assert sorted(len(r.json["events"]) for r in batches(ofrep)) == [500, 1_000, 1_000]
    events = [event for request in batches(ofrep) for event in request.json["events"]]
    assert {event["kind"] for event in events} == {"tracking"}
    assert sorted(int(event["userKey"]) for event in events) == list(range(2_500))
    meta = batches(ofrep)[0].json["meta"]
    assert (meta["provider"], meta["openfeature"]) == ("python", True)
    assert ofrep.evaluations[0].json == {"context": {"targetingKey": "u"}}
    paths = {f"/relay{path}" for path in (FLAGS, f"{FLAGS}/flag", COLLECTOR)}
    assert {request.path for request in ofrep.requests} == paths
    sent = {(r.headers["Authorization"], r.headers["X-Team"]) for r in ofrep.requests}
    assert sent == {("Bearer key", "web")}


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ({"value": 100, "reason": "TARGETING_MATCH_SPLIT", "variant": "b"}, 100.0),
        ({"value": None, "reason": "DISABLED", "variant": "SdkDefault"}, 1.5),
    ],
)
async def test_the_relays_usual_answers_are_no_errors(ofrep, answer, value):
    ofrep.serve(**answer, metadata={"gofeatureflag_cacheable": True, "owner": {"team": "web"}})
    async with client_of(GoFeatureFlagProvider(ofrep.url)) as client:
        details = await client.get_float_details("flag", 1.5)
    assert (details.value, details.reason, details.error_code) == (value, answer["reason"], None)


async def test_meta_reaches_the_relays_exposures_and_keeps_its_siblings(ofrep):
    context = {"gofeatureflag": {"flagList": ["flag"]}}
    async with client_of(GoFeatureFlagProvider(ofrep.url, meta={"env": "prod"})) as client:
        await client.get_boolean_value("flag", False, context)
    assert ofrep.evaluations[0].json["context"]["gofeatureflag"] == {
        "flagList": ["flag"],
        "exporterMetadata": {"env": "prod", "provider": "python", "openfeature": True},
    }


async def test_a_failed_batch_is_retried_and_the_size_limit_is_the_instances(ofrep):
    ofrep.bulk = lambda r: 503 if batches(ofrep) == [r] else 200
    provider = GoFeatureFlagProvider(ofrep.url)
    async with OpenFeature(provider, delivery=Delivery(max_event_bytes=1_000)) as api:
        await api.get_client().track("small")
        await api.get_client().track("large", {"blob": "x" * 1_000})
    stats = api.stats()["provider"]
    assert (stats.delivered, stats.failed) == (1, 1)
    assert [[e["key"] for e in r.json["events"]] for r in batches(ofrep)] == [["small"]] * 2


async def test_events_wait_for_a_relay_that_is_down_at_the_start(ofrep):
    ofrep.stop()
    async with OpenFeature(GoFeatureFlagProvider(ofrep.url), startup_timeout=0.5) as api:
        signals = Signals(api.get_client())
        await api.get_client().track("early")
        ofrep.start()
        await signals.next("READY")
    assert [event["key"] for r in batches(ofrep) for event in r.json["events"]] == ["early"]


async def test_a_wrong_key_fails_the_start(ofrep):
    ofrep.respond = lambda _: Response(401, {"message": "Unauthorized"})
    with pytest.raises(ProviderFatalError, match="HTTP 401"):
        async with client_of(GoFeatureFlagProvider(ofrep.url, "wrong")):
            pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "relay:1031"}, "endpoint must start with http"),
        ({"api_key": " "}, "api_key must not be empty"),
        ({"api_key": "a\nb"}, "api_key must be printable"),
        ({"api_key": "a", "headers": {"Authorization": "b"}}, "not both"),
    ],
)
def test_bad_settings_raise_at_once(ofrep, options, message):
    with pytest.raises(ValueError, match=message):
        GoFeatureFlagProvider(**{"endpoint": ofrep.url, **options})
