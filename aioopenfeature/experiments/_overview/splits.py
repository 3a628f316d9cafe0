"""Whether a flag has a split that is still running.

Throughout, `latest` is the time of the source's last event of any kind, which stands for now.
"""

from collections.abc import Sequence

from aioopenfeature.experiments._design import Design, Step
from aioopenfeature.experiments._exposures import Basis, Exposures, Period
from aioopenfeature.experiments._options import UNITS
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._stretches import Stretch
from aioopenfeature.experiments._words import joined, moment, option, quoted

#: A split with no exposure for this long, while other events arrive, is no longer in use.
_UNUSED = UNITS["w"]
#: A flag that was disabled only in some places is off in all once this many exposures are overdue.
_FEWEST_MISSING = 10


def latest_arms(found: Survey, latest: int) -> set[str]:
    """The variants of the flag's latest split, or else all that it has served."""
    groups = _exposures(found, latest)
    served = {group.variant for group in groups}
    for group in sorted(groups, key=lambda group: -group.last):
        weights = group.assignment.stated_weights() or {}
        if len(weights) > 1:
            return set(weights) if served.intersection(weights) else served
    return {group.variant for group in groups if group.assignment.states_a_split()} or served


def why_no_split(found: Survey, latest: int) -> str | None:
    """Say why no split can be running, if that is plain without a look at the flag's steps."""
    groups = _exposures(found, latest)
    if _is_disabled(groups, _until(found.disabled, latest)):
        return "It is disabled."
    if not groups:
        return "Every evaluation fell back to the default."
    if latest - max(group.last for group in groups) > _UNUSED:
        return "It has had no exposure for over a week."
    served = {group.variant for group in groups}
    has_shares = any(len(group.assignment.stated_weights() or {}) > 1 for group in groups)
    if len(served) == 1 and not has_shares:
        return f"Everybody gets {quoted(served.pop())}."
    return None


def running_steps(design: Design, latest: int) -> list[Step]:
    """The splits that still divide users. There are several if each has a rule of its own."""
    return [
        step
        for step in _splits(design)
        if latest - step.last <= _UNUSED and not _successor(step, design)
    ]


def why_not_running(design: Design) -> str:
    """Say why a flag has no `running_steps`."""
    if splits := _splits(design):
        last = max(splits, key=lambda step: step.last)
        ended = f"Its split ended at {moment(last.last)}"
        if successor := _successor(last, design):
            return f"{ended}, for {_variants(successor)}."
        return f"{ended}."
    if design.chosen.basis is Basis.STATED:
        return f"Its split gives everybody {_variants(design.chosen)}."
    return (
        "No exposure says that a split chose its variant. If chance does, give the "
        f"{option('weights')} to a report."
    )


def may_hide_a_split(design: Design) -> bool:
    """Whether some provider might describe a split in the way that these exposures do."""
    return _may_be_by_rule(design.chosen) and len(design.chosen.variants) > 1


def _exposures(found: Survey, latest: int) -> list[Exposures]:
    """The flag's exposures. Those dated in the future count only if there are no others."""
    enrolled = [group for group in found.exposures if group.period is Period.ENROLMENT]
    return _until(enrolled, latest) or enrolled


def _until(groups: Sequence[Exposures], latest: int) -> list[Exposures]:
    return [g for g in groups if g.period is Period.ENROLMENT and g.first <= latest]


def _is_disabled(exposures: Sequence[Exposures], disabled: Sequence[Exposures]) -> bool:
    if not disabled or not exposures:
        return bool(disabled)
    on, off = Stretch.of(exposures), Stretch.of(disabled)
    if not on.runs_beside(off):
        return off.last > on.last
    # One service may have the flag disabled while another serves it. Either can be the last.
    overdue = on.count * (off.last - on.last) / (on.last - on.first)
    return overdue >= _FEWEST_MISSING


def _splits(design: Design) -> list[Step]:
    """The steps that have several arms, unless rules may have chosen among them."""
    return [
        step
        for step in design.steps
        if len(step.weights or step.variants) > 1 and not _may_be_by_rule(step)
    ]


def _may_be_by_rule(step: Step) -> bool:
    return step.basis is Basis.ASSUMED and not step.is_progressive


def _successor(step: Step, design: Design) -> Step | None:
    """The step that has taken this one's place.

    Exposures that do not say how they were assigned cannot end a split whose exposures do.
    """
    for later in reversed(design.steps[step.number :]):
        is_known = later.basis is not Basis.UNKNOWN or step.basis is Basis.UNKNOWN
        if is_known and later.last > step.last and not later.runs_beside(step):
            return later
    return None


def _variants(step: Step) -> str:
    return joined([quoted(name) for name in sorted(step.variants)])
