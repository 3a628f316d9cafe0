"""Turning batches into objects, so that an event that is sent again lands in the same one."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import attrs

from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._model.events import Event
from aioopenfeature.exporters._files.formats import Format
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.parts import Part, cut
from aioopenfeature.exporters._files.steps import steps


@attrs.define(eq=False)
class Object:
    key: str
    data: bytes
    ids: set[str]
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
        uploads = []
        for known in self._in_doubt.copy().values():
            if again := [e for step in steps(events) for e in step if e.id in known.ids]:
                uploads.append(Upload(known, again))
                events = [e for step in steps(events) for e in step if e.id not in known.ids]
        parts = cut(events, self._names, max_event_bytes)
        return uploads + [Upload(self._make(part), part.events) for part in parts]

    def _make(self, part: Part) -> Object:
        ids: set[str] = set()
        for step in steps(part.events):
            ids.update([event.id for event in step])
        # All of the content, so that even a cloned process that repeats ids overwrites nothing.
        digest = sha256(b"".join(part.lines)).digest()
        data = self._format.head(part.kind) + self._format.body(part.kind, part.lines)
        key = self._names.name(part.events[0], digest)
        return Object(key, data, ids, len(part.events))

    def begin(self, upload: Upload, settings: Delivery) -> None:
        self.forget(upload)
        self._in_doubt[upload.object.key] = upload.object
        # Nobody says when the lane gives a batch up. Keep what it can have in flight: each batch
        # has two kinds, on either side of a midnight.
        calls, kept = settings.max_concurrency, self._in_doubt.values()
        while len(kept) > 1 and (
            len(kept) > 4 * calls or sum(one.owed for one in kept) > calls * settings.batch_size
        ):
            del self._in_doubt[next(iter(self._in_doubt))]

    def confirm(self, uploads: Sequence[Upload]) -> None:
        """Note that the lane is about to hear that these are stored."""
        for upload in uploads:
            upload.object.owed -= len(upload.events)
            if upload.object.owed <= 0:
                self.forget(upload)

    def forget(self, upload: Upload) -> None:
        self._in_doubt.pop(upload.object.key, None)
