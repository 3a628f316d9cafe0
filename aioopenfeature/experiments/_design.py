"""The experiment's design, as the exposures tell it: the flag's steps, and the latest of them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate

import attrs

from aioopenfeature.experiments._exposures import (
    FALLTHROUGH,
    SILENT,
    Assignment,
    Basis,
    Exposures,
    Period,
    Split,
    compares,
    split_finder,
)
from aioopenfeature.experiments._options import DAY
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._stretches import (
    Stretch,
    between_edits,
    between_pauses,
    between_variants,
    in_place_of,
    usual_values,
)
from aioopenfeature.experiments._words import listing

#: After this long with no exposure, a flag is taken to be in a new use.
LONG_GAP = 14 * DAY
_MOST_STEPS = 100
#: Below this share of a step's exposures, those of one beside it are stragglers.
_STRAGGLERS = 0.01


@attrs.frozen(kw_only=True, eq=False)
class Step:
    """A stretch of time in which one split's weights and the variants' values stood."""

    number: int
    split: Split
    #: Every way in which the flag's exposures spell that split, at any time.
    assignments: frozenset[Assignment]
    #: Its exposures during enrolment.
    stretch: Stretch
    #: The weights that its exposures state.
    weights: dict[str, float] | None
    #: The weights that it should have: the plan's, or else those.
    intended: dict[str, float] | None
    #: The variants that somebody got.
    variants: frozenset[str]
    #: Each variant's value, if any of the flag's values has changed.
    values: Mapping[str, str]
    #: When its users began to be served under other rules. Their events count up to then.
    end: int | None = None
    #: Whether its share moves, with no weights to say how. It is then compared in slices of time.
    is_progressive: bool = False

    @property
    def first(self) -> int:
        return self.stretch.first

    @property
    def last(self) -> int:
        return self.stretch.last

    @property
    def exposures(self) -> Sequence[Exposures]:
        return self.stretch.groups

    @property
    def basis(self) -> Basis:
        return self.split.basis

    @property
    def by_unit(self) -> bool:
        return self.split.by_unit

    @property
    def may_be_progressive(self) -> bool:
        """Whether chance placed its users, and neither they nor the plan say by what weights."""
        reasons = {group.assignment.reason for group in self.exposures} - SILENT
        return self.intended is None and (self.basis is Basis.STATED or reasons == {FALLTHROUGH})

    def arms(self, control: str) -> list[str]:
        """The control, and then the other variants that were served or should have been."""
        return [control, *sorted({*self.variants, *(self.intended or ())} - {control})]

    def compares(self, control: str) -> bool:
        """Whether it has the control and another arm."""
        return compares(self.weights or self.variants, control)

    def edited_since(self, earlier: "Step") -> list[str]:
        """The variants whose values differ from those in an earlier step."""
        shared = self.values.keys() & earlier.values.keys()
        return sorted(v for v in shared if self.values[v] != earlier.values[v])

    def runs_beside(self, other: "Step") -> bool:
        """Whether the two ran at the same time, as those of different rules do."""
        fewer, more = sorted([self.stretch.count, other.stretch.count])
        return fewer > _STRAGGLERS * more and self.stretch.runs_beside(other.stretch)

    def longest_gap(self) -> tuple[int, int] | None:
        """The start and end of the longest pause that has a real share of exposures each side."""
        groups, total = self.exposures, self.stretch.count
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
    #: In the order in which they began, and numbered from 1.
    steps: Sequence[Step]
    #: The number of the step that `Report.results` is about: the plan's, or else the latest.
    chosen_number: int
    #: The control, and then the other arms of all steps.
    variants: Sequence[str]
    #: The flag's exposures before `until`, in any step or none.
    exposures: Sequence[Exposures]
    #: The assignments in which chance had no part.
    by_rule: frozenset[Assignment]

    @property
    def chosen(self) -> Step:
        return self.steps[self.chosen_number - 1]

    @property
    def has_other_exposures(self) -> bool:
        return len(self.steps) > 1 or len(self.exposures) > len(self.chosen.exposures)

    @property
    def has_units(self) -> bool:
        return any(step.by_unit for step in self.steps)

    @property
    def repeats(self) -> set[Assignment]:
        """The assignments, such as a cache's, that only repeat what a split had answered."""
        return {assignment for assignment in self.by_rule if assignment.reason in SILENT}

    @property
    def versions(self) -> list[str]:
        """The flag's versions in the chosen step, in the order in which they began."""
        groups = sorted(self.chosen.exposures, key=lambda group: (group.first, group.version or ""))
        return list(dict.fromkeys(group.version for group in groups if group.version))

    def deciding(self, plan: Plan) -> list[Step]:
        """The steps that the decision goes by."""
        if plan.split is not None:
            return [self.chosen]
        return [step for step in self.steps if step is self.chosen or self.rivals(step, plan)]

    def correction(self, plan: Plan) -> int:
        """What the decision multiplies each p-value by, since any one could be small by luck."""
        return len(self.deciding(plan)) * plan.family

    def rivals(self, step: Step, plan: Plan) -> bool:
        """Whether a step is a comparison that is as well founded as the chosen one."""
        return step.basis is self.chosen.basis and step.compares(plan.control) and _is_wanted(step)


