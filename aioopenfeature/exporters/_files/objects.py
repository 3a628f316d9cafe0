"""Turning batches into objects, so that an event that is sent again lands in the same one."""

from collections.abc import Container, Sequence
from hashlib import sha256
from typing import NamedTuple

import attrs

from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._model.events import Event
from aioopenfeature.exporters._files.formats import Format
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.parts import MAX_BATCH_BYTES, Part, cut
from aioopenfeature.exporters._files.steps import steps


@attrs.define(eq=False)
class Object:
    key: str
    #: None once the store is known to have it.
    data: bytes | None
    #: The JSON of its events. An id would not do to know them by: two events can have one.
    lines: list[bytes]
    json_bytes: int
    #: How many of its events the lane has not yet been told are stored.
    owed: int


class Upload(NamedTuple):
    object: Object
    #: The events of the present batch that are in the object.
    events: list[Event]


class Objects:
    """Makes objects, and remembers those that may be in the store without the lane knowing.

    The lane can send their events again among others, as it does after a loop's end. Those would
    hash to a new key, and so be stored twice.
    """

    def __init__(self, names: Names, format: Format) -> None:
        self._names = names
        self._format = format
        self._in_doubt: dict[str, Object] = {}

    def plan(self, events: Sequence[Event], max_event_bytes: int) -> list[Upload]:
        """Give the uploads that store a batch. Takes long, so it is for a thread."""
        parts = cut(events, self._names, max_event_bytes)
        homes: dict[bytes, Object] = {}
        for known in self._in_doubt.copy().values():
            for step in steps(known.lines):
                homes.update(dict.fromkeys(step, known))
        if not homes:
            return list(map(self._make, parts))
        again: dict[Object, list[Event]] = {}
        new = []
        for part in parts:
            rest = Part([], [])
            for event, line in part.pairs():
                if home := homes.get(line):
                    again.setdefault(home, []).append(event)
                else:
                    rest.add(event, line)
            if rest.events:
                new.append(self._make(rest))
        return [*map(Upload._make, again.items()), *new]

    def _make(self, part: Part) -> Upload:
        # All of the content, so that events with the ids of others overwrite nothing.
        content = b"".join(part.lines)
        key, size = self._names.name(part.events[0], sha256(content).digest()), len(content)
        del content
        data = self._format.head(part.kind) + self._format.body(part.kind, part.lines)
        return Upload(Object(key, data, part.lines, size, len(part.events)), part.events)

    def begin(self, upload: Upload) -> None:
        self.forget(upload)
        self._in_doubt[upload.object.key] = upload.object

    def confirm(self, uploads: Sequence[Upload], resent: Container[str] = ()) -> None:
        """Note that the lane is about to hear that these are stored, but for the ids `resent`."""
        for upload in uploads:
            coming = sum(event.id in resent for event in upload.events) if resent else 0
            upload.object.owed -= len(upload.events) - coming
            if upload.object.owed <= 0:
                self.forget(upload)

    def forget(self, upload: Upload) -> None:
        self._in_doubt.pop(upload.object.key, None)

    def trim(self, settings: Delivery) -> None:
        """Keep no more than the lane can have in flight: nobody says when it gives a batch up."""
        calls = settings.max_concurrency
        assert isinstance(calls, int)  # A lane gives its exporter a number in place of "auto".
        events_left = calls * settings.batch_size
        bytes_left = calls * MAX_BATCH_BYTES
        for age, known in enumerate(reversed(self._in_doubt.copy().values())):
            events_left -= known.owed
            bytes_left -= known.json_bytes
            if age and min(events_left, bytes_left) < 0:
                del self._in_doubt[known.key]
