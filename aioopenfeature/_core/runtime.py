"""The state behind an instance and its clients, and its passage from loop to loop."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from aioopenfeature._core import process
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.handlers import Handlers, Subscription
from aioopenfeature._core.hooks import Stages
from aioopenfeature._core.host import Host
from aioopenfeature._core.managed_provider import ManagedProvider, Resolve
from aioopenfeature._core.registry import Registry
from aioopenfeature._core.transaction import ContextVarPropagator, Propagator
from aioopenfeature._delivery.dispatcher import Dispatcher
from aioopenfeature._model.events import ids
from aioopenfeature._model.log import logger, value_warnings
from aioopenfeature._model.structure import NO_CONTEXT
from aioopenfeature._support.loop import Loop, running

#: How long async event handlers may hold up a stop.
_HANDLER_PATIENCE = 0.25


class Runtime:
    """An instance is idle, running on a host, or stopped. An awaited call starts an idle one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.host: Host | None = None
        #: A call is at home if it comes from this thread while `is_running()`.
        self.thread = 0
        self.is_running: Callable[[], bool] = lambda: False
        self.is_stopped = False
        #: Another loop that called while the owner was ending, and so should be the next owner.
        self._heir: Loop | None = None
        #: For the test helpers: flags that are answered in place of every provider.
        self.overrides: dict[str, Resolve] = {}
        self.dispatcher = Dispatcher()
        self.handlers = Handlers(self._providers_for)
        self.registry = Registry(self.dispatcher, self.handlers.on_event)
        self.reset()
        process.watch(self)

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
        #: The number of undelivered events that a warning has already given.
        self.reported_left = 0

    def _providers_for(self, subscription: Subscription) -> list[ManagedProvider]:
        if subscription.client is not None:
            return [self.registry.route(subscription.domain).provider]
        return list(dict.fromkeys(route.provider for route in [*self.registry.routes.values()]))

    # Configuration.

    def bind(self, given: object, domain: str | None) -> Binding:
        with self.lock, self.handlers.lock:
            before = [(one, self._providers_for(one)) for one in self.handlers.subscriptions]
            binding = self.registry.bind(given, domain)
            provider = self.registry.route(domain).provider
            for one in provider.family():
                one.context = lambda: self.context
            for subscription, providers in before:
                if provider not in providers and provider in self._providers_for(subscription):
                    self.handlers.catch_up(subscription, [provider])
        if self.host is None and not self.is_stopped:
            provider.register()
        self.reconcile()
        self.handlers.run_due()
        return binding

    def reconcile(self) -> None:
        """Start the bindings that are new, and see the retired ones out."""
        with self.lock:
            host = self.host if self.host and not self.host.is_ending else None
            for binding in self.registry.bindings:
                idle = not (binding.is_active or binding.is_draining)
                if binding.is_retired and idle and not binding.needs_a_loop:
                    binding.halt(for_good=True)
                    self._forget(binding)
                    continue
                if host and idle:
                    binding.begin(host)
                elif idle:
                    binding.set_accepting(not self.is_stopped)
                if host and binding.is_retired:
                    self._see_out(binding, host)

    # Starting.

    def ensure_running(self) -> None:
        """Start on the caller's loop, unless another loop owns the instance or it is stopped."""
        host = self.host
        if self.is_stopped or running() is None:
            return
        if host and host.loop.is_running():
            if host.is_ending and not host.loop.is_current():
                self._heir = Loop()
            return
        with self.lock:
            self.leave_dead_loop()
            if self.host is None and not self.is_stopped:
                with suppress(RuntimeError):  # trio's run is too near its end to take a task.
                    self._begin()

    async def revive(self) -> None:
        """Wait out a stop that is under way, and allow the instance to start again."""
        self.leave_dead_loop()
        if (host := self.host) and host.is_ending:
            await host.changed.wait_until(lambda: host.is_over, host.end_by - monotonic() + 10)
        self.is_stopped = False

    def _begin(self) -> None:
        ids.renew()  # A process restored from a snapshot must not repeat its siblings' ids.
        self.host = self.handlers.host = host = Host(self._wind_down, self.shutdown_timeout)
        self.thread, self.is_running = host.loop.thread, host.loop.is_running
        self.reported_left = 0
        for route in self.registry.routes.values():
            route.provider.awaited_until = monotonic() + self.startup_timeout
        self.reconcile()
        host.loop.call_soon(self.handlers.run_due)
        lanes = self.registry.lanes()
        if not lanes:
            logger.info(
                "The provider does not track and there is no exporter: track() does nothing"
            )
        if any(lane.spool for lane in lanes):
            from aioopenfeature._delivery.orphans import report_orphans

            host.keep(partial(report_orphans, lanes), "spool")

    # Stopping.

    async def stop(self, timeout: float) -> None:
        with self.lock:
            self.leave_dead_loop()
            has_work = any(binding.needs_a_loop for binding in self.registry.bindings)
            if self.host is None and not self.is_stopped and has_work:
                self._begin()
            self.is_stopped, self.thread = True, 0
            for lane in self.registry.lanes():
                lane.set_accepting(False)
            host = self.host
            if host is None:
                for plugin in self.registry.plugins():
                    plugin.abandon()
                return
            host.end(timeout, stopping=True)
        # The host keeps to its deadline, unless it is on another loop and that one is blocked.
        patience = timeout + 1 if not host.loop.is_current() else float("inf")
        await host.changed.wait_until(lambda: host.is_over, patience)

    def _see_out(self, binding: Binding, host: Host) -> None:
        if binding.is_active and not binding.is_draining:
            binding.is_draining = True
            host.keep(partial(self._drain_and_close, binding, host), binding.name)

    async def _drain_and_close(self, binding: Binding, host: Host) -> None:
        if binding.is_active:
            await binding.drain(host)
        for_good = host.is_stopping or (binding.is_retired and not host.is_ending)
        with self.lock:
            if host.is_over:
                return
            binding.halt(for_good=for_good)
        host.changed.notify()
        if host.is_ending and not host.is_stopping:
            # Other loops may be evaluating, so providers stay open for as long as the host does.
            await host.changed.wait_until(
                lambda: not any(one.is_active for one in self.registry.bindings)
            )
        with self.lock:
            in_use = {p for one in self.registry.bindings if one.is_active for p in one.plugins}
            for plugin in binding.plugins:
                if plugin not in in_use and not host.is_over:
                    plugin.end(min(host.close_by, monotonic() + host.patience))
        await binding.wait_for_disk()
        with self.lock:
            if binding.is_retired and not host.is_ending:
                self._forget(binding)

    def _forget(self, binding: Binding) -> None:
        binding.drop_rest("their sink was removed before they could be delivered")
        self.registry.forget(binding)

    async def _wind_down(self, host: Host) -> None:
        self.thread, self.is_running = 0, lambda: False  # So that every caller `arrive`s.
        while True:
            await self._see_all_out(host)
            with self.lock:
                if self.host is not host:
                    return
                heir, self._heir = self._heir, None
                has_heir = heir is not None and heir.is_running() and not host.is_stopping
                late = [one for one in self.registry.bindings if one.has_late_events]
                if late and not has_heir and monotonic() < host.drain_by:
                    for binding in late:
                        binding.begin(host)
                    continue
                if host.is_stopping:
                    for binding in self.registry.bindings:
                        binding.drop_rest("the stop's time ran out")
                self._leave(forked=False)
            if not (heir and has_heir and heir.call_soon(self._inherit)):
                process.report_left(self, "The event loop ended")
            return

    def _inherit(self) -> None:
        if any(binding.pending for binding in self.registry.bindings):
            self.ensure_running()

    async def _see_all_out(self, host: Host) -> None:
        with self.lock:
            for binding in self.registry.bindings:
                self._see_out(binding, host)
        await self.handlers.finish(min(_HANDLER_PATIENCE, host.drain_by - monotonic()))
        await host.wait_for_tasks(lambda: host.end_by)
        for binding in self.registry.bindings:
            binding.halt(for_good=host.is_stopping)
        host.changed.notify()
        for binding in self.registry.bindings:
            await binding.wait_for_disk()
        await self.handlers.finish(0)
        last_moment = monotonic() + 0.05
        for name in await host.wait_for_tasks(lambda: last_moment):
            logger.warning(
                "%s has not ended although it was cancelled, and may keep the loop from ending",
                name,
            )

    def leave_dead_loop(self) -> None:
        """Let go of a loop that stopped without cancelling its tasks."""
        with self.lock:
            if self.host and not self.host.loop.is_running():
                self.leave_host()

    def leave_host(self) -> None:
        if self.host:
            self.host.abandon(touch_loop=True)
            self._leave(forked=False)

    def leave_parent(self) -> None:
        """In a forked child, start afresh: what was inherited is the parent's to deliver."""
        self.lock = threading.RLock()
        self.handlers.reset_state()
        self.registry.forget_counts()
        self._heir = None
        self.reported_left = 0
        if self.host:
            self.host.abandon(touch_loop=False)
        self._leave(forked=True)

    def _leave(self, *, forked: bool) -> None:
        had_host = self.host is not None
        self.host = self.handlers.host = None
        self.thread, self.is_running = 0, lambda: False
        for binding in self.registry.bindings:
            binding.abandon(forked=forked)
        if had_host:
            for plugin in self.registry.plugins():
                plugin.abandon(forked=forked)
            self.registry.closing = []
        if not forked:
            self.reconcile()

    def __del__(self) -> None:
        process.report_left(self, "An OpenFeature instance was discarded")
