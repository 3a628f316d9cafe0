"""Forks and signals. Whatever must know of a fork registers here, and nowhere else."""

import os
import signal
import threading
import traceback
import weakref
from collections.abc import Callable

from aioopenfeature._concurrency.durations import DISK_POLL
from aioopenfeature._model.events import ids

_in_child: list[Callable[[], object]] = [ids.renew]
_guards: "weakref.WeakSet[ForkGuard]" = weakref.WeakSet()
_held: list["ForkGuard"] = []


def after_fork(function: Callable[[], object]) -> None:
    """Have each forked child call `function`, in the order of these calls, before anything else."""
    _in_child.append(function)


class ForkGuard:
    """A fork waits for a moment when nobody holds `lock`, and its child calls `disown`."""

    def __init__(self, disown: Callable[[], object]) -> None:
        self.lock = threading.Lock()
        self.disown = disown
        _guards.add(self)


def _before_fork() -> None:
    _held.extend(guard for guard in list(_guards) if guard.lock.acquire(timeout=DISK_POLL))


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop().lock.release()


def _after_fork_in_child() -> None:
    guards = list(_guards)
    _held.clear()
    _guards.clear()
    for function in (*(guard.disown for guard in guards), *_in_child):
        function()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )


def is_refused_at_exit(error: RuntimeError) -> bool:
    """Python 3.12.0 to 3.12.2 start no thread once an exit has begun."""
    return "interpreter shutdown" in str(error)


def start_thread(function: Callable[[], object], name: str) -> threading.Thread:
    """Call `function` in a daemon thread; or here, if an exit allows no new thread."""
    thread = threading.Thread(target=function, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        if not is_refused_at_exit(error):
            raise
        function()
    return thread


def abandon(thing: object) -> None:
    """Keep `thing` from ever being finalised, even when the interpreter exits.

    This is for what a forked child inherits, and for the tasks of a loop that will never run
    again. Finalising those would flush or close what belongs to the parent, or print tracebacks.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def is_interrupt(error: BaseException) -> bool:
    """Say whether `error` is the process being told to stop, whichever code it landed in."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.Signals}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
