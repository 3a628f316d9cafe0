"""What the join adds up for each user: the metrics, and the probes that the checks look at."""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from aioopenfeature.experiments._measures import Amount
from aioopenfeature.experiments._metric import Formula, Selection, Term
from aioopenfeature.experiments._options import DAY, UNITS

#: An event this soon before an exposure may really have come after it.
JUST_BEFORE = 5 * UNITS["m"]
#: The first days are this part of the longest time for which a user can have been followed.
_FIRST_PART = 4


@attrs.frozen
class Series:
    """The variables of one `Sample`, each with its term. None stands for 1 for each user."""

    terms: Mapping[str, Term | None]
    #: The variables in which one user's part of the whole is watched.
    watched: Sequence[str] = ()


def series_of(formula: Formula, has_units: bool, cuped: int | None) -> Series:
    terms = _variables(formula, has_units)
    watched = [name for name, term in terms.items() if term and term.amount is not Amount.ANY]
    if cuped is not None and formula.measure.is_additive:
        history = formula.within(start=-cuped, end=0, is_history=True, is_uncut=True)
        terms |= _variables(history, has_units, "0")
    return Series(terms, watched)


def _variables(formula: Formula, has_units: bool, suffix: str = "") -> dict[str, Term | None]:
    terms: dict[str, Term | None] = {f"y{suffix}": formula.numerator}
    if formula.denominator is not None or has_units:
        terms[f"d{suffix}"] = formula.denominator
    return terms


@attrs.frozen
class JustBefore:
    """Whether each user has an event of one name shortly before their first exposure."""

    event: str

    def series(self, has_units: bool) -> Series:
        selection = Selection(self.event, start=-JUST_BEFORE, end=0, is_uncut=True)
        return Series({"y": Term(selection, Amount.ANY)})


@attrs.frozen
class FirstDays:
    """A metric in two periods: up to `length` after a user's first exposure, and from then on.

    The first period takes the place that CUPED's covariate has in a sample.
    """

    formula: Formula
    length: int

    def series(self, has_units: bool) -> Series:
        # A share rises more slowly the longer a period is, so the periods' events are compared.
        counted = self.formula.counting_events()
        first, later = counted.within(end=self.length), counted.within(start=self.length)
        return Series(_variables(later, has_units) | _variables(first, has_units, "0"))


Probe = JustBefore | FirstDays


def probes_for(formulas: Sequence[Formula], followed: int) -> Iterator[Probe]:
    """The probes of a step whose first users have been followed for this long."""
    for event in dict.fromkeys(term.selection.event for f in formulas for term in f.terms):
        yield JustBefore(event)
    for formula in formulas:
        windows = {(term.selection.start, term.selection.end) for term in formula.terms}
        if len(windows) > 1 or not formula.measure.is_additive:
            continue
        ((start, end),) = windows
        days = (min(followed, end or followed) - start) // DAY
        if days >= 2:
            yield FirstDays(formula, start + max(days // _FIRST_PART, 1) * DAY)
