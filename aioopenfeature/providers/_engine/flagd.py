"""Compiling flags of flagd's format."""

import operator
from collections.abc import Callable
from functools import cache
from time import time
from typing import Any

import attrs

from aioopenfeature._model.flags import FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import freeze_mapping, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._engine.dialect import Dialect, MalformedError, test
from aioopenfeature.providers._engine.fields import as_name
from aioopenfeature.providers._engine.flag_set import (
    Answer,
    Evaluator,
    FlagSet,
    Warn,
    always,
    failure,
    whole,
)
from aioopenfeature.providers._engine.flagd_format import read_flags
from aioopenfeature.providers._engine.fractional import Fractional, Hashing
from aioopenfeature.providers._engine.logic import FORMS, Logic, Node, call_of, is_constant
from aioopenfeature.providers._engine.logic_go import EXTENSIONS, RELEASED_FLAGD
from aioopenfeature.providers._engine.logic_python import PYTHON
from aioopenfeature.providers._engine.versions import precedence

_VERSION_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "^": lambda a, b: a[0] == b[0],
    "~": lambda a, b: a[:2] == b[:2],
}
_targeting_key = operator.attrgetter("_primary")


def compile_flagd(
    document: object, hashing: Hashing, *, strict: bool, previous: FlagSet | None = None
) -> FlagSet:
    """Compile a flagd definition. A mistake that is not served is a `ValueError`."""
    dialect = _dialect(hashing, strict)

    def compile_flag(key: str, flag: dict[str, Any], warn: Warn) -> Evaluator:
        return _Flag(flag, Fractional(key, hashing, strict)).compile(dialect, warn)

    flags = read_flags(document, {*FORMS, *dialect.operators, "fractional"}, strict=strict)
    return FlagSet(flags, compile_flag, strict=strict, previous=previous)


class _Flag:
    def __init__(self, flag: dict[str, Any], fractional: Fractional) -> None:
        self._fractional = fractional
        self._enabled = flag["state"] != "DISABLED"
        self._targeting = flag["targeting"]
        self._metadata = freeze_mapping(flag["metadata"], "flag metadata")
        self._matches = {
            name: self._answer(value if fractional.strict else whole(value), name)
            for name, value in flag["variants"].items()
        }
        default = self._matches.get(flag["defaultVariant"])
        self._default = self._answer(None, None, Reason.DEFAULT)
        if default is not None:
            reason = Reason.STATIC if self._targeting in (None, {}) else Reason.DEFAULT
            self._default = self._answer(default.value, default.variant, reason)

    def compile(self, dialect: Dialect, warn: Warn) -> Evaluator:
        if not self._enabled:
            return always(self._answer(None, None, Reason.DISABLED))
        if self._targeting in (None, {}):
            return always(self._default)
        key = self._fractional.key
        builtins: dict[str, Node] = {
            "targetingKey": _targeting_key,
            "$flagd": lambda _: {"flagKey": key, "timestamp": int(time())},
        }
        logic = Logic(dialect, builtins, warn, {"fractional": self._fractional.value})
        return self._outcome(logic, self._targeting)

    def _answer(self, value: Any, name: str | None, reason: str = Reason.TARGETING_MATCH) -> Answer:
        return FlagResolutionDetails(to_plain(value), None, None, reason, name, self._metadata)

    def _answer_for(self, result: Any) -> Answer:
        if result is None:
            return self._default
        name = as_name(result if self._fractional.hashing is Hashing.V3 else whole(result))
        answer = self._matches.get(name)
        if answer is None:
            message = (
                f"Flag {self._fractional.key!r}: its rule gave a variant that it does not have"
            )
            return failure(ErrorCode.GENERAL, message)
        return answer

    def _outcome(self, logic: Logic, rule: Any) -> Evaluator:
        """Compile a rule that stands where its result is the flag's variant."""
        answer_for = self._answer_for
        if is_constant(rule):
            return always(answer_for(rule))
        name, operands = call_of(rule)
        if name in ("if", "?:"):
            return logic.choice(operands, lambda branch: self._outcome(logic, branch))
        if name == "fractional":
            return self._fractional.outcome(logic, operands, answer_for)
        if name in ("and", "or") and len(operands) > 1:
            first, last = logic.value({name: operands[:-1]}), self._outcome(logic, operands[-1])
            truthy, decisive = logic.dialect.truthy, name == "or"

            def decide(context: EvaluationContext) -> Answer:
                result = first(context)
                return answer_for(result) if truthy(result) is decisive else last(context)

            return decide
        result = logic.value(rule)
        return lambda context: answer_for(result(context))


def _affix(name: str, holds: Callable[[str, str], bool]) -> Callable[..., bool | None]:
    def compare(text: Any = None, affix: Any = None, *others: Any) -> bool | None:
        if type(text) is type(affix) is str and not others:
            return holds(text, affix)
        if text is None or affix is None:
            return None
        raise MalformedError(f"{name} needs two pieces of text")

    return compare


def _sem_ver(left: Any = None, sign: Any = None, right: Any = None, *others: Any) -> bool | None:
    if left is None or right is None:
        return None
    holds = _VERSION_TESTS.get(str(sign))
    if holds is None or others:
        raise MalformedError(
            f"sem_ver needs two versions, with one of {list(_VERSION_TESTS)} between"
        )
    a, b = precedence(str(left), loose=True), precedence(str(right), loose=True)
    if a is None or b is None:
        raise MalformedError("sem_ver met a value that is not a version")
    return holds(a, b)


@cache
def _dialect(hashing: Hashing, strict: bool) -> Dialect:
    base = PYTHON if hashing is Hashing.V3 else RELEASED_FLAGD
    operators = {
        **base.operators,
        **({} if strict else EXTENSIONS),
        "starts_with": test(_affix("starts_with", str.startswith)),
        "ends_with": test(_affix("ends_with", str.endswith)),
        "sem_ver": test(_sem_ver),
    }
    return attrs.evolve(base, operators=operators)
