"""Runs the plugins of the official `openfeature-sdk`, and serves the libraries that call it."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature._bridge.provider import BridgedProvider
    from aioopenfeature.bridge._export import as_official_provider
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "BridgedProvider": ".._bridge.provider",
            "as_official_provider": "._export",
        },
    )

__all__ = [
    "BridgedProvider",
    "as_official_provider",
]
