"""Which batch a lane sends next and when, and what follows from the answer.

A batch that fails for an outage waits, and is sent again. One that is refused is *bisected*: its
halves are sent in turn, until the events at fault are alone. With a spool, refused events are only
*suspects* until the sink accepts something else. If it never does, they go back to the store, and
single events, or *samples*, probe the sink.
"""

from collections import deque
from collections.abc import Sequence
from math import ceil, inf
from random import SystemRandom

from msgspec import Struct

from aioopenfeature._concurrency.durations import URGENT_BACKOFF
from aioopenfeature._delivery.entries import Entry, number_of
from aioopenfeature._delivery.lane import NEVER, InterruptedBatch, Lane
from aioopenfeature._delivery.outcomes.decision import Attempt, Decision, Finding, decide
from aioopenfeature._delivery.outcomes.sink_health import LONG_AGO, NOT_FAILING, Outage, SinkState
from aioopenfeature._delivery.store import NEWEST, OLDEST
from aioopenfeature._wire.encoding import UnsentError
from aioopenfeature._wire.failures import backoff, jitter

#: The time of something that is due already.
AT_ONCE = -inf
#: The time of something that only a change in the lane can make due.
NOT_DUE = inf
#: In place of the number of a call that has not happened. No real call is later.
_NO_CALL = inf
#: Bisection gives up after this many calls in a row of which none was accepted.
_BISECTION_CALLS = 64
#: A round of samples tries the oldest event, the newest, and any one. A backoff follows it.
_SAMPLES_IN_A_ROUND = 3

# Looking a member up on its enum costs as much as a call, and these are needed for every batch.
_UP = SinkState.UP
_DOWN = SinkState.DOWN
#: An application that seeds `random` must get the same numbers on every run, so it is not used.
_random = SystemRandom()


class Batch(Struct, eq=False):
    """Entries that were taken together, until the last of them is settled."""

    #: The number of its first entry, by which the lane knows it.
    first_number: int
    #: The entries, or the pieces that they were cut into. The last piece is sent next.
    parts: list[list[Entry]]
    #: Whether it has been one event from the start.
    is_lone: bool
    #: Whether it is one event that tests a sink which has refused everything.
    is_sample: bool = False
    #: When its next call is due.
    due: float = AT_ONCE
    #: The lane's limit on calls when its latest call began.
    began_under: int = 0

    # The lane's calls are numbered as they begin, to tell which came after which.
    #: The number of its own latest call.
    call: int = 0
    #: The number of the lane's latest call when this batch first failed, and was first refused.
    call_at_first_failure: float = _NO_CALL
    call_at_first_refusal: float = _NO_CALL

    #: Whether, when its latest call began, the sink had shown that it accepts other events.
    sink_works: bool = False
    #: Its refused entries, which fail only if the sink shows that.
    suspects: Sequence[Entry] = ()
    #: The calls that bisection may still make.
    spare_calls: int = _BISECTION_CALLS
    #: Whether the sink has accepted any of its entries, and whether it has made any fail.
    has_delivered: bool = False
    has_been_refused: bool = False

    #: Its failed calls, when the first was by the sink's `retry_clock`, and when the latest was.
    failures: int = 0
    failing_since: float = NOT_FAILING
    failed_at: float = LONG_AGO


