"""All the checks together, and what they leave of the decision."""

from collections.abc import Iterable, Mapping

import attrs

from aioopenfeature.experiments._checks.assignment import check_history, check_step
from aioopenfeature.experiments._checks.evidence import Evidence
from aioopenfeature.experiments._checks.misleading import check_misleading
from aioopenfeature.experiments._checks.outcomes import check_outcomes, check_small_arms
from aioopenfeature.experiments._checks.steps import decide_on_steps, withhold
from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._query.people import Query
from aioopenfeature.experiments._result import Check, Comparison, Decision, Health


@attrs.frozen
class Judgement:
    decision: Decision
    checks: list[Check]
    #: For each step, why its results are not to be trusted, or else nothing.
    faults: Mapping[Step, str]
    #: The comparisons that other steps, or the events after their step's end, put in doubt.
    disputed: list[Comparison]


def judge(steps: Mapping[Step, Evidence], query: Query) -> Judgement:
    """A fault in the data spoils every step. One in a step leaves harm in another standing."""
    design, plan = query.design, query.plan
    chosen = steps[design.chosen]
    of_steps = {step: list(check_step(evidence)) for step, evidence in steps.items()}
    of_data = [*check_history(chosen), *check_outcomes(chosen)]
    data_fault = _first_fault(of_data)
    faults = {step: _first_fault(checks) for step, checks in of_steps.items()}

    sound, left_out = [], []
    for step in design.deciding(plan):
        if (fault := faults[step]) is None:
            sound.append(steps[step].comparer)
        elif step is not design.chosen:
            text = f"Step {step.number} has no part in the decision. {fault.text}"
            left_out.append(Check("Steps", Health.WARNING, text))
    formulas = {formula.label: formula for formula in query.formulas}
    decision, across, disputed = decide_on_steps(sound, design, plan, formulas)

    checks = [
        *of_steps[design.chosen],
        *of_data,
        *check_small_arms(chosen),
        *across,
        *left_out,
        *chosen.comparer.checks,
        *check_misleading(chosen),
    ]
    if fault := _first_fault(checks):
        decision = withhold(decision, fault, keeps_harm=data_fault is None)
    causes = {step: fault.cause if (fault := faults[step] or data_fault) else "" for step in steps}
    return Judgement(decision, checks, causes, disputed)


def _first_fault(checks: Iterable[Check]) -> Check | None:
    return next((check for check in checks if check.health is Health.INVALID), None)
