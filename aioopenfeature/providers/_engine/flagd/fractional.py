"""flagd's `fractional` operator, in both versions of its hash."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import accumulate
from typing import Any, NamedTuple

import cbor2
from mmh3 import mmh3_32_uintdigest as murmur3
from msgspec.structs import replace

from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import TargetingKeyMissingError
from aioopenfeature.providers._engine.flag_set import (
    Answer,
    Evaluator,
    split_of,
    utf8,
    whole,
    with_unit,
)
from aioopenfeature.providers._engine.jsonlogic.compiler import (
    Logic,
    call_of,
    is_constant,
    parts_of,
)
from aioopenfeature.providers._engine.nodes import Node, Part, Warn
from aioopenfeature.providers._engine.packing import Pool

_MAX_TOTAL = 2**31 - 1
#: The head of CBOR's encoding of short text, by its length. The library takes longer to encode
#: one targeting key than all the rest of an evaluation takes.
_TEXT_HEADS = tuple(bytes([0x60 + size] if size < 24 else [0x78, size]) for size in range(256))
_NO_HEADS = (b"",) * 256


class Hashing(StrEnum):
    """What a split hashes."""

    V2 = "v2"  #: The input as UTF-8 text.
    V3 = "v3"  #: The input as canonical CBOR.


class _FixedArms(Part, frozen=True):
    """Arms that are the same for every user. If their weights make no split, there is no answer."""

    arms: tuple[Any, ...]
    #: The running totals of the weights.
    ends: tuple[int, ...]
    answers: tuple[Answer, ...]


class Fractional(Part, frozen=True):
    """Compiles the splits of one flag."""

    key: str
    hashing: Hashing
    strict: bool
    #: Gives the answer for a rule's result.
    answer_for: Callable[[Any], Answer]

    def value(self, logic: Logic, operands: list[Any]) -> Node:
        """Compile a split whose result goes into another operator."""
        return self._general(logic, operands).variant

    def outcome(self, logic: Logic, operands: list[Any], pool: Pool) -> Evaluator:
        """Compile a split that picks the flag's variant, so that its answers say so."""
        general = self._general(logic, operands)
        arms = general.arms
        if not isinstance(arms, tuple):
            return general.answer
        fixed = pool.once(("arms", id(self.answer_for), arms), lambda: self._fixed(arms))
        if not fixed.answers:
            return general.answer
        heads = _TEXT_HEADS if self.hashing is Hashing.V3 else _NO_HEADS
        prefix = b"" if general.read else self.prefix()
        general = replace(general, arms=fixed.arms)
        ends, answers = fixed.ends, fixed.answers
        return _Prepared(general.read, prefix, heads, ends, ends[-1], answers, general).answer

    def _fixed(self, arms: tuple[Any, ...]) -> _FixedArms:
        weights = self.weights(arms)
        if weights is None:
            return _FixedArms(arms, (), ())
        return _FixedArms(arms, tuple(accumulate(weights)), tuple(self.answers(arms, weights)))

    def prefix(self) -> bytes:
        """Give what comes before the targeting key when a split names no input of its own."""
        return (
            self.encode(self.key) if self.hashing is Hashing.V2 else b"\x82" + self.encode(self.key)
        )

    def encode(self, value: Any) -> bytes:
        if self.hashing is Hashing.V2:
            return utf8(value)
        if type(value) is str and len(text := utf8(value)) < len(_TEXT_HEADS):
            return _TEXT_HEADS[len(text)] + text
        return cbor2.dumps(_with_integers(to_plain(value)), canonical=True)

    def weights(self, arms: Sequence[Any]) -> list[int] | None:
        """Give the arms' weights, or None if they make no split."""
        weights = []
        for arm in arms:
            if type(arm) not in (list, tuple) or not arm or (len(arm) > 2 and self.strict):
                return None
            weight = arm[1] if len(arm) > 1 else 1
            if not self.strict or self.hashing is Hashing.V2:
                weight = 1 if weight is None and not self.strict else whole(weight)
            if type(weight) is not int:
                return None
            weights.append(max(weight, 0))
        return weights if 0 < sum(weights) <= _MAX_TOTAL else None

    def answers(self, arms: Sequence[Any], weights: list[int]) -> list[Answer]:
        """Give each arm's answer. An arm of null has the default variant's share."""
        answers = [self.answer_for(arm[0]) for arm in arms]
        shares: dict[str, int] = {}
        for answer, weight in zip(answers, weights, strict=True):
            if answer.variant is not None:
                shares[answer.variant] = shares.get(answer.variant, 0) + weight
        split = split_of(shares)
        return [a if a.variant is None else replace(a, split=split) for a in answers]

    def _general(self, logic: Logic, operands: list[Any]) -> "_General":
        by, arms = _input_and_arms(operands)
        read, needs = None, None
        if by:
            if self.strict:
                inner = replace(logic, builtins={**logic.builtins, "targetingKey": _targeting_key})
            else:
                inner = replace(logic, keeps_absence=False)
            read = inner.value(by[0])
            if not _names_the_user(by[0]):
                needs = " and ".join(map(repr, _attributes(by[0]))) or "a computed value"
        # Inside `map` and its like, the name is looked up in a list's item.
        user = logic.variable("targetingKey") if logic.outer else logic.builtins["targetingKey"]
        if is_constant(arms):
            fixed = tuple([tuple(arm) if type(arm) is list else arm for arm in arms])
            return _General(self, read, needs, user, fixed, False, logic.warn)
        moves = "$flagd.timestamp" in _attributes(arms)
        return _General(self, read, needs, user, logic.value(arms), moves, logic.warn)


