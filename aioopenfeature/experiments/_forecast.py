"""How many more users and days an experiment needs, to find a given lift 80% of the time.

The *precision* of a comparison is one over its variance. It must grow by a known factor, and how
fast it grows is read from the step's own past: from where it stood halfway through.
"""

import math
from collections.abc import Mapping

import attrs

from aioopenfeature.experiments import _statistics
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._result import Comparison
from aioopenfeature.experiments._sample import Pair

#: With fewer users than this in the control who did it, its mean is no base to plan from.
_FEWEST_ACTIVE = 5
#: Growth with the time to a power from this up is taken as steady, and to one under the second as
#: having ended.
_STEADY, _STALLED = 0.9, 0.1
#: A wait beyond this is given as no date at all.
_LONGEST = 36_500 * DAY
#: The users that an always-valid test needs depend a little on their own number.
_ROUNDS = 4
#: A larger power of e could overflow, and stands for a wait that nobody would make.
_LARGEST_EXPONENT = 100


@attrs.frozen
class Growth:
    """How something grows, given the factor by which it did in the second half of the time so far.

    Steady or rising growth goes on at that half's rate. Growth that is slowing, as it does when
    most visitors have been before, goes on as a power of the time.
    """

    factor: float

    @property
    def _power(self) -> float:
        return math.log2(self.factor)

    def time_to_grow(self, times: float) -> float | None:
        """The further time that it takes to grow by this factor, in parts of the time so far."""
        if self._power >= _STEADY:
            return (times - 1) / self._rate
        if self._power < _STALLED:
            return None
        return math.expm1(min(math.log(times) / self._power, _LARGEST_EXPONENT))

    def after(self, time: float) -> float:
        """The factor by which it has grown after that further time."""
        if self._power >= _STEADY:
            return 1 + self._rate * time
        return float((1 + time) ** self._power)

    @property
    def _rate(self) -> float:
        return 2 * (1 - 1 / self.factor)


@attrs.frozen
class Past:
    """A comparison halfway through the step."""

    pair: Pair
    #: Whether the users of that time have added to the metric since, or their units have grown.
    has_accrued: bool


@attrs.frozen
class Forecast:
    lift: float
    sequential: bool
    #: For how long users have been coming.
    elapsed: int
    #: By metric and variant. It is empty if the step has no past to go by, or no future.
    past: Mapping[tuple[str, str], Past]

    def with_needs(
        self, row: Comparison, formula: Formula, pair: Pair, users: Mapping[str, int]
    ) -> Comparison:
        """Give a comparison its `users_needed` and `days_needed`. `users` are those of each arm."""
        precision = _precision(formula, pair, self.sequential)
        # Until a percentile has enough events to be tested, its error is no base to plan from.
        if precision is None or (row.p_value is None and not formula.measure.is_additive):
            return row
        times = self._times_as_precise(precision, pair, len(users) - 1)
        if times <= 1:
            # It may be precise enough, and still lack the units or the events that its test needs.
            is_tested = row.p_value is not None
            return attrs.evolve(row, users_needed=0, days_needed=0.0) if is_tested else row
        everybody, past = sum(users.values()), self.past.get((row.metric, row.variant))
        time = None if past is None else self._time_to_grow(times, formula, pair, past)
        if past is None or time is None or time * self.elapsed > _LONGEST:
            return attrs.evolve(row, users_needed=math.ceil(everybody * (times - 1)))
        growth = Growth(max(pair.users / past.pair.users, 1)).after(time)
        return attrs.evolve(
            row,
            users_needed=math.ceil(everybody * (growth - 1)),
            days_needed=time * self.elapsed / DAY,
        )

    def _times_as_precise(self, precision: float, pair: Pair, variants: int) -> float:
        """The factor by which a precision must grow. An always-valid test asks more as it does."""
        times = 1.0
        for _round in range(_ROUNDS):
            users = round(pair.users * max(times, 1))
            errors = _statistics.errors_to_detect(users, self.sequential, variants)
            times = (errors / self.lift) ** 2 / precision
        return max(times, _statistics.FEWEST_USERS / min(pair.control.users, pair.treated.users))

    def _time_to_grow(self, times: float, formula: Formula, pair: Pair, past: Past) -> float | None:
        if not past.pair.users:
            return None
        # Where each user comes once, precision grows as their number does, which has less noise.
        factor = pair.users / past.pair.users
        if past.has_accrued:
            now, then = (_precision(formula, p, self.sequential) for p in (pair, past.pair))
            if now and then:
                factor = now / then
        return Growth(factor).time_to_grow(times)


def _precision(formula: Formula, pair: Pair, sequential: bool) -> float | None:
    """One over the variance of the difference, as a part of the control's mean."""
    base, other = _statistics.estimates(formula, pair, sequential)
    if base is None or other is None or base.mean <= 0 or pair.control.active < _FEWEST_ACTIVE:
        return None
    error = math.hypot(base.error, other.error)
    return (base.mean / error) ** 2 if error else None
