"""What goes over the wire, and what is refused at set-up."""

import hashlib
import hmac
import json
import logging
import socket
import ssl
import subprocess
import sys

import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.exporters import WebhookExporter
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.exporters.webhook.sending import accepted, send
from tests.support.http import HANG_UP, HttpStub, Response

pytest.importorskip("httpx2")
pytestmark = pytest.mark.anyio

SIGNATURE = "X-Hub-Signature-256"


def signature(body, secret=b"secret"):
    return "sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest()


@pytest.mark.parametrize("kind", ["tracking", "feature"])
async def test_body_and_signature_are_go_feature_flags(stub, reference_data, kind):
    fixture = reference_data / "goff-fixtures" / f"generated-webhook-{kind}.body"
    theirs = fixture.read_bytes()
    assert signature(theirs) == fixture.with_suffix(".signature").read_text().strip()

    provider = InMemoryProvider({"random-key": InMemoryFlag("Default", {"Default": "YO"})})
    exporter = WebhookExporter(stub.url, "secret", meta={"hostname": "hostname"})
    async with OpenFeature(provider, exporters=[exporter]) as api:
        client = api.get_client()
        if kind == "tracking":
            [event] = json.loads(theirs)["events"]
            await client.track(
                "checkout", event["evaluationContext"], event["trackingEventDetails"]
            )
        else:
            user = {"targetingKey": "ABCD", "anonymous": True}
            await client.get_string_value("random-key", "", user)
            flag = InMemoryFlag("Default", {"Default": "YO2"}, {"version": 127})
            provider.update_flag("random-key", flag)
            await client.get_string_value("random-key", "", {**user, "targetingKey": "EFGH"})

    [request] = stub.requests
    assert request.headers[SIGNATURE] == signature(request.body)
    assert request.headers["Content-Type"] == "application/json"
    assert request.body.startswith(b'{"meta":{"hostname":"hostname"},"events":[{"kind":')
    for ours, expected in zip(request.json["events"], json.loads(theirs)["events"], strict=True):
        last = ["assignment"] if kind == "feature" else []
        assert list(ours) == [*expected, "eventId", "creationDateMs", *last]
        assert {**{key: ours[key] for key in expected}, "creationDate": 0} == {
            **expected,
            "creationDate": 0,
        }


async def test_url_headers_and_meta_arrive(stub):
    url = stub.url.replace("//", "//me:p%40ss@") + "/in/a%2Fb/é?key=1&x=%20#fragment\n"
    headers = {"X-Token": "from a file\n", "X-Many": ["a", "b"], "User-Agent": "mine"}
    await send(WebhookExporter(url, headers=headers, meta={"env": "prod\n%b"}), "one")
    [request] = stub.requests
    assert (request.method, request.path) == ("POST", "/in/a%2Fb/%C3%A9?key=1&x=%20")
    assert request.headers["Authorization"] == "Basic bWU6cEBzcw=="
    assert request.headers["X-Token"] == "from a file"
    assert request.headers.get_all("X-Many") == ["a", "b"]
    assert request.headers.get_all("User-Agent") == ["mine"]
    assert SIGNATURE not in request.headers
    assert request.json["meta"] == {"hostname": socket.gethostname(), "env": "prod\n%b"}


async def test_a_large_batch_is_one_signed_request(stub):
    names = [f"event {number}" for number in range(5_000)]
    await send(WebhookExporter(stub.url, b"\xff"), *names, batch_size=5_000, flush_interval=60)
    [request] = stub.requests
    assert request.headers[SIGNATURE] == signature(request.body, b"\xff")
    assert [event["key"] for event in accepted(stub)] == names


async def test_batches_share_a_connection(stub):
    stub.respond = lambda _: Response(200, {"ok": True})
    await send(WebhookExporter(stub.url), *"abc", batch_size=1, max_concurrency=1)
    assert len(stub.requests) == 3
    assert len({request.connection for request in stub.requests}) == 1


@pytest.mark.parametrize("answer", [200, 400, 401, 503, 307, "hang up", "refused"])
async def test_secrets_and_contents_stay_out_of_logs(stub, caplog, answer):
    caplog.set_level(logging.DEBUG)
    stub.respond = lambda r: HANG_UP if answer == "hang up" else Response(answer, r.body)
    url = stub.url.replace("//", "//HUSH:HUSH@") + "/HUSH?token=HUSH"
    exporter = WebhookExporter(url, "HUSH", {"X-Key": "HUSH"})
    if answer == "refused":
        stub.stop()
    stats = await send(exporter, ("buy", {"email": "HUSH"}), retry_for=0)
    assert stats.delivered == (answer == 200)
    assert answer == 200 or stub.url in stats.last_error
    assert "HUSH" not in f"{caplog.text} {stats} {exporter!r}"


