"""Forks during a start, for each kind of exporter and provider, and forks that skip the hooks."""

import json
import re
import sys
import uuid
from contextlib import closing

import pytest

from tests.exporters.test_postgres import keys
from tests.integrations.support import running
from tests.integrations.test_production_servers import request as post
from tests.integrations.test_production_servers import uwsgi_command
from tests.providers.support import OfrepStub, RelayStub
from tests.support.http import HttpStub, Response
from tests.support.pages import ROOT, run
from tests.support.servers import HOST, free_port
from tests.support.sinks import received, run_script, start_script

pytestmark = pytest.mark.slow

EVERY_EVENT = ["child-0", "child-1", "child-2", "child-3", "parent"]
IN_MEMORY = "in-memory", {"flags": {"flag": {"default_variant": "on", "variants": {"on": True}}}}
GOFF_FLAG = {"variations": {"on": True, "off": False}, "defaultRule": {"variation": "on"}}


@pytest.fixture
def fork_with(request):
    def fork(exporter, options, provider=IN_MEMORY, env=None, spool=None):
        settings = {
            "provider": provider,
            "exporter": [exporter, {"kinds": ["tracking"], **options}],
            "spool": spool,
            "seed": request.node.name,
        }
        run([sys.executable, "-m", "tests.processes.forking_app", json.dumps(settings)], ROOT, env)

    return fork


def names_in(texts):
    return sorted(re.findall(r'"key": ?"(child-\d|parent)"', " ".join(texts)))


def written(folder):
    return names_in(file.read_text() for file in folder.glob("*.jsonl"))


def test_a_webhook(fork_with):
    with HttpStub(lambda _: Response(204)) as stub:
        fork_with("webhook", {"url": stub.url})
    assert names_in(request.body.decode() for request in stub.requests) == EVERY_EVENT


def test_a_bucket(fork_with):
    with HttpStub(lambda _: Response(200, headers={"ETag": '"1"'})) as stub:
        config = {"access_key_id": "dummy", "secret_access_key": "dummy", "endpoint": stub.url}
        fork_with("object-store", {"url": "s3://events/shop", "config": config})
    assert names_in(request.body.decode() for request in stub.requests) == EVERY_EVENT


def test_parquet_files(fork_with, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    fork_with("file", {"directory": str(tmp_path), "format": "parquet"})
    tables = [parquet.read_table(file) for file in tmp_path.glob("*.parquet")]
    assert sorted(key for table in tables for key in table["key"].to_pylist()) == EVERY_EVENT


def test_postgres(fork_with, postgres_dsn):
    fork_with("postgres", {"dsn": postgres_dsn})
    assert sorted(keys(postgres_dsn)) == EVERY_EVENT


def test_kafka(fork_with, kafka):
    fork_with("kafka", {"topic": "events", "bootstrap_servers": kafka.address})
    assert names_in(record.value().decode() for record in kafka.records("events")) == EVERY_EVENT


def test_pubsub(fork_with, pubsub_stand_in):
    topic = "projects/shop/topics/events"
    env = {"PUBSUB_EMULATOR_HOST": f"{HOST}:{pubsub_stand_in.port}"}
    fork_with("pubsub", {"topic": topic}, env=env)
    assert names_in(one.data.decode() for one in pubsub_stand_in.messages(topic)) == EVERY_EVENT


def test_sqs(fork_with, moto_port):
    aws = f"http://{HOST}:{moto_port}"
    with closing(pytest.importorskip("boto3").client("sqs", endpoint_url=aws)) as sqs:
        queue = sqs.create_queue(QueueName=uuid.uuid4().hex)["QueueUrl"]
        fork_with("sqs", {"queue_url": queue}, env={"AWS_ENDPOINT_URL": aws})
        messages = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]
    assert names_in(message["Body"] for message in messages) == EVERY_EVENT


