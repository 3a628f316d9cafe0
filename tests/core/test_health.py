import json
from datetime import UTC, datetime, timedelta
from time import time

import anyio
import pytest

import aioopenfeature.api
from aioopenfeature import Delivery, DeliveryStats, OpenFeature
from aioopenfeature.errors import PermanentError, ProviderFatalError, RetryableError
from aioopenfeature.providers import MultiProvider
from tests.support.sinks import USER, BatchTracker, Flags, Slow, Store, Tracker, eventually, track

pytestmark = pytest.mark.anyio

YEAR = timedelta(days=365)


@pytest.fixture(params=["memory", "spool"])
def delivery(request, tmp_path):
    return Delivery(spool=tmp_path if request.param == "spool" else None, batch_size=1)


def health(api):
    """Give the health, having checked that it is nothing but JSON's own types."""
    found = api.health()
    assert repr(json.loads(json.dumps(found, ensure_ascii=False).encode())) == repr(found)
    return found


def sink(api, name="store"):
    return health(api)["sinks"][name]


def outage():
    return [RetryableError("busy")] * 10_000


async def go_down(api, name="store"):
    while sink(api, name)["state"] != "down":
        await api.flush(0.05)


def assert_waited_since(api, earliest, latest):
    """Check that the oldest event's wait began between two moments."""
    before, age, after = time(), sink(api)["oldest_event_age"], time()
    assert before - latest - 0.001 <= age <= after - earliest + 0.001


async def test_a_sink_starts_is_up_and_stops():
    api = OpenFeature(Flags(), exporters=[Store()])
    assert sink(api)["state"] == "starting"
    async with api:
        assert health(api) == {
            "ok": True,
            "providers": {"provider": {"name": "Flags", "status": "READY", "error": None}},
            "sinks": {
                "store": {
                    **{"state": "up", "last_delivery": None, "oldest_event_age": None},
                    **DeliveryStats().to_dict(),
                }
            },
        }
    assert (health(api)["ok"], sink(api)["state"]) == (False, "stopped")
    async with api:
        assert (health(api)["ok"], sink(api)["state"]) == (True, "up")


def test_the_process_wide_instance_has_it():
    assert health(aioopenfeature.api).keys() == {"ok", "providers", "sinks"}


async def test_a_sink_recovers_while_its_last_error_stays(delivery):
    store = Store(*outage())
    async with OpenFeature(exporters=[store], delivery=delivery) as api:
        await track(api, "a")
        await go_down(api)
        assert (health(api)["ok"], sink(api)["last_delivery"]) == (False, None)
        store.script.clear()
        before = datetime.now(UTC)
        assert await api.flush()
        found = sink(api)
        assert (health(api)["ok"], found["state"], found["oldest_event_age"]) == (True, "up", None)
        assert found["last_error"] == "RetryableError: busy"
        assert before <= datetime.fromisoformat(found["last_delivery"]) <= datetime.now(UTC)
        assert found.items() >= api.stats()["store"].to_dict().items()


async def test_a_bad_event_is_no_outage_and_no_delivery():
    async with OpenFeature(exporters=[Store(PermanentError("no file \udcff"))]) as api:
        await track(api, "a")
        await api.flush()
        found = sink(api)
        assert (found["state"], found["failed"], found["last_delivery"]) == ("up", 1, None)
        assert found["last_error"].startswith("PermanentError: no file")


async def test_a_sink_that_cannot_open_goes_down():
    class Unreachable(Store):
        async def open(self):
            raise ConnectionError("no route")

    async with OpenFeature(exporters=[Unreachable()], shutdown_timeout=0.1) as api:
        await track(api, "a")
        await go_down(api)
        assert not health(api)["ok"]


async def test_a_removed_sink_is_stopped_and_keeps_its_last_delivery():
    async with OpenFeature(exporters=[store := Store()]) as api:
        await track(api, "a")
        await api.remove_exporter(store)
        found = sink(api)
        assert (health(api)["ok"], found["state"], found["delivered"]) == (True, "stopped", 1)
        assert found["last_delivery"] is not None


async def test_every_providers_status_counts():
    shop = Slow()

    def seen():
        return health(api)["providers"]["provider:shop"]["status"], health(api)["ok"]

    async with OpenFeature(Flags()) as api:
        await api.set_provider(shop, "shop", wait=False)
        assert seen() == ("NOT_READY", False)
        assert sink(api, "provider:shop")["state"] == "starting"
        shop.become_ready()
        await api.set_provider(shop, "shop")
        assert seen() == ("READY", True)
        shop.emit_provider_stale()
        assert seen() == ("STALE", True)
        shop.emit_provider_error()
        assert seen() == ("ERROR", False)
        with pytest.raises(ProviderFatalError):
            await api.set_provider(Slow(ProviderFatalError(), ready=True), "shop")
        assert seen() == ("FATAL", False)
        assert sink(api, "provider:shop")["state"] == "down"


async def test_a_multi_provider_is_down_if_one_child_is():
    provider = MultiProvider([Tracker(), BatchTracker(*outage())])
    async with OpenFeature(provider, shutdown_timeout=0.1) as api:
        await track(api, "a")
        await go_down(api, "provider")
        found = sink(api, "provider")
        assert (found["delivered"], found["pending"]) == (1, 1)
        assert None not in (found["last_delivery"], found["oldest_event_age"])


async def test_the_age_is_that_of_the_oldest_event_that_is_pending(delivery):
    gate = anyio.Event()
    store = Store(lambda _: gate.wait(), *outage())
    async with OpenFeature(exporters=[store], delivery=delivery, shutdown_timeout=0.1) as api:
        moments = {}
        for name in "ab":
            earliest = time()
            await track(api, name)
            moments[name] = earliest, time()
            await store.until(lambda: len(store.calls) >= len(moments))
            await anyio.sleep(0.02)  # So that the two ages differ.
        assert_waited_since(api, *moments["a"])
        gate.set()
        await eventually(lambda: sink(api)["delivered"])
        assert_waited_since(api, *moments["b"])


@pytest.mark.parametrize("shift", [-YEAR, YEAR])
async def test_an_event_with_its_own_time_has_waited_only_since_it_was_tracked(delivery, shift):
    store = Store(stalled=True)
    async with OpenFeature(exporters=[store], delivery=delivery) as api:
        earliest = time()
        await api.get_client().track("a", USER, timestamp=datetime.now(UTC) + shift)
        latest = time()
        await store.until(lambda: store.calls)
        await anyio.sleep(0.02)
        try:
            assert_waited_since(api, earliest, latest)
        finally:
            store.release()


@pytest.mark.parametrize(
    "shift",
    [None, -YEAR],
)
async def test_an_earlier_runs_backlog_keeps_its_age(tmp_path, shift):
    def application(store):
        return OpenFeature(
            exporters=[store], delivery=Delivery(spool=tmp_path), shutdown_timeout=0.1
        )

    async with application(Store(stalled=True)) as api:
        earliest = time()
        await api.get_client().track("a", USER, timestamp=shift and datetime.now(UTC) + shift)
        await api.persist()
        latest = time()
    async with application(store := Store(stalled=True)) as api:
        await store.until(lambda: store.calls)
        assert_waited_since(api, earliest, latest)


def test_stats_as_a_dict_have_every_count():
    counts = {"submitted": 10, "delivered": 1, "dropped": 2, "failed": 3, "pending": 4}
    counts |= {"retried": 5, "last_error": "busy", "filtered": 6}
    assert json.loads(json.dumps(DeliveryStats(**counts).to_dict())) == counts
