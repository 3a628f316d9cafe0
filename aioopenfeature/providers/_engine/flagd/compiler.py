"""Compiling flags of flagd's format."""

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial
from time import time
from typing import Any

import attrs

from aioopenfeature._model.flags import FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import freeze_mapping, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._engine.dialect import Dialect, Operator, predicate
from aioopenfeature.providers._engine.fields import Checker, as_name
from aioopenfeature.providers._engine.flag_set import (
    Answer,
    Data,
    Evaluator,
    failure,
    whole,
)
from aioopenfeature.providers._engine.flagd.format import Reader
from aioopenfeature.providers._engine.flagd.fractional import Fractional, Hashing
from aioopenfeature.providers._engine.flagd.mistakes import warn_of_likely_mistakes
from aioopenfeature.providers._engine.jsonlogic.compiler import FORMS, Logic, call_of, is_constant
from aioopenfeature.providers._engine.jsonlogic.go import EXTENSIONS
from aioopenfeature.providers._engine.jsonlogic.javascript import RELEASED_FLAGD
from aioopenfeature.providers._engine.jsonlogic.python import PYTHON
from aioopenfeature.providers._engine.nodes import MalformedError, Node, Part, Pipe, Warn, always
from aioopenfeature.providers._engine.packing import Pool
from aioopenfeature.providers._engine.versions import Spelling, precedence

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
_targeting_key = operator.attrgetter("_targeting_key")


class FlagdDefinitions:
    """The flags of a document in flagd's format."""

    def __init__(self, document: object, hashing: Hashing, checker: Checker) -> None:
        self.checker = checker
        self._hashing = hashing
        self._dialect = _dialect(hashing, checker.strict)
        self._pool = Pool()
        self._reader = Reader(document, {*FORMS, *self._dialect.operators, "fractional"}, checker)
        self.flags: Mapping[str, Any] = self._reader.flags
        self.shared: object = [self._reader.metadata, self._reader.evaluators]

    def read(self, key: str) -> tuple[Data, int]:
        return self._reader.read(key)

    def compile(self, key: str, flag: Data, warn: Warn) -> Evaluator:
        pool, rule = self._pool, flag["targeting"]
        definition = "variants", flag["variants"], flag["defaultVariant"], flag["metadata"]
        variants = pool.once(definition, lambda: self._variants(flag))
        if flag["state"] == "DISABLED":
            return pool.once(("disabled", id(variants)), lambda: always(variants.disabled()))
        if flag["has_stray_split"]:
            warn("its fractional is ignored, as it is a field of the flag; put it under targeting")
        if rule in (None, {}):
            return pool.once(
                ("static", id(variants)), lambda: always(variants.default(Reason.STATIC))
            )
        warn_of_likely_mistakes(rule, warn)
        strict = self.checker.strict
        fractional = Fractional(key, self._hashing, strict, variants)
        builtins: dict[str, Node] = {
            "targetingKey": _targeting_key,
            "$flagd": lambda _: {"flagKey": key, "timestamp": int(time())},
            "$flagd.flagKey": always(key),
        }
        logic = Logic(self._dialect, builtins, warn, {"fractional": fractional.value}, strict)
        return _outcome(logic, fractional, pool, rule)

    def _variants(self, flag: Data) -> "_Variants":
        values = to_plain(flag["variants"])
        if not self.checker.strict:
            values = {name: whole(value) for name, value in values.items()}
        notes = flag["metadata"]
        metadata = self._pool.once((notes,), lambda: freeze_mapping(notes, "flag metadata"))
        return _Variants(values, flag["defaultVariant"], metadata, self._hashing)


