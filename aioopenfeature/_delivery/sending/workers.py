"""The bounded group of tasks that empties a lane into its sink, on one loop."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint
from msgspec import Struct

from aioopenfeature._concurrency.durations import WORKER_TURN
from aioopenfeature._concurrency.loop import Loop, LoopEvent, TaskFunction
from aioopenfeature._concurrency.signal import Turn
from aioopenfeature._delivery.lane import FREE_AT_ONCE, Lane
from aioopenfeature._delivery.outcomes.sink_health import SinkState
from aioopenfeature._delivery.sending.schedule import Batch, Schedule
from aioopenfeature._wire.encoding import UnsentError
from aioopenfeature._wire.failures import describe, is_failure


class _NoAnswer(TimeoutError):
    """A call ran out of time. The message is ours, so it holds nothing of the events."""


class InFlight(Struct, eq=False):
    """One worker's call to the sink."""

    batch: Batch | None = None
    scope: anyio.CancelScope | None = None


class Workers:
    """Workers are started as the sink's slowness calls for them, and park when idle."""

    def __init__(self, lane: Lane, loop: Loop, spawn: Callable[[TaskFunction], object]) -> None:
        self._lane = lane
        self._loop = loop
        self._spawn = spawn
        self._schedule = Schedule(lane)
        self._clock: Callable[[], float] = monotonic  # Until `_dispatch` runs on the loop.
        self._turn = Turn(WORKER_TURN)
        self._calls: list[InFlight] = []
        #: What wakes each parked worker. The last to park is woken first.
        self._parked: dict[InFlight, LoopEvent] = {}
        self._is_halted = False
        spawn(self._dispatch)

    def halt(self, *, resend: bool) -> None:
        """Put back all that the workers hold, and ignore whatever their calls come to.

        An interrupted `track` may have taken effect, so it fails, unless `resend` is true.
        """
        self._is_halted = True
        self._take_back(self._calls, resend=resend)
        for call in self._calls:
            if call.scope is not None:
                self._loop.call(call.scope.cancel)
        self._lane.changed.notify()

    def disown(self) -> None:
        """In a forked child: touch the lane no more."""
        self._is_halted = True
        for call in self._calls:
            call.batch = None

    def stop_calling(self) -> None:
        """Begin no more calls. The lane signals as each that is under way ends."""
        self._schedule.is_finishing = True

    def is_idle(self) -> bool:
        return not self._schedule.calls

    def note_hang(self, waited: float) -> None:
        """Take a drain that has waited for an answer in vain as a sign that the sink is down."""
        lane, health = self._lane, self._lane.health
        with lane.lock:
            is_waiting = self._schedule.calls or lane.sink.threads.is_full or not health.is_open
            if lane.pending and is_waiting and health.probe_at <= monotonic():
                health.note_cut_short(monotonic(), waited)

    def _take_back(self, calls: list[InFlight], *, resend: bool) -> None:
        lane = self._lane
        with lane.lock:
            batches = [call.batch for call in calls if call.batch is not None]
            for call in calls:
                call.batch = None
            for batch in batches if not resend else ():
                if lane.policy.repeatable or lane.policy.durable:
                    lane.ledger.retried += len(batch.parts[-1])
                else:
                    lane.settle(batch.parts.pop(), "the event loop ended during the call")
            self._schedule.give_back(batches)
        lane.ledger.report()

    async def _dispatch(self) -> None:
        lane, schedule = self._lane, self._schedule
        self._clock, seen_through = self._loop.make_clock(), 0
        while not self._is_halted:
            if lane.health.state is SinkState.FATAL:
                await lane.changed.wait_until(self._fail_some)
                lane.ledger.report()
            elif (due := self._next_due()) > (now := self._clock()):
                await lane.changed.wait_until(partial(self._is_due_before, due), due - now)
                continue
            elif (awake := len(self._calls) - len(self._parked)) == schedule.calls:
                # Doubling serves a slow sink within a few turns; an instant one needs one worker.
                # A worker that ends a call takes the next batch at a fraction of the cost of
                # waking one, so busy workers get a turn to do that first.
                with lane.lock:
                    wanted = min(awake, schedule.backlog(seen_through)) if awake else 1
                for _ in range(min(wanted, lane.settings.max_concurrency - awake)):
                    self._wake_one()
                seen_through = lane.ledger.last_number
            await checkpoint()

    def _next_due(self) -> float:
        lane, now = self._lane, self._clock()
        with lane.lock:
            due = self._schedule.next_due(now)
        is_busy = len(self._calls) - len(self._parked) >= lane.settings.max_concurrency
        return inf if due <= now and (is_busy or lane.sink.threads.is_full) else due

    def _is_due_before(self, due: float) -> bool:
        is_fatal = self._lane.health.state is SinkState.FATAL
        return self._is_halted or is_fatal or self._next_due() < due

    def _fail_some(self) -> bool:
        lane = self._lane
        with lane.lock:
            if self._is_halted or lane.health.state is not SinkState.FATAL:
                return True
            lane.wake_when(1)
            self._schedule.give_back()
            return lane.lose_unsaved("failed", "the provider has failed for good")

    def _wake_one(self) -> None:
        if self._parked:
            self._parked.popitem()[1].set()
        else:
            self._calls.append(call := InFlight())
            self._spawn(partial(self._work, call))

    async def _work(self, call: InFlight) -> None:
        while not self._is_halted:
            try:
                await self._send(call)
            except BaseException as error:
                if not is_failure(error):
                    if call.batch is not None and not isinstance(error, GeneratorExit):
                        self._take_back([call], resend=False)
                    raise
                if call.batch is None and not self._is_halted:  # It came between two calls.
                    raise
                await self._fail(call, error)

    async def _send(self, call: InFlight) -> None:
        """Make calls, and park between them, until one fails or the scope is cancelled.

        A deadline scope costs more than the rest of an event's delivery, so calls share one. Its
        deadline is moved only now and then, which lets a call overrun `timeout` by 5%.
        """
        lane, schedule, clock, turn = self._lane, self._schedule, self._clock, self._turn
        send, threads, timeout = lane.sink.send, lane.sink.threads, lane.settings.timeout
        slack, renew_at, last_turn = min(timeout / 20, 1.0), -inf, -1
        with anyio.CancelScope() as scope:
            call.scope = scope
            while not self._is_halted:
                # One event in each turn is always allowed: hundreds of workers that come back from
                # a slow provider together must not queue for the loop.
                if turn.is_over() and (last_turn == turn.number or lane.full_batch > 1):
                    await checkpoint()
                    continue
                last_turn = turn.number
                if (now := clock()) >= renew_at and scope.cancel_called:
                    return
                with lane.lock:
                    # A call that could not begin, for lack of a thread, must not use up its time.
                    call.batch = batch = None if threads.is_full else schedule.take(now)
                if batch is None:
                    scope.deadline, renew_at = inf, -inf
                    await self._park(call)
                    continue
                if now >= renew_at:
                    renew_at = now + slack
                    scope.deadline = self._loop.deadline(renew_at + timeout)
                await send(batch.parts[-1])
                with lane.lock:
                    if call.batch is None:  # It was taken back meanwhile.
                        return
                    call.batch = None
                    entries = schedule.succeed(batch, now)
                while len(entries) > FREE_AT_ONCE:
                    await checkpoint()
                    del entries[-FREE_AT_ONCE:]
                del entries  # A parked worker must not keep its last batch alive.
        if call.batch is not None:
            raise _NoAnswer(f"no answer within {timeout:g} s")

    async def _fail(self, call: InFlight, error: BaseException) -> None:
        lane = self._lane
        try:
            while self._turn.is_over():  # Many calls may fail together.
                await checkpoint()
        finally:
            if (batch := call.batch) is not None:
                if isinstance(error, _NoAnswer):
                    why = f"TimeoutError: {error}"
                elif isinstance(error, UnsentError):
                    why = describe(error)
                else:
                    why = describe(error, (entry.event for entry in batch.parts[-1]))
                with lane.lock:
                    call.batch, retried = None, lane.ledger.retried
                    self._schedule.fail(batch, error, why, self._clock())
                if lane.ledger.retried > retried:
                    message = "%s: sending failed, and will be retried: %s"
                    lane.ledger.throttle.warn("retry", message, lane.name, why)
                lane.ledger.report()

    async def _park(self, call: InFlight) -> None:
        self._parked[call] = woken = self._loop.make_event()
        if self._lane.store.ready or self._lane.wake_at != 1 or self._schedule.is_finishing:
            self._lane.changed.notify()
        try:
            await woken.wait()
        finally:
            self._parked.pop(call, None)
