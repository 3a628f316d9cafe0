"""Bad settings, and answers that no real test server gives on demand."""

import threading
import traceback

import anyio
import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.errors import PartialError, RetryableError
from aioopenfeature.exporters import ObjectStoreExporter
from tests.exporters.files.support import both, ids, parse, purchase
from tests.support.http import HttpStub, Response

pytest.importorskip("obstore")

KEYS = {"access_key_id": "dummy", "secret_access_key": "hunter2-secret"}
STORED = Response(200, headers={"ETag": '"1"'})


def exporter_for(stub, delivery=None, **config):
    config = {**KEYS, "endpoint": stub.url, **config}
    return ObjectStoreExporter("s3://events", config=config, delivery=delivery)


def told(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"url": None}, TypeError, "needs a url"),
        ({"url": 3}, TypeError, "url must be a string"),
        ({"url": "bucket/prefix"}, ValueError, "must start with s3://, gs:// or az://"),
        ({"url": "https://bucket.example"}, ValueError, "must start with"),
        ({"url": "s3://"}, ValueError, "must name a bucket"),
        ({"url": "s3:///prefix"}, ValueError, "must name a bucket"),
        ({"url": "s3://my bucket"}, ValueError, "must name a bucket"),
        ({"url": "s3://key:hunter2/secret@bucket"}, ValueError, "put credentials"),
        ({"url": "az://container?sig=hunter2"}, ValueError, "put credentials"),
        ({"url": "s3://localhost:9000/bucket"}, ValueError, "or a host in config"),
        ({"url": "s3://bucket/a/../b"}, ValueError, "plain prefix"),
        ({"url": "s3://bucket/{date}"}, ValueError, "plain prefix"),
        ({"url": "az://container"}, ValueError, "Account must be specified"),
        ({"filename": "{kind}-{timestamp}.jsonl"}, ValueError, "must have {id}"),
        ({"config": "region=eu"}, TypeError, "config must be a mapping"),
        ({"config": {"regoin": "eu"}}, ValueError, "'regoin' is not valid"),
        ({"config": {"endpoint": "localhost:9000"}}, ValueError, "endpoint in config must be"),
        ({"config": {"secret_access_key": "hunter2"}}, ValueError, "Missing AccessKeyId"),
        ({"config": KEYS, "client_options": {"timeout": "soon"}}, ValueError, "soon"),
        ({"client": object()}, ValueError, "a client has its own url"),
        ({"url": None, "client": "s3://bucket"}, TypeError, "client must be an obstore store"),
    ],
)
def test_a_bad_setting_raises_and_names_the_cause(settings, error, message, monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AZURE_STORAGE_ACCOUNT_NAME"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(error, match=message) as caught:
        ObjectStoreExporter(**{"url": "s3://bucket", **settings})
    assert "hunter2" not in told(caught.value)


def test_the_name_follows_the_destination_and_not_the_credentials():
    def name(url="s3://a/b", **config):
        return ObjectStoreExporter(url, config={**KEYS, **config}).name

    assert name() == name("s3://a/b/", secret_access_key="rotated")
    assert name(endpoint="http://a:1@127.0.0.1") == name(endpoint="http://a:2@127.0.0.1")
    assert len({name(), name("s3://a/c"), name("s3://c/b"), name(endpoint="http://127.0.0.1")}) == 4


@pytest.mark.anyio
@pytest.mark.parametrize("status", [301, 400, 401, 403, 404, 429, 500, 503])
async def test_a_failed_upload_is_one_request_and_shows_no_secret(status):
    echo = b"<Error><Code>Whatever</Code><CanonicalRequest>token:hunter2</CanonicalRequest></Error>"
    with HttpStub(lambda request: Response(status, echo)) as stub:
        exporter = exporter_for(stub, endpoint=stub.url.replace("://", "://me:hunter2@"))
        with pytest.raises(RetryableError, match=rf"{status}.*Whatever|redirect") as caught:
            await exporter.export([purchase()])
    assert len(stub.requests) == 1
    assert "hunter2" not in told(caught.value)


@pytest.mark.anyio
async def test_only_the_events_of_a_failed_object_are_sent_again():
    events = both(3)
    with (
        HttpStub(lambda request: Response(503) if "/feature/" in request.path else STORED) as stub,
        pytest.raises(PartialError) as caught,
    ):
        await exporter_for(stub).export(events)
    assert sorted(caught.value.retry) == ids(e for e in events if e.kind == "feature")


@pytest.mark.anyio
@pytest.mark.parametrize("small", ["", "tracking"])
async def test_an_object_that_is_too_large_is_split(small):
    def respond(request):
        return Response(413) if len(request.body) > 2_000 else STORED

    with HttpStub(respond) as stub:
        exporter = exporter_for(stub)
        async with OpenFeature(exporters=[exporter]) as api:
            client = api.get_client()
            if small:
                await client.track("first")
            for number in range(40):
                await client.get_boolean_value("flag", False, {"targetingKey": number})
            assert await api.flush(60)
    uploads = [r for r in stub.requests if r.method == "PUT" and r.status == 200]
    found = ids(row for request in uploads for row in parse(request.path, request.body))
    assert len(found) == len(set(found)) == 40 + bool(small)


@pytest.mark.parametrize("cuts", [[20], [3, 20], [1, 2, 7, 20]])
def test_an_interrupted_batch_is_stored_once_however_it_is_batched_again(cuts):
    events, begun, answer = both(10), threading.Event(), threading.Event()

    def respond(request):
        if "/feature/" in request.path:
            begun.set()
            answer.wait(60)
        return STORED

    async def interrupt():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(exporter.export, events[:6])
            await anyio.to_thread.run_sync(begun.wait, 60)
            tasks.cancel_scope.cancel()

    with HttpStub(respond) as stub:
        exporter = exporter_for(stub)
        anyio.run(interrupt)
        answer.set()
        for start, end in zip([0, *cuts], cuts, strict=False):
            anyio.run(exporter.export, events[start:end])
    objects = {request.path: request.body for request in stub.requests}
    assert ids(row for key, data in objects.items() for row in parse(key, data)) == ids(events)
    assert exporter._objects._in_doubt == {}


@pytest.mark.slow
@pytest.mark.anyio
async def test_batches_that_were_given_up_are_not_kept_for_ever():
    with HttpStub(lambda request: 503) as stub:
        exporter = exporter_for(stub, delivery=Delivery(retry_for=0, batch_size=1))
        async with OpenFeature(exporters=[exporter]) as api:
            for _ in range(30):
                await api.get_client().track("purchase")
    assert api.stats()[exporter.name].failed == 30
    assert len(exporter._objects._in_doubt) == 2
