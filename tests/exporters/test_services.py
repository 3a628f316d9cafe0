"""What the exporters behind client libraries have in common: TOML, extras, forks and the docs."""

import json
import sys
import uuid
from contextlib import closing

import anyio
import pytest

import aioopenfeature
from tests.exporters.services import deliver
from tests.exporters.test_postgres import keys
from tests.support.pages import run, run_page
from tests.support.servers import HOST

PLUGINS = {
    "kafka": ("confluent_kafka", {"topic": "events", "bootstrap_servers": f"{HOST}:1"}),
    "sqs": ("boto3", {"queue_url": f"http://{HOST}:1/1/events"}),
    "kinesis": ("boto3", {"stream": "events"}),
    "pubsub": ("google", {"topic": "projects/shop/topics/events"}),
    "bigquery": ("google", {"dataset": "shop.data"}),
    "postgres": ("psycopg", {"dsn": f"host={HOST} port=1"}),
    "opentelemetry": ("opentelemetry", {}),
}

FORKING = """
import asyncio, gc, json, logging, logging.handlers, os, sys
from aioopenfeature import OpenFeature, load_exporter

logging.getLogger("aioopenfeature").addHandler(warnings := logging.handlers.BufferingHandler(99))

api = OpenFeature(exporters=[load_exporter(sys.argv[1], **json.loads(sys.argv[2]))])

async def track(name):
    await api.get_client().track(name, {"targetingKey": "u"})
    assert await api.flush(30)
    assert not warnings.buffer, warnings.buffer

loop = asyncio.new_event_loop()
loop.run_until_complete(track("before"))
if os.fork() == 0:
    asyncio.run(track("child"))
    gc.collect()
    sys.exit()
assert os.wait()[1] == 0
loop.run_until_complete(track("parent"))
loop.run_until_complete(api.stop())
"""


@pytest.mark.parametrize("plugin", PLUGINS)
def test_a_missing_library_names_the_extra(plugin, monkeypatch):
    library, options = PLUGINS[plugin]
    for name in [library, *sys.modules]:
        if name.partition(".")[0] == library:
            monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf"aioopenfeature\[{plugin}\]"):
        aioopenfeature.load_exporter(plugin, **options)


@pytest.mark.parametrize("plugin", [*PLUGINS, "log"])
def test_each_takes_a_name_kinds_and_delivery(plugin):
    library, options = PLUGINS.get(plugin, ("logging", {}))
    pytest.importorskip(library)
    shared = {"name": "mine", "kinds": ("feature",), "delivery": aioopenfeature.Delivery(timeout=1)}
    exporter = aioopenfeature.load_exporter(plugin, **options, **shared)
    assert {option: getattr(exporter, option) for option in shared} == shared


@pytest.mark.parametrize("plugin", [*PLUGINS, "log"])
def test_each_takes_accept(plugin):
    library, options = PLUGINS.get(plugin, ("logging", {}))
    pytest.importorskip(library)
    exporter = aioopenfeature.load_exporter(plugin, **options, accept=["order.*"])
    exporter.open = lambda: None
    exporter.export = lambda events: taken.extend(event.name for event in events)
    taken = []
    anyio.run(deliver, exporter, ["order.paid", "visit"])
    assert taken == ["order.paid"]


@pytest.mark.asyncio
async def test_a_toml_file_sets_them_up(kafka, postgres_dsn, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DATABASE_URL", postgres_dsn)
    (tmp_path / "flags.toml").write_text(f"""
        [[exporters]]
        plugin = "kafka"
        topic = "events"
        accept = ["pur*", "refund"]
        bootstrap_servers = ["{kafka.address}"]
        config = {{ compression.type = "zstd", "linger.ms" = 1, enable.idempotence = true }}

        [[exporters]]
        plugin = "postgres"
        dsn = "${{DATABASE_URL}}"
        accept = "purchase"
        create_table = "${{CREATE_TABLE:-true}}"

        [[exporters]]
        plugin = "log"
        logger = "audit"
        accept = ["visit"]
        level = "warning"
    """)
    async with aioopenfeature.OpenFeature.from_config(tmp_path / "flags.toml") as api:
        await api.get_client().track("purchase", {"targetingKey": "u"})
        await api.get_client().track("visit", {"targetingKey": "v"})
    assert [record.key() for record in kafka.records("events")] == [b"u"]
    assert keys(postgres_dsn) == ["purchase"]
    assert [record.name for record in caplog.records] == ["audit"]


def test_a_forked_child_has_its_own_producer(kafka, tmp_path):
    options = json.dumps({"topic": "events", "bootstrap_servers": kafka.address})
    run([sys.executable, "-c", FORKING, "kafka", options], tmp_path)
    names = [json.loads(record.value())["key"] for record in kafka.records("events")]
    assert names == ["before", "child", "parent"]


def test_a_forked_child_has_its_own_connections(postgres_dsn, tmp_path):
    run([sys.executable, "-c", FORKING, "postgres", json.dumps({"dsn": postgres_dsn})], tmp_path)
    assert keys(postgres_dsn) == ["before", "child", "parent"]


def test_a_forked_child_has_its_own_channel(pubsub_stand_in, tmp_path):
    options = PLUGINS["pubsub"][1]
    address = {"PUBSUB_EMULATOR_HOST": f"{HOST}:{pubsub_stand_in.port}"}
    run([sys.executable, "-c", FORKING, "pubsub", json.dumps(options)], tmp_path, address)
    names = [json.loads(one.data)["key"] for one in pubsub_stand_in.messages(options["topic"])]
    assert names == ["before", "child", "parent"]


def test_the_manual_runs(tmp_path, postgres_dsn, kafka, moto_port, pubsub_stand_in, bigquery_port):
    boto3 = pytest.importorskip("boto3")
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    aws, warehouse = f"http://{HOST}:{moto_port}", f"http://{HOST}:{bigquery_port}"
    with closing(boto3.client("sqs", endpoint_url=aws)) as sqs:
        queue = sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
    with closing(boto3.client("kinesis", endpoint_url=aws)) as kinesis:
        kinesis.create_stream(StreamName="events", ShardCount=1)
    options = {"api_endpoint": warehouse}
    with closing(bigquery.Client("shop", AnonymousCredentials(), client_options=options)) as client:
        client.create_dataset("analytics")
    env = {
        "DATABASE_URL": postgres_dsn,
        "KAFKA_BROKERS": kafka.address,
        "QUEUE_URL": queue,
        "AWS_ENDPOINT_URL": aws,
        "PUBSUB_EMULATOR_HOST": f"{HOST}:{pubsub_stand_in.port}",
        "BIGQUERY_EMULATOR_HOST": warehouse,
    }
    run_page("docs/exporters.md", tmp_path, env)
