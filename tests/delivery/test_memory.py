"""What queued events cost, in bytes and in work for the garbage collector."""

import gc
import tracemalloc

import anyio
import pytest

from aioopenfeature import (
    Delivery,
    EvaluationContext,
    FlagResolutionDetails,
    OpenFeature,
    Split,
    TrackingEventDetails,
)
from aioopenfeature.exporters import FileExporter
from tests.delivery.spools import spooled
from tests.spec.support import Stub
from tests.support.sinks import USER, Store, counts, numbered, track, warnings

pytestmark = pytest.mark.anyio
on_one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def bounded(store, overflow, **delivery):
    """Five events of `heavy` size fit."""
    settings = {"queue_bytes": 55_000, "batch_size": 1, "max_concurrency": 1, **delivery}
    return OpenFeature(exporters=[store], delivery=Delivery(overflow=overflow, **settings))


async def heavy(api, *names, size=10_000):
    for name in names:
        details = TrackingEventDetails(1, {"text": str(name).ljust(size)})
        await api.get_client().track(str(name), USER, details)


@pytest.mark.parametrize(("overflow", "kept"), [("drop_newest", "01234"), ("drop_oldest", "06789")])
async def test_queue_bytes_counts_what_is_being_sent_and_drops_by_the_policy(overflow, kept):
    async with bounded(store := Store(stalled=True), overflow) as api:
        await heavy(api, 0)
        await store.until(lambda: store.calls)
        await heavy(api, *range(1, 10))
        assert counts(api) == (0, 5, 0, 5)
        store.release()
    assert "".join(store.names) == kept


async def test_one_large_event_pushes_out_as_many_small_ones_as_it_needs():
    async with bounded(store := Store(stalled=True), "drop_oldest") as api:
        await heavy(api, 0)
        await store.until(lambda: store.calls)
        await heavy(api, *range(1, 5))
        await heavy(api, "large", size=30_000)
        store.release()
    assert store.names == ["0", "4", "large"]


async def test_an_event_that_cannot_fit_beside_those_being_sent_pushes_none_out():
    async with bounded(store := Store(stalled=True), "drop_oldest") as api:
        await heavy(api, "sent", size=30_000)
        await store.until(lambda: store.calls)
        await track(api, *range(10))
        await heavy(api, "large", size=30_000)
        store.release()
    assert store.names == ["sent", *numbered(10)]


async def test_wait_holds_the_caller_at_queue_bytes():
    async with bounded(store := Store(stalled=True), "wait") as api:  # noqa: SIM117
        async with anyio.create_task_group() as group:
            group.start_soon(heavy, api, *range(20))
            await store.until(lambda: store.calls)
            await anyio.wait_all_tasks_blocked()
            assert counts(api)[3] <= 6
            store.release()
    assert store.names == numbered(20)


@pytest.mark.parametrize("has_spool", [False, True])
@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest", "wait"])
async def test_an_event_larger_than_queue_bytes_fails_alone(overflow, has_spool, tmp_path):
    async with bounded(store := Store(), overflow, spool=tmp_path if has_spool else None) as api:
        await heavy(api, "a")
        await heavy(api, "vast", size=60_000)
        await heavy(api, "b")
    assert (store.names, counts(api)) == (["a", "b"], (2, 0, 1, 0))
    assert "queue_bytes" in api.stats()["store"].last_error


async def test_a_part_filled_batch_leaves_when_bytes_run_short():
    async with bounded(store := Store(), "wait", batch_size=1000, flush_interval=3600) as api:
        await heavy(api, *range(30))
    assert store.names == numbered(30)


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


@pytest.mark.slow
@on_one_loop
async def test_a_spool_keeps_a_backlog_of_large_events_out_of_memory(
    tmp_path, peak_megabytes, anyio_backend
):
    options = {"queue_bytes": 4_000_000, "spool_max_bytes": 10**8, "overflow": "wait"}
    async with spooled(tmp_path, Store(stalled=True), timeout=0, **options) as api:
        await heavy(api, *range(400), size=100_000)
        assert await api.persist(60)
    assert counts(api) == (0, 0, 0, 400)
    assert peak_megabytes() < 20  # Of 40.


def doubling(levels):
    value = ["leaf"]
    for _ in range(levels):
        value = [value, value]
    return value


@pytest.mark.slow
@on_one_loop
@pytest.mark.parametrize("has_spool", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: ["x" * 20_000] * 1000, id="shared text"),
        pytest.param(lambda: ["x" * 20_000] * 100_000, id="more shared text"),
        pytest.param(lambda: [{"sku": "x" * 100, "count": 1}] * 100_000, id="shared row"),
        pytest.param(lambda: doubling(30), id="doubling"),
    ],
)
async def test_an_event_over_the_limits_is_never_written_out_and_costs_only_itself(
    tmp_path, make, has_spool, caplog, peak_megabytes, anyio_backend
):
    exporter = FileExporter(tmp_path / "events", name="store")
    async with spooled(tmp_path / "spool" if has_spool else None, exporter) as api:
        await track(api, "before")
        await api.get_client().track("culprit", USER, {"cargo": make()})
        await track(api, "after")
    assert counts(api) in [(2, 0, 1, 0), (3, 0, 0, 0)]
    assert sum(path.stat().st_size for path in (tmp_path / "events").iterdir()) < 2000
    assert any("culprit" in text or "cargo" in text for text in warnings(caplog))
    assert peak_megabytes() < 10


async def evaluate_and_track(client, number, attributes):
    context = EvaluationContext(f"user-{number}", attributes)
    await client.get_boolean_value("flag", False, context)
    await client.track("buy", context, TrackingEventDetails(number, attributes))


def experiment(**metadata):
    split = Split({"on": 1, "off": 3}, "unit")
    return Stub(FlagResolutionDetails(True, None, None, "SPLIT", "on", metadata, split=split))


@on_one_loop
async def test_a_queued_event_takes_under_a_kilobyte_and_few_objects(anyio_backend, peak_megabytes):
    def usage():
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(gc.get_objects())

    store = Store(stalled=True, delivery=Delivery(max_concurrency=1))
    async with OpenFeature(exporters=[store], shutdown_timeout=0) as api:
        client = api.get_client()
        bytes_before, objects_before = usage()
        for number in range(5000):
            context = EvaluationContext(f"user-{number}", {"plan": "pro", "country": "DE"})
            await client.track("buy", context, TrackingEventDetails(9.5, {"currency": "EUR"}))
        bytes_after, objects_after = usage()
        assert counts(api) == (0, 0, 0, 5000)
    assert (bytes_after - bytes_before) / 5000 < 1024
    # The collector tracks the context and the details, and from Python 3.14 their dicts too.
    tracked = 4 if gc.is_tracked({"plan": "pro"}) else 2
    assert (objects_after - objects_before) / 5000 < tracked + 0.5


@on_one_loop
async def test_events_from_deep_in_a_queue_equal_those_that_were_made(anyio_backend):
    made, store = [], Store(stalled=True)
    async with OpenFeature(
        experiment(version=2),
        exporters=[store],
        exposure_attributes=["plan"],
        before_send=lambda event: made.append(event) or event,
    ) as api:
        for number in range(1500):
            await evaluate_and_track(api.get_client("shop"), number, {"plan": "a", "b": [{"c": 1}]})
        store.release()
    by_id = {event.id: event for event in store.events}
    for event in made:
        rebuilt = by_id[event.id]
        assert (rebuilt, repr(rebuilt), rebuilt.to_dict()) == (event, repr(event), event.to_dict())
