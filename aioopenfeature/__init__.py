"""An async-first OpenFeature SDK with tracking that never blocks and never loses count."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
    from aioopenfeature._contracts.exporter import Exporter
    from aioopenfeature._contracts.hook import FlagEvaluationOptions, Hook, HookContext
    from aioopenfeature._contracts.provider import Provider
    from aioopenfeature._core.clients.async_client import AsyncClient
    from aioopenfeature._core.clients.sync_client import SyncClient
    from aioopenfeature._core.config.entry_points import load_exporter, load_provider
    from aioopenfeature._core.instance import OpenFeature
    from aioopenfeature._model.events import ExposureEvent, TrackingEvent
    from aioopenfeature._model.flags import (
        FlagEvaluationDetails,
        FlagResolutionDetails,
        FlagType,
        Reason,
    )
    from aioopenfeature._model.split import Split
    from aioopenfeature._model.status import (
        EventDetails,
        Metadata,
        ProviderEvent,
        ProviderEventDetails,
        ProviderStatus,
    )
    from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
    from aioopenfeature._model.typed import Flag
    from aioopenfeature.errors import ErrorCode
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "AsyncClient": "._core.clients.async_client",
            "Delivery": "._contracts.delivery",
            "DeliveryStats": "._contracts.delivery",
            "ErrorCode": ".errors",
            "EvaluationContext": "._model.structure",
            "EventDetails": "._model.status",
            "Exporter": "._contracts.exporter",
            "ExposureEvent": "._model.events",
            "Flag": "._model.typed",
            "FlagEvaluationDetails": "._model.flags",
            "FlagEvaluationOptions": "._contracts.hook",
            "FlagResolutionDetails": "._model.flags",
            "FlagType": "._model.flags",
            "Hook": "._contracts.hook",
            "HookContext": "._contracts.hook",
            "Metadata": "._model.status",
            "OpenFeature": "._core.instance",
            "Provider": "._contracts.provider",
            "ProviderEvent": "._model.status",
            "ProviderEventDetails": "._model.status",
            "ProviderStatus": "._model.status",
            "Reason": "._model.flags",
            "Split": "._model.split",
            "SyncClient": "._core.clients.sync_client",
            "TrackingEvent": "._model.events",
            "TrackingEventDetails": "._model.structure",
            "load_exporter": "._core.config.entry_points",
            "load_provider": "._core.config.entry_points",
        },
    )

__all__ = [
    "AsyncClient",
    "Delivery",
    "DeliveryStats",
    "ErrorCode",
    "EvaluationContext",
    "EventDetails",
    "Exporter",
    "ExposureEvent",
    "Flag",
    "FlagEvaluationDetails",
    "FlagEvaluationOptions",
    "FlagResolutionDetails",
    "FlagType",
    "Hook",
    "HookContext",
    "Metadata",
    "OpenFeature",
    "Provider",
    "ProviderEvent",
    "ProviderEventDetails",
    "ProviderStatus",
    "Reason",
    "Split",
    "SyncClient",
    "TrackingEvent",
    "TrackingEventDetails",
    "load_exporter",
    "load_provider",
]
