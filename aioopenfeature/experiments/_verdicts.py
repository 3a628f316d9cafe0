"""From comparisons to a sentence for each metric."""

from collections.abc import Sequence

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._result import ALPHA, Comparison, Outcome
from aioopenfeature.experiments._words import quoted

CLEAR = (Outcome.BETTER, Outcome.WORSE, Outcome.RISEN)
#: A higher bound on the share of affected users reassures nobody, and is not given.
_HIGHEST_BOUND = 0.5


def outcome(row: Comparison, formula: Formula, tries: int = 1) -> Outcome:
    """What a comparison shows, if the data can be trusted, as one of this many (Bonferroni)."""
    if row.adjusted_p_value is None or row.difference is None:
        return Outcome.UNTESTED
    if row.adjusted_p_value * tries >= ALPHA:
        return Outcome.UNCLEAR
    if row.difference > 0 and formula.lacks_direction:
        return Outcome.RISEN
    is_better = (row.difference > 0) == (formula.metric.better == "higher")
    return Outcome.BETTER if is_better else Outcome.WORSE


def bound(row: Comparison) -> str | None:
    """How common the event can be with the variant, if the exact test was used."""
    affected = row._affected
    if affected.ceiling is None or affected.ceiling > _HIGHEST_BOUND:
        return None
    among = f"{affected.units:,}" if affected.are_users else _words.counted(affected.units, "unit")
    return (
        f"it affects {affected.count:,} of {among} with {quoted(row.variant)}, so at most "
        f"{_words.percentage(affected.ceiling)}"
    )


def withheld(cause: str) -> str:
    return f"No verdict, because {cause} makes the comparison unreliable."


def verdict(formula: Formula, rows: Sequence[Comparison], control: str) -> str:
    if not rows:
        return f"Too little data: only {quoted(control)} has users."
    clear_first = sorted(rows, key=lambda row: outcome(row, formula) not in CLEAR)
    sentence = "; ".join(_finding(formula, row, quoted(control)) for row in clear_first)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _finding(formula: Formula, row: Comparison, control: str) -> str:
    variant, shown = quoted(row.variant), outcome(row, formula)
    if shown is Outcome.UNTESTED:
        return f"too little data to compare {variant} with {control} ({row._untested})"
    if shown is Outcome.UNCLEAR:
        remark = f" ({limit})" if (limit := bound(row)) else ""
        return f"no clear difference between {variant} and {control}{remark}"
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
