"""An instance's two clients, as one provider of the official SDK.

Importing this module imports that SDK.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from openfeature import exception
from openfeature.flag_evaluation import FlagResolutionDetails
from openfeature.provider import AbstractProvider, Metadata

from aioopenfeature._bridge.convert import to_official_resolution
from aioopenfeature._bridge.provider import ServedByAnInstance
from aioopenfeature._concurrency.loop import running
from aioopenfeature._model.status import ProviderEvent, ProviderStatus
from aioopenfeature.bridge._official_status import StatusRelay

Answer = FlagResolutionDetails[Any]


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


class InstanceProvider(AbstractProvider, ServedByAnInstance):
    """Answers the official SDK's sync calls with one client, and its async calls with the other."""

    def __init__(self, client: Any, sync_client: Any) -> None:
        super().__init__()
        self._client, self._sync_client = client, sync_client
        #: While it is attached: what passes the instance's events on, and its handler for each.
        self._relay: StatusRelay | None = None
        self._handlers: dict[ProviderEvent, Callable[..., None]] = {}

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
        self.detach()  # The official SDK may attach a provider again without detaching it.
        super().attach(on_emit)
        self._relay = relay = StatusRelay(self, on_emit, self._client.get_provider_status())
        relay.start()
        self._handlers = {kind: partial(relay.relay, kind) for kind in ProviderEvent}
        for kind, handler in self._handlers.items():
            self._client.add_handler(kind, handler)

    def initialize(self, evaluation_context: Any) -> None:
        """Raise if the provider has failed, since the official SDK takes a return for READY."""
        status = self._client.get_provider_status()
        reason = self._relay.message if self._relay else None
        message = reason or f"the instance's provider has the status {status.name}"
        if status is ProviderStatus.FATAL:
            raise exception.ProviderFatalError(message)
        if status is ProviderStatus.ERROR:
            raise exception.GeneralError(message)

    def detach(self) -> None:
        for kind, handler in self._handlers.items():
            self._client.remove_handler(kind, handler)
        if self._relay is not None:
            self._relay.stop()
        self._relay, self._handlers = None, {}
        super().detach()

    def __repr__(self) -> str:
        return f"<aioopenfeature as an official provider, domain={self._client.domain!r}>"