class _Draw(NamedTuple):
    arms: Sequence[Any]
    weights: list[int]
    place: int
    hashed: bytes
    by_user: bool


class _General(Part, frozen=True):
    """A split that works everything out for each user."""

    flag: Fractional
    #: Reads the split's own input, if it has one.
    read: Node | None
    #: The attributes that are hashed, for a message. None if the targeting key is.
    needs: str | None
    user: Node
    arms: tuple[Any, ...] | Node
    #: Whether the weights change with time, as in a progressive rollout.
    moves: bool
    warn: Warn

    def variant(self, scope: Any) -> Any:
        drawn = self._draw(scope)
        return drawn.arms[drawn.place][0] if drawn else None

    def answer(self, context: EvaluationContext) -> Answer:
        drawn = self._draw(context)
        if drawn is None or self.moves:
            return self.flag.answer_for(drawn and drawn.arms[drawn.place][0])
        answer = self.flag.answers(drawn.arms, drawn.weights)[drawn.place]
        return with_unit(answer, drawn.hashed) if self.needs and not drawn.by_user else answer

    def _draw(self, scope: Any) -> _Draw | None:
        """Pick an arm. None leaves the user to the default variant."""
        flag, value = self.flag, self.read(scope) if self.read else None
        arms = self.arms if isinstance(self.arms, tuple) else self.arms(scope)
        if type(value) is list:  # What might have been the input is the first arm.
            if not self.user(scope):
                return None
            value, arms = None, [value, *arms]
        elif value is None:
            # Without its input, the flagd server falls back on the targeting key.
            falls_back = not self.read or (not flag.strict and flag.hashing is Hashing.V2)
            if not (falls_back and self.user(scope)):
                if flag.strict:
                    by = self.needs or "targeting key"
                    message = f"Flag {flag.key!r} splits users by {by}, and the context has none"
                    raise TargetingKeyMissingError(message)
                return None
        elif type(value) is not str and flag.hashing is Hashing.V2:
            self.warn('with fractional="v2", a split needs text to hash')
            return None
        weights = flag.weights(arms)
        if weights is None:
            if all(type(arm) is not list or None not in arm[1:] for arm in arms):
                self.warn(f"a split's weights must be whole, and add up to 1 to {_MAX_TOTAL:,}")
            return None
        by_user = value is None
        hashed = flag.prefix() + flag.encode(self.user(scope)) if by_user else flag.encode(value)
        place = bisect_right(list(accumulate(weights)), murmur3(hashed) * sum(weights) >> 32)
        return _Draw(arms, weights, place, hashed, by_user)


class _Prepared(Part, frozen=True):
    """A split with fixed arms, whose answers are built beforehand."""

    read: Node | None
    prefix: bytes
    heads: tuple[bytes, ...]
    ends: tuple[int, ...]
    total: int
    answers: tuple[Answer, ...]
    general: _General

    def answer(self, context: EvaluationContext) -> Answer:
        value = (context._targeting_key or None) if self.read is None else self.read(context)
        if type(value) is str and value.isascii() and (size := len(value)) < 256:
            hashed = self.prefix + self.heads[size] + value.encode()
        elif type(value) is str or (type(value) is int and self.heads is _TEXT_HEADS):
            hashed = self.prefix + self.general.flag.encode(value)
        else:
            return self.general.answer(context)
        answer = self.answers[bisect_right(self.ends, murmur3(hashed) * self.total >> 32)]
        return with_unit(answer, hashed) if self.general.needs else answer


def _input_and_arms(operands: list[Any]) -> tuple[list[Any], list[Any]]:
    start = bool(operands) and type(operands[0]) is not list
    return operands[:start], operands[start:]


def _targeting_key(context: EvaluationContext) -> str | None:
    """An empty key names nobody."""
    return context._targeting_key or None


def _attributes(rule: Any) -> list[Any]:
    """Give the names that a rule reads, but for the flag's key."""
    names = [args[0] for name, args in map(call_of, parts_of(rule)) if name == "var" and args]
    return [name for name in names if name != "$flagd.flagKey"]


def _names_the_user(rule: Any) -> bool:
    """Say whether a split's input is the whole targeting key, with at most fixed text around it."""
    operators = {call_of(part)[0] for part in parts_of(rule)}
    names = _attributes(rule)
    return operators <= {"cat", "var"} and bool(names) and all(n == "targetingKey" for n in names)


def _with_integers(value: Any) -> Any:
    """The hash takes 2.0 for 2, as far as 64 bits reach."""
    if type(value) is dict:
        return {name: _with_integers(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_with_integers, value))
    fits = type(value) is float and value.is_integer() and -(2**63) <= value < 2**64
    return int(value) if fits else value
