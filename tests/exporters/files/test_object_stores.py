import re
import sys
import traceback

import msgspec
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters import ObjectStoreExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.files.stores import SECRET
from tests.exporters.files.support import (
    STORED_AS,
    both,
    exposure,
    ids,
    output,
    parse,
    purchase,
    python,
)
from tests.support.pages import _RUN_WITH_AWAIT, blocks, run
from tests.support.servers import Proxy

obstore = pytest.importorskip("obstore.store")


@pytest.fixture
def proxy(store):
    with Proxy(store.port) as proxy:
        yield proxy


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, store, proxy, options):
        url = store.new_url()
        return Harness(
            ObjectStoreExporter(url, **options, config=store.config(proxy.port)),
            lambda: store.rows(url),
            outage=proxy.outage,
            stall=proxy.stall,
            stored_as=STORED_AS[options["format"]],
            idempotent=True,
        )


@pytest.mark.anyio
async def test_keys_are_partitioned_by_the_events_dates(store):
    url = store.new_url()
    early, late = "2026-02-28T23:59:59Z", "2026-03-01T00:00:00Z"
    events = [purchase("../a", name="../b", when=early), purchase(when=late), exposure(when=late)]
    await ObjectStoreExporter(url, config=store.config()).export(events)
    assert [re.sub(r"-[0-9a-f]{24}\.", ".", key) for key in store.objects(url)] == [
        "feature/date=2026-03-01/feature-20260301T000000Z.jsonl",
        "tracking/date=2026-02-28/tracking-20260228T235959Z.jsonl",
        "tracking/date=2026-03-01/tracking-20260301T000000Z.jsonl",
    ]


@pytest.mark.anyio
async def test_batches_of_one_second_never_collide(store):
    url = store.new_url()
    events = [purchase(when="2026-03-01T00:00:00Z") for _ in range(5)]
    events.append(msgspec.structs.replace(events[0], name="from a clone that repeats ids"))
    for event in events:
        await ObjectStoreExporter(url, config=store.config()).export([event])
    assert ids(store.rows(url)) == ids(events)


@pytest.mark.anyio
async def test_a_batch_sent_again_rewrites_the_same_objects(store, options):
    url, events = store.new_url(), both(3)
    await ObjectStoreExporter(url, **options, config=store.config()).export(events)
    first = store.objects(url)
    for again in (events, events[1::2]):
        await ObjectStoreExporter(url, **options, config=store.config()).export(again)
        assert store.objects(url) == first
    assert len(first) == 2


@pytest.mark.anyio
async def test_an_upload_whose_answer_came_too_late_is_stored_once(store, proxy):
    url, config = store.new_url(), store.config(proxy.port)
    exporter = ObjectStoreExporter(url, config=config, delivery=Delivery(timeout=0.5))
    async with OpenFeature(exporters=[exporter]) as api:
        with proxy.stall():
            await api.get_client().track("purchase")
            while not (api.stats()[exporter.name].retried and store.objects(url)):
                await api.flush(0.1)
        assert await api.flush(60)
    assert len(store.rows(url)) == 1


@pytest.mark.anyio
async def test_a_batch_past_the_size_of_a_multipart_upload(store):
    url, events = store.new_url(), [purchase(text="x" * 100_000) for _ in range(120)]
    await ObjectStoreExporter(url, config=store.config()).export(events)
    assert ids(store.rows(url)) == ids(events)


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize(
    ("store", "no_bucket", "bad_key"),
    [
        ("s3", "NoSuchBucket", "SignatureDoesNotMatch"),
        ("azure", "ContainerNotFound", "AuthorizationFailure"),
    ],
    indirect=["store"],
)
async def test_a_wrong_bucket_fails_the_start_and_a_wrong_key_is_named(store, no_bucket, bad_key):
    exporter = ObjectStoreExporter(f"{store.scheme}://misspelt", config=store.config())
    with pytest.raises(ValueError, match=f"misspelt.*{no_bucket}"):
        await OpenFeature(exporters=[exporter]).start()
    exporter = ObjectStoreExporter(store.new_url(), config=store.config(secret=SECRET[4:]))
    with pytest.raises(RetryableError, match=f"403.*{bad_key}") as caught:
        await exporter.export([purchase()])
    assert SECRET[4:] not in "".join(traceback.format_exception(caught.value)) + repr(exporter)


@pytest.mark.anyio
async def test_a_wrong_s3_key_fails_the_start(s3):
    exporter = ObjectStoreExporter(s3.new_url(), config=s3.config(secret="wrong"))
    with pytest.raises(ValueError, match="SignatureDoesNotMatch"):
        await OpenFeature(exporters=[exporter]).start()


@pytest.mark.anyio
async def test_permission_to_write_is_enough(s3):
    url = s3.new_url()
    exporter = ObjectStoreExporter(url, config={**s3.config(), "access_key_id": "writer"})
    async with OpenFeature(exporters=[exporter]) as api:
        await api.get_client().track("purchase")
    assert len(s3.rows(url)) == 1


@pytest.mark.anyio
async def test_a_client_of_the_users_own():
    client = obstore.MemoryStore()
    exporter = ObjectStoreExporter(client=client, format="csv", filename="{kind}-{id}.csv")
    async with OpenFeature(exporters=[exporter]) as api:
        await api.get_client().track("purchase")
        assert (
            exporter.effective_delivery.batch_size,
            exporter.effective_delivery.flush_interval,
        ) == (20_000, 60)
    (item,) = client.list().collect()
    data = bytes(client.get(item["path"]).bytes())
    assert [row["key"] for row in parse(item["path"], data)] == ["purchase"]


def test_a_forked_child_uploads_and_reports_failures(s3):
    script = """
import anyio, os
from aioopenfeature import OpenFeature
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters import ObjectStoreExporter
from tests.exporters.files.support import purchase
api = OpenFeature(exporters=[ObjectStoreExporter(args[0], config=args[1])])
async def send(user):
    await api.get_client().track("purchase", {"targetingKey": user})
    assert await api.flush(60)
anyio.run(send, "parent")
if os.fork() == 0:
    anyio.run(send, "child")
    try:
        anyio.run(ObjectStoreExporter(args[0], config=args[2]).export, [purchase()])
    except RetryableError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
anyio.run(send, "parent")
"""
    url = s3.new_url()
    printed = output(python(script, url, s3.config(), s3.config(secret="wrong")))
    assert "SignatureDoesNotMatch" in printed
    assert sorted(row["userKey"] for row in s3.rows(url)) == ["child", "parent", "parent"]


def test_the_page_uploads_with_credentials_from_the_environment(s3, tmp_path):
    (block,) = [block for block in blocks("docs/exporters-files.md") if block["owner"]]
    (tmp_path / "block.py").write_text(block["body"])
    environment = {
        "AWS_ENDPOINT": s3.config()["endpoint"],
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "admin",
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    run([sys.executable, "-c", _RUN_WITH_AWAIT, "block.py"], tmp_path, environment)
    assert [row["value"] for row in s3.rows("s3://events/flags")] == [99.5]
