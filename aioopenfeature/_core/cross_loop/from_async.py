"""How async code calls a provider that is not simply there: it is starting, or on another loop."""

from collections.abc import Awaitable
from functools import partial
from math import inf
from time import monotonic
from typing import Any

import anyio

from aioopenfeature._concurrency.durations import OWNER_TIMEOUT
from aioopenfeature._concurrency.loop import running
from aioopenfeature._core.cross_loop.access import Method
from aioopenfeature._core.evaluation.pipeline import by_deadline
from aioopenfeature._core.hooks import StageWait, simply_await
from aioopenfeature._core.hosting.call import LoopCall, LoopEnded
from aioopenfeature._core.lifetime.runtime import RUNNING, Runtime
from aioopenfeature._core.runners.placement import Placement
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature.errors import GeneralError, ProviderNotReadyError


class AsyncAccess:
    """The `Access` of a caller that has a loop. Its deadlines are on that loop's clock."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def ensure_running(self) -> None:
        self._runtime.ensure_running()

    def deadline(self) -> float | None:
        timeout = self._runtime.evaluation_timeout
        return None if timeout is None else anyio.current_time() + timeout

    async def reach(
        self, provider: ProviderRunner, method: Method, placement: Placement, deadline: float | None
    ) -> Method | None:
        runtime = self._runtime
        timeout = inf if deadline is None else deadline - anyio.current_time()
        if not await until_usable(runtime, provider, timeout):
            return None
        host = runtime.host
        if not provider.is_loop_bound or (host is not None and host.loop.is_current()):
            return method
        return partial(ask_on_owner, runtime, provider, method)

    async def within(self, deadline: float | None, pending: Awaitable[Any]) -> Any:
        return await (pending if deadline is None else by_deadline(deadline, pending))

    def hook_wait(self, deadline: float | None) -> StageWait:
        return simply_await


async def until_usable(runtime: Runtime, provider: ProviderRunner, timeout: float = inf) -> bool:
    """Wait out a start, or a change of loop, and say whether the provider can be asked."""
    give_up = monotonic() + min(runtime.startup_timeout, timeout)

    def is_decided() -> bool:
        has_had_its_try = runtime.state is RUNNING and provider.is_settled()
        return provider.is_usable or has_had_its_try or runtime.is_stopped or not provider.is_bound

    while True:
        runtime.ensure_running()
        if runtime.is_stopped:
            return False
        until = min(give_up, provider.awaited_until) if runtime.state is RUNNING else give_up
        # The lock keeps the owning loop from closing the provider after `is_decided` has found it
        # usable, and before `can_try` is read.
        with runtime.lock:
            if is_decided() or until <= monotonic() or running() is None:
                return provider.can_try
        left = until - monotonic()
        await runtime.wait_for_change(is_decided, provider.changed, timeout=left, needs_owner=True)


async def ask_on_owner(
    runtime: Runtime, provider: ProviderRunner, method: Method, *arguments: Any
) -> Any:
    """Await a provider's method on the owning loop. If that loop ends first, follow it to the next.

    The caller must have counted itself among the provider's evaluations.
    """

    async def call_if_open() -> Any:
        if not provider.can_try:
            raise LoopEnded("the provider is closing")
        return await method(*arguments)

    async def wait_for_next_owner() -> None:
        with provider.awaiting_reopening():
            if not await until_usable(runtime, provider):
                raise ProviderNotReadyError(f"{provider.label} is not ready")

    return await _on_owner(runtime, call_if_open, wait_for_next_owner)


async def run_on_owner(runtime: Runtime, function: Method) -> Any:
    """Await `function()` on the owning loop, or here if there is none."""

    async def leave_dead_loop() -> None:
        runtime.leave_dead_loop()

    return await _on_owner(runtime, function, leave_dead_loop)


async def _on_owner(runtime: Runtime, function: Method, after_loop_ended: Method) -> Any:
    # The owning loop may be blocked, even by waiting for this very thread.
    with anyio.move_on_after(max(OWNER_TIMEOUT, runtime.evaluation_timeout or 0)) as scope:
        while True:
            host = runtime.host
            try:
                if host is None or host.loop.is_current():
                    scope.deadline = inf
                    return await function()
                return await LoopCall(host.tasks, function).wait()
            except LoopEnded:
                pass
            await after_loop_ended()
    raise GeneralError("the event loop that owns the provider did not answer")
