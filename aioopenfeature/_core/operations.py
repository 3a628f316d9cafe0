"""What the command line may see of an instance, and do to it, beyond the public API."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs
from msgspec.structs import replace

from aioopenfeature._contracts.delivery import DeliveryStats
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.runners.plugin import OPEN, PluginRunner
from aioopenfeature._core.runners.provider import NoProvider
from aioopenfeature._delivery.intake.mistakes import Mistakes
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.outcomes.sink_health import Outage, SinkState
from aioopenfeature._model.events import Event
from aioopenfeature._model.flags import FlagResolutionDetails
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.failures import describe


@attrs.frozen
class SinkView:
    """One lane of a plugin; or a provider that does not track, and so has none."""

    name: str
    #: The exporter or provider as it was given, and for a provider its domain.
    plugin: object
    domain: str | None
    _runner: PluginRunner
    _lane: Lane | None

    @property
    def directory(self) -> Path | None:
        """Its spool."""
        return self._lane.store.directory if self._lane else None

    def stats(self) -> DeliveryStats | None:
        return self._lane.stats() if self._lane else None

    @property
    def down_at(self) -> float | None:
        """While it is down, when the latest round of probes failed."""
        if self._lane is None or self._lane.health.state is not SinkState.DOWN:
            return None
        return self._lane.health.failed_at

    @property
    def rejects_events(self) -> bool:
        """Whether it is down because it has found fault with every event that was tried."""
        return self._lane is not None and self._lane.health.outage is Outage.REFUSES_ALL

    def is_done(self) -> bool:
        """Say whether it has delivered all that it has, or cannot start."""
        lane = self._lane
        if self._runner.set_up_error() or (lane and lane.store.error):
            return True
        return self._runner.is_settled() and not (lane and (lane.store.is_loading or lane.pending))

    def trouble(self) -> str | None:
        """Say why it is not open, if it is not."""
        if self._lane and self._lane.store.error:
            return str(self._lane.store.error)
        return _trouble(self._runner)

    def limit_retries(self, retry_for: float, *, trusts_refusals: bool) -> None:
        """Before the start: shorten `retry_for`, and perhaps take every refusal as final."""
        if lane := self._lane:
            retry_for = min(retry_for, lane.policy.retry_for)
            doubts = lane.policy.doubts_refusals and not trusts_refusals
            lane.policy = replace(lane.policy, retry_for=retry_for, doubts_refusals=doubts)


class _ListingErrors(Mistakes):
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[Exception] = []

    def failed_listing(self, provider: str, error: Exception, context: EvaluationContext) -> None:
        self.errors.append(error)


class Operations:
    def __init__(self, api: OpenFeature) -> None:
        self._runtime = api._runtime

    def bind(self, provider: object, domain: str | None) -> None:
        """Bind a provider, without starting the instance."""
        self._runtime.bind(provider, domain)

    def run(self) -> None:
        """Start on this loop. Unlike `start`, this neither waits nor raises."""
        self._runtime.ensure_running()

    def sinks(self, domains: Iterable[str | None] | None = None) -> list[SinkView]:
        """Give the sinks of the providers that serve these domains, or all, and the exporters."""
        registry, sinks = self._runtime.registry, []
        for domain in registry.routes if domains is None else domains:
            route = registry.route(domain)
            if isinstance(route.given, NoProvider):
                continue
            is_default = domain is None or domain not in registry.routes
            own = "provider" if is_default else f"provider:{domain}"
            for lane in route.own_lanes or (None,):
                name = lane.name if lane else own
                sinks.append(SinkView(name, route.given, domain, route.provider, lane))
        exports = registry.exports
        return sinks + [
            SinkView(e.lane.name, e.runner.exporter, None, e.runner, e.lane) for e in exports
        ]

    def takes_tracking_events(self, domain: str | None) -> bool:
        return bool(self._runtime.registry.route(domain).lanes)

    def collect_events(self) -> list[Event]:
        """Give a list that gains each event as it is made."""
        events: list[Event] = []
        self._runtime.registry.set_taps([events.append])
        return events

    def collect_listing_errors(self) -> list[Exception]:
        """Give a list that gains the error of each failed `get_all_details`, with no warning."""
        self._runtime.dispatcher.mistakes = mistakes = _ListingErrors()
        return mistakes.errors

    async def provider_trouble(self, domain: str | None) -> str | None:
        """Wait for a domain's provider to start, and say why it did not, if it did not."""
        runner = self._runtime.registry.route(domain).provider
        await runner.changed.wait_until(runner.is_settled, self._runtime.startup_timeout)
        return (why := _trouble(runner)) and f"{runner.label} {why}"

    def ask_once(self, domain: str | None, flag: str) -> None:
        """Have evaluations of a flag reuse the provider's first good answer, and not warn."""
        runner = self._runtime.registry.route(domain).provider
        answers: list[FlagResolutionDetails[Any]] = []

        async def resolve(*question: Any) -> FlagResolutionDetails[Any]:
            if not answers or getattr(answers[-1], "error_code", None):
                answers.append(await runner.resolve(*question))
            return answers[-1]

        self._runtime.overrides = {flag: resolve}
        self._runtime.dispatcher.mistakes.expect_failures(flag)


def _trouble(runner: PluginRunner) -> str | None:
    if error := runner.set_up_error() or runner.open_error:
        return f"could not start: {describe(error)}"
    return None if runner.state is OPEN else "did not start in time"
