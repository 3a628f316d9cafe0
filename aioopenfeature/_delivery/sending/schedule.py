"""Which batch a lane sends next and when, and what follows from the answer."""

from collections import deque
from collections.abc import Sequence
from math import inf

from msgspec import Struct

from aioopenfeature._concurrency.durations import URGENT_BACKOFF
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.lane import NEVER, Lane
from aioopenfeature._delivery.outcomes.decision import Attempt, Decision, Finding, decide
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkState
from aioopenfeature._delivery.store import by_number
from aioopenfeature._wire.failures import backoff, jitter

#: Bisection gives up after this many calls in a row of which none was accepted.
_BISECTION_CALLS = 64
#: When the next part of a batch that is being bisected is due, and since when a sample has failed.
_AT_ONCE = _ALWAYS = -inf
_UP, _DOWN = SinkState.UP, SinkState.DOWN


class Batch(Struct, eq=False):
    """Entries that were taken together, until the last of them is settled."""

    key: int
    #: The entries, or the pieces that they were cut into. The last is sent next.
    parts: list[list[Entry]]
    is_lone: bool
    #: The number of its latest call, and of the lane's latest call when it was first refused.
    call: int = 0
    refused_at: float = inf
    #: The number of the lane's latest call when this batch first failed.
    first_failed_at: float = inf
    sink_works: bool = False
    #: One event that tests a sink which has refused everything.
    is_sample: bool = False
    suspects: Sequence[Entry] = ()
    spare_calls: int = _BISECTION_CALLS
    failures: int = 0
    failing_since: float = inf
    failed_at: float = -inf
    due: float = _AT_ONCE


