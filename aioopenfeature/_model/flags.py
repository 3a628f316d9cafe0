"""The results of an evaluation.

Values that are built for each evaluation or event are frozen msgspec structs, which cost a tenth
of what a frozen attrs class does to construct.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, Generic, TypeVar

from msgspec import Struct, field
from msgspec.structs import astuple

from aioopenfeature._model.snapshot import EMPTY, freeze_mapping
from aioopenfeature._model.split import Split
from aioopenfeature.errors import ErrorCode, OpenFeatureError

T_co = TypeVar("T_co", covariant=True)

#: A flag whose metadata has False under this key records no exposures.
TRACK_EVENTS = "gofeatureflag_trackEvents"


class FlagType(StrEnum):
    """The type of value that the caller asked for."""

    BOOLEAN = "BOOLEAN"
    STRING = "STRING"
    OBJECT = "OBJECT"
    FLOAT = "FLOAT"
    INTEGER = "INTEGER"


#: A boolean is an integer too, so it comes first.
_SCALAR_TYPES = (
    (bool, FlagType.BOOLEAN),
    (str, FlagType.STRING),
    (int, FlagType.INTEGER),
    (float, FlagType.FLOAT),
)


def type_of(value: object) -> FlagType:
    """Name the type of flag that has such a value."""
    for scalar, flag_type in _SCALAR_TYPES:
        if isinstance(value, scalar):
            return flag_type
    return FlagType.OBJECT


class Reason(StrEnum):
    """Why a flag has its value. A provider may also give any other string."""

    CACHED = "CACHED"
    DEFAULT = "DEFAULT"
    DISABLED = "DISABLED"
    ERROR = "ERROR"
    SPLIT = "SPLIT"
    STATIC = "STATIC"
    STALE = "STALE"
    TARGETING_MATCH = "TARGETING_MATCH"
    UNKNOWN = "UNKNOWN"


def no_metadata() -> Mapping[str, Any]:
    return EMPTY


class _Details(Struct, frozen=True, kw_only=True):
    #: Set if chance chose the variant. It takes no part in equality.
    split: Split | None = None

    def _compared_fields(self) -> tuple[Any, ...]:
        return astuple(self)[:-1]  # `split` is keyword-only, so msgspec puts it last.

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._compared_fields() == other._compared_fields()

    # A struct's own `!=` would compare every field. This one gives the opposite of `==`.
    __ne__ = object.__ne__

    def __hash__(self) -> int:
        return hash(self._compared_fields())


class FlagEvaluationDetails(_Details, Generic[T_co], frozen=True):
    """A flag's value, and how the evaluation came to it."""

    flag_key: str
    value: T_co
    variant: str | None = None
    flag_metadata: Mapping[str, Any] = field(default_factory=no_metadata)
    reason: str | None = None
    error_code: ErrorCode | None = None
    error_message: str | None = None

    def get_exception(self) -> OpenFeatureError | None:
        """Return the error as an exception, or None if the evaluation succeeded."""
        if not self.error_code:
            return None
        return ErrorCode.to_exception(self.error_code, self.error_message)


class FlagResolutionDetails(_Details, Generic[T_co], frozen=True):
    """A provider's answer."""

    value: T_co
    error_code: ErrorCode | None = None
    error_message: str | None = None
    reason: str | None = None
    variant: str | None = None
    flag_metadata: Mapping[str, Any] = field(default_factory=no_metadata)

    def raise_for_error(self) -> None:
        """Raise the exception for `error_code`, if there is one."""
        if self.error_code:
            raise ErrorCode.to_exception(self.error_code, self.error_message)

    def to_flag_evaluation_details(self, flag_key: str) -> FlagEvaluationDetails[T_co]:
        """Return this answer as the details of an evaluation of `flag_key`."""
        return FlagEvaluationDetails(
            flag_key,
            self.value,
            self.variant,
            freeze_mapping(self.flag_metadata, "flag metadata"),
            self.reason,
            self.error_code,
            self.error_message,
            split=self.split,
        )
