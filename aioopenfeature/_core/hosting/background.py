"""A loop in a daemon thread, for code that has none. A process has one, from its first use."""

from functools import partial

import anyio

from aioopenfeature._concurrency import green, native
from aioopenfeature._concurrency.fork import abandon, after_fork
from aioopenfeature._concurrency.loop import Loop, run_in_this_thread
from aioopenfeature._core.hosting.tasks import Tasks
from aioopenfeature._model.log import value_warnings

#: Each background loop, with the tasks that make sync callers' calls on it. There is one for each
#: backend, because an instance that has run on trio may have plugins that run nowhere else.
_running: dict[str, Tasks] = {}
_starting = native.RLock()


class NoBackgroundLoop(RuntimeError):
    """No thread or no loop could be started."""


def background_tasks(backend: str) -> Tasks:
    """Give the background loop's tasks, and start that loop if need be."""
    if tasks := _running.get(backend):
        return tasks
    green.prepare_for_threads()  # This lets other greenlets run, so it comes before the lock.
    with _starting:
        if backend not in _running:
            # A signal handler may start a loop in the middle of this. That one is then kept.
            _running.setdefault(backend, _start(backend))
        return _running[backend]


def is_background(loop: Loop) -> bool:
    return any(tasks.loop.thread == loop.thread for tasks in list(_running.values()))


def _start(backend: str) -> Tasks:
    if green.is_eventlet_in_use():  # It was patched after the set-up, which would have raised.
        value_warnings.warn("eventlet", green.EVENTLET_IS_UNSUPPORTED)
        raise NoBackgroundLoop(green.EVENTLET_IS_UNSUPPORTED)
    started: native.SimpleQueue[Tasks | Exception] = native.SimpleQueue()
    try:
        run = partial(_run, backend, started)
        if not native.try_to_start_thread(run, "aioopenfeature-background"):
            started.put(RuntimeError("the process is exiting"))
    except RuntimeError as error:
        started.put(error)
    # This wait lets no other greenlet run, since the caller holds locks that they could re-enter.
    outcome = started.get()
    if isinstance(outcome, Exception):
        raise NoBackgroundLoop(f"no background loop could start: {outcome!r}")
    return outcome


def _run(backend: str, started: "native.SimpleQueue[Tasks | Exception]") -> None:
    async def main() -> None:
        started.put(Tasks(Loop()))
        await anyio.sleep_forever()

    try:
        run_in_this_thread(main, backend)
    except Exception as error:
        started.put(error)
    finally:
        if tasks := _running.pop(backend, None):
            tasks.cancel()


def _leave_parents_loops() -> None:
    global _starting
    for tasks in _running.values():
        tasks.disown()
        abandon(tasks)
    _running.clear()
    _starting = native.RLock()


after_fork(_leave_parents_loops)
