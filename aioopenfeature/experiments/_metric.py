"""What is measured: `Metric` as the caller gives it, and `Formula` as the join computes it."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, cast

import attrs

from aioopenfeature.experiments import _options, _words
from aioopenfeature.experiments._measures import (
    Amount,
    Measure,
    Ratio,
    is_like_a_percentile,
    measure_named,
)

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
        measure: `share` of users who did it, `count` or `sum` of values for each user, the
            `mean` value for each event, or a percentile of those values, from `p1` to `p99.9`.
        per: Another metric to divide by, with its own filter and window.
        where: The values that the event's details must have. A list matches any of its values.
        window: How long after a user's first exposure events count, or a start and an end such as
            `("7d", "8d")`. The default is the report's window.
        better: Whether `higher`, the default, or `lower` is the good direction. A guardrail that
            leaves it out blocks shipping if it clearly moves either way.
        guardrail: The metric must not get worse, and is no reason to ship.
        label: Its name in the report.
        field: The detail to measure in place of `value`, such as `"latency_ms"`.
    """

    event: str
    measure: str = "share"
    per: "Metric | None" = None
    where: Mapping[str, object] | None = attrs.field(default=None, hash=False)
    window: _Length | Sequence[_Length] | None = attrs.field(default=None, hash=False)
    better: Literal["higher", "lower"] = _HIGHER
    guardrail: bool = False
    label: str | None = None
    field: str | None = None

    def __attrs_post_init__(self) -> None:
        _options.check_name("event", self.event)
        measure = _measure_of(self)
        if self.field is not None:
            _options.check_name("field", self.field)
            if not measure.reads_values:
                raise ValueError(f"field needs a sum, a mean or a percentile, not a {self.measure}")
        if self.better not in ("higher", "lower"):
            raise ValueError(f"better must be higher or lower, not {self.better!r}")
        if not isinstance(self.guardrail, bool):
            raise TypeError(f"guardrail must be true or false, not {self.guardrail!r}")
        if self.label is not None:
            _options.check_name("label", self.label)
        if self.per is not None:
            if not isinstance(self.per, Metric):
                raise TypeError(f"per must be a Metric, not {self.per!r}")
            if self.per.per is not None or not (
                measure.is_total and _measure_of(self.per).is_total
            ):
                raise ValueError(
                    "per divides one share, count or sum by another, and no ratios, means or "
                    "percentiles"
                )
        selection_of(self, None)


def _measure_of(metric: Metric) -> Measure:
    if (measure := measure_named(metric.measure)) is None:
        raise ValueError(
            "measure must be share, count, sum or mean, or a percentile from p1 to p99.9, "
            f"not {metric.measure!r}"
        )
    return measure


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
    #: Whether the window is counted from the end of the user's history before any test of the flag.
    is_history: bool = False
    #: The detail that is each event's value, if that is not `value`.
    field: str | None = None


@attrs.frozen
class Term:
    """One number for each user."""

    selection: Selection
    amount: Amount

    @property
    def reads_values(self) -> bool:
        return self.amount.reads_values

    def counting_events(self) -> "Term":
        """The same term, with the number of a user's events in place of whether there is any."""
        return Term(self.selection, Amount.EVENTS) if self.amount is Amount.ANY else self


@attrs.frozen
class Formula:
    """A metric as a total over users, divided by another total or else by their number."""

    label: str
    metric: Metric
    measure: Measure
    numerator: Term
    denominator: Term | None = None

    @property
    def terms(self) -> list[Term]:
        return [term for term in (self.numerator, self.denominator) if term is not None]

    @property
    def is_share(self) -> bool:
        return self.measure.is_share

    @property
    def is_direction_assumed(self) -> bool:
        return isinstance(self.metric.better, _Assumed)

    @property
    def lacks_direction(self) -> bool:
        """Whether it is a guardrail with no `better`. Many, such as refunds, should not rise."""
        return self.metric.guardrail and self.is_direction_assumed

    def within(self, **changes: Any) -> "Formula":
        """The same metric, with these changes to each of its selections."""
        terms = [Term(attrs.evolve(t.selection, **changes), t.amount) for t in self.terms]
        return Formula(self.label, self.metric, self.measure, *terms)

    def counting_events(self) -> "Formula":
        terms = [term.counting_events() for term in self.terms]
        return Formula(self.label, self.metric, self.measure, *terms)

    def show(self, mean: float | None) -> str:
        return _words.UNKNOWN if mean is None else self.measure.show(mean)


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

    measure = "share"
    rest, _, suffix = text.rpartition(":")
    is_named = text in events and (rest not in events or suffix not in ("count", "sum"))
    is_measure = suffix != "share" and measure_named(suffix) is not None
    # A percentile that is out of range is refused as one, if the rest is the name of an event.
    is_mistaken = is_like_a_percentile(suffix) and rest in events
    if rest and (is_measure or is_mistaken) and not is_named:
        text, measure = rest, suffix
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
    field = None if metric.field == "value" else metric.field
    return Selection(metric.event, _options.parse_where(metric.where), start, window, field=field)


def formula_of(metric: Metric, window: int | None) -> Formula:
    label, selection = metric.label or _describe(metric), selection_of(metric, window)
    measure = _measure_of(metric)
    terms = [Term(selection, amount) for amount in measure.per_user()]
    if metric.per is not None:
        per = formula_of(metric.per, window)
        measure, terms = Ratio(measure, per.measure), [*terms, *per.terms]
    return Formula(label, metric, measure, *terms)


def _describe(metric: Metric) -> str:
    selection = selection_of(metric, None)
    name = metric.event if selection.field is None else f"{metric.event}.{selection.field}"
    if metric.measure != "share":
        name += f":{metric.measure}"
    limits = [_words.conditions(selection.where)] if selection.where else []
    if selection.end is not None:
        limits.append(f"{_words.length(selection.start)} to {_words.length(selection.end)}")
    if limits:
        name += f" ({', '.join(limits)})"
    return name if metric.per is None else f"{name} per {metric.per.label or _describe(metric.per)}"
