"""Values and errors, to and from the types of `openfeature-sdk`.

Importing this module imports that SDK, so plugins import it inside `needs_extra`.
"""

from collections.abc import Mapping
from typing import Any

from openfeature import evaluation_context, event, exception, flag_evaluation, hook, track
from openfeature.client import ClientMetadata
from openfeature.provider import Metadata

from aioopenfeature._contracts.hook import HookContext
from aioopenfeature._model.flags import (
    FlagEvaluationDetails,
    FlagResolutionDetails,
    FlagType,
    Reason,
)
from aioopenfeature._model.snapshot import freeze_mapping, plain_copy, to_plain
from aioopenfeature._model.status import ProviderEventDetails
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
from aioopenfeature.errors import ErrorCode, OpenFeatureError

OFFICIAL_CHANGE = event.ProviderEvent.PROVIDER_CONFIGURATION_CHANGED

_CODES = {code.value: code for code in ErrorCode}
_REASONS = {reason.value: reason for reason in Reason}
_OFFICIAL_REASONS = {reason.value: reason for reason in flag_evaluation.Reason}


def to_official_context(context: EvaluationContext | None) -> evaluation_context.EvaluationContext:
    """Make a context of plain JSON data that its receiver may keep or change."""
    if context is None:
        return evaluation_context.EvaluationContext()
    return evaluation_context.EvaluationContext(
        to_plain(context.targeting_key), to_plain(context._fields)
    )


def to_official_tracking(details: TrackingEventDetails | None) -> track.TrackingEventDetails:
    """Make tracking details of plain JSON data: one odd value can cost a vendor a whole batch."""
    if details is None:
        return track.TrackingEventDetails()
    return track.TrackingEventDetails(to_plain(details.value), to_plain(details._fields))


def to_official_flag_type(flag_type: FlagType) -> flag_evaluation.FlagType:
    return flag_evaluation.FlagType(flag_type.value)


def to_official_hook_context(context: HookContext) -> hook.HookContext:
    """Make the context that an official hook expects, with empty `hook_data`."""
    client, provider = context.client_metadata, context.provider_metadata
    return hook.HookContext(
        context.flag_key,
        to_official_flag_type(context.flag_type),
        context.default_value,
        to_official_context(context.evaluation_context),
        None if client is None else ClientMetadata(client.name, client.domain),
        None if provider is None else Metadata(provider.name),
    )


def to_official_details(
    details: FlagEvaluationDetails[Any],
) -> flag_evaluation.FlagEvaluationDetails[Any]:
    """Make the details that an official hook expects."""
    return flag_evaluation.FlagEvaluationDetails(
        flag_key=details.flag_key,
        value=details.value,
        variant=details.variant,
        flag_metadata=to_plain(freeze_mapping(details.flag_metadata, "flag metadata")),
        reason=_OFFICIAL_REASONS.get(details.reason or "", details.reason),
        error_code=exception.ErrorCode(details.error_code) if details.error_code else None,
        error_message=details.error_message,
    )


def to_official_resolution(
    details: FlagEvaluationDetails[Any],
) -> flag_evaluation.FlagResolutionDetails[Any]:
    """Make a provider's answer. The official SDK takes only a dict or a list as an object."""
    official, value = to_official_details(details), details.value
    if not (details.error_code or isinstance(value, str | int | float | dict | list)):
        value = plain_copy(value)
    return flag_evaluation.FlagResolutionDetails(
        value=value,
        error_code=official.error_code,
        error_message=official.error_message,
        reason=official.reason,
        variant=official.variant,
        flag_metadata=official.flag_metadata,
    )


def to_official_event(details: ProviderEventDetails) -> event.ProviderEventDetails:
    """Make what a provider says with an event."""
    code = exception.ErrorCode(details.error_code) if details.error_code else None
    return event.ProviderEventDetails(
        details.flags_changed, details.message, code, dict(details.metadata)
    )


def to_official_error(error: Exception) -> Exception:
    """Give the official exception for one of ours. Any other comes back as it is."""
    if not isinstance(error, OpenFeatureError):
        return error
    code = _code(error.error_code) or ErrorCode.GENERAL
    if isinstance(error.__cause__, exception.OpenFeatureError) and (
        _code(error.__cause__.error_code) is code
    ):
        return error.__cause__  # It has crossed once already, and may be a vendor's subclass.
    official = exception.ErrorCode.to_exception(exception.ErrorCode(code), str(error))
    official.__cause__ = error
    return official


def from_official_details(details: Any) -> FlagResolutionDetails[Any]:
    """Read a provider's answer. Its value is not copied."""
    code, reason = _code(details.error_code), _text(details.reason)
    return FlagResolutionDetails(
        details.value,
        code,
        _text(details.error_message),
        Reason.ERROR if code else _REASONS.get(reason or "", reason),
        # Split calls a failure "control", which must not pass for an arm of an experiment.
        None if code else _text(details.variant),
        _metadata(details.flag_metadata),
    )


def from_official_error(error: Exception) -> Exception:
    """Give our exception for an official one, with that as its cause. Others come back as is."""
    if not isinstance(error, exception.OpenFeatureError):
        return error
    ours = ErrorCode.to_exception(_code(error.error_code), _text(error.error_message))
    ours.__cause__ = error
    return ours


def from_official_event(details: Any) -> ProviderEventDetails:
    """Read what a provider says with an event."""
    if details is None:
        return ProviderEventDetails()
    return ProviderEventDetails(
        None if details.flags_changed is None else list(details.flags_changed),
        _text(details.message),
        _code(details.error_code),
        _metadata(details.metadata),
    )


def context_changes(original: EvaluationContext, *results: object) -> EvaluationContext | None:
    """Find what a hook changed in `original`, from the contexts that it edited or returned.

    Hooks often return the whole context. Merging that would turn its datetimes into text.
    """
    given = to_official_context(original)
    key = given.targeting_key
    fields: dict[str, Any] = {}
    for result in results:
        if isinstance(result, evaluation_context.EvaluationContext | EvaluationContext):
            key = result.targeting_key or key
            fields.update(result.attributes or {})
    same = given.attributes
    changed = {
        name: value
        for name, value in fields.items()
        if name not in same or type(value) is not type(same[name]) or value != same[name]
    }
    if key == given.targeting_key:
        return EvaluationContext(None, changed) if changed else None
    return EvaluationContext(key, changed)


def _text(value: Any) -> str | None:
    """Providers give enums, indexes and exceptions where the specification has text."""
    if value is None or type(value) is str:
        return value
    return str(getattr(value, "value", value))


def _code(code: object) -> ErrorCode | None:
    return _CODES.get(_text(code) or "", ErrorCode.GENERAL) if code else None


def _metadata(metadata: Any) -> Mapping[str, Any]:
    if metadata and isinstance(metadata, Mapping):
        metadata = {key: value for key, value in metadata.items() if value is not None}
    return freeze_mapping(metadata, "a provider's metadata")
