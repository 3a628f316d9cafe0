"""The evaluation context and the tracking details, and the custom fields that both have."""

from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from math import isfinite
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeAlias

from aioopenfeature._model.official import is_official
from aioopenfeature._model.snapshot import (
    EMPTY,
    ITEM_BYTES,
    MAX_INT,
    MAX_TEXT,
    MIN_INT,
    Snapshot,
    size_of,
    to_plain,
)

#: The problem of a structure that holds NaN or an infinity. Its event is sent, with a warning.
NONFINITE = "nonfinite"
#: What a size estimate allows for a key and its value, besides the length of their text.
_FIELD_BYTES = 2 * ITEM_BYTES
#: From here on, one float stands for several whole numbers.
_FIRST_INEXACT_FLOAT = 2**53

#: Makes an instance without calling its `__init__`, which a subclass may have replaced.
_new = object.__new__


def _flat_size(fields: dict[str, Any]) -> int | None:
    """Estimate the bytes of text keys and ordinary scalars. None if there is anything else."""
    size = len(fields) * _FIELD_BYTES
    for key in fields:
        value = fields[key]
        if type(key) is not str:
            return None
        if type(value) is str:
            size += len(key) + len(value)
        elif (
            (type(value) is int and value.bit_length() <= 64)
            or type(value) is bool
            or (type(value) is float and isfinite(value))
            or value is None
        ):
            size += len(key)
        else:
            return None
    return size if size <= MAX_TEXT else None


