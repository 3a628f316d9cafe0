"""Telling the process being told to stop from a plugin's own failure."""

import signal
import traceback


def is_interrupt(error: BaseException) -> bool:
    """Say whether `error` is Ctrl-C, or a signal handler's `sys.exit()`, wherever it landed."""
    if not isinstance(error, SystemExit):
        return isinstance(error, KeyboardInterrupt)
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.Signals}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
