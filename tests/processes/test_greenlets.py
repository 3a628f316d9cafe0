"""Sync code under gevent and eventlet, each in a real process."""

import subprocess
import sys
import textwrap

import pytest

from tests.support.http import HttpStub, Response
from tests.support.pages import ROOT

pytest.importorskip("gevent")
pytestmark = pytest.mark.slow

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORTS = """
import asyncio, os, socket, sys, threading, time, warnings
warnings.filterwarnings("ignore", "Monkey-patching")
import anyio
from aioopenfeature import *
from aioopenfeature.exporters import FileExporter, WebhookExporter
from aioopenfeature.providers import FileProvider
from tests.support.sinks import USER, FOR_EVER, Flags, Store, counts
"""
PRELOAD = """
client.flush()
if pid := os.fork():
    sys.exit(os.waitpid(pid, 0)[1] != 0)
"""


def run(source, *arguments):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), done.stderr.splitlines()


@pytest.fixture(params=["before the import", "after the set-up", "in a forked worker"])
def under_gevent(request):
    """Give a function that runs a set-up and then some work, with the patch at each moment."""

    def run_both(set_up, work, *arguments):
        set_up, work = textwrap.dedent(set_up), "import gevent\n" + textwrap.dedent(work)
        if request.param == "before the import":
            return run(PATCH + IMPORTS + set_up + work, *arguments)
        if request.param == "after the set-up":
            return run(IMPORTS + set_up + PATCH + work, *arguments)
        return run(IMPORTS + set_up + PRELOAD + PATCH + work, *arguments)

    return run_both


def test_a_waiting_call_lets_other_greenlets_run_and_none_sees_a_loop(under_gevent):
    out, log = under_gevent(
        """
        class AnswersAllAtOnce(Flags):
            async def resolve(self, key, default, context, kind):
                self.note("asked")
                await self.until(lambda: len(self.log) == 50)
                return FlagResolutionDetails(context.targeting_key)

        store = Store(kinds="tracking")
        api = OpenFeature(AnswersAllAtOnce(), exporters=[store])
        client = api.get_sync_client()
        """,
        """
        def request(user):
            with api.transaction_context({"targetingKey": user}):
                is_right = client.get_string_value("flag", "") == user
                client.track(user)
                return is_right, client.flush(), asyncio._get_running_loop()

        requests = [gevent.spawn(request, str(user)) for user in range(50)]
        print({one.get() for one in requests}, counts(api))
        print(all(event.name == event.context.targeting_key for event in store.events))
        """,
    )
    assert (out, log) == (["{(True, True, None)} (50, 0, 0, 0)", "True"], [])


@pytest.mark.parametrize("has_spool", [False, True])
def test_an_exit_delivers(under_gevent, has_spool, tmp_path):
    _, log = under_gevent(
        f"""
        delivery = Delivery(spool=sys.argv[1] + "/spool" if {has_spool} else None)
        api = OpenFeature(exporters=[FileExporter(sys.argv[1] + "/events")], delivery=delivery)
        client = api.get_sync_client()
        """,
        """
        gevent.joinall([gevent.spawn(client.track, "purchase", USER) for _ in range(100)])
        assert client.persist() or not delivery.spool
        """,
        tmp_path,
    )
    lines = [line for file in tmp_path.glob("events/*") for line in file.read_text().splitlines()]
    assert (len(lines), log) == (100, [])


def test_a_plugins_blocking_calls_share_its_sockets_and_its_own_threads_live_on(under_gevent):
    out, log = under_gevent(
        """
        class Echoing(Exporter):
            def open(self):
                self.ours, theirs = socket.socketpair()
                def echo():
                    while byte := theirs.recv(1):
                        theirs.send(byte)
                threading.Thread(target=echo, daemon=True).start()

            def export(self, events):
                assert asyncio._get_running_loop() is None
                self.ours.send(b".")
                assert self.ours.recv(1) == b"."

        api = OpenFeature(exporters=[Echoing(name="store")])
        client = api.get_sync_client()
        """,
        """
        for _ in range(5):
            client.track("purchase", USER)
            assert client.flush()
        print(counts(api))
        """,
    )
    assert (out, log) == (["(5, 0, 0, 0)"], [])


def test_a_webhook_is_reached_by_name_and_threads_that_end_keep_no_descriptor(under_gevent):
    out, log = under_gevent(
        """
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://localhost:{listener.getsockname()[1]}"
        api = OpenFeature(exporters=[WebhookExporter(url, name="store")])
        client = api.get_sync_client()
        """,
        """
        from gevent.pywsgi import WSGIServer

        def receive(environ, start):
            environ["wsgi.input"].read()
            start("204 No Content", [("Connection", "close")])
            return []

        WSGIServer(socket.socket(fileno=listener.detach()), receive, log=None).start()
        for _ in range(60):  # Each new connection looks its host up in a new thread.
            client.track("purchase", USER)
            assert client.flush()
        print(counts(api), len(os.listdir("/dev/fd")) < 50)
        """,
    )
    assert (out, log) == (["(60, 0, 0, 0) True"], [])


def test_a_bucket_gets_the_events(under_gevent):
    with HttpStub(lambda _: Response(200, headers={"ETag": '"1"'})) as stub:
        out, log = under_gevent(
            """
            from aioopenfeature.exporters import ObjectStoreExporter
            keys = {"access_key_id": "dummy", "secret_access_key": "dummy", "endpoint": sys.argv[1]}
            bucket = ObjectStoreExporter("s3://events/shop", config=keys, name="store")
            client = OpenFeature(exporters=[bucket]).get_sync_client()
            # After this, a forked child has to start a helper process for its uploads.
            client.track("at-import", USER)
            """,
            """
            for _ in range(3):
                client.track("purchase", USER)
                print(client.flush())
            """,
            stub.url,
        )
    assert (out, log) == (["True"] * 3, [])
    assert sum(request.body.count(b"purchase") for request in stub.requests) == 3


