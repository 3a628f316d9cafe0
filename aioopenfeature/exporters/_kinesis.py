"""Events as records in an Amazon Kinesis data stream."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._model.events import Event
from aioopenfeature.exporters._aws import AWSExporter, if_permitted
from aioopenfeature.exporters._requests import Message, Unstored, routing_key

_STREAM = re.compile(r"(?:arn:aws[\w-]*:kinesis:([\w-]+):\d{12}:stream/)?[\w.-]{1,128}", re.ASCII)
#: Up to 256 characters. One outside the Basic Multilingual Plane might count as two.
_PARTITION_KEY = re.compile(r"[ -\ufffd]{1,256}")


class KinesisExporter(AWSExporter):
    """Puts each event as a JSON record, partitioned by user. Needs the extra `kinesis`.

    Args:
        stream: The stream's name or ARN.
        region: By default the one in the ARN, then boto3's.
        endpoint_url: By default boto3's.
        profile: A profile in the AWS configuration files.
        client: A boto3 Kinesis client, in place of the three above. It is not closed.
    """

    default_delivery = Delivery(batch_size=500, max_concurrency=4)

    _service = "kinesis"
    _operation = "put_records"
    _max_count = 500
    # What every stream takes. One that is set up for larger records says so in `_check`.
    _max_request_bytes = 5 * 2**20
    _max_message_bytes = 2**20

    def __init__(
        self,
        stream: str,
        *,
        region: str | None = None,
        endpoint_url: str | None = None,
        profile: str | None = None,
        client: Any = None,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        match = _STREAM.fullmatch(check_text("stream", stream))
        if match is None:
            raise ValueError(f"stream must be a Kinesis stream's name or ARN, not {stream!r}")
        super().__init__(
            region=region,
            implied_region=match[1],
            endpoint_url=endpoint_url,
            profile=profile,
            client=client,
            name=name,
            kinds=kinds,
            delivery=delivery,
            accept=accept,
        )
        self._stream = {"StreamARN" if match[1] else "StreamName": stream}

    def _destination(self) -> str:
        return " ".join([*self._stream.values(), self._region or "", self._endpoint_url or ""])

    def _check(self, client: Any) -> None:
        with if_permitted():
            summary = client.describe_stream_summary(**self._stream)["StreamDescriptionSummary"]
            self._max_message_bytes = summary.get("MaxRecordSizeInKiB", 1024) * 1024

    def _message(self, event: Event, body: bytes) -> Message:
        key = routing_key(event, _PARTITION_KEY)
        return Message(event.id, len(body) + len(key.encode()), {"Data": body, "PartitionKey": key})

    def _send(self, client: Any, messages: Sequence[Message]) -> Unstored | None:
        records = [message.content for message in messages]
        results = client.put_records(Records=records, **self._stream)["Records"]
        # A record fails alone only for throttling or an internal failure: both pass.
        failed = {
            position: result["ErrorCode"]
            for position, result in zip(range(len(messages)), results, strict=True)
            if result.get("ErrorCode")
        }
        codes = ", ".join(sorted(set(failed.values())))
        return Unstored(f"kinesis did not take some records: {codes}", failed) if failed else None
