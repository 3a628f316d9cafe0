import contextvars
import enum
import gc
import logging
import threading
import weakref
from datetime import UTC, datetime

import anyio
import pytest

from aioopenfeature import Delivery, EvaluationContext, Exporter, OpenFeature, TrackingEventDetails
from aioopenfeature.errors import ProviderFatalError, RetryableError
from tests.support.sinks import (
    USER,
    BatchTracker,
    Flags,
    Slow,
    Store,
    Tracker,
    counts,
    numbered,
    track,
    warnings,
)

pytestmark = pytest.mark.anyio


async def test_an_event_holds_what_was_true_at_the_call():
    store, cart = Store(stalled=True), ["hat"]
    async with OpenFeature(exporters=[store], context={"region": "eu"}) as api:
        before = datetime.now(UTC)
        with api.transaction_context({"targetingKey": "ann"}):
            await api.get_client("shop").track("buy", {"cart": cart}, {"value": 3, "cart": cart})
        after = datetime.now(UTC)
        cart.append("coat")
        api.set_evaluation_context({"region": "us"})
        store.release()
    [event] = store.events
    assert event.context == EvaluationContext("ann", {"region": "eu", "cart": ["hat"]})
    assert event.details == TrackingEventDetails(3, {"cart": ["hat"]})
    assert (event.kind, event.domain) == ("tracking", "shop")
    assert before <= event.timestamp <= after


async def test_every_sink_gets_the_same_id_on_every_attempt():
    provider, flaky, other = BatchTracker(), Store(OSError()), Store(name="other")
    async with OpenFeature(provider, exporters=[flaky, other]) as api:
        await track(api, "same", "same")
    batches = [*provider.calls, *flaky.calls, *other.calls]
    assert len(batches) == 4
    [ids] = {tuple(event.id for event in batch) for batch in batches}
    assert len(set(ids)) == 2


async def test_with_no_sink_nothing_is_kept_and_the_start_says_so_once(caplog):
    caplog.set_level(logging.INFO, "aioopenfeature")

    class Context(EvaluationContext):
        pass

    async with OpenFeature(Flags()) as api:
        context = Context("ann")
        await api.get_client().track("a", context)
        await api.get_client().track("b", context)
        gone = weakref.ref(context)
        del context
        gc.collect()
        assert gone() is None
        assert api.stats() == {}
        assert await api.flush()
    assert [record.levelname for record in caplog.records] == ["INFO"]


async def test_exporters_get_events_whether_or_not_the_provider_tracks():
    store, tracker = Store(), Tracker()
    async with OpenFeature(Flags(), exporters=[store]) as api:
        await api.set_provider(tracker, "paid")
        await track(api, "default")
        await track(api, "paid", domain="paid")
    assert (store.names, tracker.names) == (["default", "paid"], ["paid"])
    assert set(api.stats()) == {"store", "provider:paid"}


async def test_kinds_choose_what_an_exporter_gets():
    tracking, features = Store(name="t", kinds=["tracking"]), Store(name="f", kinds="feature")
    async with OpenFeature(Flags(), exporters=[tracking, features]) as api:
        await api.get_client().get_boolean_value("flag", False, USER)
        await track(api, "event")
    assert (tracking.names, features.names) == (["event"], ["flag"])


@pytest.mark.parametrize("limit", [1, 5])
async def test_calls_in_flight_reach_the_limit_and_never_pass_it(limit):
    provider = Tracker(stalled=True)
    async with OpenFeature(provider, delivery=Delivery(max_concurrency=limit)) as api:
        await track(api, *range(50))
        await provider.until(lambda: provider.in_flight == limit)
        await anyio.wait_all_tasks_blocked()
        provider.release()
    assert provider.most_in_flight == limit
    assert sorted(provider.names, key=int) == numbered(50)


async def test_one_call_at_a_time_keeps_order_through_retries():
    provider = Tracker(None, RetryableError(), None, RetryableError())
    async with OpenFeature(provider, delivery=Delivery(max_concurrency=1)) as api:
        await track(api, *range(300))
    assert provider.names == numbered(300)


