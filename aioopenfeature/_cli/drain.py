"""Sending a spool's backlog."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

import attrs

from aioopenfeature._cli.instances import hurry, running
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations

_BAR = 30


@attrs.frozen
class Drained:
    sink: str
    delivered: int
    failed: int
    #: Why events failed or stay behind, if any did.
    error: str | None


async def drain(
    api: OpenFeature, timeout: float, trusts_refusals: bool, progress: Callable[[str], object]
) -> list[Drained]:
    """Send until every lane is empty or stuck, or nothing has moved for `timeout` seconds."""
    sinks = [sink for sink in Operations(api).sinks() if sink.directory]
    for sink in sinks:
        # One event that blocks its batch has to be found well before the drain gives up.
        sink.limit_retries(timeout / 4, trusts_refusals=trusts_refusals)
    with _signals() as interrupted:
        async with running(api):
            settled, moved_at = 0, monotonic()
            while not (interrupted or all(sink.is_done() for sink in sinks)):
                stats = api.stats().values()
                total = sum(one.submitted for one in stats)
                if settled != (settled := total - sum(one.pending for one in stats)):
                    moved_at = monotonic()
                elif monotonic() - moved_at > timeout:
                    break
                progress(_bar(settled, total))
                await hurry(api)
            troubles = [sink.trouble() for sink in sinks]
    why_left = "interrupted" if interrupted else f"nothing was delivered for {timeout:g} s"
    results = []
    for sink, trouble in zip(sinks, troubles, strict=True):
        if counts := sink.stats():
            failed = counts.failed + counts.dropped
            error = (trouble or counts.last_error or why_left) if counts.pending or failed else None
            results.append(Drained(sink.name, counts.delivered, failed, error))
    return results


def _bar(done: int, total: int) -> str:
    filled = _BAR * done // max(total, 1)
    return f"[{'#' * filled}{'-' * (_BAR - filled)}] {done:,} of {total:,} events"


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Note SIGINT and SIGTERM: only an orderly stop records exactly what has been sent."""
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
