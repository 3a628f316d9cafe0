"""Remembering what was written to files without the lane hearing of it."""

from collections import Counter
from hashlib import blake2b
from itertools import islice

from aioopenfeature.exporters._files.parts import Part
from aioopenfeature.exporters._files.steps import steps


class Written:
    """The events that calls stored before they failed or were given up on. For one thread.

    A call that the lane gave up on runs to its end in the thread, and then its events come again.
    An event is known by all of its JSON, because two different events can have one id.
    """

    def __init__(self) -> None:
        self._earlier: Counter[bytes] = Counter()
        self._latest: list[bytes] = []

    def begin(self, stored: list[bytes], batch_size: int) -> None:
        """Start a call, which adds each line to `stored`, and empties that if the lane hears."""
        for oldest in list(islice(self._earlier, max(0, len(self._earlier) - batch_size))):
            del self._earlier[oldest]
        for step in steps(self._latest):
            self._earlier.update(map(_digest, step))
        self._latest = stored

    def leave_out(self, part: Part) -> Part:
        """Give what is still to be written of a part. The rest counts as stored by this call."""
        if not self._earlier:
            return part
        rest = Part([], [])
        for event, line in part.pairs():
            if self._earlier[digest := _digest(line)]:
                self._earlier[digest] -= 1
                if not self._earlier[digest]:
                    del self._earlier[digest]
                self._latest.append(line)
            else:
                rest.add(event, line)
        return rest


def _digest(line: bytes) -> bytes:
    return blake2b(line, digest_size=16).digest()
