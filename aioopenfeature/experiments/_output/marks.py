"""The parts that pages and their sections share."""

from collections.abc import Iterable
from html import escape

from aioopenfeature.experiments._output.style import STYLE
from aioopenfeature.experiments._result import Outcome
from aioopenfeature.experiments._words import visible

#: Each outcome has a sign as well as a colour, for colour-blind readers and for print.
_SIGNS = {Outcome.BETTER: "\N{CHECK MARK}", Outcome.WORSE: "\N{BALLOT X}", Outcome.UNCLEAR: "?"}


def document(title: str, body: Iterable[str], own_style: str = "") -> str:
    """A whole page, which may neither run a script nor fetch anything."""
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta http-equiv="Content-Security-Policy"'
            " content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title><style>{STYLE}{own_style}</style></head><body>",
            f"<h1>{escape(title)}</h1>",
            *body,
            "</body></html>\n",
        ]
    )


def html_name(name: str) -> str:
    return escape(visible(name))


def mark(outcome: Outcome) -> str:
    """A label, which takes its colour from the element around it."""
    return f'<span class="mark">{_SIGNS.get(outcome, "")} {outcome.value}</span>'
