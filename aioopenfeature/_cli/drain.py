"""Sending a spool's backlog."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

import attrs

from aioopenfeature._cli.instances import hurry, running, trouble
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._support.failures import describe
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)

_BAR = 30


@attrs.frozen
class Drained:
    sink: str
    delivered: int
    failed: int
    #: Why events failed or stay behind, if any did.
    error: str | None


class _Kept(PartialError):
    """Has the lane hold refused events, without sending them again, until it is stopped."""

    retry_after = 1e9


class _Drain:
    """One lane's part in the drain."""

    def __init__(self, binding: Binding, lane: Lane, discard_refused: bool) -> None:
        self.lane = lane
        self._binding = binding
        self._refusal: str | None = None
        self._send = lane.sink.send
        if not discard_refused:
            lane.sink = attrs.evolve(lane.sink, send=self._send_or_keep)

    async def _send_or_keep(self, entries: list[Entry]) -> None:
        """A lane deletes what its sink refuses, so one wrong key here could cost the backlog."""
        if self._refusal:
            raise _Kept(self._refusal, retry=[event.id for _, event in entries])
        try:
            await self._send(entries)
        except Exception as error:
            if not (ids := self._lost_by(error, entries)):
                raise
            self._refusal = describe(error, (event for _, event in entries))
            raise _Kept(self._refusal, retry=ids) from None

    def _lost_by(self, error: BaseException, entries: list[Entry]) -> frozenset[str]:
        """Return the events to keep, if the lane would fail any of them for this error."""
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, PartialError):
            return error.rejected and error.rejected | error.retry
        if isinstance(error, BatchTooLargeError):
            is_final = len(entries) == 1
        else:
            is_final = isinstance(error, PermanentError | BatchRejectedError) or not (
                self.lane.sink.repeatable or isinstance(error, RetryableError)
            )
        return frozenset(event.id for _, event in entries if is_final)

    def is_done(self) -> bool:
        is_empty = self.lane.spool and self.lane.spool.is_scanned and not self.lane.pending
        return bool(is_empty or self._refusal or self._binding.set_up_error())

    def error(self) -> str | None:
        if self._refusal:
            return f"refused ({self._refusal}): fix the cause, or pass --discard-refused"
        if self.lane.spool and self.lane.spool.error:
            return str(self.lane.spool.error)
        return trouble(self._binding.plugin) or self.lane.stats().last_error


async def drain(
    api: OpenFeature, patience: float, discard_refused: bool, progress: Callable[[str], object]
) -> list[Drained]:
    """Send until every lane is empty or stuck, or nothing has moved for `patience` seconds."""
    drains = [
        _Drain(binding, lane, discard_refused)
        for binding in api._runtime.registry.bindings
        for lane in binding.lanes
    ]
    with _signals() as interrupted:
        async with running(api):
            settled, moved_at = 0, monotonic()
            while not (interrupted or all(one.is_done() for one in drains)):
                stats = [one.lane.stats() for one in drains]
                total = sum(one.submitted for one in stats)
                if settled != (settled := total - sum(one.pending for one in stats)):
                    moved_at = monotonic()
                elif monotonic() - moved_at > patience:
                    break
                progress(_bar(settled, total))
                await hurry(api)
            errors = [one.error() for one in drains]
    why_left = "interrupted" if interrupted else f"nothing was delivered for {patience:g} s"
    results = []
    for one, error in zip(drains, errors, strict=True):
        counts = one.lane.stats()
        failed = counts.failed + counts.dropped
        error = (error or why_left) if counts.pending or failed else None
        results.append(Drained(one.lane.name, counts.delivered, failed, error))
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
