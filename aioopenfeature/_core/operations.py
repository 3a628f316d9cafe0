"""What the command line and the test helpers may do to an instance, beyond the public API.

They reach the runtime only through this module, so that the rest of the core is free to change.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
from msgspec.structs import replace

from aioopenfeature._concurrency.loop import Loop
from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._core.runners.plugin import OPEN, PluginRunner
from aioopenfeature._core.runners.provider import NoProvider, ProviderRunner
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkState
from aioopenfeature._model.events import Event
from aioopenfeature._model.flags import FlagResolutionDetails
from aioopenfeature._wire.failures import describe


@attrs.frozen
class SinkView:
    """A plugin and one of its lanes. A provider that does not track has no lane."""

    name: str
    #: The exporter or provider, as it was given.
    plugin: object
    #: For a provider, the domain that it was asked for.
    domain: str | None
    _runner: PluginRunner
    _lane: Lane | None

    @property
    def directory(self) -> Path | None:
        """The directory of its spool, if it has one."""
        return self._lane.spool_directory if self._lane else None

    def stats(self) -> DeliveryStats | None:
        return self._lane.stats() if self._lane else None

    @property
    def down_at(self) -> float | None:
        """When its latest round of probes failed, or None unless it is down."""
        if self._lane is None or self._lane.health.state is not SinkState.DOWN:
            return None
        return self._lane.health.failed_at

    @property
    def rejects_events(self) -> bool:
        """Whether it is down because it has found fault with every event that was tried."""
        return self._lane is not None and self._lane.health.outage is Outage.REFUSES_ALL

    def is_done(self) -> bool:
        """Say whether waiting is of no more use: it has delivered everything, or cannot start."""
        if self._runner.set_up_error() or self._spool_error():
            return True
        lane = self._lane
        has_events = lane is not None and (lane.is_loading or lane.pending > 0)
        return self._runner.is_settled() and not has_events

    def trouble(self) -> str | None:
        """Say why it is not open, if it is not."""
        if error := self._spool_error():
            return str(error)
        return _trouble(self._runner)

    def _spool_error(self) -> object:
        return self._lane.spool_error if self._lane else None

    def limit_retries(self, retry_for: float, *, trusts_refusals: bool) -> None:
        """Shorten its `retry_for`. Call this before the start.

        With `trusts_refusals`, a sink that refuses every event fails them, and is not taken to be
        down.
        """
        if self._lane is None:
            return
        policy = self._lane.policy
        self._lane.policy = replace(
            policy,
            retry_for=min(retry_for, policy.retry_for),
            doubts_refusals=policy.doubts_refusals and not trusts_refusals,
        )


@attrs.frozen
class ProviderView:
    """A provider as an instance runs it."""

    _runner: ProviderRunner

    @property
    def label(self) -> str:
        """What logs call it."""
        return self._runner.label

    @property
    def provider(self) -> Provider:
        """The provider itself, or for one of the official SDK, its bridge."""
        return self._runner.provider

    def error(self) -> Exception | None:
        """Give the reason why it is not ready, if it has said."""
        return self._runner.error()


class Operations:
    """A handle on one instance. It keeps nothing of its own, so make one wherever it is needed."""

    def __init__(self, api: OpenFeature) -> None:
        self._runtime = api._runtime

    # Setting it up and starting it.

    def bind(self, provider: object, domain: str | None) -> None:
        """Bind a provider, without starting the instance."""
        self._runtime.bind(provider, domain)

    def set_startup_timeout(self, seconds: float) -> None:
        self._runtime.startup_timeout = seconds

    def run(self) -> None:
        """Start on this loop. Unlike `start`, this neither waits nor raises."""
        self._runtime.ensure_running()

    # Looking at it.

    def owning_loop(self) -> Loop | None:
        """Give the loop that its plugins are open on, if there is one."""
        host = self._runtime.host
        return host.loop if host else None

    def provider(self, domain: str | None) -> ProviderView:
        return ProviderView(self._runtime.registry.route(domain).provider)

    async def provider_trouble(self, domain: str | None) -> str | None:
        """Wait for a domain's provider to start, and say why it did not, if it did not."""
        runner = self._runtime.registry.route(domain).provider
        await runner.changed.wait_until(runner.is_settled, self._runtime.startup_timeout)
        why = _trouble(runner)
        return f"{runner.label} {why}" if why else None

    def sinks(self, domains: Iterable[str | None] | None = None) -> list[SinkView]:
        """List the providers that serve these domains, by default all, and then the exporters."""
        registry = self._runtime.registry
        if domains is None:
            domains = registry.routes
        sinks = [sink for domain in domains for sink in self._provider_sinks(domain)]
        for export in registry.exports:
            runner, lane = export.runner, export.lane
            sinks.append(SinkView(lane.name, runner.exporter, None, runner, lane))
        return sinks

    def _provider_sinks(self, domain: str | None) -> list[SinkView]:
        registry = self._runtime.registry
        route = registry.route(domain)
        if isinstance(route.given, NoProvider):
            return []
        if route.own_lanes:  # A `MultiProvider` has one for each child that tracks.
            return [
                SinkView(lane.name, route.given, domain, route.provider, lane)
                for lane in route.own_lanes
            ]
        is_default = domain is None or domain not in registry.routes
        name = "provider" if is_default else f"provider:{domain}"
        return [SinkView(name, route.given, domain, route.provider, None)]

    def takes_tracking_events(self, domain: str | None) -> bool:
        return bool(self._runtime.registry.route(domain).lanes)

    # Stepping between it and its plugins.

    def intercept(self, interceptor: Interceptor) -> None:
        """Put an interceptor to work. Call this again after changing one that is at work."""
        runtime = self._runtime
        with runtime.lock:
            if interceptor not in runtime.interceptors:
                runtime.interceptors += (interceptor,)
            self._apply_interceptors()

    def release(self, interceptor: Interceptor) -> None:
        """End an interceptor's work. Those of concurrent tests may end in any order."""
        runtime = self._runtime
        with runtime.lock:
            runtime.interceptors = tuple(i for i in runtime.interceptors if i is not interceptor)
            self._apply_interceptors()

    def _apply_interceptors(self) -> None:
        """Merge them into what evaluation and `track` read, so that those need not ask each."""
        runtime, interceptors = self._runtime, self._runtime.interceptors
        runtime.overrides = {
            key: resolve for one in interceptors for key, resolve in one.overrides.items()
        }
        runtime.registry.set_taps(one.on_event for one in interceptors if one.on_event)
        is_muted = any(one.mutes_sinks for one in interceptors)
        if is_muted != runtime.registry.is_muted:
            runtime.registry.set_muted(is_muted)
            runtime.reconcile()  # This closes the exporters, or opens them again.

    def collect_events(self) -> list[Event]:
        """Give a list that gains each event as it is made."""
        events: list[Event] = []
        self.intercept(Interceptor(on_event=events.append))
        return events

    def collect_listing_errors(self) -> list[Exception]:
        """Give a list that gains the error of each failed `get_all_details`, with no warning."""
        errors: list[Exception] = []
        self.intercept(Interceptor(on_listing_error=errors.append))
        return errors

    def ask_once(self, domain: str | None, flag: str) -> None:
        """Have evaluations of a flag reuse the provider's first good answer, and not warn.

        This lets the command line try each type in turn, with only one request to a server.
        """
        runner = self._runtime.registry.route(domain).provider
        answer: FlagResolutionDetails[Any] | None = None

        async def resolve(*question: Any) -> FlagResolutionDetails[Any]:
            nonlocal answer
            # A faulty provider may return any object. The evaluation reports that, not we.
            if answer is None or getattr(answer, "error_code", None):
                answer = await runner.resolve(*question)
            return answer

        self.intercept(Interceptor(overrides={flag: resolve}))
        self._runtime.dispatcher.mistakes.expect_failures(flag)


def _trouble(runner: PluginRunner) -> str | None:
    if error := runner.set_up_error() or runner.open_error:
        return f"could not start: {describe(error)}"
    return None if runner.state is OPEN else "did not start in time"
