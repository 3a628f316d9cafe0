"""FileProvider with an HTTP URL, against a stub that can misbehave."""

import gzip
import json
import logging
import socket
import ssl
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import Site, document, health, running, served
from tests.providers.support import Signals
from tests.support.http import HANG_UP, Response

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.anyio

EDITED = document(defaultVariant="b")
GZIP = {"Content-Encoding": "gzip"}
ZIPPED = gzip.compress(EDITED.encode())


def polling(site, path="/flags.json", **options):
    return running(FileProvider(site.url + path, poll_interval=0.01, **options))


async def test_an_unchanged_file_is_neither_downloaded_nor_parsed_again(site, built):
    async with polling(site) as api:
        signals, before = Signals(api.get_client()), health(api)
        await site.asked(3)
        assert [request.status for request in site.requests[:3]] == [200, 304, 304]
        site.answer = Response(200, site.content.encode())  # A server that has no ETags.
        await site.asked(3)
        assert (built, health(api)) == (["checkout"], before)
        site.content, site.answer = EDITED, None
        assert (await signals.next("CONFIGURATION_CHANGED")).flags_changed == ["checkout"]
        assert await served(api) == "B"
        assert health(api)["digest"] != before["digest"]
        assert health(api)["updated"] > before["updated"]


TROUBLES = [
    (HANG_UP, "no answer from"),
    (Response(503), "HTTP 503"),
    (Response(404), "HTTP 404"),
    (Response(401), "check the credentials"),
    (Response(206, EDITED.encode()), "HTTP 206"),
    (Response(200, b"\n<!DOCTYPE html><title>Sign in</title>"), "one for signing in"),
    (Response(200, b""), "empty"),
    (Response(200, {"message": "Sign in"}), 'has no "flags"'),
    (Response(200, b"{", {"Content-Length": 99, "Connection": "close"}), "RemoteProtocolError"),
    (Response(200, EDITED[:50].encode()), "line 4"),
    (Response(200, document(defaultVariant="c").encode()), "flags.checkout.defaultVariant"),
    (Response(200, ZIPPED[:-4], GZIP), "cut off or damaged"),
    (Response(200, gzip.compress(EDITED.ljust(2**24 + 1).encode(), 1), GZIP), "limit of 16 MB"),
    (Response(200, ZIPPED, {"Content-Encoding": "br"}), "must be gzip"),
    (Response(302, headers={"Location": "/hush-again"}), "more than 5 times"),
    (Response(302, headers={"Location": "file:///hush"}), "no HTTP URL"),
]


@pytest.mark.parametrize(("answer", "cause"), TROUBLES, ids=[cause for _, cause in TROUBLES])
async def test_trouble_keeps_the_last_good_flags_and_shows_no_secret(
    site, caplog, tmp_path, answer, cause
):
    caplog.set_level(logging.DEBUG, "aioopenfeature")
    url = site.url.replace("//", "//hush-user:hush-word@") + "/hush/flags.json?token=hush"
    provider = FileProvider(url, poll_interval=0.01, headers={"Key": "hush"}, cache=tmp_path / "c")
    async with running(provider) as api:
        signals = Signals(api.get_client())
        await signals.next("READY")
        site.answer = answer
        await signals.next("STALE")
        stale = health(api)
        assert (await served(api), stale["status"], api.health()["ok"]) == ("A", "STALE", True)
        site.answer = None
        await signals.next("READY")
        assert health(api)["error"] is None
    assert cause in stale["error"]
    assert sum(cause in message for message in caplog.messages) == 1
    assert "hush" not in caplog.text + str(stale) + repr(provider) + (tmp_path / "c").read_text()


async def test_a_broken_edit_is_downloaded_and_parsed_once(site, built):
    async with polling(site) as api:
        site.content = document(defaultVariant="c")
        await Signals(api.get_client()).next("STALE")
        await site.asked(3)
        assert health(api)["status"] == "STALE"
    assert [request.status for request in site.requests].count(200) == len(built) == 2


async def test_the_limit_holds_with_and_without_compression(site):
    site.answer = Response(200, gzip.compress(EDITED.ljust(2**24).encode(), 1), GZIP)
    async with running(FileProvider(site.url)) as api:
        assert await served(api) == "B"
    assert site.requests[0].headers.get_all("Accept-Encoding") == ["gzip"]
    site.answer = Response(200, b" " * (2**24 + 1))
    with pytest.raises(ProviderFatalError, match="limit of 16 MB"):
        await running(FileProvider(site.url)).start()


@pytest.mark.usefixtures("no_authorities")
@pytest.mark.parametrize(("cut", "value"), [(False, "B"), (True, "?")])
async def test_a_body_with_no_length_must_come_twice_alike(cut, value):
    """Half of this file is valid, and only the connection's end says where it stops."""
    text = b"flags:\n  checkout:\n    state: ENABLED\n    variants: {b: B}\n    defaultVariant: b\n"

    def serve():
        with suppress(OSError):
            for number in count():
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    body = text[:-22] if cut and number % 2 == 0 else text
                    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        async with running(FileProvider(f"http://127.0.0.1:{listener.getsockname()[1]}")) as api:
            assert await served(api) == value
            assert ("cut off" in (health(api)["error"] or "")) is cut
        listener.shutdown(socket.SHUT_RDWR)


