"""A batch whose events are built as they are read, for the built-in exporters.

A long queue holds its events packed. To unpack a large batch at once would hold up the loop, and
keeping the result would set off the garbage collector. An exporter that only encodes needs neither.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol, TypeVar, overload

from aioopenfeature._model.events import Event

F = TypeVar("F", bound=Callable[..., Any])

_event_of, _size_of = attrgetter("event"), attrgetter("size")


class _Entry(Protocol):
    size: int

    @property
    def event(self) -> Event: ...


class LazyEvents(Sequence[Event]):
    """Each reading builds its events again. A slice is a list."""

    def __init__(self, entries: Sequence[_Entry]) -> None:
        self._entries = tuple(entries)  # A call that timed out may outlast the lane's own list.

    def largest_size(self) -> int:
        size: int = max(map(_size_of, self._entries), default=0)
        return size

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Event]:
        return map(_event_of, self._entries)

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...

    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [entry.event for entry in self._entries[index]]
        return self._entries[index].event


_readers: set[object] = set()


def reads_lazily(export: F) -> F:
    """Have the lane give this method `LazyEvents`. One that overrides it still gets a list."""
    _readers.add(export)
    return export


def is_lazy_reader(method: object) -> bool:
    function = getattr(method, "__func__", None)
    return any(function is reader for reader in _readers)
