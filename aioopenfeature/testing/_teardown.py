"""Stopping an instance from a sync fixture, on the loop that its plugins were opened on."""

import threading

import anyio

from aioopenfeature._concurrency.loop import running
from aioopenfeature._concurrency.native import thread_id
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations

#: A test that left a sink stalled on purpose should not pay the whole `shutdown_timeout`.
_TIMEOUT = 2.0


def stop_from_outside(api: OpenFeature, anyio_backend: object) -> None:
    """Stop `api`. Its loop has ended with the test, is paused until the next, or has a thread."""

    async def stop() -> None:
        await api.stop(_TIMEOUT)

    loop = Operations(api).owning_loop()
    if loop is not None and loop.thread == thread_id():
        if loop.resume(stop):
            return
        if not loop.can_pause and anyio_backend is not None:
            from anyio.pytest_plugin import extract_backend_and_options, get_runner

            with get_runner(*extract_backend_and_options(anyio_backend)) as runner:
                runner.run_fixture(stop, {})
            return
    has_events = any(one.pending for one in api.stats().values())
    if (loop is not None or has_events) and running() is None:
        # In a thread, because anyio's plugin may have marked this one as running its backend.
        thread = threading.Thread(target=anyio.run, args=[stop], name="aioopenfeature-teardown")
        thread.start()
        thread.join()
