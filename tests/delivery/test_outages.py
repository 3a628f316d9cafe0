"""A sink that is down is not an event that is bad."""

import errno
import socket
import threading
from itertools import pairwise

import anyio
import pytest

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.errors import PartialError, ProviderFatalError, RetryableError
from tests.delivery.spools import spooled
from tests.support.sinks import (
    Slow,
    Store,
    Tracker,
    broken,
    counts,
    eventually,
    never,
    numbered,
    on_mock_clock,
    raising,
    state,
    track,
    warnings,
)


def instance(sink, **delivery):
    settings = Delivery(**{"batch_size": 2, "flush_interval": 0, **delivery})
    return OpenFeature(exporters=[sink], delivery=settings)


async def fails_slowly(_):
    await anyio.sleep(1)
    raise ConnectionResetError


async def asks_for_all_again(events):
    raise PartialError(retry=[event.id for event in events])


OUTAGES = {
    "retryable": raising(RetryableError),
    "unclassified": raising(ValueError),
    "slow to fail": fails_slowly,
    "hung": never,
    "partial": asks_for_all_again,
}
each_outage = pytest.mark.parametrize("fault", OUTAGES.values(), ids=OUTAGES)


@each_outage
@on_mock_clock
async def test_one_call_at_a_time_probes_a_sink_that_is_down_and_one_success_ends_that(fault):
    async with instance(store := broken(fault), max_concurrency=8) as api:
        await track(api, *range(100))
        await anyio.sleep(35)
        assert (state(api), api.health()["ok"]) == ("down", False)
        before, store.most_in_flight = len(store.calls), 0
        await anyio.sleep(100)
        assert 4 <= len(store.calls) - before <= 21  # The backoff is from 5 to 10 s by now.
        assert (store.most_in_flight, counts(api)) == (1, (0, 0, 0, 100))
        store.fault = lambda _: anyio.sleep(0.01)
        await anyio.sleep(25)
        assert (state(api), counts(api), store.most_in_flight) == ("up", (100, 0, 0, 0), 8)
        assert api.health()["ok"]
        assert api.stats()["store"].last_error
    assert sorted(store.names, key=int) == numbered(100)


@on_mock_clock
async def test_failures_with_successes_between_them_are_no_outage():
    seen = []

    async def fail(_):
        seen.append(state(api))
        raise RetryableError

    async with instance(Store(*[fail, fail, None] * 5), max_concurrency=1) as api:
        await track(api, *range(10))
        assert await api.flush()
    assert seen == ["up"] * 10


@pytest.mark.parametrize("bad", [1, 3, 6])
@on_mock_clock
async def test_probes_take_turns_so_that_bad_batches_cannot_keep_the_sink_down(bad):
    store = broken(raising(ValueError, only=lambda event: event.name == "bad"))
    async with instance(store, max_concurrency=8) as api:
        await track(api, *["bad"] * 2 * bad)
        await anyio.sleep(60)
        assert state(api) == "down"
        await track(api, *range(50))
        await anyio.sleep(30)
        assert counts(api) == (50, 0, 0, 2 * bad)
        await anyio.sleep(400)
        assert counts(api) == (50, 0, 2 * bad, 0)


@on_mock_clock
async def test_every_waiting_batch_gets_its_turn_as_the_probe():
    async with instance(store := broken(raising(RetryableError)), max_concurrency=4) as api:
        await track(api, *range(40))
        await anyio.sleep(200)
        assert sorted(call[0].name for call in store.calls[-4:]) == ["0", "2", "4", "6"]
        store.fault = None


@each_outage
@on_mock_clock
async def test_one_call_at_a_time_keeps_order_through_an_outage(fault):
    async with instance(store := broken(fault), max_concurrency=1) as api:
        await track(api, *range(20))
        await anyio.sleep(100)
        await track(api, *range(20, 40))
        store.fault = None
        assert await api.flush(60)
    assert store.names == numbered(40)


@pytest.mark.anyio
@pytest.mark.parametrize("error", [RetryableError, ConnectionResetError])
async def test_a_spool_keeps_order_through_an_outage_far_longer_than_retry_for(tmp_path, error):
    store = broken(raising(error))
    async with spooled(tmp_path, store, max_concurrency=1, batch_size=4, retry_for=0) as api:
        await track(api, *range(40))
        await store.until(lambda: len(store.calls) >= 4)
        store.fault = None
        assert await api.flush(60)
    assert store.names == numbered(40)


