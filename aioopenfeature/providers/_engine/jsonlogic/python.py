"""JsonLogic as flagd's Python engine reads it, which is the dialect of `fractional="v3"`.

Users' arms depend on every coercion here, so even the odd ones stay: `cat` writes true as `True`.
"""

import operator
from collections.abc import Callable, Sequence
from math import isnan, nan, prod
from typing import Any

from aioopenfeature._model.log import logger
from aioopenfeature.providers._engine import dialect
from aioopenfeature.providers._engine.dialect import Dialect, Operator, derived, predicate

_NUMBERS = (int, float, bool)


def _truthy(value: Any) -> bool:
    return (bool(value) and value == value) or type(value) is dict


def _number(value: Any) -> Any:
    while type(value) is list and len(value) == 1:
        value = value[0]
    if type(value) in _NUMBERS:
        return value
    if value is None or value == []:
        return 0
    try:
        return nan if value.strip().lower().endswith("inf") else float(value)
    except (AttributeError, ValueError):
        return nan


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is list:
        return ",".join(map(_text, value))
    if type(value) is dict:
        return "[object Object]"
    if type(value) is float:
        return f"{value:.15g}"
    return "null" if value is None else str(value)


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    if type(a) not in _NUMBERS and type(b) not in _NUMBERS and str in (type(a), type(b)):
        return _text(a), _text(b)
    return _number(a), _number(b)


def _equal(a: Any, b: Any) -> bool:
    if type(a) is type(b):
        return a is b if type(a) in (list, dict) else bool(a == b)
    if type(a) in _NUMBERS or type(b) in _NUMBERS:
        return bool(_number(a) == _number(b))
    return a is not None and b is not None and str in (type(a), type(b)) and _text(a) == _text(b)


def _within(needle: Any = None, haystack: Any = None, *_: Any) -> bool:
    if type(haystack) is str:
        return needle is not None and _text(needle) in haystack
    return type(haystack) is list and needle in haystack


def _index(items: list[Any]) -> Callable[[Any], bool]:
    members = frozenset(items)
    return lambda needle: type(needle) not in (list, dict) and needle in members


def _substring(value: Any = None, start: Any = None, length: Any = None, *_: Any) -> str:
    start = _number(start)
    rest = _text(value)
    if -1 < start < 0:
        return ""
    rest = rest if isnan(start) else rest[int(start) :]
    if length is None:
        return rest
    return "" if isnan(length := _number(length)) else rest[: int(length)]


def _minus(a: Any = None, b: Any = None, *_: Any) -> Any:
    return -_number(a) if b is None else _number(a) - _number(b)


def _log(value: Any = None, *_: Any) -> Any:
    logger.debug("A flag's rule logged %r", value)
    return value


def _walk(value: Any, parts: Sequence[str]) -> Any:
    for part in parts:
        if isinstance(value, dict):
            value = value.get(part)
        elif not isinstance(value, list | tuple | str):
            return None
        elif part == "length":
            return len(value)
        elif part.isdecimal() and part == str(place := int(part)) and place < len(value):
            value = value[place]
        else:
            return None
    return value


PYTHON = Dialect(
    {
        **dialect.equalities(_equal, operator.eq),
        **dialect.orderings(_comparable),
        **dialect.negations(_truthy),
        "+": derived(lambda *terms: sum(map(_number, terms))),
        "*": derived(lambda *factors: prod(map(_number, factors))),
        "-": derived(_minus),
        "/": derived(lambda a=None, b=None, *_: _number(a) / _number(b)),
        "%": derived(lambda a=None, b=None, *_: _number(a) % _number(b)),
        "min": derived(lambda *values: min(map(_number, values), default=nan)),
        "max": derived(lambda *values: max(map(_number, values), default=nan)),
        "cat": derived(lambda *parts: "".join(map(_text, parts))),
        "substr": derived(_substring),
        "in": predicate(_within),
        "merge": Operator(dialect.merge),
        "log": Operator(_log),
    },
    _truthy,
    _text,
    _walk,
    _index,
)
