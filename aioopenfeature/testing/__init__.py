"""Helpers for testing applications and plugins. None of them needs pytest."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.testing._exporter_contract import check_exporter as check_exporter
    from aioopenfeature.testing._overrides import FlagOverrides as FlagOverrides
    from aioopenfeature.testing._provider_contract import check_provider as check_provider
    from aioopenfeature.testing._recorder import Recorder as Recorder
