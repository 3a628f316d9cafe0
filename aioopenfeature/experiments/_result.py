"""What a report holds."""

import enum
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, TypeAlias

import attrs

from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._options import as_text

ALPHA = 0.05
#: Checks of the data use this stricter level, so that a clean experiment is rarely doubted.
CHECK_ALPHA = 0.001
#: The share of users above which something that happened to them matters.
NOTABLE = 0.01
Interval: TypeAlias = tuple[float, float]


@attrs.frozen
class Affected:
    """How many of a variant's units a metric counts anything for."""

    count: int = 0
    units: int = 0
    #: Whether each unit is one user, and not something like an organisation.
    are_users: bool = True
    #: The upper 95% bound on their share. Only a comparison by the exact test has one.
    ceiling: float | None = None
    #: Whether the event is too rare in both arms for the usual test, however large they are.
    is_rare: bool = False
    #: Whether an arm is too small for the usual test, however common the event is.
    is_tiny: bool = False

    @property
    def share(self) -> float:
        return self.count / self.units if self.units else 0.0


@attrs.frozen(kw_only=True)
class Comparison:
    """One variant against the control on one metric. A number that is not known is None."""

    metric: str
    variant: str
    control_mean: float | None
    mean: float | None
    lift: float | None
    lift_ci: Interval | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    difference: float | None = None
    difference_ci: Interval | None = None
    #: The true lift that this much data would show to be clear 80% of the time.
    detectable_lift: float | None = None
    #: With `detect`: the further users, in all arms, and days that it takes to find that lift.
    users_needed: int | None = None
    days_needed: float | None = None
    #: Why there is no p-value.
    _untested: str | None = attrs.field(default=None, repr=False)
    #: The users who did it, in the control and in the variant.
    _active: tuple[int, int] = attrs.field(default=(0, 0), repr=False)
    #: The p-value if a small arm varies as much as the large one, where its own spread is in doubt.
    _cautious_p_value: float | None = attrs.field(default=None, repr=False)
    _affected: Affected = attrs.field(default=Affected(), repr=False)
    #: Of the difference, unless the test is the exact one.
    _standard_error: float | None = attrs.field(default=None, repr=False)

    @property
    def _is_doubtful(self) -> bool:
        """Whether the difference is clear only if a small arm really varies less."""
        p, cautious = self.adjusted_p_value, self._cautious_p_value
        return p is not None and cautious is not None and p < ALPHA <= cautious


@attrs.frozen(kw_only=True)
class SegmentComparison(Comparison):
    """A comparison among the users with one value of an attribute."""

    #: The test of whether the attribute's values all have the same lift.
    interaction_p_value: float | None = None


@attrs.frozen
class Segment:
    """The users with one value of an attribute."""

    users: Mapping[str, int]
    results: tuple[SegmentComparison, ...]


class Segments(dict[str, Segment]):
    """An attribute's segments by their value as text. A number or a boolean finds its own."""

    def __missing__(self, value: object) -> Segment:
        if isinstance(value, int | float):
            return self[as_text(value)]
        raise KeyError(value)


@attrs.frozen(kw_only=True)
class SplitSummary:
    """One step of the flag, with the times of its first and last exposures, and its results."""

    number: int
    weights: Mapping[str, float] | None
    first: datetime
    last: datetime
    users: Mapping[str, int]
    #: Whether the report's own `users` and `results` are this step's.
    analysed: bool
    results: tuple[Comparison, ...] = ()
    #: Why its results are not to be trusted, as a phrase. It is empty if they are.
    _fault: str = attrs.field(default="", repr=False)
    #: Those of its results that have no part in the decision.
    _disputed: tuple[Comparison, ...] = attrs.field(default=(), repr=False)
    #: When its users' events stop counting.
    _end: datetime | None = attrs.field(default=None, repr=False)
    #: The number of steps for which its p-values are corrected in the decision.
    _correction: int = attrs.field(default=1, repr=False)
    #: What the weights do not say, such as that a value was edited.
    _remark: str = attrs.field(default="", repr=False)


class Health(enum.IntEnum):
    """What a check found, the gravest first."""

    INVALID = enum.auto()
    WARNING = enum.auto()
    NOTE = enum.auto()
    PASSED = enum.auto()


@attrs.frozen
class Check:
    subject: str
    health: Health
    text: str
    #: For an invalid comparison, what makes it so, as a phrase.
    cause: str = ""


class Outcome(enum.Enum):
    BETTER = "better"
    WORSE = "worse"
    #: A guardrail is clearly higher, and nobody has said whether that is good.
    RISEN = "higher"
    UNCLEAR = "unclear"
    UNTESTED = "too little data"
    WITHHELD = "no verdict"


@attrs.frozen
class Decision:
    """What to do with the flag, going by all its steps.

    Attributes:
        action: `ship`, `stop` (keep the control), `wait`, or `unknown` when there is no verdict.
        winner: The variant to ship, or None.
        harmful: The variants that are clearly worse than the control on some metric.
        text: The decision in words. Lines after the first give its reasons and assumptions.
    """

    action: Literal["ship", "stop", "wait", "unknown"]
    winner: str | None
    harmful: tuple[str, ...]
    text: str


@attrs.frozen
class Point:
    """An arm's users who were exposed up to a time, with their mean and lift on each metric."""

    time: datetime
    users: int
    means: tuple[float | None, ...]
    lifts: tuple[tuple[float, Interval] | None, ...]


@attrs.frozen(kw_only=True)
class Findings:
    """A report's data, which the table and the page are made from."""

    flag: str
    control: str
    users: Mapping[str, int]
    excluded: Mapping[str, int]
    srm_p_value: float | None
    results: tuple[Comparison, ...]
    verdicts: Mapping[str, str]
    warnings: tuple[str, ...]
    _formulas: Mapping[str, Formula] = attrs.field(repr=False, alias="metrics")
    _method: tuple[str, ...] = attrs.field(repr=False)
    _timeline: Mapping[str, tuple[Point, ...]] = attrs.field(repr=False)
    trusted: bool = True
    splits: tuple[SplitSummary, ...] = ()
    segments: Mapping[str, Mapping[str, Segment]] = attrs.Factory(dict)
    decision: Decision = Decision("unknown", None, (), "")
    _checks: tuple[Check, ...] = attrs.field(default=(), repr=False, alias="_checks")
    _dates: str = attrs.field(default="", repr=False, alias="_dates")
    _detect: float | None = attrs.field(default=None, repr=False, alias="_detect")

    @property
    def sample_ratio_mismatch(self) -> bool:
        """Whether the arms' sizes are too far from the intended split to trust the results."""
        return self.srm_p_value is not None and self.srm_p_value < CHECK_ALPHA
