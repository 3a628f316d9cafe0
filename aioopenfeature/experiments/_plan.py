"""The question that a report answers, checked before any data is read."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Literal, Self

import attrs

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000}


@attrs.frozen
class Metric:
    """One number for each exposed user. `label` is the metric as it was typed."""

    label: str
    event: str
    measure: Literal["share", "count", "sum"]

    @classmethod
    def parse(cls, label: str, events: Collection[str]) -> Self:
        """Read `NAME`, `NAME:count` or `NAME:sum`. An event's own name may hold colons."""
        event, _, suffix = label.rpartition(":")
        if suffix in ("count", "sum") and (event in events or label not in events):
            return cls(label, event, "count" if suffix == "count" else "sum")
        return cls(label, label, "share")


def to_datetime(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def check_name(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name as text, not a {type(value).__name__}")
    if not value:
        raise ValueError(f"{name} must not be empty")
    return value


def parse_labels(metrics: str | Iterable[str]) -> tuple[str, ...]:
    labels = list(metrics) if isinstance(metrics, Iterable) else [metrics]
    if not all(isinstance(label, str) for label in labels):
        raise TypeError("metrics must be text, such as ['purchase', 'purchase:sum']")
    if not labels:
        raise ValueError("metrics must name at least one event")
    return (metrics,) if isinstance(metrics, str) else tuple(dict.fromkeys(labels))


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def parse_window(window: timedelta | str | None) -> int | None:
    if window is None:
        return None
    if isinstance(window, timedelta):
        length = window // _MILLISECOND
    elif match := re.fullmatch(
        r"(\d{1,12}(?:\.\d+)?) ?(w|weeks?|d|days?|h|hours?|m|min|minutes?|s|seconds?)",
        str(window).strip(),
    ):
        length = round(float(match[1]) * UNITS[match[2][0]])
    else:
        raise ValueError(f"window needs a number and a unit, such as 30m, 72h or 7d: {window!r}")
    if not 0 < length < 36_500 * UNITS["d"]:
        raise ValueError(f"window must be above 0 and under 100 years, not {window}")
    return length


def parse_moment(name: str, value: date | str | None) -> int | None:
    if value is None:
        return None
    if not isinstance(value, date):
        try:
            value = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must be an ISO 8601 date or time, such as 2026-03-01 or "
                f"2026-03-01T09:30+01:00, not {value!r}"
            ) from None
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def parse_weights(weights: Mapping[str, float] | None) -> dict[str, float] | None:
    if weights is None:
        return None
    if not isinstance(weights, Mapping) or not all(isinstance(name, str) for name in weights):
        raise TypeError("weights must map variant names to numbers, such as {'off': 90, 'on': 10}")
    for variant, weight in weights.items():
        if not _is_positive(weight):
            raise ValueError(f"the weight of {variant!r} must be a number above 0, not {weight!r}")
    return {variant: float(weight) for variant, weight in weights.items()}


def parse_cap(cap: float | None) -> float | None:
    if cap is None:
        return None
    if not _is_positive(cap) or not (0.5 <= cap < 1 or 50 <= cap < 100):
        raise ValueError(
            f"cap must be a percentile from 50 to under 100, such as 99 (or 0.99), not {cap!r}"
        )
    return float(cap if cap < 1 else cap / 100)


@attrs.frozen
class Plan:
    """The arguments of `report`. Times are Unix milliseconds, and `cap` is a fraction."""

    flag: str
    control: str
    labels: tuple[str, ...]
    window: int | None
    complete_windows: bool
    since: int | None
    until: int | None
    weights: dict[str, float] | None
    cap: float | None
    sequential: bool
    dropped: int | None

    def __attrs_post_init__(self) -> None:
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise ValueError("since must be earlier than until")
        if self.complete_windows and self.window is None:
            raise ValueError("complete windows need a window")
        if self.dropped is not None and (not isinstance(self.dropped, int) or self.dropped < 0):
            raise ValueError(f"dropped must be a whole number, 0 or more, not {self.dropped!r}")
