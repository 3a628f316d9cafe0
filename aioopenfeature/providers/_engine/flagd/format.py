"""Reading and checking flagd's flag definitions.

flagd passes over many mistakes, and puts everybody in the default variant. When strict, each is a
`ValueError` that names its place, while the last good flags are still being served.
"""

import json
from collections.abc import Collection, Iterator
from typing import Any

from aioopenfeature.providers._engine.fields import (
    MAX_BYTES,
    as_name,
    check_chosen,
    check_operation,
    check_variants,
    mapping,
    record,
)
from aioopenfeature.providers._engine.jsonlogic.compiler import MAX_DEPTH, TOO_DEEP
from aioopenfeature.providers._engine.packing import unpack

_FILE_FIELDS = ("flags", "metadata", "$evaluators")
_FLAG_FIELDS = ("state", "variants", "defaultVariant", "targeting", "metadata")


def read_flags(
    document: object, operators: Collection[str], *, strict: bool
) -> Iterator[tuple[str, Any]]:
    """Give each flag's known fields, with shared parts written out, or why it is broken."""
    if not isinstance(document, dict):
        raise ValueError('the top level must be a mapping with the key "flags"')
    top = record("the top level", document, _FILE_FIELDS, strict=strict)
    if "flags" not in top:
        raise ValueError('the top level has no "flags"')
    reader = _Reader(top, operators, strict)
    for key, flag in _by_key(top["flags"], strict).items():
        try:
            yield key, reader.flag(f"flags.{key}", unpack(flag))
        except ValueError as error:
            if strict or reader.size > MAX_BYTES:
                raise
            yield key, error


