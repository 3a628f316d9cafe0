"""The experiment's design, as the exposures tell it: the flag's splits, and the one to analyse."""

import enum
import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import attrs

from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._words import listing

#: After this long with no exposure, a flag is taken to be in a new use.
LONG_GAP = 14 * DAY
_MOST_SPLITS = 100
#: Reasons that do not say how a variant was chosen, and those that rule out chance.
_SILENT = frozenset({"", "CACHED", "STALE", "UNKNOWN"})
_FIXED = frozenset({"STATIC", "DEFAULT"})


class Period(enum.IntEnum):
    BEFORE = enum.auto()
    ENROLMENT = enum.auto()
    #: From `enrol_until` to `until`.
    FOLLOW_UP = enum.auto()
    AFTER = enum.auto()


class Basis(enum.Enum):
    """Why a group of exposures is taken for a split."""

    #: They have weights, or a reason such as SPLIT.
    STATED = enum.auto()
    #: They say nothing of how they were assigned.
    UNKNOWN = enum.auto()
    #: They give reasons, and none of the flag's exposures speaks of a split.
    ASSUMED = enum.auto()


class Assignment(NamedTuple):
    """What an exposure says, as the engine's text. What it leaves out is empty."""

    weights: str
    reason: str
    #: "unit" if there is one.
    unit: str


@attrs.frozen
class Exposures:
    """The exposures of one week that are alike."""

    variant: str
    version: str | None
    assignment: Assignment
    period: Period
    count: int
    first: int
    last: int


@attrs.frozen
class Allocation:
    """One of the flag's splits, with its exposures during enrolment."""

    number: int
    basis: Basis
    weights: dict[str, float] | None
    by_unit: bool
    #: Every way in which the flag's exposures spell it, at any time.
    assignments: frozenset[Assignment]
    exposures: Sequence[Exposures]

    @property
    def first(self) -> int:
        return min(group.first for group in self.exposures)

    @property
    def last(self) -> int:
        return max(group.last for group in self.exposures)

    @property
    def variants(self) -> set[str]:
        return {group.variant for group in self.exposures}

    def compares(self, control: str) -> bool:
        """Whether it has the control and another arm."""
        return _compares(self.weights or self.variants, control)

    def longest_gap(self) -> tuple[int, int] | None:
        """The start and end of the longest pause that has a real share of exposures each side."""
        groups = sorted(self.exposures, key=lambda group: group.first)
        total = sum(group.count for group in groups)
        ends = accumulate((group.last for group in groups), max)
        counts = accumulate(group.count for group in groups)
        gaps = [
            (end, following.first)
            for end, count, following in zip(ends, counts, groups[1:], strict=False)
            if min(count, total - count) >= max(50, 0.02 * total)
        ]
        return max(gaps, key=lambda gap: gap[1] - gap[0], default=None)


@attrs.frozen
class Design:
    splits: Sequence[Allocation]
    chosen: Allocation
    #: The control, and then the other arms of the chosen split.
    variants: Sequence[str]
    #: The intended weights, if anything says what they are.
    weights: dict[str, float] | None
    #: The flag's exposures before `until`, in any split or none.
    exposures: Sequence[Exposures]
    #: The assignments in which chance had no part.
    by_rule: frozenset[Assignment]

    @property
    def has_other_exposures(self) -> bool:
        return len(self.exposures) > len(self.chosen.exposures)

    @property
    def versions(self) -> list[str]:
        """The flag's versions in the chosen split, in the order in which they began."""
        groups = sorted(self.chosen.exposures, key=lambda group: (group.first, group.version or ""))
        return list(dict.fromkeys(group.version for group in groups if group.version))