def test_bigquery(fork_with, bigquery_port):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    address, dataset = f"http://{HOST}:{bigquery_port}", f"forks_{uuid.uuid4().hex}"
    options = {"api_endpoint": address}
    with closing(bigquery.Client("shop", AnonymousCredentials(), client_options=options)) as client:
        client.create_dataset(dataset)
        env = {"BIGQUERY_EMULATOR_HOST": address}
        fork_with("bigquery", {"dataset": f"shop.{dataset}", "create_tables": True}, env=env)
        tables = client.list_tables(dataset)
        rows = [row for table in tables for row in client.list_rows(table.reference)]
    assert sorted(row["key"] for row in rows) == EVERY_EVENT


def test_a_flag_file_and_a_spool(fork_with, tmp_path):
    (flags := tmp_path / "flags.json").write_text(json.dumps({"flag": GOFF_FLAG}))
    provider = "file", {"path": str(flags)}
    fork_with("file", {"directory": str(tmp_path)}, provider, spool=str(tmp_path / "spool"))
    assert sorted(set(written(tmp_path))) == EVERY_EVENT


def test_a_flag_file_at_a_url(fork_with, tmp_path):
    with HttpStub(lambda _: Response(200, {"flag": GOFF_FLAG})) as stub:
        provider = "file", {"path": f"{stub.url}/flags.json"}
        fork_with("file", {"directory": str(tmp_path)}, provider)
    assert written(tmp_path) == EVERY_EVENT


def test_an_ofrep_server(fork_with, tmp_path):
    with OfrepStub() as stub:
        fork_with("file", {"directory": str(tmp_path)}, ("ofrep", {"base_url": stub.url}))
    assert written(tmp_path) == EVERY_EVENT


def test_a_relay(fork_with, tmp_path):
    with RelayStub({"flag": GOFF_FLAG}) as stub:
        provider = "go-feature-flag", {"endpoint": stub.url, "in_process": True}
        fork_with("file", {"directory": str(tmp_path)}, provider)
    assert written(tmp_path) == EVERY_EVENT


def test_a_fork_waits_for_an_import_that_a_plugin_has_begun(tmp_path):
    (tmp_path / "slow_library.py").write_text(
        "import __main__, time\n__main__.has_begun.set()\ntime.sleep(0.3)\nNAME = 'whole'"
    )
    out, log = run_script(
        """
        sys.path.insert(0, sys.argv[1])
        has_begun = threading.Event()

        class Importing(Exporter):
            def export(self, events):
                import slow_library
                os.write(1, f"got {events[0].name}-{slow_library.NAME}\\n".encode())

        client = OpenFeature(exporters=[Importing()]).get_sync_client()
        client.track("parent", USER)
        has_begun.wait()
        if pid := os.fork():
            os.waitpid(pid, 0)
        else:
            client.track("child", USER)
        """,
        tmp_path,
    )
    assert (sorted(received(out)), log) == (["child-whole", "parent-whole"], [])


@pytest.mark.parametrize(
    "first_call",
    [
        "client.track('child', USER)",
        "api.get_client().track_nowait('child', USER)",
        "assert api.stats()['store'].submitted == 0; client.track('child', USER)",
        "assert client.flush(); client.track('child', USER)",
        "assert client.get_boolean_value('flag', False); client.track('child', USER)",
    ],
)
def test_a_fork_that_skips_pythons_hooks_is_noticed(first_call):
    out, log = run_script(
        f"""
        import ctypes

        patient = Delivery(flush_interval=FOR_EVER)
        printer = Printer(name="store", kinds="tracking", delivery=patient)
        api = OpenFeature(Slow(ready=True), exporters=[printer])
        client = api.get_sync_client()
        client.track("sent", USER)
        client.flush()
        client.track("queued", USER)
        time.sleep(0.5)  # A thread that was waiting for the GIL would hang the child.
        if pid := ctypes.PyDLL(None).fork():
            assert os.waitpid(pid, 0)[1] == 0
        else:
            {first_call}
        """
    )
    assert (sorted(received(out)), log) == (["child", "queued", "sent"], [])
    assert len({line.split()[2] for line in out}) == 3