class Schedule:
    """Lasts as long as the lane's workers, on one loop.

    While the sink is up, as many batches as the lane's `limit` are out: in a call, or waiting to be
    sent again. While it is down, one call at a time probes it. Hold the lane's lock to use this.
    """

    def __init__(self, lane: Lane) -> None:
        #: True once no more calls may begin.
        self.is_finishing = False
        self._lane = lane
        #: The batches that have been taken from the store, and wait for their next call.
        self._waiting: deque[Batch] = deque()
        #: The numbers of the latest call to begin, and of the latest that was accepted.
        self._last_call = 0
        self._last_accepted_call = 0
        #: This counts failed probes, so that the kinds of probe can take turns.
        self._probes = 0
        #: The oldest entry of the part-filled batch that waits for more, and when that leaves.
        self._lingering_number = 0
        self._linger_until = NOT_DUE

    @property
    def calls(self) -> int:
        """The calls that are under way."""
        return len(self._lane.taken) - len(self._waiting)

    def backlog(self, through: int) -> int:
        """Say about how many batches could be sent of the entries up to this number."""
        ready = self._lane.store.ready
        if not ready or through < ready[0].number:
            return len(self._waiting)
        count = min(len(ready), through - ready[0].number + 1)
        return len(self._waiting) + ceil(count / self._lane.full_batch)

    # When the next call is due.

    def next_due(self, now: float) -> float:
        """Say when `take` will give a batch, and have the lane signal if a new event matters."""
        health = self._lane.health
        self._lane.wake_when(NEVER)
        if self.is_finishing or not health.is_open:
            return NOT_DUE
        if health.state is _UP:
            return min([self._fresh_due(now), *map(self._retry_due, self._waiting)])
        if health.state is _DOWN and self.calls:
            return NOT_DUE
        if self._waiting:
            return self._probe_due()
        return max(self._probe_due(), self._fresh_due(now))

    def _fresh_due(self, now: float) -> float:
        """Say when a new batch can be taken from the store."""
        lane, ready = self._lane, self._lane.store.ready
        if not ready:
            lane.wake_when(1)
            return NOT_DUE
        if not lane.has_batch():
            if self._lingering_number != ready[0].number:
                self._lingering_number = ready[0].number
                self._linger_until = now + lane.settings.flush_interval
            if now < self._linger_until:
                lane.wake_when(lane.full_batch)
                return self._linger_until
            lane.make_due()
        return AT_ONCE if len(lane.taken) < lane.limit.calls else NOT_DUE

    def _retry_due(self, batch: Batch) -> float:
        if self._lane.is_being_flushed:
            return min(batch.due, batch.failed_at + URGENT_BACKOFF)
        return batch.due

    def _probe_due(self) -> float:
        health = self._lane.health
        due = health.probe_at
        if self._lane.is_being_flushed:
            due = min(due, health.failed_at + URGENT_BACKOFF)
        return max(due, health.paused_until)

    # Which batch it is.

    def take(self, now: float) -> Batch | None:
        """Give the batch for the next call, if one is due. Then call `succeed` or `fail`."""
        health, limit = self._lane.health, self._lane.limit
        if self.is_finishing or not health.is_open:
            return None
        if limit.can_change:
            limit.forget_if_silent(now)
        batch = None
        if health.state is _UP:
            # More batches may be waiting than the limit allows, if it has come down since.
            if self._waiting and self.calls < limit.calls:
                batch = self._take_retry(now)
            if batch is None:
                batch = self._take_fresh()
        elif not self.calls and now >= self._probe_due():
            batch = self._take_probe()
        if batch is not None:
            self._last_call += 1
            batch.call = self._last_call
            batch.began_under = limit.calls
            batch.sink_works = self._is_shown_to_work(batch)
        return batch

    def _is_shown_to_work(self, batch: Batch) -> bool:
        """Say whether the sink accepts other events, so that a refusal is this batch's fault."""
        if batch.first_number <= self._lane.health.proven_through:
            return True
        return self._last_accepted_call > batch.call_at_first_refusal

    def _take_retry(self, now: float) -> Batch | None:
        for batch in self._waiting:
            if self._retry_due(batch) <= now:
                self._waiting.remove(batch)
                return batch
        return None

    def _take_fresh(self) -> Batch | None:
        lane = self._lane
        if len(lane.taken) >= lane.limit.calls or not lane.has_batch():
            return None
        interrupted = None
        if lane.interrupted:
            interrupted = lane.interrupted.pop(lane.store.ready[0].number, None)
        entries = lane.take(lane.settings.batch_size if interrupted is None else interrupted.size)
        batch = Batch(entries[0].number, [entries], len(entries) == 1)
        if interrupted is not None:  # A new loop does not begin its `retry_for` again.
            batch.failing_since = interrupted.failing_since
        return batch

    def _take_probe(self) -> Batch | None:
        """Choose what to send to a sink that is down."""
        if self._lane.health.outage is Outage.REFUSES_ALL:
            self.give_back()
            if self._lane.store.ready:
                return self._take_sample()
        if not self._waiting:
            return self._take_fresh()
        is_being_bisected = self._waiting[0].due == AT_ONCE
        # Failed batches and new ones take turns, so that no one batch can keep the sink down.
        is_turn_of_failed = self._probes % 2 == 1
        if is_being_bisected or is_turn_of_failed:
            return self._waiting.popleft()
        return self._take_fresh() or self._waiting.popleft()

    def _take_sample(self) -> Batch:
        """Try the oldest event, then the newest, then any: a good one shows that the sink works.

        The oldest goes first, because that keeps the order if the sink has recovered.
        """
        any_one = _random.randrange(len(self._lane.store.ready))
        position = (OLDEST, NEWEST, any_one)[self._probes % _SAMPLES_IN_A_ROUND]
        entries = self._lane.take(1, position)
        # It counts as past `retry_for`, so that an unknown error is taken as a refusal at once.
        return Batch(
            entries[0].number, [entries], is_lone=False, is_sample=True, failing_since=LONG_AGO
        )

    # What follows from the answer.

    def note_duration(self, batch: Batch, began: float, now: float) -> None:
        """Let a limit that can change learn from an accepted call. Call it before `succeed`."""
        lane = self._lane
        limit_before = lane.limit.calls
        lane.limit.note_answer(batch.began_under, now - began, now, lane.has_too_few_calls())
        if lane.limit.calls > limit_before:
            lane.changed.notify()

    def succeed(self, batch: Batch, now: float) -> list[Entry]:
        """Note that a call was accepted, and return its entries."""
        entries = batch.parts.pop()
        self._lane.settle(entries)
        self._note_acceptance(batch, now)
        if batch.parts or batch.suspects:
            batch.spare_calls = _BISECTION_CALLS
            self._go_on(batch, now, delay=0)
        else:
            self._lane.end_batch(batch.first_number)
        return entries

    def _note_acceptance(self, batch: Batch, now: float) -> None:
        health = self._lane.health
        batch.has_delivered = True
        health.refused_batches = 0
        if batch.call > self._last_accepted_call:
            self._last_accepted_call = batch.call
        if health.outage is None:
            return
        if batch.is_sample:
            health.note_accepted_sample(batch.first_number, self._lane.last_number)
        if health.state is _DOWN:  # The outage is over, so the others need not wait any longer.
            for other in self._waiting:
                other.due = min(other.due, now)
        health.note_success(now)

    def fail(self, batch: Batch, error: BaseException, why: str, now: float) -> None:
        """Note that a call raised `error`, which `why` describes."""
        lane = self._lane
        lane.ledger.note_error(why)
        entries = batch.parts.pop()
        decision = decide(error, entries, self._count_failure(batch, now), lane.policy)
        if decision.delay:  # Only a fault in the events themselves calls for no backoff.
            lane.limit.note_failure(batch.began_under, now)
        else:
            lane.limit.note_refusal(batch.began_under, now)
        if decision.delivered:
            lane.settle(decision.delivered)
        if decision.failed:
            lane.settle(decision.failed, why)
            if not isinstance(error, UnsentError):  # That is ours: the sink was never asked.
                batch.has_been_refused = True
        batch.parts += reversed(decision.resend)
        batch.suspects = [*batch.suspects, *decision.suspects]
        delay = decision.delay if decision.resend else 0
        if delay:
            lane.ledger.retried += len(decision.resend[0])
        self._learn_about_sink(batch, decision, now)
        self._go_on(batch, now, delay)
        lane.changed.notify()

    def _count_failure(self, batch: Batch, now: float) -> Attempt:
        """Add a failure to a batch's record, and give what `decide` needs to know of that."""
        health = self._lane.health
        clock = health.retry_clock(now)
        batch.failing_since = min(batch.failing_since, clock)
        if self._lane.policy.durable:
            # It may have failed on earlier loops too, which only the sink's health remembers.
            batch.failing_since = min(batch.failing_since, health.failing_since)
        batch.failures += 1
        batch.call_at_first_failure = min(batch.call_at_first_failure, self._last_call)
        return Attempt(
            failures=health.failures + 1 if health.state is _DOWN else batch.failures,
            elapsed=clock - batch.failing_since,
            spare_calls=batch.spare_calls,
            is_lone=batch.is_lone,
            sink_works=batch.sink_works,
            jitter=jitter(),
        )

    def _learn_about_sink(self, batch: Batch, decision: Decision, now: float) -> None:
        lane = self._lane
        # An error from a provider's `track` fails its event and usually says nothing of the sink.
        # During an outage it is a failed probe too, or the next would follow with no backoff.
        is_failed_probe = lane.is_down and not lane.is_repeatable and decision.delay > 0
        if decision.finding is Finding.WORKS:
            self._note_acceptance(batch, now)
        if decision.finding is Finding.REFUSAL:
            batch.call_at_first_refusal = min(batch.call_at_first_refusal, self._last_call)
            batch.spare_calls -= len(decision.resend)
        elif decision.finding is Finding.OUTAGE or decision.pause or is_failed_probe:
            self._note_outage(batch, decision, now)

    def _note_outage(self, batch: Batch, decision: Decision, now: float) -> None:
        health = self._lane.health
        is_hung = self._lane.sink.threads.is_full
        others_succeed = (
            health.state is _UP and self._last_accepted_call > batch.call_at_first_failure
        )
        if others_succeed and not (is_hung or decision.pause):
            return  # The trouble is this batch's own, and says nothing of the sink.
        self._probes += 1
        # A batch may have failed more often than the sink has, and so have a longer backoff.
        delay = min(decision.delay, backoff(health.failures + 1, jitter=1))
        outage = Outage.HANGS if is_hung else Outage.CALLS_FAIL
        health.note_failure(outage, now, delay, decision.pause)

    def _go_on(self, batch: Batch, now: float, delay: float) -> None:
        """Queue what is left of a batch for its next call, or be done with it."""
        if batch.suspects and not batch.parts and self._is_shown_to_work(batch):
            # The suspects get one more try, and what is refused this time fails.
            batch.parts = [list(batch.suspects)]
            batch.suspects = ()
            batch.spare_calls = _BISECTION_CALLS
        if not batch.parts:
            self._end(batch, now)
        elif delay:
            batch.failed_at = now
            batch.due = now + delay
            self._waiting.append(batch)
        else:
            batch.due = AT_ONCE
            self._waiting.appendleft(batch)

    def _end(self, batch: Batch, now: float) -> None:
        self._lane.end_batch(batch.first_number)
        if batch.has_been_refused and not batch.has_delivered:
            self._lane.health.refused_batches += 1
        if batch.suspects:
            self._keep_suspects(list(batch.suspects), now)

    def _keep_suspects(self, suspects: list[Entry], now: float) -> None:
        """Return refused events to the store, and take a sink that accepts nothing to be down."""
        lane, health = self._lane, self._lane.health
        lane.ledger.retried += len(suspects)
        lane.give_back(suspects)
        health.note_refused_backlog(lane.store.ready[0].number)
        self._probes += 1
        is_new_outage = health.outage is not Outage.REFUSES_ALL
        is_round_over = self._probes >= min(_SAMPLES_IN_A_ROUND, lane.pending)
        if is_new_outage or is_round_over:
            self._probes = 0
            health.note_failure(Outage.REFUSES_ALL, now, backoff(health.failures + 1, jitter()))

    def give_back(self, cut_short: Sequence[Batch] = ()) -> None:
        """Return the waiting batches to the store, with these whose calls were cut short."""
        lane = self._lane
        returned: list[Entry] = []
        for batch in (*cut_short, *self._waiting):
            lane.end_batch(batch.first_number)
            entries = list(batch.suspects)
            for part in batch.parts:
                entries += part
            if entries and batch.failing_since != NOT_FAILING and not lane.policy.durable:
                first_number = min(map(number_of, entries))
                lane.interrupted[first_number] = InterruptedBatch(len(entries), batch.failing_since)
            returned += entries
        self._waiting.clear()
        if returned:
            lane.give_back(returned)
