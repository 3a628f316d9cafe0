"""Hooks that log and trace evaluations, and the call that publishes delivery metrics."""

from aioopenfeature.hooks._logging import LoggingHook
from aioopenfeature.hooks._metrics import publish_metrics
from aioopenfeature.hooks._opentelemetry import OpenTelemetryHook

__all__ = ["LoggingHook", "OpenTelemetryHook", "publish_metrics"]
