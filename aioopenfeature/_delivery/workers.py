"""The bounded task group that empties a lane into its sink, on one loop."""

from math import inf
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint

from aioopenfeature._delivery.lane import NEVER, Lane
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._delivery.retry import Recovery
from aioopenfeature._support.failures import confirm_failure, describe, is_failure
from aioopenfeature._support.loop import Loop
from aioopenfeature._support.signal import Turn
from aioopenfeature._support.tasks import Helpers

#: How long a lane's workers may hold the loop together, if their sink never waits.
_TURN = 0.002
#: Freeing a large batch's events would take the loop longer than anything else in its delivery.
_FREE_AT_ONCE = 2000
#: The longest backoff while a flush or a stop is waiting.
_URGENT_DELAY = 0.25


class _Hand:
    """What one worker holds."""

    __slots__ = ("calling", "parts", "recovery")

    def __init__(self) -> None:
        #: One batch, or the pieces that it was cut into. The last is sent first.
        self.parts: list[list[Entry]] = []
        self.calling = False
        self.recovery: Recovery | None = None


class Workers:
    """Workers are started as the sink's slowness calls for them, and park when idle."""

    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._halted = False
        self._hands: list[_Hand] = []
        lane.busy_since = monotonic()

    async def run(self) -> None:
        """Work until halted. If the loop's end cancels this, it can be run again."""
        self._clock = Loop().clock
        self._turn = Turn(_TURN)
        self._parked: list[anyio.Event] = []
        self._awake = 0
        self._occupied = 0  # Those of the awake who are in a call, or waiting to retry one.
        try:
            async with Helpers() as group:
                await self._dispatch(group)
        finally:
            self._take_back(resend=False)

    def halt(self, *, resend: bool) -> None:
        """Put back all that the workers hold, and ignore whatever their calls come to.

        An interrupted `track` may have taken effect, so it fails, unless `resend` is true.
        """
        self._halted = True
        self._take_back(resend=resend)
        self._lane.changed.notify()

    def disown(self) -> None:
        """In a forked child: touch the lane no more."""
        self._halted = True
        self._hands = []

    def _take_back(self, *, resend: bool) -> None:
        lane = self._lane
        held: list[Entry] = []
        hands, self._hands = self._hands, []
        for hand in hands:
            if hand.calling and not (resend or lane.sink.repeatable or lane.spool):
                lane.lose(hand.parts.pop(), "failed", "the event loop ended during the call")
            elif hand.calling and not resend:
                lane.ledger.retried += len(hand.parts[-1])
            held += (entry for part in hand.parts for entry in part)
            hand.parts.clear()
        if held:
            lane.give_back(held)

    async def _dispatch(self, group: Helpers) -> None:
        lane = self._lane
        seen_through = 0
        while not self._halted:
            if not self._is_needed():
                await self._wait_for_batch()
                continue
            if lane.sink_fatal:
                lane.lose(lane.take(), "failed", "the provider has failed for good")
                if not self._turn.is_over():
                    continue
            elif self._awake == self._occupied:
                # Doubling serves a slow sink within a few turns; an instant one needs one worker.
                # A worker that ends a call takes the next batch at a fraction of the cost of
                # rousing one, so busy workers get a turn to do that first.
                free = lane.settings.max_concurrency - self._awake
                wanted = min(self._occupied, lane.batches_through(seen_through))
                for _ in range(min(free, wanted if self._occupied else 1)):
                    self._rouse(group)
                seen_through = lane.last_number
            await checkpoint()

    def _is_needed(self) -> bool:
        lane = self._lane
        if lane.sink_fatal and not lane.spool:
            lane.due_through = lane.last_number
        elif not lane.sink_ready or self._awake >= lane.settings.max_concurrency:
            return False
        return lane.has_batch()

    async def _wait_for_batch(self) -> None:
        """Wait for an event, with no timer, or if there is one then for its batch to fill."""
        lane = self._lane
        lingering = bool(lane.queue) and not lane.has_batch()

        def worth_a_look() -> bool:
            with lane.lock:
                if self._halted or self._is_needed():
                    return True
                if lane.has_batch():  # Waiting for a worker, or for the sink: either will call.
                    wake_at = NEVER
                elif bool(lane.queue) != lingering:
                    return True
                else:
                    wake_at = lane.full_batch if lingering else 1
                if not lane.spool:
                    lane.wake_at = wake_at
                return False

        timeout = lane.settings.flush_interval if lingering else inf
        if not await lane.changed.wait_until(worth_a_look, timeout):
            lane.due_through = lane.last_number

    def _rouse(self, group: Helpers) -> None:
        if not self._awake:
            self._lane.busy_since = monotonic()
        self._awake += 1
        if self._parked:
            self._parked.pop().set()
        else:
            group.start(self._work(), f"worker for {self._lane.name}")

    async def _work(self) -> None:
        hand = _Hand()
        self._hands.append(hand)
        while not self._halted:
            try:
                try:
                    await self._send(hand)
                except BaseException as error:
                    if not hand.calling:
                        raise
                    await confirm_failure(error)
                    if not self._halted:
                        await self._recover(hand, error)
                else:
                    await self._park(hand)
            except BaseException as error:  # A stray cancellation between calls, or our own fault.
                if not is_failure(error):
                    raise
                if isinstance(error, Exception) and not self._halted:
                    self._lane.ledger.throttle.warn(
                        "bug", "%s: %s", self._lane.name, describe(error)
                    )
                    await anyio.sleep(_URGENT_DELAY)

    async def _send(self, hand: _Hand) -> None:
        """Make calls until nothing is due or one fails.

        A deadline scope costs more than the rest of an event's delivery, so calls share one. Its
        deadline is moved only now and then, which lets a call overrun `timeout` by 5%.
        """
        lane, parts, send = self._lane, hand.parts, self._lane.sink.send
        timeout, threads = lane.settings.timeout, lane.sink.threads
        slack = min(timeout / 20, 1.0)
        renew_at, turn, last_turn = -inf, self._turn, -1
        with anyio.CancelScope() as scope:
            while lane.sink_ready and not self._halted:
                # One event in each turn is always allowed: hundreds of workers that come back from
                # a slow provider together must not queue for the loop.
                if turn.is_over() and (last_turn == turn.number or lane.full_batch > 1):
                    await checkpoint()
                    continue
                last_turn = turn.number
                if threads.is_full:  # A call that cannot begin must not use up its timeout.
                    await anyio.sleep(_URGENT_DELAY / 10)
                    continue
                if not parts:
                    if not (entries := lane.take()):
                        return
                    parts.append(entries)
                    hand.recovery = None
                now = self._clock()
                if now >= renew_at:
                    if scope.cancel_called:
                        return
                    renew_at = now + slack
                    scope.deadline = renew_at + timeout
                hand.calling = True
                self._occupied += 1
                try:
                    await send(parts[-1])
                finally:
                    self._occupied -= 1
                hand.calling = False
                if parts:  # Not taken back meanwhile.
                    lane.deliver(entries := parts.pop())
                    while len(entries) > _FREE_AT_ONCE:
                        await checkpoint()
                        del entries[-_FREE_AT_ONCE:]
        if hand.calling:
            raise TimeoutError(f"no answer within {timeout:g} s")

    async def _recover(self, hand: _Hand, error: BaseException) -> None:
        lane = self._lane
        hand.calling = False
        now = self._clock()
        hand.recovery = hand.recovery or Recovery(lane, now)
        least, delay = hand.recovery.handle(hand.parts, error, now)
        if not delay:
            return
        self._occupied += 1
        try:
            await anyio.sleep(shortest := max(least, min(delay, _URGENT_DELAY)))
            if delay > shortest:
                await lane.changed.wait_until(lambda: lane.ledger.watches, delay - shortest)
        finally:
            self._occupied -= 1

    async def _park(self, hand: _Hand) -> None:
        while hand.parts:
            self._lane.give_back(hand.parts.pop())
        hand.recovery = None
        self._awake -= 1
        self._parked.append(roused := anyio.Event())
        if self._lane.queue or self._lane.wake_at != 1:
            self._lane.changed.notify()
        try:
            await roused.wait()
        finally:
            if not roused.is_set():
                self._parked.remove(roused)
                self._awake += 1
