"""Random histories of one instance, checked after every step."""

import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)
from tests.support.sinks import USER, Store, Tracker, counts, never

QUEUE, BATCH, CONCURRENCY = 8, 3, 2


class Instance(RuleBasedStateMachine):
    backend = spooled = None

    @initialize(overflow=st.sampled_from(["drop_newest", "drop_oldest"]))
    def build(self, overflow):
        self.directory = tempfile.mkdtemp() if self.spooled else None
        self.store, self.providers, self.tracked = Store(), [Tracker()], 0
        #: Events that the store kept and then said it had not.
        self.asked_again = Counter()
        delivery = Delivery(
            QUEUE, overflow, CONCURRENCY, BATCH, 0.01, 0.03, 0.1, spool=self.directory
        )
        self.api = OpenFeature(
            self.providers[0], exporters=[self.store], delivery=delivery, shutdown_timeout=0.05
        )
        self.loop = ExitStack()
        self.next_loop()

    @rule()
    def next_loop(self):
        self.loop.close()
        self.call = self.loop.enter_context(start_blocking_portal(self.backend)).call

    def names(self, count):
        self.tracked += count
        return map(str, range(self.tracked - count, self.tracked))

    @rule(count=st.integers(1, 20), cancelled=st.booleans())
    def track(self, count, cancelled):
        async def track():
            for name in self.names(count):
                with anyio.CancelScope() as scope:
                    if cancelled:
                        scope.cancel()
                    await self.api.get_client().track(name, USER)

        self.call(track)

    @rule(count=st.integers(1, 20))
    def track_from_a_thread(self, count):
        for name in self.names(count):
            self.api.get_client().track_nowait(name, USER)

    @rule(timeout=st.sampled_from([0, 0.02]))
    def flush(self, timeout):
        async def flush():
            before = counts(self.api)
            if await self.api.flush(timeout):
                assert counts(self.api)[0] == before[0] + before[3]

        self.call(flush)

    @rule(wait=st.booleans())
    def swap_provider(self, wait):
        self.providers.append(Tracker())
        self.call(lambda: self.api.set_provider(self.providers[-1], wait=wait))

    @rule(
        fault=st.sampled_from(
            [OSError, RetryableError, PermanentError, BatchRejectedError, BatchTooLargeError, None]
        ),
        in_provider=st.booleans(),
    )
    def break_a_call(self, fault, in_provider):
        sink = self.providers[-1] if in_provider else self.store
        sink.script.append(fault() if fault else never)

    @rule()
    def store_a_batch_but_ask_for_one_event_again(self):
        async def fault(events):
            self.store.events += events
            self.asked_again[events[0].name] += 1
            raise PartialError(retry=[events[0].id])

        self.store.script.append(fault)

    @rule(timeout=st.sampled_from([0, 0.05]))
    def stop(self, timeout):
        self.call(self.api.stop, timeout)
        assert self.spooled or counts(self.api)[3] == counts(self.api, "provider")[3] == 0

    @rule()
    def start(self):
        self.call(self.api.start)

    @invariant()
    def counts_add_up_within_their_bounds(self):
        stats = self.api.stats()
        assert stats["store"].submitted == self.tracked
        assert self.spooled or stats["provider"].submitted == self.tracked
        pending = counts(self.api)[3], counts(self.api, "provider")[3]
        if not self.spooled:
            assert pending[0] <= QUEUE + CONCURRENCY * BATCH
            assert pending[1] <= (QUEUE + CONCURRENCY) * len(self.providers)
        assert all(sink.most_in_flight <= CONCURRENCY for sink in (self.store, *self.providers))
        assert all(len(call) <= BATCH for call in self.store.calls)

    @invariant()
    def nothing_is_delivered_twice_without_a_retry(self):
        assert all(n <= 1 + self.asked_again[name] for name, n in Counter(self.store.names).items())
        tracked = [name for provider in self.providers for name in provider.names]
        assert len(tracked) == len(set(tracked))

    def teardown(self):
        if not hasattr(self, "api"):
            return
        try:
            for sink in (self.store, *self.providers):
                sink.script.clear()
            self.call(self.api.start)
            self.call(self.api.stop, 30)
            self.nothing_is_delivered_twice_without_a_retry()
            delivered, _, _, pending = counts(self.api)
            assert pending == 0
            assert 0 <= len(set(self.store.names)) - delivered <= len(self.asked_again)
            arrived = sum(len(provider.names) for provider in self.providers)
            assert counts(self.api, "provider")[0] == arrived
            self.call(self.api.shutdown)
            assert self.api.stats() == {}
        finally:
            self.loop.close()
            if self.directory:
                shutil.rmtree(self.directory)


@pytest.mark.parametrize("spooled", [False, True])
def test_the_accounts_hold_through_any_history(backend, spooled):
    run_state_machine_as_test(
        type("Instance", (Instance,), {"backend": backend, "spooled": spooled}),
        settings=settings(
            max_examples=25,
            stateful_step_count=25,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
