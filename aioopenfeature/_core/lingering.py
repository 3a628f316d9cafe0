"""Providers that can start only once, and so are left open from one loop to the next."""

import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

#: How to shut each of them down without a loop, should the process exit first.
lingering: dict[object, Callable[[], object]] = {}


def shut_down_all(timeout: float) -> None:
    """Shut them down side by side: vendors flush their own queues then."""
    threads = []
    while lingering:
        thread = threading.Thread(target=_quietly, args=[lingering.popitem()[1]], daemon=True)
        try:
            thread.start()
            threads.append(thread)
        except RuntimeError:  # Early releases of Python 3.12 start no thread during an exit.
            thread.run()
    deadline = monotonic() + timeout
    for thread in threads:
        thread.join(max(deadline - monotonic(), 0))


def _quietly(shutdown: Callable[[], object]) -> None:
    with suppress(Exception):
        shutdown()
