"""One call that a loop makes for a caller in another thread."""

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from enum import Enum, auto
from math import inf
from time import monotonic
from typing import Generic, TypeVar

import anyio

from aioopenfeature._concurrency.durations import PAUSED_LOOP_POLL
from aioopenfeature._concurrency.native import Doorbell
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._core.hosting.background import is_background
from aioopenfeature._core.hosting.tasks import Tasks
from aioopenfeature._wire.failures import is_failure
from aioopenfeature.errors import GeneralError

T = TypeVar("T")


class LoopEnded(GeneralError):
    """The loop ended or paused before the call had an answer."""


class CallTimedOut(GeneralError):
    """The caller's time ran out before the call had an answer."""


class CallState(Enum):
    PENDING = auto()
    ANSWERED = auto()
    #: The caller has stopped waiting.
    CANCELLED = auto()


class LoopCall(Generic[T]):
    """Has a loop await `function()`, with the caller's context variables.

    The caller either awaits `wait` or calls `block`. If it stops waiting, the call is cancelled.
    """

    def __init__(self, tasks: Tasks, function: Callable[[], Awaitable[T]]) -> None:
        self._tasks = tasks
        self._function = function
        self._variables = copy_context()
        self._state = CallState.PENDING
        self._result: T
        self._error: Exception | None = None
        self._scope: anyio.CancelScope | None = None
        #: These wake a caller in `wait`, and one in `block`.
        self._answered = Signal()
        self._doorbell = Doorbell()

    async def wait(self) -> T:
        """Make the call from another loop. Raises what it raised, or `LoopEnded`."""
        signals = self._answered, self._tasks.changed
        try:
            self._start()
            while not self._is_over():
                await Signal.wait_for_any(signals, self._is_over, poll_interval(self._tasks))
        finally:
            self._cancel_if_pending()
        return self._outcome()

    def block(self, deadline: Callable[[], float] = lambda: inf) -> T:
        """Make the call from sync code. Raises what it raised, `LoopEnded` or `CallTimedOut`.

        `deadline` gives a time of `time.monotonic`, which may move while the call is under way.
        """
        try:
            self._start()
            while not self._is_over():
                if (left := deadline() - monotonic()) <= 0:
                    raise CallTimedOut("the evaluation timed out")
                self._doorbell.wait(min(left, PAUSED_LOOP_POLL))
        finally:
            self._cancel_if_pending()
        return self._outcome()

    def _start(self) -> None:
        self._tasks.spawn(self._run, "call from another loop", outlasts_run=True)

    def _is_over(self) -> bool:
        has_ended = self._tasks.over.is_set() or not self._tasks.loop.is_running()
        return self._state is CallState.ANSWERED or has_ended

    def _cancel_if_pending(self) -> None:
        if self._state is CallState.PENDING:
            self._state = CallState.CANCELLED
            if (scope := self._scope) is not None:
                self._tasks.loop.call(scope.cancel)

    def _outcome(self) -> T:
        if self._state is not CallState.ANSWERED:
            raise LoopEnded("the event loop ended during the call")
        if self._error is not None:
            raise self._error
        return self._result

    async def _run(self) -> None:
        use_variables(self._variables)
        try:
            with anyio.CancelScope() as self._scope:
                if self._state is CallState.PENDING:
                    self._result = await self._function()
                    self._answer()
        except Exception as error:
            self._answer(error)
        except BaseException as error:
            # No signal lands in the background loop, so there this is only the plugin's failure.
            if not (is_failure(error) or is_background(self._tasks.loop)):
                raise
            self._answer(GeneralError(f"the call was cancelled or interrupted: {error!r}"))

    def _answer(self, error: Exception | None = None) -> None:
        self._error = error
        self._state = CallState.ANSWERED
        self._answered.notify()
        self._doorbell.ring()


def poll_interval(tasks: Tasks) -> float:
    """Say how often a waiter must look at this loop, in case it has paused with no sign."""
    loop = tasks.loop
    if loop.can_pause and not loop.is_current() and not is_background(loop):
        return PAUSED_LOOP_POLL
    return inf


def use_variables(variables: Context) -> None:
    """Give this task a caller's context variables, apart from anyio's note of the caller's loop."""
    for variable, value in variables.items():
        if "async_library" not in variable.name:
            variable.set(value)
