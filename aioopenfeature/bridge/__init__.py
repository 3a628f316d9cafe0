"""Runs providers and hooks that were written for the official `openfeature-sdk`."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.bridge._provider import BridgedProvider as BridgedProvider
