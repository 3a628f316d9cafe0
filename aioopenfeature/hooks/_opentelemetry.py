"""The span-event hook of the specification's Appendix D."""

from collections.abc import Callable, Iterable, Mapping
from inspect import iscoroutinefunction
from traceback import walk_tb
from typing import Any

from msgspec.structs import replace

from aioopenfeature._contracts.checks import check_items, check_switch, check_text
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.snapshot import plain_copy
from aioopenfeature._wire import semconv
from aioopenfeature.hooks._safe import masked

AttributeMapper = Callable[[HookContext, FlagEvaluationDetails[Any]], Mapping[str, Any] | None]


class OpenTelemetryHook(Hook):
    """Adds a `feature_flag.evaluation` event to the current span. Needs the extra `opentelemetry`.

    Of the context, only the targeting key is recorded. With no recording span it does nothing.

    Args:
        attribute_mapper: A `def` from the hook context and the details to more attributes.
        exclude_attributes: Attributes to leave out, such as `feature_flag.result.value`.
        exclude_exceptions: Whether to leave out the `exception` event of a failed evaluation.
    """

    def __init__(
        self,
        *,
        attribute_mapper: AttributeMapper | None = None,
        exclude_attributes: Iterable[str] = (),
        exclude_exceptions: bool = False,
    ) -> None:
        with needs_extra("opentelemetry", "OpenTelemetryHook"):
            from opentelemetry.trace import get_current_span
        if attribute_mapper is not None and (
            not callable(attribute_mapper) or iscoroutinefunction(attribute_mapper)
        ):
            raise TypeError("attribute_mapper must be a plain function, written with `def`")
        names = check_items("exclude_attributes", exclude_attributes)
        self._current_span = get_current_span
        self._mapper = attribute_mapper
        self._excluded = frozenset(check_text("an excluded attribute", name) for name in names)
        self._exclude_exceptions = check_switch("exclude_exceptions", exclude_exceptions)

    def error(
        self, hook_context: HookContext, exception: Exception, hints: Mapping[str, Any]
    ) -> None:
        span = self._current_span()
        if self._exclude_exceptions or not span.is_recording():
            return
        # Not `record_exception`: it writes this message, and those of its causes, as they are.
        kind = type(exception)
        attributes = {
            "exception.type": f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."),
            "exception.message": masked(exception, hook_context.evaluation_context),
            "exception.stacktrace": _stack(exception),
            "feature_flag.key": plain_copy(hook_context.flag_key),
        }
        span.add_event("exception", self._allowed(attributes))

    def finally_after(
        self,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> None:
        span = self._current_span()
        if not span.is_recording():
            return
        context, provider = hook_context.evaluation_context, hook_context.provider_metadata
        message = details.error_message and masked(details.error_message, context)
        is_scalar = type(details.value) in (bool, str, int)
        attributes: dict[str, Any] = semconv.evaluation_attributes(
            details if is_scalar else replace(details, value=plain_copy(details.value)),
            targeting_key=context.targeting_key,
            provider_name=provider.name if provider else None,
            error_message=message,
        )
        if message:  # Appendix D's name for what the conventions call `feature_flag.error.message`.
            attributes["error.message"] = message
        try:
            if self._mapper is not None:
                attributes.update(self._mapper(hook_context, details) or ())
        finally:  # The core reports a mapper's error, and the event is still worth having.
            span.add_event(semconv.EVALUATION_EVENT, self._allowed(attributes))

    def _allowed(self, attributes: dict[str, Any]) -> dict[str, Any]:
        for name in self._excluded:
            attributes.pop(name, None)
        return attributes


def _stack(exception: Exception) -> str:
    """Give the frames without their source lines, which would be read from disk on the loop."""
    return "".join(
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in walk_tb(exception.__traceback__)
    )
