"""Reading the values of options. Times and lengths become milliseconds."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import TypeAlias

#: Names, each with the values that it may have.
Where: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]

UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000}
DAY = UNITS["d"]
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LENGTH = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(w|weeks?|d|days?|h|hours?|m|min|minutes?|s|seconds?)")
_LIFT = re.compile(r"\+?(?P<number>\d{1,6}(\.\d{1,9})?|\.\d{1,9})\s?(?P<percent>%)?")
_SMALLEST_LIFT = 1e-9


def to_datetime(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def check_name(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name as text, not a {type(value).__name__}")
    if not value:
        raise ValueError(f"{name} must not be empty")
    return value


def _is_positive(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def parse_offset(name: str, value: object) -> int:
    """Read a length of time, which may be zero."""
    if isinstance(value, timedelta):
        length = value // _MILLISECOND
    elif match := _LENGTH.fullmatch(str(value).strip()):
        length = round(float(match[1]) * UNITS[match[2][0]])
    else:
        raise ValueError(f"{name} needs a number and a unit, such as 30m, 72h or 7d: {value!r}")
    if not 0 <= length < 36_500 * DAY:
        raise ValueError(f"{name} must be above 0 and under 100 years, not {value}")
    return length


def parse_length(name: str, value: object) -> int | None:
    length = None if value is None else parse_offset(name, value)
    if length == 0:
        raise ValueError(f"{name} must be above 0 and under 100 years, not {value}")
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


def parse_detect(detect: float | str | None) -> float | None:
    """Read a lift. A bare 5 could be meant as 5% or as 500%, so it is refused."""
    if detect is None:
        return None
    lift: object = detect
    if isinstance(detect, str) and (match := _LIFT.fullmatch(detect.strip())):
        if match["percent"] and float(match["number"]) > 0:
            return float(match["number"]) / 100
        lift = float(match["number"])
    if isinstance(lift, Real) and _SMALLEST_LIFT <= float(lift) < 1:
        return float(lift)
    raise ValueError(f'detect must be a lift above 0, such as "5%" or 0.05, not {detect!r}')


def as_text(value: object) -> str:
    """An attribute or a detail as the engines give it: text as it is, and the rest as JSON."""
    return value if isinstance(value, str) else json.dumps(value)


def parse_where(where: Mapping[str, object] | None) -> Where:
    """Give each name with the texts that match. A list of values matches any of them."""
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise TypeError("where must map names to values, such as {'country': 'DE'}")
    conditions = []
    for name, wanted in where.items():
        values = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise TypeError(
                f"where needs text, a number, a boolean or a list of them for {name!r}, "
                f"not {wanted!r}"
            )
        conditions.append(
            (check_name("a name in where", name), tuple(sorted(map(as_text, values))))
        )
    return tuple(conditions)


def spellings(values: Iterable[str]) -> list[str]:
    """Add the other way to write each whole number, so that 2 matches 2.0."""
    found = set(values)
    for value in list(found):
        if match := re.fullmatch(r"(-?\d+)(\.0)?", value):
            found |= {match[1], f"{match[1]}.0"}
    return sorted(found)
