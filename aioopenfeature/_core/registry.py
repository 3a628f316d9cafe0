"""Which provider serves each domain, and which exporters there are."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count

import attrs

from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._core.binding import Binding
from aioopenfeature._core.managed import Managed
from aioopenfeature._core.managed_exporter import ManagedExporter, check_exporter, settings_for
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
        self.past_stats: dict[str, DeliveryStats] = {}
        self.bind(NoProvider(), None)

    def set_taps(self, taps: Iterable[Callable[[Event], object]]) -> None:
        self.taps = tuple(taps)
        self._update()

    def route(self, domain: str | None) -> Route:
        return self.routes.get(domain) or self.routes[None]

    def lanes(self) -> list[Lane]:
        return [lane for binding in self.bindings for lane in binding.lanes]

    def plugins(self) -> Iterator[Managed]:
        yield from (binding.plugin for binding in self.bindings)
        yield from self.closing

    def bind(self, given: object, domain: str | None) -> Binding:
        """Route a domain to a provider. The binding that this replaces is retired."""
        provider = as_provider(given)
        managed = next(
            (
                one
                for one in self.plugins()
                if isinstance(one, ManagedProvider)
                and one.provider._identity() is provider._identity()
            ),
            None,
        ) or ManagedProvider(provider, self._listener)
        others = [
            d for d, route in self.routes.items() if route.provider is managed and d != domain
        ]
        if others and provider.domain_scoped:
            where = "the default domain" if others[0] is None else f"the domain {others[0]!r}"
            raise ValueError(f"{managed.label} is domain-scoped, and already bound to {where}")
        if not others:
            managed.domain = domain
        name = "provider" if domain is None else f"provider:{domain}"
        binding = Binding(name, managed, given, [*managed.add_lanes(name, self.delivery)])
        if old := self.routes.get(domain):
            old.binding.is_retired = True
        self._publish(binding, lambda: self.routes.update({domain: Route(binding, managed)}))
        return binding

    def add_exporter(self, given: object) -> Binding:
        exporter = check_exporter(given)
        if self.find(exporter):
            raise ValueError(f"the exporter {exporter.name!r} has been added already")
        settings = settings_for(exporter, self.delivery)
        name = self._free_name(exporter, settings)
        managed = next(
            (
                p
                for p in self.plugins()
                if isinstance(p, ManagedExporter) and p.exporter is exporter
            ),
            None,
        ) or ManagedExporter(exporter)
        binding = Binding(name, managed, exporter, [(managed, managed.add_lane(name, settings))])
        self._publish(binding, lambda: self.exporters.append(binding))
        return binding

    def _free_name(self, exporter: Exporter, settings: Delivery) -> str:
        name = exporter.name
        if name == "provider" or name.startswith(("provider:", "provider/")):
            raise ValueError(f"an exporter cannot be named {name!r}: providers' lanes are")
        taken = {binding.name: binding for binding in self.exporters}
        if name not in taken:
            return name
        if settings.spool is not None or taken[name].lanes[0].spool:
            raise ValueError(
                f"two exporters are named {name!r}, so a spooled backlog could reach the wrong "
                "one: give each its own name="
            )
        return next(f"{name}-{n}" for n in count(2) if f"{name}-{n}" not in taken)

    def find(self, exporter: object) -> Binding | None:
        return next((binding for binding in self.exporters if binding.given is exporter), None)

    def remove_exporter(self, binding: Binding) -> None:
        binding.is_retired = True
        self.exporters.remove(binding)
        self._update()

    def forget(self, binding: Binding) -> None:
        """Drop a drained binding, keeping its counts."""
        self.past_stats = self._stats([binding])
        self.bindings = [one for one in self.bindings if one is not binding]
        binding.release_lanes()
        self._update()
        self.closing = [one for one in (*self.closing, binding.plugin) if not one.is_closed()]

    def stats(self) -> dict[str, DeliveryStats]:
        return self._stats(self.bindings)

    def _stats(self, bindings: list[Binding]) -> dict[str, DeliveryStats]:
        stats = dict(self.past_stats)
        for binding in bindings:
            for lane in binding.lanes:
                stats[binding.name] = total(stats.get(binding.name, DeliveryStats()), lane.stats())
        return stats

    def _publish(self, binding: Binding, enter: Callable[[], object]) -> None:
        self.bindings = [*self.bindings, binding]
        enter()
        self._update()

    def _update(self) -> None:
        def taking(kind: str) -> list[Outlet]:
            lanes = [one.lanes[0] for one in self.exporters if kind in one.given.kinds]
            return [*lanes, *map(Tap, self.taps)]

        for route in self.routes.values():
            route.lanes = (*route.binding.lanes, *taking("tracking"))
        self._dispatcher.set_lanes(self.lanes(), taking("feature"))
