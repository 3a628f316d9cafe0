"""Waiting for events to reach their sinks, or the disk."""

from collections.abc import Sequence
from math import inf

import anyio

from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Watch
from aioopenfeature._support.signal import Signal


async def scanned(lane: Lane) -> None:
    """Wait until a lane's spool has found its backlog, which from then on counts as pending."""
    if spool := lane.spool:
        await spool.changed.wait_until(lambda: spool.is_scanned or spool.is_closed)


async def flush(lanes: Sequence[Lane], timeout: float, patience: float = inf) -> bool:
    """Wait for what these lanes hold now, and say whether their sinks accepted all of it.

    Gives up after `timeout` seconds, or after `patience` seconds in which nothing is delivered.
    """
    changed = Signal()
    watches = []
    try:
        with anyio.move_on_after(timeout) as scope:
            for lane in lanes:
                await scanned(lane)
            watches = [(lane, lane.watch(changed)) for lane in lanes]
            delivered = None
            while delivered != (delivered := _progress(watches)):
                if await changed.wait_until(lambda: all(w.left <= 0 for _, w in watches), patience):
                    break
        if scope.cancelled_caught and not watches:
            return False
        return all(watch.left <= 0 and watch.whole for _, watch in watches)
    finally:
        for lane, watch in watches:
            lane.unwatch(watch)


def _progress(watches: Sequence[tuple[Lane, Watch]]) -> int:
    return sum(lane.ledger.delivered for lane, watch in watches if watch.left > 0)


async def persist(lanes: Sequence[Lane], timeout: float) -> bool:
    """Wait until what the spooled lanes hold now is on disk, and say whether all of it is."""
    changed = Signal()
    watches = [(lane.spool, lane.spool.watch(changed)) for lane in lanes if lane.spool]
    if not watches:
        return not any(lane.pending for lane in lanes)
    try:
        done = await changed.wait_until(lambda: all(w.left <= 0 for _, w in watches), timeout)
        return done and all(watch.whole for _, watch in watches)
    finally:
        for spool, watch in watches:
            spool.unwatch(watch)
