import json
import uuid

import pytest

from aioopenfeature.errors import PermanentError
from aioopenfeature.exporters import PubSubExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver, pubsub_emulator_jar
from tests.support.servers import HOST, Proxy

pubsub = pytest.importorskip("google.cloud.pubsub_v1")
Status = pytest.importorskip("grpc").StatusCode
TOPIC = "projects/shop/topics/events"


def harness_for(topic, port, messages, monkeypatch):
    with Proxy(port) as proxy:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", proxy.address)
        yield Harness(
            PubSubExporter(topic),
            lambda: [json.loads(message.data) for message in messages()],
            outage=proxy.outage,
            stall=proxy.stall,
            many=1_200,
        )


@pytest.fixture
def service(pubsub_stand_in, monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"{HOST}:{pubsub_stand_in.port}")
    return pubsub_stand_in


def names_in(service):
    return [json.loads(message.data)["key"] for message in service.messages(TOPIC)]


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, service, monkeypatch):
        yield from harness_for(TOPIC, service.port, lambda: service.messages(TOPIC), monkeypatch)


class TestContractOnGooglesEmulator(RemoteExporterContract):
    # No registry has the emulator, so its absence is not a skip, which would fail in CI.
    __test__ = pubsub_emulator_jar() is not None

    @pytest.fixture
    def harness(self, pubsub_emulator_port, monkeypatch):
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"{HOST}:{pubsub_emulator_port}")
        topic = f"{TOPIC}-{uuid.uuid4().hex}"
        subscription, received = topic.replace("topics", "subscriptions"), []
        with pubsub.PublisherClient() as publisher, pubsub.SubscriberClient() as subscriber:
            publisher.create_topic(name=topic)
            subscriber.create_subscription(name=subscription, topic=topic, ack_deadline_seconds=600)

            def messages():
                pull = {"subscription": subscription, "max_messages": 1_000}
                while batch := subscriber.pull(
                    {**pull, "return_immediately": True}
                ).received_messages:
                    received.extend(one.message for one in batch)
                return received

            yield from harness_for(topic, pubsub_emulator_port, messages, monkeypatch)

    pytestmark = pytest.mark.filterwarnings("ignore:The return_immediately flag is deprecated")


@pytest.mark.asyncio
async def test_a_batch_is_split_by_count_and_bytes(service):
    large = ("large", "u", {"x": "x" * 250_000})
    stats = await deliver(PubSubExporter("events", "shop"), [*[large] * 45, *["small"] * 1_100])
    assert (stats.delivered, stats.last_error) == (1_145, None)
    assert [len(request.messages) for request in service.requests] == [39, 1_000, 106]


@pytest.mark.asyncio
@pytest.mark.parametrize("code", ["UNAVAILABLE", "RESOURCE_EXHAUSTED", "PERMISSION_DENIED"])
async def test_a_failed_request_is_retried_by_the_lane_alone(service, code):
    service.publish_errors = [None, Status[code]]
    names = [str(number) for number in range(1_010)]
    stats = await deliver(PubSubExporter(TOPIC), names)
    assert (names_in(service), stats.retried) == (names, 10)


@pytest.mark.asyncio
async def test_an_invalid_message_costs_only_itself(service, caplog):
    stats = await deliver(PubSubExporter(TOPIC), ["a", "against-the-schema", "b"])
    assert (sorted(names_in(service)), stats.failed) == (["a", "b"], 1)
    assert "against-the-schema" not in stats.last_error + caplog.text


@pytest.mark.asyncio
async def test_a_given_client_is_used_and_not_closed(service):
    with pubsub.PublisherClient() as client:
        await deliver(PubSubExporter(TOPIC, client=client, emitter="shop"), ["a"])
        assert client.get_topic(topic=TOPIC).name == TOPIC
    [message] = service.messages(TOPIC)
    assert dict(message.attributes) == {"emitter": "shop", "kind": "tracking"}


@pytest.mark.asyncio
async def test_a_missing_topic_fails_the_start_but_a_publisher_need_not_see_it(service):
    service.get_topic_errors = [Status.NOT_FOUND, Status.INVALID_ARGUMENT, Status.PERMISSION_DENIED]
    for cause in ("NotFound", "InvalidArgument"):
        with pytest.raises(PermanentError, match=cause):
            await deliver(PubSubExporter(TOPIC), [])
    assert (await deliver(PubSubExporter(TOPIC), ["a"])).delivered == 1


@pytest.mark.asyncio
async def test_unreadable_credentials_fail_the_start(service, monkeypatch, tmp_path):
    monkeypatch.delenv("PUBSUB_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "missing.json"))
    with pytest.raises(PermanentError, match="Application Default Credentials"):
        await deliver(PubSubExporter(TOPIC, endpoint=f"{HOST}:{service.port}"), [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topic": "events"}, "together with project"),
        ({"topic": TOPIC, "project": "another"}, "topic must be"),
        ({"topic": TOPIC, "endpoint": "https://127.0.0.1"}, "host:port"),
        ({"topic": TOPIC, "client": object()}, "client must be a PublisherClient"),
    ],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        PubSubExporter(**options)
