"""Checks that both formats make of a definition. A mistake's message names its place."""

import json
from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches
from functools import lru_cache
from math import isfinite
from typing import Any

from aioopenfeature._model.log import Throttle
from aioopenfeature.providers._engine.nodes import Part, Warn
from aioopenfeature.providers._engine.packing import unpack

#: The most that a file may hold, on disk and once its shared parts are written out.
MAX_BYTES = 16 * 2**20

_KINDS = {bool: "a boolean", str: "text", int: "a number", float: "a number"}


class Checker:
    """Checks the flags of one load, and raises a `ValueError` at the first mistake.

    A subclass may note each mistake and return, so the code after a check must cope with bad data.
    What no code could cope with, such as text in place of a mapping, is always raised.

    Args:
        strict: With False, what the format's own engine would serve is no mistake, and a broken
            flag fails alone.
    """

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        #: The key of the flag that is being read, if one is.
        self.flag: str | None = None
        self._warnings = Throttle(kinds=256)
        self._unpacking = ""
        self._decoder = json.JSONDecoder(object_pairs_hook=self._object, parse_float=finite)

    def mistake(self, message: str) -> None:
        raise ValueError(message)

    def unreadable(self, place: str, error: ValueError) -> None:
        """Hear of a field with the wrong kind of value. If this returns, the field is left out."""
        self.mistake(str(error))

    def lacking(self, place: str, problem: str) -> None:
        """Hear that a field is not there, which may only be because it was left out."""
        self.mistake(f"{place}: {problem}")

    def broken_flag(self, key: str, error: ValueError) -> None:
        """Hear of a flag that cannot be served. If this returns, the other flags are served."""
        if self.strict:
            raise error
        self._warnings.warn(key, "Flag %r is broken, and gives its default: %s", key, error)

    def warner(self, key: str) -> Warn:
        """Give a flag its way to warn, as it is compiled and whenever it is evaluated."""
        return _Warner(key, self._warnings)

    def unpack(self, place: str, value: Any) -> Any:
        """Give a packed value as plain data, and check what JSON's syntax lets through."""
        self._unpacking = place
        try:
            return unpack(value, self._decoder)
        except NotFiniteError as error:
            raise ValueError(f"{place}: {error}") from None

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            self.unique(self._unpacking, [name for name, _ in pairs])
        return members

    def unique(self, place: str, names: list[str]) -> None:
        if self.strict:
            for name, count in Counter(names).items():
                if count > 1:
                    self.mistake(f"{place}: the key {name!r} appears twice in one object")

    def record(self, place: str, value: object, known: Collection[str]) -> dict[str, Any]:
        """Read a mapping of known fields. Others, such as `description`, are notes.

        When strict, one that is nearly a missing field is a mistake. Otherwise a field's case does
        not matter, as it does not to Go's JSON reader.
        """
        given = mapping(place, value)
        for field in given:
            if field in known:
                continue
            missing = {name.lower(): name for name in known if name not in given}
            if not self.strict:
                meant = missing.get(field.lower())
            elif meant := missing.get(suggestion(field.lower(), tuple(missing)) or ""):
                self.mistake(f"{place}: unknown key {field!r}; did you mean {meant!r}?")
            if meant:
                given = given | {meant: given[field]}
        return given

    def variants(self, place: str, variants: dict[str, Any]) -> None:
        if not variants:
            self.mistake(f"{place}: must have a variant")
        kinds = {}
        for name, value in variants.items():
            if not name or value is None:
                self.mistake(f"{place}.{name}: must have a name and a value")
            else:
                kinds[_KINDS.get(type(value), "an object")] = name
        # An arm of another type could never be served, so its users would leave an experiment.
        if len(kinds) > 1:
            found = ", ".join(f"{name!r} is {kind}" for kind, name in kinds.items())
            self.mistake(f"{place}: must be of one type, but {found}")

    def chosen(self, place: str, name: str | None, variants: Collection[str]) -> None:
        if name is not None and name not in variants:
            self.mistake(f"{place}: {name!r} is not one of {list(variants)}")


class _Warner(Part, frozen=True):
    key: str
    throttle: Throttle

    def __call__(self, problem: str) -> None:
        self.throttle.warn((self.key, problem), "Flag %r: %s", self.key, problem)


class NotFiniteError(ValueError):
    """A number is NaN, or too large for a float."""


def finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise NotFiniteError(f"{text[:40]} is not a finite number")
    return number


def mapping(place: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = "missing or empty" if value is None else f"a {type(value).__name__}"
        raise ValueError(f"{place}: must be a mapping, but is {found}")
    return value


def operation_problem(rule: dict[str, Any], operators: Collection[str]) -> str | None:
    """Say why a mapping in a JsonLogic rule is no operation, if it is none."""
    if len(rule) > 1:
        return f"a rule has one operator, not {list(rule)}"
    for operator in rule:
        if operator not in operators:
            hint = suggestion(operator, tuple(operators))
            return f"unknown operator {operator!r}" + (f"; did you mean {hint!r}?" if hint else "")
    return None


def as_name(value: object) -> str:
    """A variant that is named by a boolean or a number is named by its text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def suggestion(word: str, names: tuple[str, ...]) -> str | None:
    return _closest(word[:100], names)


@lru_cache(256)  # Every flag of a file may have the same note, such as `description`.
def _closest(word: str, names: tuple[str, ...]) -> str | None:
    return next(iter(get_close_matches(word, names, n=1, cutoff=0.8)), None)
