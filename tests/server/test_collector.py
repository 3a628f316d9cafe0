"""What becomes of the events that browsers and services send."""

from datetime import UTC, datetime, timedelta

import pytest

from aioopenfeature import Delivery, OpenFeature, ProviderEvent
from aioopenfeature.providers import FileProvider, InMemoryFlag, InMemoryProvider
from aioopenfeature.server import FlagServer
from tests.server.support import (
    ADA,
    BOB,
    COLLECTOR,
    FLAGS,
    SERVICE,
    call,
    from_header,
    now_ms,
    serving,
    shown,
    split,
    tracked,
    write_flags,
)

pytestmark = pytest.mark.anyio

HOUR_MS = 3_600_000


def ms_of(event):
    return event.to_dict()["creationDateMs"]


@pytest.fixture
def arrival(monkeypatch):
    """Stop the collector's clock at `arrival[0]`, in milliseconds."""
    clock = [1_800_000_000_500]
    monkeypatch.setattr("aioopenfeature.server._collector.time_ns", lambda: clock[0] * 1_000_000)
    return clock


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_it_is_the_servers_own_details_that_are_recorded(flag_file, anyio_backend):
    async with serving(flag_file) as served:
        answer = (await served.flags())["new-checkout"]
        lies = {"variation": "mine", "value": 7, "assignment": {"weights": {"mine": 1}}}
        click = tracked(trackingEventDetails={"value": 9.5, "items": 2})
        reply = await served.report(shown(answer, **lies), click)
        exposure, action = await served.stored()
    assert (reply.status, reply.json) == (200, {"ingestedContentCount": 2, "refused": {}})
    assert (exposure.variant, exposure.value) == (answer["variant"], answer["value"])
    assert exposure.split.weights == {"on": 50, "off": 50}
    assert (action.name, action.details.to_dict()) == ("click-buy", {"value": 9.5, "items": 2})


@pytest.mark.parametrize(
    ("key", "edit"),
    [
        ("new-checkout", {"defaultRule": split(51)["defaultRule"]}),
        ("new-checkout", {"version": "8"}),
        ("new-size", {"variations": {"only": 4}}),
    ],
)
async def test_an_exposure_to_an_earlier_answer_is_counted_and_not_recorded(flag_file, key, edit):
    async with serving(flag_file) as served:
        before = await served.flags()
        write_flags(flag_file, {**FLAGS, key: {**FLAGS[key], **edit}})
        await served.api.set_provider(FileProvider(flag_file))
        assert (await served.flags())[key]["variant"] == before[key]["variant"]
        reply = await served.report(shown(before[key]), shown(before["new-plan"]), tracked())
        assert reply.json["refused"] == {"stale": 1}
        await served.stored()
        assert served.store.names == ["new-plan", "click-buy"]
        health = await call(served.app, "/health", method="GET")
    assert health.json["refused"] == {"invalid": 0, "unlisted": 0, "stale": 1}


async def test_another_users_answer_is_not_this_users_exposure(flag_file):
    async with serving(flag_file) as served:
        reply = await served.report(shown((await served.flags(BOB))["new-size"]))
        assert (reply.json["refused"], await served.stored()) == ({"stale": 1}, [])


async def test_each_exposure_is_checked_with_its_own_attributes(flag_file):
    async with serving(flag_file, attributes=["plan"]) as served:
        free, pro = [(await served.flags(plan=plan))["new-plan"] for plan in ("free", "pro")]
        as_pro = {"evaluationContext": {"plan": "pro"}}
        await served.report(shown(free), shown(free, **as_pro), shown(pro, **as_pro))
        assert [event.variant for event in await served.stored()] == ["other", "pro"]


async def test_a_client_that_echoes_the_variant_is_checked_by_that(flag_file):
    def feature(variation, **user):
        return {"kind": "feature", "key": "new-plan", "variation": variation, **user}

    async with serving(flag_file) as served:
        events = feature("pro", userKey="cy"), feature("other", userKey="cy"), feature("other")
        reply = await served.report(*events, headers=SERVICE)
        [event] = await served.stored()
    assert reply.json["refused"] == {"stale": 1, "invalid": 1}
    assert (event.context.targeting_key, event.variant) == ("cy", "other")


