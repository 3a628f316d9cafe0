"""Helpers for testing applications and plugins. None of them needs pytest."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.testing._exporter_contract import check_exporter
    from aioopenfeature.testing._overrides import FlagOverrides
    from aioopenfeature.testing._provider_contract import check_provider
    from aioopenfeature.testing._recorder import Recorder
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "FlagOverrides": "._overrides",
            "Recorder": "._recorder",
            "check_exporter": "._exporter_contract",
            "check_provider": "._provider_contract",
        },
    )

__all__ = [
    "FlagOverrides",
    "Recorder",
    "check_exporter",
    "check_provider",
]
