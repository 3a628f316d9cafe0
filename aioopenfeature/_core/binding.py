"""A plugin bound under a name, from its first event until its last has been settled."""

from math import inf
from typing import Any

import anyio

from aioopenfeature._core.host import Host
from aioopenfeature._core.managed import Managed
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.waiting import flush, scanned
from aioopenfeature._delivery.workers import Workers
from aioopenfeature._support.tasks import Helpers

#: How long a stop waits for the disk, however little of its timeout is left.
DISK_PATIENCE = 5.0


class Binding:
    """A provider for one domain, or an exporter. `name` is its key in `stats()`."""

    def __init__(
        self, name: str, plugin: Managed, given: Any, lanes: list[tuple[Managed, Lane]]
    ) -> None:
        self.name = name
        self.plugin = plugin
        self.plugins = tuple(plugin.family())
        #: The object that the user passed, which a bridge may have wrapped since.
        self.given = given
        self.lanes = tuple(lane for _, lane in lanes)
        #: Replaced or removed: it takes no new events, and goes once it has drained.
        self.is_retired = False
        #: Begun on the current host and not yet halted.
        self.is_active = False
        self.is_draining = False
        self._is_gone = False
        self._owners = lanes
        self._workers: list[Workers] = []

    @property
    def pending(self) -> int:
        return sum(lane.pending for lane in self.lanes)

    @property
    def needs_a_loop(self) -> bool:
        """Whether there is anything to deliver or to close."""
        return bool(self.pending) or any(plugin.is_lingering for plugin in self.plugins)

    @property
    def has_late_events(self) -> bool:
        """Whether events are in memory only, which after a drain means that they came too late."""
        return any(lane.queue for lane in self.lanes if not lane.spool)

    def set_accepting(self, accepting: bool) -> None:
        for lane in self.lanes:
            lane.set_accepting(accepting)

    def begin(self, host: Host) -> None:
        self.is_active, self.is_draining = True, False
        self.set_accepting(not host.is_stopping)
        for plugin in self.plugins:
            plugin.begin(host)
        for owner, lane in self._owners:
            self._workers.append(workers := Workers(lane))
            host.keep(workers.run, lane.name)
            owner.update_lanes()
            if lane.spool:
                lane.spool.open()

    async def settle(self) -> None:
        """Wait for the plugin's first try at opening, and for each spool's backlog."""
        await self.plugin.changed.wait_until(self.plugin.is_settled)
        for lane in self.lanes:
            await scanned(lane)

    def set_up_error(self) -> BaseException | None:
        errors = [lane.spool.error for lane in self.lanes if lane.spool]
        return next(filter(None, [self.plugin.set_up_error(), *errors]), None)

    async def drain(self, host: Host) -> None:
        """Deliver what is pending: by the host's deadline, or with none while it gets anywhere."""
        async with Helpers() as helpers:

            async def keep_to_deadline() -> None:
                await host.changed.wait_until(lambda: host.is_ending)
                for plugin in self.plugins:  # One that is waiting to open again tries now.
                    plugin.changed.notify()
                await host.wait_until(lambda: False, lambda: host.drain_by)
                helpers.cancel()

            helpers.start(keep_to_deadline(), f"deadline for {self.name}")
            while self._can_deliver():
                left = self.pending
                await flush(self.lanes, inf, inf if host.is_ending else host.patience)
                if not host.is_ending and self.pending >= left:
                    break

    def _can_deliver(self) -> bool:
        return any(
            (lane.pending or (lane.spool and not lane.spool.is_scanned))
            and not (lane.spool and (lane.sink_fatal or lane.spool.is_closed))
            for lane in self.lanes
        )

    def halt(self, *, for_good: bool) -> None:
        """Stop sending, and have each spool write out and let go of its files."""
        self.is_active = False
        while self._workers:
            self._workers.pop().halt(resend=for_good)
        for lane in self.lanes:
            if lane.spool:
                lane.spool.close()

    async def wait_for_disk(self) -> None:
        for lane in self.lanes:
            if spool := lane.spool:
                await spool.changed.wait_until(lambda: spool.is_closed, DISK_PATIENCE)

    def drop_rest(self, why: str) -> None:
        for lane in self.lanes:
            lane.set_accepting(False)
            lane.drop_all(why)
            lane.ledger.report(everything=True)

    def release_lanes(self) -> None:
        for owner, lane in self._owners:
            owner.lanes.remove(lane)
            owner.update_lanes()
        self._is_gone = True
        self.plugin.changed.notify()

    async def wait_until_gone(self, timeout: float) -> None:
        """Wait for a retired binding to drain, and for its plugin to close if it is going to."""
        with anyio.move_on_after(timeout):
            await self.plugin.changed.wait_until(lambda: self._is_gone or self.plugin.life is None)
            for plugin in self.plugins:
                await plugin.changed.wait_until(plugin.is_closed)

    def abandon(self, *, forked: bool) -> None:
        """Leave a loop that is gone. A forked child also leaves the events to its parent."""
        self.is_active = self.is_draining = False
        while self._workers:
            workers = self._workers.pop()
            workers.disown() if forked else workers.halt(resend=False)
        if forked:
            for lane in self.lanes:
                lane.reset()