class Schedule:
    """Lasts as long as the lane's workers, on one loop.

    While the sink is up, as many batches as `max_concurrency` are out: in a call, or waiting to be
    sent again. While it is down, one call at a time probes it. Hold the lane's lock to use this.
    """

    def __init__(self, lane: Lane) -> None:
        #: True once no more calls may begin.
        self.is_finishing = False
        self._lane = lane
        self._waiting: deque[Batch] = deque()
        self._last_call = self._last_accepted_call = 0
        self._probes = 0
        #: The oldest entry of a part-filled batch, and when that batch leaves.
        self._linger = 0, inf

    @property
    def calls(self) -> int:
        return len(self._lane.taken) - len(self._waiting)

    def next_due(self, now: float) -> float:
        """Say when `take` will give a batch, and have the lane signal if a new event matters."""
        lane, health = self._lane, self._lane.health
        lane.wake_when(NEVER)
        if self.is_finishing or not health.is_open or (health.state is _DOWN and self.calls):
            return inf
        if health.state is _UP:
            return min([self._fresh_due(now), *map(self._retry_due, self._waiting)])
        return self._probe_due() if self._waiting else max(self._probe_due(), self._fresh_due(now))

    def _fresh_due(self, now: float) -> float:
        lane, ready = self._lane, self._lane.store.ready
        if ready and not lane.has_batch():
            if self._linger[0] != ready[0].number:
                self._linger = ready[0].number, now + lane.settings.flush_interval
            if now < self._linger[1]:
                lane.wake_when(lane.full_batch)
                return self._linger[1]
            lane.make_due()
        if not ready:
            lane.wake_when(1)
        return -inf if ready and len(lane.taken) < lane.settings.max_concurrency else inf

    def _retry_due(self, batch: Batch) -> float:
        is_urgent = self._lane.ledger.watches
        return min(batch.due, batch.failed_at + URGENT_BACKOFF) if is_urgent else batch.due

    def _probe_due(self) -> float:
        health = self._lane.health
        urgent = health.failed_at + URGENT_BACKOFF if self._lane.ledger.watches else inf
        return max(min(health.probe_at, urgent), health.paused_until)

    def backlog(self, through: int) -> int:
        """Say about how many batches could be sent of the entries up to this number."""
        ready = self._lane.store.ready
        count = min(len(ready), through - ready[0].number + 1) if ready else 0
        return len(self._waiting) + max(-(-count // self._lane.full_batch), 0)

    def take(self, now: float) -> Batch | None:
        """Give the batch for the next call, if one is due. Report that call's end."""
        health = self._lane.health
        if self.is_finishing or not health.is_open:
            return None
        if health.state is _UP:
            batch = (self._waiting and self._take_retry(now)) or self._take_fresh()
        else:
            batch = None if self.calls or now < self._probe_due() else self._take_probe()
        if batch:
            self._last_call = batch.call = self._last_call + 1
            batch.sink_works = self._works_for(batch)
        return batch

    def _works_for(self, batch: Batch) -> bool:
        is_proven = batch.key <= self._lane.health.proven_through
        return is_proven or self._last_accepted_call > batch.refused_at

    def _take_retry(self, now: float) -> Batch | None:
        batch = next((one for one in self._waiting if self._retry_due(one) <= now), None)
        if batch:
            self._waiting.remove(batch)
        return batch

    def _take_fresh(self) -> Batch | None:
        lane = self._lane
        if len(lane.taken) >= lane.settings.max_concurrency or not lane.has_batch():
            return None
        if lane.retrying and (earlier := lane.retrying.pop(lane.store.ready[0].number, None)):
            entries = lane.take(earlier[0])
            return Batch(entries[0].number, [entries], len(entries) == 1, failing_since=earlier[1])
        entries = lane.take(lane.settings.batch_size)
        return Batch(entries[0].number, [entries], len(entries) == 1)

    def _take_probe(self) -> Batch | None:
        """Probes take turns, so that no one batch can keep the sink down."""
        lane, waiting = self._lane, self._waiting
        if lane.health.outage is Outage.REFUSES_ALL:
            self.give_back()
            if count := len(lane.store.ready):
                # The oldest event goes first, which keeps order if the sink has recovered.
                place = (0, -1, int(jitter() * 2 * count) % count)[self._probes % 3]
                entries = lane.take(1, place)
                return Batch(
                    entries[0].number, [entries], False, is_sample=True, failing_since=_ALWAYS
                )
        if waiting and waiting[0].due == _AT_ONCE:
            return waiting.popleft()
        fresh = None if waiting and self._probes % 2 else self._take_fresh()
        return fresh or (waiting.popleft() if waiting else None)

    def succeed(self, batch: Batch, now: float) -> list[Entry]:
        """Note that a call was accepted, and return its entries."""
        entries = batch.parts.pop()
        self._lane.settle(entries)
        self._note_acceptance(batch, now)
        if batch.parts or batch.suspects:
            batch.spare_calls = _BISECTION_CALLS
            self._go_on(batch, now, 0)
        else:
            self._lane.end_batch(batch.key)
        return entries

    def _note_acceptance(self, batch: Batch, now: float) -> None:
        health = self._lane.health
        if batch.call > self._last_accepted_call:
            self._last_accepted_call = batch.call
        if health.outage is None:
            return
        if batch.is_sample:
            health.note_accepted_sample(batch.key, self._lane.ledger.last_number)
        if health.state is _DOWN:
            for one in self._waiting:
                one.due = min(one.due, now)
        health.note_success(now)

    def fail(self, batch: Batch, error: BaseException, why: str, now: float) -> None:
        """Note that a call raised `error`, which `why` describes."""
        lane = self._lane
        lane.ledger.note_error(why)
        entries = batch.parts.pop()
        decision = decide(error, entries, self._attempt(batch, now), lane.policy)
        if decision.delivered:
            lane.settle(decision.delivered)
        if decision.failed:
            lane.settle(decision.failed, why)
        batch.parts += reversed(decision.resend)
        batch.suspects = [*batch.suspects, *decision.suspects]
        if decision.delay and decision.resend:
            lane.ledger.retried += len(decision.resend[0])
        self._learn(batch, decision, now)
        self._go_on(batch, now, decision.delay if decision.resend else 0)
        lane.changed.notify()

    def _attempt(self, batch: Batch, now: float) -> Attempt:
        health = self._lane.health
        clock = health.retry_clock(now)
        # A spooled batch may have failed on earlier loops too, which only the sink's health knows.
        earlier = health.failing_since if self._lane.policy.durable else inf
        batch.failing_since = min(batch.failing_since, earlier, clock)
        batch.failures += 1
        batch.first_failed_at = min(batch.first_failed_at, self._last_call)
        failures = health.failures + 1 if health.state is _DOWN else batch.failures
        elapsed = clock - batch.failing_since
        return Attempt(
            failures, elapsed, batch.spare_calls, batch.is_lone, batch.sink_works, jitter()
        )

    def _learn(self, batch: Batch, decision: Decision, now: float) -> None:
        # A provider's own error fails its event, and during an outage it is backed off from too.
        is_failed_probe = (
            self._lane.health.state is _DOWN and not self._lane.policy.repeatable and decision.delay
        )
        if decision.finding is Finding.WORKS:
            self._note_acceptance(batch, now)
        if decision.finding is Finding.REFUSAL:
            batch.refused_at = min(batch.refused_at, self._last_call)
            batch.spare_calls -= len(decision.resend)
        elif decision.finding is Finding.OUTAGE or decision.pause or is_failed_probe:
            health, is_hung = self._lane.health, self._lane.sink.threads.is_full
            # A batch that goes on failing while others succeed says nothing of the sink.
            is_alone = health.state is _UP and self._last_accepted_call > batch.first_failed_at
            if is_hung or decision.pause or not is_alone:
                self._probes += 1
                delay = min(decision.delay, backoff(health.failures + 1, 1))
                outage = Outage.HANGS if is_hung else Outage.CALLS_FAIL
                health.note_failure(outage, now, delay, decision.pause)

    def _go_on(self, batch: Batch, now: float, delay: float) -> None:
        """Queue what is left of a batch for its next call, or be done with it."""
        if batch.suspects and not batch.parts and self._works_for(batch):
            batch.parts, batch.suspects = [list(batch.suspects)], ()
            batch.spare_calls = _BISECTION_CALLS
        if not batch.parts:
            self._lane.end_batch(batch.key)
            if batch.suspects:
                self._note_refusal_of_all(list(batch.suspects), now)
        elif delay:
            batch.failed_at, batch.due = now, now + delay
            self._waiting.append(batch)
        else:
            batch.due = _AT_ONCE
            self._waiting.appendleft(batch)

    def _note_refusal_of_all(self, suspects: list[Entry], now: float) -> None:
        lane, health = self._lane, self._lane.health
        lane.ledger.retried += len(suspects)
        lane.give_back(suspects)
        health.note_refused_backlog(lane.store.ready[0].number)
        self._probes += 1
        is_new = health.outage is not Outage.REFUSES_ALL
        if is_new or self._probes >= min(3, lane.pending):  # The round of probes is over.
            self._probes = 0
            health.note_failure(Outage.REFUSES_ALL, now, backoff(health.failures + 1, jitter()))

    def give_back(self, interrupted: Sequence[Batch] = ()) -> None:
        """Return the waiting batches to the store, with these whose calls were cut short."""
        entries: list[Entry] = []
        for batch in (*interrupted, *self._waiting):
            self._lane.end_batch(batch.key)
            own = [entry for part in (batch.suspects, *batch.parts) for entry in part]
            if own and batch.failing_since < inf and not self._lane.policy.durable:
                self._lane.retrying[min(map(by_number, own))] = len(own), batch.failing_since
            entries += own
        self._waiting.clear()
        if entries:
            self._lane.give_back(entries)