@on_mock_clock
async def test_without_a_spool_an_outage_fails_no_event_sooner_than_retry_for():
    async with instance(store := broken(raising(RetryableError)), retry_for=60) as api:
        await track(api, *range(4))
        await anyio.sleep(59)
        await track(api, "late", "late")
        assert counts(api) == (0, 0, 0, 6)
        await anyio.sleep(50)
        assert counts(api) == (0, 0, 4, 2)
        store.fault = None
    assert store.names == ["late", "late"]


@on_mock_clock
async def test_retry_after_pauses_the_whole_lane_even_for_a_flush_and_fails_nothing():
    async with instance(store := Store(RetryableError(3600), RetryableError(3600))) as api:
        await track(api, 0, 1)
        await anyio.sleep(1)
        assert state(api) == "down"
        await track(api, *range(2, 200))
        assert not await api.flush(3590)
        assert (len(store.calls), counts(api)) == (1, (0, 0, 0, 200))
        await anyio.sleep(3600)
        assert (len(store.calls), counts(api)) == (2, (0, 0, 0, 200))
        await anyio.sleep(20)
        assert (state(api), counts(api)) == ("up", (200, 0, 0, 0))


@on_mock_clock
async def test_a_call_that_was_under_way_and_succeeds_does_not_end_the_pause():
    store = Store(lambda _: anyio.sleep(1), RetryableError(100))
    async with instance(store, max_concurrency=2) as api:
        await track(api, *range(20))
        await anyio.sleep(99)
        assert (len(store.calls), state(api), counts(api)) == (2, "down", (2, 0, 0, 18))
        assert await api.flush(5)


@on_mock_clock
async def test_a_pause_does_not_use_up_retry_for_of_other_batches():
    store = Store(OSError(), RetryableError(1000), OSError(), OSError())
    async with instance(store, retry_for=30) as api:
        await track(api, *range(4))
        assert await api.flush(2000)


@on_mock_clock
async def test_a_pause_that_must_be_a_mistake_ends_after_a_day():
    async with instance(Store(RetryableError(1e12))) as api:
        await track(api, "a")
        assert not await api.flush(86_000)
        assert await api.flush(1000)


@on_mock_clock
async def test_a_flush_probes_sooner_than_the_backoff_would():
    times = []

    async def fault(_):
        times.append(anyio.current_time())
        raise RetryableError

    async with instance(store := broken(fault)) as api:
        await track(api, "a")
        await anyio.sleep(100)
        times.clear()
        assert not await api.flush(2)
        assert {round(b - a, 2) for a, b in pairwise(times)} == {0.25}
        store.fault = None


def caused_by(cause, error=RuntimeError):
    error = error("the request failed")
    error.__cause__ = cause
    return error


class ConnectError(Exception):
    """Named as httpx names it."""


SENT_NOTHING = [
    ConnectionRefusedError(),
    socket.gaierror(),
    OSError(errno.EHOSTUNREACH, "no route"),
    ConnectError(),
    caused_by(ConnectionRefusedError()),
    ExceptionGroup("addresses", [ConnectionRefusedError(), ConnectionRefusedError()]),
    ExceptionGroup("one task", [RetryableError()]),
]
MAY_HAVE_SENT = [
    ConnectionResetError(),
    TimeoutError(),
    caused_by(ConnectionRefusedError(), ConnectionResetError),
    ExceptionGroup("requests", [ConnectionRefusedError(), ValueError()]),
]


@pytest.mark.parametrize("error", [*SENT_NOTHING, *MAY_HAVE_SENT], ids=repr)
@on_mock_clock
async def test_a_providers_track_is_repeated_only_if_it_sent_nothing(error):
    async with OpenFeature(Tracker(error)) as api:
        await track(api, "a")
    assert counts(api, "provider") == ((1, 0, 0, 0) if error in SENT_NOTHING else (0, 0, 1, 0))


@pytest.mark.anyio
@pytest.mark.parametrize("has_spool", [False, True])
async def test_a_provider_that_cannot_connect_keeps_its_backlog(tmp_path, has_spool):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        provider = broken(lambda _: anyio.connect_tcp(*dead.getsockname()), Tracker())
        async with spooled(tmp_path if has_spool else None, provider=provider) as api:
            await track(api, *range(200))
            await eventually(lambda: state(api, "provider") == "down")
            assert counts(api, "provider") == (0, 0, 0, 200)
            provider.fault = None
    assert sorted(provider.names, key=int) == numbered(200)


