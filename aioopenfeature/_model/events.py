"""The two kinds of event, and their wire form: GO Feature Flag's, then our own fields."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import chain, product, repeat
from numbers import Integral
from operator import add
from time import time_ns
from typing import Any, ClassVar, Literal, Self, TypeAlias, cast
from uuid import UUID

from msgspec import Struct, field, structs

from aioopenfeature._model.flags import FlagEvaluationDetails, no_metadata
from aioopenfeature._model.snapshot import (
    as_name,
    clean_text,
    freeze_mapping,
    plain_copy,
    size_of,
    to_plain,
)
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import (
    NO_CONTEXT,
    NO_DETAILS,
    NONFINITE,
    EvaluationContext,
    TrackingEventDetails,
    as_details,
    check_context,
)
from aioopenfeature._model.text import known_text, lazy_text
from aioopenfeature.errors import ErrorCode

#: The variation of an evaluation that put the user in no arm: a failure, or a disabled flag.
SDK_DEFAULT = "SdkDefault"
#: The name of the tracking event that says that two targeting keys are one person.
ALIAS = "$alias"
#: The most characters in an id that the caller gives.
MAX_ID_LENGTH = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: Roughly what an event, its id, its time and its empty context and details take in memory.
_EVENT_BYTES = 500


class _Ids:
    """Event ids: 80 random bits and a 48-bit counter. `next(ids.stream)` is safe in any thread."""

    stream: Iterator[str]

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        """Begin a new series of ids. A forked child does this, so as not to repeat its parent's."""
        # Joining ready-made pairs of digits takes a third of the time of formatting a number. The
        # stream is made of built-in iterators, because two threads cannot share a generator.
        pairs = [f"{byte:02x}" for byte in range(256)]
        random_part = os.urandom(10).hex()
        # A head is an id without its last pair of digits, and so it begins a run of 256 ids.
        heads = map("".join, product([random_part], pairs, pairs, pairs, pairs, pairs))
        # Each run is `map(add, repeat(head), pairs)`.
        runs = map(map, repeat(add), map(repeat, heads), repeat(pairs))
        self.stream = chain.from_iterable(runs)


ids = _Ids()


def _new_id() -> str:
    return next(ids.stream)


def read_id(given: object) -> str:
    """Give a caller's own event id as text. Raises `ValueError`, which names the cause."""
    try:
        text = _id_text(given)
    except Exception as error:  # A lazy object runs the application's code when it is read.
        raise ValueError(f"its event_id raised {type(error).__name__}") from None
    if text is None:
        raise ValueError(f"its event_id is a {type(given).__name__}, not text, an int or a UUID")
    if len(text) > MAX_ID_LENGTH:
        raise ValueError(f"its event_id is too long: the limit is {MAX_ID_LENGTH} characters")
    if not text.strip():
        raise ValueError("its event_id is empty")
    return clean_text(text)


def _id_text(given: object) -> str | None:
    if type(given) is str:
        return given
    if isinstance(given, UUID):
        return str(given)
    if isinstance(given, Integral) and not isinstance(given, bool):
        # Python refuses to write a vast integer, so one that is too long anyway is capped first.
        too_long = 10**MAX_ID_LENGTH
        return str(max(-too_long, min(int(given), too_long)))
    text = known_text(given)
    return lazy_text(given) if text is None else text


