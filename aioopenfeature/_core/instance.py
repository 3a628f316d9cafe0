"""The API: an instance with its providers, exporters, hooks and handlers."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from functools import partial
from typing import Any, Self

import anyio

from aioopenfeature._concurrency.durations import HASTY_STOP, SWAP_TIMEOUT
from aioopenfeature._concurrency.fork import notice_fork
from aioopenfeature._contracts.checks import check_instance, check_text
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._core.clients import delivery_calls
from aioopenfeature._core.clients.async_client import AsyncClient
from aioopenfeature._core.clients.sync_client import SyncClient
from aioopenfeature._core.cross_loop import blocking
from aioopenfeature._core.cross_loop.from_sync import rest_before_fork
from aioopenfeature._core.export import exportable_context
from aioopenfeature._core.health import health_of
from aioopenfeature._core.hooks import stages_of
from aioopenfeature._core.lifetime.fork_and_exit import new_runtime
from aioopenfeature._core.lifetime.handlers import Handler, Subscription
from aioopenfeature._core.runners.plugin import CLOSING, PluginRunner
from aioopenfeature._core.settings import BeforeSend, apply_settings
from aioopenfeature._core.transaction import Propagator, TransactionScope
from aioopenfeature._delivery import waiting
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import logger
from aioopenfeature._model.snapshot import as_name
from aioopenfeature._model.status import Metadata, ProviderEvent, ProviderStatus
from aioopenfeature._model.structure import (
    ContextLike,
    EvaluationContext,
    as_context,
    check_context,
)
from aioopenfeature.errors import ProviderNotReadyError


class OpenFeature:
    """An isolated instance of the API. `aioopenfeature.api` is the process-wide one.

    It can be built before any loop runs. Use it with `async with` or `with`, or with `start` and
    `stop`. If nobody starts it, the first call of a client does.

    Args:
        provider: Resolves flags for the default domain. It may be one for the official SDK.
        exporters: Where tracking events and exposures are stored.
        hooks: Run around every evaluation.
        context: Merged into every call, with the lowest precedence.
        delivery: Settings for every lane.
        private_attributes: Attributes that evaluation may use, and that no event holds. A dotted
            path, such as `shipping.phone`, reaches into mappings and sequences of them.
        exposure_window: Seconds within which a repeated exposure is skipped; 0 records all.
        evaluation_timeout: Seconds after which an evaluation gives its default value.
        startup_timeout: Seconds for which a start waits for the plugins.
        shutdown_timeout: Seconds that a stop may take.
        exposure_attributes: The context attributes that exported exposures hold, for segments.
        before_send: A plain function from an event to an event, or to None to drop it. It runs in
            the caller, before any queue. If it raises, the event counts as failed.
    """

    def __init__(
        self,
        provider: object = None,
        *,
        exporters: Iterable[Exporter] = (),
        hooks: Iterable[Any] = (),
        context: ContextLike | None = None,
        delivery: Delivery = Delivery(),  # noqa: B008
        private_attributes: Iterable[str] = (),
        exposure_window: float = 3600.0,
        evaluation_timeout: float | None = None,
        startup_timeout: float = 5.0,
        shutdown_timeout: float = 10.0,
        exposure_attributes: Iterable[str] = (),
        before_send: BeforeSend | None = None,
    ) -> None:
        self._runtime = new_runtime()
        apply_settings(
            self._runtime,
            provider,
            exporters=exporters,
            hooks=hooks,
            context=context,
            delivery=delivery,
            private_attributes=private_attributes,
            exposure_window=exposure_window,
            evaluation_timeout=evaluation_timeout,
            startup_timeout=startup_timeout,
            shutdown_timeout=shutdown_timeout,
            exposure_attributes=exposure_attributes,
            before_send=before_send,
        )

    @classmethod
    def from_config(cls, path: str | os.PathLike[str]) -> Self:
        """Build an instance from a TOML file."""
        from aioopenfeature._core.config.toml import errors_in, read_config

        config = read_config(path)
        with errors_in(path):
            instance = cls(**config.arguments)
            apply_settings(instance._runtime, None, config.domains)
        return instance

    # Lifetime.

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except anyio.get_cancelled_exc_class():  # There will be no `__aexit__`.
            with anyio.CancelScope(shield=True):
                await self.stop(min(self._runtime.shutdown_timeout, HASTY_STOP))
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.stop()

    def __enter__(self) -> Self:
        blocking.start_or_stop(self._runtime, self.start)
        rest_before_fork(self._runtime)
        return self

    def __exit__(self, *exc_info: object) -> None:
        blocking.start_or_stop(self._runtime, self.stop)

    async def start(self) -> None:
        """Open the plugins, waiting up to `startup_timeout`.

        If another loop is giving the instance up, this first waits for that, within
        `shutdown_timeout`.

        Raises a provider's fatal error, or the error of an exporter or spool that is set up
        wrongly, and leaves the instance stopped. An outage only logs a warning, and is retried.
        """
        runtime = self._runtime
        await runtime.take_over()
        runners = [runner for runner in runtime.registry.runners if runner.is_bound]
        lanes = [lane for lane in runtime.registry.lanes() if not lane.is_retired]
        is_in_time = await self._settle(runners, lanes)
        if error := _set_up_error(runners, lanes):
            await runtime.stop(min(runtime.shutdown_timeout, HASTY_STOP))
            raise error
        if not is_in_time and not runtime.is_stopped:
            _warn_of_late_plugins(runners, runtime.startup_timeout)

    async def _settle(self, runners: Sequence[PluginRunner], lanes: Sequence[Lane]) -> bool:
        """Wait for each plugin's first try at opening and each spool's backlog. False if late."""
        runtime = self._runtime

        def is_over(runner: PluginRunner) -> bool:
            return runner.is_settled() or runtime.is_stopped or not runner.is_bound

        with anyio.move_on_after(runtime.startup_timeout) as scope:
            for runner in runners:
                while not is_over(runner):
                    check = partial(is_over, runner)
                    await runtime.wait_for_change(check, runner.changed, needs_owner=True)
            for lane in lanes:
                await waiting.loaded(lane)
        runtime.handlers.run_due()
        return not scope.cancelled_caught

    async def _wait_until_gone(self, runner: PluginRunner, lanes: Sequence[Lane]) -> None:
        """Wait for retired lanes to drain, and for their plugin to close if it is going to."""
        runtime, family = self._runtime, list(runner.family())

        def is_gone() -> bool:
            if runtime.host is None:
                return True
            if runtime.is_stopped:  # The stop is seeing to it. Wait until that is over.
                return False
            is_closed = all(
                one.is_idle or (one.is_bound and one.state is not CLOSING) for one in family
            )
            return is_closed and set(lanes).isdisjoint(runtime.registry.lanes())

        signals = [one.changed for one in family]
        while not is_gone():
            if await runtime.wait_for_change(is_gone, *signals):
                return
            runtime.leave_dead_loop()

    async def stop(self, timeout: float | None = None) -> None:
        """Deliver what is queued and close the plugins, within `timeout` or `shutdown_timeout`.

        The configuration is kept for a later start. Until then, evaluations give their defaults and
        events count as dropped.
        """
        await self._runtime.stop(delivery_calls.seconds(timeout, self._runtime.shutdown_timeout))

    async def shutdown(self, timeout: float | None = None) -> None:
        """Stop, and then forget all providers, exporters, hooks, handlers, contexts and counts."""
        runtime = self._runtime
        await self.stop(timeout)
        with runtime.lock:
            runtime.abandon_host()
            runtime.reset()
        await runtime.allow_start()

    # Providers and exporters.

    async def set_provider(
        self, provider: object, domain: str | Enum | None = None, *, wait: bool = True
    ) -> None:
        """Bind a provider to a domain, and start the instance if it is stopped.

        With `wait`, return once it is ready, or raise its error, or `ProviderNotReadyError` after
        `startup_timeout`. Either way it stays bound. The provider that it replaces gets the events
        that were queued for it, and is then shut down.
        """
        runtime = self._runtime
        domain = None if domain is None else check_text("domain", as_name(domain) or domain)
        await runtime.allow_start()
        old = runtime.registry.routes.get(domain)
        if old is None or old.given is not provider:
            runtime.bind(provider, domain)
        route = runtime.registry.route(domain)
        runtime.ensure_running()
        if not wait:
            route.provider.await_start(0)
            return
        await self._settle([route.provider], route.own_lanes)
        error = route.provider.error() or _set_up_error([route.provider], route.own_lanes)
        if error is None and route.provider.status is ProviderStatus.NOT_READY:
            why = f"{route.provider.label} is not ready after {runtime.startup_timeout:g} s"
            error = ProviderNotReadyError(why)
        if old and old.given is not provider:
            with anyio.move_on_after(SWAP_TIMEOUT):
                await self._wait_until_gone(old.provider, old.own_lanes)
        if error:
            raise error

    def get_provider(self, domain: str | Enum | None = None) -> Any:
        """Return the provider that serves a domain, as it was given."""
        return self._runtime.registry.route(as_name(domain)).given

    def get_provider_metadata(self, domain: str | Enum | None = None) -> Metadata:
        """Return the name of the provider that serves a domain."""
        return self._runtime.registry.route(as_name(domain)).provider.metadata

    async def add_exporter(self, exporter: Exporter) -> None:
        """Give an exporter a lane. One that is set up wrongly raises, and is not added."""
        runtime = self._runtime
        with runtime.lock:
            export = runtime.registry.add_exporter(exporter)
            runtime.ensure_running()
            runtime.reconcile()
        await self._settle([export.runner], [export.lane])
        if error := _set_up_error([export.runner], [export.lane]):
            while export.lane.lose_unsaved("dropped", "their exporter could not be added"):
                pass
            await self.remove_exporter(exporter)
            raise error

    async def remove_exporter(self, exporter: Exporter) -> None:
        """Deliver an exporter's queued events, close it, and remove its lane."""
        runtime = self._runtime
        with runtime.lock:
            export = runtime.registry.find(exporter)
            if export is None:
                raise ValueError(f"{exporter!r} is not one of this instance's exporters")
            runtime.registry.remove_exporter(export)
            runtime.ensure_running()
            runtime.reconcile()
        await self._wait_until_gone(export.runner, [export.lane])

    # Delivery.

    async def flush(self, timeout: float | None = None) -> bool:
        """Send the events that are pending, and say whether every sink accepted all of them.

        An event that was lost before the call does not count here; `stats` has it.
        With no `timeout`, it gives up once nothing has been delivered for `shutdown_timeout`.
        """
        return await delivery_calls.flush(self._runtime, timeout)

    async def persist(self, timeout: float | None = None) -> bool:
        """Wait until every earlier event is in the spool, or delivered, and say whether it is.

        Only lanes with a spool count. If none has one, it does not wait, and is true only if
        nothing is pending. `timeout` defaults to 10 seconds.
        """
        return await delivery_calls.persist(self._runtime, timeout)

    def stats(self) -> Mapping[str, DeliveryStats]:
        """Return the counts by sink: an exporter's name, `provider`, or `provider:<domain>`."""
        notice_fork()
        with self._runtime.lock_for_reading():
            return self._runtime.registry.stats()

    def health(self) -> dict[str, Any]:
        """Return plain JSON data for a readiness check: `ok`, `providers` and `sinks`.

        `ok` is true while the instance is not stopped, every provider can answer, and no sink is
        down. A sink has its `state`, its counts, `last_delivery` and `oldest_event_age` in seconds.
        """
        notice_fork()
        return health_of(self._runtime)

    def _watch_evaluations(self, function: Callable[[FlagEvaluationDetails[Any]], None]) -> None:
        """For `publish_metrics`: show a function the details of every evaluation."""
        self._runtime.on_evaluation = function

    # Clients, contexts, hooks and handlers.

    def get_client(
        self, domain: str | Enum | None = None, version: str | None = None
    ) -> AsyncClient:
        """Return a client for a domain. It follows whichever provider is bound there."""
        return AsyncClient(self._runtime, _domain(domain), version)

    def get_sync_client(
        self, domain: str | Enum | None = None, version: str | None = None
    ) -> SyncClient:
        """Return a client for code that cannot await. It works in any thread, and after a fork."""
        return SyncClient(self._runtime, _domain(domain), version)

    def set_evaluation_context(self, evaluation_context: ContextLike | None) -> None:
        """Set the context that is merged into every call, with the lowest precedence."""
        self._runtime.context = check_context(evaluation_context)

    def get_evaluation_context(self) -> EvaluationContext:
        """Return the context that is merged into every call."""
        return self._runtime.context

    def transaction_context(
        self, context: ContextLike | None
    ) -> AbstractContextManager[EvaluationContext]:
        """Use `context` as the transaction context within a `with` block."""
        return TransactionScope(self._runtime.propagator, as_context(context))

    def set_transaction_context(self, evaluation_context: ContextLike | None) -> None:
        """Set the transaction context for the rest of this task, and the tasks that it starts."""
        self._runtime.propagator.set_transaction_context(as_context(evaluation_context))

    def get_transaction_context(self) -> EvaluationContext:
        """Return the context of the transaction in progress."""
        return as_context(self._runtime.propagator.get_transaction_context())

    def export_context(self) -> dict[str, Any]:
        """Return the transaction context, less `private_attributes`, as plain JSON data.

        Put it in a job's message, and have the worker pass it to `transaction_context`. Dates
        become ISO 8601 text, as they are in events.
        """
        return exportable_context(self._runtime).to_dict()

    def set_transaction_context_propagator(
        self, transaction_context_propagator: Propagator
    ) -> None:
        """Keep transaction contexts somewhere other than in `contextvars`."""
        propagator = transaction_context_propagator
        check_instance("a propagator", propagator)
        for method in ("get_transaction_context", "set_transaction_context"):
            if not callable(getattr(propagator, method, None)):
                raise TypeError(
                    f"a propagator needs {method}(): {type(propagator).__name__} has none"
                )
        self._runtime.propagator = propagator

    def add_hooks(self, hooks: Iterable[Any]) -> None:
        """Add hooks to every evaluation, after those that there are."""
        self._runtime.hooks += stages_of(hooks)

    def get_hooks(self) -> list[Any]:
        """Return the hooks that run around every evaluation."""
        return [stages.hook for stages in self._runtime.hooks]

    def clear_hooks(self) -> None:
        """Remove the instance's hooks. Those of clients and providers stay."""
        self._runtime.hooks = ()

    def add_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Call `handler`, a `def` or `async def`, on the loop when any provider signals `event`."""
        self._runtime.handlers.add(Subscription(event, handler))

    def remove_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Stop calling a handler that `add_handler` added."""
        self._runtime.handlers.remove(Subscription(event, handler))


def _domain(given: object) -> str | None:
    return given if type(given) is str or given is None else as_name(given)


def _set_up_error(runners: Sequence[PluginRunner], lanes: Sequence[Lane]) -> BaseException | None:
    errors = [runner.set_up_error() for runner in runners] + [lane.spool_error for lane in lanes]
    return next((error for error in errors if error is not None), None)


def _warn_of_late_plugins(runners: Sequence[PluginRunner], timeout: float) -> None:
    """Name each plugin that is still opening. A composite is named in place of its children."""
    children = {child for runner in runners for child in runner.family() if child is not runner}
    for runner in runners:
        if runner not in children and runner.is_bound and not runner.is_settled():
            message = "%s is not ready after %g s. Starting without it, until it is"
            logger.warning(message, runner.label, timeout)
