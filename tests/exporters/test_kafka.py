import json
import time
import tomllib
from datetime import datetime
from types import SimpleNamespace

import pytest

import aioopenfeature
from aioopenfeature import Delivery, TrackingEvent
from aioopenfeature.errors import PermanentError, RetryableError
from aioopenfeature.exporters import KafkaExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver, opened

confluent_kafka = pytest.importorskip("confluent_kafka")
KafkaError = confluent_kafka.KafkaError


def events_in(kafka):
    return [json.loads(record.value()) for record in kafka.records("events")]


def names_in(kafka):
    return [event["key"] for event in events_in(kafka)]


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, kafka):
        return Harness(
            KafkaExporter("events", kafka.address),
            lambda: events_in(kafka),
            outage=kafka.proxy.outage,
            stall=kafka.proxy.stall,
            many=6_000,
        )


@pytest.mark.asyncio
async def test_records_are_keyed_by_user_and_partitioned_as_by_java(kafka):
    kafka.create_topic("events", 7)
    # Hashes from UtilsTest.testMurmur2 in Apache Kafka.
    hashes = {"21": -973932308, "foobar": -790332482, "abc": 479470107}
    await deliver(KafkaExporter("events", [kafka.address]), [("e", u) for u in [*hashes, ""]])
    partitions = {record.key(): record.partition() for record in kafka.records("events")}
    del partitions[None]
    assert partitions == {user.encode(): (h & 0x7FFFFFFF) % 7 for user, h in hashes.items()}


@pytest.mark.asyncio
async def test_the_producer_is_idempotent(kafka):
    # librdkafka refuses acks=1 only together with idempotence.
    with pytest.raises(PermanentError, match=r"enable\.idempotence"):
        await deliver(KafkaExporter("events", kafka.address, config={"acks": 1}), [])


@pytest.mark.asyncio
async def test_a_record_that_awaits_its_report_is_not_produced_again(kafka):
    exporter = KafkaExporter("events", kafka.address, delivery=Delivery(timeout=1))
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        await api.get_client().track("a", {"targetingKey": "u"})
        assert await api.flush(60)
        with kafka.proxy.stall():
            await api.get_client().track("b", {"targetingKey": "u"})
            while not api.stats()[exporter.name].retried:
                assert not await api.flush(0.05)
        assert await api.flush(60)
    assert names_in(kafka) == ["a", "b"]


@pytest.mark.slow
@pytest.mark.asyncio
@pytest.mark.parametrize(
    "code",
    [
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.INVALID_RECORD,
        KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER,
    ],
)
async def test_a_failed_report_loses_nothing(kafka, code):
    kafka.fail_produce(code)
    stats = await deliver(KafkaExporter("events", kafka.address, config={"linger.ms": 200}), "abcd")
    assert (stats.delivered, stats.failed) == (4, 0)
    assert names_in(kafka) == list("abcd")


@pytest.mark.asyncio
async def test_another_batch_before_the_retry_adds_no_copy(kafka):
    a, b = [TrackingEvent("a", id="same")], [TrackingEvent("b", id="same")]
    exporter = KafkaExporter("events", kafka.address)
    async with opened(exporter):
        await exporter.export([TrackingEvent("first")])
        exporter.effective_delivery = Delivery(timeout=0.3)
        with kafka.proxy.stall():
            for batch in (a, b):
                with pytest.raises(RetryableError):
                    await exporter.export(batch)
        exporter.effective_delivery = Delivery(timeout=30)
        for batch in (a, b):
            await exporter.export(batch)
    assert sorted(names_in(kafka)) == ["a", "b", "first"]


@pytest.mark.asyncio
async def test_a_record_has_the_time_of_its_sending(kafka):
    start = time.time()
    exporter = KafkaExporter("events", kafka.address)
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        await api.get_client().track("a", {"targetingKey": "u"}, timestamp=datetime(1969, 1, 1))
        await api.get_client().track("b", {"targetingKey": "u"}, timestamp=datetime(2999, 1, 1))
    times = [record.timestamp()[1] / 1000 for record in kafka.records("events")]
    assert start - 1 < times[0] <= times[1] < time.time()


class CompactedTopic:
    """A producer whose broker refuses records with no key, which the mock cluster cannot do.

    As in librdkafka since 2.4, the other records of that request fail with an error of their own.
    """

    def __init__(self):
        self.stored, self._held = [], []

    def list_topics(self, topic, timeout):
        return SimpleNamespace(topics={topic: SimpleNamespace(error=None)})

    def produce(self, topic, value, key, on_delivery):
        self._held.append((json.loads(value)["key"], key, on_delivery))

    def poll(self, timeout):
        held, self._held = self._held, []
        for name, key, report in held:
            if all(key for _, key, _ in held):
                self.stored.append(name)
                report(None, None)
            else:
                code = KafkaError._INVALID_DIFFERENT_RECORD if key else KafkaError.INVALID_RECORD
                report(KafkaError(code), None)


