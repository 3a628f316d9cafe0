"""Finding events that a sink will take, behind a backlog that it refuses."""

from random import SystemRandom

from aioopenfeature._delivery.counting.ledger import Ledger
from aioopenfeature._delivery.spool.files import NEWEST_PLACE, Chunk, SpoolFiles
from aioopenfeature._delivery.spool.store import SpoolStore

#: An application that seeds `random` must get the same numbers on every run, so it is not used.
_random = SystemRandom()


class BacklogSampler:
    """Loads one chunk at a time from further on in the backlog, for probes to try.

    When a sink refuses every event in memory, either it is down or those events are bad. Only an
    event that it accepts can tell which. This runs in the writer's thread.
    """

    def __init__(self, store: SpoolStore, files: SpoolFiles, ledger: Ledger) -> None:
        self._store = store
        self._files = files
        self._ledger = ledger
        #: The chunk that was loaded last, and whether it was the newest.
        self._sample: Chunk | None = None
        self._was_newest = False
        #: The lane's last number when the newest chunk was last loaded.
        self._sampled_through = 0

    def load_if_asked(self) -> None:
        request = self._store.load_newest
        if not request.is_outstanding or not self._unload_sample():
            return
        request.finish(request.asked)
        entries = self._files.load_sample(self._next_place())
        if entries:
            self._store.make_ready(entries)
            self._sample = self._files.loaded[entries[0].number]

    def forget_sample(self) -> None:
        self._sample = None

    def _next_place(self) -> float:
        """New events are the likeliest to be good, but any may be. So the two take turns."""
        last_number = self._ledger.last_number
        has_new_events = self._sampled_through < last_number
        if has_new_events and not self._was_newest:
            self._was_newest = True
            self._sampled_through = last_number
            return NEWEST_PLACE
        self._was_newest = False
        return _random.random()

    def _unload_sample(self) -> bool:
        """Make room for another sample, and say whether there is. A probe may have this one."""
        sample = self._sample
        if sample is None or sample.is_partly_settled:
            return True  # One that the sink has begun to settle stays, as any ready chunk does.
        if not self._store.unload(sample.unsettled):
            return False
        self._files.unload(sample)
        self._sample = None
        return True
