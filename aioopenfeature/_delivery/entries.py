"""An event as a lane holds it."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from aioopenfeature._model.events import Event


class Entry(Struct, gc=False):
    #: Its place in the lane's order. Each new event takes the next number.
    number: int
    #: Roughly its bytes in memory, which count towards `queue_bytes`.
    size: int
    event: Event


number_of = attrgetter("number")
_size_of = attrgetter("size")


def total_size(entries: Iterable[Entry]) -> int:
    return sum(map(_size_of, entries))
