"""The state behind an instance and its clients, and its passage from loop to loop."""

import threading
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import anyio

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
from aioopenfeature._support.loop import running
from aioopenfeature.errors import GeneralError

#: How long async event handlers may hold up a stop.
_HANDLER_PATIENCE = 0.25
#: How long an evaluation from another loop waits for the owner, which may be blocked on it.
_HANDOVER_PATIENCE = 10.0


class Runtime:
    """An instance is idle, running on a host, or stopped. An awaited call starts an idle one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.host: Host | None = None
        #: A call is at home if it comes from this thread while `is_running()`; if not it `arrive`s.
        self.thread = 0
        self.is_running: Callable[[], bool] = lambda: False
        self.is_stopped = False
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
            provider.context = lambda: self.context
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
                if binding.is_retired and idle and not binding.pending:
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

    def arrive(self) -> None:
        """Start on the caller's loop, unless another loop owns the instance or it is stopped."""
        host = self.host
        if self.is_stopped or (host and host.loop.is_running()) or running() is None:
            return
        with self.lock:
            self.leave_dead_loop()
            if self.host is None and not self.is_stopped:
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

    async def resolver(self, provider: ManagedProvider, timeout: float | None) -> Resolve | None:
        """The slow way to a provider's `resolve`: None if it cannot be used."""
        self.arrive()
        patience = provider.awaited_until - monotonic()
        if patience > 0 and not self.is_stopped:
            patience = patience if timeout is None else min(patience, timeout)
            await provider.changed.wait_until(
                lambda: provider.is_usable or provider.is_settled(), patience
            )
        host = self.host
        if self.is_stopped or not provider.is_usable:
            return None
        if host is None or host.loop.is_current() or not provider.needs_initialize:
            return provider.resolve

        async def on_owner(*arguments: Any) -> Any:
            # What `initialize` made may be bound to the owner's loop.
            with anyio.move_on_after(_HANDOVER_PATIENCE):
                return await host.call(lambda: provider.resolve(*arguments))
            raise GeneralError("the event loop that owns the provider did not answer")

        return on_owner

    # Stopping.

    async def stop(self, timeout: float) -> None:
        with self.lock:
            self.leave_dead_loop()
            if self.host is None and not self.is_stopped and self.has_work():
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

    def has_work(self) -> bool:
        return any(binding.pending for binding in self.registry.bindings)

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
            plugin = binding.plugin
            if not any(one.is_active and one.plugin is plugin for one in self.registry.bindings):
                plugin.end(min(host.close_by, monotonic() + host.patience))
        await binding.wait_for_disk()
        with self.lock:
            if binding.is_retired and not host.is_ending:
                self._forget(binding)

    def _forget(self, binding: Binding) -> None:
        binding.drop_rest("their sink was removed before they could be delivered")
        self.registry.forget(binding)

    async def _wind_down(self, host: Host) -> None:
        with self.lock:
            for binding in self.registry.bindings:
                self._see_out(binding, host)
        await self.handlers.finish(min(_HANDLER_PATIENCE, host.drain_by - monotonic()))
        await host.wait_for_tasks(host.end_by - monotonic())
        for binding in self.registry.bindings:
            binding.halt(for_good=host.is_stopping)
        for binding in self.registry.bindings:
            await binding.wait_for_disk()
        await self.handlers.finish(0)
        for name in await host.wait_for_tasks(0.05):
            logger.warning(
                "%s has not ended although it was cancelled, and may keep the loop from ending",
                name,
            )
        with self.lock:
            if self.host is not host:
                return
            if host.is_stopping:
                for binding in self.registry.bindings:
                    binding.drop_rest("the stop's time ran out")
            self._leave(forked=False)
        process.report_left(self, "The event loop ended")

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
        self.registry.past_stats = {}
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
