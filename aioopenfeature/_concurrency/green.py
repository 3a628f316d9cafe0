"""The one file that knows about gevent and eventlet, which replace threads by greenlets.

gevent is imported here only after the application has patched the standard library with it.
"""

# `pprint` is imported ahead of gevent, which needs it to make its first hub (a thread's scheduler
# of greenlets). If two threads imported it then, they would deadlock, because after a patch a
# thread needs a hub to wait for another's import.
import pprint  # noqa: F401
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Spawn = Callable[[Callable[[], object]], None]

#: gevent raises if a greenlet waits with no timeout while its thread has nothing else to do.
_LONGEST_WAIT = 86_400.0

EVENTLET_IS_UNSUPPORTED = (
    "aioopenfeature cannot deliver events where eventlet has patched threads, because eventlet's "
    "locks do not work between real threads. Use gevent, or ordinary threads."
)

#: Under gevent, the loop of the hub that runs the application's greenlets.
_applications_loop: Any = None


def is_gevent_in_use() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return hasattr(monkey, "is_anything_patched") and monkey.is_anything_patched()  # type: ignore[union-attr]


def is_eventlet_in_use() -> bool:
    patcher = sys.modules.get("eventlet.patcher")
    return hasattr(patcher, "is_monkey_patched") and patcher.is_monkey_patched("thread")  # type: ignore[union-attr]


def original(module: str, name: str) -> Any:
    """Give a member of an imported standard module, as it was before gevent replaced it."""
    if is_gevent_in_use():
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(sys.modules[module], name)


def prepare_for_threads() -> None:
    """Call this in the application's thread, before the background loop starts.

    gevent can start another program only from that thread. trio starts one as it is imported, and
    httpx imports trio if that is installed, so the import is done here.
    """
    global _applications_loop
    if is_gevent_in_use():
        import gevent

        _applications_loop = gevent.get_hub().loop
        with suppress(Exception):  # Usually it is missing, or refuses gevent's `select`.
            import trio  # noqa: F401


def start_program(start: Callable[[], T]) -> T:
    """From one of our threads, call a function that starts another program."""
    if _applications_loop is None:
        return start()
    import gevent

    outcome = Future[T]()

    def run() -> None:
        try:
            outcome.set_result(start())
        except Exception as error:
            outcome.set_exception(error)

    _applications_loop.run_callback_threadsafe(gevent.spawn, run)
    return outcome.result()


def is_starting_a_program() -> bool:
    """Say whether the caller is inside gevent's `subprocess`, which forks with Python's hooks."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == "gevent.subprocess" for frame, _ in frames)


def can_switch() -> bool:
    """Say whether the caller is a greenlet that can let the others run while it waits."""
    if not is_gevent_in_use():
        return False
    import gevent

    # A signal handler may run in the hub, the greenlet that schedules the rest. That cannot wait.
    return gevent.getcurrent() is not gevent.get_hub()


class GreenletWait:
    """One wait of the greenlet that makes this, which any thread can end."""

    def __init__(self) -> None:
        import gevent.event

        self._loop = gevent.get_hub().loop
        self._event = gevent.event.Event()

    def wait(self, timeout: float) -> None:
        self._event.wait(min(timeout, _LONGEST_WAIT))

    def end(self) -> None:
        with suppress(ValueError):  # The waiter's thread has ended, and its loop with it.
            self._loop.run_callback_threadsafe(self._event.set)


def spawner() -> Spawn:
    """Give a function with which any thread can start a greenlet in this one."""
    import gevent

    return partial(gevent.get_hub().loop.run_callback_threadsafe, gevent.spawn)


def make_hub() -> None:
    """Give this thread its hub. Two threads with none can deadlock on one of gevent's locks."""
    import gevent

    gevent.get_hub()


def release_thread() -> None:
    """As a real thread ends: let its greenlets end, and free the descriptors of its hub."""
    import gevent

    hub = gevent.get_hub()
    hub.join()
    hub.destroy(destroy_loop=True)


def reintroduce_thread() -> None:
    """As a `threading.Thread` from before the patch ends: list it under the id that it has now.

    Python takes an ending thread off its list by its id, and prints a traceback if it is not there.
    """
    threading.current_thread()
