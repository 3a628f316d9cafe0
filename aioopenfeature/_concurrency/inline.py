"""Running a coroutine with no loop, where it is known that it will not wait."""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end. Should it try to wait after all, it gets an error there."""
    try:
        coroutine.send(None)
        while True:
            coroutine.throw(RuntimeError("it tried to wait, in a sync call that has no event loop"))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


@types.coroutine
def in_context(context: Context, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
    """Await something with these context variables, in place of the task's own."""
    steps = awaitable.__await__()
    step: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            request = context.run(step, value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            step, value = steps.send, (yield request)
        except BaseException as error:
            step, value = steps.throw, error
