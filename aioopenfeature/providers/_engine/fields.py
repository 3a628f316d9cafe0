"""Checks that both formats make of a definition. A fault is a `ValueError` that names its place."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

#: The most that a file may hold, on disk and once its shared parts are written out.
MAX_BYTES = 16 * 2**20

_KINDS = {bool: "a boolean", str: "text", int: "a number", float: "a number"}


def mapping(place: str, value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        found = "missing or empty" if value is None else f"a {type(value).__name__}"
        raise ValueError(f"{place}: must be a mapping, but is {found}")
    return value


def record(place: str, value: object, known: Collection[str], *, strict: bool) -> dict[str, Any]:
    """Read a mapping of known fields. Others, such as `description`, are notes.

    When strict, one that is nearly a missing field is a mistake. Otherwise a field's case does not
    matter, as it does not to Go's JSON reader.
    """
    given = mapping(place, value)
    if others := [field for field in given if field not in known]:
        missing = {name.lower(): name for name in known if name not in given}
        if not strict:
            return given | {missing[f.lower()]: given[f] for f in others if f.lower() in missing}
        for field in others:
            if hint := suggestion(field.lower(), missing):
                raise ValueError(f"{place}: unknown key {field!r}; did you mean {missing[hint]!r}?")
    return given


def check_variants(place: str, variants: dict[str, Any]) -> None:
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


def check_chosen(place: str, name: str | None, variants: Collection[str]) -> None:
    if name is not None and name not in variants:
        raise ValueError(f"{place}: {name!r} is not one of {list(variants)}")


def check_operation(place: str, rule: dict[str, Any], operators: Collection[str]) -> None:
    if len(rule) > 1:
        raise ValueError(f"{place}: a rule has one operator, not {list(rule)}")
    for operator in rule:
        if operator not in operators:
            hint = suggestion(operator, operators)
            hint = f"; did you mean {hint!r}?" if hint else ""
            raise ValueError(f"{place}: unknown operator {operator!r}{hint}")


def as_name(value: object) -> str:
    """A variant that is named by a boolean or a number is named by its text."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def suggestion(word: str, names: Collection[str]) -> str | None:
    return next(iter(get_close_matches(word[:100], names, n=1, cutoff=0.8)), None)
