"""uWSGI, which embeds Python, and forks and handles signals without telling it."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

#: Whether this process belongs to a uWSGI server.
IS_UNDER_UWSGI = hasattr(sys.modules.get("uwsgi"), "worker_id")


def may_fork_unannounced() -> bool:
    """Say whether uWSGI is importing the application, and will fork its workers afterwards."""
    if not IS_UNDER_UWSGI or threading.current_thread() is not threading.main_thread():
        return False
    uwsgi = sys.modules["uwsgi"]
    is_spooler = hasattr(uwsgi, "i_am_the_spooler") and uwsgi.i_am_the_spooler()
    return not (uwsgi.worker_id() or uwsgi.mule_id() or is_spooler)


@contextmanager
def ending_signals_blocked() -> Iterator[None]:
    """Under uWSGI, a thread that is started in this block never gets a signal that ends a worker.

    uWSGI's handler runs Python's exit in whichever thread gets the signal. In one of our threads,
    that exit would wait for ever for the main thread to end. The starter does the blocking, and the
    new thread inherits it, because a signal can arrive before that thread runs its first line.
    """
    if not IS_UNDER_UWSGI:
        yield
        return
    ending = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, ending)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
