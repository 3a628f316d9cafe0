"""Evaluating a flag whose type may be unknown, without putting the user in an experiment."""

from collections.abc import Mapping
from typing import Any

from aioopenfeature._cli.instances import running
from aioopenfeature._cli.output import Failure
from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._go_feature_flag import GoFeatureFlagProvider

_UNSEEN = FlagEvaluationOptions(record_exposure=False)


async def evaluate(
    api: OpenFeature,
    domain: str | None,
    flag: str,
    defaults: Mapping[str, Any],
    context: EvaluationContext,
) -> tuple[str, FlagEvaluationDetails[Any]]:
    """Try each type of `defaults` until one fits, and return it with the answer."""
    operations, client = Operations(api), api.get_client(domain)
    if isinstance(provider := api.get_provider(domain), GoFeatureFlagProvider):
        provider._in_bulk = True  # The relay records an exposure for any other evaluation.
    async with running(api):
        if why := await operations.provider_trouble(domain):
            raise Failure(why)
        operations.ask_once(domain, flag)
        for kind, default in defaults.items():
            details = await getattr(client, f"get_{kind}_details")(flag, default, context, _UNSEEN)
            if details.error_code != ErrorCode.TYPE_MISMATCH:
                break
    return kind, details
