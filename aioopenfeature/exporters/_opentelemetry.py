"""Events as OpenTelemetry log events."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Any

from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event, ExposureEvent
from aioopenfeature._wire import semconv
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters._requests import (
    LocalExporter,
    Message,
    Unstored,
    one_by_one,
    user_key,
)

#: The semantic conventions have no event for tracking, so this is outside their namespace.
_TRACKING_EVENT = "openfeature.tracking"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class OpenTelemetryExporter(LocalExporter[Any]):
    """Emits each event through the application's logger provider. Needs the extra `opentelemetry`.

    Args:
        logger_provider: By default the global one. It is flushed, and never shut down.
    """

    def __init__(
        self,
        logger_provider: Any = None,
        *,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(logger_provider, name=name, kinds=kinds, delivery=delivery, accept=accept)
        with needs_extra("opentelemetry", "OpenTelemetryExporter"):
            try:
                self._logs = import_module("opentelemetry.logs")
            except ImportError:  # Its name before 1.46.
                self._logs = import_module("opentelemetry._logs")
        if not isinstance(logger_provider, self._logs.LoggerProvider | None):
            given = type(logger_provider).__name__
            raise TypeError(f"logger_provider must be a LoggerProvider, not a {given}")

    def _connect(self) -> Any:
        provider = self._logs.get_logger_provider()
        if type(provider).__name__ == "ProxyLoggerProvider":  # It would discard every event.
            raise RetryableError(
                "OpenTelemetry has no logger provider yet: call set_logger_provider(), or pass one"
            )
        return provider

    def _send(self, client: Any, messages: Sequence[Message]) -> Unstored | None:
        logger = client.get_logger("aioopenfeature")

        def emit(content: tuple[Event, str]) -> None:
            event, text = content
            name, attributes = _describe(event)
            logger.emit(
                event_name=name,
                timestamp=_nanoseconds(event.timestamp),
                severity_number=self._logs.SeverityNumber.INFO,
                attributes={**attributes, "log.record.uid": event.id},
                body=text,
            )

        if unstored := one_by_one(messages, emit, "the logger provider"):
            return unstored
        # The SDK's batch processor drops what does not fit in its queue, so wait for it to empty.
        flush = getattr(client, "force_flush", None)
        if flush is not None and flush(int(self._timeout * 1000)) is False:
            raise RetryableError("the OpenTelemetry logger provider could not flush")
        return None


def _nanoseconds(time: datetime) -> int | None:
    """Give a time as OTLP has it, or None for one that would fail the SDK's whole batch."""
    nanoseconds = (time - _EPOCH) // timedelta(microseconds=1) * 1000
    return nanoseconds if 0 < nanoseconds < 2**63 else None


def _describe(event: Event) -> tuple[str, semconv.Attributes]:
    user = user_key(event)
    if isinstance(event, ExposureEvent):
        return semconv.EVALUATION_EVENT, semconv.evaluation_attributes(
            event, targeting_key=user, provider_name=event.provider_name
        )
    attributes = {f"{_TRACKING_EVENT}.name": semconv.attribute_value(event.name)}
    if user:
        attributes[semconv.CONTEXT_ID] = user
    value = semconv.attribute_value(event.details.value)
    if not isinstance(value, str):  # None, NaN and vast integers are not numbers in OTLP.
        attributes[f"{_TRACKING_EVENT}.value"] = value
    return _TRACKING_EVENT, attributes
