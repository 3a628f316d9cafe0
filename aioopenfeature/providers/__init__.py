"""Providers, which resolve flags. Each imports its library when built."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.providers._file import FileProvider
    from aioopenfeature.providers._go_feature_flag import GoFeatureFlagProvider
    from aioopenfeature.providers._in_memory import InMemoryFlag, InMemoryProvider
    from aioopenfeature.providers._multi import MultiProvider
    from aioopenfeature.providers._ofrep import OFREPProvider
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "._file": ("FileProvider",),
            "._go_feature_flag": ("GoFeatureFlagProvider",),
            "._in_memory": ("InMemoryFlag", "InMemoryProvider"),
            "._multi": ("MultiProvider",),
            "._ofrep": ("OFREPProvider",),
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
