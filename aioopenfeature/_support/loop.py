"""The one file that knows whether asyncio or trio is running.

anyio has no way to start a task outside a task group, or to call into a loop without waiting.
"""

import sys
import threading
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

TaskFunction = Callable[[], Coroutine[Any, Any, None]]

# asyncio holds its tasks weakly.
_tasks: set[object] = set()


def running() -> Any:
    """Return what identifies this thread's running loop, or None."""
    trio = sys.modules.get("trio.lowlevel")
    if trio is not None and hasattr(trio, "current_task"):
        try:
            trio.current_task()
            return trio.current_trio_token()
        except RuntimeError:
            pass
    asyncio = sys.modules.get("asyncio.events")
    return asyncio and asyncio._get_running_loop()


class Loop:
    """A handle, usable from any thread, on the loop that was running when it was made."""

    __slots__ = ("_native", "is_asyncio", "thread")

    def __init__(self) -> None:
        self._native = running()
        if self._native is None:
            raise RuntimeError("no asyncio or trio event loop is running in this thread")
        self.is_asyncio = hasattr(self._native, "call_soon_threadsafe")
        self.thread = threading.get_ident()

    def is_current(self) -> bool:
        return running() is self._native

    def is_running(self) -> bool:
        """False once the loop has ended, and between calls of `run_until_complete`."""
        if self.is_asyncio:
            return bool(self._native.is_running())
        return self.call_soon(lambda: None)

    def call_soon(self, function: Callable[[], object]) -> bool:
        """Have the loop call `function`, which must not raise. False if the loop has closed."""
        try:
            if not self.is_asyncio:
                self._native.run_sync_soon(function)
            elif running() is self._native:
                self._native.call_soon(function, context=Context())
            else:
                self._native.call_soon_threadsafe(function, context=Context())
        except RuntimeError:
            return False
        return True

    def spawn(self, function: TaskFunction, name: str) -> None:
        """Start a task that has no parent and no context variables. Call it on the loop.

        The task is cancelled when the loop ends, and it must let no other exception out.
        """
        if self.is_asyncio:
            task = Context().run(self._native.create_task, function(), name=name)
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        else:
            trio = sys.modules["trio.lowlevel"]
            trio.spawn_system_task(function, name=name, context=Context())
