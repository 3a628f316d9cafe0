"""Exceptions: those of evaluation, one for each error code, and those that a sink raises."""

from collections.abc import Iterable
from enum import StrEnum
from typing import ClassVar

__all__ = [
    "BatchRejectedError",
    "BatchTooLargeError",
    "ErrorCode",
    "FlagNotFoundError",
    "GeneralError",
    "InvalidContextError",
    "OpenFeatureError",
    "ParseError",
    "PartialError",
    "PermanentError",
    "ProviderFatalError",
    "ProviderNotReadyError",
    "RetryableError",
    "TargetingKeyMissingError",
    "TypeMismatchError",
]


class ErrorCode(StrEnum):
    """Why an evaluation gave the default value."""

    PROVIDER_NOT_READY = "PROVIDER_NOT_READY"
    PROVIDER_FATAL = "PROVIDER_FATAL"
    FLAG_NOT_FOUND = "FLAG_NOT_FOUND"
    PARSE_ERROR = "PARSE_ERROR"
    TYPE_MISMATCH = "TYPE_MISMATCH"
    TARGETING_KEY_MISSING = "TARGETING_KEY_MISSING"
    INVALID_CONTEXT = "INVALID_CONTEXT"
    GENERAL = "GENERAL"

    @classmethod
    def to_exception(cls, error_code: object, error_message: str | None) -> "OpenFeatureError":
        """Return the exception for a code. A code that is not in the specification is GENERAL."""
        for error_class in _CodedError.__subclasses__():
            if error_class._code == error_code:
                return error_class(error_message)
        return GeneralError(error_message)


class OpenFeatureError(Exception):
    """A failed evaluation or provider, with its error code."""

    def __init__(self, error_code: ErrorCode, error_message: str | None = None) -> None:
        self.error_code = error_code
        self.error_message = error_message

    def __str__(self) -> str:
        return str(self.error_message or self.error_code)


class _CodedError(OpenFeatureError):
    _code: ClassVar[ErrorCode]

    def __init__(self, error_message: str | None = None) -> None:
        super().__init__(self._code, error_message)


class ProviderNotReadyError(_CodedError):
    """The provider has not finished initialising."""

    _code = ErrorCode.PROVIDER_NOT_READY


class ProviderFatalError(_CodedError):
    """The provider cannot recover, so `initialize` is not tried again."""

    _code = ErrorCode.PROVIDER_FATAL


class FlagNotFoundError(_CodedError):
    """The provider knows no flag with this key."""

    _code = ErrorCode.FLAG_NOT_FOUND


class ParseError(_CodedError):
    """A flag's definition, or a server's answer, could not be read."""

    _code = ErrorCode.PARSE_ERROR


class TypeMismatchError(_CodedError):
    """The flag's value is not of the type that was asked for."""

    _code = ErrorCode.TYPE_MISMATCH


class TargetingKeyMissingError(_CodedError):
    """The flag needs a targeting key, and the context has none."""

    _code = ErrorCode.TARGETING_KEY_MISSING


class InvalidContextError(_CodedError):
    """The context does not meet the provider's needs."""

    _code = ErrorCode.INVALID_CONTEXT


class GeneralError(_CodedError):
    """Any other failure."""

    _code = ErrorCode.GENERAL


class RetryableError(Exception):
    """The sink accepted nothing: send it again, no sooner than `retry_after` seconds from now.

    Takes a message, the delay, or both: `RetryableError("HTTP 429", retry_after=2)`.
    """

    def __init__(
        self, message: str | float | None = None, retry_after: float | None = None
    ) -> None:
        if isinstance(message, int | float):
            message, retry_after = None, message
        super().__init__(*([] if message is None else [message]))
        self.retry_after = retry_after


class PermanentError(Exception):
    """The sink accepted nothing and never will: fail the batch."""


class PartialError(Exception):
    """The sink accepted every event except those whose ids are in `retry` or `rejected`."""

    def __init__(
        self, message: str = "", *, retry: Iterable[str] = (), rejected: Iterable[str] = ()
    ) -> None:
        self.retry = frozenset([retry] if isinstance(retry, str) else retry)
        self.rejected = frozenset([rejected] if isinstance(rejected, str) else rejected)
        super().__init__(message or f"{len(self.retry)} to retry, {len(self.rejected)} rejected")


class BatchTooLargeError(Exception):
    """The sink accepted nothing because of the batch's size: send it in halves."""


class BatchRejectedError(Exception):
    """The sink accepted nothing because of some event in the batch: find it by bisection."""
