"""Checking flagd's flag definitions, and evaluating them with flagd-core.

flagd-core passes over many mistakes, and puts everybody in the default variant. Here each is a
`ValueError` that names its place, while the last good flags are still being served.
"""

import json
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from msgspec.structs import replace
from openfeature.contrib.tools.flagd.core import FlagdCore
from openfeature.contrib.tools.flagd.core.targeting.targeting import OPERATORS
from openfeature.exception import OpenFeatureError as OfficialError

from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.bridge._convert import (
    from_official_details,
    from_official_error,
    to_official_context,
)
from aioopenfeature.errors import FlagNotFoundError, TargetingKeyMissingError
from aioopenfeature.providers._file_syntax import MAX_BYTES

_FILE_FIELDS = ("flags", "metadata", "$evaluators")
_FLAG_FIELDS = ("state", "variants", "defaultVariant", "targeting", "metadata")
_OPERATORS = {*OPERATORS, "if", "?:", "and", "or", "filter", "reduce", "map", "all", "some", "none"}
_KINDS = {bool: "a boolean", str: "text", int: "a number", float: "a number"}
_USER = ({"var": "targetingKey"}, {"var": ["targetingKey"]})
#: An operator that does not exist, which stops an evaluation that reaches a split with no user.
_NO_USER: dict[str, Any] = {"needs a targeting key": []}


class FlagSet:
    """The flags of one version of a file. It never changes, so a reload takes no lock."""

    def __init__(self, document: object) -> None:
        self._flags = _Checker(document).flags
        self._texts = {key: json.dumps(flag, sort_keys=True) for key, flag in self._flags.items()}
        core = FlagdCore()
        core.set_flags({"flags": {key: dict(flag) for key, flag in self._flags.items()}})
        self._resolvers = {
            kind: getattr(core, f"resolve_{kind.lower()}_value") for kind in FlagType
        }

    def changes_from(self, other: "FlagSet") -> list[str]:
        """Return the keys of the flags that were added, removed or edited."""
        return sorted({key for key, _ in self._texts.items() ^ other._texts.items()})

    def resolve(
        self, key: str, default: Any, context: EvaluationContext, kind: FlagType
    ) -> FlagResolutionDetails[Any]:
        flag = self._flags.get(key)
        if flag is None:
            raise FlagNotFoundError(f"Flag {key!r} not found")
        official = to_official_context(context) if flag["targeting"] else None
        try:
            details = from_official_details(self._resolvers[kind](key, None, official))
        except OfficialError as error:
            if isinstance(error.__cause__, ReferenceError):
                message = f"Flag {key!r} splits users by targeting key, and the context has none"
                raise TargetingKeyMissingError(message) from None
            raise from_official_error(error) from error
        if details.variant is None:
            return replace(details, value=default)
        # flagd-core would hand out its own lists and dicts, and turn true into the float 1.0.
        return replace(details, value=to_plain(flag["variants"][details.variant]))


