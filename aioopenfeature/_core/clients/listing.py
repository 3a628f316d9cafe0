"""Evaluating every flag at once, with no hooks and no exposures."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

import anyio

from aioopenfeature._core.cross_loop import blocking
from aioopenfeature._core.cross_loop.handover import reach
from aioopenfeature._core.evaluation.pipeline import by_deadline, evaluate, failure, unusable
from aioopenfeature._core.hooks import as_failure
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType, type_of
from aioopenfeature._model.snapshot import as_name
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature.errors import GeneralError


async def evaluate_all(
    runtime: Runtime, domain: str | None, context: EvaluationContext, *, is_async: bool
) -> dict[str, FlagEvaluationDetails[Any]]:
    """Give the details of each flag that the provider lists or a test overrides."""
    provider = runtime.registry.route(domain).provider
    timeout = runtime.evaluation_timeout
    try:
        pending = _resolve_all(runtime, provider, context, is_async)
        if timeout is not None and is_async:
            pending = by_deadline(anyio.current_time() + timeout, pending)
        answers = await pending
    except BaseException as raised:
        error = as_failure(raised)
        listeners = [one.on_listing_error for one in runtime.interceptors if one.on_listing_error]
        for listener in listeners:
            listener(error)
        if not listeners:
            runtime.dispatcher.mistakes.failed_listing(provider.metadata.name, error, context)
        answers = {}
    found = {key: await _details(provider, key, answer) for key, answer in answers.items()}
    for key, override in runtime.overrides.items():
        try:
            answer = await override(key, None, context, FlagType.OBJECT)
        except Exception as error:
            found[key] = failure(key, None, error)
        else:
            found[key] = await _details(provider, key, answer)
    return found


async def _resolve_all(
    runtime: Runtime, provider: ProviderRunner, context: EvaluationContext, is_async: bool
) -> dict[str, object]:
    method, timeout = provider.provider.resolve_all, runtime.evaluation_timeout
    if is_async:
        resolve_all = await reach(runtime, provider, method, timeout)
    else:
        resolve_all = blocking.reach(runtime, provider, method, timeout and monotonic() + timeout)
    if resolve_all is None:
        raise unusable(provider)
    provider.evaluations += 1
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


async def _details(provider: ProviderRunner, key: str, answer: Any) -> FlagEvaluationDetails[Any]:
    """Check an answer just as an evaluation of that one flag would."""

    async def resolve(*_: object) -> Any:
        return answer

    kind = type_of(getattr(answer, "value", None))
    return await evaluate(provider, resolve, key, kind, None, NO_CONTEXT, None, None)
