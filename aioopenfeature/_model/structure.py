"""The evaluation context and the tracking details, and the custom fields that both have."""

from collections.abc import Mapping
from decimal import Decimal
from types import MappingProxyType
from typing import Any, Self, TypeAlias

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

_new = object.__new__
_FIELD_BYTES = 2 * ITEM_BYTES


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
            or (type(value) is float and value - value == 0.0)
            or value is None
        ):
            size += len(key)
        else:
            return None
    return size if size <= MAX_TEXT else None


class _Structure:
    """One special field, and a private deep snapshot of the custom ones.

    Both subclasses are built in every request, so this is a plain class with read-only
    properties: a frozen attrs class costs twice as much to construct. Each sets its own slots in
    the usual case, because Python specialises a function for only one class at a time.
    """

    __slots__ = ("_fields", "_is_flat", "_primary", "_problem", "_size")

    _primary: Any  #: The targeting key, or the value.
    _fields: dict[str, Any]  #: Never changed after construction, so structures may share one.
    _is_flat: bool  #: True if the custom fields are known to be what `_flat_size` accepts.
    _problem: str | None  #: NONFINITE, or why the value is no number. `track` reports either.
    _size: int  #: Roughly the custom fields' bytes. A shared part counts each time that it appears.

    _PRIMARY_NAME: str
    _LABEL: str

    def _copy_deeply(self, attributes: object) -> None:
        self._is_flat = False
        snapshot = Snapshot()
        self._fields = snapshot.fields(attributes)
        self._size = snapshot.size
        self._report(snapshot)

    def _report(self, snapshot: Snapshot) -> None:
        snapshot.warn(self._LABEL)
        if snapshot.nonfinite:
            self._problem = self._problem or NONFINITE

    @classmethod
    def _of(
        cls,
        primary: object,
        fields: dict[str, Any],
        problem: str | None,
        size: int | None = None,
        is_flat: bool = False,
    ) -> Self:
        made = _new(cls)
        made._primary, made._fields, made._problem = primary, fields, problem
        made._size = size_of(fields) if size is None else size
        made._is_flat = is_flat
        return made

    def _as_mapping(self) -> dict[str, Any]:
        if self._primary is None:
            return self._fields
        return {**self._fields, self._PRIMARY_NAME: self._primary}

    @property
    def attributes(self) -> Mapping[str, Any]:
        """The custom fields, read-only at every depth."""
        return MappingProxyType(self._fields)

    def to_dict(self) -> dict[str, Any]:
        """Return every field in one flat dict of plain data, ready for JSON."""
        plain: dict[str, Any] = to_plain(self._as_mapping())
        return plain

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Structure) or other._PRIMARY_NAME != self._PRIMARY_NAME:
            return NotImplemented
        return (self._primary, self._fields) == (other._primary, other._fields)

    def __hash__(self) -> int:
        return hash((self._primary, frozenset(self._fields.items())))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._primary, self._fields, self._problem)


NONFINITE = "nonfinite"


def _pop_key(fields: dict[str, Any]) -> object:
    camel, snake = fields.pop("targetingKey", None), fields.pop("targeting_key", None)
    return snake if camel is None else camel


def _id_text(given: object) -> str | None:
    """Write an id as text, or warn and give None if two ids could come out the same."""
    snapshot = Snapshot()
    key = snapshot.field("targeting_key", given)
    if type(key) is float and key.is_integer():
        if isinstance(given, Decimal):  # As a NUMERIC column gives it.
            key = int(given) if given == int(given) else key
        elif abs(key) < 2**53:  # As an id column with gaps gives it, while floats are exact.
            key = int(key)
    if key is not None and type(key) not in (str, int):
        snapshot.leave_out("targeting_key", f"a {type(given).__name__}, not text")
        key = None
    snapshot.warn(EvaluationContext._LABEL)
    return None if key is None else str(key)


class EvaluationContext(_Structure):
    """Who or what a flag is evaluated for: a targeting key and custom attributes."""

    __slots__ = ()
    _targeting_key: Any = vars(_Structure)["_primary"]
    _PRIMARY_NAME = "targetingKey"
    _LABEL = "an evaluation context"

    def __init__(self, targeting_key: object = None, attributes: Mapping[str, Any] = EMPTY) -> None:
        self._primary = targeting_key
        self._problem = None
        if (
            type(attributes) is dict
            and (size := _flat_size(fields := attributes.copy())) is not None
        ):
            self._fields = fields
            self._size = size
            self._is_flat = True
        elif attributes is EMPTY:
            self._fields, self._size, self._is_flat = {}, 0, True
        else:
            self._copy_deeply(attributes)
        if type(targeting_key) is not str:
            if targeting_key is None:
                # Left among the attributes, it would lose to the key of any other context.
                targeting_key = _pop_key(self._fields)
            self._primary = None if targeting_key is None else _id_text(targeting_key)

    @property
    def targeting_key(self) -> str | None:
        """The subject's identity, which joins its events to its exposures."""
        key: str | None = self._primary
        return key

    def merge(self, other: "ContextLike | None") -> "EvaluationContext":
        """Return this context overlaid with `other`, whose fields win."""
        if type(other) is not EvaluationContext:
            other = as_context(other)
        if self is NO_CONTEXT:
            return other
        mine, theirs = self._fields, other._fields
        merged = _new(type(self))
        # An empty key names nobody, so it does not replace one that does.
        merged._primary = other._primary or self._primary or other._primary
        merged._fields = mine | theirs if mine and theirs else mine or theirs
        merged._problem = other._problem or self._problem
        merged._size = self._size + other._size
        merged._is_flat = self._is_flat and other._is_flat
        return merged

    def __repr__(self) -> str:
        return f"EvaluationContext(targeting_key={self._primary!r}, attributes={self._fields!r})"