async def test_a_hidden_flags_exposure_is_answered_as_a_missing_ones(flag_file):
    async with serving(flag_file) as served:
        hidden, missing = [
            await served.report({"kind": "feature", "key": key, "variation": "only"})
            for key in ("fraud-limit", "new-nothing")
        ]
        assert await served.stored() == []
    assert hidden.body.replace(b"fraud-limit", b"new-nothing") == missing.body


async def test_only_listed_events_pass_and_the_log_says_so_once(flag_file, caplog):
    async with serving(flag_file) as served:
        for caller in (ADA, SERVICE):
            events = [tracked(name, userKey="cy") for name in ("purchase", "Click-a", "click-a")]
            reply = await served.report(*events, headers=caller)
            assert (reply.status, reply.json["refused"]) == (200, {"unlisted": 2})
        assert [event.name for event in await served.stored()] == ["click-a"] * 2
    assert caplog.text.count("is not allowed") == caplog.text.count("'purchase'") == 1


async def test_only_a_service_can_send_an_alias(flag_file):
    alias = tracked("$alias", userKey="cy", trackingEventDetails={"previousKey": "bob"})
    async with serving(flag_file, events=["*", "$alias"]) as served:
        assert (await served.report(alias)).json["refused"] == {"unlisted": 1}
        await served.report(alias, headers=SERVICE)
        assert [event.context.targeting_key for event in await served.stored()] == ["cy"]


async def test_a_retry_keeps_its_id_and_nobody_can_take_anothers(flag_file):
    event = tracked(eventId="order-1", userKey="cy")
    async with serving(flag_file) as served:
        for caller in (ADA, ADA, BOB, SERVICE):
            await served.report(event, headers=caller)
        await served.report({**event, "eventId": (await served.stored())[0].id}, headers=BOB)
        ada, again, bob, service, thief = [event.id for event in await served.stored()]
    assert (ada, service) == (again, "order-1")
    assert len({ada, bob, service, thief}) == 4


async def test_a_batch_without_ids_gets_the_same_ones_when_it_is_sent_again(flag_file):
    undated = {"kind": "tracking", "key": "click-buy", "userKey": "cy"}
    dated = {**undated, "creationDate": 1_700_000_000}
    async with serving(flag_file) as served:
        for _ in range(2):
            await served.report(dated, dated, {**dated, "userKey": "di"}, undated, headers=SERVICE)
        ids = [event.id for event in await served.stored()]
    assert ids[:3] == ids[4:7]
    assert len(set(ids)) == 5


@pytest.mark.parametrize("clock_error", [0, 9 * HOUR_MS, -9 * HOUR_MS])
async def test_a_browsers_events_are_dated_by_their_age(flag_file, arrival, clock_error):
    sent = arrival[0] + clock_error
    async with serving(flag_file) as served:
        exposure = shown((await served.flags())["new-size"], creationDateMs=sent - 983)
        clicks = [tracked(creationDateMs=sent - age) for age in (900, HOUR_MS, -HOUR_MS)]
        await served.report(exposure, *clicks, sentAtMs=sent)
        ages = [arrival[0] - ms_of(event) for event in await served.stored()]
    assert ages == [983, 900, 290_000, 0]


async def test_a_slow_exposure_still_comes_before_a_quick_click(flag_file, arrival):
    seen = arrival[0]
    async with serving(flag_file) as served:
        answer = (await served.flags())["new-size"]
        arrival[0] = seen + 120
        await served.report(tracked(creationDateMs=seen + 100), sentAtMs=seen + 100)
        arrival[0] = seen + 3000
        await served.report(shown(answer, creationDateMs=seen), sentAtMs=seen)
        click, exposure = await served.stored()
    assert (ms_of(exposure), ms_of(click)) == (seen, seen + 120)


