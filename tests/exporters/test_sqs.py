import json
import re
import threading
import uuid
from contextlib import closing

import pytest

from aioopenfeature import TrackingEvent
from aioopenfeature.errors import PartialError, PermanentError
from aioopenfeature.exporters import SQSExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver, opened
from tests.support.servers import HOST, Proxy

boto3 = pytest.importorskip("boto3")
NAMES = [f"e{number:02}" for number in range(35)]


class Queue:
    def __init__(self, client, suffix="", **attributes):
        self.client, self.received = client, []
        name = uuid.uuid4().hex + suffix
        self.url = client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]

    def messages(self):
        options = {"AttributeNames": ["All"], "MessageAttributeNames": ["All"]}
        while batch := self.client.receive_message(
            QueueUrl=self.url, MaxNumberOfMessages=10, **options
        ).get("Messages"):
            self.received += batch
            entries = [{"Id": m["MessageId"], "ReceiptHandle": m["ReceiptHandle"]} for m in batch]
            self.client.delete_message_batch(QueueUrl=self.url, Entries=entries)
        return self.received

    def events(self):
        return [json.loads(message["Body"]) for message in self.messages()]


@pytest.fixture(scope="module")
def sqs(moto_port):
    with closing(boto3.client("sqs", endpoint_url=f"http://{HOST}:{moto_port}")) as client:
        yield client


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, sqs, moto_port):
        queue = Queue(sqs)
        with Proxy(moto_port) as proxy:
            exporter = SQSExporter(queue.url, endpoint_url=f"http://{proxy.address}")
            yield Harness(exporter, queue.events, outage=proxy.outage, stall=proxy.stall, many=44)


@pytest.mark.asyncio
async def test_a_fifo_queue_is_grouped_by_user_and_deduplicated_by_id(sqs):
    queue = Queue(sqs, ".fifo", FifoQueue="true")
    users = ["ann", "has a space", "é" * 200, "ann", "has a space", "", ""]
    exporter = SQSExporter(queue.url)
    await deliver(exporter, [(str(index), user) for index, user in enumerate(users)])
    assert exporter.max_concurrency == 1
    groups = {}
    for message in queue.messages():
        event, attributes = json.loads(message["Body"]), message["Attributes"]
        assert attributes["MessageDeduplicationId"] == event["eventId"]
        groups.setdefault(attributes["MessageGroupId"], []).append(event["key"])
    assert sorted(groups.values()) == [["0", "3"], ["1", "4"], ["2"], ["5"], ["6"]]
    assert groups["ann"] == ["0", "3"]
    assert all(key.isascii() and key.isalnum() and len(key) <= 128 for key in groups)


@pytest.mark.asyncio
async def test_a_fifo_queue_drops_the_copy_of_any_id(sqs):
    queue = Queue(sqs, ".fifo", FifoQueue="true")
    ids = ["order-1", "has a space", "é" * 200, "x" * 199 + "a", "x" * 199 + "b"]
    for _ in range(2):
        async with opened(SQSExporter(queue.url)) as exporter:
            await exporter.export([TrackingEvent("e", id=id) for id in ids * 2])
    assert sorted(event["eventId"] for event in queue.events()) == sorted(ids)
    for message in queue.messages():
        for name in ("MessageDeduplicationId", "MessageGroupId"):
            assert re.fullmatch("[!-~]{1,128}", message["Attributes"][name])


@pytest.mark.asyncio
async def test_messages_have_attributes_and_only_characters_that_sqs_takes(sqs):
    queue = Queue(sqs)
    await deliver(SQSExporter(queue.url, emitter="shop"), ["\x00\x08\ufffe\uffff"])
    [message] = queue.messages()
    assert message["Body"].isascii()
    assert message["Body"].isprintable()
    attributes = {k: v["StringValue"] for k, v in message["MessageAttributes"].items()}
    assert attributes == {"emitter": "shop", "kind": "tracking"}


@pytest.mark.asyncio
async def test_requests_stay_within_the_byte_limit(sqs):
    stats = await deliver(SQSExporter(Queue(sqs).url), [("e", "u", {"x": "é" * 110_000})] * 6)
    assert (stats.delivered, stats.last_error) == (6, None)


@pytest.mark.asyncio
async def test_the_size_limit_of_the_queue_costs_only_the_large_event(sqs):
    queue = Queue(sqs, MaximumMessageSize="1024")
    stats = await deliver(SQSExporter(queue.url), ["a", "x" * 1_000, "b"])
    assert (stats.delivered, stats.failed) == (2, 1)
    assert "1024 bytes" in stats.last_error


@pytest.mark.asyncio
async def test_a_given_client_is_used_and_not_closed(sqs, monkeypatch):
    queue, closed = Queue(sqs), []
    monkeypatch.setattr(sqs, "close", lambda: closed.append(True))
    await deliver(SQSExporter(queue.url, client=sqs), ["a"])
    assert [event["key"] for event in queue.events()] == ["a"]
    assert not closed


@pytest.mark.asyncio
async def test_a_missing_queue_or_profile_fails_the_start(sqs):
    url = Queue(sqs).url
    with pytest.raises(PermanentError, match=r"NonExistentQueue|QueueDoesNotExist"):
        await deliver(SQSExporter(url + "x"), [])
    with pytest.raises(PermanentError, match="no-such-profile"):
        await deliver(SQSExporter(url, profile="no-such-profile"), [])


