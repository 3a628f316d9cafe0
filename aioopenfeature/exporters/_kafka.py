"""Events as records in a Kafka topic."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from time import monotonic
from typing import Any

from aioopenfeature._contracts.checks import check_items, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event
from aioopenfeature.errors import BatchRejectedError, BatchTooLargeError, RetryableError
from aioopenfeature.exporters._client import SetupError, check_client
from aioopenfeature.exporters._requests import Message, RequestExporter, Unstored, user_key

_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)
_SERVERS = "bootstrap.servers"
#: Errors for a whole set of records, which the broker may give because of one among them.
_TOO_LARGE = {"MSG_SIZE_TOO_LARGE", "RECORD_LIST_TOO_LARGE"}
_INVALID = "INVALID_RECORD"
#: What librdkafka reports for the good records that shared a request with an invalid one.
_INNOCENT = "_INVALID_DIFFERENT_RECORD"
_NO_LOGIN = ("_AUTHENTICATION", "_SSL")
_REFUSED = re.compile(r"AUTHENTICATION|AUTHORIZATION|TOPIC_EXCEPTION|UNSUPPORTED_SASL|_INVALID_ARG")


class _Report:
    """Takes a record's delivery report, from whichever thread polls the producer."""

    __slots__ = ("arrived", "error")

    def __init__(self) -> None:
        self.arrived = False
        self.error: Any = None

    def __call__(self, error: Any, message: object) -> None:
        self.error = error
        self.arrived = True


