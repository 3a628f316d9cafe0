"""The one JSON encoder, and the one way to split a batch by count and bytes."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from aioopenfeature._model.events import Event
from aioopenfeature._model.snapshot import to_plain
from aioopenfeature.errors import BatchTooLargeError, PartialError

#: Events in one call of msgspec, which holds the GIL throughout. Their dicts also stay below the
#: count that sets off the garbage collector, which takes tens of milliseconds over a full queue.
_STEP = 100
#: JSON allows these raw, but line-based readers take them for line ends.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]

_encoder = msgspec.json.Encoder()


class UnsentError(PartialError):
    """Some events are unfit and nothing was sent. The lane sends the rest at once, as no retry."""


class _AmbiguousError(BatchTooLargeError, UnsentError):
    """An unfit event shares its id with another. The lane halves the batch until they are apart."""


def reject(events: Sequence[Event], unfit: set[str], why: str) -> UnsentError:
    """Make the error that fails the events whose ids are in `unfit`, before any is sent."""
    retry = [event.id for event in events if event.id not in unfit]
    is_an_id_shared = len(events) - len(retry) > len(unfit)
    if is_an_id_shared:
        return _AmbiguousError(why, retry=retry, rejected=unfit)
    return UnsentError(why, retry=retry, rejected=unfit)


def encode(value: Any) -> bytes:
    """Encode snapshot or plain data as strict JSON on one line."""
    return _encode_lines([value])[:-1]


def encode_lines(events: Sequence[Event], max_bytes: int) -> bytes:
    """Encode events as JSON Lines. Raises `UnsentError` if any is larger than `max_bytes`."""
    return b"".join(encode_in_steps(events, max_bytes))


def encode_in_steps(events: Sequence[Event], max_bytes: int) -> Iterator[bytes]:
    """Give what `encode_lines` does, a few events at a time. Any step may raise as that does."""
    # Nearly every event is small by its estimate, which spares it a closer look.
    doubtful = [event for event in events if event._measure() > max_bytes]
    unfit = [event for event in doubtful if is_plainly_over(event, max_bytes)]
    if unfit:
        raise _too_large(events, unfit, max_bytes)
    too_large: list[Event] = []
    for start in range(0, len(events), _STEP):
        step = events[start : start + _STEP]
        lines = _encode_lines([event._wire() for event in step])
        if len(lines) > max_bytes:
            pairs = zip(step, lines.split(b"\n"), strict=False)
            too_large += [event for event, line in pairs if len(line) > max_bytes]
        yield lines
    if too_large:
        raise _too_large(events, too_large, max_bytes)


def is_plainly_over(event: Event, max_bytes: int) -> bool:
    """Say, without encoding it, whether an event must be larger than `max_bytes` as JSON.

    Its estimate can only rule that out, because it also counts what is never written. So a large
    event is measured at the least that each part can take, until the limit is passed.
    """
    if event._measure() <= max_bytes:
        return False
    left = max_bytes
    waiting: list[Any] = [event._wire()]
    while waiting and left >= 0:
        part = waiting.pop()
        if isinstance(part, str):
            left -= len(part) + 1
        elif isinstance(part, dict | tuple | list):
            left -= 2 * len(part)  # Each item takes at least a character and a separator.
            if left < 0:
                break
            waiting += part
            if isinstance(part, dict):
                waiting += part.values()
        elif isinstance(part, int):
            left -= part.bit_length() // 8
        elif isinstance(part, msgspec.Struct):
            waiting.append(msgspec.structs.asdict(part))
    return left < 0


def _too_large(events: Sequence[Event], unfit: list[Event], max_bytes: int) -> UnsentError:
    first = unfit[0]
    name = first.name if first.kind == "tracking" else first.flag_key
    which = repr(name[:100])
    if len(unfit) > 1:
        which += f" and {len(unfit) - 1} more"
    why = f"too large: over the limit of {max_bytes} bytes for an event ({which})"
    return reject(events, {event.id for event in unfit}, why)


def encode_each(events: Sequence[Event], max_bytes: int) -> list[bytes]:
    """Encode each event as a message of its own. Raises as `encode_lines` does."""
    return encode_lines(events, max_bytes).split(b"\n")[:-1]


def split(sizes: Sequence[int], max_count: int, max_bytes: int) -> Iterator[slice]:
    """Cut items of these sizes into runs within both limits. An item over the limit goes alone."""
    start = total = 0
    for index, size in enumerate(sizes):
        if index > start and (index - start >= max_count or total + size > max_bytes):
            yield slice(start, index)
            start, total = index, 0
        total += size
    if start < len(sizes):
        yield slice(start, len(sizes))


def _encode_lines(values: list[Any]) -> bytes:
    try:
        data = _encoder.encode_lines(values)
    except ValueError:  # Lone surrogates and vast integers are too rare to look for in advance.
        data = _encoder.encode_lines(to_plain(values))
    if not data.isascii():
        for raw, escaped in _LINE_BREAKS:
            data = data.replace(raw, escaped)
    return data
