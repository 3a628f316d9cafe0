"""The two OFREP routes."""

from datetime import date
from decimal import Decimal

import pytest

from aioopenfeature import FlagResolutionDetails, Hook, OpenFeature, Provider, ProviderEvent
from aioopenfeature.errors import GeneralError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider, MultiProvider
from aioopenfeature.server import FlagServer
from tests.server.support import (
    ADA,
    BOB,
    BULK,
    FLAGS,
    KEY,
    SERVICE,
    call,
    from_header,
    serving,
    shown,
    tracked,
)

pytestmark = pytest.mark.anyio

VALUES = {"new-size": 3, "new-ratio": 0.5, "new-layout": {"columns": [1, "é"]}, "new-a/b": "slash"}


def in_memory(**values):
    return InMemoryProvider({f"new-{k}": InMemoryFlag("a", {"a": v}) for k, v in values.items()})


class CannotList(Provider):
    """Has no variants and no listing, as many vendors' providers do not."""

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        return FlagResolutionDetails(VALUES[flag_key], reason="FALLTHROUGH")


class Unreachable(InMemoryProvider):
    async def resolve_all(self, evaluation_context):
        raise GeneralError("no answer from flags.internal")


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_bulk_answer_has_the_listed_flags_and_records_nothing(flag_file, anyio_backend):
    async with serving(flag_file) as served:
        flags = await served.flags()
        assert list(flags) == sorted(set(FLAGS) - {"fraud-limit"})
        assert {key: flags[key]["value"] for key in VALUES} == VALUES
        assert flags["new-checkout"]["reason"] == "SPLIT"
        assert flags["new-retired"]["reason"] == "DISABLED"
        assert "value" not in flags["new-retired"]
        assert {tuple(answer["metadata"]) for answer in flags.values()} == {("exposure",)}
        assert await served.stored() == []


async def test_the_etag_follows_the_answer(flag_file):
    async with serving(flag_file, attributes=["plan"]) as served:
        etag = (await served.post(BULK, {})).headers["etag"]

        async def status(tag, user=ADA, **context):
            reply = await served.post(BULK, {"context": context}, {**user, "if-none-match": tag})
            assert bool(reply.body) == (reply.status == 200)
            return reply.status

        assert await status(etag) == await status(f'"other", W/{etag}') == 304
        assert await status(etag, plan="pro") == await status(etag, BOB) == 200


async def test_a_services_evaluation_records_its_exposure_with_the_weights(flag_file):
    async with serving(flag_file) as served:
        reply = await served.one("new-checkout", targetingKey="cy", plan="pro")
        [event] = await served.stored()
    assert reply.json == {
        "key": "new-checkout",
        "reason": "SPLIT",
        "variant": event.variant,
        "value": event.value,
    }
    assert event.context.to_dict() == {"targetingKey": "cy", "plan": "pro"}
    assert (event.split.weights, event.to_dict()["version"]) == ({"on": 50, "off": 50}, "7")


async def test_each_type_is_found_with_one_run_of_the_hooks_and_no_warning(flag_file, caplog):
    asked = []

    class Watch(Hook):
        async def before(self, hook_context, hints):
            asked.append(hook_context.flag_key)

    async with serving(flag_file, {"hooks": [Watch()]}) as served:
        for key, value in [*VALUES.items()] * 2:
            answer = (await served.one(key, targetingKey="cy")).json["value"]
            assert (answer, type(answer)) == (value, type(value))
        assert [event.flag_key for event in await served.stored()] == list(VALUES)
    assert (asked, caplog.text) == (list(VALUES) * 2, "")


async def test_a_flag_may_change_its_type():
    provider = in_memory(flag=0.5)
    async with serving(provider) as served:
        for value in (0.5, 3, "text", True, [1]):
            provider.update_flag("new-flag", InMemoryFlag("a", {"a": value}))
            await served.api.start()  # This runs the handlers that are due.
            answer = (await served.one("new-flag", targetingKey="cy")).json["value"]
            assert (answer, type(answer)) == (value, type(value))


async def test_a_provider_that_cannot_list_still_answers_services():
    async with serving(CannotList()) as served:
        for key, value in VALUES.items():
            answer = (await served.one(key, targetingKey="cy")).json
            assert answer == {"key": key, "reason": "UNKNOWN", "variant": "", "value": value}
        assert [event.error_code for event in await served.stored()] == [None] * len(VALUES)
        # This is the probe with which our own providers start, and they take a 503 for an outage.
        assert (await served.post(BULK, {"context": {}}, SERVICE)).status == 400


@pytest.mark.parametrize("caller", [ADA, SERVICE])
async def test_a_hidden_flag_looks_like_a_missing_one(flag_file, caller):
    async with serving(flag_file) as served:
        hidden = await served.one("fraud-limit", caller, targetingKey="cy")
        missing = await served.one("new-nothing", caller, targetingKey="cy")
        assert await served.stored() == []
    assert (hidden.status, hidden.json["errorCode"]) == (404, "FLAG_NOT_FOUND")
    assert hidden.body.replace(b"fraud-limit", b"new-nothing") == missing.body
    assert (hidden.status, hidden.headers) == (missing.status, missing.headers)


