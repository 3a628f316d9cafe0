"""Running the async stages of hooks for a sync caller."""

from collections.abc import Awaitable
from contextvars import Context, ContextVar, Token, copy_context
from functools import partial
from inspect import iscoroutine
from math import inf
from typing import Any

from aioopenfeature._concurrency.inline import in_context
from aioopenfeature._concurrency.loop import running
from aioopenfeature._contracts.blocking_stage import BlockingStage
from aioopenfeature._core.cross_loop.blocking import CannotWait, block_on
from aioopenfeature._core.cross_loop.from_async import run_on_owner
from aioopenfeature._core.hooks import HookRun
from aioopenfeature._core.hosting.call import use_variables
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.placement import never_waits


class SyncStages:
    """The async stages of one evaluation.

    They run on the loop, yet share context variables with each other and with the caller, just as
    if the caller had awaited them. A tracing hook needs that, to end the span that it has begun.
    """

    def __init__(self, runtime: Runtime, deadline: float | None) -> None:
        self._runtime = runtime
        self._deadline = deadline
        #: Every stage runs in this one context, so that each can reset what an earlier one set.
        self._variables = Context()
        #: For each variable that a stage has set, the way to undo that in the caller's context.
        self._tokens: dict[ContextVar[Any], Token[Any]] = {}

    async def wait(self, run: HookRun, result: Awaitable[Any]) -> Any:
        """Block until what a stage has returned is done, and give its value."""
        # A blocking stage goes to another thread only so that it can time out.
        can_time_out = self._deadline is not None and running() is None
        if isinstance(result, BlockingStage) and not can_time_out:
            return result.run_in_this_thread()

        async def await_it() -> Any:
            self._variables.run(use_variables, copy_context())
            return await in_context(self._variables, result)

        deadline = inf if self._deadline is None else self._deadline + run.grace
        try:
            if never_waits(result):
                return await await_it()
            call = partial(run_on_owner, self._runtime, await_it)
            return block_on(self._runtime, call, lambda: deadline)
        except CannotWait:
            if iscoroutine(result):
                result.close()  # Or Python would warn that it was never awaited.
            raise
        finally:
            self._pass_changes_to_caller()

    def _pass_changes_to_caller(self) -> None:
        callers = copy_context()
        for variable in self._tokens.keys() - self._variables.keys():
            variable.reset(self._tokens.pop(variable))
        for variable, value in self._variables.items():
            if variable not in callers or callers[variable] is not value:
                self._tokens.setdefault(variable, variable.set(value))
