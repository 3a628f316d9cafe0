"""A plugin in use: its lanes, and its life on each loop."""

from collections.abc import Iterator
from math import inf
from time import monotonic

import anyio

from aioopenfeature._core.host import Host
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._support.failures import backoff, confirm_failure, describe, is_failure
from aioopenfeature._support.signal import Signal
from aioopenfeature._support.tasks import Helpers


class Managed:
    """What providers and exporters have in common. Subclasses say how to open and close."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.life: Life | None = None
        #: The lanes that send to this plugin: one for each name that it is bound under.
        self.lanes: list[Lane] = []
        #: Notified when the life or the plugin's status changes.
        self.changed = Signal()

    def family(self) -> Iterator["Managed"]:
        """The plugins that must be open for this one to work, and then itself."""
        yield self

    def begin(self, host: Host) -> None:
        if self.life is None or self.life.is_ending:
            self.life = Life(self, host, previous=self.life)
            host.keep(self.life.run, self.label)

    def end(self, close_by: float) -> None:
        if self.life is not None and not self.life.is_ending:
            self.life.close_by, self.life.is_ending = close_by, True
            self.changed.notify()

    def abandon(self, *, forked: bool = False) -> None:
        """Forget the life without closing the plugin: its loop is gone, or is the parent's."""
        if self.life is not None:
            self.life.is_ending = self.life.is_over = True
        self.life = None
        self.update_lanes()
        if forked:  # Its waiters are the parent's.
            self.changed = Signal()
        self.changed.notify()

    def is_settled(self) -> bool:
        """Say whether there is any more point in waiting for the plugin to open."""
        return self.life is None or self.life.has_tried or self.life.is_ending

    def is_closed(self) -> bool:
        return self.life is None or self.life.is_over or not self.life.is_ending

    def sink_state(self) -> tuple[bool, bool]:
        """Whether it can be sent events now, and whether it never can."""
        return self.life is not None and self.life.is_open, False

    def update_lanes(self) -> None:
        """A lane that replaces another waits for it to drain, which keeps order and the limits."""
        (ready, fatal), names = self.sink_state(), set[str]()
        for lane in list(self.lanes):
            lane.set_sink_state(ready=ready and lane.name not in names, fatal=fatal)
            names.add(lane.name)

    @property
    def is_lingering(self) -> bool:
        """True if it was left open when its last loop ended, and so has yet to be closed."""
        return False

    def set_up_error(self) -> BaseException | None:
        """The error that a start must raise, if the plugin's trouble is not an outage."""
        raise NotImplementedError

    async def open(self) -> None:
        raise NotImplementedError

    def should_reopen(self, error: BaseException) -> bool:
        return True

    async def work(self) -> None:
        """What to do in the background while open."""

    async def close(self, was_open: bool) -> None:
        raise NotImplementedError


class Life:
    """Opening a plugin, with retries; its background work; and closing it."""

    def __init__(self, plugin: Managed, host: Host, previous: "Life | None") -> None:
        self.host = host
        self.has_tried = self.is_open = self.is_ending = self.is_over = False
        self.error: BaseException | None = None
        self.close_by = inf
        self._plugin = plugin
        self._previous = previous
        self._throttle = Throttle()

    async def run(self) -> None:
        plugin = self._plugin
        if previous := self._previous:
            await plugin.changed.wait_until(lambda: previous.is_over, self.host.patience)
            self._previous = None
        if not self.is_ending:
            async with Helpers() as helpers:
                helpers.start(self._serve(), plugin.label)
                await plugin.changed.wait_until(lambda: self.is_ending)
        if self.is_over:
            return
        with anyio.move_on_after(max(self.close_by - monotonic(), 0.02)) as scope:
            try:
                await plugin.close(self.is_open)
            except BaseException as error:
                if not is_failure(error):
                    raise
                logger.warning("%s failed to close: %s", plugin.label, describe(error))
        if scope.cancelled_caught:
            logger.warning("%s did not close in time", plugin.label)
        self.is_open, self.is_over = False, True
        plugin.update_lanes()
        plugin.changed.notify()

    async def _serve(self) -> None:
        await self._open()
        failures = 0
        while self.is_open and not self.host.is_ending:
            try:
                return await self._plugin.work()
            except BaseException as error:
                await self._note(error, "failed in the background, and will be restarted")
                failures += 1
                await anyio.sleep(backoff(failures))

    async def _open(self) -> None:
        plugin, failures = self._plugin, 0
        while not self.is_open:
            try:
                await plugin.open()
            except BaseException as error:
                await self._note(error, "could not start")
                self.error, self.has_tried = error, True
                for lane in plugin.lanes:
                    lane.ledger.last_error = describe(error)
                again = plugin.should_reopen(error)
                plugin.changed.notify()
                if not again:
                    return
                failures += 1
                delay = backoff(failures)
                await plugin.changed.wait_until(lambda: self.is_open or self.host.is_ending, delay)
                await anyio.sleep(min(delay, 0.25) if self.host.is_ending else 0)
            else:
                self.mark_open()

    def mark_open(self) -> None:
        self.error, self.has_tried, self.is_open = None, True, True
        self._plugin.update_lanes()
        self._plugin.changed.notify()

    async def _note(self, error: BaseException, what: str) -> None:
        await confirm_failure(error)
        self._throttle.warn(what, "%s %s: %s", self._plugin.label, what, describe(error))
