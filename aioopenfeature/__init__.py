"""An async-first OpenFeature SDK with tracking that never blocks and never loses count."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature._contracts.delivery import Delivery as Delivery
    from aioopenfeature._contracts.delivery import DeliveryStats as DeliveryStats
    from aioopenfeature._contracts.exporter import Exporter as Exporter
    from aioopenfeature._contracts.hook import FlagEvaluationOptions as FlagEvaluationOptions
    from aioopenfeature._contracts.hook import Hook as Hook
    from aioopenfeature._contracts.hook import HookContext as HookContext
    from aioopenfeature._contracts.provider import Provider as Provider
    from aioopenfeature._core.clients.async_client import AsyncClient as AsyncClient
    from aioopenfeature._core.clients.sync_client import SyncClient as SyncClient
    from aioopenfeature._core.config.entry_points import load_exporter as load_exporter
    from aioopenfeature._core.config.entry_points import load_provider as load_provider
    from aioopenfeature._core.instance import OpenFeature as OpenFeature
    from aioopenfeature._model.events import ExposureEvent as ExposureEvent
    from aioopenfeature._model.events import TrackingEvent as TrackingEvent
    from aioopenfeature._model.flags import FlagEvaluationDetails as FlagEvaluationDetails
    from aioopenfeature._model.flags import FlagResolutionDetails as FlagResolutionDetails
    from aioopenfeature._model.flags import FlagType as FlagType
    from aioopenfeature._model.flags import Reason as Reason
    from aioopenfeature._model.split import Split as Split
    from aioopenfeature._model.status import EventDetails as EventDetails
    from aioopenfeature._model.status import Metadata as Metadata
    from aioopenfeature._model.status import ProviderEvent as ProviderEvent
    from aioopenfeature._model.status import ProviderEventDetails as ProviderEventDetails
    from aioopenfeature._model.status import ProviderStatus as ProviderStatus
    from aioopenfeature._model.structure import EvaluationContext as EvaluationContext
    from aioopenfeature._model.structure import TrackingEventDetails as TrackingEventDetails
    from aioopenfeature._model.typed import Flag as Flag
    from aioopenfeature.errors import ErrorCode as ErrorCode
