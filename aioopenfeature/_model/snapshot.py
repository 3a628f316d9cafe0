"""Turning what applications hold into immutable data, and that into plain JSON data."""

import dataclasses
import sys
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum
from math import isfinite
from numbers import Integral, Number
from os import PathLike, fsdecode
from typing import Any, NoReturn
from uuid import UUID

from msgspec import Struct

from aioopenfeature._model.log import value_warnings
from aioopenfeature._model.text import known_text, lazy_text

MAX_DEPTH = 32
#: Shared references can make a small object expand without end. These two bound a whole snapshot,
#: in which a shared part counts each time that it appears.
MAX_ITEMS = 1_000_000
MAX_TEXT = 32_000_000
#: Past this many items, a snapshot remembers its parts, and does not copy one twice.
_ITEMS_BEFORE_SHARING = 100
_MOST_SHARED_PARTS = 10_000
#: A warning names at most this many fields that were left out.
_MOST_NAMED = 20
#: However many fields were too large, the next one may still have this many items.
_LEAST_ITEMS_FOR_A_FIELD = 1000
#: Python refuses to write an integer of more than 4,300 digits.
MAX_INT = 10**4000
MIN_INT = -MAX_INT
#: What a size estimate allows for each key and each value, besides the length of its text.
ITEM_BYTES = 32
_CONTAINERS = (dict, list, tuple)
#: The keys that lead to a value.
_Path = tuple[str, ...]


