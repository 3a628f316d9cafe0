"""Cutting a split's exposures into steps: where the flag did something else, and at edits.

Exposures never say that a flag changed. Two kinds of exposure that are mixed in time come from two
rules, or from a deploy under way. When one kind takes the other's place, the flag has changed.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import attrs

from aioopenfeature.experiments._exposures import DISABLED, Exposures
from aioopenfeature.experiments._options import UNITS

#: Fewer exposures than this are stragglers, such as those of a server that was slow to hear.
_FEWEST = 10
#: How rarely two kinds of exposure that are mixed at random may look like a pause.
_FALSE_PAUSE = 1e-4
#: The share of a rival's exposures that must lie in pauses. With less, it runs beside the split.
_DISPLACING = 0.8
#: A rule's answers to new users replace a split only if they bring this share of its traffic.
_TAKEOVER = 0.25
#: A deploy may mix two stretches for this share of their time, or for this long.
_DEPLOY_SHARE = 0.2
_DEPLOY_TIME = UNITS["h"]


@attrs.frozen
class Stretch:
    """Groups of exposures, in the order in which they began."""

    groups: Sequence[Exposures]
    first: int
    last: int
    count: int

    @classmethod
    def of(cls, groups: Iterable[Exposures]) -> "Stretch":
        ordered = sorted(groups, key=lambda group: (group.first, group.assignment, group.variant))
        last = max(group.last for group in ordered)
        return cls(ordered, ordered[0].first, last, sum(group.count for group in ordered))

    def runs_beside(self, other: "Stretch") -> bool:
        """Whether the two overlap by more than a deploy explains."""
        shared = min(self.last, other.last) - max(self.first, other.first)
        shorter = min(self.last - self.first, other.last - other.first)
        whole = max(self.last, other.last) - min(self.first, other.first)
        return shared > _DEPLOY_SHARE * shorter and shared > min(
            _DEPLOY_TIME, _DEPLOY_SHARE * whole
        )

    def cut_at(self, times: Iterable[int]) -> list["Stretch"]:
        """Begin a new stretch at each of these times. A group that spans one lies on both sides."""
        bounds = pairwise([self.first, *sorted(set(times)), self.last + 1])
        parts = ([*_within(self.groups, start, stop)] for start, stop in bounds)
        return [Stretch.of(part) for part in parts if part]


def _within(groups: Iterable[Exposures], start: int, stop: int) -> Iterator[Exposures]:
    for group in groups:
        if start <= group.first and group.last < stop:
            yield group
        elif group.first < stop and start <= group.last:
            yield attrs.evolve(group, first=max(group.first, start), last=min(group.last, stop - 1))


def between_pauses(own: Stretch, rivals: Sequence[Stretch]) -> list[Stretch]:
    """Cut `own` wherever one of its rivals took its place for a while."""
    gaps = list(_gaps(own))
    resumptions = [end for rival in rivals for end in _pauses(own, gaps, rival)]
    first, *later = own.cut_at(resumptions)
    return [first, *(part for part in later if part.count >= _FEWEST)]


def _gaps(own: Stretch) -> Iterator[tuple[int, int]]:
    """The times of the last exposure before each gap, and of the first one after it."""
    reached = own.first
    for group in own.groups:
        if group.first > reached:
            yield reached, group.first
        reached = max(reached, group.last)


def _pauses(own: Stretch, gaps: Sequence[tuple[int, int]], rival: Stretch) -> list[int]:
    """The ends of the gaps in which the rival took over."""
    meanwhile = [g for g in rival.groups if own.first < g.last and g.first < own.last]
    total = sum(group.count for group in meanwhile)
    if total < _FEWEST:
        return []
    starts = [start for start, _ in gaps]
    inside = defaultdict(list)
    for group in meanwhile:
        # A group may overlap the gap's edges, as it does during a deploy. Its middle places it.
        middle = (group.first + group.last) // 2
        place = bisect_right(starts, middle) - 1
        if place >= 0 and middle < gaps[place][1]:
            inside[gaps[place]].append(group)
    # If the two were mixed at random, so many of the rival's exposures would not come in a row.
    in_a_row = math.log(_FALSE_PAUSE / own.count) / math.log(total / (total + own.count))
    pauses = {}
    for gap, groups in inside.items():
        filling = Stretch.of(groups)
        if filling.count >= max(in_a_row, _FEWEST) and _takes_over(own, gap, filling):
            pauses[gap] = filling.count
    if sum(pauses.values()) < _DISPLACING * total:
        return []
    return [end for _, end in pauses]


def _takes_over(own: Stretch, gap: tuple[int, int], filling: Stretch) -> bool:
    """Whether the exposures in a gap can stand for the split's users, and not for a batch job."""
    sample = filling.groups[0]
    is_flag_wide = sample.assignment.reason in ("", "STATIC", DISABLED)
    if sample.assignment.states_a_split() or is_flag_wide or sample.is_return:
        return True
    length = gap[1] - gap[0]
    usual = own.count * length / (own.last - own.first)
    return filling.last - filling.first > length / 2 and filling.count > _TAKEOVER * usual


