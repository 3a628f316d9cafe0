"""An ending lets its last calls end, as one that is cut short loses or doubles its events."""

import anyio
import pytest

from tests.delivery.spools import drain, instance_for, spooled
from tests.support.sinks import (
    FOR_EVER,
    USER,
    Flags,
    Purchases,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    numbered,
    run_jobs_until,
    state,
    track,
)

pytestmark = [pytest.mark.timeout(120), pytest.mark.usefixtures("time_to_answer")]


def with_latency(sink, error=None):
    """Have a sink answer after a moment, as one across a network does, and count its answers."""

    async def answer(_):
        await anyio.sleep(0.02)
        sink.answers += 1
        if error:
            raise error

    sink.answers = 0
    return broken(answer, sink)


@pytest.mark.slow
@pytest.mark.parametrize("has_spool", [False, True])
@pytest.mark.parametrize("kind", [Purchases, Tracker])
def test_jobs_begin_no_call_to_a_sink_that_is_down_only_to_cut_it_short(
    backend, tmp_path, kind, has_spool
):
    sink = with_latency(kind(), ConnectionRefusedError)
    api, name = instance_for(sink, tmp_path if has_spool else None, timeout=FOR_EVER)
    anyio.run(track, api, *range(10), backend=backend)
    calls = len(sink.calls)
    run_jobs_until(lambda: len(sink.calls) >= calls + 3, api, backend)
    assert (sink.answers, counts(api, name)) == (len(sink.calls), (0, 0, 0, 10))
    sink.fault = None
    anyio.run(api.stop, backend=backend)
    assert sorted(sink.names) == numbered(10)


def test_a_job_hears_out_the_calls_that_were_under_way_as_its_sink_went_down(backend):
    async def refuse_some_later(calls):
        if int(calls[0].name) < 3:
            await provider.until(lambda: len(provider.calls) >= 6)
        else:
            await eventually(lambda: state(api, "provider") == "down")
            await anyio.sleep(0.02)
        raise ConnectionRefusedError

    api = spooled(None, provider=(provider := broken(refuse_some_later, Tracker())))
    anyio.run(track, api, *range(6), backend=backend)
    assert counts(api, "provider") == (0, 0, 0, 6)


@pytest.mark.slow
def test_a_backlog_that_outlasts_a_loops_end_loses_nothing():
    provider = with_latency(Tracker())
    api = spooled(None, provider=provider, timeout=5, max_concurrency=2)
    anyio.run(track, api, *range(1000))
    provider.fault = None
    anyio.run(api.stop, FOR_EVER)
    assert (len(provider.calls), counts(api, "provider")) == (1000, (1000, 0, 0, 0))


@pytest.mark.slow
@pytest.mark.asyncio
async def test_a_spooled_backlog_that_outlasts_a_stop_has_nothing_sent_twice(tmp_path):
    first = with_latency(Purchases())
    async with spooled(tmp_path, first, timeout=5, max_concurrency=2, batch_size=1) as api:
        await track(api, *range(1000))
    _, second = await drain(tmp_path)
    assert len(first.calls) + len(second.events) == len({*first.names, *second.names}) == 1000


@pytest.mark.slow
@pytest.mark.asyncio
@pytest.mark.parametrize("kind", [Purchases, Tracker])
async def test_a_start_takes_a_backlog_over_from_the_background_loop_between_two_calls(kind):
    sink = with_latency(kind())
    api, name = instance_for(sink, timeout=FOR_EVER, max_concurrency=1, batch_size=1)
    client = api.get_sync_client()
    for number in numbered(2000):
        client.track(number, USER)
    async with api:
        assert counts(api, name)[3]
        sink.fault = None
    assert [call[0].name for call in sink.calls] == numbered(2000)


@pytest.fixture
def leave_hanging(monkeypatch, time_to_close):
    """Give a function that has a loop's end wait for a sink in vain. No probe is due after that."""

    async def job(api, sink):
        await track(api, 0, 1, 2)
        await sink.until(lambda: sink.calls)

    def leave(sink):
        api, name = instance_for(sink, timeout=0.3, max_concurrency=1, flush_interval=0)
        instances.append((api, broken(never, sink)))
        anyio.run(job, api, sink)
        assert state(api, name) == "down"
        api._runtime.shutdown_timeout = FOR_EVER
        return api

    instances = []
    monkeypatch.setattr(
        "aioopenfeature._delivery.outcomes.sink_health._REST_FOR_EACH_WAIT", FOR_EVER
    )
    yield leave
    for api, sink in instances:
        sink.fault = None
        anyio.run(api.stop, 60)


@pytest.mark.slow
def test_a_job_does_not_wait_for_the_probe_that_its_flush_sent_to_a_sink_that_hangs(leave_hanging):
    async def job():
        while len(provider.calls) == calls:
            assert not await api.flush(0.1)

    api = leave_hanging(provider := Tracker())
    calls = len(provider.calls)
    anyio.run(job)
    assert (len(provider.calls), provider.in_flight) == (calls + 1, 0)


@pytest.mark.slow
def test_jobs_hurry_no_probe_of_a_provider_that_an_earlier_job_replaced(leave_hanging):
    async def job():
        await api.start()
        await anyio.sleep(0.3)  # Longer than the backoff of a probe that is hurried.

    api = leave_hanging(provider := Tracker())
    anyio.run(api.set_provider, Flags())
    calls = len(provider.calls)
    anyio.run(job)
    assert len(provider.calls) == calls


@pytest.mark.slow
def test_removing_an_exporter_does_not_wait_for_the_next_probe_that_is_due(leave_hanging):
    api = leave_hanging(store := Purchases())
    store.fault = None
    anyio.run(api.remove_exporter, store)
    assert store.names == numbered(3)
