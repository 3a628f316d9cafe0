"""How sync code calls a provider: in its own thread if it may, and otherwise on the loop."""

from collections.abc import Awaitable
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from aioopenfeature._concurrency import durations, native
from aioopenfeature._concurrency.fork import wait_until_safe_to_fork
from aioopenfeature._concurrency.uwsgi import may_fork_unannounced
from aioopenfeature._core.cross_loop.access import Method
from aioopenfeature._core.cross_loop.blocking import block_on
from aioopenfeature._core.cross_loop.from_async import ask_on_owner, until_usable
from aioopenfeature._core.cross_loop.sync_hooks import SyncStages
from aioopenfeature._core.evaluation.pipeline import unusable
from aioopenfeature._core.hooks import HookRun, StageWait
from aioopenfeature._core.hosting.background import NoBackgroundLoop, is_background
from aioopenfeature._core.hosting.ending import Ending
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.placement import Placement
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature.errors import GeneralError


class SyncAccess:
    """The `Access` of a caller with no loop. Its deadlines are times of `time.monotonic`.

    Its coroutines never suspend. Sync code has no cancel scopes, so each of its waits keeps to the
    deadline by itself.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def ensure_running(self) -> None:
        self._runtime.ensure_background()

    def deadline(self) -> float | None:
        timeout = self._runtime.evaluation_timeout
        return None if timeout is None else monotonic() + timeout

    async def reach(
        self, provider: ProviderRunner, method: Method, placement: Placement, deadline: float | None
    ) -> Method | None:
        runtime = self._runtime
        runtime.ensure_background()
        if runtime.is_stopped:
            return None
        if not provider.is_usable and not self._block_until_usable(provider, deadline):
            return None
        if placement is not Placement.ON_LOOP and not self._must_leave_this_thread(provider):
            here = provider.for_sync_caller(method, placement)
            return partial(self._call_once_open, provider, here, deadline)

        async def call_on_the_loop(*arguments: Any) -> Any:
            call = partial(ask_on_owner, runtime, provider, method, *arguments)
            return block_on(runtime, call, lambda: inf if deadline is None else deadline)

        return call_on_the_loop

    async def _call_once_open(
        self, provider: ProviderRunner, method: Method, deadline: float | None, *arguments: Any
    ) -> Any:
        """Call `method` in this thread, first waiting again if the provider has closed.

        The loop that opened it may have ended while this thread was waking. By now the evaluation
        has been counted, so the next close waits for it.
        """
        if not provider.can_answer and not self._runtime.is_stopped:
            with provider.awaiting_reopening():
                self._runtime.ensure_background()
                if not self._block_until_usable(provider, deadline):
                    raise unusable(provider)
        return await method(*arguments)

    def _must_leave_this_thread(self, provider: ProviderRunner) -> bool:
        host = self._runtime.host
        is_on_the_loop = host is not None and host.loop.is_current()
        return provider.has_moved_to_the_loop and not is_on_the_loop

    def _block_until_usable(self, provider: ProviderRunner, deadline: float | None) -> bool:
        runtime = self._runtime
        if provider.error() is not None and provider.is_settled():  # Its start has failed.
            return provider.can_try
        if deadline is None:
            timeout = inf
            give_up = monotonic() + runtime.startup_timeout + durations.OWNER_TIMEOUT
        else:
            timeout = deadline - monotonic()
            give_up = deadline
        wait = partial(until_usable, runtime, provider, timeout)
        try:
            return block_on(runtime, wait, lambda: give_up)
        except (GeneralError, NoBackgroundLoop):  # It cannot be waited for, or for any longer.
            return provider.can_try

    async def within(self, deadline: float | None, pending: Awaitable[Any]) -> Any:
        return await pending

    def hook_wait(self, deadline: float | None) -> StageWait:
        return partial(_wait_for_first_stage, self._runtime, deadline)


def _wait_for_first_stage(
    runtime: Runtime, deadline: float | None, run: HookRun, result: Awaitable[Any]
) -> Awaitable[Any]:
    """Most hooks have no async stage, so a `SyncStages` is made only when one turns up."""
    stages = SyncStages(runtime, deadline)
    run.wait = stages.wait
    return stages.wait(run, result)


def rest_before_fork(runtime: Runtime) -> None:
    """After a sync call while uWSGI imports the application: deliver, and leave the loop.

    uWSGI then forks without telling Python. If one of our threads held the GIL or an import's lock
    at that moment, the worker would wait for it for ever. So here none runs between calls.
    """
    host = runtime.host
    if host is None or not is_background(host.loop) or not may_fork_unannounced():
        return
    # The ending would cancel a plugin's `open`, but not the thread that does its work.
    wait_until_safe_to_fork()
    runtime.end_host(host, runtime.shutdown_timeout, Ending.LOOP_END)
    host.block_until_over(spare=durations.DISK_TIMEOUT + durations.HASTY_STOP)
    wait_until_safe_to_fork()  # An import can outlast the wait for a plugin's `open`.
    native.sleep(durations.FALLING_ASLEEP)
