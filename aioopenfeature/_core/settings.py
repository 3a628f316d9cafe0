"""Checking and applying the arguments of `OpenFeature(...)` and `api.configure(...)`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from aioopenfeature._bridge.adapt import as_provider
from aioopenfeature._contracts.checks import check_function, check_items, check_seconds, check_text
from aioopenfeature._contracts.delivery import Delivery, check_delivery
from aioopenfeature._contracts.exporter import Exporter
from aioopenfeature._core.hooks import stages_of
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.exporter import check_exporter, check_together
from aioopenfeature._model.events import Event
from aioopenfeature._model.log import logger
from aioopenfeature._model.private import PrivateAttributes
from aioopenfeature._model.snapshot import EMPTY
from aioopenfeature._model.structure import ContextLike, check_context

#: It is given an event of either kind. `Any` lets a function be annotated for only one.
BeforeSend = Callable[[Any], Event | None]
#: The settings that the dispatcher keeps, under the same names.
_ON_DISPATCHER = {"before_send", "private_attributes", "exposure_window", "exposure_attributes"}


class Settings(TypedDict, total=False):
    exporters: Iterable[Exporter]
    hooks: Iterable[Any]
    context: ContextLike | None
    delivery: Delivery
    private_attributes: Iterable[str]
    exposure_window: float
    evaluation_timeout: float | None
    startup_timeout: float
    shutdown_timeout: float
    exposure_attributes: Iterable[str]
    before_send: BeforeSend | None


def _private(given: Iterable[str]) -> PrivateAttributes | None:
    names = check_items("private_attributes", given)
    if {"targetingKey", "targeting_key"} & {check_text("a private attribute", n) for n in names}:
        raise ValueError(
            "the targeting key cannot be private, because it joins events to exposures: "
            "pass a pseudonym as the key"
        )
    for name in names:
        if name.startswith("/") or "*" in name:
            logger.warning(
                "The private attribute %r is not a pattern, and removes only an attribute of that "
                "very name. To reach into a mapping, use dots, as in 'billing.card'",
                name,
            )
    return PrivateAttributes(names) if names else None


def _exposure_attributes(given: Iterable[str]) -> tuple[str, ...]:
    names = check_items("exposure_attributes", given)
    return tuple(check_text("an exposure attribute", name) for name in names)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "exporters": lambda given: [check_exporter(one) for one in check_items("exporters", given)],
    "hooks": stages_of,
    "context": check_context,
    "delivery": lambda given: check_delivery(given) or Delivery(),
    "private_attributes": _private,
    "exposure_window": partial(check_seconds, "exposure_window", zero=True),
    "evaluation_timeout": lambda s: None if s is None else check_seconds("evaluation_timeout", s),
    "startup_timeout": partial(check_seconds, "startup_timeout", zero=True),
    "shutdown_timeout": partial(check_seconds, "shutdown_timeout", zero=True),
    "exposure_attributes": _exposure_attributes,
    "before_send": lambda given: None if given is None else check_function("before_send", given),
}


def apply_settings(
    runtime: Runtime,
    provider: object,
    domains: Mapping[str, object] = EMPTY,
    /,
    **given: Unpack[Settings],
) -> None:
    """Check everything first, and then replace what was passed. The rest stays as it is."""
    if unknown := given.keys() - _CHECKS.keys():
        raise TypeError(f"unknown setting {min(unknown)!r}; the settings are {', '.join(_CHECKS)}")
    settings = {name: _CHECKS[name](value) for name, value in given.items()}
    if provider is not None:
        as_provider(provider)

    registry, dispatcher = runtime.registry, runtime.dispatcher
    with runtime.lock:
        delivery = settings.pop("delivery", registry.delivery)
        exporters = settings.pop("exporters", registry.exporters)
        check_together(exporters, delivery)
        # A lane's settings are fixed, so new ones give each sink a new lane while the old drains.
        relane, registry.delivery = delivery != registry.delivery, delivery
        for name in settings.keys() & _ON_DISPATCHER:
            setattr(dispatcher, name, settings.pop(name))
        for name, value in settings.items():
            setattr(runtime, name, value)

        for export in list(registry.exports):
            if relane or not any(export.runner.exporter is exporter for exporter in exporters):
                registry.remove_exporter(export)
        for exporter in exporters:
            if registry.find(exporter) is None:
                registry.add_exporter(exporter)
        bound = {domain: route.given for domain, route in registry.routes.items()}
        default = bound[None] if provider is None else provider
        for domain, wanted in (bound | {None: default} | dict(domains)).items():
            if relane or wanted is not bound.get(domain):
                runtime.bind(wanted, domain)
                registry.route(domain).provider.await_start(runtime.startup_timeout)
        runtime.reconcile()