async def test_headers_follow_a_redirect_only_within_their_own_origin(site):
    tokens = count()

    def redirect(request):
        targets = {"/a": "/b?x=1", "/b?x=1": f"{other.url}/c"}
        target = targets.get(request.path)
        return Response(307, headers={"Location": target}) if target else route(request)

    with Site("") as other:
        other.answer = Response(302, headers={"Location": f"{site.url}/d"})
        route, site.respond = site.respond, redirect
        url = site.url.replace("//", "//ada:word@") + "/a"
        async with running(FileProvider(url, headers=lambda: {"Key": str(next(tokens))})) as api:
            assert await served(api) == "A"
    seen = {
        request.path: (request.headers["Key"], "Authorization" in request.headers)
        for request in site.requests + other.requests
    }
    nothing = (None, False)
    assert seen == {"/a": ("0", True), "/b?x=1": ("1", True), "/c": nothing, "/d": nothing}


async def test_an_etag_is_not_offered_to_another_file(site):
    """nginx makes an ETag of a file's time and size, which two releases can share."""
    latest = ["/1.json"]

    def respond(request):
        if request.path == "/latest":
            return Response(302, headers={"Location": latest[0]})
        if request.headers["If-None-Match"]:
            return 304
        content = document() if request.path == "/1.json" else EDITED
        return Response(200, content.encode(), {"ETag": '"same"'})

    site.respond = respond
    async with polling(site, "/latest") as api:
        latest[0] = "/2.json"
        await Signals(api.get_client()).next("CONFIGURATION_CHANGED")
        assert await served(api) == "B"


async def test_https_works_and_never_falls_back_to_http(site, tmp_path, monkeypatch):
    authority, tls = pytest.importorskip("trustme").CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site(EDITED, tls=tls) as secure:
        async with polling(secure) as api:
            secure.answer = Response(301, headers={"Location": site.url})
            assert "https to http" in (await Signals(api.get_client()).next("STALE")).message
            assert await served(api) == "B"
    assert site.requests == []


@pytest.mark.parametrize("answer", [Response(403), Response(404), Response(200, b"<html>")])
async def test_a_mistake_in_the_set_up_fails_the_start(site, answer):
    site.answer = answer
    with pytest.raises(ProviderFatalError, match=site.url):
        await polling(site).start()


async def test_the_application_starts_in_an_outage_and_keeps_trying(site):
    site.answer = 503
    async with polling(site) as api:
        signals = Signals(api.get_client())
        assert (await served(api), health(api)["status"]) == ("?", "ERROR")
        assert "HTTP 503" in health(api)["error"]
        site.answer = 404  # A server that is being restored.
        await site.asked(1)
        site.answer = None
        await signals.next("READY")
        assert await served(api) == "A"


@pytest.mark.parametrize(("retry_after", "least", "most"), [(None, 24, 30), ("120", 120, 120)])
async def test_polls_have_jitter_and_obey_retry_after(site, monkeypatch, retry_after, least, most):
    from aioopenfeature.providers._polling import live_flags

    waits, enough = [], anyio.Event()

    class Clock:
        move_on_after = anyio.move_on_after

        async def sleep(seconds):
            waits.append(seconds)
            if len(waits) == 6:
                enough.set()
                await anyio.sleep_forever()
            site.answer = retry_after and Response(429, headers={"Retry-After": retry_after})

    monkeypatch.setattr(live_flags, "anyio", Clock)
    monkeypatch.setattr(live_flags, "monotonic", lambda: 0)
    async with running(FileProvider(site.url)):
        await enough.wait()
    assert all(least <= wait <= most for wait in waits[1:])
    assert len(set(waits[1:])) == (5 if least < most else 1)


def test_a_loop_for_each_job_asks_only_when_a_poll_is_due(site, anyio_backend, monkeypatch):
    api = running(FileProvider(site.url))
    monkeypatch.setattr("aioopenfeature.providers._polling.live_flags._RESTART_SECONDS", 60)

    def job(seconds):
        monkeypatch.setattr(
            "aioopenfeature.providers._polling.live_flags.monotonic", lambda: seconds
        )
        return anyio.run(served, api, backend=anyio_backend), len(site.requests)

    assert job(0) == ("A", 1)
    site.content = EDITED
    assert [job(23), job(31)] == [("A", 1), ("B", 2)]
    site.answer = 500
    assert [job(62), job(63)] == [("B", 3), ("B", 3)]


async def test_a_url_may_be_an_object_that_stands_for_one(site):
    async with running(FileProvider(urlsplit(f"{site.url}/flags.json"))) as api:
        assert await served(api) == "A"


async def test_a_url_and_a_cache_in_the_toml_file(site, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "word")
    (tmp_path / "set-up.toml").write_text(
        'startup_timeout = 60\n[provider]\nplugin = "file"\n'
        f"path = {json.dumps(site.url + '/flags.json')}\n"
        'headers = { Authorization = "Bearer ${TOKEN}" }\ncache = "var/flags"\n'
        'poll_interval = "${EVERY:-5}"\n'
    )
    async with OpenFeature.from_config(tmp_path / "set-up.toml") as api:
        assert await served(api) == "A"
    assert site.requests[0].headers["Authorization"] == "Bearer word"
    assert (tmp_path / "var/flags").is_file()


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("ftp://hush@127.0.0.1/flags", {}, "path must be a file, or an https://"),
        ("http://hush:hu/sh@127.0.0.1", {}, "invalid host or port"),
        (Path("https://127.0.0.1/flags?token=hush"), {}, "pass it as a string"),
        ("s3://bucket", {}, "must name an object"),
        ("s3://hush:hush@bucket/flags", {}, "credentials"),
        ("flags.json", {"headers": {}}, "headers are only for"),
        ("http://127.0.0.1", {"headers": {"Key": "hush\nmore"}}, "on one line"),
        ("flags.json", {"cache": "./flags.json"}, "another file than path"),
        ("flags.json", {"cache": "s3://hush/flags"}, "not a URL"),
        ("flags.json", {"cache": True}, "cache must be a string"),
    ],
)
def test_bad_settings_raise_at_once(path, options, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        FileProvider(path, **options)
    assert "hush" not in str(caught.value)