def read_time(given: object) -> int:
    """Give a caller's own time in nanoseconds. Raises `ValueError`, which names the cause."""
    if not isinstance(given, datetime):
        raise ValueError(f"its timestamp is a {type(given).__name__}, not a datetime")
    try:
        aware = given.replace(tzinfo=UTC) if given.utcoffset() is None else given.astimezone(UTC)
        return int((aware - _EPOCH) // timedelta(microseconds=1)) * 1000
    except Exception:  # It may be pandas' NaT, or a time that is before the year 1 in UTC.
        raise ValueError("its timestamp is not a time that UTC can express") from None


def _name(given: object) -> str:
    if type(given) is str and given:
        return given
    name = as_name(given)
    if name is None:
        raise TypeError("it must be a string that is not empty")
    return name


def _text(given: object) -> str:
    # `isinstance` would let a proxy for a string through, which no encoder can write.
    if issubclass(type(given), str):
        return cast(str, given)
    return _name(given)


def _details(given: object) -> TrackingEventDetails:
    details = as_details(given)
    if details._problem not in (None, NONFINITE):
        raise ValueError(details._problem)
    return details


def _split(given: object) -> Split:
    if type(given) is not Split:
        raise TypeError(f"it must be a Split, not a {type(given).__name__}")
    return given


def _optional(read: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda given: None if given is None else read(given)


#: How each public field of an event is read when it comes from the application.
_READERS: dict[str, Callable[[Any], object]] = {
    "context": check_context,
    "domain": _optional(_text),
    "name": _name,
    "details": _details,
    "flag_key": _text,
    "value": plain_copy,
    "variant": _optional(_text),
    "reason": _optional(_text),
    "error_code": _optional(ErrorCode),
    "flag_metadata": lambda given: freeze_mapping(given, "flag metadata"),
    "provider_name": _text,
    "split": _optional(_split),
}


def _read(fields: Mapping[str, Any]) -> dict[str, Any]:
    read = {}
    for name, given in fields.items():
        try:
            read[name] = _READERS[name](given)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    return read


def _public_fields(holder: Struct) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in holder.__struct_fields__ if name in _READERS}


def read_answer(details: object) -> FlagEvaluationDetails[Any]:
    """Check details that are to become an exposure. The application may have built them itself."""
    if not isinstance(details, FlagEvaluationDetails):
        raise TypeError(f"it takes FlagEvaluationDetails, not a {type(details).__name__}")
    fields = _read(_public_fields(details))
    if details.error_code:  # A failure puts nobody in an arm.
        fields["variant"] = None
    return FlagEvaluationDetails(**fields)


class _Event(Struct, frozen=True, gc=False, kw_only=True):
    # An event holds snapshots, which have no cycles, so the garbage collector can skip it.
    context: EvaluationContext = NO_CONTEXT
    domain: str | None = None
    id: str = field(default_factory=_new_id)
    _time_ns: int = field(default_factory=time_ns)

    @property
    def timestamp(self) -> datetime:
        """When the call was made, in UTC."""
        return _EPOCH + timedelta(microseconds=self._time_ns // 1000)

    def replace(self, **fields: Any) -> Self:
        """Return a copy with other values for these fields, and the same id and time.

        A mapping may stand for `context` or `details`. A field that the event lacks, or a value
        that it cannot hold, raises `TypeError` or `ValueError`.
        """
        for name in fields:
            if name not in _READERS or name not in self.__struct_fields__:
                known = ", ".join(_public_fields(self))
                raise TypeError(f"{name!r} cannot be replaced; the fields that can are {known}")
        return structs.replace(self, **_read(fields))

    def _checked(self) -> Self:
        """Return this event with every field read again, because its constructor checks none."""
        return structs.replace(self, id=read_id(self.id), **_read(_public_fields(self)))

    def _measure(self) -> int:
        """Estimate its bytes in memory. A shared part counts each time that it appears."""
        raise NotImplementedError

    def _bare(self) -> Self:
        """Return this event without its context and details, for code that has encoded those."""
        return structs.replace(self, context=NO_CONTEXT)

    def _wire(self) -> Struct:
        """The wire form, with values as the snapshot holds them. Shares its dicts: do not edit."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the wire form as plain data, ready for JSON."""
        plain: dict[str, Any] = to_plain(self._wire())
        return plain


class _Wire(Struct, gc=False):
    """The fields that a wire form begins with. A struct is cheaper to build than a dict."""

    kind: str
    contextKind: str
    userKey: str
    creationDate: int
    key: str


class _TrackingWire(_Wire, gc=False):
    evaluationContext: dict[str, Any]
    trackingEventDetails: dict[str, Any]
    eventId: str
    creationDateMs: int


class ExposureWire(_Wire, gc=False):
    variation: str
    value: Any
    default: bool
    version: str
    source: str
    eventId: str
    creationDateMs: int
    assignment: dict[str, Any]


class TrackingEvent(_Event, frozen=True, gc=False):
    """Something that a user did, from `track`."""

    kind: ClassVar[Literal["tracking"]] = "tracking"

    name: str
    details: TrackingEventDetails = NO_DETAILS

    def _measure(self) -> int:
        context = self.context
        text = len(self.name) + len(context._targeting_key or "")
        return text + context._size + self.details._size + _EVENT_BYTES

    def _bare(self) -> Self:
        return structs.replace(self, context=NO_CONTEXT, details=NO_DETAILS)

    def _wire(self) -> _TrackingWire:
        context = self.context
        user = context._targeting_key or ""
        attributes = context._fields.copy()
        attributes["targetingKey"] = user
        details = self.details._fields
        if self.details._value is not None:
            details = details.copy()
            details["value"] = self.details._value
        milliseconds = self._time_ns // 1_000_000
        return _TrackingWire(
            "tracking",
            "anonymousUser" if attributes.get("anonymous") is True else "user",
            user,
            milliseconds // 1000,
            self.name,
            attributes,
            details,
            self.id,
            milliseconds,
        )


class _Assigned(_Event, frozen=True, gc=False, kw_only=True):
    # This is a class of its own, because that is how msgspec makes only some fields keyword-only.
    split: Split | None = None
    #: The instance's `exposure_attributes`: those of the context that the wire form holds.
    _attribute_names: tuple[str, ...] = ()


class ExposureEvent(_Assigned, frozen=True, gc=False):
    """The answer that a user got from an evaluation."""

    kind: ClassVar[Literal["feature"]] = "feature"

    flag_key: str
    value: Any
    variant: str | None = None
    reason: str | None = None
    error_code: ErrorCode | None = None
    flag_metadata: Mapping[str, Any] = field(default_factory=no_metadata)
    provider_name: str = ""

    @property
    def _variation(self) -> str:
        return variation_of(self.value, self.variant, self.reason, self.error_code)

    def _measure(self) -> int:
        context = self.context
        text = len(self.flag_key) + len(self.variant or "") + len(self.reason or "")
        size = _EVENT_BYTES + text + len(context._targeting_key or "") + context._size
        if self.flag_metadata:
            size += size_of(self.flag_metadata)
        if self.split is not None:
            size += self.split._measure()
        if type(self.value) is not bool:
            size += size_of(self.value)
        return size

    def _assignment(self) -> dict[str, Any]:
        assignment: dict[str, Any] = {}
        if self.reason:
            assignment["reason"] = str(self.reason)
        if self.split is not None:
            assignment["weights"] = self.split.weights
            if self.split.unit is not None:
                assignment["unit"] = self.split.unit
        if self._attribute_names:
            fields = self.context._fields
            attributes = {name: fields[name] for name in self._attribute_names if name in fields}
            if attributes:
                assignment["attributes"] = attributes
        return assignment

    def _wire(self) -> ExposureWire:
        is_anonymous = self.context._fields.get("anonymous") is True
        version = self.flag_metadata.get("version")
        milliseconds = self._time_ns // 1_000_000
        return ExposureWire(
            kind="feature",
            contextKind="anonymousUser" if is_anonymous else "user",
            userKey=self.context._targeting_key or "",
            creationDate=milliseconds // 1000,
            key=self.flag_key,
            variation=self._variation,
            value=self.value,
            default=self.error_code is not None,
            version="" if version is None else str(version),
            source="SERVER",
            eventId=self.id,
            creationDateMs=milliseconds,
            assignment=self._assignment(),
        )


Event: TypeAlias = TrackingEvent | ExposureEvent


def variation_of(value: Any, variant: str | None, reason: str | None, error: object) -> str:
    """Name the arm that an answer puts a user in. `value` is plain data."""
    if error is not None or reason == "DISABLED":
        return SDK_DEFAULT
    if variant:
        return variant
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
