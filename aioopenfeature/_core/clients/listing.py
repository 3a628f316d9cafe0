"""Evaluating every flag at once, with no hooks and no exposures."""

from collections.abc import Mapping
from typing import Any

from aioopenfeature._core.cross_loop.access import Access
from aioopenfeature._core.evaluation.pipeline import evaluate, failure, unusable
from aioopenfeature._core.hooks import as_failure
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType, type_of
from aioopenfeature._model.snapshot import as_name
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature.errors import GeneralError


class FailedListing(dict[str, FlagEvaluationDetails[Any]]):
    """The result when the provider could not list its flags, as against having none."""


async def evaluate_all(
    runtime: Runtime, access: Access, domain: str | None, context: EvaluationContext
) -> dict[str, FlagEvaluationDetails[Any]]:
    """Give the details of each flag that the provider lists or a test overrides."""
    provider = runtime.registry.route(domain).provider
    deadline = access.deadline()
    found: dict[str, FlagEvaluationDetails[Any]]
    try:
        answers = await access.within(deadline, _resolve_all(access, provider, context, deadline))
    except BaseException as raised:
        error = as_failure(raised)
        listeners = [one.on_listing_error for one in runtime.interceptors if one.on_listing_error]
        for listener in listeners:
            listener(error)
        if not listeners:
            runtime.dispatcher.mistakes.failed_listing(provider.metadata.name, error, context)
        found = FailedListing()
    else:
        found = await _checked(provider, answers)
    for key, override in runtime.overrides.items():
        try:
            answer = await override(key, None, context, FlagType.OBJECT)
        except Exception as error:
            found[key] = failure(key, None, error)
        else:
            found.update(await _checked(provider, {key: answer}))
    return found


async def _resolve_all(
    access: Access, provider: ProviderRunner, context: EvaluationContext, deadline: float | None
) -> dict[str, object]:
    method = provider.provider.resolve_all
    resolve_all = await access.reach(provider, method, provider.listing_placement, deadline)
    if resolve_all is None:
        raise unusable(provider)
    provider.begin_evaluation()
    try:
        answers = await resolve_all(context)
    finally:
        provider.end_evaluation()
    if not isinstance(answers, Mapping):
        raise GeneralError(f"resolve_all gave a {type(answers).__name__}, not a mapping")
    return {
        key if type(key) is str else as_name(key) or str(key): answer
        for key, answer in answers.items()
    }


async def _checked(
    provider: ProviderRunner, answers: Mapping[str, object]
) -> dict[str, FlagEvaluationDetails[Any]]:
    """Check each answer just as an evaluation of that one flag would."""

    async def resolve(key: str, default: object, context: object, kind: FlagType) -> Any:
        return answers[key]

    checked = {}
    for key, answer in answers.items():
        kind = type_of(getattr(answer, "value", None))
        checked[key] = await evaluate(provider, resolve, key, kind, None, NO_CONTEXT, None, None)
    return checked
