"""Checks that the flag's steps tell one story, and the decision that is left when they do not."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from aioopenfeature.experiments import _verdicts, _weighing
from aioopenfeature.experiments._comparing import Comparer
from aioopenfeature.experiments._deciding import decide
from aioopenfeature.experiments._design import Design
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._plan import Plan
from aioopenfeature.experiments._result import Check, Comparison, Decision, Health, Outcome
from aioopenfeature.experiments._weighing import Finding
from aioopenfeature.experiments._words import exact_moment, numbered, option, quoted, visible


def decide_on_steps(
    sound: Sequence[Comparer], design: Design, plan: Plan, formulas: Mapping[str, Formula]
) -> tuple[Decision, list[Check], list[Comparison]]:
    """Decide on the steps that passed their own checks, less the findings that are disputed."""
    correction = design.correction(plan)
    findings = _weighing.findings_of(sound, formulas, correction)
    checks, disputed = list(_fading(findings)), set()

    reversals = list(_weighing.reversals(findings))
    if reversals:
        checks.append(_disagreement(*reversals[0], findings))
        disputed = {finding for pair in reversals for finding in pair}
    decision = decide(_weighing.without(findings, disputed), design.steps, correction)

    if not reversals and any(comparer.step.end is not None for comparer in sound):
        uncut = _weighing.findings_of(sound, formulas, correction, is_uncut=True)
        other = decide(uncut, design.steps, correction)
        changed = _weighing.changed_by_the_cut(findings, uncut)
        if changed and _gist(decision) != _gist(other):
            # To wait is no verdict yet, so only harm that the cut would hide takes it away.
            is_harmless = decision.action == "wait" and decision.harmful == other.harmful
            checks.append(_cut(changed[0], Health.WARNING if is_harmless else Health.INVALID))
            disputed = set(changed)
            decision = decide(_weighing.without(findings, disputed), design.steps, correction)

    beside = [
        step
        for step in design.steps
        if design.rivals(step, plan) and step is not design.chosen
        if step.runs_beside(design.chosen)
    ]
    if beside:
        checks.append(_side_by_side({step.number for step in (design.chosen, *beside)}, plan))
        if plan.split is not None:
            first, *rest = decision.text.split("\n")
            text = "\n".join([f"{first} This holds only for step {plan.split}.", *rest])
            decision = attrs.evolve(decision, text=text)
    return decision, checks, [finding.row for finding in disputed]


def _gist(decision: Decision) -> tuple[object, ...]:
    return decision.action, decision.winner, decision.harmful


def _disagreement(earlier: Finding, later: Finding, findings: Sequence[Finding]) -> Check:
    first = next((finding for finding in findings if earlier.follows(finding)), earlier)
    before, after = ("worse", "better") if later.outcome is Outcome.BETTER else ("better", "worse")
    text = (
        f"The steps disagree: {visible(later.row.metric)} is {before} with "
        f"{quoted(later.row.variant)} in step {earlier.step.number}, and {after} in step "
        f"{later.step.number}, whose users had met it before. Those on whom it has had its effect "
        "can make a later step show the opposite. So can a real change, such as a bad deploy: "
        f"{option('new_users_only', True)} tells the two apart, by each step's newcomers. "
    )
    if later.is_edited_since(earlier.step):
        text += f"A value was edited, so step {earlier.step.number} does not speak for the new one."
    else:
        text += (
            f"Nobody had met it before step {first.step.number}, so go by that if nothing has "
            "changed since."
        )
        if (end := earlier.step.end) is not None:
            text += f" {option('until', exact_moment(end))} leaves the later steps out."
    return Check("Steps", Health.INVALID, text, "a disagreement between the steps")


def _fading(findings: Sequence[Finding]) -> Iterator[Check]:
    """Warn once if a gain is not seen again among users who had met the variant."""
    for finding in findings:
        if finding.outcome is not Outcome.BETTER or finding.is_guardrail:
            continue
        later = _weighing.ended_by(finding, findings)
        if later and later.comparer.has_carry_over and later.outcome is Outcome.UNCLEAR:
            text = (
                f"The steps disagree: {visible(finding.row.metric)} is better with "
                f"{quoted(finding.row.variant)} in step {finding.step.number}, and clearly less so "
                f"in step {later.step.number}, whose users had met it before. Either it has had "
                f"its effect on them, or the effect wears off. {option('new_users_only', True)} "
                "shows each step's newcomers."
            )
            yield Check("Steps", Health.WARNING, text)
            return


def _cut(finding: Finding, health: Health) -> Check:
    end = exact_moment(finding.step.end or 0)
    text = (
        f"The result for {visible(finding.row.metric)} in step {finding.step.number} depends on "
        f"whether events after its end, at {end}, count. If outcomes take time to arrive, as a "
        f"trial's do, count them with {option('enrol_until', end)}. If they follow at once from "
        f"what a user is served, leave them out with {option('until', end)}."
    )
    return Check("End of a step", health, text, "the cut at the end of a step")


def _side_by_side(numbers: set[int], plan: Plan) -> Check:
    seen = (
        f"{numbered('Step', numbers)} ran at the same time, as those of different rules do, and "
        "the flag may help one's users and harm another's."
    )
    if plan.split is not None:
        return Check("Steps", Health.WARNING, f"{seen} Report on each before you ship to all.")
    advice = f"The decision goes by them all, and {option('split')} decides on one."
    return Check("Steps", Health.WARNING, f"{seen} {advice}")


def withhold(decision: Decision, fault: Check, *, keeps_harm: bool) -> Decision:
    """Take away a decision that rests on faulty data. Harm that was found without it may stay."""
    if not (keeps_harm and decision.harmful):
        return Decision("unknown", None, (), f"{_verdicts.withheld(fault.cause)}\n{fault.text}")
    if decision.action == "stop":
        return decision
    names = ", ".join(quoted(variant) for variant in decision.harmful)
    text = f"{_verdicts.withheld(fault.cause)} But do not ship {names}: the harm is clear."
    return Decision("unknown", None, decision.harmful, text)
