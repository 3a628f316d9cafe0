"""How sync code waits: the background loop awaits for it, and the caller's thread blocks."""

from collections.abc import Awaitable, Callable
from math import inf
from typing import TypeVar

from aioopenfeature._concurrency.fork import notice_fork
from aioopenfeature._concurrency.native import thread_id
from aioopenfeature._core.hosting.background import background_tasks
from aioopenfeature._core.hosting.call import LoopCall
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature.errors import GeneralError

T = TypeVar("T")


class CannotWait(GeneralError):
    """The loop could not get on while this caller was blocking, so the caller must not block."""


class OnTheLoop(CannotWait):
    def __init__(self) -> None:
        super().__init__(
            "a sync call on the event loop's own thread cannot wait for that loop: "
            "await the async client there, or use a provider that answers from memory"
        )


class InterruptedACall(CannotWait):
    def __init__(self) -> None:
        super().__init__(
            "a signal handler has interrupted another call, which must end before the loop can go "
            "on: call sys.exit() in the handler, and the exit will deliver what is queued"
        )


def block_on(
    runtime: Runtime,
    function: Callable[[], Awaitable[T]],
    deadline: Callable[[], float] = lambda: inf,
) -> T:
    """Have the background loop await `function()`. Raises `CannotWait` and `CallTimedOut` too."""
    notice_fork()
    if runtime.is_interrupted():
        raise InterruptedACall
    tasks, host = background_tasks(runtime.backend), runtime.host
    if tasks.loop.thread == thread_id() or (host is not None and host.loop.is_current()):
        raise OnTheLoop
    return LoopCall(tasks, function).block(deadline)


def start_or_stop(runtime: Runtime, function: Callable[[], Awaitable[None]]) -> None:
    """Run the `start` or the `stop` of `with api:`."""
    notice_fork()
    try:
        if not runtime.is_interrupted():
            runtime.leave_dead_loop()
        block_on(runtime, function)
    except OnTheLoop:
        raise RuntimeError("this loop runs the instance: use `async with`, not `with`") from None
    except InterruptedACall as error:
        raise RuntimeError(str(error)) from None
