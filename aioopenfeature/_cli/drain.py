"""Sending a spool's backlog."""

import re
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from time import monotonic

import attrs

from aioopenfeature._cli.instances import hurry, running
from aioopenfeature._cli.output import one_line
from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations, SinkView

_BAR = 30
#: A sink that has refused this many rounds of events, old and new, is not going to take any.
_ROUNDS = 5
#: How our HTTP sinks describe a redirect, a refused login or a wrong address. The lane retries
#: those like any outage, but here there is an operator to mend them, who should not have to wait.
_REFUSED_REQUEST = re.compile(r"answered HTTP (3\d\d|40[1-7]|410)\b")


@attrs.frozen
class Drained:
    sink: str
    delivered: int
    failed: int
    #: Why events failed or stay behind, if any did.
    error: str | None


class _Refusals:
    """Tells when a sink refuses everything, so that waiting longer is of no use."""

    def __init__(self, sink: SinkView, *, is_trusted: bool) -> None:
        self._sink, self._is_trusted = sink, is_trusted
        self._rounds: set[tuple[float | None, int]] = set()
        self._delivered = 0

    def is_total(self) -> bool:
        """Take another look, and say whether the refusals have gone on for long enough."""
        sink = self._sink
        counts = sink.stats() or DeliveryStats()
        probed_at = sink.down_at if sink.rejects_events or _refuses_requests(sink) else None
        if counts.delivered > self._delivered:
            self._rounds, self._delivered = set(), counts.delivered
        # A permanent error fails its batch at once, so the lane has no rounds of probes for it.
        if probed_at is not None or (counts.failed and not (counts.delivered or self._is_trusted)):
            self._rounds.add((probed_at, counts.failed))
        return len(self._rounds) >= _ROUNDS


async def drain(
    api: OpenFeature, timeout: float, trusted: Collection[str], progress: Callable[[str], object]
) -> list[Drained]:
    """Send until every lane is empty or stuck, or nothing has moved for `timeout` seconds.

    The refusals of the `trusted` sinks are final, even if they accept nothing.
    """
    sinks = [sink for sink in Operations(api).sinks() if sink.directory]
    refusals = {sink.name: _Refusals(sink, is_trusted=sink.name in trusted) for sink in sinks}
    for sink in sinks:
        # One event that blocks its batch has to be found well before the drain gives up.
        sink.limit_retries(timeout / 4, trusts_refusals=sink.name in trusted)
    with _signals() as interrupted:
        async with running(api):
            settled, moved_at = 0, monotonic()
            while not interrupted:
                busy = [s for s in sinks if not (s.is_done() or refusals[s.name].is_total())]
                if not busy:
                    break
                stats = api.stats().values()
                total = sum(one.submitted for one in stats)
                settled_before, settled = settled, total - sum(one.pending for one in stats)
                if settled != settled_before:
                    moved_at = monotonic()
                elif monotonic() - moved_at > timeout:
                    break
                progress(_bar(settled, total) + _outage(busy))
                await hurry(api)
            troubles = [sink.trouble() for sink in sinks]
    why_left = "interrupted" if interrupted else f"nothing was delivered for {timeout:g} s"
    results = []
    for sink, trouble in zip(sinks, troubles, strict=True):
        if counts := sink.stats():
            failed = counts.failed + counts.dropped
            error = (trouble or counts.last_error or why_left) if counts.pending or failed else None
            if error and counts.pending and sink.rejects_events:
                error = refused_all(error)
            elif error and counts.pending and _refuses_requests(sink):
                error = f"the sink refuses every request ({error}): fix the cause, and drain again"
            results.append(Drained(sink.name, counts.delivered, failed, error))
    return results


def _refuses_requests(sink: SinkView) -> bool:
    cause = (sink.stats() or DeliveryStats()).last_error or ""
    return sink.down_at is not None and _REFUSED_REQUEST.search(cause) is not None


def refused_all(cause: str | None) -> str:
    return (
        f"refused, like every event that was tried ({cause}): "
        "fix the cause, or pass --discard-refused with --drain"
    )


def _outage(sinks: list[SinkView]) -> str:
    """Say why the drain is waiting, briefly enough for the bar's line."""
    for sink in sinks:
        if sink.down_at is not None and (counts := sink.stats()) and counts.last_error:
            return one_line(f"; {sink.name} is down: {counts.last_error.partition(': ')[2]}")[:90]
    return ""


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
