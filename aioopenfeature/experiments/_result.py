"""What `report` returns."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import attrs

from aioopenfeature.experiments._plan import Metric

ALPHA = 0.05
SRM_ALPHA = 0.001


@attrs.frozen(kw_only=True)
class Comparison:
    """One variant against the control on one metric. A number that is not known is None."""

    metric: str
    variant: str
    control_mean: float | None
    mean: float | None
    lift: float | None
    lift_ci: tuple[float, float] | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    #: Why there is no p-value.
    _untested: str | None = attrs.field(default=None, repr=False)

    @property
    def _direction(self) -> int:
        """1 or -1 if the variant is shown to be higher or lower, else 0."""
        if self.adjusted_p_value is None or self.adjusted_p_value >= ALPHA:
            return 0
        return 1 if (self.mean or 0) > (self.control_mean or 0) else -1


@attrs.frozen
class Point:
    """An arm's users who were exposed up to a time, and their mean on each metric."""

    time: datetime
    users: int
    means: tuple[float, ...]


@attrs.frozen(kw_only=True)
class Report:
    """An experiment's outcome. `str()` gives the table that the command prints."""

    flag: str
    control: str
    #: The users counted in each variant, the control first.
    users: Mapping[str, int]
    #: How much was left out, by cause.
    excluded: Mapping[str, int]
    srm_p_value: float | None
    results: tuple[Comparison, ...]
    #: One sentence for each metric.
    verdicts: Mapping[str, str]
    #: What a reader must know before acting: a sample ratio mismatch, skipped input, and so on.
    warnings: tuple[str, ...]
    _metrics: tuple[Metric, ...] = attrs.field(repr=False)
    _method: tuple[str, ...] = attrs.field(repr=False)
    _timeline: Mapping[str, tuple[Point, ...]] = attrs.field(repr=False)

    @property
    def sample_ratio_mismatch(self) -> bool:
        """Whether the arms' sizes are too far from the intended split to trust the results."""
        return is_mismatch(self.srm_p_value)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, as plain data."""
        results = [
            attrs.asdict(row, filter=lambda field, _: not field.name.startswith("_"))
            | {"lift_ci": None if row.lift_ci is None else list(row.lift_ci)}
            for row in self.results
        ]
        return {
            "flag": self.flag,
            "control": self.control,
            "users": dict(self.users),
            "excluded": dict(self.excluded),
            "srm_p_value": self.srm_p_value,
            "results": results,
        }

    def to_html(self) -> str:
        """Return one self-contained page, with plots."""
        from aioopenfeature.experiments._html import page

        return page(self)

    def __str__(self) -> str:
        from aioopenfeature.experiments._text import text

        return text(self)


def is_mismatch(srm_p_value: float | None) -> bool:
    return srm_p_value is not None and srm_p_value < SRM_ALPHA
