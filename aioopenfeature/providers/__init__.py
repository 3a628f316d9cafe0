"""Providers, which resolve flags. Each imports its library when built."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.providers._file.provider import FileProvider
    from aioopenfeature.providers._goff.provider import GoFeatureFlagProvider
    from aioopenfeature.providers._in_memory import InMemoryFlag, InMemoryProvider
    from aioopenfeature.providers._multi.provider import MultiProvider
    from aioopenfeature.providers._ofrep.provider import OFREPProvider
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "FileProvider": "._file.provider",
            "GoFeatureFlagProvider": "._goff.provider",
            "InMemoryFlag": "._in_memory",
            "InMemoryProvider": "._in_memory",
            "MultiProvider": "._multi.provider",
            "OFREPProvider": "._ofrep.provider",
        },
    )

__all__ = [
    "FileProvider",
    "GoFeatureFlagProvider",
    "InMemoryFlag",
    "InMemoryProvider",
    "MultiProvider",
    "OFREPProvider",
]