@pytest.mark.parametrize("clock_error", [0, 2000, -8000, 9 * HOUR_MS, -9 * HOUR_MS])
async def test_a_click_that_overtakes_its_exposure_follows_it(flag_file, arrival, clock_error):
    start = arrival[0]
    seen = start + clock_error
    async with serving(flag_file) as served:
        answer = (await served.flags())["new-size"]
        arrival[0] = start + 120
        click = tracked(creationDateMs=seen + 100, notBeforeMs=seen + 10_000)
        await served.report(click, sentAtMs=seen + 100)
        arrival[0] = start + 9000
        await served.report(shown(answer, creationDateMs=seen), sentAtMs=seen)
        click, exposure = await served.stored()
    assert ms_of(exposure) < ms_of(click) == start + 10_020


async def test_no_click_is_dated_over_ten_seconds_ahead(flag_file, arrival):
    click = tracked(creationDateMs=arrival[0], notBeforeMs=arrival[0] + HOUR_MS)
    async with serving(flag_file) as served:
        await served.report(click, sentAtMs=arrival[0])
        assert [ms_of(event) - arrival[0] for event in await served.stored()] == [10_000]


@pytest.mark.parametrize("clock_error", [0, -8000, 9 * HOUR_MS])
async def test_a_click_that_led_to_an_exposure_stays_before_it(flag_file, arrival, clock_error):
    sent = arrival[0] - 200 + clock_error
    async with serving(flag_file) as served:
        exposure = shown((await served.flags())["new-size"], creationDateMs=sent - 995)
        await served.report(tracked(creationDateMs=sent - 1000), exposure, sentAtMs=sent)
        click, exposure = await served.stored()
    assert ms_of(exposure) - ms_of(click) == 5


async def test_very_old_events_keep_their_order_in_separate_batches(flag_file, arrival):
    sent = arrival[0]
    async with serving(flag_file) as served:
        exposure = shown((await served.flags())["new-size"], creationDateMs=sent - 2 * HOUR_MS)
        await served.report(tracked(creationDateMs=sent - HOUR_MS), sentAtMs=sent)
        arrival[0] += 3000
        await served.report(exposure, sentAtMs=sent)
        click, exposure = await served.stored()
    assert arrival[0] - 300_000 == ms_of(exposure) < ms_of(click)


async def test_a_browser_that_gives_no_sending_time_is_still_kept_near_now(flag_file, arrival):
    async with serving(flag_file) as served:
        events = [tracked(creationDateMs=time) for time in (0, 2 * arrival[0])]
        await served.post(COLLECTOR, {"events": events})
        assert [arrival[0] - ms_of(event) for event in await served.stored()] == [290_000, 0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"creationDateMs": 1_700_000_000_123}, 1_700_000_000_123),
        ({"creationDate": 1_700_000_000_123}, 1_700_000_000_123),
        ({"creationDate": 1_700_000_000.25}, 1_700_000_000_250),
        # A whole second must not put an action before an exposure that was earlier in it.
        ({"creationDate": 1_700_000_000}, 1_700_000_000_999),
        ({"creationDate": 1_800_000_000}, 1_800_000_000_500),
        ({}, 1_800_000_000_500),
    ],
)
async def test_a_services_time_and_context_are_believed(flag_file, arrival, given, expected):
    who = {"userKey": "cy", "contextKind": "anonymousUser", "evaluationContext": {"plan": "pro"}}
    async with serving(flag_file) as served:
        event = {"kind": "tracking", "key": "click-buy", **who, **given}
        await served.report(event, headers=SERVICE)
        [event] = await served.stored()
    assert ms_of(event) == expected
    assert event.context.to_dict() == {"targetingKey": "cy", "plan": "pro", "anonymous": True}


async def test_consent_and_private_attributes_apply(flag_file):
    def with_consent(event):
        return event if event.context.attributes.get("consent") else None

    settings = {"before_send": with_consent, "private_attributes": ["country", "email"]}
    async with serving(flag_file, settings, attributes=["consent"]) as served:
        answer = (await served.flags())["new-size"]
        for consent in (False, True):
            context = {"evaluationContext": {"consent": consent}}
            click = tracked(trackingEventDetails={"email": "ada@shop.test"}, **context)
            await served.report(shown(answer, **context), click)
        exposure, action = await served.stored()
    assert exposure.context.attributes == action.context.attributes == {"consent": True}
    assert (action.details.to_dict(), served.api.stats()["store"].filtered) == ({}, 2)
    assert datetime.now(UTC) - action.timestamp < timedelta(minutes=6)


