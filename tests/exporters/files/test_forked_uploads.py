"""The one process that uploads for a forked child."""

import json
import os
import select
import threading

import pytest

from tests.exporters.files.support import output, python
from tests.support.http import HttpStub, Response

pytest.importorskip("obstore")
pytestmark = [
    pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux"),
    pytest.mark.slow,
]

STORED = Response(200, headers={"ETag": '"1"'})
#: Runs `child` in a fork of a process that has used obstore. `started` gives its helpers' ids.
PRELUDE = """
import anyio, os, signal, subprocess
from aioopenfeature.errors import RetryableError
from aioopenfeature.exporters import ObjectStoreExporter
from tests.exporters.files.support import purchase
keys = {"access_key_id": "dummy", "secret_access_key": "dummy", "endpoint": args[0]}
one, other = (ObjectStoreExporter(f"s3://events/{n}", config=keys) for n in ("one", "other"))
started = []
class Popen(subprocess.Popen):
    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        started.append(self.pid)
subprocess.Popen = Popen
def upload(exporter, user="child"):
    anyio.run(exporter.export, [purchase(user)])
def in_fork(child):
    if (pid := os.fork()) == 0:
        child()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
upload(one, "parent")
"""


def test_one_helper_and_one_connection_for_each_store_serve_every_upload():
    script = """
def child():
    for exporter in (one, other) * 5:
        upload(exporter)
    in_fork(lambda: upload(one, "grandchild"))
    upload(one)
    print(len(started))
in_fork(child)
print(len(started))
"""
    with HttpStub(lambda _: STORED) as stub:
        assert output(python(PRELUDE + script, stub.url)).split() == ["1", "0"]
    uploads = [request for request in stub.requests if b'"child"' in request.body]
    assert (len(stub.requests), len(uploads)) == (13, 11)
    assert len({request.connection for request in uploads}) == 2


@pytest.mark.parametrize("run", ["rotate()", "in_fork(rotate)"])
def test_a_rotated_file_of_credentials_is_read_again(tmp_path, run):
    # A key file can name its own server, which shows without OAuth which file is in use.
    script = """
def write_key(url):
    empty = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    with open(args[1], "w") as file:
        json.dump({**empty, "gcs_base_url": url, "disable_oauth": True}, file)
def rotate():
    write_key(args[2])
    settings = {"config": {"service_account": args[1]}, "client_options": {"allow_http": True}}
    exporter = ObjectStoreExporter("gs://events", **settings)
    try:
        upload(exporter)
    except RetryableError:
        write_key(args[0])
    try:
        upload(exporter)
    except RetryableError:  # The store was made again before the file changed.
        upload(exporter)
"""
    with HttpStub(lambda _: STORED) as new, HttpStub(lambda _: 401) as old:
        output(python(PRELUDE + script + run, new.url, tmp_path / "key.json", old.url))
    assert old.requests
    assert b'"child"' in new.requests[-1].body


def test_uploads_overlap():
    script = """
async def together():
    async with anyio.create_task_group() as tasks:
        for exporter in (one, one, other):
            tasks.start_soon(exporter.export, [purchase("child")])
in_fork(lambda: anyio.run(together))
"""
    everyone = threading.Barrier(3, timeout=60)

    def respond(request):
        if b'"child"' in request.body:
            everyone.wait()
        return STORED

    with HttpStub(respond) as stub:
        output(python(PRELUDE + script, stub.url))
    assert [request.status for request in stub.requests] == [200] * 4


def test_the_helper_outlives_sigterm_is_replaced_if_killed_and_ends_with_its_parent():
    script = """
def child():
    upload(one)
    os.kill(started[0], signal.SIGTERM)
    upload(one)
    assert len(started) == 1
    os.kill(started[0], signal.SIGKILL)
    os.waitid(os.P_PID, started[0], os.WEXITED | os.WNOWAIT)
    upload(one)
    print(json.dumps(started), flush=True)
    input()
    os._exit(0)
in_fork(child)
"""
    with HttpStub(lambda _: STORED) as stub:
        process = python(PRELUDE + script, stub.url)
        _, second = json.loads(process.stdout.readline())
        helper = os.pidfd_open(second)
        process.stdin.write(b"\n")
        output(process)
    assert select.select([helper], [], [], 60)[0]
    os.close(helper)
    assert len(stub.requests) == 4
