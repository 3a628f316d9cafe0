"""Reading and checking flagd's flag definitions.

flagd passes over many mistakes, and puts everybody in the default variant. When strict, each is a
mistake that names its place, while the last good flags are still being served.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from aioopenfeature.providers._engine.fields import (
    MAX_BYTES,
    Checker,
    as_name,
    mapping,
    operation_problem,
)
from aioopenfeature.providers._engine.flag_set import Data, ExpansionError
from aioopenfeature.providers._engine.jsonlogic.compiler import MAX_DEPTH, NESTED, TOO_DEEP

_FILE_FIELDS = ("flags", "metadata", "$evaluators")
_FLAG_FIELDS = ("state", "variants", "defaultVariant", "targeting", "metadata")


class _SharedRule(NamedTuple):
    """One of the `$evaluators`, with those that it refers to written out."""

    rule: Any
    size: int
    depth: int


class Reader:
    """Reads the flags of one document."""

    def __init__(self, document: object, operators: Collection[str], checker: Checker) -> None:
        if not isinstance(document, dict):
            raise ValueError('the top level must be a mapping with the key "flags"')
        top = checker.record("the top level", document, _FILE_FIELDS)
        if "flags" not in top:
            raise ValueError('the top level has no "flags"')
        self._operators = operators
        self._checker = checker
        self._strict = checker.strict
        self.metadata = self._metadata("metadata", checker.unpack("metadata", top.get("metadata")))
        self._metadata_size = _size_of(self.metadata)
        evaluators = checker.unpack("$evaluators", top.get("$evaluators"))
        self.evaluators = mapping("$evaluators", evaluators or {})
        self.flags = self._by_key(top["flags"])
        #: The shared rules that have been met. One that is still being written out is None.
        self._shared: dict[str, _SharedRule | None] = {}
        #: The deepest level, and the bytes of shared parts, in the flag that is being read.
        self._deepest = 0
        self._size = 0

    def read(self, key: str) -> tuple[Data, int]:
        """Give a flag's known fields with shared parts written out, and the bytes of those."""
        place, checker = f"flags.{key}", self._checker
        self._deepest, self._size = 0, self._metadata_size
        flag = checker.record(place, checker.unpack(place, self.flags[key]), _FLAG_FIELDS)
        state, variants, rule = flag.get("state"), flag.get("variants"), flag.get("targeting")
        if self._strict and state not in ("ENABLED", "DISABLED"):
            checker.mistake(f'{place}.state: must be "ENABLED" or "DISABLED"')
        if variants is None and not self._strict:
            variants = {}
        variants = mapping(f"{place}.variants", variants)
        default = flag.get("defaultVariant")
        default = None if default in (None, "") else as_name(default)
        if self._strict:
            checker.variants(f"{place}.variants", variants)
        checker.chosen(f"{place}.defaultVariant", default, variants)
        metadata = self._metadata(f"{place}.metadata", flag.get("metadata"))
        return {
            "state": state,
            "variants": variants,
            "defaultVariant": default,
            "targeting": self._targeting(f"{place}.targeting", rule, variants),
            "metadata": self.metadata | metadata,
            "has_stray_split": "fractional" in flag,
        }, self._size

    def _targeting(self, place: str, rule: Any, variants: Data) -> Any:
        if self._strict and rule is not None:
            mapping(place, rule)
        if type(rule) in NESTED:
            rule = self._rule(place, rule, 1)
            if self._strict:
                self._check_results(place, rule, variants)
        return rule

    def _rule(self, place: str, rule: Any, depth: int) -> Any:
        """Check a list or an operation, and give it with its `$ref`s written out."""
        if depth > self._deepest:
            self._descend(place, depth)
        name, operands = None, rule
        if type(rule) is dict:
            if len(rule) != 1:
                self._refuse_operation(place, rule)
                return rule
            [(name, operands)] = rule.items()
            if name == "$ref":
                return self._reference(place, as_name(operands), depth)
            if name not in self._operators:
                self._refuse_operation(place, rule)
            place = f"{place}.{name}"
        # An operator and its list of operands are one level.
        if type(operands) is list:
            operands = operands.copy()
            for index, operand in enumerate(operands):
                if type(operand) in NESTED:
                    operands[index] = self._rule(place, operand, depth + 1)
        elif type(operands) is dict:
            operands = self._rule(place, operands, depth + 1)
        if name == "fractional" and self._strict:
            operands = self._split(place, operands)
        return operands if name is None else {name: operands}

    def _refuse_operation(self, place: str, rule: Data) -> None:
        if self._strict and (problem := operation_problem(rule, self._operators)):
            self._checker.mistake(f"{place}: {problem}")

    def _reference(self, place: str, name: str, depth: int) -> Any:
        if name in self.evaluators and name not in self._shared:
            return self._write_out(name, depth)
        if shared := self._shared.get(name):
            self._grow(place, shared.size)
            self._descend(place, depth + shared.depth)
            return shared.rule
        if self._strict and name in self.evaluators:
            self._checker.mistake(f"$evaluators.{name}: refers to itself")
        elif self._strict:
            self._checker.mistake(f"{place}: $evaluators has no {name!r}")
        return {"$ref": name}

    def _write_out(self, name: str, depth: int) -> Any:
        """Read a shared rule where it is first used, and keep it for its other uses."""
        place, rule = f"$evaluators.{name}", self.evaluators[name]
        size_before, deepest_before = self._size, self._deepest
        self._shared[name], self._deepest = None, depth
        try:
            self._grow(place, _size_of(rule))
            if type(rule) in NESTED:
                rule = self._rule(place, rule, depth + 1)
        finally:
            del self._shared[name]
        self._shared[name] = _SharedRule(rule, self._size - size_before, self._deepest - depth)
        self._deepest = max(deepest_before, self._deepest)
        return rule

    def _descend(self, place: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"{place[:100]}: {TOO_DEEP}")
        self._deepest = max(self._deepest, depth)

    def _grow(self, place: str, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise ExpansionError(place)

    def _split(self, place: str, operands: Any) -> Any:
        """Check a split's arms, and give them with a weight such as 50.0 as an integer."""
        if type(operands) is not list or not operands:
            self._checker.mistake(f"{place}: must be a list of [variant, weight] pairs")
            return []
        has_weight = False
        for arm in operands if type(operands[0]) is list else operands[1:]:
            if type(arm) is not list or len(arm) not in (1, 2):
                self._checker.mistake(f"{place}: each arm must be a [variant, weight] pair")
                return []
            weight = arm[1] if len(arm) == 2 else 1
            if type(weight) in (int, float) and weight >= 0 and weight == int(weight):
                if type(weight) is float:
                    arm[1] = int(weight)
            elif type(weight) is not dict:
                problem = f"the weight {weight!r} must be a whole number, 0 or more"
                self._checker.mistake(f"{place}: {problem}")
            has_weight = has_weight or weight != 0
        if not has_weight:
            self._checker.mistake(f"{place}: needs a [variant, weight] pair with a weight above 0")
        return operands

    def _check_results(self, place: str, rule: Any, variants: Data) -> None:
        """Check the variant names that are written where a rule's result stands."""
        results = [rule]
        while results:
            result = results.pop()
            if type(result) is dict:
                steps = result.get("if")
                if type(steps) is list:
                    results += steps[1::2]
                    results += steps[-1:] if len(steps) % 2 else []
                elif type(arms := result.get("fractional")) is list:
                    results += [arm[0] for arm in arms if type(arm) is list and arm]
            elif type(result) is str:
                self._checker.chosen(place, result, variants)
            elif isinstance(result, int | float):
                self._checker.chosen(place, as_name(result), variants)

    def _metadata(self, place: str, given: object) -> Data:
        if given is None:
            return {}
        metadata = mapping(place, given)
        if not self._strict:
            return {name: value for name, value in metadata.items() if value is not None}
        for name, value in metadata.items():
            if not name or not isinstance(value, str | int | float):
                problem = "must have a name, and be text, a number or a boolean"
                self._checker.mistake(f"{place}.{name}: {problem}")
        return metadata

    def _by_key(self, flags: object) -> Data:
        """flagd also allows a list of flags, each with its `key`."""
        if not isinstance(flags, dict):
            flags = self._checker.unpack("flags", flags)
        if not isinstance(flags, list):
            return mapping("flags", {} if flags is None and not self._strict else flags)
        keyed = {}
        for index, flag in enumerate(flags):
            key = mapping(f"flags[{index}]", flag).get("key")
            if self._strict and (not isinstance(key, str) or key in keyed):
                self._checker.mistake(f"flags[{index}].key: must be text that no other flag has")
            if isinstance(key, str):
                keyed[key] = flag
        return keyed


def _size_of(data: object) -> int:
    return len(json.dumps(data, ensure_ascii=False, separators=(",", ":")))
