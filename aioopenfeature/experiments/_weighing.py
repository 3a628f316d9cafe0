"""Weighing the steps against one another: which of their findings stand, and which are disputed."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._result import ALPHA, Comparison, Outcome
from aioopenfeature.experiments._verdicts import CLEAR, outcome

#: An effect has gone when a later step rules out this share of it.
_GONE = 0.5
#: A difference leans one way when it is this many standard errors from zero.
_LEANING = 1.96


@attrs.frozen(eq=False)
class Finding:
    """What one step shows for one metric and variant."""

    comparer: Comparer
    row: Comparison
    formula: Formula
    #: After the correction for the number of steps.
    outcome: Outcome

    @property
    def step(self) -> Step:
        return self.comparer.step

    @property
    def is_guardrail(self) -> bool:
        return self.formula.metric.guardrail

    @property
    def leans_better(self) -> bool:
        """Whether it would be better at a single look, with no correction."""
        row, sign = self.row, 1 if self.formula.metric.better == "higher" else -1
        if row._standard_error is None or row.difference is None:
            return outcome(row, self.formula) is Outcome.BETTER
        return sign * row.difference > _LEANING * row._standard_error

    def follows(self, earlier: "Finding") -> bool:
        """Whether it is the same comparison, in a step that came after the other's."""
        is_same = (self.row.metric, self.row.variant) == (earlier.row.metric, earlier.row.variant)
        is_later = self.step.number > earlier.step.number
        return is_same and is_later and not self.step.runs_beside(earlier.step)

    def is_edited_since(self, earlier: Step) -> bool:
        """Whether the variant or the control has another value than in an earlier step."""
        arms = {self.row.variant, self.comparer.control}
        return not arms.isdisjoint(self.step.edited_since(earlier))


def findings_of(
    steps: Sequence[Comparer],
    formulas: Mapping[str, Formula],
    correction: int,
    *,
    is_uncut: bool = False,
) -> list[Finding]:
    found = []
    for comparer in steps:
        for row in comparer.uncut_results if is_uncut else comparer.results:
            formula = formulas[row.metric]
            shown = Outcome.UNCLEAR if row._is_doubtful else outcome(row, formula, correction)
            found.append(Finding(comparer, row, formula, shown))
    return found


def without(findings: Sequence[Finding], disputed: Collection[Finding]) -> list[Finding]:
    return [attrs.evolve(f, outcome=Outcome.WITHHELD) if f in disputed else f for f in findings]


def reversals(findings: Sequence[Finding]) -> Iterator[tuple[Finding, Finding]]:
    """Pairs of an earlier and a later finding on a goal, one worse and one better.

    With returning users, a later step's arm holds those on whom the variant has already had its
    effect, so that step can show the opposite of the truth.
    """
    goals = [finding for finding in findings if not finding.is_guardrail]
    for earlier in goals:
        for later in goals:
            if not later.follows(earlier) or not later.comparer.has_carry_over:
                continue
            turned_worse = earlier.leans_better and later.outcome is Outcome.WORSE
            turned_better = earlier.outcome is Outcome.WORSE and later.outcome is Outcome.BETTER
            # A variant that got better with an edit has been mended.
            if turned_worse or (turned_better and not later.is_edited_since(earlier.step)):
                yield earlier, later


def ended_by(finding: Finding, findings: Sequence[Finding]) -> Finding | None:
    """The first later finding which clearly shows that this one's effect has gone."""
    later = [other for other in findings if other.follows(finding)]
    if later and not later[-1].is_edited_since(finding.step):
        # What another value did in between says nothing about this one, which is served again.
        later = [other for other in later if not other.is_edited_since(finding.step)]
    return next((other for other in later if _rules_out(other, finding)), None)


def _rules_out(later: Finding, earlier: Finding) -> bool:
    before, after = earlier.row, later.row
    if before.difference is None or outcome(after, later.formula) is earlier.outcome:
        return False
    if after._affected.is_tiny:
        return False
    if not later.formula.measure.is_additive and after.p_value == 1 and after.difference_ci is None:
        return True  # Both arms' percentiles lie well within one tie, which leaves no interval.
    sign, side = (1, 1) if before.difference > 0 else (-1, 0)
    if before.lift is not None and after.lift_ci is not None:
        return sign * after.lift_ci[side] < _GONE * sign * before.lift
    # A short step has had less time to collect events, so it must rule out a smaller difference.
    lengths = [(step.end or step.last) - step.first for step in (later.step, earlier.step)]
    share = _GONE * min(1.0, lengths[0] / lengths[1]) if lengths[1] else _GONE
    if after.difference_ci is not None:
        return sign * after.difference_ci[side] < share * sign * before.difference
    ceiling = after._affected.ceiling
    return sign > 0 and ceiling is not None and ceiling < share * before._affected.share


def changed_by_the_cut(cut: Sequence[Finding], uncut: Sequence[Finding]) -> list[Finding]:
    """The findings that the events after their step's end would overturn.

    Later events that only add noise overturn nothing. Nor can they excuse a guardrail's harm: once
    the control has been given the variant too, it catches up.
    """
    changed = []
    for ours, theirs in zip(cut, uncut, strict=True):
        if ours.outcome is theirs.outcome or not {ours.outcome, theirs.outcome} & set(CLEAR):
            continue
        if ours.is_guardrail and ours.outcome is Outcome.WORSE:
            continue
        if (bounds := theirs.row.difference_ci) is None:
            is_moved = (theirs.row.p_value or 0) < ALPHA and theirs.outcome in CLEAR
        else:
            is_moved = not bounds[0] <= (ours.row.difference or 0) <= bounds[1]
        if is_moved:
            changed.append(ours)
    return changed
