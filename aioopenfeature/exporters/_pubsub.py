"""Events as messages on a Google Cloud Pub/Sub topic."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event
from aioopenfeature.exporters._client import check_client
from aioopenfeature.exporters._google import translate
from aioopenfeature.exporters._requests import Message, RequestExporter

_TOPIC = re.compile(r"projects/[\w.:-]+/topics/[A-Za-z][\w.~+%-]{2,254}", re.ASCII)
#: More than the tags, lengths and attribute names around a message's data and emitter.
_FRAMING = 64


class PubSubExporter(RequestExporter[Any]):
    """Publishes each event as a JSON message. Needs the extra `pubsub`.

    Args:
        topic: `projects/PROJECT/topics/TOPIC`, or the topic's id alone with `project`.
        project: The project's id.
        endpoint: The `host:port` of a regional or private endpoint.
        emitter: The value of each message's attribute `emitter`.
        client: A `PublisherClient`, in place of `endpoint`. It is not closed.
    """

    default_delivery = Delivery(max_concurrency=4)

    _max_count = 1_000
    _max_request_bytes = _max_message_bytes = 10_000_000 - 1_000  # Less the topic's name.

    def __init__(
        self,
        topic: str,
        project: str | None = None,
        *,
        endpoint: str | None = None,
        emitter: str = "aioopenfeature",
        client: Any = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(client, name=name, kinds=kinds, delivery=delivery, accept=accept)
        with needs_extra("pubsub", "PubSubExporter"):
            from google.pubsub_v1 import PublisherClient
        if client is not None and not isinstance(client, PublisherClient):
            raise TypeError(f"client must be a PublisherClient, not a {type(client).__name__}")
        check_client(client, "publish", "a PublisherClient", endpoint=endpoint)
        check_text("topic", topic)
        if project is not None:
            prefix = f"projects/{check_text('project', project)}/topics/"
            topic = prefix + topic.removeprefix(prefix)
        if not _TOPIC.fullmatch(topic):
            raise ValueError(
                "topic must be projects/PROJECT/topics/TOPIC, or a topic's id together with "
                f"project; it came to {topic!r}"
            )
        if endpoint is not None and "/" in check_text("endpoint", endpoint):
            raise ValueError("endpoint must be host:port, not a URL")
        self._topic = topic
        self._endpoint = endpoint
        self._emitter = check_text("emitter", emitter)

    def _destination(self) -> str:
        return self._topic

    def _connect(self) -> Any:
        from google.auth.credentials import AnonymousCredentials
        from google.pubsub_v1 import PublisherClient

        if os.environ.get("PUBSUB_EMULATOR_HOST"):  # The client reads the address itself.
            return PublisherClient(credentials=AnonymousCredentials())  # type: ignore[no-untyped-call]
        return PublisherClient(client_options={"api_endpoint": self._endpoint})

    def _disconnect(self, client: Any) -> None:
        client.transport.close()

    def _check(self, client: Any) -> None:
        from google.api_core.exceptions import MethodNotImplemented, PermissionDenied

        with suppress(PermissionDenied, MethodNotImplemented):  # The publisher role may not look.
            client.get_topic(topic=self._topic, retry=None, timeout=self._timeout)

    def _message(self, event: Event, body: bytes) -> Message:
        size = len(body) + _FRAMING + len(self._emitter.encode())
        return Message(event.id, size, (body, event.kind))

    def _send(self, client: Any, messages: Sequence[Message]) -> None:
        from google.pubsub_v1 import PublisherClient, PublishRequest

        request = PublishRequest(topic=self._topic)
        add = PublishRequest.pb(request).messages.add
        for body, kind in (message.content for message in messages):
            add(data=body, attributes={"emitter": self._emitter, "kind": kind})
        # The usual client overrides `publish` with batching and retries of its own.
        PublisherClient.publish(client, request, retry=None, timeout=self._timeout)

    def _translate(self, error: Exception) -> Exception | None:
        return translate("Pub/Sub", error)
