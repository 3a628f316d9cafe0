"""From comparisons to a sentence for each metric, and to one decision."""

from collections.abc import Mapping, Sequence

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._result import ALPHA, Comparison, Decision, Outcome
from aioopenfeature.experiments._words import joined, quoted, visible

_CLEAR = (Outcome.BETTER, Outcome.WORSE, Outcome.RISEN)


def outcome(row: Comparison, formula: Formula) -> Outcome:
    """What a comparison shows, if the data can be trusted."""
    if row.adjusted_p_value is None or row.difference is None:
        return Outcome.UNTESTED
    if row.adjusted_p_value >= ALPHA:
        return Outcome.UNCLEAR
    if row.difference > 0 and formula.lacks_direction:
        return Outcome.RISEN
    is_better = (row.difference > 0) == (formula.metric.better == "higher")
    return Outcome.BETTER if is_better else Outcome.WORSE


def withheld(cause: str) -> str:
    return f"No verdict, because {cause} makes the comparison unreliable."


def verdict(formula: Formula, rows: Sequence[Comparison], control: str) -> str:
    if not rows:
        return f"Too little data: only {quoted(control)} has users."
    clear_first = sorted(rows, key=lambda row: outcome(row, formula) not in _CLEAR)
    sentence = "; ".join(_finding(formula, row, quoted(control)) for row in clear_first)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _finding(formula: Formula, row: Comparison, control: str) -> str:
    variant, shown = quoted(row.variant), outcome(row, formula)
    if shown is Outcome.UNTESTED:
        return f"too little data to compare {variant} with {control} ({row._untested})"
    if shown is Outcome.UNCLEAR:
        return f"no clear difference between {variant} and {control}"
    way = "higher" if (row.difference or 0) > 0 else "lower"
    if row.lift is None or row.lift_ci is None:
        means = f"{formula.show(row.mean)} against {formula.show(row.control_mean)}"
        finding = f"{variant} is {way} than {control} ({means})"
    else:
        finding = f"{variant} is {_words.lift(row.lift)[1:]} {way} than {control}"
    # A plain metric may not have been given a direction, so its verdict claims none.
    has_direction = formula.metric.guardrail or formula.metric.better == "lower"
    is_judged = has_direction and shown is not Outcome.RISEN
    return f"{finding}, which is {shown.value}" if is_judged else finding


def decide(results: Sequence[Comparison], formulas: Mapping[str, Formula]) -> Decision:
    """Say what to do, of the variant that has the best case. Segments take no part."""
    decisions = {
        variant: _decide(variant, [row for row in results if row.variant == variant], formulas)
        for variant in dict.fromkeys(row.variant for row in results)
    }
    if not decisions:
        return Decision(Outcome.UNTESTED, "No decision yet: only the control has users.")
    winners = [v for v, decision in decisions.items() if decision.outcome is Outcome.BETTER]
    if len(winners) > 1:
        names = joined([quoted(variant) for variant in winners])
        text = f"Ship one of {names}: each beats the control, and nothing is clearly worse."
        return Decision(Outcome.BETTER, text)
    if winners or len(decisions) == 1:
        return decisions[next(iter(winners or decisions))]
    if held := [d for d in decisions.values() if d.outcome is Outcome.WITHHELD]:
        return held[0]
    if all(decision.outcome is Outcome.WORSE for decision in decisions.values()):
        return Decision(Outcome.WORSE, "Keep the control: every variant is worse on some metric.")
    return Decision(Outcome.UNCLEAR, "No decision yet: no variant is a clear gain.")


def _decide(variant: str, rows: list[Comparison], formulas: Mapping[str, Formula]) -> Decision:
    def those(wanted: Outcome, among: list[Comparison]) -> list[Comparison]:
        return [row for row in among if outcome(row, formulas[row.metric]) is wanted]

    def are(found: list[Comparison], what: str) -> str:
        names = joined([visible(row.metric) for row in found])
        return f"{names} {'is' if len(found) == 1 else 'are'} {what}"

    def guardrails_are(found: list[Comparison], what: str) -> str:
        return f"the {'guardrail' if len(found) == 1 else 'guardrails'} {are(found, what)}"

    guardrails = [row for row in rows if formulas[row.metric].metric.guardrail]
    goals = [row for row in rows if row not in guardrails]
    better, worse, name = those(Outcome.BETTER, goals), those(Outcome.WORSE, goals), quoted(variant)
    if broken := those(Outcome.WORSE, guardrails):
        return Decision(Outcome.WORSE, f"Do not ship {name}: {guardrails_are(broken, 'worse')}.")
    if worse and better:
        trade = f"{are(better, 'better')}, but {are(worse, 'worse')}"
        return Decision(Outcome.UNCLEAR, f"{name} is a trade-off: {trade}.")
    if worse:
        return Decision(Outcome.WORSE, f"Do not ship {name}: {are(worse, 'worse')}.")
    if risen := those(Outcome.RISEN, guardrails):
        seen = guardrails_are(risen, f"higher with {name}")
        advice = 'Say which way is good, with better = "lower" or "higher"'
        return Decision(Outcome.WITHHELD, f"No decision yet: {seen}. {advice}.")
    # Any one metric could win by luck, so the bar rises with their number (Bonferroni).
    if any((row.adjusted_p_value or 0) * len(goals) < ALPHA for row in better):
        gain = are(better, "better")
        if untested := those(Outcome.UNTESTED, guardrails):
            doubt = guardrails_are(untested, "untested")
            return Decision(Outcome.WITHHELD, f"No decision yet on {name}: {gain}, but {doubt}.")
        return Decision(Outcome.BETTER, f"Ship {name}: {gain}, and nothing is clearly worse.")
    if better:
        luck = f"but among {len(goals)} metrics that could be luck"
        return Decision(Outcome.UNCLEAR, f"No decision yet: {are(better, 'better')}, {luck}.")
    if those(Outcome.UNTESTED, rows) == rows:
        return Decision(Outcome.UNTESTED, "No decision yet: there is too little data.")
    return Decision(Outcome.UNCLEAR, f"No decision yet: {name} is not clearly better or worse.")
