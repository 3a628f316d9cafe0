"""The state behind an instance and its clients, and its passage from loop to loop."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.loop import Loop, defer_ctrl_c_in, running
from aioopenfeature._concurrency.signal import Signal, never
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.tasks import Helpers
from aioopenfeature._contracts.faults import PluginFault
from aioopenfeature._core.hooks import Stages
from aioopenfeature._core.hosting.background import background_loop, is_background
from aioopenfeature._core.hosting.host import Deadline, Ending, Host
from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._core.lifetime.handlers import Handlers, Subscription
from aioopenfeature._core.lifetime.leftovers import Leftovers, report_orphans
from aioopenfeature._core.registry import Registry
from aioopenfeature._core.runners.plugin import drop_rest
from aioopenfeature._core.runners.provider import ProviderRunner, Resolve
from aioopenfeature._core.transaction import ContextVarPropagator, Propagator
from aioopenfeature._delivery.intake.dispatcher import Dispatcher
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.events import ids
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import logger, value_warnings
from aioopenfeature._model.status import ProviderEvent, ProviderEventDetails
from aioopenfeature._model.structure import NO_CONTEXT

T = TypeVar("T")


class InstanceState(Enum):
    #: No loop owns it. The next call starts it.
    IDLE = auto()
    RUNNING = auto()
    #: Its loop is ending. The queues are kept for the next.
    LEAVING = auto()
    STOPPING = auto()
    STOPPED = auto()


IDLE, RUNNING, LEAVING, STOPPING, STOPPED = InstanceState
_MOVES = {
    IDLE: (RUNNING, STOPPING),
    RUNNING: (LEAVING, STOPPING, IDLE),
    LEAVING: (IDLE, STOPPING),
    STOPPING: (STOPPED,),
    STOPPED: (IDLE,),
}


class Runtime:
    """One loop at a time owns an instance. `lock` guards its state and its registry."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.state = IDLE
        self.changed = Signal()
        self.host: Host | None = None
        #: A call is on the owning loop if it comes from this thread while `is_running()`.
        self.thread = 0
        self.is_running: Callable[[], bool] = never
        #: The kind of loop that it last ran on.
        self.backend = "asyncio"
        #: For the test helpers: flags that are answered in place of every provider.
        self.overrides: dict[str, Resolve] = {}
        #: The test helpers and commands that are at work, oldest first. `Operations` writes it.
        self.interceptors: tuple[Interceptor, ...] = ()
        #: For `publish_metrics`: sees the details of every evaluation.
        self.on_evaluation: Callable[[FlagEvaluationDetails[Any]], None] | None = None
        self.dispatcher = Dispatcher()
        self.handlers = Handlers(self._providers_for)
        self.registry = Registry(self._on_provider_event, lambda: self.context)
        self._takeovers = 0
        self.reset()

    def reset(self) -> None:
        """Forget all configuration. There must be no host."""
        value_warnings.reset()
        self.context = NO_CONTEXT
        self.hooks: tuple[Stages, ...] = ()
        self.propagator: Propagator = ContextVarPropagator()
        self.evaluation_timeout: float | None = None
        self.startup_timeout = 5.0
        self.shutdown_timeout = 10.0
        self.dispatcher.reset()
        self.handlers.subscriptions = []
        self.handlers.reset_state()
        self.registry.reset()
        self.leftovers = Leftovers(self.registry)

    def _move(self, state: InstanceState, host: Host | None) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self.host = self.handlers.host = host
        if host is not None and state is RUNNING:
            self.thread, self.is_running = host.loop.thread, host.loop.is_running
        else:
            self.thread, self.is_running = 0, never
        self.reconcile()
        self.changed.notify()

    @property
    def is_stopped(self) -> bool:
        return self.state is STOPPED or self.state is STOPPING

    # Configuration.

    def _on_provider_event(
        self, provider: ProviderRunner, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        if event is ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
            self.dispatcher.note_changed_flags(details.flags_changed)
        self.handlers.on_event(provider, event, details)

    def _providers_for(self, subscription: Subscription) -> list[ProviderRunner]:
        if subscription.client is not None:
            return [self.registry.route(subscription.domain).provider]
        return list(dict.fromkeys(route.provider for route in [*self.registry.routes.values()]))

    def bind(self, given: object, domain: str | None) -> None:
        with self.lock, self.handlers.lock:
            before = [(one, self._providers_for(one)) for one in self.handlers.subscriptions]
            replaced = self.registry.route(domain).provider
            self.registry.bind(given, domain)
            provider = self.registry.route(domain).provider
            if provider is not replaced:
                self.dispatcher.note_changed_flags(None)
            for subscription, providers in before:
                if provider not in providers and provider in self._providers_for(subscription):
                    self.handlers.catch_up(subscription, [provider])
        if self.state is IDLE:
            provider.register()
        self.reconcile()
        self.handlers.run_due()

    def reconcile(self) -> None:
        """Bring the lanes and the plugins' tasks into line with the registry and the state."""
        with self.lock:
            self.registry.prune()
            for lane in self.registry.lanes():
                lane.set_stopped(self.is_stopped)
            for runner in self.registry.runners:
                is_muted = self.registry.is_muted and not (runner.is_bound or runner.needs_a_loop)
                if self.host and not is_muted:
                    runner.start(self.host)

    # Starting.

    def ensure_running(self) -> None:
        """Start on the caller's loop, unless another loop owns the instance or it is stopped."""
        if self.is_stopped or self.is_running():
            return
        if running() is not None:
            self._offer(Loop())
        elif self.host is None:
            self.leftovers.note_call_without_loop()

    def ensure_background(self) -> None:
        """Start on the background loop, unless another loop owns the instance or it is stopped."""
        if self.is_stopped or self.is_running():
            return
        with self.lock, suppress(RuntimeError):  # No thread can start.
            if self.leftovers.has_exited and self.state is IDLE:
                # Nothing would wait for it now. Stopped, it counts each event and warns of it.
                self._move(STOPPING, None)
                self._leave()
            else:
                self._offer(background_loop(self.backend))

    def _offer(self, loop: Loop) -> None:
        with self.lock:
            self.leave_dead_loop()
            if self._takeovers and is_background(loop):
                return
            if self.state is IDLE:
                with suppress(RuntimeError):  # trio's run is too near its end to take a task.
                    self._begin(loop)
            elif self.state is LEAVING and self.host and self.host.loop.thread != loop.thread:
                self.host.hand_over_to(loop)

    def _begin(self, loop: Loop) -> None:
        ids.renew()  # A process restored from a snapshot must not repeat its siblings' ids.
        defer_ctrl_c_in(Lane.offer)  # Halfway through it, the counts do not add up.
        host, self.backend = Host(self, loop), loop.backend
        for route in self.registry.routes.values():
            route.provider.await_start(self.startup_timeout)
        self._move(RUNNING, host)
        loop.call_soon(self.handlers.run_due)
        if not (lanes := self.registry.lanes()):
            logger.info(
                "The provider does not track and there is no exporter: track() does nothing"
            )
        if any(lane.spool_directory for lane in lanes):
            host.spawn(partial(report_orphans, lanes), "spool")

    async def allow_start(self) -> None:
        """Wait out an ending that is under way, and allow the instance to start again."""
        self.leave_dead_loop()
        if (host := self.host) and host.deadline:
            await self._wait_until_over(host)
        with self.lock:
            if self.state is STOPPING:  # Its loop is blocked.
                self.leave_host()
            if self.state is STOPPED:
                self._move(IDLE, None)

    async def take_over(self) -> None:
        """Start on the caller's loop. If the background loop owns the instance, it gives way."""
        step = not is_background(Loop())
        with self.lock:
            self._takeovers += step
        try:
            if step and (host := self.host) and is_background(host.loop):
                host.hand_over_to(Loop())
                self.end_host(host, self.shutdown_timeout, Ending.LOOP_END)
            await self.allow_start()
        finally:
            with self.lock:
                self._takeovers -= step
                self.ensure_running()

    # Waiting from another loop.

    async def wait_until(
        self,
        check: Callable[[], object],
        *signals: Signal,
        timeout: float = inf,
        needs_owner: bool = False,
    ) -> bool:
        """Wait for `check`, a change of state, or the next look at an owner that may pause."""
        with self.lock:  # An owner that left between these two steps would be waited for in vain.
            if needs_owner:
                self.ensure_running()
            host, state = self.host, self.state
        if (
            host
            and host.loop.can_pause
            and not (host.loop.is_current() or is_background(host.loop))
        ):
            timeout = min(timeout, durations.PAUSED_LOOP_POLL)
        await Signal.wait_for_any(
            (self.changed, *signals),
            lambda: check() or (self.host, self.state) != (host, state),
            timeout,
        )
        return bool(check())

    async def with_an_owner(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await what only a running instance brings about. If its owner leaves, start it here."""
        if self.thread == threading.get_ident() and self.is_running():
            return await function()

        async def stand_by() -> None:
            while True:
                await self.wait_until(never, needs_owner=True)

        async with Helpers() as helpers:
            helpers.start(stand_by(), "stand-by")
            result = await function()
        return result

    async def _wait_until_over(self, host: Host) -> None:
        """The host keeps to its deadline, unless it is on another loop and that one is blocked."""
        while self.host is host and (deadline := host.deadline):
            spare = inf if host.loop.is_current() else durations.DISK_TIMEOUT + durations.HASTY_STOP
            if (left := deadline.end_by + spare - monotonic()) <= 0:
                return
            await self.wait_until(lambda: self.host is not host, timeout=left)
            self.leave_dead_loop()
        await host.changed.wait_until(host.over.is_set, durations.HASTY_STOP)

    # Stopping.

    async def stop(self, timeout: float) -> None:
        with self.lock:
            self.leave_dead_loop()
            if self.state is IDLE and any(one.needs_a_loop for one in self.registry.runners):
                self._begin(Loop())
            if (host := self.host) is None:
                if self.state is IDLE:
                    self._move(STOPPING, None)
                return self._leave()
            self.end_host(host, timeout, Ending.STOP)
        await self._wait_until_over(host)

    def end_host(self, host: Host, timeout: float, ending: Ending) -> None:
        """Refuse new events if this is a stop, and ask each plugin's tasks to drain and close."""
        with self.lock:
            if self.host is host:
                host.end(timeout, ending)
                self._move(STOPPING if host.ending is Ending.STOP else LEAVING, host)

    async def wind_down(self, host: Host) -> None:
        """See the plugins' tasks out, and leave the loop."""
        while self.host is host and (deadline := host.deadline):
            await self._wait_for_plugins(host, deadline)
            if deadline.ending is Ending.STOP:
                for lane in self.registry.lanes():
                    await drop_rest(lane, "the stop's time ran out")
            with self.lock:
                # A stop, or work for a plugin, may have come while we waited.
                has_work = host.task_names and monotonic() < deadline.end_by
                if self.host is not host or host.ending is not deadline.ending or has_work:
                    continue
                self._leave()
            self._say_what_is_left(host, deadline)

    async def _wait_for_plugins(self, host: Host, deadline: Deadline) -> None:
        await self.handlers.finish(min(durations.HANDLER_TIMEOUT, deadline.drain_by - monotonic()))
        await host.wait_for_tasks(lambda: (host.deadline or deadline).end_by)
        # The time is up for any that are left, but a spool may still write what it has.
        with self.lock:
            for runner in self.registry.runners if self.host is host else ():
                for lane in host.lanes.intersection(runner.lanes):
                    runner.halt(lane, host)
        for lane in self.registry.lanes():
            await host.wait_for_disk(lane)
        await self.handlers.finish(0)
        last_moment = monotonic() + durations.LAST_MOMENT
        await host.wait_for_tasks(lambda: last_moment)

    def _say_what_is_left(self, host: Host, deadline: Deadline) -> None:
        for name in host.task_names:
            logger.warning(
                "%s has not ended although it was cancelled, and may keep the loop from ending",
                name,
                extra=PluginFault.IGNORED_CANCELLATION.of(name),
            )
        is_handed_over = host.next_owner and host.next_owner.call_soon(self._resume)
        if deadline.ending is Ending.LOOP_END and not is_handed_over:
            self.leftovers.report_at_loop_end(monotonic() - deadline.began)

    def _resume(self) -> None:
        if any(lane.pending for lane in self.registry.lanes()):
            self.ensure_running()

    def leave_dead_loop(self) -> None:
        """Let go of a loop that stopped without cancelling its tasks."""
        with self.lock:
            if self.host and not self.host.loop.is_running():
                self.leave_host()

    def leave_host(self) -> None:
        if self.host:
            self.host.finish()
            self._leave()

    def leave_parent(self) -> None:
        """In a forked child, start afresh: what was inherited is the parent's to deliver."""
        self.lock, self.changed, self._takeovers = threading.RLock(), Signal(), 0
        self.handlers.reset_state()
        self.registry.forget_counts()
        self.leftovers = Leftovers(self.registry)
        if self.host:
            self.host.disown()
        self._leave(forked=True)
        for route in self.registry.routes.values() if self.state is IDLE else ():
            route.provider.register()

    def _leave(self, *, forked: bool = False) -> None:
        for runner in self.registry.runners:
            runner.leave(forked=forked)
        self._move(STOPPED if self.is_stopped else IDLE, None)

    def __del__(self) -> None:
        self.leftovers.report("An OpenFeature instance was discarded")
