"""The logging hook of the specification's Appendix A."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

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


class _StructuredLogger(Protocol):
    """A logger of structlog, bound or not."""

    def bind(self, **fields: Any) -> Any: ...


class _StandardOutput:
    """Writes to a logger of the standard library."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger

    def is_enabled_for(self, level: int) -> bool:
        return self._logger.isEnabledFor(level)

    def write(self, level: int, fields: dict[str, Any]) -> None:
        extra = {"openfeature_evaluation": fields}
        self._logger.log(level, "Flag evaluation %s", encode(fields).decode(), extra=extra)


class _StructuredOutput:
    """Writes to a logger of structlog. It binds anew each time, as that may be configured later."""

    def __init__(self, logger: _StructuredLogger) -> None:
        self._logger = logger

    def is_enabled_for(self, level: int) -> bool:
        # Ask the class, because structlog's generic logger takes any other name for a level.
        with suppress(Exception):
            bound = self._logger.bind()
            return bool(type(bound).is_enabled_for(bound, level))
        return True  # This kind of logger cannot say, so its processors decide.

    def write(self, level: int, fields: dict[str, Any]) -> None:
        bound = self._logger.bind(**fields)
        log = bound.error if level == logging.ERROR else bound.debug
        log("Flag evaluation")


def _output_for(logger: Any) -> _StandardOutput | _StructuredOutput:
    if logger is None:
        logger = "aioopenfeature.evaluations"
    if isinstance(logger, logging.Logger):
        return _StandardOutput(logger)
    if hasattr(logger, "bind"):
        return _StructuredOutput(logger)
    return _StandardOutput(logging.getLogger(check_text("logger", logger)))


class LoggingHook(Hook):
    """Logs the `before` and `after` stages of each evaluation at DEBUG, and `error` at ERROR.

    The message holds the fields as one line of JSON, and the record's `openfeature_evaluation`
    holds them as a dict. A structlog logger gets them as the keys of its event.

    Args:
        include_evaluation_context: Whether to log the context. It includes the top-level private
            attributes, and leaves out those that are named by a dotted path.
        logger: A logger, its name, or a structlog logger. By default `aioopenfeature.evaluations`.
    """

    def __init__(
        self,
        include_evaluation_context: bool = False,
        logger: logging.Logger | _StructuredLogger | str | None = None,
    ) -> None:
        # `LoggingHook(my_logger)` must not turn the logging of users' data on.
        check_switch("include_evaluation_context", include_evaluation_context)
        self._output = _output_for(logger)
        self._with_context = include_evaluation_context

    def before(self, hook_context: HookContext, hints: Mapping[str, Any]) -> None:
        if self._output.is_enabled_for(logging.DEBUG):
            self._log(logging.DEBUG, "before", hook_context)

    def after(
        self,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> None:
        if self._output.is_enabled_for(logging.DEBUG):
            outcome = {"reason": details.reason, "variant": details.variant, "value": details.value}
            self._log(logging.DEBUG, "after", hook_context, **outcome)

    def error(
        self, hook_context: HookContext, exception: Exception, hints: Mapping[str, Any]
    ) -> None:
        if self._output.is_enabled_for(logging.ERROR):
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
            self._output.write(level, fields)
        except Exception as error:  # A broken filter or handler must not change a flag's value.
            with suppress(Exception):  # The warning may reach the same handler.
                value_warnings.warn("LoggingHook", "LoggingHook failed: %s", type(error).__name__)
