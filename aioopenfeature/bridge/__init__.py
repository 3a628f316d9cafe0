"""Runs the plugins of the official `openfeature-sdk`, and serves the libraries that call it."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.bridge._export import as_official_provider as as_official_provider
    from aioopenfeature.bridge._provider import BridgedProvider as BridgedProvider
