"""Choosing the file that a part of a batch goes to."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import monotonic

import attrs

from aioopenfeature._model.events import Event
from aioopenfeature.exporters._files import disk
from aioopenfeature.exporters._files.formats import Format
from aioopenfeature.exporters._files.names import Names, numbered
from aioopenfeature.exporters._files.parts import Part

#: How many files can be continued. Backdated events, sent among new ones, need several.
_CURRENT_FILES = 128


@attrs.frozen
class _File:
    name: str
    number: int
    begun: float
    pid: int = attrs.field(factory=os.getpid)


@attrs.define
class RotatingFiles:
    """The files of one exporter, with a current one for each kind and period. For one thread."""

    _directory: Path
    _names: Names
    _format: Format
    _max_bytes: int
    _max_seconds: float
    _current: dict[tuple[str, int], _File] = attrs.field(factory=dict, init=False)

    def check(self) -> None:
        disk.check_writable(self._directory, self._format.ending is None and not self._names.unique)

    def write(self, part: Part) -> Iterator[Part]:
        """Store a part, in pieces if it is too large for a file. Yields each once it is stored."""
        head, body = self._format.head(part.kind), self._format.body(part.kind, part.lines)
        if len(head) + len(body) > self._max_bytes and len(part.events) > 1:
            del body
            for half in part.halves():
                yield from self.write(half)
            return
        first, ending, shared = part.events[0], self._format.ending, not self._names.unique
        if ending is None:
            path = self._next(first)
            with disk.staged(path.parent, body) as hidden:
                while not disk.publish(hidden, path, shared):
                    path = self._next(first, taken=True)
        else:
            path = self._ongoing(first) or self._next(first)
            fits = partial(self._format.can_continue, part.kind)
            while not disk.append(path, head, body, ending, fits, self._max_bytes, shared):
                path = self._next(first, taken=True)
        yield part

    def _ongoing(self, first: Event) -> Path | None:
        file = self._current.get(slot := (first.kind, self._names.period(first)))
        if file is None or file.pid != os.getpid():
            return None
        self._current[slot] = self._current.pop(slot)  # The least recently used comes first.
        if not self._names.unique and self._path(file.name, file.number + 1).exists():
            return None  # Another process has rotated.
        if monotonic() - file.begun >= self._max_seconds:
            return self._next(first, taken=True)
        return self._path(file.name, file.number)

    def _next(self, first: Event, taken: bool = False) -> Path:
        """Move to the newest file of the name that `first` gives; past the current if `taken`."""
        name, number = self._names.name(first, os.urandom(16)), 0
        last = self._current.pop(slot := (first.kind, self._names.period(first)), None)
        if last is not None and last.name == name:
            number = last.number + taken
        while not self._names.unique and self._path(name, number + 1).exists():
            number += 1
        self._current[slot] = _File(name, number, monotonic())
        if len(self._current) > _CURRENT_FILES:
            del self._current[next(iter(self._current))]
        return self._path(name, number)

    def _path(self, name: str, number: int) -> Path:
        return self._directory / numbered(name, number)
