"""JsonLogic as the Go library reads it, which GO Feature Flag and the flagd server both use.

That library has one type of number, and gives up on a whole rule if an operand has the wrong type.
Here that is a `TypeError`, an `IndexError` or a `ValueError`.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from math import copysign, fmod, inf, isinf, nan, prod
from typing import Any

from aioopenfeature.providers._engine import dialect
from aioopenfeature.providers._engine.dialect import Dialect, Operator, derived, predicate

_NUMBERS = (int, float)


def _parse(text: str, otherwise: float) -> float:
    if text.isascii() and "_" not in text and text == text.strip():
        with suppress(ValueError):
            return float(text)
    return otherwise


def coerce(value: Any) -> Any:
    """Give the number that a comparison sees."""
    if type(value) is str:
        return _parse(value, nan) if value.strip() else 0
    return nan if type(value) in (list, dict) else +(value or 0)


def _number(value: Any) -> Any:
    """Give the number that arithmetic sees."""
    if type(value) is str:
        return _parse(value, 0)
    if type(value) not in _NUMBERS:
        raise TypeError("not a number")
    return value


def as_text(value: Any) -> str:
    if type(value) is str or value is None:
        return value or ""
    return f"{Decimal(repr(_number(value))):f}".removesuffix(".0")


def comparable(a: Any, b: Any) -> tuple[Any, Any]:
    return (a, b) if type(a) is type(b) is str else (coerce(a), coerce(b))


def equal(a: Any, b: Any) -> bool:
    return a is b if a is None or b is None else bool(operator.eq(*comparable(a, b)))


def identical(a: Any, b: Any) -> bool:
    return type(a) not in (list, dict) and (type(a) is bool) == (type(b) is bool) and a == b


def _within(needle: Any, haystack: Any = None, *_: Any) -> bool:
    if type(haystack) is str:
        return needle is not None and needle in haystack
    return type(haystack) is list and any(_is_member(needle, item) for item in haystack)


def _is_member(needle: Any, item: Any) -> bool:
    if type(item) is list:  # A pair in the list is a range.
        return bool(_number(item[0]) <= _number(needle) <= _number(item[1]))
    return bool(_number(item) == needle) if type(needle) in _NUMBERS else identical(needle, item)


def exact_index(items: list[Any]) -> Callable[[Any], bool]:
    members = frozenset(item for item in items if type(item) is not bool)
    booleans = frozenset(item for item in items if type(item) is bool)
    return lambda needle: (
        type(needle) not in (list, dict)
        and needle in (booleans if type(needle) is bool else members)
    )


def _index(items: list[Any]) -> Callable[[Any], bool] | None:
    if any(item is None or type(item) is bool for item in items):
        return None
    numbers, exact = frozenset(map(_number, items)), exact_index(items)
    return lambda needle: needle in numbers if type(needle) in _NUMBERS else exact(needle)


def _contains(quantifier: Callable[[Any], bool]) -> Callable[..., bool]:
    def contains(*lists: Any) -> bool:
        if [type(items) for items in lists] != [list, list]:
            return False
        return quantifier(any(identical(own, item) for own in lists[0]) for item in lists[1])

    return contains


def divide(a: float, b: float) -> float:
    return a / b if b else a * copysign(inf, b)


def remainder(a: Any, b: Any, *_: Any) -> float:
    a, b = _number(a), _number(b)
    return fmod(a, b) if b and not isinf(a) else nan


def minus(*terms: Any) -> Any:
    return reduce(operator.sub, map(_number, terms if len(terms) > 1 else (0, *terms)))


def _join(*parts: Any) -> str:
    joined = "".join(map(as_text, parts))
    return joined.strip() if len(parts) > 1 else joined


def _substring(value: Any, start: Any, *length: Any) -> str:
    text, start = as_text(value), int(_number(start))
    if abs(start) > len(text):
        return text
    return text[start:][: int(_number(length[0]))] if length else text[start:]


def _set(target: Any = None, *change: Any) -> Any:
    if len(change) < 2 or type(target) is not dict or type(change[0]) is not str:
        return target
    return {**target, change[0]: change[1]}


def _walk(value: Any, parts: Sequence[str]) -> Any:
    for part in filter(None, parts):
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list | tuple) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        else:
            return None
    return value


_contains_any = _contains(any)

#: The operators that no other implementation has.
EXTENSIONS = {
    "abs": derived(lambda a=0, *_: abs(_number(a))),
    "set": Operator(_set),
    "contains_all": predicate(_contains(all)),
    "contains_any": predicate(_contains_any),
    "contains_none": predicate(lambda *lists: not _contains_any(*lists)),
}

GO = Dialect(
    {
        **dialect.equalities(equal, identical),
        **dialect.orderings(comparable),
        **dialect.negations(bool),
        **EXTENSIONS,
        "+": derived(lambda *terms: sum(map(_number, terms))),
        "*": derived(lambda *factors: prod(map(_number, factors))),
        "-": derived(minus),
        "/": derived(lambda *terms: reduce(divide, map(_number, terms))),
        "%": derived(remainder),
        "min": derived(lambda *values: min(map(_number, values), default=None)),
        "max": derived(lambda *values: max(map(_number, values), default=None)),
        "cat": derived(_join),
        "substr": derived(_substring),
        "in": predicate(_within),
        "merge": Operator(dialect.merge),
    },
    bool,
    as_text,
    _walk,
    _index,
    blanks=(None,),
    spreads=True,
    sees_outward=True,
)
