"""Which provider serves each domain, and which exporters there are."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._bridge.adapt import as_provider
from aioopenfeature._contracts.composite import CompositeProvider
from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.evaluation import members
from aioopenfeature._core.runners.exporter import ExporterRunner, check_exporter, check_together
from aioopenfeature._core.runners.plugin import PluginRunner
from aioopenfeature._core.runners.provider import Listener, NoProvider, ProviderRunner
from aioopenfeature._delivery.counting.ledger import total
from aioopenfeature._delivery.intake.outlet import Outlet, Tap
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.events import Event
from aioopenfeature._model.log import logger
from aioopenfeature._model.structure import EvaluationContext


class Route(Struct, frozen=True):
    """All that a call needs to know about its domain. Calls read it without a lock."""

    #: The object that the user passed, which a bridge may have wrapped since.
    given: object
    provider: ProviderRunner
    own_lanes: tuple[Lane, ...]
    #: Where each kind of event goes: to the provider if it takes that kind, and to exporters.
    lanes: tuple[Outlet, ...] = ()
    exposure_lanes: tuple[Outlet, ...] = ()


class Export(Struct, frozen=True):
    runner: ExporterRunner
    lane: Lane


class Registry:
    """Book-keeping only: the runtime starts, drains and closes what is listed here."""

    def __init__(self, listener: Listener, context: Callable[[], EvaluationContext]) -> None:
        #: For the test helpers: functions that see every event as it is made.
        self.taps: tuple[Callable[[Event], object], ...] = ()
        #: For the test helpers: while true, events reach only the taps, and no exporter opens.
        self.is_muted = False
        self._listener = listener
        self._context = context
        self.reset()

    def reset(self) -> None:
        self.delivery = Delivery()
        self.routes: dict[str | None, Route] = {}
        self.exports: list[Export] = []
        #: The plugins in use, and the others until they have drained and closed.
        self.runners: list[PluginRunner] = []
        self.forget_counts()
        self.bind(NoProvider(), None)

    def forget_counts(self) -> None:
        self._past_stats: dict[str, DeliveryStats] = {}
        #: The last lane to go under each name. A slow thread may yet offer it an event.
        self.past_lanes: dict[str, Lane] = {}

    def set_taps(self, taps: Iterable[Callable[[Event], object]]) -> None:
        self.taps = tuple(taps)
        self._update()

    def set_muted(self, is_muted: bool) -> None:
        self.is_muted = is_muted
        self._update()

    def route(self, domain: str | None) -> Route:
        return self.routes.get(domain) or self.routes[None]

    def lanes(self) -> list[Lane]:
        return [lane for runner in self.runners for lane in runner.lanes]

    def bound_providers(self) -> list[ProviderRunner]:
        """Give each provider that serves a domain, once."""
        return list(dict.fromkeys(route.provider for route in list(self.routes.values())))

    @property
    def exporters(self) -> list[Exporter]:
        return [export.runner.exporter for export in self.exports]

    def bind(self, given: object, domain: str | None) -> None:
        """Route a domain to a provider. The lanes of the one that this replaces are retired."""
        known = [one for one in self.runners if isinstance(one, ProviderRunner)]
        runner = self._runner_for(as_provider(given), known)
        self._claim_for(domain, list(runner.family()))
        name = "provider" if domain is None else f"provider:{domain}"
        lanes = tuple(
            self._add_lane(owner, lane)
            for owner, lane in runner.make_lanes(name, name, self.delivery)
        )
        old = self.routes.get(domain)
        self._add_runners(runner.family())
        self.routes[domain] = self._completed(Route(given, runner, lanes))
        if old is not None:
            for lane in old.own_lanes:
                lane.retire()
        self._update()

    def _claim_for(self, domain: str | None, providers: list[ProviderRunner]) -> None:
        """Give these providers their domain, unless they serve another. Raises if one cannot."""
        other_domains = {
            one: other
            for other, route in self.routes.items()
            for one in route.provider.family()
            if other != domain
        }
        for one in providers:
            if one in other_domains and one.provider.domain_scoped:
                other = other_domains[one]
                where = "the default domain" if other is None else f"the domain {other!r}"
                raise ValueError(f"{one.label} is domain-scoped, and already bound to {where}")
        for one in providers:
            if one not in other_domains:
                one.domain = domain

    def _runner_for(self, provider: Provider, known: list[ProviderRunner]) -> ProviderRunner:
        """Find a provider's runner in `known`, or add one there.

        One provider has one life, however often it is bound, wrapped or made a child.
        """
        for one in known:
            if one.provider._identity() is provider._identity():
                return one
        children: dict[str, ProviderRunner] = {}
        if isinstance(provider, CompositeProvider):
            for name, child in provider._children.items():
                children[name] = self._runner_for(child, known)
            members.attach(provider, children)
        runner = ProviderRunner(provider, self._listener, self._context, children)
        known.append(runner)
        return runner

    # Other threads read these two lists without a lock, so they are replaced and never changed.

    def _add_runners(self, runners: Iterable[PluginRunner]) -> None:
        self.runners = list(dict.fromkeys([*self.runners, *runners]))

    def _add_lane(self, runner: PluginRunner, lane: Lane) -> Lane:
        runner.lanes = [*runner.lanes, lane]
        return lane

    def add_exporter(self, given: object) -> Export:
        exporter = check_exporter(given)
        check_together([*self.exporters, exporter], self.delivery)
        runner = self._runner_for_exporter(exporter)
        lane = runner.make_lane(self._free_name(exporter.name), self.delivery)
        self._add_runners([runner])
        export = Export(runner, self._add_lane(runner, lane))
        self.exports.append(export)
        self._update()
        return export

    def _runner_for_exporter(self, exporter: Exporter) -> ExporterRunner:
        """An exporter that was removed, and is still draining, keeps its runner."""
        for runner in self.runners:
            if isinstance(runner, ExporterRunner) and runner.exporter is exporter:
                return runner
        return ExporterRunner(exporter)

    def _free_name(self, wanted: str) -> str:
        taken = {export.lane.name for export in self.exports}
        name, number = wanted, 1
        while name in taken:
            number += 1
            name = f"{wanted}-{number}"
        return name

    def find(self, exporter: object) -> Export | None:
        return next((one for one in self.exports if one.runner.exporter is exporter), None)

    def remove_exporter(self, export: Export) -> None:
        self.exports.remove(export)
        self._update()
        export.lane.retire()

    def prune(self) -> None:
        """Forget the lanes and plugins that are done with, keeping their counts."""
        for runner in self.runners:
            for lane in runner.lanes:
                if lane.is_retired and not runner.has_task_for(lane):
                    if not lane.pending:
                        lane.remove()
                    if lane.is_removed:
                        self._forget(runner, lane)
        self.runners = [one for one in self.runners if one.is_bound or one.lanes or not one.is_idle]
        for lane in self.lanes():
            gone = self.past_lanes.get(lane.name)
            if gone is not None and (inherited := lane.inherit_backlog(gone)):
                message = "%s: %d spooled event(s) now go to the sink that has taken this name"
                logger.warning(message, lane.name, inherited)

    def _forget(self, runner: PluginRunner, lane: Lane) -> None:
        lane.close_spool()
        if earlier := self.past_lanes.get(lane.name):
            self._past_stats = _add_up(self._past_stats, [earlier])
        self.past_lanes[lane.name] = lane
        runner.lanes = [one for one in runner.lanes if one is not lane]
        runner.refresh()

    def stats(self) -> dict[str, DeliveryStats]:
        return _add_up(self._past_stats, [*self.past_lanes.values(), *self.lanes()])

    def _completed(self, route: Route) -> Route:
        """Give the route with every lane that its events go to."""
        lanes = [] if self.is_muted else [*route.own_lanes, *(one.lane for one in self.exports)]

        def taking(kind: str) -> tuple[Outlet, ...]:
            return *(lane for lane in lanes if kind in lane.sink.kinds), *map(Tap, self.taps)

        return replace(route, lanes=taking("tracking"), exposure_lanes=taking("feature"))

    def _update(self) -> None:
        """After any change, work out the routes' lanes and which plugins are bound."""
        for domain, route in self.routes.items():
            self.routes[domain] = self._completed(route)
        providers = {one for route in self.routes.values() for one in route.provider.family()}
        bound = providers | {export.runner for export in self.exports if not self.is_muted}
        for runner in self.runners:
            runner.is_bound = runner in bound


def _add_up(start: dict[str, DeliveryStats], lanes: list[Lane]) -> dict[str, DeliveryStats]:
    stats = dict(start)
    for lane in lanes:
        stats[lane.stats_key] = total(stats.get(lane.stats_key, DeliveryStats()), lane.stats())
    return stats