async def test_full_batches_leave_at_once_and_the_rest_waits_for_the_interval():
    store = Store(delivery=Delivery(batch_size=10, flush_interval=3600))
    async with OpenFeature(exporters=[store]) as api:
        await track(api, *range(25))
        await store.until(lambda: len(store.events) == 20)
        await anyio.wait_all_tasks_blocked()
        assert counts(api) == (20, 0, 0, 5)
    assert [len(call) for call in store.calls] == [10, 10, 5]


async def test_a_part_filled_batch_leaves_after_the_interval_again_and_again():
    store = Store(delivery=Delivery(flush_interval=0.01))
    async with OpenFeature(exporters=[store]) as api:
        for number in range(1, 4):
            await track(api, number)
            await store.until(lambda n=number: len(store.events) == n)
    assert len(store.calls) == 3


async def test_settings_are_inherited_field_by_field_and_capped():
    class Bulk(Store):
        default_delivery = Delivery(batch_size=7, flush_interval=3600, queue_size=3)
        max_batch_size = 50

    sinks = {
        7: Bulk(name="class"),
        2: Bulk(name="own", delivery=Delivery(batch_size=2)),
        50: Bulk(name="capped", delivery=Delivery(batch_size=1000)),
    }
    async with OpenFeature(exporters=sinks.values(), delivery=Delivery(queue_size=100_000)) as api:
        for number in range(120):
            api.get_client().track_nowait(str(number), USER)
    assert {max(map(len, sink.calls)): len(sink.events) for sink in sinks.values()} == {
        7: 120,
        2: 120,
        50: 120,
    }


async def test_a_dead_sink_costs_the_others_nothing():
    dead, alive = Store(stalled=True, name="dead"), Store(delivery=Delivery(flush_interval=0))
    async with OpenFeature(
        Tracker(stalled=True), exporters=[dead, alive], shutdown_timeout=0
    ) as api:
        await track(api, *range(3000))
        await alive.until(lambda: len(alive.events) == 3000)
    assert sorted(alive.names, key=int) == numbered(3000)
    assert counts(api, "dead") == counts(api, "provider") == (0, 3000, 0, 0)
    assert alive.log == dead.log == ["open", "close"]


async def test_a_plain_def_runs_in_a_thread_of_ours():
    threads = []

    class Blocking(Flags):
        def track(self, name, context, details):
            threads.append(threading.current_thread())

    class BlockingStore(Store):
        def export(self, events):
            threads.append(threading.current_thread())

    async with OpenFeature(Blocking(), exporters=[BlockingStore()]) as api:
        await track(api, "a")
    assert [(t.daemon, t.name.startswith("aioopenfeature")) for t in threads] == [(True, True)] * 2


async def test_workers_inherit_no_request_variables_and_outlive_a_cancelled_request():
    request, seen = contextvars.ContextVar("request", default=None), []

    async def look(events):
        seen.append(request.get())

    store = Store(look, delivery=Delivery(queue_size=4))
    api = OpenFeature(exporters=[store])
    request.set("first request")
    with anyio.CancelScope() as scope:
        scope.cancel()
        await track(api, "kept")
        await anyio.lowlevel.checkpoint()
    assert scope.cancelled_caught
    await api.stop()
    assert (store.names, seen) == (["kept"], [None])


async def test_events_wait_for_a_provider_that_is_not_ready():
    provider = Slow()
    async with OpenFeature(provider, startup_timeout=0) as api:
        await track(api, "early")
        await anyio.wait_all_tasks_blocked()
        assert (provider.calls, counts(api, "provider")) == ([], (0, 0, 0, 1))
        provider.become_ready()
        assert await api.flush()
    assert provider.names == ["early"]


async def test_events_fail_when_their_provider_turns_fatal():
    provider = Slow(ProviderFatalError("revoked"))
    async with OpenFeature(provider, startup_timeout=0) as api:
        await track(api, *range(500))
        provider.become_ready()
        assert not await api.flush()
        await track(api, "late")
    assert (provider.calls, counts(api, "provider")) == ([], (0, 0, 501, 0))


@pytest.mark.parametrize(
    ("name", "details", "cause"),
    [
        ("", None, "name"),
        (None, None, "name"),
        (7, None, "name"),
        ("buy", TrackingEventDetails("9.99"), "not a number"),
        ("buy", {"value": True}, "not a number"),
        ("buy", "9.99", "not a number"),
    ],
)
async def test_a_bad_event_is_counted_and_costs_no_other(caplog, name, details, cause):
    store = Store()
    async with OpenFeature(Tracker(), exporters=[store]) as api:
        await track(api, "before")
        await api.get_client().track(name, USER, details)
        await track(api, "after")
    assert store.names == ["before", "after"]
    assert counts(api) == counts(api, "provider") == (2, 0, 1, 0)
    assert cause in api.stats()["store"].last_error
    assert [cause in line for line in warnings(caplog)] == [True, True]


