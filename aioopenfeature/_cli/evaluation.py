"""Evaluating flags whose types may be unknown, without putting the user in an experiment."""

from collections.abc import Mapping
from typing import Any

from aioopenfeature._cli.instances import build, load, provider_for, running
from aioopenfeature._cli.output import Failure
from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.snapshot import Snapshot, to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.failures import describe
from aioopenfeature.errors import ErrorCode

_UNSEEN = FlagEvaluationOptions(record_exposure=False)


def instance_for(path: str, domain: str | None) -> OpenFeature:
    """Build an instance of only the provider that serves a domain."""
    config = load(path)
    providers = provider_for(config, domain)
    if not providers:
        domains = f"; --domain can be {', '.join(config.domains)}" if config.domains else ""
        raise Failure(f"{path} has no [provider]{domains}")
    return build(config, providers, [], spooled=False)


async def evaluate(
    api: OpenFeature,
    domain: str | None,
    flag: str,
    defaults: Mapping[str, Any],
    context: EvaluationContext,
) -> tuple[str, FlagEvaluationDetails[Any]]:
    """Try each type of `defaults` until one fits, and return it with the answer."""
    operations, client = Operations(api), api.get_client(domain)
    if isinstance(provider := api.get_provider(domain), Provider):
        provider._stop_remote_exposures()
    async with running(api):
        if why := await operations.provider_trouble(domain):
            raise Failure(why)
        operations.ask_once(domain, flag)
        for kind, default in defaults.items():
            details = await getattr(client, f"get_{kind}_details")(flag, default, context, _UNSEEN)
            if details.error_code != ErrorCode.TYPE_MISMATCH:
                break
    return kind, details


async def evaluate_all(
    api: OpenFeature, domain: str | None, context: EvaluationContext
) -> Mapping[str, FlagEvaluationDetails[Any]]:
    operations = Operations(api)
    errors = operations.collect_listing_errors()
    async with running(api):
        if why := await operations.provider_trouble(domain):
            raise Failure(why)
        answers = await api.get_client(domain).get_all_details(context)
    if not errors:
        return answers
    provider = api.get_provider_metadata(domain).name
    if isinstance(errors[0], NotImplementedError):
        raise Failure(f"{provider} cannot list its flags: ask for one with `aioopenfeature eval`")
    raise Failure(f"{provider} did not list its flags: {describe(errors[0])}")


def as_json(details: FlagEvaluationDetails[Any], kind: str | None) -> dict[str, Any]:
    split = details.split
    return {
        "flag": details.flag_key,
        "type": kind,
        "value": to_plain(Snapshot().field("value", details.value)),
        "variant": details.variant,
        "reason": details.reason,
        "split": None if split is None else {"weights": dict(split.weights), "unit": split.unit},
        "metadata": to_plain(details.flag_metadata),
        "error_code": details.error_code,
        "error_message": details.error_message,
    }
