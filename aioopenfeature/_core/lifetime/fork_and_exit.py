"""What every instance does when the process forks or exits."""

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from aioopenfeature._concurrency.durations import DISK_TIMEOUT, HASTY_STOP
from aioopenfeature._concurrency.fork import after_fork, start_thread
from aioopenfeature._core.hosting.host import Ending, Host
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.provider import suspended

_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()


def new_runtime() -> Runtime:
    _runtimes.add(runtime := Runtime())
    return runtime


def _in_child() -> None:
    for runtime in list(_runtimes):
        runtime.leave_parent()
    _watch_multiprocessing()


def _watch_multiprocessing() -> None:
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(deliver_before_exit, _exit_with_multiprocessing)


def _exit_with_multiprocessing(function: object) -> None:
    """A forked `multiprocessing` child skips `atexit`, and runs finalisers of its own."""
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)


def deliver_before_exit() -> None:
    """Give what is queued one bounded try, save what a spool can, and warn of the rest."""
    runtimes = list(_runtimes)
    for host in [host for runtime in runtimes if (host := _begin_last_try(runtime))]:
        if host.deadline and not host.loop.is_current():
            host.over.wait(
                min(host.deadline.end_by + HASTY_STOP - monotonic(), threading.TIMEOUT_MAX)
            )
    lanes = [lane for runtime in runtimes for lane in runtime.registry.lanes()]
    deadline = monotonic() + DISK_TIMEOUT
    for lane in lanes:
        lane.close_spool()
    for lane in lanes:
        lane.join_spool(max(deadline - monotonic(), 0))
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
        if any(lane.unsaved or (lane.pending and lane.is_spool_open) for lane in lanes):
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
