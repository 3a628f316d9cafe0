"""What a hook implements."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

import attrs
from msgspec import Struct, field

from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.private import PrivateAttributes
from aioopenfeature._model.status import ClientMetadata, Metadata
from aioopenfeature._model.structure import ContextLike, EvaluationContext


class HookContext(Struct, frozen=True):
    """The evaluation that a hook is running for. Only `hook_data` can be changed."""

    flag_key: str
    flag_type: FlagType
    default_value: Any
    evaluation_context: EvaluationContext
    client_metadata: ClientMetadata | None = None
    provider_metadata: Metadata | None = None
    #: This hook's own notes, kept from stage to stage of one evaluation.
    hook_data: dict[str, Any] = field(default_factory=dict)
    #: The instance's private attributes, for the built-in hooks.
    _private: PrivateAttributes | None = None


class Hook:
    """Runs around each evaluation. Override any of the stages, with `def` or `async def`."""

    def before(
        self, hook_context: HookContext, hints: Mapping[str, Any]
    ) -> ContextLike | Awaitable[ContextLike | None] | None:
        """Run before the provider. A context that it returns is merged over the evaluation's."""
        return None

    def after(
        self,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> Awaitable[None] | None:
        """Run after the provider has answered. Raising makes the evaluation fail."""
        return None

    def error(
        self, hook_context: HookContext, exception: Exception, hints: Mapping[str, Any]
    ) -> Awaitable[None] | None:
        """Run when the provider, or a `before` or `after` stage, has failed."""
        return None

    def finally_after(
        self,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> Awaitable[None] | None:
        """Run last, whatever happened, even if the evaluation was cancelled."""
        return None

    def supports_flag_value_type(self, flag_type: FlagType) -> bool:
        """Say whether to run for this type of flag. Asked once, when the hook is added."""
        return True


@attrs.frozen
class FlagEvaluationOptions:
    """Options for one evaluation.

    Args:
        hooks: Hooks for this evaluation alone.
        hook_hints: What every hook of this evaluation receives as `hints`.
        record_exposure: False records no exposure, and leaves that to `client.record_exposure`.
    """

    hooks: Sequence[Any] = ()
    hook_hints: Mapping[str, Any] = attrs.field(factory=dict)
    record_exposure: bool = attrs.field(default=True, kw_only=True)