class _Structure:
    """One special field, and a private deep snapshot of the custom ones.

    Contexts and details are built in every request, so they are plain classes with read-only
    properties: a frozen attrs class costs twice as much to construct. A msgspec struct would cost
    less, but applications subclass these, and a struct's subclass can have no `__init__`.

    The two constructors repeat the usual case, of a flat dict. Python specialises a function for
    one class at a time, so a shared method would be slow for both.
    """

    __slots__ = ("_fields", "_is_flat", "_problem", "_size")

    #: The custom fields. They never change after construction, so structures may share them.
    _fields: dict[str, Any]
    #: True if the custom fields are known to be text keys and ordinary scalars.
    _is_flat: bool
    #: `NONFINITE`, or why the event cannot be sent. `track` reports either.
    _problem: str | None
    #: Roughly the custom fields' bytes. A shared part counts each time that it appears.
    _size: int

    #: The special field's key in `to_dict`, and what warnings call the structure.
    _SPECIAL_NAME: ClassVar[str]
    _LABEL: ClassVar[str]

    @property
    def _special(self) -> Any:
        """The targeting key, or the value."""
        raise NotImplementedError

    def _set_special(self, special: Any) -> None:
        raise NotImplementedError

    @classmethod
    def _of(
        cls,
        special: object,
        fields: dict[str, Any],
        problem: str | None,
        size: int | None = None,
        is_flat: bool = False,
    ) -> Self:
        """Make one from parts that need no checking or copying.

        Stored pickles call this by name, with the first three arguments, so those must not change.
        """
        made = _new(cls)
        made._set_special(special)
        made._fields = fields
        made._problem = problem
        made._size = size_of(fields) if size is None else size
        made._is_flat = is_flat
        return made

    def _copy_deeply(self, attributes: object) -> None:
        snapshot = Snapshot()
        self._fields = snapshot.fields(attributes)
        self._size = snapshot.size
        self._is_flat = False
        self._report(snapshot)

    def _report(self, snapshot: Snapshot) -> None:
        snapshot.warn(self._LABEL)
        if snapshot.nonfinite and self._problem is None:
            self._problem = NONFINITE

    def _as_mapping(self) -> dict[str, Any]:
        special = self._special
        if special is None:
            return self._fields
        return {**self._fields, self._SPECIAL_NAME: special}

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The custom fields, read-only at every depth."""
        return MappingProxyType(self._fields)

    def to_dict(self) -> dict[str, Any]:
        """Return every field in one flat dict of plain data, ready for JSON."""
        plain: dict[str, Any] = to_plain(self._as_mapping())
        return plain

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Structure) or other._SPECIAL_NAME != self._SPECIAL_NAME:
            return NotImplemented
        return (self._special, self._fields) == (other._special, other._fields)

    def __hash__(self) -> int:
        return hash((self._special, frozenset(self._fields.items())))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._special, self._fields, self._problem)


def _pop_key(fields: dict[str, Any]) -> object:
    """Remove both spellings of the targeting key from some fields, and give the key."""
    camel_case = fields.pop("targetingKey", None)
    snake_case = fields.pop("targeting_key", None)
    return snake_case if camel_case is None else camel_case


def _id_text(given: object) -> str | None:
    """Write an id as text, or warn and give None if two ids could come out the same."""
    snapshot = Snapshot()
    key = snapshot.field("targeting_key", given)
    if type(key) is float and key.is_integer():
        if isinstance(given, Decimal):  # A NUMERIC column gives its ids like this.
            if given == int(given):
                key = int(given)
        elif abs(key) < _FIRST_INEXACT_FLOAT and not isinstance(given, timedelta):
            key = int(key)  # A data frame holds ids as floats if some of them are missing.
    if key is not None and type(key) not in (str, int):
        snapshot.leave_out("targeting_key", f"a {type(given).__name__}, not text")
        key = None
    snapshot.warn(EvaluationContext._LABEL)
    return None if key is None else str(key)


class EvaluationContext(_Structure):
    """Who or what a flag is evaluated for: a targeting key and custom attributes."""

    __slots__ = ("_targeting_key",)

    _targeting_key: str | None

    _SPECIAL_NAME = "targetingKey"
    _LABEL = "an evaluation context"

    def __init__(self, targeting_key: object = None, attributes: Mapping[str, Any] = EMPTY) -> None:
        self._problem = None
        if type(attributes) is dict:
            self._fields = attributes.copy()
            size = _flat_size(self._fields)
            if size is None:
                self._copy_deeply(attributes)
            else:
                self._size = size
                self._is_flat = True
        elif attributes is EMPTY:
            self._fields = {}
            self._size = 0
            self._is_flat = True
        else:
            self._copy_deeply(attributes)

        if type(targeting_key) is str:
            self._targeting_key = targeting_key
            return
        if targeting_key is None:
            # Left among the attributes, a key would lose to the key of any other context.
            targeting_key = _pop_key(self._fields)
        self._targeting_key = None if targeting_key is None else _id_text(targeting_key)

    @property
    def targeting_key(self) -> str | None:
        """The subject's identity, which joins its events to its exposures."""
        return self._targeting_key

    @property
    def _special(self) -> str | None:
        return self._targeting_key

    def _set_special(self, special: Any) -> None:
        self._targeting_key = special

    def merge(self, other: "ContextLike | None") -> "EvaluationContext":
        """Return this context overlaid with `other`, whose fields win."""
        if type(other) is not EvaluationContext:
            other = as_context(other)
        if self is NO_CONTEXT:
            return other
        merged = _new(type(self))
        # An empty key names nobody, so it does not replace one that does.
        if self._targeting_key and not other._targeting_key:
            merged._targeting_key = self._targeting_key
        else:
            merged._targeting_key = other._targeting_key
        if self._fields and other._fields:
            merged._fields = self._fields | other._fields
        else:
            merged._fields = self._fields or other._fields
        merged._problem = other._problem or self._problem
        merged._size = self._size + other._size
        merged._is_flat = self._is_flat and other._is_flat
        return merged

    def __repr__(self) -> str:
        key = self._targeting_key
        return f"EvaluationContext(targeting_key={key!r}, attributes={self._fields!r})"


class TrackingEventDetails(_Structure):
    """What a tracked action was worth: an optional number and custom attributes."""

    __slots__ = ("_value",)

    _value: float | None

    _SPECIAL_NAME = "value"
    _LABEL = "tracking event details"

    def __init__(self, value: object = None, attributes: Mapping[str, Any] = EMPTY) -> None:
        self._problem = None
        if type(attributes) is dict:
            self._fields = attributes.copy()
            size = _flat_size(self._fields)
            if size is None:
                self._copy_deeply(attributes)
            else:
                self._size = size
                self._is_flat = True
        elif attributes is EMPTY:
            self._fields = {}
            self._size = 0
            self._is_flat = True
        else:
            self._copy_deeply(attributes)

        if type(value) is float:
            self._value = value
            if not isfinite(value):
                self._problem = NONFINITE
        elif value is None or (type(value) is int and MIN_INT < value < MAX_INT):
            self._value = value
        else:
            self._read_unusual_value(value)

    def _read_unusual_value(self, given: object) -> None:
        snapshot = Snapshot()
        number = snapshot.field("value", given)
        if type(number) in (int, float):
            self._value = number
            self._report(snapshot)
            return
        self._value = None
        if type(given) is int:
            self._problem = "its value has too many digits"
        else:
            self._problem = f"its value is a {type(given).__name__}, not a number"

    @property
    def value(self) -> float | None:
        """The number that goes with the event, such as a price."""
        return self._value

    @property
    def _special(self) -> float | None:
        return self._value

    def _set_special(self, special: Any) -> None:
        self._value = special

    def merge(self, other: "DetailsLike | None") -> "TrackingEventDetails":
        """Return these details overlaid with `other`, whose fields win."""
        other = as_details(other)
        value = self._value if other._value is None else other._value
        if self._problem in (None, NONFINITE):
            problem = other._problem or self._problem
        elif other._value is None:
            problem = self._problem  # Only another value mends one that is no number.
        else:
            problem = other._problem
        size = self._size + other._size
        is_flat = self._is_flat and other._is_flat
        return self._of(value, self._fields | other._fields, problem, size, is_flat)

    def __repr__(self) -> str:
        return f"TrackingEventDetails(value={self._value!r}, attributes={self._fields!r})"