def test_an_applications_hook_that_runs_before_ours_may_track():
    source = """
import logging, os  # Logging's own hook must come first, or no thread could log.
os.register_at_fork(after_in_child=lambda: client.track("in-hook", USER))

from aioopenfeature import Delivery, OpenFeature
from tests.support.sinks import FOR_EVER, USER, Store

store = Store(delivery=Delivery(flush_interval=FOR_EVER))
client = OpenFeature(exporters=[store]).get_sync_client()
if pid := os.fork():
    assert os.waitpid(pid, 0)[1] == 0
else:
    assert (client.flush(), store.names) == (True, ["in-hook"])
"""
    run([sys.executable, "-c", source], ROOT)


def test_a_uwsgi_worker_uploads_to_a_bucket_that_its_master_has_used(tmp_path):
    """The worker needs a helper process for that, and there `sys.executable` is not Python."""
    with HttpStub(lambda _: Response(200, headers={"ETag": '"1"'})) as stub:
        (tmp_path / "bucket_shop.py").write_text(f"""
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import ObjectStoreExporter

config = dict(access_key_id="dummy", secret_access_key="dummy", endpoint="{stub.url}")
client = OpenFeature(exporters=[ObjectStoreExporter("s3://shop", config=config)]).get_sync_client()
client.track("parent", {{"targetingKey": "parent"}})

def application(environ, start_response):
    client.track("child-0", {{"targetingKey": "child"}})
    start_response("200 OK", [])
    return [str(client.flush(50)).encode()]
""")
        port = free_port()
        with running(uwsgi_command(port, "--module=bucket_shop"), port, tmp_path):
            assert post(port, "buy") == b"True"
    assert names_in(one.body.decode() for one in stub.requests) == ["child-0", "parent"]


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: os._exit(15)"])
def test_our_threads_let_no_sigterm_past_the_block_that_celerys_child_sets_as_it_ends(handler):
    """The child holds its pool's lock meanwhile. Were it to die there, the worker would hang."""
    pytest.importorskip("celery")
    script = f"""
        import signal
        from celery import Celery, signals
        from aioopenfeature.integrations.celery import setup

        setup(Celery(), api := OpenFeature(exporters=[Printer()]))
        signals.worker_process_init.send(None)
        api.get_sync_client().track("last", USER)
        signal.signal(signal.SIGTERM, {handler})
        signals.worker_process_shutdown.send(None)

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)  # Time for another thread to take the signal.
        print("the lock is free")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        time.sleep(FOR_EVER)
        """
    with start_script(script) as process:
        out = process.communicate(timeout=250)[0].splitlines()
    assert (received(out), out[-1], abs(process.returncode)) == (["last"], "the lock is free", 15)


def test_a_fork_while_a_multiprovider_passes_on_a_childs_event():
    out, log = run_script("""
        import signal
        from aioopenfeature.providers import MultiProvider

        is_halfway, has_forked = threading.Event(), threading.Event()

        class Pausing(MultiProvider):
            def emit(self, event, *details):
                if event is ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
                    is_halfway.set()
                    has_forked.wait()
                super().emit(event, *details)

        with OpenFeature(Pausing([flags := Flags()])) as api:
            change = [ProviderEvent.PROVIDER_CONFIGURATION_CHANGED]
            threading.Thread(target=flags.emit, args=change).start()
            is_halfway.wait()
            if pid := os.fork():
                has_forked.set()
                os.waitpid(pid, 0)
            else:
                signal.alarm(50)  # A child that hangs must not outlive the test.
                print(api.get_sync_client().get_boolean_value("flag", False))
        """)
    assert (out, log) == (["True"], [])
