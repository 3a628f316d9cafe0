"""How sync code waits: the background loop awaits for it, and the caller's thread blocks.

The coroutines here never suspend, so that the pipeline can run to its end in the caller's thread.
"""

from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import Context, ContextVar, Token, copy_context
from functools import partial
from inspect import iscoroutine
from threading import TIMEOUT_MAX, get_ident
from time import monotonic
from typing import Any, TypeVar

import anyio

from aioopenfeature._concurrency.durations import OWNER_TIMEOUT
from aioopenfeature._concurrency.inline import in_context
from aioopenfeature._concurrency.loop import running
from aioopenfeature._contracts.blocking_stage import BlockingStage
from aioopenfeature._core.cross_loop.handover import Method, on_owner, until_usable, use_variables
from aioopenfeature._core.hooks import HookRun
from aioopenfeature._core.hosting.background import background_loop
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.placement import never_waits
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature.errors import GeneralError

T = TypeVar("T")

_tasks: set[object] = set()


class _OnTheLoop(GeneralError):
    def __init__(self) -> None:
        super().__init__(
            "a sync call on the event loop's own thread cannot wait for that loop: "
            "await the async client there, or use a provider that answers from memory"
        )


def _run(runtime: Runtime, function: Callable[[], Awaitable[T]], wait_by: float | None = None) -> T:
    """Have the background loop await `function()`, with the caller's context variables."""
    loop, host = background_loop(runtime.backend), runtime.host
    if loop.thread == get_ident() or (host and host.loop.is_current()):
        raise _OnTheLoop
    outcome, variables = Future[T](), copy_context()
    scopes: list[anyio.CancelScope] = []

    async def run() -> None:
        use_variables(variables)
        try:
            with anyio.CancelScope() as scope:
                scopes.append(scope)
                outcome.set_result(await function())
        except BaseException as error:
            outcome.set_exception(
                error if isinstance(error, Exception) else GeneralError(repr(error))
            )
        finally:
            _tasks.discard(tasks.pop())

    def start() -> None:
        tasks.append(loop.spawn(run, "aioopenfeature sync call"))
        _tasks.update(tasks)

    def cancel() -> None:
        for scope in scopes:
            scope.cancel()

    tasks: list[object] = []
    loop.call_soon(start)
    try:
        outcome.exception(
            None if wait_by is None else min(max(wait_by - monotonic(), 0), TIMEOUT_MAX)
        )
    except BaseException as error:  # The time ran out, or Ctrl-C came.
        loop.call_soon(cancel)
        if isinstance(error, TimeoutError):
            raise GeneralError("the evaluation timed out") from None
        raise
    return outcome.result()


def run_or_raise(runtime: Runtime, function: Callable[[], Awaitable[None]]) -> None:
    runtime.leave_dead_loop()
    try:
        _run(runtime, function)
    except _OnTheLoop:
        raise RuntimeError("this loop runs the instance: use `async with`, not `with`") from None


def deliver(runtime: Runtime, function: Callable[[Runtime], Coroutine[Any, Any, bool]]) -> bool:
    """Run `flush` or `persist`."""
    try:
        return _run(runtime, partial(function, runtime))
    except _OnTheLoop as error:
        runtime.dispatcher.mistakes.warn_once("flush and persist gave up: %s.", error)
        return not any(lane.pending for lane in runtime.registry.lanes())


def reach(
    runtime: Runtime, provider: ProviderRunner, method: Method, wait_by: float | None
) -> Method | None:
    """Do as `handover.reach` does, for a caller with no loop."""
    runtime.ensure_background()
    if runtime.is_stopped:
        return None
    if not (provider.is_usable or _until_usable(runtime, provider, wait_by)):
        return None
    if provider.answers_from_memory if method is provider.resolve else provider.lists_from_memory:
        return method

    async def call(*arguments: Any) -> Any:
        return _run(runtime, partial(on_owner, runtime, provider, method, *arguments), wait_by)

    return call


def _until_usable(runtime: Runtime, provider: ProviderRunner, wait_by: float | None) -> bool:
    # No lock is taken here: a signal handler may have interrupted a `track`, which holds a lane's.
    if provider.error() and provider.is_settled():
        return provider.can_try
    timeout = None if wait_by is None else max(wait_by - monotonic(), 1e-9)
    wait = partial(until_usable, runtime, provider, timeout)
    try:
        return _run(runtime, wait, wait_by or monotonic() + runtime.startup_timeout + OWNER_TIMEOUT)
    except (GeneralError, RuntimeError):  # It cannot be waited for.
        return provider.can_try


async def wait(runtime: Runtime, wait_by: float | None, run: HookRun, result: Awaitable[T]) -> T:
    """Wait for what a hook's stage returned. From its first such result, `_Stages` takes over."""
    run.wait = _Stages(runtime, wait_by).wait
    return await run.wait(run, result)


class _Stages:
    """The async stages of one evaluation. They share context variables, with the caller too."""

    def __init__(self, runtime: Runtime, wait_by: float | None) -> None:
        self._runtime, self._wait_by = runtime, wait_by
        self._variables = Context()
        self._tokens: dict[ContextVar[Any], Token[Any]] = {}

    async def wait(self, run: HookRun, result: Awaitable[T]) -> T:
        # A bridged hook's stage is a blocking call. Another thread only adds a way to time out.
        if isinstance(result, BlockingStage) and (self._wait_by is None or running() is not None):
            return result.run_in_this_thread()  # type: ignore[no-any-return]

        async def await_it() -> T:
            self._variables.run(use_variables, copy_context())
            return await in_context(self._variables, result)

        try:
            if never_waits(result):
                return await await_it()
            wait_by = self._wait_by and self._wait_by + run.grace
            return _run(self._runtime, partial(on_owner, self._runtime, None, await_it), wait_by)  # type: ignore[no-any-return]
        except _OnTheLoop:
            if iscoroutine(result):
                result.close()
            raise
        finally:
            self._pass_changes_to_caller()

    def _pass_changes_to_caller(self) -> None:
        own = copy_context()
        for variable in self._tokens.keys() - self._variables.keys():
            variable.reset(self._tokens.pop(variable))
        for variable, value in self._variables.items():
            if variable not in own or own[variable] is not value:
                self._tokens.setdefault(variable, variable.set(value))
