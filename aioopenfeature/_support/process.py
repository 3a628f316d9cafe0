"""Forks, exits and signals."""

import os
import signal
import traceback
from collections.abc import Callable


def after_fork(function: Callable[[], object]) -> None:
    """Have each forked child call `function` before anything else."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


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
