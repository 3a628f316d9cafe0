"""The kinds of metric. Each is one class, which says what to add up, estimate, require and show."""

import abc
import enum
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import attrs

from aioopenfeature.experiments import _words

if TYPE_CHECKING:  # That module needs the extra's libraries, and `Metric` must work without them.
    from aioopenfeature.experiments._sample import Estimate, Pair, Sample

#: When an arm should have had this many conversions, having almost none is a finding.
TELLING_ABSENCE = 20
FEWEST_CONVERSIONS = 5
#: A mean or a percentile is of the users who have a value, and needs this many in each arm.
_FEWEST_WITH_VALUES = 20
#: A percentile needs this many events on each side of it.
_FEWEST_IN_TAIL = 10
_PERCENTILE = re.compile(r"p[0-9]+(\.[0-9]+)?")


class Amount(enum.Enum):
    """What is taken from one user's events."""

    #: 1 if there is any event, and else 0.
    ANY = enum.auto()
    EVENTS = enum.auto()
    #: The number of events that have a value.
    VALUES = enum.auto()
    #: The sum of those values.
    TOTAL = enum.auto()

    @property
    def reads_values(self) -> bool:
        return self in (Amount.VALUES, Amount.TOTAL)


@attrs.frozen
class Measure(abc.ABC):
    """A kind of metric. Unless it says otherwise, it is compared by the mean of users' totals."""

    #: Whether it is a total for each user, so that it can be divided by another.
    is_total: ClassVar[bool] = False
    can_be_capped: ClassVar[bool] = False
    #: Whether the number of users with any event is evidence about it.
    has_exact_test: ClassVar[bool] = True
    #: Whether it follows from sums, which can be weighted, adjusted and added up over time.
    is_additive: ClassVar[bool] = True

    @abc.abstractmethod
    def per_user(self) -> tuple[Amount, ...]:
        """The amount that is added up, and any other by whose total that one is divided."""

    @property
    def is_share(self) -> bool:
        return set(self.per_user()) == {Amount.ANY}

    @property
    def reads_values(self) -> bool:
        return self.per_user()[0].reads_values

    def value(self, arm: "Sample") -> float | None:
        return arm.ratio()

    def estimates(self, pair: "Pair", reach: float) -> "tuple[Estimate | None, Estimate | None]":
        """Estimate both arms, for intervals that are to reach this many standard errors."""
        return pair.means()

    def shortage(self, arms: "Sequence[Sample]") -> str | None:
        """Say what is lacking, besides users and units, for the normal approximation to hold."""
        if min(arm.eligible for arm in arms) < _FEWEST_WITH_VALUES:
            return f"each arm needs {_FEWEST_WITH_VALUES} users with something to divide by"
        who = "with a value" if self.reads_values else "who did it"
        return _too_few(who, [arm.active for arm in arms], arms)

    def show(self, value: float) -> str:
        if not self.is_share:
            return _words.number(value)
        return f"{value * 100:.2g}%" if 0 < value < 0.001 else f"{value:.2%}"


class Share(Measure):
    """The share of users who did it."""

    is_total = True

    def per_user(self) -> tuple[Amount, ...]:
        return (Amount.ANY,)

    def shortage(self, arms: "Sequence[Sample]") -> str | None:
        others = [arm.users - arm.active for arm in arms]
        return super().shortage(arms) or _too_few("who did not do it", others, arms)


class Count(Measure):
    """Events for each user."""

    is_total = can_be_capped = True

    def per_user(self) -> tuple[Amount, ...]:
        return (Amount.EVENTS,)


class Sum(Measure):
    """The total value for each user."""

    is_total = can_be_capped = True

    def per_user(self) -> tuple[Amount, ...]:
        return (Amount.TOTAL,)


class Mean(Measure):
    """The mean value of an event."""

    has_exact_test = False

    def per_user(self) -> tuple[Amount, ...]:
        return Amount.TOTAL, Amount.VALUES

    def shortage(self, arms: "Sequence[Sample]") -> str | None:
        return super().shortage(arms) or _too_few_units(arms)


@attrs.frozen
class Ratio(Measure):
    """One total over another."""

    numerator: Measure
    denominator: Measure

    def per_user(self) -> tuple[Amount, ...]:
        return *self.numerator.per_user(), *self.denominator.per_user()


@attrs.frozen
class Percentile(Measure):
    """The value below which a given share of the events lie."""

    share: float

    has_exact_test = is_additive = False

    def per_user(self) -> tuple[Amount, ...]:
        """The join only counts the values. `_query/percentiles.py` finds their distribution."""
        return (Amount.VALUES,)

    def value(self, arm: "Sample") -> float | None:
        return None if arm.distribution is None else arm.distribution.percentile

    def estimates(self, pair: "Pair", reach: float) -> "tuple[Estimate | None, Estimate | None]":
        return pair.percentiles(reach)

    def shortage(self, arms: "Sequence[Sample]") -> str | None:
        if min(arm.active for arm in arms) < _FEWEST_WITH_VALUES:
            return f"each arm needs {_FEWEST_WITH_VALUES} users with a value"
        fewest = round(_FEWEST_IN_TAIL / min(self.share, 1 - self.share))
        if any(arm.distribution is None or arm.distribution.events < fewest for arm in arms):
            return f"each arm needs {fewest:,} events with a value"
        return _too_few_units(arms)


_NAMED = {"share": Share(), "count": Count(), "sum": Sum(), "mean": Mean()}


def measure_named(name: object) -> Measure | None:
    if not isinstance(name, str):
        return None
    if is_like_a_percentile(name) and 1 <= float(name[1:]) <= 99.9:
        return Percentile(float(name[1:]) / 100)
    return _NAMED.get(name)


def is_like_a_percentile(name: str) -> bool:
    return _PERCENTILE.fullmatch(name) is not None


def _too_few_units(arms: "Sequence[Sample]") -> str | None:
    """Many users with a value may all be in one organisation, whose spread says nothing."""
    if any(arm.units < arm.users and 0 < arm.beyond[0] < _FEWEST_WITH_VALUES for arm in arms):
        return f"each arm needs {_FEWEST_WITH_VALUES} units with a value"
    return None


def _too_few(who: str, counts: Sequence[int], arms: "Sequence[Sample]") -> str | None:
    smaller_share = min(arm.eligible for arm in arms) / sum(arm.eligible for arm in arms)
    if min(counts) < FEWEST_CONVERSIONS and sum(counts) * smaller_share < TELLING_ABSENCE:
        return f"each arm needs {FEWEST_CONVERSIONS} users {who}"
    return None
