"""Real threads, and the locks that work between them, whether or not gevent has patched Python.

The background loop needs a real thread: as a greenlet it would show every request a running
loop. So code that shares state between threads takes these names, and not those of `threading`.
"""

import _queue
import _thread
import threading
from collections.abc import Callable
from contextvars import Context
from math import inf
from time import monotonic

from aioopenfeature._concurrency import green, uwsgi

#: gevent leaves these two alone.
RLock = _thread.RLock
SimpleQueue = _queue.SimpleQueue
#: These are taken once: before a patch they are the real ones, and after it gevent has those.
Lock: Callable[[], _thread.LockType] = green.original("_thread", "allocate_lock")
thread_id: Callable[[], int] = green.original("_thread", "get_ident")
sleep: Callable[[float], None] = green.original("time", "sleep")
_start_new_thread = green.original("_thread", "start_new_thread")

#: The ids of the threads that this module has started, and that are still running.
our_threads: set[int] = set()


def is_held_by_this_thread(lock: RLock) -> bool:
    return lock._is_owned()  # type: ignore[attr-defined,no-any-return]


def try_to_start_thread(function: Callable[[], object], name: str) -> bool:
    """Call `function` in a daemon thread. False if the process is exiting and allows no new one.

    Python 3.12.0 to 3.12.2 start no thread once an exit has begun.
    """
    is_under_gevent = green.is_gevent_in_use()

    def run() -> None:
        our_threads.add(thread_id())
        try:
            if is_under_gevent:
                green.make_hub()
            Context().run(function)
        finally:
            if is_under_gevent:
                green.release_thread()
            elif green.is_gevent_in_use():
                green.reintroduce_thread()
            our_threads.discard(thread_id())

    try:
        with uwsgi.ending_signals_blocked():
            if is_under_gevent:
                # A patched `threading.Thread` would be a greenlet. The starter needs a hub as the
                # new thread does, since the two may now wait for the same lock.
                green.make_hub()
                _start_new_thread(run, ())
            else:
                threading.Thread(target=run, name=name, daemon=True).start()
    except RuntimeError as error:
        if "interpreter shutdown" not in str(error):
            raise
        return False
    return True


def start_thread(function: Callable[[], object], name: str) -> None:
    """Call `function` in a daemon thread; or here, if an exit allows no new thread."""
    if not try_to_start_thread(function, name):
        function()


class Doorbell:
    """Wakes one thread or greenlet. Unlike `threading.Event`, a signal handler may ring it."""

    __slots__ = ("_greenlet", "_is_rung", "_rings")

    def __init__(self) -> None:
        self._rings: SimpleQueue[None] = SimpleQueue()
        self._is_rung = False
        self._greenlet: green.GreenletWait | None = None

    def ring(self) -> None:
        if not self._is_rung:
            self._is_rung = True
            self._rings.put(None)
            if (greenlet := self._greenlet) is not None:
                greenlet.end()

    def wait(self, timeout: float | None) -> bool:
        """Say whether it rang. Further rings are merged with that one until `answer`."""
        seconds = inf if timeout is None else max(timeout, 0)
        if green.can_switch():
            self._let_greenlets_run(seconds)
            seconds = 0
        try:
            self._rings.get(timeout=min(seconds, threading.TIMEOUT_MAX))
        except _queue.Empty:
            return False
        return True

    def _let_greenlets_run(self, seconds: float) -> None:
        self._greenlet = greenlet = green.GreenletWait()
        try:
            if self._rings.empty():
                greenlet.wait(seconds)
        finally:
            self._greenlet = None

    def answer(self) -> None:
        self._is_rung = False


class Latch:
    """Does what `threading.Event` does, between real threads, and lets other greenlets run."""

    def __init__(self) -> None:
        self._is_set = False
        self._waiters: set[Doorbell] = set()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for doorbell in self._waiters.copy():
            doorbell.ring()

    def clear(self) -> None:
        self._is_set = False

    def wait(self, timeout: float) -> bool:
        until, doorbell = monotonic() + timeout, Doorbell()
        self._waiters.add(doorbell)
        try:
            while not self._is_set and (left := until - monotonic()) > 0:
                doorbell.wait(left)
        finally:
            self._waiters.discard(doorbell)
        return self._is_set
