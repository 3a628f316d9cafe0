"""One story under each server that forks, preloads or patches in a way of its own.

A flag is read at import. 1,000 users buy, the flag file is edited, 1,000 more buy, and SIGTERM ends
the server. Every worker must see the edit, and each purchase must arrive once, with its own user.
"""

import json
import re
import signal
import sqlite3
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pytest

from aioopenfeature import OpenFeature
from tests.integrations.purchases import wait_for
from tests.integrations.support import QUIET, RQ, gunicorn, running, serving, stored
from tests.support.http import HttpStub
from tests.support.pages import ROOT
from tests.support.servers import HOST, free_port

pytestmark = pytest.mark.slow

USERS = 2000
SHOP = "tests.integrations.live_shop"


def write_flag(folder, banner):
    flag = {"state": "ENABLED", "variants": {banner: banner}, "defaultVariant": banner}
    (folder / "flags.new").write_text(json.dumps({"flags": {"banner": flag}}))
    (folder / "flags.new").replace(folder / "flags.json")


@pytest.fixture(autouse=True)
def flag_file(tmp_path):
    write_flag(tmp_path, "old")


@pytest.fixture
def webhook(no_authorities, monkeypatch, tmp_path):
    """It has TLS, because `ssl` is what a fork or a late patch most easily breaks."""
    authority = pytest.importorskip("trustme").CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(tls)
    with HttpStub(tls=tls) as stub:
        yield stub


def received(webhook):
    return [event for request in webhook.requests for event in request.json["events"]]


def workers_that_read(banner, count, ask):
    """Ask until `count` workers have answered with this banner."""
    workers = set()

    def have_all_answered():
        workers.update(worker for worker, read in ask(["look"] * 8) if read == banner)
        return len(workers) >= count

    wait_for(have_all_answered)
    return workers