@on_mock_clock
async def test_a_provider_that_hangs_costs_one_event_for_each_probe_and_not_its_queue():
    provider = broken(never, Tracker())
    async with OpenFeature(provider, delivery=Delivery(max_concurrency=4)) as api:
        await track(api, *range(100))
        await anyio.sleep(100)
        provider.fault = None
        await anyio.sleep(30)
    delivered, _, failed, _ = counts(api, "provider")
    assert (delivered + failed, len(provider.calls)) == (100, 100)
    assert 4 <= failed <= 4 + 2 + 10


@pytest.mark.anyio
async def test_a_provider_that_fails_for_good_fails_what_waits_in_memory_and_frees_waiters():
    provider = Slow(ProviderFatalError("revoked"))
    api = OpenFeature(provider, delivery=Delivery(queue_size=2, overflow="wait"))
    async with anyio.create_task_group() as group:
        group.start_soon(track, api, *range(10))
        await provider.until(lambda: provider.log)
        provider.become_ready()
    await api.flush(60)
    assert (state(api, "provider"), counts(api, "provider")) == ("down", (0, 0, 10, 0))
    await api.stop()


@pytest.mark.parametrize("anyio_backend", ["trio"])
@pytest.mark.anyio
async def test_nothing_runs_while_every_thread_of_a_sync_sink_hangs(anyio_backend):
    import trio

    class Steps(trio.abc.Instrument):
        count = 0

        def before_task_step(self, task):
            self.count += task is not this_task

    class Hung(Store):
        def export(self, events):
            release.wait()
            self.events += events

    release, this_task = threading.Event(), trio.lowlevel.current_task()
    async with instance(store := Hung(), max_concurrency=2, timeout=0.02) as api:
        try:
            await track(api, *range(20))
            await eventually(lambda: state(api) == "down")
            trio.lowlevel.add_instrument(steps := Steps())
            await anyio.sleep(0.5)
            assert steps.count < 20
        finally:
            release.set()
        assert await api.flush(60)
        assert state(api) == "up"
    assert set(store.names) == set(numbered(20))


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize(
    "quote",
    [
        pytest.param(lambda event: repr(event.context.attributes["email"]), id="quoted"),
        pytest.param(lambda event: f"Key (user)=({event.context.targeting_key})", id="key"),
        pytest.param(lambda event: event.context.attributes["email"], id="address"),
        pytest.param(lambda event: event.context.attributes["name"], id="bare name"),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_error_is_described_without_the_text_of_any_event_of_its_batch(
    size, quote, caplog, anyio_backend
):
    async def fault(events):
        raise ValueError(f"bad row: {quote(events[-1])}")

    async with instance(store := Store(fault), batch_size=size) as api:
        for number in range(size):
            who = "Zebedee" if number == size - 1 else "Ann"
            attributes = {"email": f"{who}@example.com", "name": who}
            api.get_client().track_nowait("buy", EvaluationContext(f"{who}-{number}", attributes))
    said = [api.stats()["store"].last_error, *warnings(caplog)]
    assert (len(store.calls[0]), len(said)) == (size, 2)
    assert all("ValueError" in text and "Zebedee" not in text for text in said)


@on_mock_clock
async def test_a_provider_that_is_down_is_probed_with_backoff_whatever_it_then_raises():
    provider = broken(raising(ConnectionRefusedError), Tracker())
    async with OpenFeature(provider) as api:
        await track(api, *range(200))
        await anyio.sleep(60)
        provider.fault = raising(RuntimeError, "HTTP 503")
        await anyio.sleep(30)
        provider.fault = None
    assert counts(api, "provider")[2] <= 7


@on_mock_clock
async def test_an_ordinary_word_in_an_event_does_not_unmask_a_credential():
    error = OSError("POST https://bob:hunter2@hooks.example/T0KEN failed; password=hunter3")
    async with instance(Store(error)) as api:
        await api.get_client().track("login", None, {"scheme": "https", "method": "password"})
    assert not any(part in api.stats()["store"].last_error for part in ("hunter", "T0KEN"))
