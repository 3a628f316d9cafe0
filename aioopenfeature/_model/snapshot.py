"""Turning what applications hold into immutable data, and that into plain JSON data."""

import dataclasses
import sys
from binascii import b2a_base64
from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from datetime import UTC, date, datetime, time
from enum import Enum
from math import isfinite
from numbers import Integral, Number
from os import PathLike, fsdecode
from typing import Any, NoReturn
from uuid import UUID

from msgspec import Struct

from aioopenfeature._model.log import value_warnings

MAX_DEPTH = 32
#: Shared references can make a small object expand without end. These two bound a whole snapshot,
#: in which a shared part counts each time that it appears.
MAX_ITEMS = 1_000_000
MAX_TEXT = 32_000_000
#: Past this many items, a part that appears again is not copied again. Up to `_SHARED` are kept.
_FEW_ITEMS = 100
_SHARED = 10_000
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


def _check_size(items: int, text: int = 0, item_limit: int = MAX_ITEMS) -> None:
    if items > item_limit:
        raise _TooLarge(f"over {MAX_ITEMS:,} items")
    if text > MAX_TEXT:
        raise _TooLarge(f"over {MAX_TEXT:,} characters")


class Snapshot:
    """One deep copy. It notes what it left out, and whether it met NaN or an infinity."""

    __slots__ = ("_copies", "_item_limit", "_items", "_left_out", "_open", "_text", "nonfinite")

    def __init__(self) -> None:
        self.nonfinite = False
        self._left_out: dict[str, str] = {}
        self._open: list[int] = []
        self._items = self._text = 0
        self._item_limit = MAX_ITEMS
        #: By id and depth: a part's copy, items and text, and the part, so that its id stays its.
        self._copies: dict[tuple[int, int], tuple[Any, int, int, object]] = {}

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
        try:
            return self._copy(value, (name,) if path is None else path)
        except Exception as error:
            self.leave_out(name, _why(error))
            return None

    def leave_out(self, name: str, why: str) -> None:
        if len(self._left_out) < 20:
            self._left_out[name[:100]] = why

    def warn(self, owner: str) -> None:
        """Name all that was left out, in one warning."""
        if self._left_out:
            names = ", ".join(f"{name!r} ({why})" for name, why in self._left_out.items())
            value_warnings.warn((owner, names), "Left out of %s: %s", owner, names)

    def _copy(self, value: Any, path: _Path) -> Any:
        self._items += 1
        kind = type(value)
        if kind is str:
            self._text += len(value)
            if self._text > MAX_TEXT:
                _check_size(0, self._text)
            return value
        if kind is bool or value is None:
            return value
        if kind is int:
            if not MIN_INT < value < MAX_INT:
                raise _CannotCarry("an integer of over 4,000 digits")
            return value
        if kind is float:
            self.nonfinite |= not isfinite(value)
            return value
        if self._items < _FEW_ITEMS:
            return self._copy_part(value, path)
        place = id(value), len(self._open)
        if known := self._copies.get(place):
            self._items += known[1]
            self._text += known[2]
            if self._items > self._item_limit or self._text > MAX_TEXT:
                _check_size(self._items, self._text, self._item_limit)
            return known[0]
        items, text = self._items, self._text
        copied = self._copy_part(value, path)
        if len(self._copies) < _SHARED:
            self._copies[place] = copied, self._items - items, self._text - text, value
        return copied

    def _copy_part(self, value: Any, path: _Path) -> Any:
        """Copy anything but a scalar of a built-in type."""
        items = value
        if type(value) not in _CONTAINERS and type(value) is not FrozenDict:
            if isinstance(value, date):
                return _plain_date(value)
            items = _simplify(value)
            if items is not value and type(items) not in _CONTAINERS:
                self._items -= 1  # It is still one item.
                return self._copy(items, path)
        if id(value) in self._open:
            raise _Endless("a cycle")
        if len(self._open) > MAX_DEPTH:
            raise _Endless(f"nested past {MAX_DEPTH} levels")
        if self._items + len(items) > self._item_limit:
            _check_size(self._items + len(items), 0, self._item_limit)
        self._open.append(id(value))
        try:
            if type(items) is dict or (type(items) is not list and isinstance(items, Mapping)):
                return self._copy_mapping(items, path)
            # Dropping one item would shift the rest, so a bad item costs the whole sequence.
            return tuple([self._copy(item, path) for item in items])
        finally:
            self._open.pop()

    def _copy_mapping(self, mapping: Mapping[Any, Any], path: _Path) -> FrozenDict:
        copied = {}
        for key, value in list(mapping.items()):
            name = key if type(key) is str else _key_text(key)
            inner = path + (name,)  # noqa: RUF005
            if name in copied:
                self.leave_out(_dotted(inner), "a later key has the same text")
            items, text = self._items, self._text
            try:
                self._text += ITEM_BYTES + len(name)
                if self._text > MAX_TEXT:
                    _check_size(0, self._text)
                copied[name] = self._copy(value, inner)
            except Exception as error:
                if path and isinstance(error, _Endless):
                    raise
                self.leave_out(_dotted(inner), _why(error))
                self._take_back(items, text)
        return FrozenDict(copied)

    def _take_back(self, items: int, text: int) -> None:
        """Stop counting a field that was left out, so that later ones have room.

        Most of the work that it took stays spent, or many such fields would take without end.
        """
        spent = (self._items - items) * 9 // 10
        self._item_limit = max(self._item_limit - spent, min(items + 1000, MAX_ITEMS))
        self._items, self._text = items, text


