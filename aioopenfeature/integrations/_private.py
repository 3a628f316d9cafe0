"""The little that integrations need of an instance, and that has no public name."""

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature import api as process_wide
from aioopenfeature._core import export
from aioopenfeature._core.clients.listing import FailedListing
from aioopenfeature._core.lifetime.fork_and_exit import deliver_before_exit
from aioopenfeature._core.rq_warning import silence as silence_rq_warning

__all__ = [
    "FailedListing",
    "allow_start",
    "deliver_before_exit",
    "exportable_context",
    "has_spool",
    "run_in_background",
    "silence_rq_warning",
]


def _instance(api: object) -> OpenFeature:
    return api if isinstance(api, OpenFeature) else process_wide._instance


def run_in_background(api: OpenFeature) -> None:
    """Start the instance on the background loop, unless a loop owns it or it is stopped.

    Otherwise `track_nowait` would wait for the exit, and each short-lived loop, such as an async
    view's, would open and close the plugins.
    """
    _instance(api)._runtime.ensure_background()


async def allow_start(api: OpenFeature) -> None:
    """Let the next call start an instance that has been stopped."""
    await _instance(api)._runtime.allow_start()


def exportable_context(api: OpenFeature) -> EvaluationContext:
    """Give what `api.export_context()` does, before its dates are turned into text."""
    return export.exportable_context(_instance(api)._runtime)


def has_spool(api: OpenFeature) -> bool:
    """Say whether any sink keeps its events on disk, so that a false `persist` is a failure."""
    return any(lane.spool_directory for lane in _instance(api)._runtime.registry.lanes())