def script(stub, judge, suffix=""):
    """`judge(request number, names)` gives an error answer, or the codes of entries that fail."""
    stub.calls, stub.stored = [], []

    def answer(operation, body):
        if operation == "GetQueueAttributes":  # As for a role that may only send.
            return 403, {"__type": "AccessDenied"}
        ids = {json.loads(entry["MessageBody"])["key"]: entry["Id"] for entry in body["Entries"]}
        stub.calls.append(list(ids))
        verdict = judge(len(stub.calls), list(ids)) or {}
        if isinstance(verdict, tuple):
            return verdict[0], {"__type": verdict[1], "message": f"about {list(ids)}"}
        stub.stored += [name for name in ids if name not in verdict]
        return 200, {
            "Successful": [{"Id": id} for name, id in ids.items() if name not in verdict],
            "Failed": [
                {"Id": ids[name], "Code": code, "SenderFault": code != "InternalError"}
                for name, code in verdict.items()
            ],
        }

    stub.answer = answer
    return SQSExporter(f"{stub.url}/123456789012/events{suffix}")


@pytest.mark.anyio
async def test_only_failed_entries_are_sent_again(json_stub):
    failures = {"e01": "InternalError", "e02": "InvalidMessageContents", "e03": "RequestThrottled"}
    stats = await deliver(script(json_stub, lambda call, _: call == 1 and failures), NAMES)
    assert json_stub.calls[4:] == [["e01", "e03"]]
    assert sorted(json_stub.stored) == [name for name in NAMES if name != "e02"]
    assert (stats.delivered, stats.failed, stats.retried) == (34, 1, 2)


@pytest.mark.asyncio
@pytest.mark.parametrize("code", ["KmsDisabled", "InvalidSecurity", "MissingParameter"])
async def test_an_entry_that_is_refused_for_the_queues_sake_is_sent_again(json_stub, code):
    stats = await deliver(script(json_stub, lambda call, _: call == 1 and {"b": code}), "abc")
    assert (json_stub.stored, stats.failed) == (list("acb"), 0)


@pytest.mark.asyncio
@pytest.mark.parametrize("apart", [0, 10], ids=["one request", "two requests"])
async def test_events_with_one_id_share_the_best_of_their_fates(json_stub, apart):
    codes = {"again": "InternalError", "invalid": "InvalidMessageContents"}
    pairs = ["stored again", "invalid stored", "invalid again", "invalid invalid"]
    first, second = (
        [TrackingEvent(f"{pair.split()[side]} {side} {pair}", id=pair) for pair in pairs]
        for side in (0, 1)
    )
    between = [TrackingEvent(f"stored {number}") for number in range(apart)]

    def judge(_, names):
        return {name: codes[fate] for name in names if (fate := name.split()[0]) in codes}

    async with opened(script(json_stub, judge)) as exporter:
        with pytest.raises(PartialError) as caught:
            await exporter.export(first + between + second)
    assert (caught.value.retry, caught.value.rejected) == ({"invalid again"}, {"invalid invalid"})


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "error", [(500, "InternalError"), (400, "RequestThrottled"), (403, "AccessDenied")]
)
async def test_a_failed_third_request_does_not_resend_the_first_two(json_stub, error):
    stats = await deliver(script(json_stub, lambda call, _: call == 3 and error), NAMES)
    assert json_stub.stored == NAMES
    assert (len(json_stub.calls), stats.retried) == (5, 15)
    assert error[1] in stats.last_error


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_third_request_that_hangs_does_not_resend_the_first_two(json_stub):
    resent = threading.Event()

    def judge(call, names):
        if call == 3:
            resent.wait(60)
            return 500, "InternalError"
        if call > 3:
            resent.set()

    await deliver(script(json_stub, judge), NAMES, timeout=2)
    assert json_stub.stored == NAMES


@pytest.mark.asyncio
async def test_a_fifo_queue_gets_nothing_later_before_a_failed_entry(json_stub):
    exporter = script(json_stub, lambda call, _: call == 1 and {"e09": "InternalError"}, ".fifo")
    await deliver(exporter, NAMES)
    assert json_stub.stored == NAMES


@pytest.mark.asyncio
@pytest.mark.parametrize("code", ["InvalidParameterValue", "BatchRequestTooLong"])
async def test_an_event_that_fails_its_request_costs_only_itself(json_stub, code, caplog):
    stats = await deliver(script(json_stub, lambda _, names: "e25" in names and (400, code)), NAMES)
    assert sorted(json_stub.stored) == [name for name in NAMES if name != "e25"]
    assert (stats.delivered, stats.failed) == (34, 1)
    assert "e25" not in stats.last_error + caplog.text


@pytest.mark.parametrize(
    "host",
    [
        "sqs.eu-west-2.amazonaws.com",
        "eu-west-2.queue.amazonaws.com",
        "vpce-0a1-b2.sqs.eu-west-2.vpce.amazonaws.com",
    ],
)
def test_the_region_comes_from_the_url(host):
    # Building the exporter makes no client, so nothing is sent to these hosts.
    exporter = SQSExporter(f"https://{host}/123456789012/events")
    assert (exporter._region, exporter._endpoint_url) == ("eu-west-2", None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"queue_url": "events"}, "queue_url must be an http"),
        ({"queue_url": "arn:aws:sqs:us-east-1:123456789012:events"}, "queue_url must be an http"),
        ({"queue_url": "http://127.0.0.1:port/1/q"}, "queue_url must be an http"),
        ({"queue_url": "http://127.0.0.1/"}, "the queue's name"),
        ({"endpoint_url": "127.0.0.1:1"}, "endpoint_url must be an http"),
        ({"region": 1}, "region must be a string"),
        ({"client": "sqs"}, "client must be a boto3 client for sqs"),
    ],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        SQSExporter(**{"queue_url": "http://127.0.0.1/1/q", **options})


def test_a_client_cannot_be_given_a_region(sqs):
    with pytest.raises(ValueError, match="region cannot be combined with client"):
        SQSExporter("http://127.0.0.1/1/q", client=sqs, region="eu-west-2")