def read_design(
    exposures: Sequence[Exposures], disabled: Sequence[Exposures], plan: Plan
) -> Design:
    """Find the steps, and choose one. Raises ValueError if the plan names what is not there."""
    exposures = [group for group in exposures if group.period is not Period.AFTER]
    enrolled = _enrolled(exposures, plan)
    find_split = split_finder(enrolled, plan.control)
    splits = {a: find_split(a) for a in {group.assignment for group in exposures}}
    spellings = defaultdict(set)
    for assignment, split in splits.items():
        spellings[split].add(assignment)

    stretches = _stretches(enrolled, disabled, splits)
    if len(stretches) > _MOST_STEPS:
        raise ValueError(
            f"{plan.flag!r} has had {len(stretches):,} steps; the limit is {_MOST_STEPS}, so "
            "choose a period with since and until"
        )
    steps = []
    for number, (split, stretch) in enumerate(stretches, 1):
        weights = stretch.groups[0].assignment.stated_weights()
        assignments = spellings[split]
        if split.basis is Basis.ONE_VARIANT:
            weights = {stretch.groups[0].variant: 100}
            assignments = {group.assignment for group in stretch.groups}
        step = Step(
            number=number,
            split=split,
            assignments=frozenset(assignments),
            stretch=stretch,
            weights=weights,
            intended=weights,
            variants=frozenset(group.variant for group in stretch.groups),
            values=usual_values(stretch),
        )
        steps.append(step)
    chosen = _choose(steps, plan)
    if plan.weights is not None:
        if missing := chosen.variants - set(plan.weights):
            raise ValueError(
                f"weights leave out {listing(missing)}; variants in the data: "
                f"{listing(chosen.variants)}"
            )
        steps = [
            attrs.evolve(step, intended=plan.weights) if step.split == chosen.split else step
            for step in steps
        ]
    others = {variant for step in steps for variant in step.arms(plan.control)} - {plan.control}
    variants = [plan.control, *sorted(others)]
    return Design(steps, chosen.number, variants, exposures, frozenset(spellings[None]))


def _enrolled(exposures: Sequence[Exposures], plan: Plan) -> list[Exposures]:
    enrolled = [group for group in exposures if group.period is Period.ENROLMENT]
    if not enrolled:
        raise ValueError(f"nobody was exposed to {plan.flag!r} before enrol_until")
    if plan.version is None:
        return enrolled
    versions = {group.version for group in enrolled if group.version}
    if plan.version not in versions:
        raise ValueError(
            f"no exposure has version {plan.version!r}; versions in the data: {listing(versions)}"
        )
    return [group for group in enrolled if group.version == plan.version]


def _stretches(
    enrolled: Sequence[Exposures],
    disabled: Sequence[Exposures],
    splits: Mapping[Assignment, Split | None],
) -> list[tuple[Split, Stretch]]:
    """Each split's stretches of time, in order. Any other kind of exposure may interrupt one."""
    kinds: defaultdict[Hashable, list[Exposures]] = defaultdict(list)
    by_rule = []
    for group in enrolled:
        if split := splits[group.assignment]:
            kinds[split].append(group)
        elif group.assignment.reason not in SILENT:
            kinds[group.assignment.reason, group.variant, group.is_return].append(group)
            by_rule.append(group)
    for group in disabled:
        kinds[group.assignment.reason].append(group)
    wholes = {kind: Stretch.of(groups) for kind, groups in kinds.items()}
    own = {kind: whole for kind, whole in wholes.items() if isinstance(kind, Split)}
    if len(own) > _MOST_STEPS:
        return list(own.items())

    found = []
    has_weights = any(split.shares for split in own)
    for split, whole in own.items():
        parts = between_pauses(whole, [other for other in wholes.values() if other is not whole])
        if has_weights and split.basis is Basis.STATED and not split.shares:
            # GO Feature Flag's format calls 0% and 100% a split too, and gives them no weights.
            parts = [turn for part in parts for turn in between_variants(part)]
        found += [(split, stretch) for part in parts for stretch in between_edits(part)]
    if has_weights:
        instead = in_place_of([stretch for _, stretch in found], by_rule)
        found += [(Split(Basis.ONE_VARIANT), stretch) for stretch in instead]
    return sorted(found, key=lambda pair: (pair[1].first, pair[1].groups[0].assignment))


def _is_wanted(step: Step) -> bool:
    return any(group.is_wanted for group in step.exposures)


def _choose(steps: Sequence[Step], plan: Plan) -> Step:
    if plan.split is not None:
        if plan.split > len(steps):
            raise ValueError(f"there is no split {plan.split}; the last is {len(steps)}")
        steps = [steps[plan.split - 1]]
    with_control = [s for s in steps if plan.control in {*s.variants, *(s.weights or ())}]
    if not with_control:
        variants = listing({variant for step in steps for variant in step.variants})
        which = "any split" if plan.split is None else f"split {plan.split}"
        raise ValueError(
            f"nobody got the control {plan.control!r} from {which}; its variants: {variants}"
        )
    return max(
        with_control,
        key=lambda step: (
            _is_wanted(step),
            step.compares(plan.control),
            step.basis is Basis.STATED,
            step.number,
        ),
    )
