"""Cutting a batch into the parts that go to different files."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aioopenfeature._model.events import Event
from aioopenfeature._wire.encoding import UnsentError, encode_each, reject
from aioopenfeature.errors import BatchTooLargeError, PartialError, RetryableError
from aioopenfeature.exporters._files.names import Names
from aioopenfeature.exporters._files.steps import steps

#: The most JSON that one call holds in memory. The lane halves a batch that has more.
MAX_BATCH_BYTES = 64 * 2**20


class Part(NamedTuple):
    """Events of one kind and one period, without contexts or details, and the JSON of each."""

    events: list[Event]
    lines: list[bytes]

    @property
    def kind(self) -> str:
        return self.events[0].kind

    def add(self, event: Event, line: bytes) -> None:
        self.events.append(event)
        self.lines.append(line)

    def pairs(self) -> Iterator[tuple[Event, bytes]]:
        """Give each event with its JSON, in steps."""
        for events, lines in zip(steps(self.events), steps(self.lines), strict=True):
            yield from zip(events, lines, strict=True)

    def halves(self) -> tuple["Part", "Part"]:
        at = len(self.events) // 2
        return Part(self.events[:at], self.lines[:at]), Part(self.events[at:], self.lines[at:])


def cut(events: Sequence[Event], names: Names, max_event_bytes: int) -> list[Part]:
    """Encode a batch, in order. If this raises, the lane knows that nothing was stored."""
    parts: dict[tuple[str, int], Part] = {}
    unfit: set[str] = set()
    why, size = "", 0
    for step in steps(events):
        try:
            lines = encode_each(step, max_event_bytes)
        except UnsentError as error:
            unfit |= error.rejected
            why = str(error)
            continue
        size += sum(map(len, lines))
        if size > MAX_BATCH_BYTES and len(events) > 1:
            raise BatchTooLargeError(f"over {MAX_BATCH_BYTES} bytes in one batch")
        for event, line in zip(step, lines, strict=True):
            key = event.kind, names.period(event)
            if key not in parts:
                parts[key] = Part([], [])
            part = parts[key]
            part.events.append(event._bare())
            part.lines.append(line)
    if unfit:
        raise reject(events, unfit, why)
    return list(parts.values())


def unfinished(why: str, events: Sequence[Event], left: Sequence[Event]) -> Exception:
    """Make the error that has the lane send `left` again, and no other of `events`."""
    if len(left) == len(events):
        return RetryableError(why)
    return PartialError(why, retry=[event.id for event in left])
