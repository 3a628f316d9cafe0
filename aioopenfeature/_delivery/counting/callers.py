"""Who gave a lane an event, so that each `persist` can answer for its own caller's."""

import weakref
from contextvars import ContextVar
from threading import current_thread, get_ident

from aioopenfeature._concurrency.loop import task_finder


class Caller:
    """One task or thread. The tasks that it starts stand for it, until they give an event."""

    def __init__(self) -> None:
        self._thread_id = get_ident()
        self._find_task = task_finder()
        task = self._find_task()
        self.is_a_thread = task is None
        self._owner = weakref.ref(task or current_thread())

    def is_running(self) -> bool:
        """Say whether this code is being run by the task or thread that it stands for."""
        if get_ident() != self._thread_id:
            return False
        running = self._find_task() or current_thread()
        return running is self._owner()


_caller = ContextVar[Caller | None]("aioopenfeature caller", default=None)


def giving_caller() -> Caller:
    """Return the running task's or thread's own `Caller`."""
    caller = _caller.get()
    if caller is None or not caller.is_running():
        # A new task inherits its parent's variables, so the one that is set may be the parent's.
        caller = Caller()
        _caller.set(caller)
    return caller


def stop_standing_for_another_thread() -> None:
    """Have a thread ask for itself. With no GIL, it inherits the variables of its parent thread."""
    caller = _caller.get()
    if caller is not None and caller.is_a_thread:
        giving_caller()


def asking_caller() -> Caller:
    """Return the `Caller` for whom the running task asks, which may be its parent.

    `asyncio.wait_for` and `gather` run a `persist` in a new task, for the one that tracked.
    """
    return _caller.get() or Caller()