class KafkaExporter(RequestExporter[Any]):
    """Produces each event as a JSON record, keyed by user. Needs the extra `kafka`.

    Args:
        topic: The topic's name.
        bootstrap_servers: Brokers as `host:port`, in a list or joined by commas.
        config: librdkafka's settings, such as those for TLS and SASL. They win over ours.
        client: A `confluent_kafka.Producer`, in place of the two above. It is not closed.
    """

    default_delivery = Delivery(batch_size=5_000)
    max_concurrency = 1  # The producer has its own requests in flight, and keeps them in order.

    _max_count = 50_000  # Half of the producer's queue.
    _max_request_bytes = _max_message_bytes = 2**29
    _ordered = True

    def __init__(
        self,
        topic: str,
        bootstrap_servers: str | Iterable[str] | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        client: Any = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        super().__init__(client, name=name, kinds=kinds, delivery=delivery, accept=accept)
        with needs_extra("kafka", "KafkaExporter"):
            import confluent_kafka  # noqa: F401
        options = {"bootstrap_servers": bootstrap_servers, "config": config}
        check_client(client, "list_topics", "a confluent_kafka.Producer", **options)
        if not _TOPIC.fullmatch(check_text("topic", topic)):
            raise ValueError(f"topic must be letters, digits, '.', '_' and '-', not {topic!r}")
        if not isinstance(config, Mapping | None):
            raise TypeError(f"config must map settings to values, not be a {type(config).__name__}")
        self._topic = topic
        self._config = _dotted(config or {})
        if bootstrap_servers is not None:
            if isinstance(bootstrap_servers, str):
                bootstrap_servers = [bootstrap_servers]
            servers = check_items("bootstrap_servers", bootstrap_servers)
            self._config[_SERVERS] = ",".join(check_text("bootstrap_servers", s) for s in servers)
        if client is None and not self._config.get(_SERVERS):
            raise ValueError("bootstrap_servers must name a broker, unless you pass a client")
        if "transactional.id" in self._config or "delivery.report.only.error" in self._config:
            raise ValueError("config must not set transactional.id or delivery.report.only.error")
        #: The producer's latest complaint, which says why reports do not come.
        self._trouble: Any = None
        #: The producer, and its records that had no report when their call ended.
        self._holder: object = None
        self._awaited: dict[int, _Report] = {}

    def _destination(self) -> str:
        return f"{self._config.get(_SERVERS, '')}/{self._topic}"

    def _connect(self) -> Any:
        from confluent_kafka import Producer

        settings = self.effective_delivery
        defaults: dict[str, Any] = {
            "client.id": "aioopenfeature",
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # As Java's, so that other topics line up by user.
            "log_level": 2,  # The lane reports failures, at a limited rate.
        }
        if not {"message.timeout.ms", "delivery.timeout.ms"} & self._config.keys():
            # Only the producer's own retries are idempotent, so they last as long as the lane's.
            seconds = min(max(settings.retry_for, settings.timeout, 1.0), 86_400)
            defaults["message.timeout.ms"] = int(seconds * 1000)
        return Producer({**defaults, **self._config, "error_cb": self._note})

    def _note(self, error: Any) -> None:
        if error.name() != "_ALL_BROKERS_DOWN" or self._trouble is None:
            self._trouble = error
        if theirs := self._config.get("error_cb"):
            theirs(error)

    def _poll(self, client: Any, seconds: float) -> None:
        from confluent_kafka import KafkaException

        try:
            client.poll(seconds)
        except KafkaException as error:  # A fatal error comes this way, and not to `error_cb`.
            self._trouble = error.args[0]

    def _disconnect(self, client: Any) -> None:
        client.purge()  # The lane has counted what is left, and has kept it if there is a spool.
        self._poll(client, 0)
        self._holder, self._awaited, self._trouble = None, {}, None

    def _check(self, client: Any) -> None:
        from confluent_kafka import KafkaException

        # `list_topics` waits out a refused login, so it gets the time in growing parts.
        for share in (1, 2, 4, 8):
            try:
                metadata = client.list_topics(self._topic, self._timeout * share / 15)
                error = metadata.topics[self._topic].error
                break
            except KafkaException as failure:
                self._poll(client, 0)
                error = self._trouble or failure.args[0]
                if _REFUSED.search(error.name()):
                    break
        # A missing topic counts as an outage: a broker says the same of one that it is creating.
        if error is not None:
            raise KafkaException(error)

    def _message(self, event: Event, body: bytes) -> Message:
        return Message(event.id, len(body), (body, user_key(event).encode() or None))

    def _send(self, client: Any, messages: Sequence[Message]) -> Unstored | None:
        deadline = monotonic() + self._timeout
        reports, oversized = self._produce(client, messages)
        # `poll` sleeps until a report comes. The application's own threads may take those of a
        # producer that it gave us, so with that one it has to wake now and then.
        longest = inf if self._given is None else 0.05
        for report in reports.values():
            while not report.arrived and (left := deadline - monotonic()) > 0:
                self._poll(client, min(left, longest))
        awaited = {position for position, report in reports.items() if not report.arrived}
        self._remember({_identity(messages[position]): reports[position] for position in awaited})
        failed = {
            position: report.error.name()
            for position, report in reports.items()
            if report.error and position not in awaited
        }
        stored = reports.keys() - awaited - failed.keys()
        retry = set(range(len(messages))) - stored - oversized
        if not retry:
            self._trouble = None
            why = "too large: over Kafka's message.max.bytes"
            return Unstored(why, rejected=oversized) if oversized else None
        errors = set(failed.values())
        why = f"Kafka: {', '.join(sorted(errors)) or 'no delivery report in time'}"
        if trouble := self._trouble:
            why += f" ({trouble.str()})"
        if "_FATAL" in errors or (trouble and (trouble.fatal() or trouble.name() in _NO_LOGIN)):
            self._discard(client)  # It will never produce again, or never read new key files.
        elif _INNOCENT in errors:
            # The broker has said which records it refuses, so the rest need no bisection.
            invalid = {position for position, name in failed.items() if name == _INVALID}
            return Unstored(why, retry - invalid, oversized | invalid)
        elif errors and not (stored or oversized or awaited):
            if errors <= _TOO_LARGE:
                raise BatchTooLargeError(why)
            if errors <= {*_TOO_LARGE, _INVALID}:
                raise BatchRejectedError(why)
        return Unstored(why, retry, oversized)

    def _remember(self, reports: dict[int, _Report]) -> None:
        """Keep the reports that have not come, since other batches may be sent before a retry."""
        self._awaited |= reports
        for identity in list(self._awaited)[: -2 * self._max_count]:
            del self._awaited[identity]

    def _produce(
        self, client: Any, messages: Sequence[Message]
    ) -> tuple[dict[int, _Report], set[int]]:
        """Hand over what the producer does not hold yet. Give the reports, and what is too large.

        A record gets no timestamp from us. A broker may refuse one that is far from its own
        clock, and deletes old records by it, so the event's time is only in the JSON.
        """
        from confluent_kafka import KafkaException

        if self._holder is not client:
            self._holder, self._awaited = client, {}
        reports: dict[int, _Report] = {}
        oversized = set()
        for position, message in enumerate(messages):
            report = self._awaited.pop(_identity(message), None) if self._awaited else None
            if report is None or report.error:
                report = _Report()
                try:
                    client.produce(self._topic, *message.content, on_delivery=report)
                except BufferError:
                    self._poll(client, 0)
                    break
                except KafkaException as error:
                    if error.args[0].name() in _TOO_LARGE:
                        oversized.add(position)
                        continue
                    report(error.args[0], None)
            reports[position] = report
        return reports, oversized

    def _translate(self, error: Exception) -> Exception | None:
        from confluent_kafka import KafkaException

        if not isinstance(error, KafkaException):
            return None
        cause = error.args[0]
        text = f"Kafka, topic {self._topic}: {cause.name()} ({cause.str()})"
        return SetupError(text) if _REFUSED.search(cause.name()) else RetryableError(text)


def _identity(message: Message) -> int:
    """Tell records apart by their content, since two events may share an id."""
    return hash(message.content)


def _dotted(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Undo the nesting that TOML makes of a key with dots and no quotes."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= _dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = ",".join(map(str, value)) if isinstance(value, list) else value
    return flat
