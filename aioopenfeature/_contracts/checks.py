"""Checks of arguments at set-up, with errors that name the setting."""

from collections.abc import Iterable, Mapping
from inspect import iscoroutinefunction
from math import inf
from typing import TypeVar

T = TypeVar("T")


def check_count(name: str, value: object, *, minimum: int = 1) -> int:
    """Return `value` if it is a whole number of at least `minimum`."""
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not a {type(value).__name__}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return value


def check_seconds(name: str, value: object, *, zero: bool = False, endless: bool = True) -> float:
    """Return `value` as seconds. `zero` and `endless` say whether 0 and infinity are allowed."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number of seconds, not a {type(value).__name__}")
    if not (value > 0 or (zero and value == 0)):
        raise ValueError(f"{name} must be {'0 or more' if zero else 'above 0'}, not {value}")
    if value == inf and not endless:
        raise ValueError(f"{name} must be finite")
    return float(value)


def check_text(name: str, value: object) -> str:
    """Return `value` if it is a string that is not empty. The error never repeats the value."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not a {type(value).__name__}")
    if not value:
        raise ValueError(f"{name} must not be empty")
    return value


def check_items(name: str, value: Iterable[T]) -> tuple[T, ...]:
    """Return the items of a list, refusing one string or one object in its place."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list, not a single {type(value).__name__}")
    return tuple(value)


def check_instance(role: str, value: object) -> None:
    """Refuse a class that was passed where its instance belongs."""
    if isinstance(value, type):
        name = value.__name__
        raise TypeError(f"{role} must be an instance, not the class {name}: write {name}(...)")


def check_function(name: str, value: T) -> T:
    """Return `value` if it is a plain function. One that runs in the caller cannot be awaited."""
    if not callable(value):
        raise TypeError(f"{name} must be a function, not a {type(value).__name__}")
    if iscoroutinefunction(value) or iscoroutinefunction(type(value).__call__):
        raise TypeError(f"{name} must be a plain def, not an async def")
    return value


def check_switch(name: str, value: object) -> bool:
    """Return `value` if it is a boolean. The text "false" would count as true."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not a {type(value).__name__}")
    return value
