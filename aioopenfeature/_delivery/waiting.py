"""Waiting for events to reach their sinks, or the disk."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._delivery.counting.callers import asking_caller
from aioopenfeature._delivery.counting.ledger import Watch
from aioopenfeature._delivery.lane import Lane


async def loaded(lane: Lane) -> None:
    """Wait until a lane's spool has found its backlog, which from then on counts as pending."""
    await lane.spool_changed.wait_until(lambda: not lane.is_loading)


async def flush(lanes: Sequence[Lane], stall_timeout: float) -> bool:
    """Wait for what these lanes hold now, and say whether their sinks accepted all of it.

    Gives up after `stall_timeout` seconds in which nothing is delivered.
    """
    for lane in lanes:
        await loaded(lane)
    changed = Signal()
    with ExitStack() as stack:
        watches = {lane: stack.enter_context(lane.watching(changed)) for lane in lanes}
        if not await _wait_while_delivering(watches, changed, stall_timeout):
            return False
    return not any(watch.lost for watch in watches.values())


async def _wait_while_delivering(
    watches: Mapping[Lane, Watch], changed: Signal, stall_timeout: float
) -> bool:
    """Wait until every watch is over, and say whether that came before a stall."""

    def are_over() -> bool:
        return all(watch.is_over for watch in watches.values())

    while True:
        # A lane that is done may go on delivering later events, which is no progress for the rest.
        before = {lane: lane.delivered for lane, watch in watches.items() if not watch.is_over}
        if await changed.wait_until(are_over, stall_timeout):
            return True
        if all(lane.delivered == delivered for lane, delivered in before.items()):
            return False  # Nothing was delivered for a whole `stall_timeout`.


async def persist(lanes: Sequence[Lane], timeout: float) -> bool:
    """Wait until what the spooled lanes hold now is on disk, and say whether all of it is.

    A loss makes the next call false, and that of every caller whose event it may have been.
    """
    caller = asking_caller()
    marks = {lane: lane.begin_persist(caller) for lane in lanes if lane.disk is not None}
    if not marks:
        return not any(lane.pending for lane in lanes)

    def is_decided() -> bool:
        return all(lane.is_saved_through(mark) is not None for lane, mark in marks.items())

    await Signal.wait_for_any([lane.spool_changed for lane in marks], is_decided, timeout)
    # This is a list because every lane must end its call, even after one has answered no.
    answers = [lane.end_persist(caller, mark) for lane, mark in marks.items()]
    return all(answers)
