"""An async-first OpenFeature SDK with tracking that never blocks and never loses count."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature._contracts.delivery import Delivery, DeliveryStats
    from aioopenfeature._contracts.exporter import Exporter
    from aioopenfeature._contracts.hook import FlagEvaluationOptions, Hook, HookContext
    from aioopenfeature._contracts.provider import Provider
    from aioopenfeature._core.client import AsyncClient
    from aioopenfeature._core.instance import OpenFeature
    from aioopenfeature._core.plugins import load_exporter, load_provider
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
    from aioopenfeature.errors import ErrorCode
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "._contracts.delivery": ("Delivery", "DeliveryStats"),
            "._contracts.exporter": ("Exporter",),
            "._contracts.hook": ("FlagEvaluationOptions", "Hook", "HookContext"),
            "._contracts.provider": ("Provider",),
            "._core.client": ("AsyncClient",),
            "._core.instance": ("OpenFeature",),
            "._core.plugins": ("load_exporter", "load_provider"),
            "._model.events": ("ExposureEvent", "TrackingEvent"),
            "._model.flags": (
                "FlagEvaluationDetails",
                "FlagResolutionDetails",
                "FlagType",
                "Reason",
            ),
            "._model.split": ("Split",),
            "._model.status": (
                "EventDetails",
                "Metadata",
                "ProviderEvent",
                "ProviderEventDetails",
                "ProviderStatus",
            ),
            "._model.structure": ("EvaluationContext", "TrackingEventDetails"),
            ".errors": ("ErrorCode",),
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
    "TrackingEvent",
    "TrackingEventDetails",
    "load_exporter",
    "load_provider",
]
