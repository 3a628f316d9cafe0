"""The emulators and stand-ins behind the tests of the queue and warehouse exporters."""

import ctypes
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import aioopenfeature
from aioopenfeature import Delivery
from tests.support.servers import HOST, Proxy, free_port, server


async def deliver(exporter, events, **delivery):
    """Track `(name, user, details)` tuples, or names, as one batch. Return the lane's stats."""
    settings = Delivery(flush_interval=60, batch_size=10_000, **delivery)
    async with aioopenfeature.OpenFeature(exporters=[exporter], delivery=settings) as api:
        for event in events:
            name, user, *details = (event, "u") if isinstance(event, str) else event
            await api.get_client().track(name, {"targetingKey": user}, *details)
        await api.flush(60)
    return api.stats()[exporter.name]


@asynccontextmanager
async def opened(exporter):
    """For a test that calls `export` itself, to see exactly what the lane would."""
    await exporter.open()
    try:
        yield exporter
    finally:
        await exporter.close()


def installed(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is set by .ci/setup/services.sh")


@pytest.fixture(scope="session")
def moto_port():
    port, launcher = free_port(), Path(__file__).with_name("run_moto.py")
    command = [installed("AIOOPENFEATURE_TEST_MOTO"), "-P", launcher, "-H", HOST, "-p", port]
    with server(command, port):
        yield port


@pytest.fixture(scope="session")
def bigquery_port():
    port, launcher = free_port(), Path(__file__).with_name("run_bqemulator.py")
    command = [installed("AIOOPENFEATURE_TEST_BQEMULATOR"), "-P", launcher, "start", "--ephemeral"]
    with server([*command, "--rest-port", port, "--grpc-port", free_port()], port):
        yield port


class JSONStub(ThreadingHTTPServer):
    """Answers each request with `answer(operation, body)`: a status and a JSON document.

    The operation is AWS's `X-Amz-Target` without its prefix, or else the method and path.
    """

    def __init__(self):
        super().__init__((HOST, 0), _JSONHandler)
        self.url = f"http://{HOST}:{self.server_port}"
        self.answer = None

    def handle_error(self, request, client_address):
        """A client that has timed out is gone when its answer is written."""


class _JSONHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.largest = max(len(raw), getattr(self.server, "largest", 0))
        target = self.headers.get("X-Amz-Target", "").partition(".")[2]
        operation = target or f"{self.command} {self.path.partition('?')[0]}"
        status, document = self.server.answer(operation, json.loads(raw or "null"))
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PATCH = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def json_stub():
    with JSONStub() as stub:
        threading.Thread(target=stub.serve_forever, args=[0.01], daemon=True).start()
        yield stub
        stub.shutdown()


class MockKafka:
    """librdkafka's mock cluster, through its C API (rdkafka_mock.h), which Python does not wrap.

    Its one broker advertises the address of `proxy`, so that all traffic passes through that.
    """

    PRODUCE = 0

    def __init__(self, library, cluster, proxy):
        self._library, self._cluster = library, cluster
        self.proxy = proxy
        self.address = proxy.address
        library.rd_kafka_mock_broker_set_host_port(cluster, 1, HOST.encode(), proxy.port)

    def fail_produce(self, *codes):
        """Answer the next produce requests with these error codes."""
        self._library.rd_kafka_mock_push_request_errors_array(
            self._cluster,
            ctypes.c_int16(self.PRODUCE),
            ctypes.c_size_t(len(codes)),
            (ctypes.c_int * len(codes))(*codes),
        )

    def fail_topic(self, topic, code):
        self._library.rd_kafka_mock_topic_set_error(self._cluster, topic.encode(), code)

    def create_topic(self, topic, partitions):
        assert not self._library.rd_kafka_mock_topic_create(
            self._cluster, topic.encode(), partitions, 1
        )

    def records(self, topic):
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        settings = {"group.id": "reader", "enable.partition.eof": True, "fetch.wait.max.ms": 10}
        settings |= {"bootstrap.servers": self.address, "enable.auto.commit": False}
        consumer = Consumer(settings)
        unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        records = []
        while unread:
            record = consumer.poll(30)
            if record.error():
                assert record.error().name() == "_PARTITION_EOF"
                unread.discard(record.partition())
            else:
                records.append(record)
        consumer.close()
        return records


@pytest.fixture
def kafka():
    library = ctypes.CDLL(pytest.importorskip("confluent_kafka.cimpl").__file__)
    for name in ("rd_kafka_conf_new", "rd_kafka_new", "rd_kafka_mock_cluster_new"):
        getattr(library, name).restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    settings, no_error_text = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.c_size_t(0)
    library.rd_kafka_conf_set(settings, b"log_level", b"0", None, no_error_text)
    owner = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, no_error_text))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(owner, 1))
    with Proxy(int(library.rd_kafka_mock_cluster_bootstraps(cluster).split(b":")[1])) as proxy:
        yield MockKafka(library, cluster, proxy)
    library.rd_kafka_mock_cluster_destroy(cluster)
    library.rd_kafka_destroy(owner)


