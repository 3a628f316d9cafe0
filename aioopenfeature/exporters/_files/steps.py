"""Long work in a thread, done in steps so that the event loop never waits long for the GIL."""

import threading
from collections.abc import Iterator, Sequence
from time import perf_counter, sleep
from typing import TypeVar

T = TypeVar("T")

#: Events in one step. An event's wire form is three dicts, and 700 new ones at once would set off
#: the garbage collector, which holds the GIL for as long as it takes to walk a full queue.
_STEP = 128
#: Seconds of work between offers of the GIL.
_TURN = 0.001


class _Turn(threading.local):
    ends = 0.0


_turn = _Turn()


def give_way() -> None:
    """Offer the GIL now and then. Otherwise the loop waits 5 ms for it after each system call."""
    if (offered := perf_counter()) >= _turn.ends:
        sleep(0)
        # A busy loop is slow to give it back. Take longer turns then, or the queue would overflow.
        now = perf_counter()
        _turn.ends = now + max(_TURN, 4 * (now - offered))


def steps(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _STEP):
        if start:
            give_way()
        yield items[start : start + _STEP]
