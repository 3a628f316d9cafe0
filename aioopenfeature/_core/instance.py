"""The API: an instance with its providers, exporters, hooks and handlers."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from math import inf
from typing import Any, Self

import anyio

from aioopenfeature._contracts.checks import check_instance, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.client import AsyncClient
from aioopenfeature._core.handlers import Handler, Subscription
from aioopenfeature._core.hooks import stages_of
from aioopenfeature._core.runtime import Runtime
from aioopenfeature._core.settings import BeforeSend, apply_settings
from aioopenfeature._core.transaction import Propagator, TransactionScope
from aioopenfeature._delivery import waiting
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

#: How long `set_provider` waits for the old provider to shut down before leaving it to finish.
_SWAP_PATIENCE = 0.1


class OpenFeature:
    """An isolated instance of the API. `aioopenfeature.api` is the process-wide one.

    It can be built before any loop runs. Use it with `async with`, or `start` and `stop`; if nobody
    starts it, the first awaited call does.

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
        self._runtime = Runtime()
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
        from aioopenfeature._core.config import errors_in, read_config

        config = read_config(path)
        with errors_in(path):
            instance = cls(**config.arguments)
            apply_settings(instance._runtime, None, config.domains)
        return instance

    # Lifetime.

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self.stop()

    async def start(self) -> None:
        """Open the plugins, waiting up to `startup_timeout`.

        Raises a provider's fatal error, or the error of an exporter or spool that is set up
        wrongly, and leaves the instance stopped. An outage only logs a warning, and is retried.
        """
        runtime = self._runtime
        await runtime.revive()
        runtime.ensure_running()
        bindings = [one for one in runtime.registry.bindings if not one.is_retired]
        await self._settle(bindings)
        if error := next(filter(None, (one.set_up_error() for one in bindings)), None):
            await runtime.stop(min(runtime.shutdown_timeout, 1.0))
            raise error
        for plugin in {one.plugin for one in bindings if not one.plugin.is_settled()}:
            message = "%s is not ready after %g s. Starting without it, until it is"
            logger.warning(message, plugin.label, runtime.startup_timeout)

    async def _settle(self, bindings: list[Binding]) -> None:
        with anyio.move_on_after(self._runtime.startup_timeout):
            for binding in bindings:
                await binding.settle()
        self._runtime.handlers.run_due()

    async def stop(self, timeout: float | None = None) -> None:
        """Deliver what is queued and close the plugins, within `timeout` or `shutdown_timeout`.

        The configuration is kept for a later start. Until then, evaluations give their defaults and
        events count as dropped.
        """
        await self._runtime.stop(_seconds(timeout, self._runtime.shutdown_timeout))

    async def shutdown(self, timeout: float | None = None) -> None:
        """Stop, and then forget all providers, exporters, hooks, handlers, contexts and counts."""
        runtime = self._runtime
        await self.stop(timeout)
        with runtime.lock:
            runtime.leave_host()
            runtime.reset()
            runtime.is_stopped = False

    # Providers and exporters.

    async def set_provider(
        self, provider: object, domain: str | None = None, *, wait: bool = True
    ) -> None:
        """Bind a provider to a domain, and start the instance if it is stopped.

        With `wait`, return once it is ready, or raise its error, or `ProviderNotReadyError` after
        `startup_timeout`. Either way it stays bound. The provider that it replaces gets the events
        that were queued for it, and is then shut down.
        """
        runtime = self._runtime
        domain = None if domain is None else check_text("domain", as_name(domain) or domain)
        await runtime.revive()
        old = runtime.registry.routes.get(domain)
        if old is None or old.binding.given is not provider:
            runtime.bind(provider, domain)
        route = runtime.registry.route(domain)
        runtime.ensure_running()
        if not wait:
            route.provider.awaited_until = 0.0
            return
        await self._settle([route.binding])
        if old and old.binding.is_retired:
            await old.binding.wait_until_gone(_SWAP_PATIENCE)
        if error := route.provider.error() or route.binding.set_up_error():
            raise error
        if route.provider.status is ProviderStatus.NOT_READY:
            raise ProviderNotReadyError(
                f"{route.provider.label} is not ready after {runtime.startup_timeout:g} s"
            )

    def get_provider(self, domain: str | None = None) -> Any:
        """Return the provider that serves a domain, as it was given."""
        return self._runtime.registry.route(as_name(domain)).binding.given

    def get_provider_metadata(self, domain: str | None = None) -> Metadata:
        return self._runtime.registry.route(as_name(domain)).provider.metadata

    async def add_exporter(self, exporter: Exporter) -> None:
        """Give an exporter a lane. One that is set up wrongly raises, and is not added."""
        runtime = self._runtime
        with runtime.lock:
            binding = runtime.registry.add_exporter(exporter)
            runtime.ensure_running()
            runtime.reconcile()
        await self._settle([binding])
        if error := binding.set_up_error():
            for lane in binding.lanes:
                lane.drop_all("their exporter could not be added")
            await self.remove_exporter(exporter)
            raise error

    async def remove_exporter(self, exporter: Exporter) -> None:
        """Deliver an exporter's queued events, close it, and remove its lane."""
        runtime = self._runtime
        with runtime.lock:
            binding = runtime.registry.find(exporter)
            if binding is None:
                raise ValueError(f"{exporter!r} is not one of this instance's exporters")
            runtime.registry.remove_exporter(binding)
            runtime.ensure_running()
            runtime.reconcile()
        await binding.wait_until_gone(inf)

    # Delivery.

    async def flush(self, timeout: float | None = None) -> bool:
        """Send what has been tracked so far, and say whether every sink accepted all of it.

        With no `timeout`, it gives up once nothing has been delivered for `shutdown_timeout`.
        """
        runtime = self._runtime
        runtime.ensure_running()
        lanes = runtime.registry.lanes()
        if runtime.host is None:
            return not any(lane.pending for lane in lanes)
        patience = runtime.shutdown_timeout if timeout is None else inf
        return await waiting.flush(lanes, _seconds(timeout, inf), patience)

    async def persist(self, timeout: float | None = None) -> bool:
        """Wait until every earlier event is in the spool, or delivered, and say whether it is.

        Only lanes with a spool count, unless none has one. `timeout` defaults to 10 seconds.
        """
        runtime = self._runtime
        runtime.ensure_running()
        return await waiting.persist(runtime.registry.lanes(), _seconds(timeout, 10.0))

    def stats(self) -> Mapping[str, DeliveryStats]:
        """Return the counts by sink: an exporter's name, `provider`, or `provider:<domain>`."""
        with self._runtime.lock:
            return self._runtime.registry.stats()

    # Clients, contexts, hooks and handlers.

    def get_client(self, domain: str | None = None, version: str | None = None) -> AsyncClient:
        """Return a client for a domain. It follows whichever provider is bound there."""
        if type(domain) is not str and domain is not None:
            domain = as_name(domain)
        return AsyncClient(self._runtime, domain, version)

    def set_evaluation_context(self, evaluation_context: ContextLike | None) -> None:
        """Set the context that is merged into every call, with the lowest precedence."""
        self._runtime.context = check_context(evaluation_context)

    def get_evaluation_context(self) -> EvaluationContext:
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
        return as_context(self._runtime.propagator.get_transaction_context())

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
        return [stages.hook for stages in self._runtime.hooks]

    def clear_hooks(self) -> None:
        self._runtime.hooks = ()

    def add_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Call `handler`, a `def` or `async def`, on the loop when any provider signals `event`."""
        self._runtime.handlers.add(Subscription(event, handler))

    def remove_handler(self, event: ProviderEvent, handler: Handler) -> None:
        self._runtime.handlers.remove(Subscription(event, handler))


def _seconds(timeout: float | None, default: float) -> float:
    if timeout is None:
        return default
    # A caller who computes "the time that I have left" may arrive at less than none.
    return check_seconds(
        "timeout", max(timeout, 0) if isinstance(timeout, int | float) else timeout, zero=True
    )
