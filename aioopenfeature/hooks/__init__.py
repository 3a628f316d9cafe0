"""Hooks that log and trace evaluations, and the call that publishes delivery metrics."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.hooks._logging import LoggingHook
    from aioopenfeature.hooks._metrics import publish_metrics
    from aioopenfeature.hooks._opentelemetry import OpenTelemetryHook
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "LoggingHook": "._logging",
            "OpenTelemetryHook": "._opentelemetry",
            "publish_metrics": "._metrics",
        },
    )

__all__ = [
    "LoggingHook",
    "OpenTelemetryHook",
    "publish_metrics",
]
