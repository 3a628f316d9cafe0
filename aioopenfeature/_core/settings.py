"""Checking and applying the arguments of `OpenFeature(...)` and `api.configure(...)`."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from aioopenfeature._bridge.adapt import as_provider
from aioopenfeature._concurrency import green
from aioopenfeature._concurrency.fork import notice_fork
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
    for name in names:
        check_text("a private attribute", name)
    if "targetingKey" in names or "targeting_key" in names:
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

    if green.is_eventlet_in_use() and (provider is not None or settings.get("exporters")):
        raise RuntimeError(green.EVENTLET_IS_UNSUPPORTED)

    notice_fork()
    registry = runtime.registry
    with runtime.lock:
        delivery = settings.pop("delivery", registry.delivery)
        exporters = settings.pop("exporters", registry.exporters)
        check_together(exporters, delivery)
        # A lane's settings are fixed, so new ones give each sink a new lane while the old drains.
        needs_new_lanes = delivery != registry.delivery
        registry.delivery = delivery
        for name, value in settings.items():
            keeper = runtime.dispatcher if name in _ON_DISPATCHER else runtime
            setattr(keeper, name, value)
        _replace_exporters(runtime, exporters, needs_new_lanes)
        new_providers: dict[str | None, object] = {} if provider is None else {None: provider}
        new_providers.update(domains.items())
        _replace_providers(runtime, new_providers, needs_new_lanes)
        runtime.reconcile()


def _replace_exporters(runtime: Runtime, exporters: list[Exporter], needs_new_lanes: bool) -> None:
    registry = runtime.registry
    for export in list(registry.exports):
        is_kept = any(export.runner.exporter is exporter for exporter in exporters)
        if needs_new_lanes or not is_kept:
            registry.remove_exporter(export)
    for exporter in exporters:
        if registry.find(exporter) is None:
            registry.add_exporter(exporter)


def _replace_providers(
    runtime: Runtime, providers: Mapping[str | None, object], needs_new_lanes: bool
) -> None:
    bound = {domain: route.given for domain, route in runtime.registry.routes.items()}
    for domain, provider in {**bound, **providers}.items():
        if needs_new_lanes or provider is not bound.get(domain):
            runtime.bind(provider, domain)
            runtime.registry.route(domain).provider.await_start(runtime.startup_timeout)
