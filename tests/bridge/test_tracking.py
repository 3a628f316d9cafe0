import json
import threading
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import pytest

pytest.importorskip("openfeature.provider")

from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.track import TrackingEventDetails as OfficialDetails

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from tests.bridge.official import PATIENCE, Living, Official, raising
from tests.support.backlog import growth_warnings, outrun_a_blocking_track

pytestmark = pytest.mark.anyio


async def test_track_gets_official_types_that_hold_plain_json():
    provider = Living()
    user = EvaluationContext("u1", {"since": datetime(2024, 1, 2, tzinfo=UTC)})
    cart = {"items": {"hat"}, "ratio": float("nan")}
    async with OpenFeature(provider) as api:
        await api.get_client().track("buy", user, TrackingEventDetails(Decimal("9.5"), cart))
        cart["items"].add("later")
    [(name, context, details)] = provider.tracked
    assert (name, context) == ("buy", OfficialContext("u1", {"since": "2024-01-02T00:00:00Z"}))
    assert type(details) is OfficialDetails
    assert json.dumps(vars(details)) == (
        '{"value": 9.5, "attributes": {"items": ["hat"], "ratio": null}}'
    )


async def test_track_never_gets_none():
    provider = Living()
    async with OpenFeature(provider) as api:
        await api.get_client().track("visit")
    [(_, context, details)] = provider.tracked
    assert (context, details.value, details.attributes) == (OfficialContext(), None, {})


async def test_an_inherited_track_is_no_sink():
    async with OpenFeature(Official()) as api:
        await api.get_client().track("buy", {"targetingKey": "u1"})
    assert api.stats() == {}


async def test_a_track_of_another_shape_is_no_sink_and_is_warned_about_once(caplog):
    class Odd(Official):
        def track(self, event_name, event_details=None):
            pass

    api = OpenFeature(Odd())
    for _ in range(2):
        async with api:
            await api.get_client().track("buy", {"targetingKey": "u1"})
    assert api.stats() == {}
    assert caplog.text.count("official gets no tracking events") == 1


async def test_a_failing_track_is_counted_and_not_repeated():
    provider = Living()
    provider.track = raising(RuntimeError("full"))
    async with OpenFeature(provider) as api:
        await api.get_client().track("buy", {"targetingKey": "u1"})
    stats = api.stats()["provider"]
    assert (stats.failed, stats.retried, stats.delivered) == (1, 0, 0)


async def test_stalled_tracks_leave_evaluations_their_threads():
    stalled, release = threading.Semaphore(0), threading.Event()

    class Slow(Official):
        def track(self, name, context, details):
            stalled.release()
            release.wait(PATIENCE)

    async with OpenFeature(Slow()) as api:
        client = api.get_client()
        for _ in range(100):
            await client.track("buy", {"targetingKey": "u1"})
        for _ in range(64):
            assert await anyio.to_thread.run_sync(stalled.acquire, True, PATIENCE)
        assert await client.get_string_value("flag", "default") == "B"
        assert api.stats()["provider"].pending == 100
        release.set()
    assert api.stats()["provider"].delivered == 100


@pytest.mark.parametrize("setting", [64, "auto"])
async def test_a_growing_queue_brings_no_advice_to_make_more_calls(caplog, monkeypatch, setting):
    await outrun_a_blocking_track(monkeypatch, Living(), threads=64, max_concurrency=setting)
    [message] = growth_warnings(caplog)
    assert message.endswith("has 64 threads, so a higher max_concurrency cannot help.")
