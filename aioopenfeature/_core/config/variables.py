"""Environment variables in a set-up file: filling them in, and keeping them out of errors."""

import os
import re
from typing import Any, NamedTuple

#: The keys and list positions that lead to a value in the file.
Place = tuple[str | int, ...]

#: `$${`, `${NAME}` or `${NAME:-default}`. Any other `${` matches too, with no name.
_VARIABLE = re.compile(
    r"\$(?P<escape>\$)\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})?", re.ASCII
)
#: Shorter text is hidden only as a whole word, or the value "a" would hide every such letter.
_HIDDEN_ANYWHERE = 8


def name_of(place: Place) -> str:
    """Write a place as errors show it, such as `exporters #2.delivery`."""
    parts = (f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".")


class _Use(NamedTuple):
    place: Place
    name: str
    value: str


class Variables:
    """Fills variables in, and remembers where each went, since its value may be a secret."""

    def __init__(self) -> None:
        self._uses: list[_Use] = []
        self._unset: dict[str, Place] = {}

    def fill(self, table: dict[str, Any], place: Place = ()) -> dict[str, Any]:
        """Return a table with each `${VAR}` replaced, or raise and name all that are not set.

        This comes after parsing, so a variable's value cannot add keys to the file.
        """
        self._unset = {}
        filled: dict[str, Any] = self._fill(table, place)
        if self._unset:
            names = ", ".join(f"{name} (for {name_of(at)})" for name, at in self._unset.items())
            raise ValueError(f"environment variables that are not set: {names}")
        return filled

    def are_used_in(self, place: Place) -> bool:
        return bool(self._uses_in(place))

    def hide(self, message: str, place: Place) -> str:
        """Put `${VAR}` back wherever a message repeats a value that was filled in under `place`."""
        names: dict[str, str] = {}
        for use in self._uses_in(place):
            for form in _forms_of(use.value):
                names.setdefault(form, use.name)
        if not names:
            return message
        # The longest come first, so that a whole URL is replaced before any word of it.
        forms = sorted(names, key=len, reverse=True)

        def variable_for(match: re.Match[str]) -> str:
            form = next(form for form, text in zip(forms, match.groups(), strict=True) if text)
            return "${" + names[form] + "}"

        pattern = "|".join(_group_for(form) for form in forms)
        return re.sub(pattern, variable_for, message, flags=re.IGNORECASE)

    def _uses_in(self, place: Place) -> list[_Use]:
        return [use for use in self._uses if use.place[: len(place)] == place]

    def _fill(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self._fill(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return _VARIABLE.sub(lambda match: self._value_of(match, place), value)
        return value

    def _value_of(self, match: re.Match[str], place: Place) -> str:
        name, default = match["name"], match["default"]
        if match["escape"]:
            return "${"
        if name is None:
            raise ValueError(
                name_of(place) + ": write ${NAME} or ${NAME:-default} for a variable, "
                "and $${ for the characters ${"
            )
        if value := os.environ.get(name):
            self._uses.append(_Use(place, name, value))
            return value
        if default is not None:  # As in a shell, it also replaces an empty value.
            return default
        if name not in os.environ:
            self._unset.setdefault(name, place)
        return ""


def _forms_of(value: str) -> list[str]:
    """List how a message may repeat a value: whole, escaped, or a part, such as a password."""
    escaped = repr(value)[1:-1]
    without_scheme = re.sub(r"^[\w+]+://", "", value)
    words = re.findall(r"\w{4,}", without_scheme)
    return [form for form in (value, value.strip(), escaped, *words) if form.strip()]


def _group_for(form: str) -> str:
    group = f"({re.escape(form)})"
    return group if len(form) >= _HIDDEN_ANYWHERE else rf"(?<!\w){group}(?!\w)"
