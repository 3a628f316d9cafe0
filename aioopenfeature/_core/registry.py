"""Which provider serves each domain, and which exporters there are."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, product
from typing import Any

import attrs

from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.managed import Managed
from aioopenfeature._core.managed_exporter import (
    ManagedExporter,
    check_exporter,
    check_together,
    settings_for,
)
from aioopenfeature._core.managed_provider import (
    Listener,
    ManagedProvider,
    NoProvider,
    as_provider,
)
from aioopenfeature._delivery.dispatcher import Dispatcher
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import total
from aioopenfeature._delivery.outlet import Outlet, Tap
from aioopenfeature._model.events import Event


@attrs.define
class Route:
    """All that a call needs to know about its domain."""

    binding: Binding
    provider: ManagedProvider
    #: Where a tracking event goes: to the provider if it tracks, and to exporters.
    lanes: tuple[Outlet, ...] = ()


class Registry:
    """Book-keeping only: the runtime starts, drains and closes what is listed here."""

    def __init__(self, dispatcher: Dispatcher, listener: Listener) -> None:
        #: For the test helpers: functions that see every event as it is made.
        self.taps: tuple[Callable[[Event], object], ...] = ()
        self._dispatcher = dispatcher
        self._listener = listener
        self.reset()

    def reset(self) -> None:
        self.delivery = Delivery()
        self.routes: dict[str | None, Route] = {}
        self.exporters: list[Binding] = []
        #: The bindings in use, and the retired ones that are still draining.
        self.bindings: list[Binding] = []
        #: Plugins that no binding uses, while they close.
        self.closing: list[Managed] = []
        self.forget_counts()
        self.bind(NoProvider(), None)

    def forget_counts(self) -> None:
        self._past_stats: dict[str, DeliveryStats] = {}
        #: The last lanes to go under each name. A slow thread may yet offer them an event.
        self._past_lanes: dict[str, tuple[Lane, ...]] = {}

    def set_taps(self, taps: Iterable[Callable[[Event], object]]) -> None:
        self.taps = tuple(taps)
        self._update()

    def route(self, domain: str | None) -> Route:
        return self.routes.get(domain) or self.routes[None]

    def lanes(self) -> list[Lane]:
        return [lane for binding in self.bindings for lane in binding.lanes]

    def plugins(self) -> Iterator[Managed]:
        yield from (plugin for binding in self.bindings for plugin in binding.plugins)
        yield from self.closing

    def bind(self, given: object, domain: str | None) -> Binding:
        """Route a domain to a provider. The binding that this replaces is retired."""
        known = [one for one in self.plugins() if isinstance(one, ManagedProvider)]
        managed = self._manage(as_provider(given), known)
        elsewhere = {
            one: other
            for other, route in self.routes.items()
            for one in route.provider.family()
            if other != domain
        }
        for one in managed.family():
            if one in elsewhere and one.provider.domain_scoped:
                where = (
                    "the default domain"
                    if elsewhere[one] is None
                    else f"the domain {elsewhere[one]!r}"
                )
                raise ValueError(f"{one.label} is domain-scoped, and already bound to {where}")
        for one in managed.family():
            if one not in elsewhere:
                if one.provider.domain_scoped and one.domain != domain:
                    one.start_over()
                one.domain = domain
        name = "provider" if domain is None else f"provider:{domain}"
        binding = Binding(name, managed, given, [*managed.add_lanes(name, self.delivery)])
        if old := self.routes.get(domain):
            old.binding.is_retired = True
        self.bindings = [*self.bindings, binding]
        # Other threads read routes without a lock, so one is whole before it is published.
        self.routes[domain] = Route(binding, managed, (*binding.lanes, *self._taking("tracking")))
        self._update()
        return binding

    def _manage(self, provider: Provider, known: list[ManagedProvider]) -> ManagedProvider:
        """One provider has one life, however often it is bound, wrapped or made a child."""
        for one in known:
            if one.provider._identity() is provider._identity():
                return one
        multi: Any = provider if hasattr(provider, "_enlist") else None
        children = multi._children if multi else ()
        members = tuple(self._manage(child, known) for child in children)
        if members:
            multi._enlist(members)
        known.append(ManagedProvider(provider, self._listener, members))
        return known[-1]

    def add_exporter(self, given: object) -> Binding:
        exporter = check_exporter(given)
        check_together([*(binding.given for binding in self.exporters), exporter], self.delivery)
        taken = {binding.name for binding in self.exporters}
        names = (f"{exporter.name}-{n}" if n > 1 else exporter.name for n in count(1))
        name = next(name for name in names if name not in taken)
        managed = next(
            (
                p
                for p in self.plugins()
                if isinstance(p, ManagedExporter) and p.exporter is exporter
            ),
            None,
        ) or ManagedExporter(exporter)
        lane = managed.add_lane(name, settings_for(exporter, self.delivery))
        binding = Binding(name, managed, exporter, [(managed, lane)])
        self.bindings = [*self.bindings, binding]
        self.exporters.append(binding)
        self._update()
        return binding

    def find(self, exporter: object) -> Binding | None:
        return next((binding for binding in self.exporters if binding.given is exporter), None)

    def remove_exporter(self, binding: Binding) -> None:
        binding.is_retired = True
        self.exporters.remove(binding)
        self._update()

    def forget(self, binding: Binding) -> None:
        """Drop a drained binding, keeping its counts."""
        if earlier := self._past_lanes.get(binding.name):
            self._past_stats = _add_up(self._past_stats, [(binding.name, earlier)])
        if binding.lanes:
            self._past_lanes[binding.name] = binding.lanes
        else:
            self._past_lanes.pop(binding.name, None)
        self.bindings = [one for one in self.bindings if one is not binding]
        binding.release_lanes()
        self._update()
        self.closing = [one for one in {*self.closing, *binding.plugins} if not one.is_closed()]

    def stats(self) -> dict[str, DeliveryStats]:
        live = [(binding.name, binding.lanes) for binding in self.bindings]
        return _add_up(self._past_stats, [*self._past_lanes.items(), *live])

    def _taking(self, kind: str) -> list[Outlet]:
        lanes = [one.lanes[0] for one in self.exporters if kind in one.given.kinds]
        return [*lanes, *map(Tap, self.taps)]

    def _update(self) -> None:
        for route in self.routes.values():
            route.lanes = (*route.binding.lanes, *self._taking("tracking"))
        self._dispatcher.set_lanes(self.lanes(), self._taking("feature"))
        for gone, lane in product(chain(*self._past_lanes.values()), self.lanes()):
            if gone.spool and lane.spool and gone.name == lane.name:
                gone.spool.hand_over(lane.spool)


def _add_up(
    start: dict[str, DeliveryStats], groups: list[tuple[str, tuple[Lane, ...]]]
) -> dict[str, DeliveryStats]:
    stats = dict(start)
    for name, lanes in groups:
        for lane in lanes:
            stats[name] = total(stats.get(name, DeliveryStats()), lane.stats())
    return stats
