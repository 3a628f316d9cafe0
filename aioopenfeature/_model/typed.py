"""Flags that are declared once, with the Python type of their value."""

import dataclasses
from enum import Enum
from typing import Any, Generic, TypeVar

import attrs
import msgspec

from aioopenfeature._model.flags import FlagType, Reason, type_of
from aioopenfeature._model.snapshot import as_name, plain_copy
from aioopenfeature.errors import TypeMismatchError

T_co = TypeVar("T_co", covariant=True)

_PLAIN = (bool, str, int, float, dict, list)


def _is_pydantic(kind: type) -> bool:
    """Its dataclasses count too: building one in another way would skip its validators."""
    return hasattr(kind, "__pydantic_validator__")


def _is_pydantic_1(kind: type) -> bool:
    return hasattr(kind, "parse_obj") and not _is_pydantic(kind)


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or attrs.has(kind) or issubclass(kind, msgspec.Struct)


def _is_enum_with_floats(kind: type) -> bool:
    return issubclass(kind, Enum) and any(type(member.value) is float for member in kind)


def as_flag_value(value: Any) -> Any:
    """Give an `Enum` or a model as the data that a provider would serve. The rest is unchanged."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if _is_pydantic(kind):
        return kind.__pydantic_serializer__.to_python(value, mode="json", by_alias=True)
    if _is_pydantic_1(kind):
        return msgspec.json.decode(value.json(by_alias=True))
    return msgspec.to_builtins(value) if _is_record(kind) else value


def _build(kind: Any, value: Any) -> Any:
    """Make an instance of an `Enum` or a model from a provider's value."""
    if issubclass(kind, Enum):
        return kind(value)
    data = plain_copy(value)
    if _is_pydantic(kind):
        # A strict model takes text for a date, or a list for a tuple, only when it reads JSON.
        return kind.__pydantic_validator__.validate_json(msgspec.json.encode(data))
    if _is_pydantic_1(kind):
        return kind.parse_obj(data)
    return msgspec.convert(data, kind)


def _key(given: str | Enum) -> str:
    key = as_name(given)
    if key is None:
        raise TypeError(f"a flag's key must be a string that is not empty, not {given!r}")
    return key


@attrs.frozen
class Flag(Generic[T_co]):
    """A flag's key and default, declared once, for `client.get`.

    Args:
        key: The flag's key.
        default: What a failed evaluation gives. Its type is the result's: a `bool`, `str`, `int`,
            `float`, `dict` or `list`; an `Enum`, which is found by its value; or a dataclass,
            attrs class, msgspec struct or pydantic model, which is built from an object flag.
    """

    key: str = attrs.field(converter=_key)
    default: T_co = attrs.field(hash=False)
    #: The type and the default as providers and hooks see them.
    _type: FlagType = attrs.field(init=False, repr=False, eq=False)
    _plain_default: Any = attrs.field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        kind = type(self.default)
        try:
            plain = as_flag_value(self.default)
            if _is_record(kind) and not _is_pydantic(kind):
                msgspec.json.Decoder(kind)  # Raises now for annotations that it cannot follow.
        except (TypeError, NameError) as error:
            raise TypeError(f"flag {self.key!r}: cannot use {kind.__name__}: {error}") from None
        if type(plain) not in _PLAIN:
            raise TypeError(
                f"flag {self.key!r}: its default must be a bool, str, int, float, dict or list, an "
                f"Enum of those, or an instance of a model, not a {type(plain).__name__}"
            )
        flag_type = type_of(plain)
        if type(plain) is int and _is_enum_with_floats(kind):
            flag_type = FlagType.FLOAT  # The provider may serve any member, not only the default.
        object.__setattr__(self, "_type", flag_type)
        object.__setattr__(self, "_plain_default", plain)

    def _read(self, value: Any, reason: str | None) -> Any:
        """Turn a provider's value into the default's type, or raise `TypeMismatchError`."""
        kind = type(self.default)
        if type(value) is kind:
            return value
        if reason in (Reason.DEFAULT, Reason.DISABLED) and value == self._plain_default:
            return self.default
        try:
            return _build(kind, value)
        except Exception as error:
            raise TypeMismatchError(f"The value does not fit {kind.__name__}: {error}") from None
