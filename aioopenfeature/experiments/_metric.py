"""What is measured: `Metric` as the caller gives it, and `Formula` as the join computes it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypeAlias, cast

import attrs

from aioopenfeature.experiments import _options, _words

Measure: TypeAlias = Literal["share", "count", "sum", "mean"]
_Direction: TypeAlias = Literal["higher", "lower"]
_Length: TypeAlias = timedelta | str


class _Assumed(str):
    """A default that can be told from the same word given by the caller."""


_HIGHER = cast(Literal["higher"], _Assumed("higher"))


@attrs.frozen
class Metric:
    """A number to compare between a flag's variants.

    Args:
        event: The tracking event's name.
        measure: `share` of users who did it, `count` or `sum` of values for each user, or the
            `mean` value for each event.
        per: Another metric to divide by, with its own filter and window.
        where: The values that the event's details must have. A list matches any of its values.
        window: How long after a user's first exposure events count, or a start and an end such as
            `("7d", "8d")`. The default is the report's window.
        better: Whether `higher`, the default, or `lower` is the good direction. A guardrail that
            leaves it out blocks shipping if it clearly moves either way.
        guardrail: The metric must not get worse, and is no reason to ship.
        label: Its name in the report.
    """

    event: str
    measure: Measure = "share"
    per: "Metric | None" = None
    where: Mapping[str, object] | None = attrs.field(default=None, hash=False)
    window: _Length | Sequence[_Length] | None = attrs.field(default=None, hash=False)
    better: Literal["higher", "lower"] = _HIGHER
    guardrail: bool = False
    label: str | None = None

    def __attrs_post_init__(self) -> None:
        _options.check_name("event", self.event)
        if self.measure not in ("share", "count", "sum", "mean"):
            raise ValueError(f"measure must be share, count, sum or mean, not {self.measure!r}")
        if self.better not in ("higher", "lower"):
            raise ValueError(f"better must be higher or lower, not {self.better!r}")
        if not isinstance(self.guardrail, bool):
            raise TypeError(f"guardrail must be true or false, not {self.guardrail!r}")
        if self.label is not None:
            _options.check_name("label", self.label)
        if self.per is not None:
            if not isinstance(self.per, Metric):
                raise TypeError(f"per must be a Metric, not {self.per!r}")
            if self.per.per is not None or "mean" in (self.measure, self.per.measure):
                raise ValueError("per divides one share, count or sum by another, and no ratios")
        selection_of(self, None)


@attrs.frozen
class GuardrailText:
    """A guardrail in the form that `parse_metric` reads, as the command line gives it."""

    text: str


@attrs.frozen
class Selection:
    """The events of one name that pass a filter, within a window after a user's first exposure."""

    event: str
    where: _options.Where = ()
    start: int = 0
    end: int | None = None
    #: Whether events go on counting after the end of the user's step.
    is_uncut: bool = False


@attrs.frozen
class Term:
    """One number for each user. `values` counts the events that have a value."""

    selection: Selection
    measure: Literal["share", "count", "sum", "values"]


@attrs.frozen
class Formula:
    """A metric as a total over users, divided by another total or else by their number."""

    label: str
    metric: Metric
    numerator: Term
    denominator: Term | None = None

    @property
    def terms(self) -> list[Term]:
        return [term for term in (self.numerator, self.denominator) if term is not None]

    @property
    def is_share(self) -> bool:
        return all(term.measure == "share" for term in self.terms)

    @property
    def is_direction_assumed(self) -> bool:
        return isinstance(self.metric.better, _Assumed)

    @property
    def lacks_direction(self) -> bool:
        """Whether it is a guardrail with no `better`. Many, such as refunds, should not rise."""
        return self.metric.guardrail and self.is_direction_assumed

    def uncut(self) -> "Formula":
        """The same metric, with the events after a step's end counted too."""
        terms = [
            Term(attrs.evolve(term.selection, is_uncut=True), term.measure) for term in self.terms
        ]
        return Formula(self.label, self.metric, *terms)

    def show(self, mean: float | None) -> str:
        if mean is None:
            return _words.UNKNOWN
        if not self.is_share:
            return _words.number(mean)
        return f"{mean * 100:.2g}%" if 0 < mean < 0.001 else f"{mean:.2%}"


def parse_metric(given: str | GuardrailText, events: Collection[str]) -> Metric:
    """Read `NAME`, then any `:measure`, then any `:lower` or `:higher`.

    An event's own name may hold colons, so the names in the data settle what one means.
    """
    is_guardrail = isinstance(given, GuardrailText)
    text = given.text if isinstance(given, GuardrailText) else given
    better: _Direction = "lower" if is_guardrail else _HIGHER
    rest, _, suffix = text.rpartition(":")
    if rest and suffix in ("lower", "higher") and text not in events:
        text, better = rest, cast(_Direction, suffix)

    measure: Measure = "share"
    rest, _, suffix = text.rpartition(":")
    is_named = text in events and (rest not in events or suffix == "mean")
    if rest and suffix in ("count", "sum", "mean") and not is_named:
        text, measure = rest, cast(Measure, suffix)
    return Metric(text, measure, better=better, guardrail=is_guardrail)


def selection_of(metric: Metric, window: int | None) -> Selection:
    """Give a metric's events. `window` applies if it has none of its own."""
    start, own = 0, metric.window
    if isinstance(own, tuple | list):
        if len(own) != 2:
            raise ValueError(f"window must be a length, or a start and an end, not {own!r}")
        start, window = (_options.parse_offset("window", bound) for bound in own)
        if start >= window:
            raise ValueError(f"window must start before it ends, not {own!r}")
    elif own is not None:
        window = _options.parse_length("window", own)
    return Selection(metric.event, _options.parse_where(metric.where), start, window)


def formula_of(metric: Metric, window: int | None) -> Formula:
    label, selection = metric.label or _describe(metric), selection_of(metric, window)
    if metric.measure == "mean":
        return Formula(label, metric, Term(selection, "sum"), Term(selection, "values"))
    per = None if metric.per is None else formula_of(metric.per, window).numerator
    return Formula(label, metric, Term(selection, metric.measure), per)


def _describe(metric: Metric) -> str:
    name = metric.event if metric.measure == "share" else f"{metric.event}:{metric.measure}"
    selection = selection_of(metric, None)
    limits = [_words.conditions(selection.where)] if selection.where else []
    if selection.end is not None:
        limits.append(f"{_words.length(selection.start)} to {_words.length(selection.end)}")
    if limits:
        name += f" ({', '.join(limits)})"
    return name if metric.per is None else f"{name} per {metric.per.label or _describe(metric.per)}"
