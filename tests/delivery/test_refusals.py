"""With a spool, a refusal of everything is an outage, and what is refused for good is set aside."""

import os

import anyio
import pytest

from aioopenfeature import Delivery, TrackingEventDetails
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
)
from tests.delivery.spools import drain, leave_backlog, on_disk, restore, size, spooled
from tests.support.sinks import (
    USER,
    Store,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    numbered,
    raising,
    state,
    track,
    warnings,
)

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    """These tests wait for the disk, so a third kind of loop would cost more than it shows."""
    return request.param


def is_bad(event):
    return event.name.startswith("bad")


async def rejects_each(events):
    raise PartialError("no", rejected=[event.id for event in events])


REFUSALS = {
    "rejected": raising(BatchRejectedError),
    "too large": raising(BatchTooLargeError),
    "each rejected": rejects_each,
}


@pytest.mark.parametrize("fault", REFUSALS.values(), ids=REFUSALS)
@pytest.mark.parametrize("concurrency", [1, 64])
async def test_a_sink_that_refuses_everything_is_down_and_costs_nothing(
    tmp_path, fault, concurrency
):
    await leave_backlog(tmp_path, range(500))
    store = broken(fault)
    async with spooled(tmp_path, store, batch_size=100, max_concurrency=concurrency) as api:
        await eventually(lambda: state(api) == "down")
        assert not await api.flush(0.2)
        assert counts(api) == (0, 0, 0, 500)
        store.fault = None
        assert await api.flush(60)
        assert state(api) == "up"
    assert (sorted(store.names, key=int), on_disk(tmp_path)) == (numbered(500), {})


async def test_a_refused_backlog_outlasts_restarts(tmp_path):
    await leave_backlog(tmp_path, range(100))
    for _ in range(2):
        async with spooled(tmp_path, broken(raising(BatchRejectedError)), timeout=0.1) as api:
            await eventually(lambda: state(api) == "down")
        assert on_disk(tmp_path) == {None: 100}
    assert (await drain(tmp_path))[1].names == numbered(100)


@pytest.mark.slow
@pytest.mark.parametrize("concurrency", [1, 4])
async def test_a_refusal_that_ends_at_any_point_of_a_bisection_costs_nothing(tmp_path, concurrency):
    async def run(refusals):
        await leave_backlog(directory := tmp_path / str(refusals), range(16))
        store = Store(*[BatchRejectedError() for _ in range(refusals)])
        async with spooled(directory, store, batch_size=8, max_concurrency=concurrency) as api:
            await api.flush(60)
        outcomes[refusals] = counts(api), sorted(store.names, key=int)

    outcomes, lengths = {}, [1, 2, 3, 4, 5, 7, 9, 14, 15, 16, 18]
    async with anyio.create_task_group() as group:
        for refusals in lengths:
            group.start_soon(run, refusals)
    assert outcomes == dict.fromkeys(lengths, ((16, 0, 0, 0), numbered(16)))


async def test_a_refusal_that_begins_in_the_middle_of_a_backlog_costs_nothing(tmp_path):
    await leave_backlog(tmp_path, range(400))
    store = broken(raising(BatchRejectedError), Store(*[lambda _: anyio.sleep(0.01)] * 3))
    async with spooled(tmp_path, store, batch_size=20, max_concurrency=8) as api:
        await eventually(lambda: state(api) == "down" and counts(api)[0] == 60)
        assert not await api.flush(0.3)
        assert counts(api) == (60, 0, 0, 340)
        store.fault = None


async def test_a_refusal_that_begins_while_a_bad_event_is_being_found_costs_only_that(tmp_path):
    async def accept_and_then_refuse_all(_):
        store.fault = raising(BatchRejectedError)

    await leave_backlog(tmp_path, [*range(99), "bad"])
    store = Store(BatchRejectedError(), accept_and_then_refuse_all)
    async with spooled(tmp_path, store, timeout=0.2) as api:
        await api.flush(0.3)
    set_aside = restore(tmp_path)
    _, after = await drain(tmp_path)
    assert sorted(store.names + after.names) == sorted([*numbered(99), "bad"])
    assert set_aside == counts(api)[2]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["behind it on disk", "tracked later"])
@pytest.mark.parametrize("concurrency", [1, 64])
async def test_good_events_get_past_a_refused_backlog_far_longer_than_memory_holds(
    tmp_path, when, concurrency
):
    is_later = when == "tracked later"
    await leave_backlog(tmp_path, ["bad"] * 3000 + ([] if is_later else numbered(20)))
    store = broken(raising(BatchRejectedError, "no", only=is_bad))
    async with spooled(tmp_path, store, queue_size=100, max_concurrency=concurrency) as api:
        await eventually(lambda: state(api) == "down" or store.events)
        await track(api, *range(20 * is_later))
        with anyio.fail_after(120):
            while counts(api)[3]:
                await api.flush(1)
    assert (sorted(store.names, key=int), counts(api)) == (numbered(20), (20, 0, 3000, 0))
    assert on_disk(tmp_path) == {"BatchRejectedError: no": 3000}


@pytest.mark.slow
async def test_good_events_between_two_refused_stretches_get_through(tmp_path):
    await leave_backlog(tmp_path, ["bad"] * 1500 + numbered(1500) + ["bad"] * 1500)
    store = broken(raising(BatchRejectedError, only=is_bad))
    async with spooled(tmp_path, store, queue_size=100, timeout=0) as api:
        await api.flush(0)
        with anyio.fail_after(120):
            while len(store.events) < 1400:
                await api.flush(0.5)


