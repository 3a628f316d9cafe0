"""Evaluating when the provider is not simply there: it is starting, or on another loop."""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any

import anyio

from aioopenfeature._core.host import Host
from aioopenfeature._core.managed_provider import ManagedProvider, Resolve
from aioopenfeature._core.runtime import Runtime
from aioopenfeature._support.signal import Signal
from aioopenfeature.errors import GeneralError, ProviderNotReadyError

#: How long an evaluation from another loop waits for the owner, which may be blocked on it.
_PATIENCE = 10.0
#: Nothing tells us that an asyncio loop has paused, so a waiter looks this often.
_LOOK_EVERY = 0.05
_GONE = object()


async def resolver(
    runtime: Runtime, provider: ManagedProvider, timeout: float | None
) -> Resolve | None:
    """Return the way to a provider's `resolve`, or None if it cannot be used."""
    if not await _until_usable(runtime, provider, timeout):
        return None
    host = runtime.host
    if not provider.needs_initialize or (host and host.loop.is_current()):
        return provider.resolve
    return partial(_on_owner, runtime, provider)  # What `initialize` made may be bound to its loop.


async def _until_usable(runtime: Runtime, provider: ManagedProvider, timeout: float | None) -> bool:
    """Wait out a start, and the passage from a loop that is ending to the next."""
    give_up = monotonic() + min(runtime.startup_timeout, timeout or runtime.startup_timeout)
    while True:
        runtime.ensure_running()
        with runtime.lock:
            host, usable = runtime.host, provider.is_usable
            starting = not provider.is_settled() and monotonic() < provider.awaited_until
            is_bound = any(route.provider is provider for route in runtime.registry.routes.values())
        if runtime.is_stopped or usable:
            return not runtime.is_stopped
        passing = is_bound and (host is None or host.is_ending)
        if not (starting or passing) or monotonic() >= give_up:
            return provider.can_try
        patience = min(give_up - monotonic(), _LOOK_EVERY)
        if starting:
            await provider.changed.wait_until(
                lambda: provider.is_usable or provider.is_settled(), patience
            )
        elif host is None:
            await anyio.sleep(0.001)
        else:
            await host.changed.wait_until(lambda: host.is_over or provider.is_usable, patience)  # noqa: B023


async def _on_owner(runtime: Runtime, provider: ManagedProvider, *arguments: Any) -> Any:
    async def resolve() -> Any:
        return await provider.resolve(*arguments) if provider.can_try else _GONE

    with anyio.move_on_after(_PATIENCE):
        while True:
            host = runtime.host
            if host is not None:
                answer = await (resolve() if host.loop.is_current() else _call(host, resolve))
                if answer is not _GONE:
                    return answer
            provider.evaluations -= 1  # Or its shutdown would wait for us as we wait for it.
            try:
                if not await _until_usable(runtime, provider, None):
                    raise ProviderNotReadyError(f"{provider.label} is not ready")
            finally:
                provider.evaluations += 1
    raise GeneralError("the event loop that owns the provider did not answer")


async def _call(host: Host, function: Callable[[], Awaitable[object]]) -> object:
    """Await `function()` on the host's loop, with the caller's context variables."""
    done, variables = Signal(), copy_context()
    outcome: list[object] = []
    scopes: list[anyio.CancelScope] = []

    async def run() -> None:
        for variable, value in variables.items():
            if "async_library" not in variable.name:  # anyio's note of the caller's loop
                variable.set(value)
        try:
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                if not outcome:
                    outcome.append(await function())
        except Exception as error:
            outcome.append(error)
        done.notify()

    host.keep(run, "call from another loop")
    try:
        while not outcome and not host.is_over and host.loop.is_running():
            await done.wait_until(lambda: outcome, _LOOK_EVERY)
    finally:
        if not outcome:
            outcome.append(_GONE)
            for scope in scopes:
                host.loop.call(scope.cancel)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