class _Checker:
    """Makes `flags`: only the fields that flagd-core knows, with shared parts written out."""

    def __init__(self, document: object) -> None:
        if not isinstance(document, dict):
            raise ValueError('the top level must be a mapping with the key "flags"')
        _check_spelling("the top level", document, _FILE_FIELDS)
        if "flags" not in document:
            raise ValueError('the top level has no "flags"')
        self._metadata = _metadata("metadata", document.get("metadata"))
        self._evaluators = _mapping("$evaluators", document.get("$evaluators") or {})
        #: Each shared rule once written out, and its length. None while that is under way.
        self._shared: dict[str, tuple[Any, int] | None] = {}
        self._size = 0
        self._metadata_size = len(json.dumps(self._metadata))
        self.flags = {
            key: self._flag(f"flags.{key}", flag)
            for key, flag in _by_key(document["flags"]).items()
        }

    def _flag(self, place: str, given: object) -> dict[str, Any]:
        flag = _mapping(place, given)
        _check_spelling(place, flag, _FLAG_FIELDS)
        if flag.get("state") not in ("ENABLED", "DISABLED"):
            raise ValueError(f'{place}.state: must be "ENABLED" or "DISABLED"')
        variants = _variants(f"{place}.variants", flag.get("variants"))
        default = flag.get("defaultVariant")
        default = None if default in (None, "") else _name(default)
        targeting = flag.get("targeting")
        if targeting is not None:
            targeting = self._rule(f"{place}.targeting", _mapping(f"{place}.targeting", targeting))
        for field, names in [("defaultVariant", [default]), ("targeting", _outcomes(targeting))]:
            for chosen in names:
                if chosen is not None and chosen not in variants:
                    raise ValueError(f"{place}.{field}: {chosen!r} is not one of {list(variants)}")
        self._grow(place, self._metadata_size)
        return {
            "state": flag["state"],
            "variants": variants,
            "defaultVariant": default,
            "targeting": targeting,
            "metadata": self._metadata | _metadata(f"{place}.metadata", flag.get("metadata")),
        }

    def _rule(self, place: str, rule: Any) -> Any:
        self._size += len(rule) + 2 if isinstance(rule, str) else 2
        if isinstance(rule, list):
            return [self._rule(place, item) for item in rule]
        if not isinstance(rule, dict) or not rule:
            return rule
        if len(rule) > 1:
            raise ValueError(f"{place}: a rule has one operator, not {list(rule)}")
        [(operator, arguments)] = rule.items()
        if operator == "$ref":
            return self._reference(place, _name(arguments))
        if operator not in _OPERATORS:
            hint = "".join(f"; did you mean {n!r}?" for n in _similar(operator, _OPERATORS))
            raise ValueError(f"{place}: unknown operator {operator!r}{hint}")
        place = f"{place}.{operator}"
        arguments = self._rule(place, arguments)
        return _split(place, arguments) if operator == "fractional" else {operator: arguments}

    def _reference(self, place: str, name: str) -> Any:
        if name not in self._evaluators:
            raise ValueError(f"{place}: $evaluators has no {name!r}")
        if name not in self._shared:
            before, self._shared[name] = self._size, None
            rule = self._rule(f"$evaluators.{name}", self._evaluators[name])
            self._shared[name] = (rule, self._size - before)
            return rule
        if (shared := self._shared[name]) is None:
            raise ValueError(f"$evaluators.{name}: refers to itself")
        self._grow(place, shared[1])
        return shared[0]

    def _grow(self, place: str, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise ValueError(f"{place}: shared rules and metadata expand past the limit of 16 MB")


def _variants(place: str, given: object) -> dict[str, Any]:
    variants = _mapping(place, given)
    if not variants:
        raise ValueError(f"{place}: must have a variant")
    for name, value in variants.items():
        if not name or value is None:
            raise ValueError(f"{place}.{name}: must have a name and a value")
    # An arm of another type could never be served, and its users would drop out of an experiment.
    kinds = {_KINDS.get(type(value), "an object"): name for name, value in variants.items()}
    if len(kinds) > 1:
        found = ", ".join(f"{name!r} is {kind}" for kind, name in kinds.items())
        raise ValueError(f"{place}: must be of one type, but {found}")
    return variants


def _split(place: str, arguments: Any) -> dict[str, Any]:
    """Check a `fractional` rule. One that hashes the targeting key is made to insist on it."""
    if not isinstance(arguments, list) or not arguments:
        raise ValueError(f"{place}: must be a list of [variant, weight] pairs")
    by = [] if isinstance(arguments[0], list) else arguments[:1]
    arms = [_arm(place, arm) for arm in arguments[len(by) :]]
    if all(arm[1:] == [0] for arm in arms):
        raise ValueError(f"{place}: needs a [variant, weight] pair with a weight above 0")
    rule = {"fractional": [*by, *arms]}
    parts = by[0].get("cat") if by and isinstance(by[0], dict) else None
    if not by or any(part in _USER for part in (parts if isinstance(parts, list) else by)):
        return {"if": [_USER[0], rule, _NO_USER]}
    return rule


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
        yield _name(rule)
    elif isinstance(rule, dict):
        steps = rule.get("if")
        results = [arm[0] for arm in rule.get("fractional", ()) if isinstance(arm, list)]
        if isinstance(steps, list):
            results = steps[1::2] + (steps[-1:] if len(steps) % 2 else [])
        for result in results:
            yield from _outcomes(result)


def _name(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _by_key(flags: object) -> dict[str, Any]:
    """flagd also allows a list of flags, each with its `key`."""
    if not isinstance(flags, list):
        return _mapping("flags", flags)
    keyed = {}
    for index, flag in enumerate(flags):
        key = _mapping(f"flags[{index}]", flag).get("key")
        if not isinstance(key, str) or key in keyed:
            raise ValueError(f"flags[{index}].key: must be text that no other flag has")
        keyed[key] = flag
    return keyed


def _mapping(place: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = "missing or empty" if value is None else f"a {type(value).__name__}"
        raise ValueError(f"{place}: must be a mapping, but is {found}")
    return value


def _metadata(place: str, given: object) -> dict[str, Any]:
    metadata = {} if given is None else _mapping(place, given)
    for name, value in metadata.items():
        if not name or not isinstance(value, str | int | float):
            raise ValueError(
                f"{place}.{name}: must have a name, and be text, a number or a boolean"
            )
    return metadata


def _check_spelling(place: str, given: dict[str, Any], known: Collection[str]) -> None:
    """Other fields, such as `description`, are notes. One that is nearly a missing one is not."""
    missing = {name.lower(): name for name in known if name not in given}
    for field in given:
        if field not in known:
            for name in _similar(field.lower(), missing):
                raise ValueError(f"{place}: unknown key {field!r}; did you mean {missing[name]!r}?")


def _similar(word: str, names: Collection[str]) -> list[str]:
    return get_close_matches(word[:100], names, n=1, cutoff=0.8)
