"""Events as messages on an Amazon SQS queue."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._model.events import Event
from aioopenfeature.exporters._aws import BAD_EVENT, AWSExporter, check_url, if_permitted
from aioopenfeature.exporters._requests import Message, Unstored, fit_key, routing_key

#: What a FIFO queue takes as a group id or a deduplication id.
_FIFO_ID = re.compile(r"[!-~]{1,128}")
_AWS_HOST = re.compile(r"\.(amazonaws\.com(\.cn)?|api\.aws)$")
_REGION = re.compile(r"(?:^|\.)([a-z]{2}(?:-[a-z]+)+-\d+)\.")


class SQSExporter(AWSExporter):
    """Sends each event as a JSON message. Needs the extra `sqs`.

    Args:
        queue_url: The queue. One that ends in `.fifo` is grouped by user and deduplicated by id.
        region: By default the one in `queue_url`, then boto3's.
        endpoint_url: By default boto3's, or the host of a `queue_url` that is not at AWS.
        profile: A profile in the AWS configuration files.
        emitter: The value of each message's attribute `emitter`.
        client: A boto3 SQS client, in place of the region, endpoint and profile. It is not closed.
    """

    # A request holds ten events, so speed comes from many small batches at once.
    default_delivery = Delivery(batch_size=100)

    _service = "sqs"
    _operation = "send_message_batch"
    _max_count = 10
    _max_request_bytes = _max_message_bytes = 1_048_576

    def __init__(
        self,
        queue_url: str,
        *,
        region: str | None = None,
        endpoint_url: str | None = None,
        profile: str | None = None,
        emitter: str = "aioopenfeature",
        client: Any = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        url = check_url("queue_url", queue_url)
        if not url.path.strip("/"):
            raise ValueError("queue_url must end in the account and the queue's name")
        at_aws = _AWS_HOST.search(url.hostname or "")
        in_url = at_aws and _REGION.search(url.hostname or "")
        super().__init__(
            region=region,
            implied_region=in_url[1] if in_url else None,
            endpoint_url=endpoint_url,
            profile=profile,
            client=client,
            name=name,
            kinds=kinds,
            delivery=delivery,
            accept=accept,
        )
        # boto3 ignores the queue's host, and would send an emulator's events to AWS.
        if not (
            at_aws or endpoint_url or {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_SQS"} & {*os.environ}
        ):
            self._endpoint_url = f"{url.scheme}://{url.netloc}"
        self._queue_url = queue_url.rstrip("/")
        self._emitter = check_text("emitter", emitter)
        self._ordered = self._queue_url.endswith(".fifo")
        if self._ordered:
            self.max_concurrency = 1

    def _destination(self) -> str:
        return self._queue_url

    def _check(self, client: Any) -> None:
        with if_permitted():
            size = "MaximumMessageSize"
            answer = client.get_queue_attributes(QueueUrl=self._queue_url, AttributeNames=[size])
            self._max_message_bytes = int(
                answer.get("Attributes", {}).get(size, self._max_request_bytes)
            )

    def _message(self, event: Event, body: bytes) -> Message:
        # SQS takes only what XML allows, and JSON has already escaped the rest of that.
        text = body.decode().replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
        attributes = {"emitter": self._emitter, "kind": event.kind}
        entry = {
            "MessageBody": text,
            "MessageAttributes": {
                name: {"DataType": "String", "StringValue": value}
                for name, value in attributes.items()
            },
        }
        if self._ordered:
            entry["MessageGroupId"] = routing_key(event, _FIFO_ID)
            entry["MessageDeduplicationId"] = fit_key(event.id, _FIFO_ID)
        counted = text + "".join(f"{name}String{value}" for name, value in attributes.items())
        return Message(event.id, len(counted.encode()), entry)

    def _send(self, client: Any, messages: Sequence[Message]) -> Unstored | None:
        entries = [{"Id": str(index), **message.content} for index, message in enumerate(messages)]
        answer = client.send_message_batch(QueueUrl=self._queue_url, Entries=entries)
        stored = {int(entry["Id"]) for entry in answer.get("Successful", [])}
        if not (unstored := set(range(len(messages))) - stored):
            return None
        failed = answer.get("Failed", [])
        # A refused key or policy is the sender's fault too, but not the message's.
        rejected = {
            int(entry["Id"])
            for entry in failed
            if entry["SenderFault"] and BAD_EVENT.search(entry["Code"])
        }
        codes = ", ".join(sorted({entry["Code"] for entry in failed})) or "no reason given"
        return Unstored(f"sqs did not take some messages: {codes}", unstored - rejected, rejected)
