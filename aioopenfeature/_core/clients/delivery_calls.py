"""The calls that wait for delivery: `flush`, `persist`, and a `track` that meets a crowded lane."""

from functools import partial
from math import inf

import anyio

from aioopenfeature._concurrency.durations import PERSIST_TIMEOUT
from aioopenfeature._contracts.checks import check_seconds
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._delivery import waiting
from aioopenfeature._delivery.lane import Holds, Waiter, WaiterState


def seconds(timeout: float | None, default: float) -> float:
    if timeout is None:
        return default
    # A caller who computes "the time that I have left" may arrive at less than none.
    least = max(timeout, 0) if isinstance(timeout, int | float) else timeout
    return check_seconds("timeout", least, zero=True)


async def flush(runtime: Runtime, timeout: float | None) -> bool:
    limit, stall_timeout = (
        seconds(timeout, inf),
        runtime.shutdown_timeout if timeout is None else inf,
    )
    runtime.ensure_running()
    lanes = runtime.registry.lanes()
    if runtime.host is None and runtime.is_stopped:
        return not any(lane.pending for lane in lanes)

    def losses() -> int:
        return sum(sum(lane.ledger.lost.values()) for lane in lanes)

    async def flush_on_any_owner() -> bool:
        with anyio.move_on_after(limit):
            while True:
                host, lost = runtime.host, losses()
                if await waiting.flush(lanes, stall_timeout):
                    return True
                # A spool that was closed and opened again in between has lost nothing.
                has_moved = runtime.host is not host or not runtime.is_running()
                if runtime.is_stopped or losses() != lost or not has_moved:
                    break
        return False

    return await runtime.with_an_owner(flush_on_any_owner)


async def persist(runtime: Runtime, timeout: float | None) -> bool:
    runtime.ensure_running()
    return await waiting.persist(runtime.registry.lanes(), seconds(timeout, PERSIST_TIMEOUT))


async def wait_for(runtime: Runtime, holds: Holds) -> None:
    """Wait for room in each lane that is full, and let each crowded one catch up."""
    try:
        for hold in holds:
            if isinstance(hold, Waiter):
                await runtime.with_an_owner(partial(_granted, hold))
            else:
                await runtime.dispatcher.pacer.relieve(hold)
    except BaseException:
        for hold in holds:
            if isinstance(hold, Waiter):
                hold.lane.abandon(hold)
        raise


async def _granted(waiter: Waiter) -> None:
    await waiter.changed.wait_until(lambda: waiter.state is WaiterState.DONE)
