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
from aioopenfeature._delivery.sending.schedule import AT_ONCE, NOT_DUE, Batch, Schedule
from aioopenfeature._model.log import logger
from aioopenfeature._wire.encoding import UnsentError
from aioopenfeature._wire.failures import describe, is_failure

#: A call may overrun its timeout by this share of it, and by at most this many seconds.
_OVERRUN_SHARE = 0.05
_LONGEST_OVERRUN = 1.0


class _NoAnswer(TimeoutError):
    """A call ran out of time. The message is ours, so it holds nothing of the events."""


class _Worker(Struct, eq=False):
    """What other code needs of one worker's task in order to interrupt it."""

    #: The batch of its call, while it is in one. Setting this to None takes the batch away.
    batch: Batch | None = None
    scope: anyio.CancelScope | None = None


class Workers:
    """One task dispatches. It starts workers as the sink's slowness calls for them.

    A worker makes calls for as long as the schedule gives it batches, and then parks.
    """

    def __init__(self, lane: Lane, loop: Loop, spawn: Callable[[TaskFunction], object]) -> None:
        self._lane = lane
        self._loop = loop
        self._spawn = spawn
        self._schedule = Schedule(lane)
        #: This becomes the loop's own clock once `_dispatch` runs there.
        self._clock: Callable[[], float] = monotonic
        self._turn = Turn(WORKER_TURN)
        self._workers: list[_Worker] = []
        #: What wakes each parked worker. The last to park is woken first.
        self._parked: dict[_Worker, LoopEvent] = {}
        self._is_halted = False
        spawn(self._dispatch)

    # For the lane's owner.

    def stop_calling(self) -> None:
        """Begin no more calls. The lane signals as each that is under way ends."""
        self._schedule.is_finishing = True

    def is_idle(self) -> bool:
        return not self._schedule.calls

    def note_hang(self, waited: float) -> None:
        """Take a drain that has waited for an answer in vain as a sign that the sink is down."""
        lane, health = self._lane, self._lane.health
        with lane.lock:
            is_in_a_call = self._schedule.calls > 0 or lane.sink.threads.is_full
            is_opening = not health.is_open
            was_due = health.probe_at <= monotonic()
            if lane.pending and was_due and (is_in_a_call or is_opening):
                health.note_cut_short(monotonic(), waited)

    def halt(self, *, requeue_unrepeatable: bool) -> None:
        """Put back all that the workers hold, and ignore whatever their calls come to.

        An interrupted `track` may have taken effect, so it fails, unless `requeue_unrepeatable`.
        """
        self._is_halted = True
        self._take_back(self._workers, requeue_unrepeatable=requeue_unrepeatable)
        for worker in self._workers:
            if worker.scope is not None:
                self._loop.call(worker.scope.cancel)
        self._lane.changed.notify()

    def disown(self) -> None:
        """In a forked child: touch the lane no more."""
        self._is_halted = True
        for worker in self._workers:
            worker.batch = None

    def _take_back(self, workers: list[_Worker], *, requeue_unrepeatable: bool) -> None:
        lane = self._lane
        with lane.lock:
            batches = [worker.batch for worker in workers if worker.batch is not None]
            for worker in workers:
                worker.batch = None
            if not requeue_unrepeatable:
                for batch in batches:
                    self._count_interrupted(batch)
            self._schedule.give_back(batches)
        lane.ledger.report()

    def _count_interrupted(self, batch: Batch) -> None:
        lane = self._lane
        if lane.policy.repeatable or lane.policy.durable:
            lane.ledger.retried += len(batch.parts[-1])
        else:
            lane.settle(batch.parts.pop(), "the event loop ended during the call")

    # The dispatching task.

    @property
    def _awake(self) -> int:
        return len(self._workers) - len(self._parked)

    async def _dispatch(self) -> None:
        lane = self._lane
        self._clock = self._loop.make_clock()
        number_at_last_waking = 0
        while not self._is_halted:
            if lane.is_fatal:
                await lane.changed.wait_until(self._fail_some_while_fatal)
                lane.ledger.report()
                await checkpoint()
                continue
            due = self._next_due()
            now = self._clock()
            if due > now:
                await lane.changed.wait_until(partial(self._is_due_before, due), due - now)
                continue
            # A worker that is awake and not in a call is about to take the batch that is due.
            if self._awake == self._schedule.calls:
                self._wake_more(number_at_last_waking)
                number_at_last_waking = lane.last_number
            await checkpoint()

    def _next_due(self) -> float:
        """Say when a batch is due and a worker is free to send it."""
        lane = self._lane
        now = self._clock()
        with lane.lock:
            due = self._schedule.next_due(now)
        is_at_limit = self._awake >= lane.limit.calls or lane.sink.threads.is_full
        if due <= now and is_at_limit:
            return NOT_DUE
        return due

    def _is_due_before(self, due: float) -> bool:
        return self._is_halted or self._lane.is_fatal or self._next_due() < due

    def _fail_some_while_fatal(self) -> bool:
        """Fail some events of a fatal provider. False means that there is nothing more to do."""
        lane = self._lane
        with lane.lock:
            if self._is_halted or not lane.is_fatal:
                return True
            lane.wake_when(1)
            self._schedule.give_back()
            return lane.lose_unsaved("failed", "the provider has failed for good")

    def _wake_more(self, through: int) -> None:
        """Double the workers that are awake, as far as the entries up to `through` need it.

        Doubling serves a slow sink within a few turns of the loop, and an instant one needs only
        one worker. Newer entries are left for a turn, because a worker that ends its call takes
        the next batch at a fraction of the cost of waking another.
        """
        lane, awake = self._lane, self._awake
        wanted = 1
        if awake:
            with lane.lock:
                wanted = min(awake, self._schedule.backlog(through))
        for _ in range(min(wanted, lane.limit.calls - awake)):
            self._wake_one()

    def _wake_one(self) -> None:
        if self._parked:
            _, woken = self._parked.popitem()
            woken.set()
        else:
            worker = _Worker()
            self._workers.append(worker)
            self._spawn(partial(self._work, worker))

    # A worker's task.

    async def _work(self, worker: _Worker) -> None:
        while not self._is_halted:
            try:
                await self._send(worker)
            except BaseException as error:
                if not is_failure(error):  # The task itself is being cancelled or closed.
                    if worker.batch is not None and not isinstance(error, GeneratorExit):
                        self._take_back([worker], requeue_unrepeatable=False)
                    raise
                if worker.batch is None and not self._is_halted:
                    raise  # It came between two calls, so it is not the sink's.
                await self._fail(worker, error)

    async def _send(self, worker: _Worker) -> None:
        """Make calls, and park between them, until one fails or the scope is cancelled.

        A scope with a deadline costs more than the rest of an event's delivery, so calls share
        one. Its deadline is moved only now and then, which is why a call may overrun `timeout`.
        """
        lane, schedule, turn = self._lane, self._schedule, self._turn
        sink, timeout = lane.sink, lane.settings.timeout
        overrun = min(timeout * _OVERRUN_SHARE, _LONGEST_OVERRUN)
        move_deadline_at = AT_ONCE
        turn_of_last_call: int | None = None
        with anyio.CancelScope() as scope:
            worker.scope = scope
            while not self._is_halted:
                # Workers give the loop a turn when they have held it for long. But each may always
                # send one lone event in a turn: hundreds that come back from a slow provider
                # together must not queue for the loop.
                if turn.is_over() and (turn_of_last_call == turn.number or lane.full_batch > 1):
                    await checkpoint()
                    continue
                turn_of_last_call = turn.number

                now = self._clock()
                if now >= move_deadline_at and scope.cancel_called:
                    return  # The deadline passed as the last call ended, so a new scope is needed.
                with lane.lock:
                    # A call that could not begin, for lack of a thread, must not use up its time.
                    batch = None if sink.threads.is_full else schedule.take(now)
                    worker.batch = batch
                if batch is None:
                    scope.deadline = inf
                    move_deadline_at = AT_ONCE
                    await self._park(worker)
                    continue
                if now >= move_deadline_at:
                    move_deadline_at = now + overrun
                    scope.deadline = self._loop.deadline(move_deadline_at + timeout)
                if now >= lane.backlog_watch.look_at:
                    self._warn_if_falling_behind(now)

                await sink.send(batch.parts[-1])

                with lane.lock:
                    if worker.batch is None:  # It was taken back meanwhile.
                        return
                    worker.batch = None
                    if lane.limit.can_change:
                        schedule.note_duration(batch, now, self._clock())
                    entries = schedule.succeed(batch, now)
                while len(entries) > FREE_AT_ONCE:
                    await checkpoint()
                    del entries[-FREE_AT_ONCE:]
                del entries  # A parked worker must not keep its last batch alive.
        if worker.batch is not None:
            raise _NoAnswer(f"no answer within {timeout:g} s")

    def _warn_if_falling_behind(self, now: float) -> None:
        lane = self._lane
        with lane.lock:
            # A sink that is failing has warnings of its own, and more calls would not help it.
            # A limit that is still growing may yet catch up.
            is_at_its_best = lane.health.outage is None and not lane.limit.is_free_to_grow
            are_calls_busy = is_at_its_best and lane.has_too_few_calls()
            # A queue that is full cannot grow, but then the events that it drops do.
            backlog = lane.pending + lane.ledger.lost["dropped"]
            is_behind = lane.backlog_watch.look(backlog, now, are_calls_busy=are_calls_busy)
        if is_behind:
            message = "%s: the queue keeps growing, with %d call(s) in flight and none free. %s"
            logger.warning(message, lane.name, lane.limit.calls, lane.sink.calls.advice)

    async def _fail(self, worker: _Worker, error: BaseException) -> None:
        try:
            while self._turn.is_over():  # Many calls may fail together, and must not hold the loop.
                await checkpoint()
        finally:  # The failure is counted even if this task is cancelled meanwhile.
            if worker.batch is not None:
                self._count_failure(worker, worker.batch, error)

    def _count_failure(self, worker: _Worker, batch: Batch, error: BaseException) -> None:
        lane = self._lane
        why = _describe_failure(error, batch)
        with lane.lock:
            if worker.batch is None:  # Another thread has taken it back meanwhile.
                return
            worker.batch = None
            retried_before = lane.ledger.retried
            self._schedule.fail(batch, error, why, self._clock())
            will_retry = lane.ledger.retried > retried_before
        if will_retry:
            message = "%s: sending failed, and will be retried: %s"
            lane.ledger.throttle.warn("retry", message, lane.name, why)
        lane.ledger.report()

    async def _park(self, worker: _Worker) -> None:
        lane = self._lane
        woken = self._loop.make_event()
        self._parked[worker] = woken
        # The dispatcher needs no telling if all that it can do is wait for the next event, and it
        # is doing that already.
        is_waiting_for_an_event = not lane.store.ready and lane.wake_at == 1
        if not is_waiting_for_an_event or self._schedule.is_finishing:
            lane.changed.notify()
        try:
            await woken.wait()
        finally:
            self._parked.pop(worker, None)


def _describe_failure(error: BaseException, batch: Batch) -> str:
    """Say why a call failed. A sink's own message may quote events, so their values are masked."""
    if isinstance(error, _NoAnswer):
        return f"TimeoutError: {error}"
    if isinstance(error, UnsentError):
        return describe(error)
    return describe(error, (entry.event for entry in batch.parts[-1]))