class _Reader:
    def __init__(self, top: dict[str, Any], operators: Collection[str], strict: bool) -> None:
        self._operators = operators
        self._strict = strict
        self._metadata = self._read_metadata("metadata", unpack(top.get("metadata")))
        self._metadata_size = len(json.dumps(self._metadata))
        self._evaluators = mapping("$evaluators", unpack(top.get("$evaluators")) or {})
        #: Each shared rule once written out, its length and its depth. None while under way.
        self._shared: dict[str, tuple[Any, int, int] | None] = {}
        self._deepest = 0
        self.size = 0

    def flag(self, place: str, given: object) -> dict[str, Any]:
        flag = record(place, given, _FLAG_FIELDS, strict=self._strict)
        variants, targeting = flag.get("variants"), flag.get("targeting")
        if self._strict:
            if flag.get("state") not in ("ENABLED", "DISABLED"):
                raise ValueError(f'{place}.state: must be "ENABLED" or "DISABLED"')
            check_variants(f"{place}.variants", mapping(f"{place}.variants", variants))
            if targeting is not None:
                mapping(f"{place}.targeting", targeting)
        variants = mapping(f"{place}.variants", {} if variants is None else variants)
        default = flag.get("defaultVariant")
        default = None if default in (None, "") else as_name(default)
        targeting = self._rule(f"{place}.targeting", targeting, 1)
        check_chosen(f"{place}.defaultVariant", default, variants)
        for name in _outcomes(targeting) if self._strict else ():
            check_chosen(f"{place}.targeting", name, variants)
        self._grow(place, self._metadata_size)
        metadata = self._read_metadata(f"{place}.metadata", flag.get("metadata"))
        return {
            "state": flag.get("state"),
            "variants": variants,
            "defaultVariant": default,
            "targeting": targeting,
            "metadata": self._metadata | metadata,
            "has_stray_split": "fractional" in flag,
        }

    def _rule(self, place: str, rule: Any, depth: int) -> Any:
        self.size += len(rule) + 2 if isinstance(rule, str) else 2
        if not isinstance(rule, list | dict):
            return rule
        self._descend(place, depth)
        if isinstance(rule, list):
            return [self._rule(place, item, depth + 1) for item in rule]
        if list(rule) == ["$ref"]:
            return self._reference(place, as_name(rule["$ref"]), depth)
        if self._strict:
            check_operation(place, rule, self._operators)
        if len(rule) != 1:
            return rule
        [(operator, operands)] = rule.items()
        place = f"{place}.{operator}"
        # An operator and its list of operands are one level.
        operands = self._rule(place, operands, depth + (not isinstance(operands, list)))
        if operator == "fractional" and self._strict:
            operands = _split(place, operands)
        return {operator: operands}

    def _reference(self, place: str, name: str, depth: int) -> Any:
        if name in self._evaluators and name not in self._shared:
            size, deepest = self.size, self._deepest
            self._shared[name], self._deepest = None, depth
            try:
                rule = self._rule(f"$evaluators.{name}", self._evaluators[name], depth + 1)
            finally:
                del self._shared[name]
            self._shared[name] = (rule, self.size - size, self._deepest - depth)
            self._deepest = max(deepest, self._deepest)
            return rule
        if shared := self._shared.get(name):
            self._grow(place, shared[1])
            self._descend(place, depth + shared[2])
            return shared[0]
        if not self._strict:
            return {"$ref": name}
        if name in self._evaluators:
            raise ValueError(f"$evaluators.{name}: refers to itself")
        raise ValueError(f"{place}: $evaluators has no {name!r}")

    def _descend(self, place: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"{place[:100]}: {TOO_DEEP}")
        self._deepest = max(self._deepest, depth)

    def _grow(self, place: str, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            raise ValueError(f"{place}: shared rules and metadata expand past the limit of 16 MB")

    def _read_metadata(self, place: str, given: object) -> dict[str, Any]:
        metadata = {} if given is None else mapping(place, given)
        if not self._strict:
            return {name: value for name, value in metadata.items() if value is not None}
        for name, value in metadata.items():
            if not name or not isinstance(value, str | int | float):
                raise ValueError(
                    f"{place}.{name}: must have a name, and be text, a number or a boolean"
                )
        return metadata


def _split(place: str, operands: Any) -> list[Any]:
    if not isinstance(operands, list) or not operands:
        raise ValueError(f"{place}: must be a list of [variant, weight] pairs")
    by = [] if isinstance(operands[0], list) else operands[:1]
    arms = [_arm(place, arm) for arm in operands[len(by) :]]
    if all(arm[1:] == [0] for arm in arms):
        raise ValueError(f"{place}: needs a [variant, weight] pair with a weight above 0")
    return [*by, *arms]


def _arm(place: str, arm: Any) -> Any:
    if not isinstance(arm, list) or len(arm) not in (1, 2):
        raise ValueError(f"{place}: each arm must be a [variant, weight] pair")
    if len(arm) == 1 or isinstance(arm[1], dict):
        return arm
    variant, weight = arm
    if type(weight) not in (int, float) or weight < 0 or weight != int(weight):
        raise ValueError(f"{place}: the weight {weight!r} must be a whole number, 0 or more")
    return [variant, int(weight)]


def _outcomes(rule: Any) -> Iterator[str]:
    """Give the variant names that are written where a rule's result stands."""
    if isinstance(rule, str | int | float):
        yield as_name(rule)
    elif isinstance(rule, dict):
        steps = rule.get("if")
        results = [arm[0] for arm in rule.get("fractional", ()) if isinstance(arm, list)]
        if isinstance(steps, list):
            results = steps[1::2] + (steps[-1:] if len(steps) % 2 else [])
        for result in results:
            yield from _outcomes(result)


def _by_key(flags: object, strict: bool) -> dict[str, Any]:
    """flagd also allows a list of flags, each with its `key`."""
    flags = flags if isinstance(flags, dict) else unpack(flags)
    if not isinstance(flags, list):
        return mapping("flags", {} if flags is None and not strict else flags)
    keyed = {}
    for index, flag in enumerate(flags):
        key = mapping(f"flags[{index}]", flag).get("key")
        if strict and (not isinstance(key, str) or key in keyed):
            raise ValueError(f"flags[{index}].key: must be text that no other flag has")
        if isinstance(key, str):
            keyed[key] = flag
    return keyed