class _Variants(Part, frozen=True):
    """Called with a rule's result, it gives the answer. Flags with equal variants share it."""

    values: dict[str, Any]
    default_name: str | None
    metadata: Mapping[str, Any]
    hashing: Hashing

    def __call__(self, result: Any) -> Answer:
        if result is None:
            return self.default(Reason.DEFAULT)
        name = as_name(result if self.hashing is Hashing.V3 else whole(result))
        return self._answer(name, Reason.TARGETING_MATCH)

    def default(self, reason: Reason) -> Answer:
        if self.default_name is None:
            return FlagResolutionDetails(None, None, None, Reason.DEFAULT, None, self.metadata)
        return self._answer(self.default_name, reason)

    def disabled(self) -> Answer:
        return FlagResolutionDetails(None, None, None, Reason.DISABLED, None, self.metadata)

    def _answer(self, name: str, reason: Reason) -> Answer:
        if name not in self.values:
            return failure(ErrorCode.GENERAL, "The flag's rule gave an unknown variant")
        if (value := self.values[name]) is None:
            return failure(ErrorCode.TYPE_MISMATCH, f"The flag's variant {name!r} has no value")
        return FlagResolutionDetails(value, None, None, reason, name, self.metadata)


def _outcome(logic: Logic, fractional: Fractional, pool: Pool, rule: Any) -> Evaluator:
    """Compile a rule that stands where its result is the flag's variant."""
    answer_for = fractional.answer_for
    if is_constant(rule):
        return pool.once(("result", id(answer_for), rule), lambda: _shared(pool, answer_for(rule)))
    name, operands = call_of(rule)
    if name in ("if", "?:"):
        return logic.choice(operands, partial(_outcome, logic, fractional, pool))
    if name == "fractional":
        return fractional.outcome(logic, operands, pool)
    if name in ("and", "or") and len(operands) > 1:
        first = logic.value({name: operands[:-1]})
        last = _outcome(logic, fractional, pool, operands[-1])
        truthy, decisive = logic.dialect.truthy, name == "or"

        def decide(context: EvaluationContext) -> Answer:
            result = first(context)
            return answer_for(result) if truthy(result) is decisive else last(context)

        return decide
    return Pipe(logic.value(rule), answer_for).run


def _shared(pool: Pool, answer: Answer) -> Evaluator:
    """Flags whose other variants differ can still share a fixed answer, such as "off"."""
    content = answer.variant, answer.value, answer.reason, answer.error_message
    return pool.once(("answer", *content, id(answer.flag_metadata)), lambda: always(answer))


def _affix(name: str, holds: Callable[[str, str], bool]) -> Operator:
    def compare(text: Any = None, affix: Any = None, *others: Any) -> bool | None:
        if type(text) is type(affix) is str and not others:
            return holds(text, affix)
        if text is None or affix is None:
            return None
        raise MalformedError(f"{name} needs two pieces of text")

    return Operator(compare, is_test=True, shortcut=holds, shortcut_types=(str,))


def _sem_ver(
    spelling: Spelling, left: Any = None, sign: Any = None, right: Any = None, *others: Any
) -> bool | None:
    if left is None or right is None:
        return None
    holds = _VERSION_TESTS.get(str(sign))
    if holds is None or others:
        raise MalformedError(
            f"sem_ver needs two versions, with one of {list(_VERSION_TESTS)} between"
        )
    a, b = precedence(str(left), spelling), precedence(str(right), spelling)
    if a is None or b is None:
        raise MalformedError("sem_ver met a value that is not a version")
    return holds(a, b)


@cache
def _dialect(hashing: Hashing, strict: bool) -> Dialect:
    base = PYTHON if hashing is Hashing.V3 else RELEASED_FLAGD
    spelling = Spelling.SHORT_WITH_LABEL if hashing is Hashing.V3 else Spelling.SHORT
    operators = {
        **base.operators,
        **({} if strict else EXTENSIONS),
        "starts_with": _affix("starts_with", str.startswith),
        "ends_with": _affix("ends_with", str.endswith),
        "sem_ver": predicate(partial(_sem_ver, spelling)),
    }
    return attrs.evolve(base, operators=operators)
