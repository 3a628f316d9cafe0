"""Flag files on nginx, and in the emulators of S3, Azure Blob Storage and Google Cloud Storage."""

import gzip
import os
import shutil
import sys
from contextlib import contextmanager

import anyio
import pytest

from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.exporters import ObjectStoreExporter
from aioopenfeature.providers import FileProvider
from tests.exporters.files.stores import azure, gcs, s3, store  # noqa: F401 (fixtures)
from tests.providers.flag_files import document, health, running, save, served
from tests.providers.support import Signals
from tests.support.servers import HOST, Proxy, free_port, server

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = [pytest.mark.asyncio, pytest.mark.slow]

EDITED = document(defaultVariant="b", description="Now with B")
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    log_format brief '$status $sent_http_content_encoding'; access_log access.log brief;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    gzip on; gzip_types *; gzip_min_length 1;
    server {
        listen ADDRESS; root www;
        location = /latest { return 302 /flags.json; }
        location = /flags.json { if (-f $document_root/locked) { return 302 /sign-in; } }
        location = /sign-in { return 200 '<!doctype html><form></form>'; }
    }
}
"""


@contextmanager
def nginx(folder, port):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if not program:
        pytest.skip("nginx is missing: .ci/setup/nginx.sh installs it")
    (folder / "nginx.conf").write_text(NGINX.replace("ADDRESS", f"{HOST}:{port}"))
    with server([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], port):
        yield


@pytest.mark.usefixtures("no_authorities")
async def test_a_files_life_on_nginx(tmp_path):
    (www := tmp_path / "www").mkdir()
    port, cache = free_port(), tmp_path / "cache"
    save(www / "flags.json", document())

    def worker():
        return running(
            FileProvider(f"http://{HOST}:{port}/latest", poll_interval=0.02, cache=cache)
        )

    api = worker()
    signals = Signals(api.get_client())
    try:
        with nginx(tmp_path, port):
            await api.start()
            await signals.next("READY")
            (www / "locked").touch()
            assert "signing in" in (await signals.next("STALE")).message
            (www / "locked").unlink()
            await signals.next("READY")
            save(www / "flags.json", EDITED)
            await signals.next("CONFIGURATION_CHANGED")
            while "304" not in (log := (tmp_path / "access.log").read_text()):  # noqa: ASYNC110
                await anyio.sleep(0.02)
        assert "200 gzip" in log
        assert "no answer" in (await signals.next("STALE")).message
        async with worker() as restarted:
            assert (await served(api), await served(restarted)) == ("B", "B")
            assert health(restarted)["status"] == "STALE"
            assert health(restarted)["digest"] == health(api)["digest"]
        with nginx(tmp_path, port):
            await signals.next("READY")
    finally:
        await api.stop()


@pytest.fixture
def bucket(store, monkeypatch):  # noqa: F811
    """Give a file's URL, a way to write it, and the proxy through which the environment leads."""
    from obstore.store import from_url

    url, prefix = store.new_url(), {"s3": "AWS", "az": "AZURE", "gs": "GOOGLE"}[store.scheme]
    writer = from_url(url, config=store.config(), client_options={"allow_http": True})

    def write(text, **options):
        content = text if isinstance(text, bytes) else text.encode()
        writer.put("flags.json", content, use_multipart=False, **options)

    with Proxy(store.port) as proxy:
        for name, value in {**store.config(proxy.port), "allow_http": "true"}.items():
            stem = "STORAGE_" if prefix == "AZURE" and name != "allow_http" else ""
            monkeypatch.setenv(f"{prefix}_{stem}{name.upper()}", value)
        yield f"{url}/flags.json", write, proxy


async def test_a_files_life_in_a_bucket(bucket, monkeypatch):
    from aioopenfeature._buckets.bucket import Bucket

    url, write, proxy = bucket
    with pytest.raises(ProviderFatalError, match="404"):
        await running(FileProvider(url)).start()
    write(document())
    downloads, get = [], Bucket.get
    monkeypatch.setattr(Bucket, "get", lambda *a: downloads.append(found := get(*a)) or found)
    async with running(FileProvider(url, poll_interval=0.02)) as api:
        signals = Signals(api.get_client())
        await signals.next("READY")
        assert await served(api) == "A"
        with proxy.outage():
            assert url in (await signals.next("STALE")).message
        await signals.next("READY")
        was_not_modified = downloads[-1] is None
        write(EDITED)
        await signals.next("CONFIGURATION_CHANGED")
        assert await served(api) == "B"
        if url.startswith("gs:"):  # That emulator ignores ETags, and hangs on a body left unread.
            return
        assert was_not_modified
        write(EDITED.ljust(2**24 + 1))
        assert "limit of 16 MB" in (await signals.next("STALE")).message
        write(gzip.compress(document().encode()), attributes={"Content-Encoding": "gzip"})
        await signals.next("CONFIGURATION_CHANGED")
        assert await served(api) == "A"


FORKING = """
import os, signal, sys, threading
from aioopenfeature import OpenFeature
from aioopenfeature.providers import FileProvider

api = OpenFeature(FileProvider(sys.argv[1], poll_interval=0.05), startup_timeout=60)
client = api.get_sync_client()
assert client.get_string_value("checkout", "?") == "A"
if os.fork() == 0:
    signal.alarm(60)  # It must not outlive a test that fails.
    print(client.get_string_value("checkout", "?"), flush=True)
    while client.get_string_value("checkout", "?") == "A":
        threading.Event().wait(0.02)
    print(client.get_string_value("checkout", "?"), flush=True)
    os._exit(0)
os.wait()
"""


async def test_a_forked_child_goes_on_polling_a_bucket(bucket):
    """obstore's threads do not survive a fork."""
    url, write, _ = bucket
    write(document())
    command = [sys.executable, "-W", "ignore", "-c", FORKING, url]
    async with await anyio.open_process(command, stderr=None) as process:
        with anyio.fail_after(60):
            assert (await process.stdout.receive()).strip() == b"A"
            write(EDITED)
            assert b"".join([chunk async for chunk in process.stdout]).strip() == b"B"


async def test_an_azure_account_may_come_from_the_environment_for_the_exporter_too(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "tests")
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://{HOST}:{free_port()}/tests")
    first, second = (ObjectStoreExporter(f"az://events/{prefix}") for prefix in "ab")
    assert first.name != second.name
