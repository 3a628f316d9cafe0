"""Rules that flagd serves, but that hardly ever mean what their author wanted."""

from typing import Any

from aioopenfeature.providers._engine.jsonlogic.compiler import (
    MISNAMED_KEY,
    NESTED,
    call_of,
    is_constant,
)
from aioopenfeature.providers._engine.nodes import Warn

#: After the first operand of these, a name is looked up in a list's item and not in the context.
_OVER_ITEMS = ("map", "reduce", "filter", "all", "some", "none")


def warn_of_likely_mistakes(rule: Any, warn: Warn, is_condition: bool = False) -> None:
    """Say what is probably wrong with a rule, and how to mend it."""
    name, operands = (None, rule) if type(rule) is list else call_of(rule)
    if name == "var" and operands[:1] == ["targeting_key"]:
        warn(MISNAMED_KEY)
    elif name == "fractional":
        _check_split(operands, warn, is_condition)
    for place, operand in enumerate(operands[:1] if name in _OVER_ITEMS else operands):
        if type(operand) not in NESTED or is_constant(operand):
            continue
        last = place == len(operands) - 1
        if name in ("if", "?:"):
            tested = is_condition or (place % 2 == 0 and not last)
        elif name in ("and", "or"):
            tested = is_condition or (name == "and" and not last)
        else:
            tested = name in ("!", "!!")
        warn_of_likely_mistakes(operand, warn, tested)


def _check_split(operands: list[Any], warn: Warn, is_condition: bool) -> None:
    results = [arm[0] for arm in operands if type(arm) is list and arm]
    if len(results) < 2:
        return
    if type(text := operands[0]) is str:
        warn(
            f"its fractional hashes the fixed text {text!r:.60}, so every user gets the same arm; "
            f"to hash an attribute, write {{'var': {text!r:.60}}}"
        )
    if is_condition and all(type(result) is str and result for result in results):
        warn(
            "a fractional stands as a condition, where every arm's name is true, so it splits "
            "nobody; move it to where the rule gives its variant, such as a branch of the if"
        )
