"""Which callers of `persist` must be told that an event was lost on its way to the disk."""

from weakref import WeakKeyDictionary

from aioopenfeature._delivery.counting.callers import Caller, giving_caller

#: Stands in for a caller's count of losses when one of its own events was refused. No real count
#: equals it, so the caller's next `persist` is false.
_HAS_LOST_AN_EVENT = -1


class PersistLosses:
    """Losses on the way to the disk, and which callers of `persist` have yet to hear of them.

    An entry does not say who gave it. So a loss concerns every caller who has given an event since
    its last `persist`, and also whoever calls `persist` next. The lane's lock guards every change.
    """

    def __init__(self) -> None:
        #: How many times events have been lost, and how many of those some `persist` has reported.
        self._count = 0
        self._reported = 0
        self._newest_lost_number = 0
        #: For each caller, `_count` when it gave its first event since its last `persist`.
        self._counts_before = WeakKeyDictionary[Caller, int]()

    def note_caller(self) -> None:
        """Note that the running task or thread is giving an event, which it may want to persist."""
        self._counts_before.setdefault(giving_caller(), self._count)

    def note_refusal(self) -> None:
        """Note that the running caller's event is unfit to be queued. That concerns nobody else."""
        self._counts_before[giving_caller()] = _HAS_LOST_AN_EVENT

    def note_loss(self, newest_number: int) -> None:
        self._count += 1
        self._newest_lost_number = max(self._newest_lost_number, newest_number)

    def begin_persist(self, caller: Caller) -> None:
        """Have a caller also answer for the losses that nobody has been told of."""
        own_count = self._counts_before.get(caller, self._reported)
        self._counts_before[caller] = min(own_count, self._reported)

    def end_persist(self, caller: Caller, through: int, *, is_saved: bool) -> bool:
        """Say whether nothing that concerns a caller was lost. `through` is its last number."""
        count_before = self._counts_before.pop(caller, self._reported)
        if not is_saved:  # Its events may yet be lost, which its next call must report.
            self._counts_before[caller] = self._count
        reported = self._count
        if self._newest_lost_number > through:
            reported -= 1  # That event came after this call began, so the next call reports it.
        self._reported = max(self._reported, reported)
        return count_before == self._count
