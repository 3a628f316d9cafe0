"""Hooks that log and trace evaluations, and the call that publishes delivery metrics."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.hooks._logging import LoggingHook as LoggingHook
    from aioopenfeature.hooks._metrics import publish_metrics as publish_metrics
    from aioopenfeature.hooks._opentelemetry import OpenTelemetryHook as OpenTelemetryHook