async def test_an_event_that_is_refused_alone_says_nothing_of_the_sink(tmp_path):
    async with spooled(tmp_path, broken(raising(BatchRejectedError, "no"))) as api:
        await track(api, "bad")
        assert not await api.flush(60)
        assert (state(api), counts(api)) == ("up", (0, 0, 1, 0))
    assert on_disk(tmp_path) == {"BatchRejectedError: no": 1}


async def test_what_fails_for_good_is_set_aside_with_its_cause_and_can_be_sent_again(tmp_path):
    async def reject_the_first(events):
        raise PartialError("bad row", rejected=events[0].id)

    await leave_backlog(tmp_path, range(6))
    store = Store(PermanentError("gone"), reject_the_first)
    async with spooled(tmp_path, store, batch_size=2, max_concurrency=1) as api:
        pass
    assert counts(api) == (3, 0, 3, 0)
    assert on_disk(tmp_path) == {"PermanentError: gone": 2, "PartialError: bad row": 1}
    assert (await drain(tmp_path))[1].events == []
    assert (restore(tmp_path), restore(tmp_path)) == (3, 0)
    assert (await drain(tmp_path))[1].events == [*store.calls[0], store.calls[1][0]]
    assert on_disk(tmp_path) == {}


async def test_a_providers_track_that_may_have_been_sent_is_set_aside_not_deleted(tmp_path):
    async with spooled(tmp_path, provider=Tracker(ConnectionResetError())) as api:
        await track(api, "a")
    assert counts(api, "provider") == (0, 0, 1, 0)
    assert on_disk(tmp_path, "provider") == {"ConnectionResetError": 1}


@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest", "wait"])
async def test_what_was_set_aside_counts_towards_the_limit_and_goes_first(
    tmp_path, overflow, caplog
):
    async def track_kilobytes(name, count):
        for _ in range(count // 10):
            for _ in range(10):
                details = TrackingEventDetails(1, {"pad": os.urandom(450).hex()})
                await api.get_client().track(name, USER, details)
            assert await api.persist(60)
            assert size(tmp_path) <= 500_000

    store = broken(raising(PermanentError, "no"))
    options = {"spool_max_bytes": 500_000, "overflow": overflow, "timeout": 0}
    async with spooled(tmp_path, store, **options) as api:
        await track_kilobytes("bad", 150)
        await api.flush(60)
        await eventually(lambda: None not in on_disk(tmp_path))
        assert on_disk(tmp_path) == {"PermanentError: no": 150}
        store.fault = never
        await track_kilobytes("good", 200)
    found = on_disk(tmp_path)
    assert (counts(api), found[None]) == ((0, 0, 150, 200), 200)
    assert found.get("PermanentError: no", 0) < 150
    assert any("set aside are deleted" in text for text in warnings(caplog))


@pytest.mark.parametrize("place", [0, 25, 49])
@pytest.mark.parametrize("concurrency", [1, 64])
async def test_an_event_that_makes_the_sink_crash_does_not_block_the_lane(
    tmp_path, place, concurrency
):
    names = numbered(200)
    await leave_backlog(tmp_path, [*names[:place], "bad", *names[place:]])
    store = broken(raising(ValueError, "not a number", only=is_bad))
    options = {"retry_for": 0.05, "batch_size": 50, "max_concurrency": concurrency}
    async with spooled(tmp_path, store, **options) as api:
        await api.flush(30)
        assert (counts(api), state(api)) == ((200, 0, 1, 0), "up")
    assert (store.names if concurrency == 1 else sorted(store.names, key=int)) == names
    assert on_disk(tmp_path) == {"ValueError: not a number": 1}


async def test_an_event_that_makes_the_sink_hang_does_not_block_the_lane(tmp_path):
    async def fault(events):
        await anyio.sleep(60 * any(map(is_bad, events)))

    await leave_backlog(tmp_path, ["bad", *range(7)])
    store = broken(fault, Store(delivery=Delivery(timeout=0.05)))
    async with spooled(tmp_path, store, retry_for=0, max_concurrency=1) as api:
        await api.flush(30)
    assert (store.names, counts(api)) == (numbered(7), (7, 0, 1, 0))


async def test_a_lone_event_that_crashes_the_sink_waits_until_another_shows_whose_fault_it_is(
    tmp_path,
):
    store = broken(raising(ValueError, only=is_bad))
    async with spooled(tmp_path, store, retry_for=0, max_concurrency=1) as api:
        await track(api, "bad")
        assert not await api.flush(0.2)
        assert counts(api) == (0, 0, 0, 1)
        await track(api, "good")
        await api.flush(30)
        assert counts(api) == (1, 0, 1, 0)


async def test_an_unclassified_error_for_every_event_sets_nothing_aside(tmp_path):
    await leave_backlog(tmp_path, range(300))
    store = broken(raising(ValueError))
    async with spooled(tmp_path, store, retry_for=0, batch_size=50) as api:
        await eventually(lambda: state(api) == "down")
        assert not await api.flush(0.3)
        store.fault = None
        assert await api.flush(60)
    assert counts(api) == (300, 0, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("overflow", ["drop_newest", "drop_oldest", "wait"])
async def test_good_events_get_past_a_refused_backlog_that_fills_the_spool(tmp_path, overflow):
    async with spooled(tmp_path, Store(stalled=True), spool_max_bytes=150_000, timeout=0) as api:
        for size_of_burst in (100, 1):
            dropped = counts(api)[1]
            while counts(api)[1] == dropped:
                await track(api, *["bad"] * size_of_burst)
                await api.persist(60)
    store = broken(raising(BatchRejectedError, only=is_bad))
    options = {"spool_max_bytes": 150_000, "overflow": overflow, "timeout": 0}
    async with spooled(tmp_path, store, **options) as api:
        await eventually(lambda: state(api) == "down")
        with anyio.fail_after(120):
            while not store.events:
                await track(api, "good" * 2000)
                await api.flush(0.3)
