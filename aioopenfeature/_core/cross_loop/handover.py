"""Calling a provider that is not simply there: it is starting, or on another loop."""

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any

import anyio

from aioopenfeature._concurrency.durations import OWNER_TIMEOUT
from aioopenfeature._concurrency.loop import running
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.lifetime.runtime import RUNNING, Runtime
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature._wire.failures import is_failure
from aioopenfeature.errors import GeneralError, ProviderNotReadyError

Method = Callable[..., Awaitable[Any]]

_GONE = object()


async def reach(
    runtime: Runtime, provider: ProviderRunner, method: Method, timeout: float | None
) -> Method | None:
    """Return the way to call one of a provider's methods from here, or None if it is unusable."""
    if not await until_usable(runtime, provider, timeout):
        return None
    host = runtime.host
    if not provider.is_loop_bound or (host and host.loop.is_current()):
        return method
    return partial(on_owner, runtime, provider, method)


async def until_usable(runtime: Runtime, provider: ProviderRunner, timeout: float | None) -> bool:
    """Wait out a start, and the passage from a loop that is ending to the next."""
    give_up = monotonic() + min(runtime.startup_timeout, timeout or runtime.startup_timeout)

    def is_decided() -> bool:
        has_had_its_try = runtime.state is RUNNING and provider.is_settled()
        return provider.is_usable or has_had_its_try or runtime.is_stopped or not provider.is_bound

    while True:
        runtime.ensure_running()
        if runtime.is_stopped:
            return False
        until = min(give_up, provider.awaited_until) if runtime.state is RUNNING else give_up
        with runtime.lock:  # Or the owning loop could begin to close it between the two looks.
            if is_decided() or until <= monotonic() or running() is None:
                return provider.can_try
        left = until - monotonic()
        await runtime.wait_until(is_decided, provider.changed, timeout=left, needs_owner=True)


async def on_owner(
    runtime: Runtime, provider: ProviderRunner | None, method: Method, *arguments: Any
) -> Any:
    """Await `method` on the loop that owns the instance, while `provider` is open there."""

    async def call() -> Any:
        return await method(*arguments) if provider is None or provider.can_try else _GONE

    with anyio.move_on_after(max(OWNER_TIMEOUT, runtime.evaluation_timeout or 0)) as scope:
        while True:
            host = runtime.host
            if host is None or host.loop.is_current():
                scope.deadline = float("inf")
                answer = await call()
            else:
                answer = await _call(runtime, host, call)
            if answer is not _GONE:
                return answer
            if provider is None:
                runtime.leave_dead_loop()
                continue
            provider.end_evaluation()  # Or its shutdown would wait for us as we wait for it.
            try:
                if not await until_usable(runtime, provider, None):
                    raise ProviderNotReadyError(f"{provider.label} is not ready")
            finally:
                provider.evaluations += 1
    raise GeneralError("the event loop that owns the provider did not answer")


def use_variables(variables: Context) -> None:
    """Give this task a caller's context variables, apart from anyio's note of the caller's loop."""
    for variable, value in variables.items():
        if "async_library" not in variable.name:
            variable.set(value)


async def _call(runtime: Runtime, host: Host, function: Callable[[], Awaitable[object]]) -> object:
    """Await `function()` on the host's loop, with the caller's context variables."""
    done, variables = Signal(), copy_context()
    outcome: list[object] = []
    scopes: list[anyio.CancelScope] = []

    async def run() -> None:
        use_variables(variables)
        try:
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                if not outcome:
                    outcome.append(await function())
        except BaseException as error:
            if not is_failure(error):
                raise
            cancelled = GeneralError("something that the call was waiting for was cancelled")
            outcome.append(error if isinstance(error, Exception) else cancelled)
        done.notify()

    host.spawn(run, "call from another loop", outlasts_run=True)
    try:
        while not outcome and runtime.host is host and host.loop.is_running():
            await runtime.wait_until(lambda: outcome or runtime.host is not host, done)
    finally:
        if not outcome:
            outcome.append(_GONE)
            for scope in scopes:
                host.loop.call(scope.cancel)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
