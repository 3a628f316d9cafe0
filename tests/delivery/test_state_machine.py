"""Random histories of one instance, checked after every step."""

import shutil
import tempfile
from collections import Counter
from concurrent.futures import wait
from contextlib import ExitStack

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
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
from tests.delivery.spools import on_disk, restore, spooled
from tests.support.sinks import USER, Store, Tracker, counts, never, raising

QUEUE, BATCH, CONCURRENCY = 8, 3, 2
#: Far longer than anything here takes, unless it hangs.
HANG = 30
FAULTS = {
    "crashes": raising(OSError),
    "is unavailable": raising(RetryableError),
    "asks for a pause": raising(RetryableError, 0.02),
    "cannot be reached": raising(ConnectionRefusedError),
    "refuses for good": raising(PermanentError),
    "rejects": raising(BatchRejectedError),
    "finds it too large": raising(BatchTooLargeError),
    "crashes on some": raising(ValueError, only=lambda event: event.name.endswith("7")),
    "hangs": never,
}
faults = st.sampled_from(list(FAULTS))


class Instance(RuleBasedStateMachine):
    backend = spooled = None

    @initialize(overflow=st.sampled_from(["wait", "drop_newest", "drop_oldest"]))
    def build(self, overflow):
        self.directory = tempfile.mkdtemp() if self.spooled else None
        self.store, self.providers = Store(), [Tracker()]
        #: The names that were given out, and those of the calls that have begun.
        self.named, self.tracked = 0, []
        #: Events that the store kept in a call that raised. A stop may come before that is read.
        self.asked_again = Counter()
        self.waits, self.callers = overflow == "wait", []
        delivery = Delivery(
            QUEUE, overflow, CONCURRENCY, BATCH, 0.01, 0.03, 0.1, spool=self.directory
        )
        self.api = OpenFeature(
            self.providers[0], exporters=[self.store], delivery=delivery, shutdown_timeout=0.05
        )
        self.loops, self.portals = [ExitStack(), ExitStack()], [None, None]
        self.next_loop(0)
        self.next_loop(1)

    def call(self, function, *arguments, loop=0):
        return self.portals[loop].start_task_soon(function, *arguments).result(HANG)

    @rule(loop=st.integers(0, 1))
    def next_loop(self, loop):
        """End a loop, which may or may not be the owner, and cancel the callers that wait on it."""
        if portal := self.portals[loop]:
            portal.call(portal.stop, True)
        self.loops[loop].close()
        backend = self.backend if loop == 0 else "asyncio"
        self.portals[loop] = self.loops[loop].enter_context(start_blocking_portal(backend))

    def names(self, count):
        self.named += count
        return map(str, range(self.named - count, self.named))

    async def track_each(self, names, cancelled=False):
        for name in names:
            with anyio.CancelScope() as scope:
                if cancelled:
                    scope.cancel()
                self.tracked.append(name)
                await self.api.get_client().track(name, USER)

    @rule(count=st.integers(1, 20), cancelled=st.booleans(), loop=st.integers(0, 1))
    def track(self, count, cancelled, loop):
        self.call(self.track_each, self.names(count), cancelled or self.waits, loop=loop)

    @rule(callers=st.integers(1, 4), count=st.integers(1, 12), loop=st.integers(0, 1))
    def start_callers(self, callers, count, loop):
        for _ in range(callers):
            caller = self.portals[loop].start_task_soon(self.track_each, self.names(count))
            self.callers.append(caller)

    @precondition(lambda self: self.callers)
    @rule()
    def cancel_a_caller(self):
        self.callers.pop().cancel()

    @rule(count=st.integers(1, 20))
    def track_from_a_thread(self, count):
        for name in self.names(count):
            self.tracked.append(name)
            self.api.get_client().track_nowait(name, USER)

    @rule(timeout=st.sampled_from([0, 0.02]), loop=st.integers(0, 1))
    def flush(self, timeout, loop):
        async def flush():
            before = counts(self.api)
            if await self.api.flush(timeout):
                assert counts(self.api)[0] >= before[0] + before[3]

        self.call(flush, loop=loop)

    @rule(wait=st.booleans())
    def swap_provider(self, wait):
        self.providers.append(Tracker())
        self.call(lambda: self.api.set_provider(self.providers[-1], wait=wait))

    @rule(fault=faults, in_provider=st.booleans())
    def break_a_call(self, fault, in_provider):
        (self.providers[-1] if in_provider else self.store).script.append(FAULTS[fault])

    @rule(fault=faults, in_provider=st.booleans())
    def go_down(self, fault, in_provider):
        (self.providers[-1] if in_provider else self.store).fault = FAULTS[fault]

    @rule()
    def come_back_and_see_every_waiter_wake(self):
        for sink in (self.store, *self.providers):
            sink.script, sink.fault = [], None
        done, waiting = wait([caller for caller in self.callers if not caller.cancelled()], HANG)
        assert not waiting, self.api.health()
        for caller in done:
            assert caller.cancelled() or caller.result() is None
        self.callers.clear()

    @rule()
    def store_a_batch_but_ask_for_one_event_again(self):
        async def fault(events):
            self.store.events += events
            self.asked_again.update(event.name for event in events)
            raise PartialError(retry=[events[0].id])

        self.store.script.append(fault)

    @rule(timeout=st.sampled_from([0, 0.05]), loop=st.integers(0, 1))
    def stop(self, timeout, loop):
        self.call(self.api.stop, timeout, loop=loop)
        assert self.spooled or counts(self.api)[3] == counts(self.api, "provider")[3] == 0

    @rule(loop=st.integers(0, 1))
    def start(self, loop):
        self.call(self.api.start, loop=loop)

    @invariant()
    def counts_add_up_within_their_bounds(self):
        before = len(self.tracked)
        submitted = self.api.stats()["store"].submitted
        assert before - 2 <= submitted <= len(self.tracked)  # Each loop may be inside a call.
        pending = counts(self.api)[3], counts(self.api, "provider")[3]
        if not self.spooled:
            queued = QUEUE + self.waits * (QUEUE + len(self.callers) + 4)
            assert pending[0] <= queued + CONCURRENCY * BATCH
            assert pending[1] <= (queued + CONCURRENCY) * len(self.providers)
        assert all(sink.most_in_flight <= CONCURRENCY for sink in (self.store, *self.providers))
        assert all(len(call) <= BATCH for call in self.store.calls)

    @invariant()
    def nothing_is_delivered_twice_without_a_retry(self):
        assert all(n <= 1 + self.asked_again[name] for name, n in Counter(self.store.names).items())
        tracked = [name for provider in self.providers for name in provider.names]
        assert len(tracked) == len(set(tracked))

    def everything_is_accounted_for(self):
        self.nothing_is_delivered_twice_without_a_retry()
        delivered, _, _, pending = outcome = counts(self.api)
        assert (pending, sum(outcome)) == (0, len(self.tracked)), outcome
        assert 0 <= len(set(self.store.names)) - delivered <= len(self.asked_again)
        delivered, _, _, pending = outcome = counts(self.api, "provider")
        assert (pending, sum(outcome)) == (0, len(self.tracked)), outcome
        assert delivered == sum(len(provider.names) for provider in self.providers)

    async def the_spool_deleted_only_what_was_delivered(self):
        for name in ("store", "provider"):
            assert None not in on_disk(self.directory, name)
            assert restore(self.directory, name) == counts(self.api, name)[2]
        async with spooled(self.directory, store := Store(), provider=(provider := Tracker())):
            pass
        reached = {"store": [self.store, store], "provider": [*self.providers, provider]}
        for name, sinks in reached.items():
            missing = set(self.tracked).difference(*(sink.names for sink in sinks))
            assert len(missing) == counts(self.api, name)[1]

    def teardown(self):
        if not hasattr(self, "api"):
            return
        try:
            self.come_back_and_see_every_waiter_wake()
            # What a replaced provider leaves on disk during a stop waits for the next start.
            for _ in range(1 + self.spooled):
                self.call(self.api.start)
                self.call(self.api.stop, HANG - 5)
            self.everything_is_accounted_for()
            if self.spooled:
                self.call(self.the_spool_deleted_only_what_was_delivered)
            self.call(self.api.shutdown)
            assert self.api.stats() == {}
        finally:
            for portal, loop in zip(self.portals, self.loops, strict=True):
                portal.call(portal.stop, True)
                loop.close()
            if self.directory:
                shutil.rmtree(self.directory)


def run_histories(backend, spooled, count, **options):
    run_state_machine_as_test(
        type("Instance", (Instance,), {"backend": backend, "spooled": spooled}),
        settings=settings(
            max_examples=count,
            stateful_step_count=25,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
            # A history with threads does not replay exactly, so shrinking would lose it.
            phases=[Phase.generate],
            **options,
        ),
    )


@pytest.mark.slow
@pytest.mark.parametrize("spooled", [False, True])
def test_the_accounts_hold_through_any_history(backend, spooled):
    run_histories(backend, spooled, 25, derandomize=True)
