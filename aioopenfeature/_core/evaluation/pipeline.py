"""The evaluation pipeline: hooks, the provider, and the check of its answer."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from aioopenfeature._core.hooks import HookRun, as_failure
from aioopenfeature._core.runners.provider import ProviderRunner, Resolve, message_of
from aioopenfeature._model.flags import (
    FlagEvaluationDetails,
    FlagResolutionDetails,
    FlagType,
    Reason,
)
from aioopenfeature._model.snapshot import EMPTY, FrozenDict, as_name, freeze_mapping
from aioopenfeature._model.split import Split
from aioopenfeature._model.status import ProviderStatus
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._model.typed import Flag, as_flag_value
from aioopenfeature.errors import (
    ErrorCode,
    GeneralError,
    OpenFeatureError,
    ProviderFatalError,
    ProviderNotReadyError,
    TypeMismatchError,
)

T = TypeVar("T")

_USUAL_TYPE = {
    FlagType.BOOLEAN: bool,
    FlagType.STRING: str,
    FlagType.INTEGER: int,
    FlagType.FLOAT: float,
    FlagType.OBJECT: dict,
}


async def evaluate(
    provider: ProviderRunner,
    resolve: Resolve | None,
    key: str,
    kind: FlagType,
    default: Any,
    context: EvaluationContext,
    hooks: HookRun | None,
    deadline: float | None,
    flag: Flag[Any] | None = None,
) -> FlagEvaluationDetails[Any]:
    """Evaluate one flag. Only cancellation raises. An unusable provider has no `resolve`.

    With a `flag`, the result has its type, while the provider and the hooks see plain data.
    `deadline` is on the running loop's clock, so a sync caller passes none.

    This is one long function because it is the hot path, where each further call is felt. Each
    test of an exact type lets the usual answer through, and leaves the rest to a helper.
    """
    metadata: Mapping[str, Any] = EMPTY
    in_progress = provider.evaluations
    try:
        in_progress.append(None)  # It is in the `try`, as a signal handler may raise just after it.
        try:
            if hooks is not None:
                before = hooks.before()
                await (before if deadline is None else by_deadline(deadline, before))
                context = hooks.context
            if resolve is None:
                raise unusable(provider)
            pending = resolve(key, default, context, kind)
            answer = await (pending if deadline is None else by_deadline(deadline, pending))

            split = answer.split if type(answer) is FlagResolutionDetails else _split_of(answer)
            value, variant, metadata = answer.value, answer.variant, answer.flag_metadata
            if type(metadata) is not FrozenDict:
                metadata = freeze_mapping(metadata, "flag metadata")
            if answer.error_code:
                raise ErrorCode.to_exception(answer.error_code, answer.error_message)
            if type(value) is not _USUAL_TYPE[kind]:
                value = _fit(as_flag_value(value) if flag else value, kind, default, answer.reason)
            if type(variant) is not str and variant is not None:
                variant = as_name(variant) or str(variant)
            reason = answer.reason
            if type(reason) is not Reason and not isinstance(reason, str) and reason is not None:
                reason = as_name(reason) or Reason.UNKNOWN
            if flag is not None:
                typed = flag._read(value, reason)
            if split is None:
                details = FlagEvaluationDetails(key, value, variant, metadata, reason)
            elif type(split) is Split:
                details = FlagEvaluationDetails(key, value, variant, metadata, reason, split=split)
            else:
                raise GeneralError(f"the provider's split is a {type(split).__name__}, not a Split")

            if hooks is not None:
                after = hooks.after(details)
                await (after if deadline is None else by_deadline(deadline, after))
        except BaseException as raised:
            error = as_failure(raised)
            details = failure(key, default, error, metadata)
            if hooks is not None:
                await hooks.within(deadline, hooks.error, error)
        if hooks is not None:
            if deadline is None:
                await hooks.finally_after(details)
            else:
                await hooks.within(deadline, hooks.finally_after, details)
        if flag is None:
            return details
        return replace(details, value=flag.default if details.error_code else typed)
    except BaseException as raised:
        if hooks is not None and not isinstance(raised, GeneratorExit):
            details = failure(key, default, GeneralError("cancelled"))
            await hooks.finish_interrupted(details)
        raise
    finally:
        in_progress.pop()
        if not provider.is_usable:  # Its shutdown may be waiting for this.
            provider.changed.notify()


async def by_deadline(deadline: float, pending: Awaitable[T]) -> T:
    with anyio.CancelScope(deadline=deadline):
        return await pending
    raise GeneralError("the evaluation timed out")


def _split_of(answer: object) -> Split | None:
    """Look at an answer of another class than ours, such as the official SDK's."""
    if not hasattr(answer, "flag_metadata"):
        raise GeneralError(f"the provider gave a {type(answer).__name__}, not details")
    split = getattr(answer, "split", None)
    return split if type(split) is Split else None


def unusable(provider: ProviderRunner) -> OpenFeatureError:
    if provider.status is ProviderStatus.FATAL:
        return ProviderFatalError(provider.status_details.message)
    return ProviderNotReadyError(f"{provider.label} is not ready")


def _fit(value: Any, kind: FlagType, default: Any, reason: str | None) -> Any:
    """Check a value that is not of exactly the usual type for its flag."""
    # A provider that has no value for a flag leaves it to the caller's default.
    declined = reason in (Reason.DISABLED, Reason.DEFAULT) or default is None
    if declined and (value is None or value is default):
        return default
    if kind is FlagType.OBJECT:
        if isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes):
            return value
    elif not isinstance(value, bool):
        if kind is FlagType.FLOAT and isinstance(value, int | float):
            return float(value)
        if isinstance(value, _USUAL_TYPE[kind]):
            return value
    raise TypeMismatchError(f"Expected a value of type {kind}, not {type(value).__name__}")


def failure(
    key: str, default: T, error: Exception, metadata: Mapping[str, Any] = EMPTY
) -> FlagEvaluationDetails[T]:
    code, message = ErrorCode.GENERAL, message_of(error)
    if isinstance(error, OpenFeatureError):
        code = ErrorCode.to_exception(error.error_code, None).error_code
    return FlagEvaluationDetails(key, default, None, metadata, Reason.ERROR, code, message)
