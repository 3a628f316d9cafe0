"""What an operator does to a spool: drain it, and retry or discard what was set aside."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

import anyio
import attrs

from aioopenfeature._cli.backlogs import NOT_CONFIGURED, Holding, Spools, State
from aioopenfeature._cli.drain import Drained, drain, refused_all
from aioopenfeature._cli.progress import showing_progress
from aioopenfeature._delivery.spool.file import NewerFormatError
from aioopenfeature._delivery.spool.refused import Refused


class Recovery:
    """Each step updates `holdings`, and notes what it did. One sink's trouble stops no other."""

    def __init__(self, spools: Spools) -> None:
        self._spools = spools
        self.holdings = spools.look()
        self.drained: list[Drained] = []
        #: How many set-aside events of each sink were queued again, and how many were deleted.
        self.retried = Counter[str]()
        self.discarded = Counter[str]()
        #: What could not be done to the files of set-aside events.
        self.errors: list[str] = []
        #: The sinks whose refusals are final, even if they accept nothing.
        self._trusted: set[str] = set()
        #: The files whose events were to be retried, and were not.
        self._untried: set[Path] = set()

    def _in(self, state: State) -> list[Holding]:
        return [one for one in self.holdings if one.state == state]

    def _files(self, state: State) -> list[tuple[Holding, Refused]]:
        """Give the file of set-aside events of each sink that has events in this state."""
        places = {(one.directory, one.sink): one for one in self._in(state)}
        return [(one, Refused(Path(one.directory), one.sink)) for one in places.values()]

    @contextmanager
    def _trying(self, what: str, sink: str) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, NewerFormatError) as error:
            self.errors.append(f"{sink}: cannot {what} the events that are set aside: {error}")

    def queue_refused(self) -> None:
        """Make a backlog again of what the configured sinks have set aside."""
        waiting = {one.sink for one in self._in("waiting")}
        for holding, refused in self._files("refused"):
            self._untried.add(refused.path)
            if self._spools.is_configured(holding):
                with self._trying("retry", holding.sink):
                    self.retried[holding.sink] += refused.restore()
                    self._untried.remove(refused.path)
        # A second refusal is final. But it must not take along a backlog that was never refused.
        self._trusted = self.retried.keys() - waiting
        self.holdings = self._spools.look()

    def drain(self, timeout: float, *, trusts_refusals: bool) -> None:
        if (api := self._spools.instance_for(self.holdings)) is None:
            return
        files = self._files("waiting")
        trusted = {one.sink for one, _ in files} if trusts_refusals else self._trusted
        doubted: dict[str, tuple[Refused, int]] = {}
        for holding, refused in files:
            if holding.sink not in trusted:
                with self._trying("read", holding.sink):
                    doubted[holding.sink] = refused, refused.last_id()
        with showing_progress() as progress:
            self.drained = anyio.run(drain, api, timeout, trusted, progress)
        for index, one in enumerate(self.drained):
            # A sink that took nothing may be set up wrongly for this command, so its backlog stays.
            if one.failed and not one.delivered and one.sink in doubted:
                refused, earlier = doubted[one.sink]
                with self._trying("keep", one.sink):
                    if kept := refused.restore(earlier):
                        failed = max(one.failed - kept, 0)
                        self.drained[index] = Drained(one.sink, 0, failed, refused_all(one.error))
        stuck = {one.sink: one.error for one in self.drained}
        self.holdings = [one.explained(stuck.get(one.sink)) for one in self._spools.look()]

    def discard_refused(self, *, is_failure: bool) -> None:
        """Delete what is set aside. A drain that loses events fails, whenever they were refused."""
        results = {one.sink: one for one in self.drained}
        for holding, refused in self._files("refused"):
            if refused.path in self._untried:
                continue
            with self._trying("delete", sink := holding.sink):
                self.discarded[sink] += refused.discard(inf)
                place = holding.directory, sink, "refused"
                self.holdings = [
                    h for h in self.holdings if (h.directory, h.sink, h.state) != place
                ]
                old = results.get(sink, Drained(sink, 0, 0, None))
                failed = max(old.failed, self.discarded[sink])
                results[sink] = attrs.evolve(old, failed=failed, error=old.error or holding.detail)
        if is_failure:
            self.drained = list(results.values())

    def left_over(self, *, counts_in_use: bool) -> list[str]:
        """Say which events were lost or stay behind, and what to do about them."""
        causes: dict[tuple[str, str], list[Holding]] = {}
        for one in self._in("refused"):
            causes.setdefault((one.directory, one.sink), []).append(one)
        problems = [
            f"{one.sink}: {one.failed:,} event(s) failed: {one.error}"
            for one in self.drained
            if one.failed > sum(h.events or 0 for h in self._in("refused") if h.sink == one.sink)
        ]
        for one in self.holdings:
            if one.state != "refused" and (counts_in_use or one.state != "in use"):
                what = "a file stays" if one.events is None else f"{one.events:,} event(s) stay"
                problems.append(f"{one.sink}: {what} behind: {one.detail or one.state}")
        return problems + [self._advice(group) for group in causes.values()]

    def _advice(self, causes: list[Holding]) -> str:
        main = max(causes, key=lambda one: one.events or 0)
        count = sum(one.events or 0 for one in causes)
        others = f", and {len(causes) - 1:,} other cause(s)" if causes[1:] else ""
        remedy = "fix the cause" if self._spools.is_configured(main) else NOT_CONFIGURED
        return (
            f"{main.sink}: {count:,} event(s) stay behind: refused ({main.detail}{others}): "
            f"{remedy} and pass --retry-refused, or pass --discard-refused"
        )