def _dotted(path: _Path) -> str:
    return ".".join(name[:100] for name in path) or "''"


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, _CannotCarry) else f"raised {type(error).__name__}"


def _key_text(key: object) -> str:
    try:
        if isinstance(key, Enum | str | bytes):
            key = _simplify(key)
        return str(key)
    except Exception:
        return f"<{type(key).__name__}>"


def _plain_date(value: date) -> date | None:
    if value != value:  # pandas' NaT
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
    if isinstance(value, str):
        return str.__str__(value) if type(value) is not str else value
    if isinstance(value, bytes | bytearray | memoryview):
        _check_size(0, memoryview(value).nbytes * 4 // 3)
        return b2a_base64(bytes(value), newline=False).decode()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, PathLike):
        return fsdecode(value)
    if isinstance(value, time):
        return value.isoformat()
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        _check_size(value.size)
        if value.dtype.kind in "mc":  # Some units of duration would come out as a bare integer.
            raise _CannotCarry(f"unknown type {value.dtype.type.__name__}")
        if value.dtype.kind == "M":  # Nanoseconds would come out as a bare integer.
            value = value.astype("datetime64[us]")
        return float(value) if isinstance(value, numpy.floating) else value.tolist()
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Number) and not isinstance(value, complex):
        return float(value)  # type: ignore[arg-type]
    if isinstance(value, Mapping | Sequence):
        return value
    if isinstance(value, Set | ValuesView):
        _check_size(len(value))
        return _in_stable_order(value) if isinstance(value, Set) else list(value)
    return _record(value)


def _in_stable_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=repr)


def _record(value: Any) -> Any:
    kind = type(value)
    if hasattr(kind, "_as_mapping"):  # A context or details, inside another.
        return value._as_mapping()
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    elif hasattr(kind, "model_dump"):  # pydantic, which knows what it was told to exclude
        return value.model_dump()
    elif hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return value.dict()
    else:
        raise _CannotCarry(f"unknown type {kind.__name__}")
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
    if isinstance(value, Struct):  # An event's wire form.
        return {name: to_plain(getattr(value, name)) for name in value.__struct_fields__}
    return value


def plain_copy(value: object) -> Any:
    """Copy a flag's value as JSON data. A caller's default can be anything at all."""
    if type(value) is bool or (type(value) is str and value.isascii() and len(value) < MAX_TEXT):
        return value
    snapshot = Snapshot()
    copied = snapshot.field("value", value)
    snapshot.warn("a flag's value")
    return to_plain(copied)


def as_name(given: object) -> str | None:
    """Read the name of an event or a flag, which may be an `Enum`. None if it is no name."""
    name = Snapshot().field("name", given) if not isinstance(given, bytes) else None
    return name if type(name) is str and name.strip() else None