class PubSubStandIn:
    """Pub/Sub's Publish and GetTopic over gRPC, with the service's limits on a request."""

    def __init__(self):
        self.port = None
        self.requests = []
        #: Status codes for the next calls. None lets a call through.
        self.publish_errors = []
        self.get_topic_errors = []
        self.error_text = "as the test asked"

    def messages(self, topic):
        return [m for request in self.requests if request.topic == topic for m in request.messages]

    def publish(self, request, context):
        import grpc
        from google.pubsub_v1 import PublishRequest, PublishResponse

        if len(request.messages) > 1_000 or PublishRequest.pb(request).ByteSize() > 10_000_000:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "over the limits")
        if self.publish_errors and (code := self.publish_errors.pop(0)):
            context.abort(code, self.error_text)
        if any(b"against-the-schema" in message.data for message in request.messages):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "against-the-schema is not valid")
        self.requests.append(request)
        return PublishResponse(message_ids=["1"] * len(request.messages))

    def get_topic(self, request, context):
        from google.pubsub_v1 import Topic

        if self.get_topic_errors:
            context.abort(self.get_topic_errors.pop(0), "as the test asked")
        return Topic(name=request.topic)


@pytest.fixture
def pubsub_stand_in():
    types = pytest.importorskip("google.pubsub_v1")
    import grpc

    stand_in, unary = PubSubStandIn(), grpc.unary_unary_rpc_method_handler
    methods = {
        "Publish": unary(
            stand_in.publish, types.PublishRequest.deserialize, types.PublishResponse.serialize
        ),
        "GetTopic": unary(
            stand_in.get_topic, types.GetTopicRequest.deserialize, types.Topic.serialize
        ),
    }
    handler = grpc.method_handlers_generic_handler("google.pubsub.v1.Publisher", methods)
    with ThreadPoolExecutor(4) as pool:
        service = grpc.server(pool, [handler], options=[("grpc.max_receive_message_length", -1)])
        stand_in.port = service.add_insecure_port(f"{HOST}:0")
        service.start()
        yield stand_in
        service.stop(0).wait()


def pubsub_emulator_jar():
    """Google's emulator, which comes only with the gcloud CLI, or None."""
    gcloud = shutil.which("gcloud")
    if not (gcloud and shutil.which("java")):
        return None
    folder = Path(gcloud).resolve().parents[1] / "platform/pubsub-emulator/lib"
    return next(folder.glob("cloud-pubsub-emulator-*-all.jar"), None)


@pytest.fixture(scope="session")
def pubsub_emulator_port():
    port = free_port()
    with server(["java", "-jar", pubsub_emulator_jar(), f"--host={HOST}", f"--port={port}"], port):
        yield port