@pytest.mark.parametrize("caller", [ADA, SERVICE])
async def test_a_503_has_recorded_nothing_so_that_a_retry_repeats_nothing(caller):
    provider = InMemoryProvider({"new-flag": InMemoryFlag("a", {"a": 1})})
    exposure = {"kind": "feature", "key": "new-flag", "variation": "a", "userKey": "cy"}
    batch = {"events": [tracked(userKey="cy"), exposure]}
    async with serving(provider) as served:
        provider.emit(ProviderEvent.PROVIDER_ERROR)
        reply = await served.post(COLLECTOR, batch, caller)
        assert (reply.status, await served.stored()) == (503, [])
        assert (await served.report(tracked("click-alone"))).status == 200
        provider.emit(ProviderEvent.PROVIDER_READY)
        assert (await served.post(COLLECTOR, batch, caller)).status == 200
    assert served.store.names == ["click-alone", "click-buy", "new-flag"]
    assert (await served.report(tracked())).status == 503


async def test_a_pages_clicks_are_taken_while_the_provider_is_down():
    class Fails(InMemoryProvider):
        is_down, failures = False, 0

        async def resolve_all(self, evaluation_context):
            if self.is_down:
                self.failures += 1
                raise ConnectionError
            return await super().resolve_all(evaluation_context)

    provider = Fails({key: InMemoryFlag("a", {"a": 1}) for key in ("new-a", "new-b")})
    async with serving(provider, max_events_per_minute=4) as served:
        first, second = map(shown, (await served.flags()).values())
        provider.is_down = True
        reply = await served.report(first, tracked(), second)
        assert reply.json == {"ingestedContentCount": 1, "refused": {}, "retry": [0, 2]}
        assert provider.failures == 1
        # These tries must not use up the user's rate, or the next click would get a 429.
        assert {(await served.report(first, second)).status for _ in range(5)} == {503}
        assert (await served.report(tracked("click-again"))).status == 200
        provider.is_down = False
        assert (await served.report(first, second)).status == 200
    assert served.store.names == ["click-buy", "click-again", "new-a", "new-b"]


async def test_the_log_says_once_that_events_have_nowhere_to_go(flag_file, caplog):
    async with OpenFeature(FileProvider(flag_file)) as api:
        app = FlagServer(api, flags=["*"], events=["*"], identify=from_header)
        for _ in range(2):
            await call(app, COLLECTOR, {"events": [tracked()]}, ADA)
    assert caplog.text.count("its instance has no exporter") == 1


async def test_with_no_spool_a_service_does_not_wait_for_the_sink(flag_file):
    async with serving(flag_file) as served:
        served.store.stalled = True
        reply = await served.report(tracked(userKey="cy"), headers=SERVICE)
        assert (reply.status, served.api.stats()["store"].pending) == (200, 1)
        served.store.release()


async def test_a_batch_that_the_spool_cannot_hold_is_not_acknowledged(flag_file, tmp_path):
    settings = {"delivery": Delivery(spool=tmp_path / "spool", spool_max_bytes=100_000)}
    large = {"userKey": "cy", "trackingEventDetails": {"note": "x" * 50_000}}
    async with serving(flag_file, settings) as served:
        served.store.stalled = True
        fits = await served.report(tracked(userKey="cy"), headers=SERVICE)
        too_much = await served.report(*[tracked(**large) for _ in range(20)], headers=SERVICE)
        served.store.release()
    assert (fits.status, too_much.status) == (200, 503)
    assert "spool" in too_much.json["errorDetails"]


async def test_a_large_batch_is_stored_whole(flag_file):
    events = [tracked(userKey=f"user-{n}", creationDateMs=now_ms()) for n in range(2000)]
    async with serving(flag_file) as served:
        await served.report(*events, headers=SERVICE)
        assert {event.id for event in await served.stored()} == {e["eventId"] for e in events}