@pytest.mark.asyncio
async def test_the_good_records_of_a_refused_request_are_stored():
    producer = CompactedTopic()
    events = ["a", ("no key", ""), "b", ("no key", ""), "c"]
    stats = await deliver(KafkaExporter("events", client=producer), events)
    assert (producer.stored, stats.delivered, stats.failed) == (list("abc"), 3, 2)


@pytest.mark.asyncio
async def test_a_producer_that_cannot_log_in_is_replaced(monkeypatch):
    made = []

    class Producer(CompactedTopic):
        def __init__(self, config):
            super().__init__()
            self._complain = None if made else config["error_cb"]
            made.append(self)

        def poll(self, timeout):
            if self._complain is None:
                return super().poll(timeout)
            self._complain(KafkaError(KafkaError._SSL, "certificate expired"))
            time.sleep(timeout)

        def purge(self):
            self._held.clear()

    monkeypatch.setattr(confluent_kafka, "Producer", Producer)
    stats = await deliver(KafkaExporter("events", "unused"), "ab", timeout=1)
    assert [producer.stored for producer in made] == [[], ["a", "b"]]
    assert "certificate expired" in stats.last_error


@pytest.mark.asyncio
async def test_a_producer_that_dies_is_replaced(kafka):
    kafka.fail_produce(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    config = {"enable.gapless.guarantee": True, "linger.ms": 200}  # Makes any failure fatal.
    stats = await deliver(KafkaExporter("events", kafka.address, config=config), "abcd")
    assert (stats.delivered, names_in(kafka)) == (4, list("abcd"))


@pytest.mark.asyncio
async def test_an_event_over_the_producers_limit_costs_only_itself(kafka):
    config = tomllib.loads("message.max.bytes = 2000")
    exporter = KafkaExporter("events", kafka.address, config=config)
    stats = await deliver(exporter, ["a", "x" * 3_000, "b"])
    assert (stats.delivered, stats.failed) == (2, 1)
    assert names_in(kafka) == ["a", "b"]


@pytest.mark.asyncio
async def test_a_full_producer_queue_loses_nothing(kafka):
    exporter = KafkaExporter("events", kafka.address, config={"queue.buffering.max.messages": 2})
    await deliver(exporter, "abcde")
    assert names_in(kafka) == list("abcde")


@pytest.mark.slow
@pytest.mark.asyncio
async def test_what_a_stop_counts_as_dropped_does_not_arrive_later(kafka):
    exporter = KafkaExporter("events", kafka.address, delivery=Delivery(timeout=1))
    async with aioopenfeature.OpenFeature(exporters=[exporter]) as api:
        await api.get_client().track("a", {"targetingKey": "u"})
        assert await api.flush(60)
        with kafka.proxy.outage():
            await api.get_client().track("dropped", {"targetingKey": "u"})
            await api.stop(2)
    assert api.stats()[exporter.name].dropped == 1
    await deliver(exporter, ["b"])
    assert names_in(kafka) == ["a", "b"]


@pytest.mark.asyncio
async def test_a_given_producer_is_used_and_not_closed(kafka):
    producer = confluent_kafka.Producer({"bootstrap.servers": kafka.address})
    await deliver(KafkaExporter("events", client=producer), ["a"])
    producer.produce("events", b'{"key": "b"}', b"u")
    assert producer.flush(30) == 0
    assert names_in(kafka) == ["a", "b"]


@pytest.mark.asyncio
async def test_an_unknown_setting_or_a_forbidden_topic_fails_the_start(kafka):
    with pytest.raises(PermanentError, match=r"no\.such"):
        await deliver(KafkaExporter("events", kafka.address, config={"no.such": 1}), [])
    kafka.fail_topic("events", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(PermanentError, match="TOPIC_AUTHORIZATION_FAILED"):
        await deliver(KafkaExporter("events", kafka.address), [])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"topic": "a b"}, "topic must be"),
        ({"bootstrap_servers": None}, "must name a broker"),
        ({"bootstrap_servers": []}, "must name a broker"),
        ({"bootstrap_servers": [9092]}, "must be a string"),
        ({"config": "acks=all"}, "config must map"),
        ({"config": {"transactional": {"id": "a"}}}, "transactional.id"),
        ({"client": object()}, "client must be"),
    ],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        KafkaExporter(**{"topic": "events", "bootstrap_servers": "127.0.0.1:1", **options})