def shop_and_edit(ask, worker_count, folder):
    """`ask` has the server serve each of a list of things as `user-<thing>`, and gives answers."""
    workers = workers_that_read("old", worker_count, ask)
    ask(range(USERS // 2))
    write_flag(folder, "new")
    assert workers_that_read("new", worker_count, ask) == workers
    ask(range(USERS // 2, USERS))


def assert_one_purchase_each(events):
    assert len(events) == USERS
    assert {event["userKey"]: event["trackingEventDetails"] for event in events} == {
        f"user-{number}": {
            "value": number,
            "banner": "old" if number < USERS // 2 else "new",
            "sees_a_loop": False,
        }
        for number in range(USERS)
    }


# Web servers.


def request(port, what):
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("POST", f"/{what}", headers={"x-user": f"user-{what}"})
        response = connection.getresponse()
        assert response.status == 200
        return response.read()


def ask_over_http(port, things):
    with ThreadPoolExecutor(8) as pool:
        return [json.loads(body) for body in pool.map(partial(request, port), things)]


def check_web_server(command, port, webhook, folder):
    with running(command, port, folder, env={"SHOP_WEBHOOK": webhook.url}):
        shop_and_edit(partial(ask_over_http, port), 2, folder)
    assert_one_purchase_each(received(webhook))


#: gunicorn's configuration file, which the master runs first. A worker patches as it starts.
GEVENT = {
    "patched first": "",
    "imported first": "from aioopenfeature import OpenFeature; OpenFeature()",
    "patched first, preloaded": "import gevent.monkey as m; m.patch_all(); preload_app = True",
    "imported first, preloaded": "preload_app = True",
}


def gevent_command(application, order, port, folder):
    pytest.importorskip("gevent")
    (folder / "gunicorn.conf.py").write_text(GEVENT[order])
    arguments = gunicorn(f"{SHOP}_{application}", port, "--workers=2", "--worker-class=gevent")
    return [sys.executable, "-m", *arguments]


@pytest.mark.parametrize("order", GEVENT)
def test_gunicorn_with_gevent(order, webhook, tmp_path):
    port = free_port()
    check_web_server(gevent_command("wsgi", order, port, tmp_path), port, webhook, tmp_path)


def test_django_queries_its_database_under_gevent(webhook, tmp_path):
    pytest.importorskip("django")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("CREATE TABLE shop_shopper (name TEXT PRIMARY KEY)")
        names = [[f"user-{number}"] for number in range(USERS)]
        database.executemany("INSERT INTO shop_shopper VALUES (?)", names)
    port = free_port()
    command = gevent_command("django", "patched first", port, tmp_path)
    check_web_server(command, port, webhook, tmp_path)


UWSGI = {"prefork": [], "threads": ["--threads=4"], "lazy-apps": ["--lazy-apps"]}


def uwsgi_command(port, *options):
    program = Path(sys.executable).with_name("uwsgi")
    if not program.exists():
        pytest.skip("uwsgi is missing: the dependency group `slow-test` has it")
    return [
        *(program, f"--http-socket={HOST}:{port}", f"--home={sys.prefix}", f"--module={SHOP}_wsgi"),
        *("--master", "--processes=2", "--die-on-term", "--need-app", "--disable-logging"),
        *options,
    ]


@pytest.mark.parametrize("mode", UWSGI)
def test_uwsgi(mode, webhook, tmp_path):
    port = free_port()
    check_web_server(uwsgi_command(port, *UWSGI[mode]), port, webhook, tmp_path)


def test_a_busy_uwsgi_worker_delivers_with_the_option_that_the_manual_gives(tmp_path):
    hook, port = "unix_signal:15 gracefully_kill_them_all", free_port()
    assert f'--hook-master-start "{hook}"' in (ROOT / "docs/frameworks.md").read_text("utf-8")
    command = uwsgi_command(port, "--processes=1", f"--hook-master-start={hook}")
    with ThreadPoolExecutor(1) as pool, running(command, port, tmp_path):
        ask_over_http(port, range(10))
        pool.submit(request, port, "linger")
        wait_for((tmp_path / "lingering").exists)
    assert len(stored(tmp_path, "tracking")) == 10


def blocks_sigterm(thread_folder):
    [mask] = re.findall(r"SigBlk:\s*(\w+)", (thread_folder / "status").read_text())
    return bool(int(mask, 16) & (1 << (signal.SIGTERM - 1)))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads signal masks in /proc")
def test_under_uwsgi_only_a_workers_main_thread_can_get_sigterm(tmp_path):
    """uWSGI runs Python's exit in the thread that gets it, and in one of ours that would hang."""
    port = free_port()
    with running(uwsgi_command(port, "--processes=1"), port, tmp_path):
        worker, _ = json.loads(request(port, "look"))
        threads = {int(folder.name): folder for folder in Path(f"/proc/{worker}/task").iterdir()}
        main = threads.pop(worker)
        assert {blocks_sigterm(folder) for folder in threads.values()} == {True}
        wait_for(lambda: not blocks_sigterm(main))


def test_uwsgi_sends_a_download_as_a_file(tmp_path):
    """uWSGI hands only a file that it recognises to its offload thread, and counts those."""
    content, port = b"row\n" * 1000, free_port()
    (tmp_path / "download.txt").write_bytes(content)
    stats = free_port()
    options = ["--offload-threads=1", f"--stats={HOST}:{stats}", "--stats-http"]
    # A second worker might still be starting at the end, and would then ignore SIGTERM.
    command = uwsgi_command(port, "--processes=1", *options)
    with running(command, port, tmp_path):
        assert request(port, "download") == content
        workers = json.loads(request(stats, ""))["workers"]
    assert sum(core["offloaded_requests"] for one in workers for core in one["cores"]) == 1


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_granian(interface, webhook, tmp_path):
    pytest.importorskip("granian")
    port = free_port()
    options = [f"--interface={interface}", f"--host={HOST}", f"--port={port}", "--workers=2"]
    command = [sys.executable, "-m", "granian", *options, f"{SHOP}_{interface}:application"]
    check_web_server(command, port, webhook, tmp_path)


# Job queues.


def ask_through_redis(redis_url, api, enqueue, things):
    """Queue a job for each thing as its user, and wait for the answers."""
    for what in things:
        with api.transaction_context({"targeting_key": f"user-{what}"}):
            enqueue(what)
    with pytest.importorskip("redis").Redis.from_url(redis_url) as redis:
        wait_for(lambda: redis.llen("answers") == len(things))
        return [json.loads(answer) for answer in redis.lpop("answers", len(things))]


def test_celery_with_gevent(broker, redis_url, webhook, tmp_path):
    celery = pytest.importorskip("celery")
    pytest.importorskip("gevent")
    from aioopenfeature.integrations.celery import setup

    api, env = OpenFeature(), {"REDIS_URL": redis_url, "SHOP_WEBHOOK": webhook.url}
    arguments = ["celery", "-A", f"{SHOP}_celery", "worker", "-P", "gevent", "-c", "50", *QUIET]
    with (
        serving(arguments, broker, tmp_path, env=env),
        celery.Celery(broker=redis_url, set_as_current=False) as app,
        app.connection_for_write() as connection,
    ):
        setup(app, api)

        def enqueue(what):
            app.send_task("serve", [what], connection=connection)

        shop_and_edit(partial(ask_through_redis, redis_url, api, enqueue), 1, tmp_path)
    assert_one_purchase_each(received(webhook))


def test_rq(broker, redis_url, rq_queue, tmp_path):
    api = OpenFeature()

    def enqueue(what):
        rq_queue.enqueue(f"{SHOP}_rq.serve", api.export_context(), what)

    arguments = [RQ, "worker", "--quiet", "-u", redis_url, "-w", f"{SHOP}_rq.Worker"]
    with serving(arguments, broker, tmp_path), serving(arguments, broker, tmp_path):
        shop_and_edit(partial(ask_through_redis, redis_url, api, enqueue), 2, tmp_path)
    assert_one_purchase_each(stored(tmp_path, "tracking"))
