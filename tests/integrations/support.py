import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import Request, build_opener
from wsgiref.util import setup_testing_defaults

import pytest

from aioopenfeature import Delivery, Exporter, OpenFeature
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.support.pages import ROOT
from tests.support.servers import HOST, server


class Sink(Exporter):
    """Is sent nothing until a flush or a stop, so whatever it holds proves one of those."""

    def __init__(self, log=None):
        super().__init__(name="sink", delivery=Delivery(flush_interval=3600))
        self.events = []
        self.log = [] if log is None else log

    async def open(self):
        self.log.append("open")

    async def export(self, events):
        self.events += events

    async def close(self):
        self.log.append("close")

    @property
    def tracked(self):
        return [(e.name, e.context.targeting_key) for e in self.events if e.kind == "tracking"]


def flags():
    """The flag `mine` is on for ada alone."""

    def target(flag, context):
        return "on" if context.targeting_key == "ada" else None

    flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=target)
    return InMemoryProvider({"mine": flag})


def instance(sink, **settings):
    return OpenFeature(flags(), exporters=[sink], **settings)


def delivered(api, sink):
    """The tracking events so far, for a test with no loop."""
    assert api.get_sync_client().flush()
    return sink.tracked


def header_user(scope):
    user = dict(scope["headers"]).get(b"x-user")
    return user and {"targeting_key": user.decode()}


@contextmanager
def start(app, path="/", user=None, **environ):
    """Call a WSGI application in this thread as a server does. Give its body, and then close it."""
    environ |= {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": ""}
    environ |= {"HTTP_X_USER": user} if user else {}
    setup_testing_defaults(environ)
    body = app(environ, lambda status, headers, exc_info=None: None)
    try:
        yield body
    finally:
        if hasattr(body, "close"):
            body.close()


def warnings_in(caplog, text):
    return [record for record in caplog.records if text in record.getMessage()]


SERVERS = {
    "uvicorn": lambda app, port: ["uvicorn", app, "--port", port, "--no-access-log"],
    "hypercorn": lambda app, port: ["hypercorn", app, "--bind", f"{HOST}:{port}"],
    "hypercorn-trio": lambda app, port: [*SERVERS["hypercorn"](app, port), "-k", "trio"],
    "daphne": lambda app, port: ["daphne", "-b", HOST, "-p", port, app],
}


def gunicorn(app, port, *options):
    pytest.importorskip("gunicorn")
    return ["gunicorn", app, "--bind", f"{HOST}:{port}", "--no-control-socket", *options]


RQ = "tests.integrations.rq_cli"
#: The options with which a Celery worker does not talk to others.
QUIET = ["--without-mingle", "--without-gossip", "--without-heartbeat"]


def serving(arguments, port, folder, **options):
    """Run a Python module, as `running` does."""
    return running([sys.executable, "-m", *arguments], port, folder, **options)


@contextmanager
def running(command, port, folder, **options):
    """Run a command in `folder`. Leaving the block sends SIGTERM to it alone, and waits."""
    env = {"PYTHONPATH": str(ROOT), **options.pop("env", {})}
    with server(command, port, env=env, cwd=folder, **options) as one:
        yield one
        one.send_signal(signal.SIGTERM)
        one.wait(60)


def rq_burst(worker_class, redis_url, folder):
    """Run an RQ worker until its queue is empty, and give its log."""
    command = [sys.executable, "-m", RQ, "worker", "--burst", "-u", redis_url]
    return subprocess.check_output(
        [*command, "-w", worker_class],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


def post(port, path, headers=None, opener=None):
    request = Request(f"http://{HOST}:{port}{path}", b"", headers or {})
    with (opener or build_opener()).open(request, timeout=60) as response:
        return json.load(response)


def stored(folder, kind):
    files = sorted((folder / "events").glob(f"{kind}-*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
