"""How many calls a lane may have in flight: a fixed number, or one that follows its sink.

Under `max_concurrency="auto"` the limit is judged in *rounds*, each of as many answers as the limit
allows calls. If events had to wait during a round, the limit doubles. The next rounds show whether
that made the sink faster: twice the calls, each taking twice as long, are no gain. If it did not,
or if calls slow down or fail, that is a *setback*. The limit comes back, and that number of calls
*rests* before it is tried again, for longer each time.
"""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Literal

from msgspec import Struct

from aioopenfeature._concurrency.durations import FIRST_REST, LONGEST_REST
from aioopenfeature._delivery.outcomes.sink_health import LONG_AGO

_LEAST_UNDER_AUTO = 64
_MOST_UNDER_AUTO = 1024
#: A higher limit is kept if it gains this share of what it would if its calls took no longer.
_LEAST_SHARE_OF_GAIN = 1 / 3
#: The limit doubles only while the average call takes less than this share of its timeout. Calls
#: that queue for a pool of connections then take twice as long, and still have time to spare.
_MOST_SHARE_OF_TIMEOUT = 1 / 5
#: A call is slow if it takes this many times as long as calls did before the last doubling.
_SLOW_FACTOR = 3
#: This many slow calls in a row show that the sink has slowed. Any sink has a few now and then.
_SLOW_CALLS_IN_A_ROW = 8
#: Bad events may spoil this share of a round's calls. More than that may be a sign of overload.
_MOST_SHARE_REFUSED = 1 / 16


class CallRange(Struct, frozen=True):
    """The least and the most that a lane's limit can be. For a fixed limit they are equal."""

    least: int
    most: int
    #: What the application can do when all those calls are too few.
    advice: str


def call_range(
    setting: int | Literal["auto"],
    method: Callable[..., object],
    cap: int | None = None,
    threads: int | None = None,
) -> CallRange:
    """Work out what `max_concurrency` means for a sink's method.

    An exporter may have a `cap` of its own, and a provider a fixed number of `threads`.
    """
    if not iscoroutinefunction(method):
        # Each call takes a thread, and a thousand of those would starve the application's own.
        least = most = _LEAST_UNDER_AUTO if setting == "auto" else setting
        advice = "Raise Delivery(max_concurrency=...), which is a plain def's number of threads."
    elif setting == "auto":
        least, most = _LEAST_UNDER_AUTO, _MOST_UNDER_AUTO
        advice = 'That is as many as max_concurrency="auto" finds useful: make each call quicker.'
    else:
        least = most = setting
        advice = 'Pass Delivery(max_concurrency="auto"), or a higher number.'
    if cap is not None and cap <= most:
        least, most = min(least, cap), cap
        advice = f"This exporter caps max_concurrency at {cap}, but a higher batch_size may help."
    if threads is not None and threads <= most:
        least, most = min(least, threads), threads
        advice = f"This provider has {threads} threads, so a higher max_concurrency cannot help."
    return CallRange(least, most, advice)


class _Round(Struct):
    """The answers to the calls that began under one limit."""

    limit: int
    #: The first round under a limit flatters the sink. Its quickest calls are the first to end,
    #: and a queue for its connections has yet to fill. So this round cannot earn a doubling.
    is_first: bool = True
    answers: int = 0
    total_seconds: float = 0.0
    refusals: int = 0
    #: Whether events have had to wait because every call was busy.
    was_too_few: bool = False

    @property
    def average_seconds(self) -> float:
        return self.total_seconds / self.answers

    def is_faster_than(self, lower: "_Round") -> bool:
        """Say whether the sink answers enough more calls a second than under a lower limit."""
        best_gain = self.limit / lower.limit - 1
        least_speed_up = 1 + best_gain * _LEAST_SHARE_OF_GAIN
        # Calls a second are the limit over the average. Nothing is divided, as that may be zero.
        ours = self.limit * lower.average_seconds
        theirs = lower.limit * self.average_seconds
        return ours >= theirs * least_speed_up


class _Rest(Struct, frozen=True):
    """The time for which a number of calls is not tried, after a setback under it."""

    seconds: float
    until: float


