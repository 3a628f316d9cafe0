"""Runs providers and hooks that were written for the official `openfeature-sdk`."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.bridge._provider import BridgedProvider
else:
    __getattr__, __dir__ = _lazy_exports(__name__, {"._provider": ("BridgedProvider",)})

__all__ = ["BridgedProvider"]