async def test_a_name_may_be_an_enum():
    store = Store()
    async with OpenFeature(exporters=[store]) as api:
        await api.get_client().track(enum.Enum("Names", {"BUY": "buy"}).BUY, USER)
    assert store.names == ["buy"]


async def test_private_attributes_reach_evaluation_and_no_event():
    provider, store = Tracker(), Store()
    context = EvaluationContext("ann", {"email": "ann@example.com", "plan": "pro"})
    async with OpenFeature(provider, exporters=[store], private_attributes=["email"]) as api:
        await api.get_client().get_boolean_value("flag", False, context)
        await api.get_client().track("buy", context, {"email": "ann@example.com", "value": 1})
    assert provider.context == context
    events = [*store.events, *provider.events]
    assert [event.context for event in events] == [EvaluationContext("ann", {"plan": "pro"})] * 3
    assert [event.details for event in events[1:]] == [TrackingEventDetails(1)] * 2


async def test_a_missing_targeting_key_is_warned_of_once(caplog):
    async with OpenFeature(Flags(), exporters=[Store()]) as api:
        for name in "abc":
            await api.get_client().track(name)
            await api.get_client().get_boolean_value(name, False)
    assert ["no targeting key" in line for line in warnings(caplog)] == [True]
    assert counts(api) == (6, 0, 0, 0)


async def test_track_nowait_from_many_threads_loses_nothing():
    provider, store = Tracker(), Store()
    async with OpenFeature(provider, exporters=[store]) as api:

        def work(thread):
            for number in range(2000):
                api.get_client().track_nowait(f"{thread}-{number}", USER)
                if number % 100 == 0:
                    counts(api)

        async with anyio.create_task_group() as group:
            for thread in range(8):
                group.start_soon(anyio.to_thread.run_sync, work, thread)
        await provider.until(lambda: len(provider.events) == 16_000)  # With no flush to wake it.
    assert len(set(store.names)) == len({event.id for event in store.events}) == 16_000
    assert counts(api) == counts(api, "provider") == (16_000, 0, 0, 0)


async def test_equal_names_are_numbered():
    async with OpenFeature(exporters=[Store(), Store(), Store()]) as api:
        assert list(api.stats()) == ["store", "store-2", "store-3"]


async def test_a_large_batch_is_freed_over_several_turns_of_the_loop():
    freed, most_in_a_turn = [], 0

    class Context(EvaluationContext):
        def __del__(self):
            freed.append(None)

    class Discard(Exporter):
        async def export(self, events):
            pass

    async with OpenFeature(exporters=[Discard()], delivery=Delivery(batch_size=20_000)) as api:
        for _ in range(20_000):
            api.get_client().track_nowait("a", Context("ann"))
        while (before := len(freed)) < 20_000:
            await anyio.lowlevel.checkpoint()
            most_in_a_turn = max(most_in_a_turn, len(freed) - before)
    assert most_in_a_turn <= 8000


async def test_persist_is_false_once_for_an_event_that_was_invalid(tmp_path):
    async with OpenFeature(exporters=[Store()], delivery=Delivery(spool=tmp_path)) as api:
        await api.get_client().track("purchase", USER, {"value": "59.00"})
        assert (await api.persist(), await api.persist()) == (False, True)


async def test_a_context_in_the_defaults_place_warns_and_is_not_exported(caplog):
    async with OpenFeature(exporters=[store := Store()], private_attributes=["email"]) as api:
        await api.get_client().get_boolean_value("flag", {"email": "ada@example.com"})
    assert store.events == []
    assert ["a context as its default" in line for line in warnings(caplog)] == [True]


@pytest.mark.parametrize("name", ["/billing/card", "billing.*"])
async def test_a_private_attribute_that_looks_like_a_pattern_warns(name, caplog):
    OpenFeature(private_attributes=[name])
    assert ["is not a pattern" in line for line in warnings(caplog)] == [True]
