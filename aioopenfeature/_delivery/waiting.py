"""Waiting for events to reach their sinks, or the disk."""

from collections.abc import Sequence
from contextlib import ExitStack

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._delivery.counting.callers import asking_caller
from aioopenfeature._delivery.lane import Lane


async def loaded(lane: Lane) -> None:
    """Wait until a lane's store has found its backlog, which from then on counts as pending."""
    await lane.store.changed.wait_until(lambda: not lane.store.is_loading)


async def flush(lanes: Sequence[Lane], stall_timeout: float) -> bool:
    """Wait for what these lanes hold now, and say whether their sinks accepted all of it.

    Gives up after `stall_timeout` seconds in which nothing is delivered.
    """
    for lane in lanes:
        await loaded(lane)
    with ExitStack() as stack:
        changed = Signal()
        watches = {stack.enter_context(lane.watching(changed)): lane for lane in lanes}

        def progress() -> int:
            return sum(lane.ledger.delivered for watch, lane in watches.items() if watch.left > 0)

        delivered = None
        while delivered != (delivered := progress()):
            if await changed.wait_until(lambda: all(w.left <= 0 for w in watches), stall_timeout):
                break
        else:
            return False
    # Ending a watch takes its lane's lock, so by now another thread has counted all of its loss.
    return not any(watch.lost for watch in watches)


async def persist(lanes: Sequence[Lane], timeout: float) -> bool:
    """Wait until what the spooled lanes hold now is on disk, and say whether all of it is.

    A loss makes the next call false, and that of every caller whose event it may have been.
    """
    caller, through = asking_caller(), {}
    for lane in lanes:
        if lane.policy.durable:
            with lane.lock:
                lane.ledger.begin_persist(caller)
                through[lane] = lane.ledger.last_number, lane.store.hurry()
    if not through:
        return not any(lane.pending for lane in lanes)
    await Signal.wait_for_any(
        [lane.store.changed for lane in through],
        lambda: all(lane.is_saved_through(*mark) is not None for lane, mark in through.items()),
        timeout,
    )
    answers = []
    for lane, mark in through.items():
        with lane.lock:
            is_saved = bool(lane.is_saved_through(*mark))
            answers.append(lane.ledger.end_persist(caller, mark[0], is_saved) and is_saved)
    return all(answers)
