"""Who gave a lane an event, so that each `persist` can answer for its own caller's."""

import weakref
from contextvars import ContextVar
from threading import current_thread, get_ident

from aioopenfeature._concurrency.loop import task_finder


class Caller:
    """One task or thread. The tasks that it starts stand for it, until they give an event."""

    def __init__(self) -> None:
        self._thread, self._find_task = get_ident(), task_finder()
        self._owner = weakref.ref(self._find_task() or current_thread())

    def is_running(self) -> bool:
        if get_ident() != self._thread:
            return False
        return (self._find_task() or current_thread()) is self._owner()


_caller = ContextVar[Caller | None]("aioopenfeature caller", default=None)


def giving_caller() -> Caller:
    """Return the running task's or thread's own `Caller`."""
    caller = _caller.get()
    if caller is None or not caller.is_running():
        _caller.set(caller := Caller())
    return caller


def asking_caller() -> Caller:
    """Return the one that it stands for: `wait_for` and `gather` run a call in a new task."""
    return _caller.get() or Caller()
