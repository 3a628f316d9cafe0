"""What every instance does when the process forks or exits."""

import atexit
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from aioopenfeature._concurrency.durations import DISK_TIMEOUT, HASTY_STOP
from aioopenfeature._concurrency.fork import after_fork, delay_forks_while, notice_fork
from aioopenfeature._concurrency.native import Latch, our_threads, start_thread, thread_id
from aioopenfeature._core.hosting.ending import Ending
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.provider import suspended
from aioopenfeature._delivery.lane import Lane

_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()


def new_runtime() -> Runtime:
    notice_fork()  # Noticed later, it would take this instance for the parent's.
    runtime = Runtime()
    _runtimes.add(runtime)
    return runtime


def deliver_before_exit() -> None:
    """Give what is queued one bounded try, save what a spool can, and warn of the rest."""
    notice_fork()
    runtimes = list(_runtimes)
    hosts = [_begin_last_try(runtime) for runtime in runtimes]  # They all drain side by side.
    for host in hosts:
        if host is not None and not host.loop.is_current():
            host.block_until_over(spare=HASTY_STOP)
    _close_spools([lane for runtime in runtimes for lane in runtime.registry.lanes()])
    for runtime in runtimes:
        runtime.leftovers.report_at_exit()
    _shut_down_suspended_providers()


def _begin_last_try(runtime: Runtime) -> Host | None:
    """Have the instance's loop, or else the background loop, drain it. Give that loop's host."""
    runtime.leave_dead_loop()
    timeout = max(runtime.shutdown_timeout - runtime.leftovers.time_spent(), 0)
    if any(map(_deserves_a_try, runtime.registry.lanes())):
        runtime.ensure_background()
    with runtime.lock:
        if runtime.host is not None:
            runtime.end_host(runtime.host, timeout, Ending.EXIT)
        return runtime.host


def _deserves_a_try(lane: Lane) -> bool:
    # A spool that is closed has had its try, and has kept on disk what it could.
    return lane.unsaved > 0 or (lane.pending > 0 and lane.is_spool_open)


def _close_spools(lanes: list[Lane]) -> None:
    deadline = monotonic() + DISK_TIMEOUT
    for lane in lanes:
        lane.close_spool()
    for lane in lanes:
        lane.join_spool(max(deadline - monotonic(), 0))


def _shut_down_suspended_providers() -> None:
    """Shut down, side by side, the providers that were left open. Vendors flush as they do."""
    deadline = monotonic() + DISK_TIMEOUT
    shutdowns: list[Latch] = []
    while suspended:
        if (shutdown := suspended.pop().provider._final_shutdown) is not None:
            has_ended = Latch()
            shutdowns.append(has_ended)
            start_thread(partial(_shut_down_quietly, shutdown, has_ended), "aioopenfeature-exit")
    for has_ended in shutdowns:
        has_ended.wait(deadline - monotonic())


def _shut_down_quietly(shutdown: Callable[[], object], has_ended: Latch) -> None:
    with suppress(Exception):
        shutdown()
    has_ended.set()


def _is_any_plugin_starting() -> bool:
    """As a plugin opens, its libraries hold locks of their own, as OpenSSL does for certificates.

    A child that inherited one could never use that library.
    """
    if thread_id() in our_threads:  # It is the plugin itself that forks.
        return False
    runners = [runner for runtime in list(_runtimes) for runner in runtime.registry.runners]
    return any(runner.is_starting_in_another_thread() for runner in runners)


def _leave_parent() -> None:
    for runtime in list(_runtimes):
        runtime.leave_parent()
    _deliver_when_children_exit()


def _deliver_when_children_exit() -> None:
    """A forked `multiprocessing` child skips `atexit`, and runs finalisers of its own instead.

    It clears those as it begins, so ours must be added by one of its own after-fork hooks.
    """
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(deliver_before_exit, _add_finaliser)


def _add_finaliser(function: object) -> None:
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)


delay_forks_while(_is_any_plugin_starting)
after_fork(_leave_parent)
atexit.register(deliver_before_exit)
_deliver_when_children_exit()  # A fork server's child imports the main module before it begins.
if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
    _add_finaliser(deliver_before_exit)  # This is a child that has begun already.
