"""Comparing a recorded event with what a test expects, and saying how they differ."""

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, TypeAlias

import attrs

from aioopenfeature._model.events import Event
from aioopenfeature._model.snapshot import Snapshot, as_name, to_plain
from aioopenfeature._model.structure import as_context, as_details, is_context_like, is_details
from aioopenfeature._model.typed import Flag

FlagKey: TypeAlias = str | Enum | Flag[Any]

_MISSING: Any = type("Missing", (), {"__repr__": lambda _: "missing"})()
_LONGEST = 300
#: The criteria that each kind of event has.
_CRITERIA = {
    "tracking": ("targeting_key", "value", "details", "context", "domain"),
    "feature": ("targeting_key", "variant", "value", "reason", "error_code", "context", "domain"),
}


def key_of(given: object) -> str | None:
    """Read a name, which may be an `Enum` or a `Flag`. None if it is no name."""
    return given.key if isinstance(given, Flag) else as_name(given)


def name_of(event: Event) -> str:
    return event.name if event.kind == "tracking" else event.flag_key


def _fields(event: Event) -> dict[str, Any]:
    fields = {"targeting_key": event.context.targeting_key}
    if event.kind == "tracking":
        own = {"value": event.details.value, "details": event.details.attributes}
    else:
        own = {name: getattr(event, name) for name in ("variant", "value", "reason", "error_code")}
    return {**fields, **own, "context": event.context.attributes, "domain": event.domain}


@attrs.frozen
class Pattern:
    """The kind and name of an event, and some of its fields. No name stands for any."""

    kind: str
    name: str | None
    criteria: Mapping[str, Any]

    @classmethod
    def of(cls, kind: str, given_name: object, given: Mapping[str, Any]) -> "Pattern":
        name = key_of(given_name)
        if name is None and given_name is not None:
            raise TypeError(f"a name must be a string that is not empty, not {given_name!r}")
        if unknown := given.keys() - set(_CRITERIA[kind]):
            raise TypeError(f"unknown criterion {min(unknown)!r}; use {', '.join(_CRITERIA[kind])}")
        criteria = dict(given)
        for whole, head, spellings in (
            ("context", "targeting_key", ("targetingKey", "targeting_key")),
            ("details", "value", ("value",)),
        ):
            if whole in criteria:
                criteria[whole] = fields = _flat(whole, criteria[whole])
                for spelling in fields.keys() & set(spellings):
                    criteria.setdefault(head, fields.pop(spelling))
        if type(criteria.get("targeting_key")) is int:
            criteria["targeting_key"] = str(criteria["targeting_key"])
        return cls(kind, name, criteria)

    def names(self, event: Event) -> bool:
        return event.kind == self.kind and self.name in (None, name_of(event))

    def matches(self, event: Event) -> bool:
        return self.names(event) and not any(self.differences(event))

    def differences(self, event: Event) -> Iterator[str]:
        fields = _fields(event)
        for name, wanted in self.criteria.items():
            pairs = {name: (fields[name], wanted)}
            if name in ("context", "details"):
                pairs = {
                    f"{name}[{key!r}]": (fields[name].get(key, _MISSING), value)
                    for key, value in wanted.items()
                }
            for label, (actual, expected) in pairs.items():
                if actual is _MISSING or not _equal(actual, expected):
                    yield f"{label} is {_brief(actual)}, not {_brief(expected)}"

    def __str__(self) -> str:
        what = "tracked event" if self.kind == "tracking" else "exposure"
        name = "" if self.name is None else f" {self.name!r}"
        criteria = ", ".join(f"{key}={_brief(value)}" for key, value in self.criteria.items())
        return f"{what}{name} with {criteria}" if criteria else f"{what}{name}"


def _flat(name: str, given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):  # Ours, or the official SDK's.
        if is_context_like(given):
            given = as_context(given)._as_mapping()
        elif is_details(given):
            given = as_details(given)._as_mapping()
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a mapping of fields, not a {type(given).__name__}")
    return dict(given)


def _equal(actual: Any, expected: Any) -> bool:
    """Compare with `expected` as an event would hold it. `ANY` and `approx` work at any depth."""
    if isinstance(expected, Mapping):
        expected = {as_name(key) or str(key): value for key, value in expected.items()}
        return (
            isinstance(actual, Mapping)
            and actual.keys() == expected.keys()
            and all(_equal(actual[key], value) for key, value in expected.items())
        )
    if isinstance(expected, list | tuple):
        return (
            isinstance(actual, list | tuple)
            and len(actual) == len(expected)
            and all(map(_equal, actual, expected))
        )
    if isinstance(expected, int | float) and isinstance(actual, bool) != isinstance(expected, bool):
        return False
    held = Snapshot().field("expected", expected)
    # An exposure's value is plain data, where a context's attributes are a snapshot.
    return bool((held is not None and actual in (held, to_plain(held))) or expected == actual)


def show(event: Event) -> str:
    """Describe an event in the words that the assertions take."""
    shown = [
        f"{name}={_brief(to_plain(dict(value)) if isinstance(value, Mapping) else value)}"
        for name, value in _fields(event).items()
        if name == "targeting_key" or not (value is None or (name != "value" and value == {}))
    ]
    verb = "tracked" if event.kind == "tracking" else "exposed"
    return f"{verb} {name_of(event)!r}: {', '.join(shown)}"


def _brief(value: object) -> str:
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
