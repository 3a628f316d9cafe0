"""What differs between implementations of JsonLogic, and the operators that do not."""

import operator
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import attrs

from aioopenfeature.providers._engine.nodes import MalformedError
from aioopenfeature.providers._engine.spellings import both_instants


class Absent(Enum):
    """What an operator makes of an operand that the context lacks."""

    IS_NULL = auto()  #: The operator sees null.
    NO_MATCH = auto()  #: The result is false.
    STAYS_ABSENT = auto()  #: The result is absent too, so it cannot match further up.


@attrs.frozen
class Operator:
    """A function of operands that have all been evaluated.

    `is_test` promises a boolean or null, whose truth is the same in every dialect. `shortcut`
    does the function's work for two values of one of the types in `shortcut_types`, unless
    they are times.
    """

    function: Callable[..., Any]
    absent: Absent = Absent.IS_NULL
    is_test: bool = False
    shortcut: Callable[[Any, Any], bool] | None = None
    shortcut_types: tuple[type, ...] = (str, int, bool)


@attrs.frozen
class Dialect:
    """One engine's JsonLogic. All agree on well-typed data, and differ in how they coerce."""

    operators: Mapping[str, Operator]
    truthy: Callable[[Any], bool]
    text: Callable[[Any], str]
    #: Follows the parts of a dotted name into a value, and gives None where it cannot.
    walk: Callable[[Any, Sequence[str]], Any]
    #: Turns a list of scalars into a test of membership that takes constant time, if it can.
    index: Callable[[list[Any]], Callable[[Any], bool] | None]
    #: The values that `missing` reports.
    blanks: tuple[Any, ...] = (None, "")
    #: Whether a lone operand that gives a list stands for the list of operands.
    spreads: bool = False
    #: Whether a name inside `some` and its like is first looked up outside them.
    sees_outward: bool = False


def predicate(
    function: Callable[..., bool | None], shortcut: Callable[[Any, Any], bool] | None = None
) -> Operator:
    return Operator(function, is_test=True, shortcut=shortcut)


def derived(function: Callable[..., Any]) -> Operator:
    return Operator(function, Absent.STAYS_ABSENT)


def orderings(comparable: Callable[[Any, Any], tuple[Any, Any]]) -> dict[str, Operator]:
    """Make the four orderings from the way in which a dialect gives two values one type."""

    def ordering(holds: Callable[[Any, Any], bool]) -> Operator:
        def compare(a: Any = None, b: Any = None, c: Any = None, *_: Any) -> bool:
            x, y = both_instants(a, b) or comparable(a, b)
            if x != x or y != y:
                raise MalformedError("an ordering met a value that is not a number", False)
            return holds(x, y) and (c is None or compare(b, c))

        return Operator(compare, Absent.NO_MATCH, is_test=True, shortcut=holds)

    signs = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
    return {sign: ordering(holds) for sign, holds in signs.items()}


def equalities(
    loose: Callable[[Any, Any], bool], exact: Callable[[Any, Any], bool]
) -> dict[str, Operator]:
    def equality(is_equal: Callable[[Any, Any], bool], wanted: bool) -> Operator:
        def compare(a: Any = None, b: Any = None, *_: Any) -> bool:
            times = both_instants(a, b)
            return (times[0] == times[1] if times else bool(is_equal(a, b))) is wanted

        return predicate(compare, operator.eq if wanted else operator.ne)

    return {
        "==": equality(loose, True),
        "!=": equality(loose, False),
        "===": equality(exact, True),
        "!==": equality(exact, False),
    }


def negations(truthy: Callable[[Any], bool]) -> dict[str, Operator]:
    return {
        "!": predicate(lambda a=None, *_: not truthy(a)),
        "!!": predicate(lambda a=None, *_: truthy(a)),
    }


def merge(*parts: Any) -> list[Any]:
    return [item for part in parts for item in (part if type(part) is list else [part])]
