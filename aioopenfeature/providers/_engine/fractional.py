"""flagd's `fractional` operator, in both versions of its hash."""

from bisect import bisect_right
from collections.abc import Callable
from enum import StrEnum
from itertools import accumulate
from typing import Any

import cbor2
from mmh3 import mmh3_32_uintdigest as murmur3
from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.split import Split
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
from aioopenfeature.providers._engine.logic import Logic, Node, call_of, is_constant, parts_of

_MAX_TOTAL = 2**31 - 1
#: The head of CBOR's encoding of short text, by its length. The library takes longer to encode
#: one targeting key than all the rest of an evaluation takes.
_TEXT_HEADS = [bytes([0x60 + size] if size < 24 else [0x78, size]) for size in range(256)]


class Hashing(StrEnum):
    """What a split hashes."""

    V2 = "v2"  #: The input as UTF-8 text.
    V3 = "v3"  #: The input as canonical CBOR.


class Fractional(Struct, frozen=True):
    """Compiles the splits of one flag."""

    key: str
    hashing: Hashing
    strict: bool

    def value(self, logic: Logic, operands: list[Any]) -> Node:
        """Compile a split whose result goes into another operator."""
        draw = self._drawing(logic, operands)
        return lambda scope: drawn.variants[drawn.place] if (drawn := draw(scope)) else None

    def outcome(
        self, logic: Logic, operands: list[Any], answer_for: Callable[[Any], Answer]
    ) -> Evaluator:
        """Compile a split that picks the flag's variant, so that its answers say so."""
        draw = self._drawing(logic, operands)
        by, arms = _input_and_arms(operands)
        by_user = not by or _names_the_user(by[0])
        moves = any(call_of(part)[1][:1] == ["$flagd.timestamp"] for part in parts_of(arms))

        def computed(context: EvaluationContext) -> Answer:
            drawn = draw(context)
            if drawn is None:
                return answer_for(None)
            answer = answer_for(drawn.variants[drawn.place])
            if moves or answer.variant is None:
                return answer
            answer = replace(answer, split=_split(drawn.variants, drawn.weights, answer_for))
            return answer if by_user else with_unit(answer, drawn.hashed)

        weights = self._weights(arms) if is_constant(arms) else None
        if weights is None:
            return computed
        variants = [arm[0] for arm in arms]
        split = _split(variants, weights, answer_for)
        answers = [
            a if a.variant is None else replace(a, split=split) for a in map(answer_for, variants)
        ]
        ends, total = list(accumulate(weights)), sum(weights)
        encode = self._text_encoder(b"" if by else self._prefix())
        read = self._input(logic, by[0]) if by else _targeting_key

        def prepared(context: EvaluationContext) -> Answer:
            text = read(context)
            if type(text) is not str:
                return computed(context)
            hashed = encode(text)
            answer = answers[bisect_right(ends, murmur3(hashed) * total >> 32)]
            return answer if by_user else with_unit(answer, hashed)

        return prepared

    def _prefix(self) -> bytes:
        """What comes before the targeting key when a split names no input of its own."""
        if self.hashing is Hashing.V2:
            return utf8(self.key)
        return b"\x82" + _cbor(self.key)

    def _text_encoder(self, prefix: bytes) -> Callable[[str], bytes]:
        if self.hashing is Hashing.V2:
            return lambda text: prefix + utf8(text)

        def encode(text: str) -> bytes:
            if text.isascii() and len(text) < 256:
                return prefix + _TEXT_HEADS[len(text)] + text.encode()
            return prefix + _cbor(text)

        return encode

    def _input(self, logic: Logic, rule: Any) -> Node:
        if not self.strict:
            return replace(logic, keeps_absence=False).value(rule)
        builtins = {**logic.builtins, "targetingKey": _targeting_key}
        return replace(logic, builtins=builtins).value(rule)

    def _drawing(self, logic: Logic, operands: list[Any]) -> Callable[[Any], "_Draw | None"]:
        """Compile a split that works everything out for each user. None means no arm."""
        by, arms = _input_and_arms(operands)
        read = self._input(logic, by[0]) if by else None
        read_arms, read_user = logic.value(arms), logic.variable("targetingKey")
        by_key, by_text = self._text_encoder(self._prefix()), self._text_encoder(b"")
        lacks = "targeting key"
        if by and not _names_the_user(by[0]):
            lacks = " and ".join(map(repr, _attributes(by[0]))) or "a computed value"
        warn = logic.warn

        def draw(scope: Any) -> _Draw | None:
            value, arms = read and read(scope), read_arms(scope)
            if type(value) is list:  # What might have been the input is the first arm.
                if not read_user(scope):
                    return None
                value, arms = None, [value, *arms]
            elif read and value is None and (self.strict or self.hashing is Hashing.V3):
                return self._no_input(lacks)
            if value is None:
                if not (user := read_user(scope)):
                    return self._no_input(lacks)
                hashed = by_key(user)
            elif type(value) is str:
                hashed = by_text(value)
            elif self.hashing is Hashing.V3:
                hashed = _cbor(value)
            else:
                warn('with fractional="v2", a split needs text to hash')
                return None
            weights = self._weights(arms)
            if weights is None:
                if all(type(arm) is not list or None not in arm[1:] for arm in arms):
                    warn(
                        f"a split's weights must be whole, and add up to between 1 and {_MAX_TOTAL}"
                    )
                return None
            place = bisect_right(list(accumulate(weights)), murmur3(hashed) * sum(weights) >> 32)
            return _Draw([arm[0] for arm in arms], weights, place, hashed)

        return draw

    def _no_input(self, lacks: str) -> "_Draw | None":
        if self.strict:
            message = f"Flag {self.key!r} splits users by {lacks}, and the context has none"
            raise TargetingKeyMissingError(message)
        return None

    def _weights(self, arms: list[Any]) -> list[int] | None:
        """Give the arms' weights, or None if they make no split."""
        weights = []
        for arm in arms:
            if type(arm) is not list or not arm or (len(arm) > 2 and self.strict):
                return None
            weight = arm[1] if len(arm) > 1 else 1
            if not self.strict or self.hashing is Hashing.V2:
                weight = 1 if weight is None and not self.strict else whole(weight)
            if type(weight) is not int:
                return None
            weights.append(max(weight, 0))
        return weights if 0 < sum(weights) <= _MAX_TOTAL else None


