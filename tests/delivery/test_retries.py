import asyncio
import itertools

import anyio
import pytest
import trio.testing

from aioopenfeature import Delivery, EvaluationContext, OpenFeature
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)
from tests.support.sinks import (
    BatchTracker,
    Store,
    Tracker,
    counts,
    never,
    numbered,
    track,
    warnings,
)

pytestmark = pytest.mark.anyio


class Picky(Store):
    def __init__(self, refuse, **options):
        super().__init__(**options)
        self.refuse = refuse

    async def accept(self, events):
        if error := self.refuse(events):
            raise error
        self.events += events


async def send(sink, total, **delivery):
    """Track numbered events as one batch, and return the stopped instance and flush's answer."""
    plugins = {"exporters": [sink]} if isinstance(sink, Store) else {"provider": sink}
    async with OpenFeature(**plugins, delivery=Delivery(**delivery)) as api:
        for name in numbered(total):
            api.get_client().track_nowait(name, {"targetingKey": "u"})
        return api, await api.flush()


@pytest.mark.parametrize("sink", [Store, BatchTracker])
@pytest.mark.parametrize("step", [OSError("down"), RetryableError(), never, SystemExit(1)])
async def test_a_failed_batch_is_retried(sink, step):
    sink = sink(step, step)
    api, flushed = await send(sink, 3, timeout=0.05)
    [stats] = api.stats().values()
    assert flushed
    assert (sink.names, stats.delivered, stats.retried) == (numbered(3), 3, 6)
    assert stats.last_error


@pytest.mark.parametrize("step", [OSError("down"), never, asyncio.CancelledError()])
async def test_a_single_track_is_not_retried_unless_it_asks(step):
    provider = Tracker(step, RetryableError())
    api, flushed = await send(provider, 3, timeout=0.05, max_concurrency=1)
    assert not flushed
    assert [call.name for [call] in provider.calls] == ["0", "1", "1", "2"]
    assert counts(api, "provider") == (2, 0, 1, 0)


async def test_a_permanent_error_fails_its_batch_alone():
    store = Store(ExceptionGroup("from a task group", [PermanentError("no such table")]))
    api, flushed = await send(store, 4, batch_size=2, max_concurrency=1)
    assert (flushed, store.names, counts(api)) == (False, ["2", "3"], (2, 0, 2, 0))
    assert api.stats()["store"].last_error == "PermanentError: no such table"


async def test_a_partial_error_resends_some_fails_some_and_counts_the_rest():
    async def partly(events):
        raise PartialError(retry=[events[1].id, events[3].id], rejected=[events[2].id, "unknown"])

    store = Store(partly)
    api, _ = await send(store, 5)
    assert [event.name for event in store.calls[1]] == ["1", "3"]
    assert (counts(api), api.stats()["store"].retried) == ((4, 0, 1, 0), 2)


async def test_a_batch_that_is_too_large_is_halved_until_it_fits():
    store = Picky(lambda es: (len(es) > 3 or "7" in [e.name for e in es]) and BatchTooLargeError())
    api, _ = await send(store, 1000)
    assert store.names == [name for name in numbered(1000) if name != "7"]
    assert counts(api) == (999, 0, 1, 0)


async def test_bisection_costs_a_bad_event_only_itself():
    store = Picky(lambda es: {"0", "613", "999"} & {e.name for e in es} and BatchRejectedError())
    api, _ = await send(store, 1000)
    assert counts(api) == (997, 0, 3, 0)


async def test_bisection_is_bounded_when_everything_is_rejected():
    store = Picky(lambda _: BatchRejectedError())
    api, _ = await send(store, 1000)
    assert (len(store.calls), counts(api)) == (1 + 64, (0, 0, 1000, 0))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_sink_that_cancels_its_own_task_fails_only_that_call(anyio_backend):
    async def cancel_and_wait(_):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def cancel_and_return(_):
        asyncio.current_task().cancel()

    store = Store(cancel_and_wait, cancel_and_return)
    async with OpenFeature(exporters=[store]) as api:
        for name in "ab":
            await track(api, name)
            assert await api.flush()
    assert store.names == ["a", "b"]


async def test_logs_and_stats_hold_neither_contents_nor_secrets(caplog):
    async def leak(events):
        url = "https://bob:hunter2@example.com/hook/T0KEN?key=abc"
        # The event's id and time stay out, because they can spell "abc" or "4111" by chance.
        row = events[0].to_dict()
        contents = [row[key] for key in ("userKey", "evaluationContext", "trackingEventDetails")]
        raise PermanentError(f"refused {contents} at {url} with password=swordfish")

    async with OpenFeature(exporters=[Store(leak)]) as api:
        user = EvaluationContext("ann-1234", {"emails": ["ann@example.org"]})
        await api.get_client().track("buy", user, {"card": "4111-1111"})
    for text in (*warnings(caplog), api.stats()["store"].last_error):
        assert "refused" in text
        for secret in ("ann-1234", "ann@", "4111", "hunter2", "T0KEN", "abc", "swordfish"):
            assert secret not in text


def attempts_on_a_virtual_clock(error, seconds, **delivery):
    """Return when a sink that always fails was called, and the counts after `seconds`."""
    times = []

    def refuse(_):
        times.append(anyio.current_time())
        return error

    async def main():
        settings = Delivery(flush_interval=0, **delivery)
        async with OpenFeature(
            exporters=[Picky(refuse)], delivery=settings, shutdown_timeout=0
        ) as api:
            await track(api, "a")
            await anyio.sleep(seconds)
            return [time - times[0] for time in times], counts(api)

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0.002))


def test_backoff_grows_is_capped_is_jittered_and_ends_at_retry_for():
    times, outcome = attempts_on_a_virtual_clock(OSError(), 1000)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert gaps[0] <= 0.05
    assert 5 <= min(gaps[9:-1]) < max(gaps[9:-1]) <= 10.001
    assert times[-1] == pytest.approx(300, abs=0.1)
    assert outcome == (0, 0, 1, 0)


def test_retry_after_is_honoured_and_does_not_count_against_retry_for():
    times, outcome = attempts_on_a_virtual_clock(
        RetryableError(retry_after=40), 1000, retry_for=100
    )
    assert times[:25] == pytest.approx(range(0, 1000, 40), abs=0.5)
    assert outcome == (0, 0, 0, 1)


def test_retry_for_zero_means_one_attempt():
    assert attempts_on_a_virtual_clock(OSError(), 10, retry_for=0) == ([0], (0, 0, 1, 0))


def test_each_call_has_a_timeout_of_its_own():
    async def six_seconds(_):
        await anyio.sleep(6)

    async def main():
        provider = Tracker(*[six_seconds] * 5)
        async with OpenFeature(provider, delivery=Delivery(max_concurrency=1)) as api:
            await track(api, *range(5))
            assert await api.flush()  # It takes longer than shutdown_timeout, but makes progress.
        return counts(api, "provider")

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0.002)) == (5, 0, 0, 0)
