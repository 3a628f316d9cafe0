"""What every instance does when the process forks or exits."""

import atexit
import sys
import weakref
from time import monotonic
from typing import TYPE_CHECKING

from aioopenfeature._core.binding import DISK_PATIENCE
from aioopenfeature._core.lingering import lingering, shut_down_all
from aioopenfeature._model.log import logger
from aioopenfeature._support.process import after_fork

if TYPE_CHECKING:
    from aioopenfeature._core.runtime import Runtime

_runtimes: "weakref.WeakSet[Runtime]" = weakref.WeakSet()


def watch(runtime: "Runtime") -> None:
    _runtimes.add(runtime)


def report_left(runtime: "Runtime", when: str) -> None:
    """Warn, once, of the events that are only in memory and that nothing is sending."""
    left: dict[str, int] = {}
    for lane in runtime.registry.lanes():
        lane.ledger.report(everything=True)
        if count := lane.pending - (lane.spool.held if lane.spool else 0):
            left[lane.name] = left.get(lane.name, 0) + count
    if left and sum(left.values()) != runtime.reported_left:
        logger.warning(
            "%s with %d event(s) undelivered, which are lost unless the instance runs again: %s",
            when,
            sum(left.values()),
            ", ".join(f"{count} for {name}" for name, count in left.items()),
        )
    runtime.reported_left = sum(left.values())


def _in_child() -> None:
    lingering.clear()
    for runtime in list(_runtimes):
        runtime.leave_parent()
    if util := sys.modules.get("multiprocessing.util"):
        util.register_after_fork(_at_exit, _exit_with_multiprocessing)


def _exit_with_multiprocessing(function: object) -> None:
    """A forked `multiprocessing` child skips `atexit`, and runs finalisers of its own."""
    sys.modules["multiprocessing.util"].Finalize(None, function, exitpriority=0)


def _at_exit() -> None:
    deadline = monotonic() + DISK_PATIENCE
    for runtime in list(_runtimes):
        runtime.leave_dead_loop()
        spools = [lane.spool for lane in runtime.registry.lanes() if lane.spool]
        for spool in spools:
            spool.close()
        for spool in spools:
            spool.wait_closed(max(deadline - monotonic(), 0))
        report_left(runtime, "The process is exiting")
    shut_down_all(DISK_PATIENCE)


after_fork(_in_child)
atexit.register(_at_exit)
if "multiprocessing.util" in sys.modules and sys.modules["multiprocessing"].parent_process():
    _exit_with_multiprocessing(_at_exit)