class FrozenDict(dict[str, Any]):
    """A mapping that cannot be changed. It is a `dict`, so that every encoder takes it as one."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


EMPTY = FrozenDict()


class _CannotCarry(Exception):
    """A value has no form in an event. The message never holds the value."""


class _Endless(_CannotCarry):
    """A value has no end, so no part of it is a fair copy: the whole field is left out."""


class _TooLarge(_Endless):
    """A value takes the snapshot over one of its limits."""


def _check_items(count: int, limit: int = MAX_ITEMS) -> None:
    if count > limit:
        raise _TooLarge(f"over {MAX_ITEMS:,} items")


def _check_text(length: int) -> None:
    if length > MAX_TEXT:
        raise _TooLarge(f"over {MAX_TEXT:,} characters")


class _CopiedPart(Struct):
    """A part that has been copied once, and what it adds to the snapshot each time it appears."""

    copy: Any
    items: int
    text: int
    #: It is held so that no other object can take its `id`.
    original: object


class Snapshot:
    """One deep copy. It notes what it left out, and whether it met NaN or an infinity."""

    __slots__ = ("_copies", "_item_limit", "_items", "_left_out", "_open", "_text", "nonfinite")

    def __init__(self) -> None:
        self.nonfinite = False
        #: Why each field was left out, by its name.
        self._left_out: dict[str, str] = {}
        #: The ids of the containers that are being copied, from the outermost in.
        self._open: list[int] = []
        #: The values, and the characters of text, that have been copied.
        self._items = 0
        self._text = 0
        self._item_limit = MAX_ITEMS
        #: The parts that may appear again, by their id and their depth.
        self._copies: dict[tuple[int, int], _CopiedPart] = {}

    @property
    def size(self) -> int:
        """Roughly the bytes of what has been copied."""
        return self._items * ITEM_BYTES + self._text

    def fields(self, source: object) -> dict[str, Any]:
        """Copy a mapping, or a record such as a dataclass."""
        copied = self.field("attributes", source, path=())
        if isinstance(copied, FrozenDict):
            return dict(copied)
        if copied is not None:
            hint = "; for a user, pass {'targeting_key': ...}" if isinstance(source, str) else ""
            self.leave_out("attributes", f"a {type(source).__name__} is not a mapping{hint}")
        return {}

    def field(self, name: str, value: object, path: _Path | None = None) -> Any:
        """Copy one value, or give None if it cannot be carried."""
        if path is None:
            path = (name,)
        try:
            return self._copy(value, path)
        except Exception as error:
            self.leave_out(name, _why(error))
            return None

    def leave_out(self, name: str, why: str) -> None:
        if len(self._left_out) < _MOST_NAMED:
            self._left_out[name[:100]] = why

    def warn(self, owner: str) -> None:
        """Name all that was left out, in one warning."""
        if self._left_out:
            names = ", ".join(f"{name!r} ({why})" for name, why in self._left_out.items())
            value_warnings.warn((owner, names), "Left out of %s: %s", owner, names)

    def _copy(self, value: Any, path: _Path) -> Any:
        # This runs for every value, so it compares with a limit before it calls the check.
        self._items += 1
        kind = type(value)
        if kind is str:
            self._text += len(value)
            if self._text > MAX_TEXT:
                _check_text(self._text)
            return value
        if kind is bool or value is None:
            return value
        if kind is int:
            if not MIN_INT < value < MAX_INT:
                raise _CannotCarry("an integer of over 4,000 digits")
            return value
        if kind is float:
            if not isfinite(value):
                self.nonfinite = True
            return value
        if self._items < _ITEMS_BEFORE_SHARING:
            return self._copy_part(value, path)
        return self._copy_part_once(value, path)

    def _copy_part_once(self, value: Any, path: _Path) -> Any:
        """Copy a part, or count it again and give the copy that was made before."""
        place = id(value), len(self._open)
        known = self._copies.get(place)
        if known is not None:
            self._items += known.items
            self._text += known.text
            _check_items(self._items, self._item_limit)
            _check_text(self._text)
            return known.copy
        items_before, text_before = self._items, self._text
        copied = self._copy_part(value, path)
        if len(self._copies) < _MOST_SHARED_PARTS:
            items, text = self._items - items_before, self._text - text_before
            self._copies[place] = _CopiedPart(copied, items, text, value)
        return copied

    def _copy_part(self, value: Any, path: _Path) -> Any:
        """Copy anything but a scalar of a built-in type."""
        container = value
        if type(value) not in _CONTAINERS and type(value) is not FrozenDict:
            if isinstance(value, date):
                return _plain_date(value)
            simpler = _simplify(value)
            if simpler is not value and type(simpler) not in _CONTAINERS:
                self._items -= 1  # It has been counted, and `_copy` is about to count it again.
                return self._copy(simpler, path)
            container = simpler
        if id(value) in self._open:
            raise _Endless("a cycle")
        if len(self._open) > MAX_DEPTH:
            raise _Endless(f"nested past {MAX_DEPTH} levels")
        if self._items + len(container) > self._item_limit:
            _check_items(self._items + len(container), self._item_limit)
        self._open.append(id(value))
        try:
            kind = type(container)  # Looking at the type first spares the slow `isinstance`.
            if kind is dict or (kind is not list and isinstance(container, Mapping)):
                return self._copy_mapping(container, path)
            # Dropping one item would shift the rest, so a bad item costs the whole sequence.
            return tuple([self._copy(item, path) for item in container])
        finally:
            self._open.pop()

    def _copy_mapping(self, mapping: Mapping[Any, Any], path: _Path) -> FrozenDict:
        copied = {}
        for key, value in list(mapping.items()):
            name = key if type(key) is str else _key_text(key)
            inner_path = path + (name,)  # noqa: RUF005
            if name in copied:
                self.leave_out(_dotted(inner_path), "a later key has the same text")
            items_before, text_before = self._items, self._text
            try:
                self._text += ITEM_BYTES + len(name)
                if self._text > MAX_TEXT:
                    _check_text(self._text)
                copied[name] = self._copy(value, inner_path)
            except Exception as error:
                if path and isinstance(error, _Endless):
                    raise  # The top-level field that this mapping is part of is left out whole.
                self.leave_out(_dotted(inner_path), _why(error))
                self._take_back(items_before, text_before)
        return FrozenDict(copied)

    def _take_back(self, items_before: int, text_before: int) -> None:
        """Stop counting a field that was left out, so that later ones have room.

        Nine tenths of its items still come off the limit. Otherwise each of many oversized fields
        would be walked to the full limit, which could take minutes.
        """
        spent = (self._items - items_before) * 9 // 10
        least_limit = min(items_before + _LEAST_ITEMS_FOR_A_FIELD, MAX_ITEMS)
        self._item_limit = max(self._item_limit - spent, least_limit)
        self._items = items_before
        self._text = text_before


def _dotted(path: _Path) -> str:
    return ".".join(name[:100] for name in path) or "''"


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, _CannotCarry) else f"raised {type(error).__name__}"


def _key_text(key: object) -> str:
    try:
        if isinstance(key, Enum | bytes):
            key = _simplify(key)
        text = known_text(key)
        return str.__str__(str(key)) if text is None else text
    except Exception:
        return f"<{type(key).__name__}>"


def _plain_date(value: date) -> date | None:
    if value != value:  # Only pandas' NaT differs from itself.
        return None
    if not isinstance(value, datetime):
        return date(value.year, value.month, value.day)
    if type(value) is not datetime:
        value = datetime.combine(value.date(), value.timetz())
    offset = value.utcoffset()
    if offset is None:
        return value.replace(tzinfo=UTC)
    # RFC 3339 has no offsets of part of a minute.
    return value.astimezone(UTC) if offset.total_seconds() % 60 else value


def _simplify(value: Any) -> Any:
    """Go one step towards built-in types. A mapping or sequence comes back as it is."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        _check_text(memoryview(value).nbytes * 4 // 3)
        return b2a_base64(bytes(value), newline=False).decode()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, PathLike):
        return fsdecode(value)
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        return _from_numpy(value, numpy)
    if isinstance(value, bool):  # It is a proxy for one, which must not become 1 or 0.
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Number) and not isinstance(value, complex):
        return float(value)  # type: ignore[arg-type]
    # Strings and some URLs are sequences too, so text is looked for first.
    text = known_text(value)
    if text is not None:
        return text
    if isinstance(value, Mapping | Sequence):
        return value
    if isinstance(value, Set | ValuesView):
        _check_items(len(value))
        return _in_stable_order(value) if isinstance(value, Set) else list(value)
    fields = _fields_of_record(value)
    if fields is not None:
        return fields
    text = lazy_text(value)
    if text is not None:
        return text
    raise _CannotCarry(f"unknown type {type(value).__name__}")


