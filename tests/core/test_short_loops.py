"""A loop's end while a sink is in trouble, and programs that run one short loop for each job."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import BatchRejectedError, RetryableError
from tests.delivery.spools import instance_for, leave_backlog, spooled
from tests.support.sinks import (
    FOR_EVER,
    Purchases,
    Store,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    numbered,
    raising,
    run_jobs_until,
    state,
    track,
)

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(params=["memory", "spool"])
def directory(request, tmp_path):
    return tmp_path if request.param == "spool" else None


class Unreachable(Purchases):
    async def open(self):
        if self.fault:
            raise ConnectionRefusedError


@pytest.mark.parametrize("kind", [Purchases, Unreachable, Tracker])
def test_jobs_do_not_wait_for_a_sink_that_is_down_and_find_out_when_it_is_back(
    backend, directory, kind
):
    sink = broken(raising(ConnectionRefusedError), kind())
    api, name = instance_for(sink, directory, timeout=FOR_EVER)
    for number in range(4):
        anyio.run(track, api, number, backend=backend)
    assert (state(api, name), counts(api, name)) == ("down", (0, 0, 0, 4))
    sink.fault = None
    run_jobs_until(lambda: len(sink.events) == 4, api, backend)
    assert (sorted(sink.names), counts(api, name)) == (numbered(4), (4, 0, 0, 0))
    assert state(api, name) != "down"


def test_jobs_keep_to_a_pause_that_the_sink_asked_for(backend, directory):
    api = spooled(directory, store := Store(RetryableError(FOR_EVER / 2)), timeout=FOR_EVER)
    for number in range(5):
        anyio.run(track, api, number, backend=backend)
    assert (len(store.calls), counts(api)) == (1, (0, 0, 0, 5))
    anyio.run(api.stop, 60, backend=backend)
    assert (len(store.calls), counts(api)) == (1, (0, 0, 0, 5) if directory else (0, 5, 0, 0))


@pytest.mark.slow
@pytest.mark.usefixtures("time_to_close")
def test_only_the_first_job_waits_out_a_sink_that_hangs(backend, directory):
    async def first_job():
        await track(api, 0)
        await store.until(lambda: store.calls)

    store = broken(never, Purchases(delivery=Delivery(timeout=FOR_EVER, flush_interval=0)))
    api = spooled(directory, store, timeout=0.3)
    anyio.run(first_job, backend=backend)
    assert state(api) == "down"
    api._runtime.shutdown_timeout = FOR_EVER
    anyio.run(track, api, 1, backend=backend)
    store.fault = None
    run_jobs_until(lambda: len(store.events) == 2, api, backend)
    assert (store.names, counts(api)) == (numbered(2), (2, 0, 0, 0))


@pytest.mark.slow
def test_a_sink_that_is_slow_to_answer_is_found_to_be_back_too(backend, tmp_path):
    store = broken(raising(ConnectionRefusedError), Purchases())
    api = spooled(tmp_path, store, timeout=FOR_EVER)
    anyio.run(track, api, 0, backend=backend)
    store.fault = lambda _: anyio.sleep(1.2)
    run_jobs_until(lambda: store.events, api, backend)


def test_a_call_that_is_under_way_when_a_job_ends_is_finished(backend, directory):
    async def job(number):
        await track(api, number)
        await provider.until(lambda: len(provider.calls) > number)

    provider = broken(lambda _: anyio.sleep(0.02), Tracker())
    api = spooled(directory, provider=provider)
    for number in range(5):
        anyio.run(job, number, backend=backend)
    assert (len(provider.calls), counts(api, "provider")) == (5, (5, 0, 0, 0))


@pytest.mark.slow
@pytest.mark.usefixtures("time_to_answer")
@pytest.mark.parametrize("backlog", [10, 2000])
def test_jobs_get_their_events_past_a_refused_backlog(backend, tmp_path, backlog):
    anyio.run(leave_backlog, tmp_path, ["bad"] * backlog)
    store = broken(raising(BatchRejectedError, only=lambda event: event.name == "bad"), Purchases())
    api = spooled(tmp_path, store, timeout=FOR_EVER, queue_size=100)
    run_jobs_until(lambda: state(api) == "down", api, backend)
    anyio.run(track, api, "good", backend=backend)
    run_jobs_until(lambda: not counts(api)[3], api, backend)
    assert (store.names, counts(api)) == (["good"], (1, 0, backlog, 0))


@pytest.mark.usefixtures("time_to_answer")
def test_jobs_get_their_events_past_one_that_crashes_the_sink(backend, tmp_path):
    store = broken(raising(ValueError, only=lambda event: event.name == "bad"), Purchases())
    api = spooled(tmp_path, store, timeout=FOR_EVER, retry_for=0.3, max_concurrency=1)
    anyio.run(track, api, "bad", *range(5), backend=backend)
    run_jobs_until(lambda: not counts(api)[3], api, backend)
    assert (store.names, counts(api)) == (numbered(5), (5, 0, 1, 0))


@pytest.mark.slow
@pytest.mark.usefixtures("time_to_answer")
def test_later_jobs_know_that_the_sink_has_taken_other_events(backend, tmp_path):
    store = broken(raising(ValueError, only=lambda event: event.name == "bad"), Purchases())
    api = spooled(tmp_path, store, timeout=FOR_EVER, retry_for=0.4)
    anyio.run(track, api, "bad", backend=backend)
    run_jobs_until(lambda: len(store.calls) >= 5, api, backend)
    anyio.run(track, api, "good", backend=backend)
    run_jobs_until(lambda: not counts(api)[3], api, backend)
    assert (store.names, counts(api)) == (["good"], (1, 0, 1, 0))


@pytest.mark.slow
@pytest.mark.usefixtures("time_to_answer")
def test_without_a_spool_jobs_give_up_on_an_event_that_crashes_the_sink(backend):
    store = broken(raising(ValueError, only=lambda event: event.name == "bad"), Purchases())
    api = spooled(None, store, timeout=FOR_EVER, retry_for=2, max_concurrency=1, batch_size=1)
    anyio.run(track, api, "bad", "good", backend=backend)
    run_jobs_until(lambda: not counts(api)[3], api, backend)
    assert (store.names, counts(api)) == (["good"], (1, 0, 1, 0))


@pytest.mark.parametrize("wait", ["for room", "for a flush"])
def test_a_waiter_on_another_loop_takes_over_when_the_owner_leaves(backend, wait):
    async def owner():
        await api.start()
        started.set()
        await eventually(lambda: counts(api)[3] == (4 if wait == "for room" else 2) and store.calls)

    async def waiter():
        await track(api, *range(10 if wait == "for room" else 2))
        return await api.flush(FOR_EVER)

    store, started = broken(raising(ConnectionRefusedError)), Event()
    delivery = Delivery(queue_size=2, overflow="wait", max_concurrency=1, batch_size=1)
    api = OpenFeature(exporters=[store], delivery=delivery)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(anyio.run, owner, backend=backend)
        assert started.wait(60)
        second = threads.submit(anyio.run, waiter, backend=backend)
        first.result(60)
        store.fault = None
        assert second.result(60)
    assert store.names == numbered(10 if wait == "for room" else 2)
