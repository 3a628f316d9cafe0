"""Long work in a thread, done in steps so that the event loop never waits long for the GIL."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

#: Events in one step: a millisecond or two of work.
_STEP = 500


def give_way() -> None:
    """Offer the GIL. Otherwise the loop waits 5 ms for it after each of its system calls."""
    time.sleep(0)


def steps(items: Sequence[T]) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), _STEP):
        if start:
            give_way()
        yield items[start : start + _STEP]
