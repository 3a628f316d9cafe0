"""Which provider serves each domain, and which exporters there are."""

from collections.abc import Callable, Iterable
from itertools import count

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
        self._listener, self._context = listener, context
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

    @property
    def exporters(self) -> list[Exporter]:
        return [export.runner.exporter for export in self.exports]

    def bind(self, given: object, domain: str | None) -> None:
        """Route a domain to a provider. The lanes of the one that this replaces are retired."""
        known = [one for one in self.runners if isinstance(one, ProviderRunner)]
        runner = self._runner_for(as_provider(given), known)
        elsewhere = {
            one: other
            for other, route in self.routes.items()
            for one in route.provider.family()
            if other != domain
        }
        for one in runner.family():
            if one in elsewhere and one.provider.domain_scoped:
                other = elsewhere[one]
                where = "the default domain" if other is None else f"the domain {other!r}"
                raise ValueError(f"{one.label} is domain-scoped, and already bound to {where}")
        for one in runner.family():
            if one not in elsewhere:
                one.domain = domain
        name = "provider" if domain is None else f"provider:{domain}"
        lanes = tuple(
            self._add_lane(*pair) for pair in runner.make_lanes(name, name, self.delivery)
        )
        old = self.routes.get(domain)
        self.runners = list(dict.fromkeys([*self.runners, *runner.family()]))
        self.routes[domain] = self._completed(Route(given, runner, lanes))
        for lane in old.own_lanes if old else ():
            lane.retire()
        self._update()

    def _runner_for(self, provider: Provider, known: list[ProviderRunner]) -> ProviderRunner:
        """One provider has one life, however often it is bound, wrapped or made a child."""
        for one in known:
            if one.provider._identity() is provider._identity():
                return one
        children: dict[str, ProviderRunner] = {}
        if isinstance(provider, CompositeProvider):
            children = {
                n: self._runner_for(child, known) for n, child in provider._children.items()
            }
            members.attach(provider, children)
        known.append(ProviderRunner(provider, self._listener, self._context, children))
        return known[-1]

    def _add_lane(self, runner: PluginRunner, lane: Lane) -> Lane:
        runner.lanes = [*runner.lanes, lane]
        return lane

    def add_exporter(self, given: object) -> Export:
        exporter = check_exporter(given)
        check_together([*self.exporters, exporter], self.delivery)
        taken = {export.lane.name for export in self.exports}
        names = (f"{exporter.name}-{n}" if n > 1 else exporter.name for n in count(1))
        known = (one for one in self.runners if isinstance(one, ExporterRunner))
        runner = next((r for r in known if r.exporter is exporter), None) or ExporterRunner(
            exporter
        )
        lane = runner.make_lane(next(name for name in names if name not in taken), self.delivery)
        self.runners = list(dict.fromkeys([*self.runners, runner]))
        self.exports.append(export := Export(runner, self._add_lane(runner, lane)))
        self._update()
        return export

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
                if lane.is_retired and not runner.is_serving(lane):
                    if not lane.pending:
                        lane.remove()
                    if lane.is_removed:
                        self._forget(runner, lane)
        self.runners = [r for r in self.runners if r.is_bound or r.lanes or not r.is_idle]
        for lane in self.lanes():
            gone = self.past_lanes.get(lane.name)
            if gone and (left := lane.inherit_backlog(gone)):
                message = "%s: %d spooled event(s) now go to the sink that has taken this name"
                logger.warning(message, lane.name, left)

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
        lanes = [] if self.is_muted else [*route.own_lanes, *(one.lane for one in self.exports)]

        def taking(kind: str) -> tuple[Outlet, ...]:
            return *(lane for lane in lanes if kind in lane.sink.kinds), *map(Tap, self.taps)

        return replace(route, lanes=taking("tracking"), exposure_lanes=taking("feature"))

    def _update(self) -> None:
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