class TrackingEventDetails(_Structure):
    """What a tracked action was worth: an optional number and custom attributes."""

    __slots__ = ()
    _value: Any = vars(_Structure)["_primary"]
    _PRIMARY_NAME = "value"
    _LABEL = "tracking event details"

    def __init__(self, value: object = None, attributes: Mapping[str, Any] = EMPTY) -> None:
        self._primary = value
        self._problem = None
        if (
            type(attributes) is dict
            and (size := _flat_size(fields := attributes.copy())) is not None
        ):
            self._fields = fields
            self._size = size
            self._is_flat = True
        elif attributes is EMPTY:
            self._fields, self._size, self._is_flat = {}, 0, True
        else:
            self._copy_deeply(attributes)
        if type(value) is float:
            if value - value != 0.0:
                self._problem = NONFINITE
        elif value is not None and not (type(value) is int and MIN_INT < value < MAX_INT):
            snapshot = Snapshot()
            self._primary = snapshot.field("value", value)
            if type(self._primary) in (int, float):
                self._report(snapshot)
            else:
                self._primary = None
                self._problem = f"its value is a {type(value).__name__}, not a number"
                if type(value) is int:
                    self._problem = "its value has too many digits"

    @property
    def value(self) -> float | None:
        """The number that goes with the event, such as a price."""
        value: float | None = self._primary
        return value

    def merge(self, other: "DetailsLike | None") -> "TrackingEventDetails":
        """Return these details overlaid with `other`, whose fields win."""
        other = as_details(other)
        value = self._primary if other._primary is None else other._primary
        problem = other._problem or self._problem
        if self._problem not in (
            None,
            NONFINITE,
        ):  # Only another value mends one that is no number.
            problem = self._problem if other._primary is None else other._problem
        size, is_flat = self._size + other._size, self._is_flat and other._is_flat
        return self._of(value, self._fields | other._fields, problem, size, is_flat)

    def __repr__(self) -> str:
        return f"TrackingEventDetails(value={self._primary!r}, attributes={self._fields!r})"


ContextLike: TypeAlias = EvaluationContext | Mapping[str, Any]
DetailsLike: TypeAlias = TrackingEventDetails | Mapping[str, Any]

NO_CONTEXT = EvaluationContext()
NO_DETAILS = TrackingEventDetails()


def as_context(given: Any) -> EvaluationContext:
    """Read whatever was passed as a context. Never raises: what is unusable is warned about."""
    if given is None:
        return NO_CONTEXT
    if type(given) is not dict:
        if _is_a(given, EvaluationContext):
            return given  # type: ignore[no-any-return]
        if _is_official(given, "targeting_key"):
            return EvaluationContext(given.targeting_key, given.attributes)
        if not _is_a(given, Mapping):
            return EvaluationContext(None, given)
    fields = given.copy() if type(given) is dict else _fields_of(given, EvaluationContext._LABEL)
    return EvaluationContext(_pop_key(fields), fields)


def as_details(given: Any) -> TrackingEventDetails:
    """Read whatever was passed as details. A bare number is their value."""
    if given is None:
        return NO_DETAILS
    if type(given) is not dict:
        if _is_a(given, TrackingEventDetails):
            return given  # type: ignore[no-any-return]
        if _is_official(given, "value"):
            return TrackingEventDetails(given.value, given.attributes)
        if not _is_a(given, Mapping) and not isinstance(Snapshot().field("", given), Mapping):
            return TrackingEventDetails(given)
    fields = given.copy() if type(given) is dict else _fields_of(given, TrackingEventDetails._LABEL)
    return TrackingEventDetails(fields.pop("value", None), fields)


def check_context(given: object) -> EvaluationContext:
    """Read a context at set-up, where a wrong one raises."""
    if given is not None and not is_context_like(given):
        kind = type(given).__name__
        raise TypeError(f"a context must be an EvaluationContext or a mapping, not a {kind}")
    return as_context(given)


def alias_details(previous_key: object) -> TrackingEventDetails:
    """Make the details of an alias. The key is read as a context's is, so that the two match."""
    key = EvaluationContext(previous_key)._primary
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


def _is_official(given: object, primary: str) -> bool:
    return is_official(given) and hasattr(given, primary) and hasattr(given, "attributes")


def _fields_of(given: object, label: str) -> dict[str, Any]:
    snapshot = Snapshot()
    fields = snapshot.fields(given)
    snapshot.warn(label)
    return fields
