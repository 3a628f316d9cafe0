"""uWSGI, which embeds Python, and forks and handles signals without telling it."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: Whether this process belongs to a uWSGI server.
IS_UNDER_UWSGI = hasattr(sys.modules.get("uwsgi"), "worker_id")


@contextmanager
def ending_signals_blocked() -> Iterator[None]:
    """Under uWSGI, a thread that is started in this block never gets a signal that ends a worker.

    uWSGI's handler runs Python's exit in whichever thread gets the signal. In one of our threads,
    that exit would hang. A new thread blocks the signals that its starter was blocking.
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
