"""Forks. Whatever must know of one registers here, and nowhere else.

A forked child has only the thread that forked. It inherits every lock that the other threads held,
with nobody to release it, and every connection and file that is still the parent's.
"""

import os
import sys
import traceback
import weakref
from collections.abc import Callable
from time import monotonic

from msgspec import Struct

from aioopenfeature._concurrency import durations, green, native
from aioopenfeature._model.events import ids

#: The process that all our state belongs to. It differs in a child that has not noticed its fork.
_process_id = os.getpid()
#: A lock for each process that has noticed its fork. An inherited one might be held.
_noticing: dict[int, native.RLock] = {}

_delays: list[Callable[[], bool]] = []
_in_child: list[Callable[[], object]] = [native.our_threads.clear, ids.renew]
_guards: "weakref.WeakSet[ForkGuard]" = weakref.WeakSet()
#: For each thread that is forking, the guards whose locks it holds.
_held: dict[int, list["ForkGuard"]] = {}


def after_fork(function: Callable[[], object]) -> None:
    """Have each forked child call `function`, in the order of these calls, before anything else."""
    _in_child.append(function)


def delay_forks_while(is_busy: Callable[[], bool]) -> None:
    """Have each fork wait, for a limited time, until `is_busy()` is false. It must take no lock."""
    _delays.append(is_busy)


class ForkGuard:
    """A fork waits for a moment when nobody holds `lock`, and its child calls `disown`."""

    def __init__(self, disown: Callable[[], object]) -> None:
        self.lock = native.Lock()
        self.disown = disown
        _guards.add(self)


def notice_fork() -> None:
    """In a forked child, start afresh, unless that has been done already.

    Python's hook calls this, and so does each sync call: uWSGI's forks skip the hooks, and an
    application's own hook may call us before ours has run.
    """
    if os.getpid() == _process_id:
        return
    lock = _noticing.setdefault(os.getpid(), native.RLock())
    if not native.is_held_by_this_thread(lock):
        with lock:
            if os.getpid() != _process_id:  # Another thread may have been first.
                _start_child()


def wait_until_safe_to_fork() -> None:
    """Wait, for a limited time, until none of our threads is opening a plugin or importing."""
    give_up = monotonic() + durations.LONGEST_FORK_DELAY
    while any(is_busy() for is_busy in _delays) and monotonic() < give_up:
        native.sleep(durations.NAP)


def _before_fork() -> None:
    # Another program inherits none of our locks, and the plugin that is opening may be awaiting it.
    if not green.is_starting_a_program():
        wait_until_safe_to_fork()
    guards = [guard for guard in list(_guards) if guard.lock.acquire(timeout=durations.DISK_POLL)]
    _held[native.thread_id()] = guards


def _is_any_thread_importing() -> bool:
    """Python does not mend a module that a fork catches half imported: its lock stays held."""
    others = native.our_threads - {native.thread_id()}
    return any(
        frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        for thread, innermost in sys._current_frames().items()
        if thread in others
        for frame, _ in traceback.walk_stack(innermost)
    )


def _after_fork_in_parent() -> None:
    for guard in _held.pop(native.thread_id(), ()):
        guard.lock.release()


def _start_child() -> None:
    global _process_id
    guards = list(_guards)
    _held.clear()
    _guards.clear()
    for guard in guards:
        guard.disown()
    for function in _in_child:
        function()
    _process_id = os.getpid()


delay_forks_while(_is_any_thread_importing)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=notice_fork
    )


class _Abandoned(Struct, gc=False):
    """It holds itself, and the collector does not look into it, so it is never freed."""

    things: list[object]


_abandoned = _Abandoned([])
_abandoned.things.append(_abandoned)


def abandon(thing: object) -> None:
    """Keep what a forked child inherits from ever being finalised, even as the child exits.

    Finalising it would flush or close what belongs to the parent, or wait for a missing thread.
    """
    _abandoned.things.append(thing)