def _from_numpy(value: Any, numpy: Any) -> Any:
    _check_items(value.size)
    kind = value.dtype.type
    # A duration may be in months, which have no length, or come out as a bare count of its unit.
    if issubclass(kind, numpy.timedelta64 | numpy.complexfloating):
        raise _CannotCarry(f"unknown type {kind.__name__}")
    if issubclass(kind, numpy.datetime64):  # Nanoseconds would come out as a bare integer.
        value = value.astype("datetime64[us]")
    return float(value) if isinstance(value, numpy.floating) else value.tolist()


def _in_stable_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _fields_of_record(value: Any) -> Any:
    """Give the fields of a dataclass or a model, or None for any other object."""
    kind = type(value)
    if hasattr(kind, "_as_mapping"):  # It is a context or details, inside another.
        return value._as_mapping()
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    elif hasattr(kind, "model_dump"):  # pydantic knows which fields it was told to exclude.
        return value.model_dump()
    elif hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # So does pydantic 1.
        return value.dict()
    else:
        return None
    return {name: getattr(value, name) for name in names}


def freeze_mapping(source: object, owner: str) -> FrozenDict:
    """Give a read-only deep copy of a mapping, such as a flag's metadata."""
    if type(source) is FrozenDict:
        return source
    if not source:
        return EMPTY
    snapshot = Snapshot()
    frozen = FrozenDict(snapshot.fields(source))
    snapshot.warn(owner)
    return frozen


def size_of(value: Any) -> int:
    """Estimate the bytes of snapshot or plain data, as `Snapshot.size` does."""
    if type(value) is bool:
        return ITEM_BYTES
    if isinstance(value, str):
        return ITEM_BYTES + len(value)
    if isinstance(value, dict):
        return ITEM_BYTES + sum(map(size_of, value)) + sum(map(size_of, value.values()))
    if isinstance(value, tuple | list):
        return ITEM_BYTES + sum(map(size_of, value))
    return ITEM_BYTES


def clean_text(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_plain(value: Any) -> Any:
    """Turn snapshot data into lists, dicts and scalars that are strict JSON in valid UTF-8."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if isinstance(value, float):
        return value if isfinite(value) else None
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, int) and not MIN_INT < value < MAX_INT:
        return None
    if isinstance(value, Struct):  # It is an event's wire form.
        return {name: to_plain(getattr(value, name)) for name in value.__struct_fields__}
    return value


def plain_copy(value: object) -> Any:
    """Copy a flag's value as JSON data. A caller's default can be anything at all."""
    if type(value) is bool:
        return value
    if type(value) is str and value.isascii() and len(value) < MAX_TEXT:
        return value
    snapshot = Snapshot()
    copied = snapshot.field("value", value)
    snapshot.warn("a flag's value")
    return to_plain(copied)


def as_name(given: object) -> str | None:
    """Read the name of an event or a flag, which may be an `Enum`. None if it is no name."""
    if issubclass(type(given), bytes):  # A snapshot would turn it into base64.
        return None
    name = Snapshot().field("name", given)
    if type(name) is str and name.strip():
        return name
    return None