class CallLimit:
    """Times are on the scale of `time.monotonic`. The lane's lock guards every change."""

    def __init__(self, allowed: CallRange, timeout: float) -> None:
        #: The limit now.
        self.calls = allowed.least
        #: A fixed limit need not be told of calls.
        self.can_change = allowed.least < allowed.most
        self._allowed = allowed
        self._timeout = timeout
        self._round = _Round(self.calls)
        #: The round that led to each doubling that still stands, with the latest last.
        self._lower_rounds: list[_Round] = []
        self._answered_at = LONG_AGO
        self._slow_calls = 0
        #: Whether the last round's calls left enough of their timeout for a doubling.
        self._has_time_to_spare = True
        #: By limit. Each has its own, so that a mishap under one is not paid for by the long rest
        #: of a higher one.
        self._rests: dict[int, _Rest] = {}

    @property
    def is_free_to_grow(self) -> bool:
        """Whether nothing has yet shown that more calls would not help."""
        return self.calls < self._allowed.most and self._has_time_to_spare and not self._rests

    def forget_if_silent(self, now: float) -> None:
        """Before a call begins: start from the least again if no answer has come for a while.

        The sink hangs, and more calls would only be lost with the others. Or it has been idle, and
        what was learnt about it may no longer hold.
        """
        if self._is_slow(now - self._answered_at):
            self._come_back_to(self._allowed.least)

    def note_answer(self, began_under: int, seconds: float, now: float, is_too_few: bool) -> None:
        """Note that a call was accepted.

        Args:
            began_under: The limit when it began.
            seconds: How long it took.
            now: When it ended.
            is_too_few: Whether events are waiting because every call is busy.
        """
        self._answered_at = now
        self._slow_calls = self._slow_calls + 1 if self._is_slow(seconds) else 0
        if self._slow_calls >= _SLOW_CALLS_IN_A_ROW:
            self._note_setback(self.calls, now)
            self._come_back_to(self._allowed.least)
        elif began_under == self.calls:
            self._round.answers += 1
            self._round.total_seconds += seconds
            self._round.was_too_few |= is_too_few
            if self._round.answers >= self.calls:
                self._end_round(now)

    def note_failure(self, began_under: int, now: float) -> None:
        """Undo a doubling for each failed call, so that an outage undoes them all."""
        self._note_setback(began_under, now)
        self._step_back()

    def note_refusal(self, began_under: int, now: float) -> None:
        """Note that the sink found fault with a call's events, which fewer calls would not mend."""
        self._round.refusals += 1
        if self._round.refusals > self.calls * _MOST_SHARE_REFUSED:
            self.note_failure(began_under, now)

    def _is_slow(self, seconds: float) -> bool:
        if not self._lower_rounds:
            return False
        return seconds > _SLOW_FACTOR * self._lower_rounds[-1].average_seconds

    def _end_round(self, now: float) -> None:
        ended = self._round
        if self._lower_rounds and not ended.is_faster_than(self._lower_rounds[-1]):
            self._note_setback(self.calls, now)
            self._step_back()
            return
        self._round = _Round(self.calls, is_first=False)
        self._has_time_to_spare = ended.average_seconds < self._timeout * _MOST_SHARE_OF_TIMEOUT
        if ended.is_first or not ended.was_too_few:
            return
        self._rests.pop(self.calls, None)  # The sink copes with this many.
        doubled = min(2 * self.calls, self._allowed.most)
        if doubled > self.calls and self._has_time_to_spare and not self._is_resting(doubled, now):
            self._lower_rounds.append(ended)
            self.calls = doubled
            self._round = _Round(doubled)

    def _is_resting(self, limit: int, now: float) -> bool:
        return limit in self._rests and now < self._rests[limit].until

    def _note_setback(self, limit: int, now: float) -> None:
        if self._is_resting(limit, now):  # It is more of the same trouble.
            return
        last = self._rests.get(limit)
        seconds = 0.0  # One setback may be a mishap.
        if last is not None:
            seconds = min(max(2 * last.seconds, FIRST_REST), LONGEST_REST)
        self._rests[limit] = _Rest(seconds, now + seconds)

    def _step_back(self) -> None:
        if self._lower_rounds:
            self._come_back_to(self._lower_rounds[-1].limit)
        else:
            self._round = _Round(self.calls)  # A round with a failure in it earns no doubling.

    def _come_back_to(self, limit: int) -> None:
        self.calls = limit
        self._round = _Round(limit)
        self._lower_rounds = [lower for lower in self._lower_rounds if lower.limit < limit]
        self._slow_calls = 0