def read_design(exposures: Sequence[Exposures], plan: Plan) -> Design:
    """Find the splits, and choose one. Raises ValueError if the plan names what is not there."""
    exposures = [group for group in exposures if group.period is not Period.AFTER]
    enrolled = [group for group in exposures if group.period is Period.ENROLMENT]
    if not enrolled:
        raise ValueError(f"nobody was exposed to {plan.flag!r} before enrol_until")
    if plan.version is not None:
        versions = {group.version for group in enrolled if group.version}
        if plan.version not in versions:
            raise ValueError(
                f"no exposure has version {plan.version!r}; versions in the data: "
                f"{listing(versions)}"
            )
        enrolled = [group for group in enrolled if group.version == plan.version]

    identify = _identifier(enrolled, plan.control)
    spellings = defaultdict(set)
    for assignment in {group.assignment for group in exposures}:
        spellings[identify(assignment)].add(assignment)
    members = defaultdict(list)
    for group in sorted(enrolled, key=lambda group: (group.first, group.assignment)):
        if (identity := identify(group.assignment)) is not None:
            members[identity].append(group)
    if len(members) > _MOST_SPLITS:
        raise ValueError(
            f"{plan.flag!r} has had {len(members):,} splits; the limit is {_MOST_SPLITS}, so "
            "choose a period with since and until"
        )
    splits = [
        Allocation(
            number,
            identity.basis,
            _weights(groups[0].assignment),
            identity.by_unit,
            frozenset(spellings[identity]),
            groups,
        )
        for number, (identity, groups) in enumerate(members.items(), 1)
    ]
    chosen = _choose(splits, plan)
    if plan.weights is not None and (missing := chosen.variants - set(plan.weights)):
        raise ValueError(
            f"weights leave out {listing(missing)}; variants in the data: "
            f"{listing(chosen.variants)}"
        )
    weights = plan.weights or chosen.weights
    variants = [plan.control, *sorted({*chosen.variants, *(weights or ())} - {plan.control})]
    return Design(splits, chosen, variants, weights, exposures, frozenset(spellings[None]))


class _Identity(NamedTuple):
    basis: Basis
    shares: Hashable = None
    by_unit: bool = False


def _identifier(
    enrolled: Sequence[Exposures], control: str
) -> Callable[[Assignment], _Identity | None]:
    """Give the function that says which split an assignment belongs to, or None for a rule."""
    unknown, assumed = _Identity(Basis.UNKNOWN), _Identity(Basis.ASSUMED)
    if any(_is_split(group.assignment) for group in enrolled):
        # A cached answer beside real splits repeats one of them, and is no split of its own.
        return lambda a: _stated(a) if _is_split(a) else None if a.reason else unknown
    fixed = [group for group in enrolled if group.assignment.reason in _FIXED]
    rest = [group for group in enrolled if group.assignment.reason not in _FIXED]
    is_silent = all(group.assignment.reason in _SILENT for group in rest)
    if is_silent and not fixed:
        return lambda a: unknown if a.reason in _SILENT else None
    # Arms that were given in turn, with no split, are likely how the silent ones came about too.
    in_turn = is_silent and _compares((group.variant for group in fixed), control)
    if in_turn or not _compares((group.variant for group in rest), control):
        return lambda a: assumed
    # Some providers, flagd among them, give TARGETING_MATCH for a split too.
    return lambda a: None if a.reason in _FIXED else unknown if is_silent else assumed


def _is_split(assignment: Assignment) -> bool:
    return _weights(assignment) is not None or "SPLIT" in assignment.reason.upper()


def _stated(assignment: Assignment) -> _Identity:
    """Weights in another scale or order are the same split."""
    weights = _weights(assignment) or {}
    total = sum(weights.values())
    shares = frozenset((variant, round(weight / total, 9)) for variant, weight in weights.items())
    return _Identity(Basis.STATED, shares, bool(assignment.unit))


def _weights(assignment: Assignment) -> dict[str, float] | None:
    try:
        weights = {
            variant: weight
            for variant, weight in sorted(json.loads(assignment.weights or "{}").items())
            if weight is not None and 0 < weight < math.inf
        }
    except (ValueError, TypeError, AttributeError):
        raise ValueError(
            f"an exposure's weights must map variants to numbers, not {assignment.weights[:80]!r}"
        ) from None
    return weights or None


def _compares(variants: Iterable[str], control: str) -> bool:
    return {control} < set(variants)


def _choose(splits: Sequence[Allocation], plan: Plan) -> Allocation:
    if plan.split is not None:
        if plan.split > len(splits):
            raise ValueError(f"there is no split {plan.split}; the last is {len(splits)}")
        splits = [splits[plan.split - 1]]
    with_control = [s for s in splits if plan.control in {*s.variants, *(s.weights or ())}]
    if not with_control:
        variants = listing({variant for split in splits for variant in split.variants})
        which = "any split" if plan.split is None else f"split {plan.split}"
        raise ValueError(
            f"nobody got the control {plan.control!r} from {which}; its variants: {variants}"
        )
    return max(
        with_control,
        key=lambda split: (
            split.compares(plan.control),
            split.basis is Basis.STATED,
            split.number,
        ),
    )
