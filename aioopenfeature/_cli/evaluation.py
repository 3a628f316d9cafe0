"""Evaluating a flag whose type may be unknown, without putting the user in an experiment."""

from collections.abc import Mapping
from typing import Any

from aioopenfeature._cli.instances import running, trouble
from aioopenfeature._cli.output import Failure
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._go_feature_flag import GoFeatureFlagProvider
from aioopenfeature.providers._ofrep_wire import Answer


async def evaluate(
    api: OpenFeature,
    domain: str | None,
    flag: str,
    defaults: Mapping[str, Any],
    context: EvaluationContext,
) -> tuple[str, FlagEvaluationDetails[Any]]:
    """Try each type of `defaults` until one fits, and return it with the answer."""
    runtime, client = api._runtime, api.get_client(domain)
    managed = runtime.registry.route(domain).provider
    if isinstance(managed.provider, GoFeatureFlagProvider):
        managed.provider._in_bulk = True  # The relay records an exposure for any other evaluation.
    async with running(api):
        await managed.changed.wait_until(managed.is_settled, runtime.startup_timeout)
        if why := trouble(managed):
            raise Failure(f"{managed.label} {why}")
        answers: list[Answer] = []

        async def resolve(key: str, default: Any, who: EvaluationContext, kind: FlagType) -> Answer:
            # A provider that leaves the type check to the SDK need not be asked for each type.
            if not answers or getattr(answers[-1], "error_code", None):
                answers.append(await managed.resolve(key, default, who, kind))
            return answers[-1]

        runtime.overrides = {flag: resolve}
        for kind, default in defaults.items():
            details = await getattr(client, f"get_{kind}_details")(flag, default, context)
            if details.error_code != ErrorCode.TYPE_MISMATCH:
                break
    return kind, details