def test_a_flush_in_a_signal_handler_that_runs_in_the_hub(under_gevent):
    out, log = under_gevent(
        """
        api = OpenFeature(exporters=[Store()])
        client = api.get_sync_client()
        """,
        """
        import signal, gevent.event
        answer = gevent.event.AsyncResult()
        signal.signal(signal.SIGUSR1, lambda *_: answer.set(client.flush()))
        client.track("purchase", USER)
        gevent.get_hub().loop.run_callback(signal.raise_signal, signal.SIGUSR1)
        print(answer.get(), counts(api))
        """,
    )
    assert (out, log) == (["True (1, 0, 0, 0)"], [])


def test_requests_that_come_during_the_first_ones_start_get_answers(under_gevent):
    """The start imports trio, which runs a program, and it logs. Each lets other greenlets run."""
    out, log = under_gevent(
        """
        import logging

        class Remote(Flags):
            answers_from_memory = False

        client = OpenFeature(Remote()).get_sync_client()
        """,
        """
        class OverTheNetwork(logging.Handler):
            def emit(self, record):
                gevent.sleep(0.01)

        logging.basicConfig(level="INFO", handlers=[OverTheNetwork()])
        requests = [gevent.spawn(client.get_boolean_value, "flag", False) for _ in range(5)]
        print({one.get() for one in requests})
        """,
    )
    assert (out, log) == (["{True}"], [])


def test_starting_a_program_does_not_wait_for_a_plugin_that_is_opening(under_gevent):
    """A bucket's provider, in a forked worker, cannot open until its helper has been started."""
    out, log = under_gevent(
        """
        from aioopenfeature._concurrency import durations
        from aioopenfeature._core.runners import plugin
        from tests.support.sinks import Slow
        client = OpenFeature().get_sync_client()
        """,
        """
        import subprocess
        durations.LONGEST_FORK_DELAY = plugin.BUSY_OPENING = FOR_EVER
        OpenFeature(Slow(), shutdown_timeout=0.1).get_sync_client().track("starts-it", USER)
        print(subprocess.run([sys.executable, "-c", "pass"]).returncode)
        """,
    )
    assert out == ["0"]
    assert "Traceback" not in "".join(log)


SHORT_IDLE = """
import gc
from aioopenfeature._concurrency import threads
threads.IDLE_THREAD = 0.5

class Blocking(Exporter):
    thread_ids = []

    def open(self):
        self.export([])

    def export(self, events):
        self.thread_ids.append(threading.get_native_id())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_plugins_thread_ends_with_the_plugin():
    work = """
for _ in range(3):
    with OpenFeature(exporters=[Blocking()]) as api:
        api.get_sync_client().track("purchase", USER)
del api
while any(os.path.exists(f"/proc/self/task/{thread}") for thread in Blocking.thread_ids):
    gc.collect()
    time.sleep(0.1)
print(len(set(Blocking.thread_ids)))
"""
    assert run(PATCH + IMPORTS + SHORT_IDLE + work) == (["3"], [])


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_a_patch_after_the_start_moves_a_plugins_calls_to_one_thread_and_prints_nothing():
    before = """
exporter = Blocking()
client = OpenFeature(exporters=[exporter]).get_sync_client()
client.track("before", USER)
client.flush()
earlier = set(exporter.thread_ids)
"""
    after = """
client.track("after", USER)
print(client.flush(), exporter.thread_ids[-1] in earlier)
while any(os.path.exists(f"/proc/self/task/{thread}") for thread in earlier):
    time.sleep(0.1)
"""
    assert run(IMPORTS + SHORT_IDLE + before + PATCH + after) == (["True False"], [])


def test_after_a_late_patch_the_first_hub_imports_nothing():
    """Two threads that made a first hub at once would deadlock on such an import."""
    set_up = "OpenFeature(exporters=[Store()]).get_sync_client().flush()\n"
    work = """
import gevent
before = set(sys.modules)
gevent.get_hub()
print(set(sys.modules) - before)
"""
    assert run(IMPORTS + set_up + PATCH + work) == (["set()"], [])


EVENTLET = """
import warnings; warnings.simplefilter("ignore")
import eventlet; eventlet.monkey_patch()
"""


def test_under_eventlet_the_set_up_raises():
    pytest.importorskip("eventlet")
    source = """
from aioopenfeature import api
for set_up in (lambda: OpenFeature(Flags()), lambda: api.configure(exporters=[Store()])):
    try:
        set_up()
    except RuntimeError as error:
        print("Use gevent" in str(error))
"""
    assert run(EVENTLET + IMPORTS + source)[0] == ["True", "True"]


def test_eventlet_patched_after_the_set_up_gets_warnings_and_breaks_no_request():
    pytest.importorskip("eventlet")
    set_up = "client = OpenFeature(Flags(), exporters=[Store()]).get_sync_client()"
    work = """
def request():
    client.track("purchase", USER)
    return client.get_boolean_value("flag", False), client.flush(), asyncio._get_running_loop()
print({eventlet.spawn(request).wait() for _ in range(5)})
"""
    out, log = run(IMPORTS + set_up + EVENTLET + work)
    assert out == ["{(True, False, None)}"]
    assert any("Use gevent" in line for line in log)
    assert "6 event(s) undelivered" in log[-1]
