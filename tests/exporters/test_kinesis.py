import base64
import json
import uuid
from contextlib import closing

import pytest

from aioopenfeature.errors import PermanentError
from aioopenfeature.exporters import KinesisExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver
from tests.support.servers import HOST, Proxy

boto3 = pytest.importorskip("boto3")


class Stream:
    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.endpoint = client.meta.endpoint_url
        client.create_stream(StreamName=self.name, ShardCount=2)

    def records(self):
        for shard in self.client.list_shards(StreamName=self.name)["Shards"]:
            start = self.client.get_shard_iterator(
                StreamName=self.name, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON"
            )
            yield from self.client.get_records(ShardIterator=start["ShardIterator"])["Records"]

    def events(self):
        return [json.loads(record["Data"]) for record in self.records()]


@pytest.fixture
def stream(moto_port):
    with closing(boto3.client("kinesis", endpoint_url=f"http://{HOST}:{moto_port}")) as client:
        yield Stream(client)


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, stream, moto_port):
        with Proxy(moto_port) as proxy:
            exporter = KinesisExporter(stream.name, endpoint_url=f"http://{proxy.address}")
            yield Harness(exporter, stream.events, outage=proxy.outage, stall=proxy.stall, many=600)


@pytest.mark.asyncio
async def test_records_are_partitioned_by_user(stream):
    users = ["ann", "José M", "x" * 300, "x" * 300, "", ""]
    summary = stream.client.describe_stream_summary(StreamName=stream.name)
    arn = summary["StreamDescriptionSummary"]["StreamARN"]
    await deliver(
        KinesisExporter(arn, client=stream.client), list(zip("abcdef", users, strict=True))
    )
    keys = {json.loads(r["Data"])["key"]: r["PartitionKey"] for r in stream.records()}
    assert (keys["a"], keys["b"]) == ("ann", "José M")
    assert keys["c"] == keys["d"]
    assert len(keys["c"]) <= 256
    assert keys["e"] != keys["f"]


@pytest.mark.asyncio
async def test_a_batch_is_split_by_count_and_bytes(stream):
    large, too_large = ("large", "u", {"x": "x" * 900_000}), ("huge", "u", {"x": "x" * 2**20})
    exporter = KinesisExporter(stream.name, endpoint_url=stream.endpoint)
    stats = await deliver(
        exporter, [*[large] * 7, too_large, *["small"] * 600], max_event_bytes=2**21
    )
    assert (stats.delivered, stats.failed, stats.retried) == (607, 1, 0)
    assert "1048576 bytes" in stats.last_error


@pytest.mark.anyio
async def test_only_throttled_records_are_sent_again(json_stub):
    calls = []

    def answer(operation, body):
        if operation == "DescribeStreamSummary":
            return 400, {"__type": "AccessDeniedException"}
        names = [json.loads(base64.b64decode(r["Data"]))["key"] for r in body["Records"]]
        calls.append(names)
        if len(calls) == 2:
            return 400, {"__type": "ProvisionedThroughputExceededException"}
        codes = {"b": "ProvisionedThroughputExceededException", "d": "InternalFailure"}
        results = [
            {"ErrorCode": codes[name]} if name in codes and len(calls) == 1 else {"ShardId": "0"}
            for name in names
        ]
        return 200, {"Records": results}

    json_stub.answer = answer
    stats = await deliver(KinesisExporter("events", endpoint_url=json_stub.url), "abcde")
    assert calls == [list("abcde"), ["b", "d"], ["b", "d"]]
    assert (stats.delivered, stats.failed) == (5, 0)


@pytest.mark.asyncio
async def test_a_missing_stream_fails_the_start(stream):
    with pytest.raises(PermanentError, match="ResourceNotFoundException"):
        await deliver(KinesisExporter("missing", endpoint_url=stream.endpoint), [])


@pytest.mark.parametrize("stream", ["two words", "arn:aws:sqs:us-east-1:123456789012:events"])
def test_a_bad_stream_is_refused(stream):
    with pytest.raises(ValueError, match="name or ARN"):
        KinesisExporter(stream)
