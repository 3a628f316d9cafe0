"""What every instance does when the process forks or exits."""

import atexit
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from aioopenfeature._core.host import Ending, Host
from aioopenfeature._core.provider_runner import suspended
from aioopenfeature._core.runtime import Runtime
from aioopenfeature._support.durations import DISK_TIMEOUT, HASTY_STOP
from aioopenfeature._support.process import after_fork, start_thread

_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
#: A pool's worker may be terminated while it is already exiting. The two take turns.
_exiting = [threading.RLock()]


def new_runtime() -> Runtime:
    _runtimes.add(runtime := Runtime(_watch_for_termination))
    return runtime


def _in_child() -> None:
    _exiting[0] = threading.RLock()
    for runtime in list(_runtimes):
        runtime.leave_parent()
    _watch_multiprocessing()


def _watch_multiprocessing() -> None:
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(deliver_before_exit, _exit_with_multiprocessing)


def _exit_with_multiprocessing(function: object) -> None:
    """A forked `multiprocessing` child skips `atexit`, and runs finalisers of its own."""
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)


def _watch_for_termination() -> None:
    """Leaving `with Pool()` ends its workers by SIGTERM, which would give them no time to deliver.

    Any other process keeps its signals, and so does a worker that has a handler of its own.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing and "PoolWorker" in multiprocessing.current_process().name
    if is_worker and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGTERM, _on_termination)


def _on_termination(*_: object) -> None:
    def deliver_and_end() -> None:
        try:
            deliver_before_exit()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # The code that the signal interrupted may hold our locks, so it must go on meanwhile.
    start_thread(deliver_and_end, "aioopenfeature-exit")


def deliver_before_exit() -> None:
    """Give what is queued one bounded try, save what a spool can, and warn of the rest."""
    with _exiting[0]:
        _deliver(list(_runtimes))


def _deliver(runtimes: list[Runtime]) -> None:
    for host in [host for runtime in runtimes if (host := _begin_last_try(runtime))]:
        if host.deadline and not host.loop.is_current():
            host.over.wait(
                min(host.deadline.end_by + HASTY_STOP - monotonic(), threading.TIMEOUT_MAX)
            )
    stores = [lane.store for runtime in runtimes for lane in runtime.registry.lanes()]
    deadline = monotonic() + DISK_TIMEOUT
    for store in stores:
        store.close()
    for store in stores:
        store.join(max(deadline - monotonic(), 0))
    for runtime in runtimes:
        runtime.leftovers.report_at_exit()
    _shut_down([runner.provider._final_shutdown for runner in list(suspended)])
    suspended.clear()


def _begin_last_try(runtime: Runtime) -> Host | None:
    with runtime.lock:
        runtime.leave_dead_loop()
        timeout = runtime.shutdown_timeout - runtime.leftovers.time_spent()
        # A store that is closed has had its try, and has kept on disk what it could.
        lanes = runtime.registry.lanes()
        if any(lane.unsaved or (lane.pending and not lane.store.is_closed) for lane in lanes):
            runtime.ensure_background()
        if runtime.host:
            runtime.end_host(runtime.host, max(timeout, 0), Ending.EXIT)
        return runtime.host


def _shut_down(functions: list[Callable[[], object] | None]) -> None:
    """Shut the providers that were left open down, side by side: vendors flush then."""
    threads = [
        start_thread(partial(_quietly, one), "aioopenfeature-exit") for one in functions if one
    ]
    deadline = monotonic() + DISK_TIMEOUT
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join(max(deadline - monotonic(), 0))


def _quietly(shutdown: Callable[[], object]) -> None:
    with suppress(Exception):
        shutdown()


after_fork(_in_child)
atexit.register(deliver_before_exit)
_watch_multiprocessing()  # A fork server's child imports the main module before it begins.
if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
    _exit_with_multiprocessing(deliver_before_exit)
