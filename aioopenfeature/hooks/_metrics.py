"""An instance's counts and health as OpenTelemetry metrics."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary, WeakSet

from aioopenfeature._contracts.checks import check_instance, check_text
from aioopenfeature._extras import needs_extra
from aioopenfeature.hooks._series import METRICS, Instance, Metric, count_evaluations

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider, Observation

_Sources: TypeAlias = dict[Any, dict[str, Any]]

# OpenTelemetry keeps only the first callback for an instrument's name, so that one must report
# every instance. Instances are held, so that the last collection still has their final counts.
_lock = threading.Lock()
_for_global_provider: _Sources = {}
_for_provider: "WeakKeyDictionary[MeterProvider, _Sources]" = WeakKeyDictionary()
_instrumented: "WeakSet[MeterProvider]" = WeakSet()


def publish_metrics(
    api: Instance | ModuleType,
    meter_provider: "MeterProvider | None" = None,
    *,
    attributes: Mapping[str, str | bool | int | float] | None = None,
) -> None:
    """Publish an instance's counts and health as metrics. Needs the extra `opentelemetry`.

    Delivery is read when metrics are collected, so tracking costs no more than before. Evaluations
    are counted from this call on. Calling it again for an instance only replaces its attributes.

    Args:
        api: An instance, or the module `aioopenfeature.api`.
        meter_provider: By default the global one, which may be set later.
        attributes: Added to each point. Instances with equal attributes are summed.
    """
    with needs_extra("opentelemetry", "publish_metrics"):
        from opentelemetry import metrics
    check_instance("api", api)
    if not callable(getattr(api, "stats", None)):
        raise TypeError(
            "api must be an OpenFeature instance or the module aioopenfeature.api, "
            f"not a {type(api).__name__}"
        )
    if not isinstance(meter_provider, metrics.MeterProvider | None):
        given = type(meter_provider).__name__
        raise TypeError(f"meter_provider must be a MeterProvider, not a {given}")
    own = _checked({} if attributes is None else attributes)

    with _lock:
        count_evaluations(api)
        if meter_provider is None:
            meter_provider = metrics.get_meter_provider()
            _for_global_provider[api] = own
        else:
            _for_provider.setdefault(meter_provider, {})[api] = own
        if meter_provider not in _instrumented:
            _instrument(meter_provider)
            _instrumented.add(meter_provider)


def _checked(attributes: object) -> dict[str, Any]:
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must be a mapping, not a {type(attributes).__name__}")
    for name, value in attributes.items():
        check_text("an attribute's name", name)
        if not isinstance(value, str | int | float):
            given = type(value).__name__
            raise TypeError(f"the attribute {name!r} must be text or a number, not a {given}")
    return dict(attributes)


def _instrument(provider: "MeterProvider") -> None:
    from opentelemetry.metrics import get_meter_provider

    # Until the global provider is set, a proxy stands in for it, and later hands its callbacks on.
    owner = None if provider is get_meter_provider() else provider
    meter = provider.get_meter("aioopenfeature")
    for metric in METRICS:
        create = getattr(meter, f"create_observable_{metric.instrument}")
        create(metric.name, [partial(_observe, owner, metric)], metric.unit, metric.description)


def _observe(owner: "MeterProvider | None", metric: Metric, _: object) -> Iterator["Observation"]:
    from opentelemetry.metrics import Observation, get_meter_provider

    provider = owner or get_meter_provider()
    sources = _for_provider.get(provider, {}).copy()
    if provider is get_meter_provider():
        sources.update(_for_global_provider)
    points: dict[frozenset[tuple[str, Any]], list[float]] = {}
    for api, attributes in sources.items():
        for labels, value in metric.read(api):
            points.setdefault(frozenset({**attributes, **labels}.items()), []).append(value)
    for series, values in points.items():
        yield Observation(metric.combine(values), dict(sorted(series)))
