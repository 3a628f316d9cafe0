"""Waiting for events to reach their sinks, or the disk."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import inf

import anyio

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._support.durations import DISK_TIMEOUT
from aioopenfeature._support.signal import Signal


async def loaded(lane: Lane) -> None:
    """Wait until a lane's store has found its backlog, which from then on counts as pending."""
    await lane.store.changed.wait_until(lambda: not lane.store.is_loading)


async def closed(lane: Lane) -> None:
    await lane.store.changed.wait_until(lambda: lane.store.is_closed, DISK_TIMEOUT)


async def flush(lanes: Sequence[Lane], timeout: float = inf, stall_timeout: float = inf) -> bool:
    """Wait for what these lanes hold now, and say whether their sinks accepted all of it.

    Gives up after `timeout` seconds, or after `stall_timeout` in which nothing is delivered.
    """
    changed, watches = Signal(), None
    with ExitStack() as stack, anyio.move_on_after(timeout):
        for lane in lanes:
            await loaded(lane)
        watches = {stack.enter_context(lane.watching(changed)): lane for lane in lanes}

        def progress() -> int:
            return sum(lane.ledger.delivered for watch, lane in watches.items() if watch.left > 0)

        delivered = None
        while delivered != (delivered := progress()):
            if await changed.wait_until(lambda: all(w.left <= 0 for w in watches), stall_timeout):
                break
    return watches is not None and all(w.left <= 0 and not w.lost for w in watches)


async def persist(lanes: Sequence[Lane], timeout: float) -> bool:
    """Wait until what the spooled lanes hold now is on disk, and say whether all of it is."""
    spooled = [lane for lane in lanes if lane.policy.durable]
    through = {lane: (lane.ledger.last_number, lane.store.hurry()) for lane in spooled}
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
            is_whole = not lane.ledger.take_unsaved_losses(mark[0])
            answers.append(is_whole and lane.is_saved_through(*mark))
    return all(answers)
