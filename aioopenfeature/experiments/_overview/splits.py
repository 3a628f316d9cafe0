"""Whether a flag has a split that is still running."""

from aioopenfeature.experiments._design import Design, Step
from aioopenfeature.experiments._exposures import Basis, Period
from aioopenfeature.experiments._options import UNITS
from aioopenfeature.experiments._query.survey import Survey
from aioopenfeature.experiments._words import joined, moment, option, quoted

#: A split with no exposure for this long, while other events arrive, is no longer in use.
_UNUSED = UNITS["w"]


def latest_arms(found: Survey) -> set[str]:
    """The variants that users have got from the flag's latest split, or else from the flag."""
    groups = [group for group in found.exposures if group.period is Period.ENROLMENT]
    served = {group.variant for group in groups}
    for group in sorted(groups, key=lambda group: -group.last):
        if len(weights := group.assignment.stated_weights() or {}) > 1:
            return served.intersection(weights) or served
    of_splits = {group.variant for group in groups if group.assignment.states_a_split()}
    return of_splits if len(of_splits) > 1 else served


def why_no_split(found: Survey, latest: int) -> str | None:
    """Say why no split can be running, if that is plain without a look at the flag's steps.

    `latest` is the time of the source's last event of any kind.
    """
    groups = [group for group in found.exposures if group.period is Period.ENROLMENT]
    last = max((group.last for group in groups if group.first <= latest), default=None)
    disabled = [group.last for group in found.disabled if group.period is Period.ENROLMENT]
    if disabled and (last is None or max(disabled) > last):
        return "It is disabled."
    if not groups:
        return "Every evaluation fell back to the default."
    if last is not None and latest - last > _UNUSED:
        return "It has had no exposure for over a week."
    variants = {group.variant for group in groups}
    has_shares = any(len(group.assignment.stated_weights() or {}) > 1 for group in groups)
    if len(variants) == 1 and not has_shares:
        return f"Everybody gets {quoted(variants.pop())}."
    return None


def why_not_running(design: Design, latest: int) -> str | None:
    """Say why none of the flag's steps is a split that still runs, if none is."""
    splits = [step for step in design.steps if len(step.weights or step.variants) > 1]
    if not splits or all(step.basis is Basis.ASSUMED for step in splits):
        return (
            "No exposure says that a split chose its variant. If chance does, give the "
            f"{option('weights')} to a report."
        )
    if any(latest - step.last <= _UNUSED and not _successor(step, design) for step in splits):
        return None
    last = max(splits, key=lambda step: step.last)
    ended = f"Its split ended at {moment(last.last)}"
    if successor := _successor(last, design):
        return f"{ended}, for {joined([quoted(name) for name in sorted(successor.variants)])}."
    return f"{ended}."


def _successor(step: Step, design: Design) -> Step | None:
    """The step that has taken this one's place. Exposures that state nothing take no split's."""
    for later in reversed(design.steps[step.number :]):
        is_known = later.basis is not Basis.UNKNOWN or step.basis is Basis.UNKNOWN
        if is_known and later.last > step.last and not later.runs_beside(step):
            return later
    return None