class _Draw(Struct, frozen=True):
    variants: list[Any]
    weights: list[int]
    place: int
    hashed: bytes


def _input_and_arms(operands: list[Any]) -> tuple[list[Any], list[Any]]:
    start = bool(operands) and type(operands[0]) is not list
    return operands[:start], operands[start:]


def _targeting_key(context: EvaluationContext) -> str | None:
    """An empty key names nobody."""
    return context._primary or None


def _attributes(rule: Any) -> list[Any]:
    """Give the names that a rule reads, but for the flag's key."""
    names = [args[0] for name, args in map(call_of, parts_of(rule)) if name == "var" and args]
    return [name for name in names if name != "$flagd.flagKey"]


def _names_the_user(rule: Any) -> bool:
    """Say whether a split's input is the whole targeting key, with at most fixed text around it."""
    operators = {call_of(part)[0] for part in parts_of(rule)}
    names = _attributes(rule)
    return operators <= {"cat", "var"} and bool(names) and all(n == "targetingKey" for n in names)


def _split(
    variants: list[Any], weights: list[int], answer_for: Callable[[Any], Answer]
) -> Split | None:
    shares: dict[str, int] = {}
    for variant, weight in zip(variants, weights, strict=True):
        if (name := answer_for(variant).variant) is not None:
            shares[name] = shares.get(name, 0) + weight
    return split_of(shares)


def _cbor(value: Any) -> bytes:
    return cbor2.dumps(_with_integers(to_plain(value)), canonical=True)


def _with_integers(value: Any) -> Any:
    """The hash takes 2.0 for 2, as far as 64 bits reach."""
    if type(value) is dict:
        return {name: _with_integers(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_with_integers, value))
    fits = type(value) is float and value.is_integer() and -(2**63) <= value < 2**64
    return int(value) if fits else value