def test_the_name_survives_new_credentials():
    def name(url, secret=None):
        return WebhookExporter(url, secret).name

    assert name("https://a:b@x.test/in?token=1", "old") == name("https://c:d@X.test/in?token=2")
    assert name("https://x.test/in") != name("https://x.test/other")


def server_context(tmp_path, monkeypatch, trusted):
    trustme = pytest.importorskip("trustme")
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return tls


@pytest.mark.parametrize("trusted", [True, False])
async def test_certificates_are_verified(tmp_path, monkeypatch, trusted):
    with HttpStub(tls=server_context(tmp_path, monkeypatch, trusted)) as stub:
        stats = await send(WebhookExporter(stub.url), "one", retry_for=0)
    assert stats.delivered == len(stub.requests) == trusted
    assert trusted or "CERTIFICATE_VERIFY_FAILED" in stats.last_error


async def test_a_reused_tls_connection_that_is_cut_is_no_failure(tmp_path, monkeypatch):
    with HttpStub(tls=server_context(tmp_path, monkeypatch, True)) as stub:
        stub.respond = lambda _: HANG_UP if len(stub.requests) == 2 else 200
        stats = await send(WebhookExporter(stub.url), "a", "b", batch_size=1, max_concurrency=1)
    assert (stats.delivered, stats.retried, len(stub.requests)) == (2, 0, 3)


@pytest.mark.parametrize("exempt", [False, True])
async def test_the_environments_proxy_is_used(stub, monkeypatch, exempt):
    with HttpStub() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1" if exempt else "")
        await send(WebhookExporter(stub.url + "/in"), "one")
    assert [r.path for r in proxy.requests] == ([] if exempt else [stub.url + "/in"])
    assert len(stub.requests) == exempt


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": None}, "url must be a string"),
        ({"url": ""}, "url must not be empty"),
        ({"url": "x.test/HUSH"}, "url must start with http"),
        ({"url": "ftp://x.test/HUSH"}, "url must start with http"),
        ({"url": "https:///HUSH"}, "url must name a host"),
        ({"url": "https://me:HUSH/HUSH@x.test"}, "invalid host or port"),
        ({"url": "https://[::1/HUSH"}, "invalid host or port"),
        ({"url": "https://x.test/HU\nSH"}, "control characters"),
        ({"url": "https://a:HUSH@x.test", "headers": {"Authorization": "x"}}, "not both"),
        ({"secret": ""}, "secret must not be empty"),
        ({"secret": 5}, "secret must be a string"),
        ({"secret": "HUSH", "headers": {SIGNATURE: "x"}}, "comes from the secret"),
        ({"headers": "X-Key: HUSH"}, "headers must map"),
        ({"headers": {"X-Key: HUSH": ""}}, "a name that HTTP does not allow"),
        ({"headers": {"X-Key": "HUSH\r\nX-Other: 1"}}, "X-Key must be printable ASCII"),
        ({"headers": {"X-Key": None}}, "X-Key must be a string"),
        ({"headers": {"Content-Length": "1"}}, "must not set Content-Length"),
        ({"meta": ["a"]}, "meta must map"),
    ],
)
def test_bad_settings_raise_at_once_and_show_no_secret(options, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        WebhookExporter(**{"url": "https://x.test", **options})
    assert "HUSH" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(ImportError, match=r"aioopenfeature\[webhook\]"):
        WebhookExporter("https://x.test")


IMPORTS_ON_THE_LOOP = """
import sys, threading, anyio
from aioopenfeature import OpenFeature
from aioopenfeature.exporters import WebhookExporter

def note(event, args):
    if event == "import" and args[0].startswith(("httpx2", "httpcore2", "h11", "truststore")):
        print(threading.current_thread().name)

async def main():
    sys.addaudithook(note)
    async with OpenFeature(exporters=[WebhookExporter(sys.argv[1])]) as api:
        await api.get_client().track("one")

anyio.run(main, backend=sys.argv[2])
"""


def test_httpx2_is_imported_off_the_loop(stub, anyio_backend):
    command = [sys.executable, "-c", IMPORTS_ON_THE_LOOP, stub.url, anyio_backend]
    assert set(subprocess.check_output(command, text=True).split()) == {"aioopenfeature-http"}
    assert len(accepted(stub)) == 1
