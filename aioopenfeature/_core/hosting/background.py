"""A loop in a daemon thread, for code that has none. A process has one, from its first use."""

import threading
from concurrent.futures import Future
from contextvars import Context

import anyio

from aioopenfeature._concurrency.fork import abandon, after_fork
from aioopenfeature._concurrency.loop import Loop, run_in_this_thread

#: By backend: an instance that has run on trio may have plugins that run nowhere else.
_loops: dict[str, Loop] = {}
_starting = [threading.RLock()]


def background_loop(backend: str) -> Loop:
    """Give the background loop, starting it if need be. Raises `RuntimeError` if it cannot."""
    with _starting[0]:
        if backend not in _loops:
            started = Future[Loop]()
            name, arguments = "aioopenfeature-background", (_run, backend, started)
            threading.Thread(target=Context().run, args=arguments, name=name, daemon=True).start()
            _loops[backend] = started.result()
        return _loops[backend]


def is_background(loop: Loop) -> bool:
    return any(one.thread == loop.thread for one in _loops.values())


def _run(backend: str, started: Future[Loop]) -> None:
    async def main() -> None:
        abandon(Loop())  # A forked child must not finalise it.
        started.set_result(Loop())
        await anyio.sleep_forever()

    try:
        run_in_this_thread(main, backend)
    except Exception as error:
        started.set_exception(RuntimeError(f"no loop could start: {error!r}"))
    finally:
        _loops.pop(backend, None)


def _forget_loops() -> None:
    _loops.clear()
    _starting[0] = threading.RLock()


after_fork(_forget_loops)
