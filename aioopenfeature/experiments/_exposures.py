"""A flag's exposures, counted in groups that are alike, and what each says about its assignment."""

import enum
import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import attrs

#: Reasons that do not say how a variant was chosen.
SILENT = frozenset({"", "CACHED", "STALE", "UNKNOWN"})
#: Reasons that rule out chance.
_FIXED = frozenset({"STATIC", "DEFAULT"})
#: The reason of a flag that is switched off. Its evaluations have no variant.
DISABLED = "DISABLED"
#: LaunchDarkly's reason for the users whom no rule matched. It gives two variants at the same time
#: only if a percentage rollout divides those users.
FALLTHROUGH = "FALLTHROUGH"


class Period(enum.IntEnum):
    BEFORE = enum.auto()
    ENROLMENT = enum.auto()
    #: From `enrol_until` to `until`.
    FOLLOW_UP = enum.auto()
    AFTER = enum.auto()


class Assignment(NamedTuple):
    """What an exposure says, as the engine's text. What it leaves out is empty."""

    weights: str
    reason: str
    #: "unit" if there is one.
    unit: str

    def stated_weights(self) -> dict[str, float] | None:
        try:
            weights = {
                variant: weight
                for variant, weight in sorted(json.loads(self.weights or "{}").items())
                if weight is not None and 0 < weight < math.inf
            }
        except (ValueError, TypeError, AttributeError):
            raise ValueError(
                f"an exposure's weights must map variants to numbers, not {self.weights[:80]!r}"
            ) from None
        return weights or None

    def states_a_split(self) -> bool:
        return self.stated_weights() is not None or "SPLIT" in self.reason.upper()


@attrs.frozen
class Exposures:
    """Exposures that are alike, from one slot of time."""

    #: Empty for the evaluations of a disabled flag.
    variant: str
    version: str | None
    assignment: Assignment
    period: Period
    count: int
    first: int
    last: int
    #: The variant's value, in one spelling for all formats. It is read only if a value varies.
    value: str | None = None
    #: False if the plan's `where` is known to leave all of these out.
    is_wanted: bool = True
    #: Whether a split had placed their users before. Read only if some exposures are by rule.
    is_return: bool = False


class Basis(enum.Enum):
    """Why a group of exposures is taken for a split."""

    #: They have weights, or a reason such as SPLIT.
    STATED = enum.auto()
    #: They say nothing of how they were assigned.
    UNKNOWN = enum.auto()
    #: They give reasons, and none of the flag's exposures speaks of a split.
    ASSUMED = enum.auto()
    #: They are no split, but what everybody got in one's place, as at 0% or at 100%.
    ONE_VARIANT = enum.auto()


class Split(NamedTuple):
    """One way of dividing users by chance. Weights in another scale or order are the same split."""

    basis: Basis
    shares: Hashable = None
    by_unit: bool = False


def compares(variants: Iterable[str], control: str) -> bool:
    """Whether these are the control and at least one other arm."""
    return {control} < set(variants)


def split_finder(
    enrolled: Sequence[Exposures], control: str
) -> Callable[[Assignment], Split | None]:
    """Give the function that says which split an assignment belongs to, or None for a rule."""
    unknown, assumed = Split(Basis.UNKNOWN), Split(Basis.ASSUMED)
    if any(a.states_a_split() for a in {group.assignment for group in enrolled}):
        return _split_beside_stated_ones

    variants: defaultdict[str, set[str]] = defaultdict(set)
    for group in enrolled:
        variants[group.assignment.reason].add(group.variant)
    fixed = {v for reason in variants.keys() & _FIXED for v in variants[reason]}
    rest = {v for reason in variants.keys() - _FIXED for v in variants[reason]}
    telling = variants.keys() - _FIXED - SILENT
    if not telling and not fixed:
        return lambda a: unknown if a.reason in SILENT else None
    # Arms that were given in turn, with no split, are likely how the silent ones came about too.
    in_turn = not telling and compares(fixed, control)
    if in_turn or not compares(rest, control):
        return lambda a: assumed

    # Some providers, flagd among them, give TARGETING_MATCH for a split too. Others give a rule
    # another reason than a split, and then only the split's reason comes with several variants.
    dividing = {reason for reason in telling if compares(variants[reason], control)}
    if FALLTHROUGH in dividing:
        dividing = {FALLTHROUGH}
    if dividing and dividing != telling:
        return lambda a: assumed if a.reason in dividing else None
    return lambda a: None if a.reason in _FIXED else assumed if telling else unknown


def _split_beside_stated_ones(assignment: Assignment) -> Split | None:
    if not assignment.states_a_split():
        # A cached answer repeats one of the real splits, and is no split of its own.
        return None if assignment.reason else Split(Basis.UNKNOWN)
    weights = assignment.stated_weights() or {}
    total = sum(weights.values())
    shares = frozenset((variant, round(weight / total, 9)) for variant, weight in weights.items())
    return Split(Basis.STATED, shares, bool(assignment.unit))
