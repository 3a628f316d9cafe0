"""The small parts of a page that its sections share."""

from html import escape

from aioopenfeature.experiments._result import Outcome
from aioopenfeature.experiments._words import visible

#: Each outcome has a sign as well as a colour, for colour-blind readers and for print.
_SIGNS = {Outcome.BETTER: "\N{CHECK MARK}", Outcome.WORSE: "\N{BALLOT X}", Outcome.UNCLEAR: "?"}


def html_name(name: str) -> str:
    return escape(visible(name))


def mark(outcome: Outcome) -> str:
    """A label, which takes its colour from the element around it."""
    return f'<span class="mark">{_SIGNS.get(outcome, "")} {outcome.value}</span>'
