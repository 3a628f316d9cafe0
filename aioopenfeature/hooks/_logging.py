"""The logging hook of the specification's Appendix A."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aioopenfeature._contracts.checks import check_switch, check_text
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import value_warnings
from aioopenfeature._model.snapshot import plain_copy
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature._wire.encoding import encode
from aioopenfeature.errors import ErrorCode, OpenFeatureError
from aioopenfeature.hooks._safe import masked


def _loggable(about: HookContext) -> EvaluationContext:
    context = about.evaluation_context
    return context if about._private is None else about._private.paths().remove_from(context)


class LoggingHook(Hook):
    """Logs the `before` and `after` stages of each evaluation at DEBUG, and `error` at ERROR.

    The message holds the fields as one line of JSON, and the record's `openfeature_evaluation`
    holds them as a dict.

    Args:
        include_evaluation_context: Whether to log the context. It includes the top-level private
            attributes, and leaves out those that are named by a dotted path.
        logger: A logger or its name. By default `aioopenfeature.evaluations`.
    """

    def __init__(
        self, include_evaluation_context: bool = False, logger: logging.Logger | str | None = None
    ) -> None:
        # `LoggingHook(my_logger)` must not turn the logging of users' data on.
        check_switch("include_evaluation_context", include_evaluation_context)
        if logger is None:
            logger = "aioopenfeature.evaluations"
        if not isinstance(logger, logging.Logger):
            logger = logging.getLogger(check_text("logger", logger))
        self._logger = logger
        self._with_context = include_evaluation_context

    def before(self, hook_context: HookContext, hints: Mapping[str, Any]) -> None:
        if self._logger.isEnabledFor(logging.DEBUG):
            self._log(logging.DEBUG, "before", hook_context)

    def after(
        self,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> None:
        if self._logger.isEnabledFor(logging.DEBUG):
            outcome = {"reason": details.reason, "variant": details.variant, "value": details.value}
            self._log(logging.DEBUG, "after", hook_context, **outcome)

    def error(
        self, hook_context: HookContext, exception: Exception, hints: Mapping[str, Any]
    ) -> None:
        if self._logger.isEnabledFor(logging.ERROR):
            code = ErrorCode.GENERAL
            if isinstance(exception, OpenFeatureError):
                code = exception.error_code
            hidden = hook_context.evaluation_context
            if self._with_context and _loggable(hook_context) == hidden:
                hidden = NO_CONTEXT
            message = masked(exception, hidden) or type(exception).__name__
            self._log(logging.ERROR, "error", hook_context, error_code=code, error_message=message)

    def _log(self, level: int, stage: str, about: HookContext, **outcome: object) -> None:
        fields = {
            "stage": stage,
            "domain": about.client_metadata and about.client_metadata.domain,
            "provider_name": about.provider_metadata and about.provider_metadata.name,
            "flag_key": about.flag_key,
            "default_value": about.default_value,
            **outcome,
        }
        try:
            fields = {name: plain_copy(value) for name, value in fields.items()}
            if self._with_context:
                fields["evaluation_context"] = _loggable(about).to_dict()
            extra = {"openfeature_evaluation": fields}
            self._logger.log(level, "Flag evaluation %s", encode(fields).decode(), extra=extra)
        except Exception as error:  # A broken filter or handler must not change a flag's value.
            with suppress(Exception):  # The warning may reach the same handler.
                value_warnings.warn("LoggingHook", "LoggingHook failed: %s", type(error).__name__)
