"""The calls that wait for delivery: `flush`, `persist`, and a `track` that meets a crowded lane."""

from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic

import anyio

from aioopenfeature._concurrency.durations import ANSWER_MARGIN, PERSIST_TIMEOUT
from aioopenfeature._contracts.checks import check_seconds
from aioopenfeature._core.cross_loop.blocking import CannotWait, InterruptedACall, block_on
from aioopenfeature._core.cross_loop.from_sync import rest_before_fork
from aioopenfeature._core.hosting.background import NoBackgroundLoop
from aioopenfeature._core.hosting.call import CallTimedOut
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._delivery import waiting
from aioopenfeature._delivery.counting.callers import stop_standing_for_another_thread
from aioopenfeature._delivery.lane import Holds, Lane, Waiter, WaiterState


def seconds(timeout: float | None, default: float) -> float:
    if timeout is None:
        return default
    # A caller who computes "the time that I have left" may arrive at less than none.
    least = max(timeout, 0) if isinstance(timeout, int | float) else timeout
    return check_seconds("timeout", least, zero=True)


def _is_nothing_pending(runtime: Runtime) -> bool:
    return not any(lane.pending for lane in runtime.registry.lanes())


def _start_unless_just_stopped(runtime: Runtime) -> bool:
    """Start the instance if need be, and say whether there is anything to wait for.

    A server's shutdown stops the instance, and then allows later calls to start it. A flush from
    another thread must not be such a call, since nobody would close the plugins again.
    """
    with runtime.lock:
        if runtime.was_stopped and runtime.host is None:
            has_new_events = any(lane.unsaved for lane in runtime.registry.lanes())
            if runtime.is_stopped or not has_new_events:
                return False
        runtime.ensure_running()
    return True


async def flush(runtime: Runtime, timeout: float | None) -> bool:
    limit = seconds(timeout, inf)
    stall_timeout = runtime.shutdown_timeout if timeout is None else inf
    if not _start_unless_just_stopped(runtime):
        return _is_nothing_pending(runtime)
    lanes = runtime.registry.lanes()

    async def flush_in_time() -> bool:
        with anyio.move_on_after(limit):
            return await _flush_across_owners(runtime, lanes, stall_timeout)
        return False

    return await runtime.with_an_owner(flush_in_time)


async def _flush_across_owners(runtime: Runtime, lanes: list[Lane], stall_timeout: float) -> bool:
    while True:
        host, lost_before = runtime.host, sum(lane.lost for lane in lanes)
        if await waiting.flush(lanes, stall_timeout):
            return True
        # When a loop ends, its spools close, and that ends the wait although nothing is lost.
        # The next loop opens them again, so it is worth another wait.
        has_moved = runtime.host is not host or not runtime.is_running()
        has_lost = sum(lane.lost for lane in lanes) != lost_before
        if runtime.is_stopped or has_lost or not has_moved:
            return False


async def persist(runtime: Runtime, timeout: float | None) -> bool:
    _start_unless_just_stopped(runtime)
    return await waiting.persist(runtime.registry.lanes(), seconds(timeout, PERSIST_TIMEOUT))


# The same for sync code. Its thread keeps to the timeout too, since the loop may be blocked: by a
# plugin, or by a lock that the caller holds, as a signal handler may.


def flush_blocking(runtime: Runtime, timeout: float | None) -> bool:
    if timeout is None:
        deadline = _WhileDelivering(runtime).deadline
    else:
        deadline = _fixed_deadline(seconds(timeout, inf))
    return _block(runtime, partial(flush, runtime, timeout), deadline)


def persist_blocking(runtime: Runtime, timeout: float | None) -> bool:
    deadline = _fixed_deadline(seconds(timeout, PERSIST_TIMEOUT))
    stop_standing_for_another_thread()
    return _block(runtime, partial(persist, runtime, timeout), deadline)


def _fixed_deadline(timeout: float) -> Callable[[], float]:
    deadline = monotonic() + timeout + ANSWER_MARGIN
    return lambda: deadline


class _WhileDelivering:
    """A deadline that moves on for as long as the lanes deliver anything."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._delivered: int | None = None
        self._deadline = inf

    def deadline(self) -> float:
        delivered = sum(lane.delivered for lane in self._runtime.registry.lanes())
        if delivered != self._delivered:
            self._delivered = delivered
            self._deadline = monotonic() + self._runtime.shutdown_timeout + ANSWER_MARGIN
        return self._deadline


def _block(
    runtime: Runtime, function: Callable[[], Awaitable[bool]], deadline: Callable[[], float]
) -> bool:
    try:
        return block_on(runtime, function, deadline)
    except CallTimedOut:
        return False
    except (CannotWait, NoBackgroundLoop) as error:
        runtime.dispatcher.mistakes.warn_once("flush and persist gave up: %s.", error)
        # Halfway through an interrupted call, the counts cannot be trusted.
        return not isinstance(error, InterruptedACall) and _is_nothing_pending(runtime)
    finally:
        rest_before_fork(runtime)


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
