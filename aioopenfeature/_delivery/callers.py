"""Who gave a lane an event, so that each `persist` can answer for its own caller's."""

import weakref
from contextvars import ContextVar

from aioopenfeature._support.loop import task_or_thread


class Caller:
    """One task or thread. The tasks that it starts stand for it, until they give an event."""

    def __init__(self) -> None:
        self.owner = weakref.ref(task_or_thread())


_caller = ContextVar[Caller | None]("aioopenfeature caller", default=None)


def giving_caller() -> Caller:
    """Return the running task's or thread's own `Caller`."""
    caller = _caller.get()
    if caller is None or caller.owner() is not task_or_thread():
        _caller.set(caller := Caller())
    return caller


def asking_caller() -> Caller:
    """Return the one that it stands for: `wait_for` and `gather` run a call in a new task."""
    return _caller.get() or Caller()
