"""JsonLogic as flagd's JavaScript engine reads it, which is the dialect of `fractional="v2"`.

Where that engine fails on a word that is no number, this does as the flagd server does, and
matches nothing. The server is written in Go, so much is shared with that dialect.
"""

from functools import reduce
from math import prod
from typing import Any

import attrs

from aioopenfeature.providers._engine import dialect
from aioopenfeature.providers._engine.dialect import derived, predicate
from aioopenfeature.providers._engine.jsonlogic import go
from aioopenfeature.providers._engine.jsonlogic.python import PYTHON


def _text(value: Any) -> str:
    if type(value) is list:
        return ",".join(map(_text, value))
    if type(value) is bool:
        return "true" if value else "false"
    return PYTHON.text(value) if type(value) is dict else go.as_text(value)


def _equal(a: Any, b: Any) -> bool:
    if a is None or b is None:
        return str not in (type(a), type(b)) and go.coerce(a) == go.coerce(b)
    return go.equal(a, b)


def _within(needle: Any = None, haystack: Any = None, *_: Any) -> bool:
    if type(haystack) is str:
        return needle is not None and _text(needle) in haystack
    return type(haystack) is list and any(go.identical(needle, item) for item in haystack)


RELEASED_FLAGD = attrs.evolve(
    go.GO,
    operators={
        **PYTHON.operators,
        **dialect.equalities(_equal, go.identical),
        **dialect.orderings(go.comparable),
        **dialect.negations(bool),
        "+": derived(lambda *terms: sum(map(go.coerce, terms))),
        "*": derived(lambda *factors: prod(map(go.coerce, factors))),
        "-": derived(lambda *terms: go.minus(*map(go.coerce, terms))),
        "/": derived(lambda *terms: reduce(go.divide, map(go.coerce, terms))),
        "%": derived(lambda *terms: go.remainder(*map(go.coerce, terms))),
        "cat": derived(lambda *parts: "".join(map(_text, parts))),
        "in": predicate(_within),
    },
    text=_text,
    walk=PYTHON.walk,
    index=go.exact_index,
    sees_outward=False,
)
