"""The harm that a flag's report can miss when an overview chooses its one control."""

from collections.abc import Iterator, Sequence

import attrs

from aioopenfeature.experiments._design import Step
from aioopenfeature.experiments._output.phrases import step_outcome
from aioopenfeature.experiments._overview.control import Control
from aioopenfeature.experiments._report import Report
from aioopenfeature.experiments._result import Decision, Outcome
from aioopenfeature.experiments._words import joined, option, quoted, visible


def decide(report: Report, control: Control, running: Sequence[Step]) -> Decision:
    """Give the report's decision, with any doubt. It must not say "wait" over unseen harm."""
    decision = report.decision
    doubts = [*_unwatched(running, control), *_reversed_harm(report, control)]
    if not doubts:
        return decision
    if decision.action == "wait" and not decision.harmful:
        return Decision("unknown", None, (), "\n".join([f"No verdict. {doubts[0]}", *doubts[1:]]))
    return attrs.evolve(decision, text="\n".join([decision.text, *doubts]))


def _unwatched(running: Sequence[Step], control: Control) -> Iterator[str]:
    for step in running:
        if not step.compares(control.variant):
            arms = joined([quoted(arm) for arm in sorted(step.weights or step.variants)])
            yield (
                f"The split between {arms} runs without the control {quoted(control.variant)}, "
                f"so it needs a report with its own {option('control')}."
            )


def _reversed_harm(report: Report, control: Control) -> Iterator[str]:
    """With the wrong control, harm to a guardrail looks like a gain, which decides nothing."""
    if not control.is_guess:
        return
    for step in report.splits:
        for row in step.results:
            is_guardrail = report._formulas[row.metric].metric.guardrail
            if is_guardrail and step_outcome(report, step, row) is Outcome.BETTER:
                yield (
                    f"The guardrail {visible(row.metric)} is clearly worse with "
                    f"{quoted(control.variant)}, which was only guessed to be the control. If "
                    f"{quoted(row.variant)} is the control, that is harm."
                )
                return