def in_place_of(splits: Sequence[Stretch], by_rule: Sequence[Exposures]) -> Iterator[Stretch]:
    """The stretches in which no split ran, and a rule gave its users one variant instead.

    Providers state no weights at 0% or at 100%, so these look like any other rule's answers.
    """
    ordered = sorted(splits, key=lambda stretch: stretch.first)
    beside = Counter[str]()
    for group in by_rule:
        if any(split.first <= group.last and group.first <= split.last for split in ordered):
            beside[group.variant] += group.count
    usual = sum(split.count for split in ordered)

    for n, before in enumerate(ordered, 1):
        start = max(split.last for split in ordered[:n])
        stop = ordered[n].first if n < len(ordered) else math.inf
        between = [group for group in by_rule if start < group.first and group.last < stop]
        taken: list[Stretch] = []
        for stretch in sorted(_by(between, lambda g: g.variant), key=lambda s: -s.count):
            returns = sum(group.count for group in stretch.groups if group.is_return)
            is_new = beside[stretch.groups[0].variant] < (1 - _DISPLACING) * usual
            is_large = stretch.count >= max(_FEWEST, _TAKEOVER * before.count)
            is_minor = any(stretch.runs_beside(larger) for larger in taken)
            if (returns >= _FEWEST or (is_new and is_large)) and not is_minor:
                taken.append(stretch)
        yield from taken


def between_edits(stretch: Stretch) -> list[Stretch]:
    """Cut a stretch wherever a variant's value gave way to another."""
    edits = [
        change
        for arm in _by(stretch.groups, lambda group: group.variant)
        for change in _changes(_by(arm.groups, lambda group: group.value))
    ]
    return stretch.cut_at(_one_time_for_each_edit(edits))


def between_variants(stretch: Stretch) -> list[Stretch]:
    """Cut a stretch wherever one variant gave way to another, as from 0% straight to 100%."""
    changes = _changes(_by(stretch.groups, lambda group: group.variant))
    return stretch.cut_at(new_first for _, new_first in changes)


def _by(groups: Iterable[Exposures], key: Callable[[Exposures], str | None]) -> list[Stretch]:
    """One stretch for each key but None."""
    found = defaultdict(list)
    for group in groups:
        found[key(group)].append(group)
    return [Stretch.of(alike) for name, alike in found.items() if name is not None]


def _changes(kinds: Sequence[Stretch]) -> Iterator[tuple[int, int]]:
    """Wherever one kind gave way to another: the old one's last time, and the new one's first."""
    runs = [
        run
        for kind in kinds
        for run in between_pauses(kind, [other for other in kinds if other is not kind])
        if run.count >= _FEWEST
    ]
    for before, after in pairwise(sorted(runs, key=lambda run: run.first)):
        if not before.runs_beside(after):
            yield before.last, after.first


def _one_time_for_each_edit(edits: Iterable[tuple[int, int]]) -> list[int]:
    """Changes to several variants that overlap in time are one edit."""
    times: list[int] = []
    for old_last, new_first in sorted(edits, key=lambda edit: edit[1]):
        if not times or old_last >= times[-1]:
            times.append(new_first)
    return times


def usual_values(stretch: Stretch) -> dict[str, str]:
    """The value that each variant had most often."""
    counts: Counter[tuple[str, str]] = Counter()
    for group in stretch.groups:
        if group.value is not None:
            counts[group.variant, group.value] += group.count
    return dict(sorted(counts, key=lambda pair: (counts[pair], pair)))