ContextLike: TypeAlias = EvaluationContext | Mapping[str, Any]
DetailsLike: TypeAlias = TrackingEventDetails | Mapping[str, Any]

NO_CONTEXT = EvaluationContext()
NO_DETAILS = TrackingEventDetails()


def as_context(given: Any) -> EvaluationContext:
    """Read whatever was passed as a context. Never raises: what is unusable is warned about."""
    if given is None:
        return NO_CONTEXT
    if type(given) is dict:
        fields = given.copy()
    elif _is_a(given, EvaluationContext):
        return given  # type: ignore[no-any-return]
    elif _is_official(given, "targeting_key"):
        return EvaluationContext(given.targeting_key, given.attributes)
    elif _is_a(given, Mapping):
        fields = _fields_of(given, EvaluationContext._LABEL)
    else:
        return EvaluationContext(None, given)  # It may be a record, such as a dataclass.
    return EvaluationContext(_pop_key(fields), fields)


def as_details(given: Any) -> TrackingEventDetails:
    """Read whatever was passed as details. A bare number is their value."""
    if given is None:
        return NO_DETAILS
    if type(given) is dict:
        fields = given.copy()
    elif _is_a(given, TrackingEventDetails):
        return given  # type: ignore[no-any-return]
    elif _is_official(given, "value"):
        return TrackingEventDetails(given.value, given.attributes)
    elif _is_a(given, Mapping) or _is_record(given):
        fields = _fields_of(given, TrackingEventDetails._LABEL)
    else:
        return TrackingEventDetails(given)
    return TrackingEventDetails(fields.pop("value", None), fields)


def check_context(given: object) -> EvaluationContext:
    """Read a context at set-up, where a wrong one raises."""
    if given is not None and not is_context_like(given):
        kind = type(given).__name__
        raise TypeError(f"a context must be an EvaluationContext or a mapping, not a {kind}")
    return as_context(given)


def alias_details(previous_key: object) -> TrackingEventDetails:
    """Make the details of an alias. The key is read as a context's is, so that the two match."""
    key = EvaluationContext(previous_key).targeting_key
    details = TrackingEventDetails(None, {"previousKey": key})
    if not key:
        details._problem = "its previous_key is not a targeting key"
    return details


def is_context_like(given: object) -> bool:
    return _is_a(given, (EvaluationContext, Mapping)) or _is_official(given, "targeting_key")


def is_details(given: object) -> bool:
    if type(given) is dict:
        return False
    return _is_a(given, TrackingEventDetails) or _is_official(given, "value")


def _is_a(given: object, kinds: type | tuple[type, ...]) -> bool:
    try:
        return isinstance(given, kinds)
    except Exception:  # A lazy proxy runs the application's code to learn its class.
        return False


def _is_official(given: object, special_name: str) -> bool:
    """Say whether an object is the official SDK's context or details, by its special field."""
    return is_official(given) and hasattr(given, special_name) and hasattr(given, "attributes")


def _is_record(given: object) -> bool:
    """Say whether a snapshot of an object is a mapping, as that of a dataclass is."""
    return isinstance(Snapshot().field("", given), Mapping)


def _fields_of(given: object, label: str) -> dict[str, Any]:
    snapshot = Snapshot()
    fields = snapshot.fields(given)
    snapshot.warn(label)
    return fields