async def test_a_failure_is_explained_only_to_a_service():
    def broken(flag, context):
        raise GeneralError("db.internal is away")

    provider = in_memory(good=1)
    provider.update_flag("new-bad", InMemoryFlag("a", {"a": 1}, context_evaluator=broken))
    async with serving(provider) as served:
        for caller, is_told in [(ADA, False), (SERVICE, True)]:
            flags = await served.flags(caller, targetingKey="cy")
            alone = await served.one("new-bad", caller, targetingKey="cy")
            assert (alone.status, alone.json) == (400, flags["new-bad"])
            assert (alone.json["errorCode"], flags["new-good"]["value"]) == ("GENERAL", 1)
            assert ("db.internal" in alone.json["errorDetails"]) == is_told


async def test_odd_values_become_json():
    odd = {"day": date(2026, 3, 1), "price": Decimal("1.5"), "tags": {"b", "a"}, 7: object()}
    provider = in_memory(odd=odd, cut="a\ud83d", nan=float("nan"))
    async with serving(provider, identify=lambda _: {"targeting_key": "\ud83d"}) as served:
        flags = await served.flags()
        assert (await served.report(shown(flags["new-odd"]), tracked())).json["refused"] == {}
    assert "value" not in flags["new-nan"]
    assert flags["new-odd"]["value"] == {"day": "2026-03-01", "price": 1.5, "tags": ["a", "b"]}
    assert flags["new-cut"]["value"] == "a\ufffd"


async def test_a_provider_that_is_down_gives_503_and_never_an_empty_list():
    async with serving(Unreachable()) as served:
        reply = await served.post(BULK, {})
        assert (reply.status, b"internal" in reply.body) == (503, False)
    provider = in_memory(flag=1)
    async with serving(provider) as served:
        provider.emit(ProviderEvent.PROVIDER_STALE)
        assert (await served.post(BULK, {})).status == 200
        provider.emit(ProviderEvent.PROVIDER_ERROR)
        assert (await served.post(BULK, {})).status == 503
    assert (await served.post(BULK, {})).status == 503
    assert (await served.one("new-flag", targetingKey="cy")).status == 503


@pytest.mark.parametrize(("strategy", "status"), [("first-successful", 200), ("first-match", 503)])
async def test_a_fallback_keeps_pages_served_while_the_first_provider_is_down(strategy, status):
    remote = Unreachable()
    both = MultiProvider({"remote": remote, "local": in_memory(flag=1)}, strategy=strategy)
    async with serving(both) as served:
        remote.emit(ProviderEvent.PROVIDER_ERROR)
        assert served.api.get_client().get_provider_status() == "ERROR"
        assert (await served.post(BULK, {})).status == status


async def test_patterns_that_match_nothing_give_an_empty_list(flag_file):
    async with serving(flag_file, flags=["old-*"]) as served:
        assert await served.flags() == {}


async def test_a_provider_with_no_flags_is_not_down():
    async with serving(in_memory(last=1)) as served:
        exposure = shown((await served.flags())["new-last"])
        await served.api.set_provider(in_memory())
        assert await served.flags() == await served.flags(SERVICE) == {}
        assert (await served.report(exposure)).json["refused"] == {"unlisted": 1}


async def test_an_empty_fallback_does_not_hide_a_listing_that_failed():
    async with serving(MultiProvider({"remote": Unreachable(), "local": in_memory()})) as served:
        assert (await served.post(BULK, {})).status == 503


async def test_an_instance_with_no_provider_answers_for_no_flag():
    async with serving(None) as served:
        assert (await served.post(BULK, {})).status == 503
        assert (await served.one("new-flag", targetingKey="cy")).status == 503
        assert await served.stored() == []


async def test_a_server_that_only_takes_events_needs_no_provider():
    async with serving(None, flags=[]) as served:
        assert await served.flags() == {}


async def test_a_domain_has_its_own_provider():
    async with serving(in_memory(flag="default"), domain="web") as served:
        await served.api.set_provider(in_memory(flag="web"), "web")
        assert (await served.one("new-flag", ADA)).json["value"] == "web"
        assert [event.domain for event in await served.stored()] == ["web"]


async def test_the_first_request_starts_an_instance_that_nobody_started():
    api = OpenFeature(in_memory(flag=1))
    reply = await call(FlagServer(api, flags=["*"], identify=from_header), BULK, {}, ADA)
    await api.stop()
    assert [answer["value"] for answer in reply.json["flags"]] == [1]


async def test_health_tells_the_public_little(flag_file):
    async with serving(flag_file) as served:
        public = await call(served.app, "/health", method="GET")
        full = await call(served.app, "/health", headers={"x-api-key": KEY}, method="GET")
    assert (public.status, list(public.json)) == (200, ["ok", "refused"])
    assert full.json["sinks"]["store"]["state"] == "up"
    assert (await call(served.app, "/health", method="GET")).status == 503


async def test_the_script_is_served_to_anyone_and_can_be_cached(flag_file):
    async with serving(flag_file) as served:
        script = await call(served.app, "/client.js", method="GET")
        cached = {"if-none-match": script.headers["etag"]}
        assert (await call(served.app, "/client.js", headers=cached, method="GET")).status == 304
    assert script.headers["content-type"] == "text/javascript; charset=utf-8"
    assert b"export function reporting(" in script.body
