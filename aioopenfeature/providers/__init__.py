"""Providers, which resolve flags. Each imports its library when built."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.providers._file.provider import FileProvider as FileProvider
    from aioopenfeature.providers._goff.provider import (
        GoFeatureFlagProvider as GoFeatureFlagProvider,
    )
    from aioopenfeature.providers._in_memory import InMemoryFlag as InMemoryFlag
    from aioopenfeature.providers._in_memory import InMemoryProvider as InMemoryProvider
    from aioopenfeature.providers._multi.provider import MultiProvider as MultiProvider
    from aioopenfeature.providers._ofrep.provider import OFREPProvider as OFREPProvider
