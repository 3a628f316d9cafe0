"""The question that a report answers, checked before any data is read."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

import attrs

from aioopenfeature.experiments._metric import (
    Formula,
    GuardrailText,
    Metric,
    formula_of,
    parse_metric,
)
from aioopenfeature.experiments._options import Where, check_name
from aioopenfeature.experiments._result import CHECK_ALPHA

ALIAS = "$alias"
#: The chance that one kind of check doubts any of a family of clean experiments.
_CHECKS_ALPHA = 0.005
_Given: TypeAlias = str | GuardrailText | Metric


def parse_metrics(
    metrics: str | Metric | Iterable[str | Metric], *, may_be_empty: bool = False
) -> tuple[_Given, ...]:
    one = isinstance(metrics, str) or not isinstance(metrics, Iterable)
    found = [metrics] if one else list(metrics)  # type: ignore[arg-type]
    if not all(isinstance(metric, _Given) for metric in found):
        raise TypeError("metrics must be text or Metric, such as ['purchase', 'purchase:sum']")
    if not (found or may_be_empty) or any(metric in ("", GuardrailText("")) for metric in found):
        raise ValueError("metrics must name at least one event, and none may be empty")
    return tuple(found)  # type: ignore[arg-type]


def parse_segments(segments: str | Iterable[str]) -> tuple[str, ...]:
    names = [segments] if isinstance(segments, str) else segments
    if not isinstance(names, Iterable):
        raise TypeError(f"segments must list the names of attributes, not {segments!r}")
    return tuple(dict.fromkeys(check_name("a name in segments", name) for name in names))


def parse_version(version: str | float | None) -> str | None:
    is_number = isinstance(version, int | float) and not isinstance(version, bool)
    return (
        None if version is None else check_name("version", str(version) if is_number else version)
    )


@attrs.frozen(kw_only=True)
class Plan:
    """The arguments of `report`. Times are Unix milliseconds, and shares are fractions."""

    flag: str
    control: str
    metrics: tuple[_Given, ...]
    #: How many decisions share the allowance of false alarms, as those of an overview do.
    family: int = 1
    window: int | None = None
    complete_windows: bool = False
    since: int | None = None
    until: int | None = None
    weights: dict[str, float] | None = None
    cap: float | None = None
    sequential: bool = False
    dropped: int | None = None
    split: int | None = None
    version: str | None = None
    where: Where = ()
    segments: tuple[str, ...] = ()
    cuped: int | None = None
    enrol_until: int | None = None
    new_users_only: bool = False
    detect: float | None = None

    def __attrs_post_init__(self) -> None:
        for name, end in (("until", self.until), ("enrol_until", self.enrol_until)):
            if self.since is not None and end is not None and self.since >= end:
                raise ValueError(f"since must be earlier than {name}")
        if self.until is not None and (self.enrol_until or 0) > self.until:
            raise ValueError("enrol_until must not be later than until")
        terms = [term for formula in self.formulas(()) for term in formula.terms]
        if self.complete_windows and all(term.selection.end is None for term in terms):
            raise ValueError("complete windows need a window")
        if self.dropped is not None and (not isinstance(self.dropped, int) or self.dropped < 0):
            raise ValueError(f"dropped must be a whole number, 0 or more, not {self.dropped!r}")
        if self.split is not None and (type(self.split) is not int or self.split < 1):
            raise ValueError(f"split must be its number in the report, from 1, not {self.split!r}")

    @property
    def check_alpha(self) -> float:
        """The level for the checks of a split's arms. In a large family, it is stricter still."""
        return min(CHECK_ALPHA, _CHECKS_ALPHA / self.family)

    @property
    def detailed(self) -> set[str]:
        """The names of the events whose details the join reads."""
        selections = (term.selection for formula in self.formulas(()) for term in formula.terms)
        return {
            ALIAS,
            *(selection.event for selection in selections if selection.where or selection.field),
        }

    def formulas(self, events: Collection[str]) -> list[Formula]:
        """Give each metric once. The names in the data settle what a colon in a name means."""
        found: dict[str, Formula] = {}
        for given in self.metrics:
            metric = given if isinstance(given, Metric) else parse_metric(given, events)
            formula = formula_of(metric, self.window)
            if found.setdefault(formula.label, formula) != formula:
                raise ValueError(f"two metrics are called {formula.label!r}: give one a label")
        return list(found.values())
