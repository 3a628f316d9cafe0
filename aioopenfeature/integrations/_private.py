"""The little that integrations need of an instance, and that has no public name."""

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature import api as process_wide
from aioopenfeature._core.lifetime.fork_and_exit import deliver_before_exit

__all__ = ["allow_start", "deliver_before_exit", "run_in_background", "without_private_attributes"]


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


def without_private_attributes(api: OpenFeature, context: EvaluationContext) -> EvaluationContext:
    private = _instance(api)._runtime.dispatcher.private_attributes
    return context if private is None else private.remove_from(context)
