"""An instance's two clients, as one provider of the official SDK.

Importing this module imports that SDK.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from openfeature import event, exception
from openfeature.flag_evaluation import FlagResolutionDetails
from openfeature.provider import AbstractProvider, Metadata

from aioopenfeature._bridge.convert import to_official_event, to_official_resolution
from aioopenfeature._concurrency.loop import running
from aioopenfeature._model.status import EventDetails, ProviderEvent, ProviderStatus

Answer = FlagResolutionDetails[Any]

_READY = ProviderEvent.PROVIDER_READY


def _blocking(method: str) -> Callable[..., Answer]:
    def resolve(
        self: "InstanceProvider", flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Answer:
        evaluate = getattr(self._sync_client, method)
        return to_official_resolution(evaluate(flag_key, default_value, evaluation_context))

    return resolve


def _awaited(method: str) -> Callable[..., Coroutine[Any, Any, Answer]]:
    async def resolve(
        self: "InstanceProvider", flag_key: str, default_value: Any, evaluation_context: Any = None
    ) -> Answer:
        evaluate = getattr(self._client, method)
        return to_official_resolution(await evaluate(flag_key, default_value, evaluation_context))

    return resolve


class InstanceProvider(AbstractProvider):
    """It is never NOT_READY, since the official SDK would then keep back the calls that start an
    instance, or wait for its start. Other statuses are passed on.
    """

    def __init__(self, client: Any, sync_client: Any) -> None:
        super().__init__()
        self._client, self._sync_client = client, sync_client
        self._handlers = {kind: partial(self._relay, kind) for kind in ProviderEvent}
        #: The last event that told the official SDK of a status.
        self._status_event: ProviderEvent | None = None
        self._error_message: str | None = None

    resolve_boolean_details = _blocking("get_boolean_details")
    resolve_string_details = _blocking("get_string_details")
    resolve_integer_details = _blocking("get_integer_details")
    resolve_float_details = _blocking("get_float_details")
    resolve_object_details = _blocking("get_object_details")
    resolve_boolean_details_async = _awaited("get_boolean_details")
    resolve_string_details_async = _awaited("get_string_details")
    resolve_integer_details_async = _awaited("get_integer_details")
    resolve_float_details_async = _awaited("get_float_details")
    resolve_object_details_async = _awaited("get_object_details")

    def get_metadata(self) -> Metadata:
        return Metadata("aioopenfeature")

    def track(
        self,
        tracking_event_name: str,
        evaluation_context: Any = None,
        tracking_event_details: Any = None,
    ) -> None:
        # They differ in where an idle instance starts: on the background loop, or the caller's.
        client = self._sync_client if running() is None else self._client
        client.track_nowait(tracking_event_name, evaluation_context, tracking_event_details)

    def attach(self, on_emit: Callable[..., None]) -> None:
        super().attach(on_emit)
        self._status_event = None
        # From 0.10, `initialize` runs in a thread, and the first calls would get defaults.
        if self._client.get_provider_status() is not ProviderStatus.FATAL:
            self._relay(_READY, EventDetails())
        for kind, handler in self._handlers.items():
            self._client.add_handler(kind, handler)

    def initialize(self, evaluation_context: Any) -> None:
        """Raise if the provider has failed, since the official SDK takes a return for READY."""
        status = self._client.get_provider_status()
        message = self._error_message or f"the instance's provider has the status {status.name}"
        if status is ProviderStatus.FATAL:
            raise exception.ProviderFatalError(message)
        if status is ProviderStatus.ERROR:
            raise exception.GeneralError(message)

    def detach(self) -> None:
        for kind, handler in self._handlers.items():
            self._client.remove_handler(kind, handler)
        super().detach()

    def _relay(self, kind: ProviderEvent, details: EventDetails) -> None:
        if kind is _READY and self._status_event is _READY:
            return
        if kind is not ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
            self._status_event, self._error_message = kind, details.message
        self.emit(event.ProviderEvent(kind.value), to_official_event(details))

    def __repr__(self) -> str:
        return f"<aioopenfeature as an official provider, domain={self._client.domain!r}>"
