"""`aioopenfeature serve`, as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest
from starlette.testclient import TestClient

from aioopenfeature import OpenFeature
from aioopenfeature._cli import main
from aioopenfeature.server import FlagServer
from tests.server.support import BULK, COLLECTOR, KEY, SERVICE, shown, tracked
from tests.spec.support import lines_in
from tests.support.pages import blocks
from tests.support.servers import HOST
from tests.support.sinks import Store

pytest.importorskip("uvicorn")

PROVIDER = '[provider]\nplugin = "file"\npath = "flags.json"\n'
#: Only a stop makes this exporter write.
EXPORTER = """
[[exporters]]
plugin = "file"
directory = "events"
delivery = { flush_interval = 3600 }
"""
SERVER = '[server]\nflags = ["new-*"]\nevents = ["click-*"]\napi_keys = ["${FLAGS_KEY}"]\n'


@contextmanager
def serve(folder, config=PROVIDER + EXPORTER + SERVER):
    """Run the command, and give its process and a function that posts to it."""
    (folder / "aioopenfeature.toml").write_text(config)
    with subprocess.Popen(
        [sys.executable, "-m", "aioopenfeature", "serve", "--port", "0"],
        cwd=folder,
        env={**os.environ, "FLAGS_KEY": KEY},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            announcement = process.stdout.readline()
            assert announcement.startswith("running on http://127.0.0.1:"), announcement

            def post(path, body):
                connection = HTTPConnection(HOST, int(announcement.rpartition(":")[2]))
                try:
                    connection.request("POST", path, json.dumps(body), SERVICE)
                    return json.load(connection.getresponse())
                finally:
                    connection.close()

            yield process, post
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_delivers_what_is_queued(flag_file, tmp_path, stop):
    with serve(tmp_path) as (process, post):
        assert post(f"{BULK}/new-size", {"context": {"targetingKey": "cy"}})["value"] == 3
        post(COLLECTOR, {"events": [tracked(userKey="cy"), tracked("purchase", userKey="cy")]})
        assert "'purchase' is not allowed" in process.stdout.readline()
        assert lines_in(tmp_path / "events") == []
        process.send_signal(stop)
        assert (process.stdout.read(), process.wait()) == ("", 0)
    assert sorted(line["key"] for line in lines_in(tmp_path / "events")) == [
        "click-buy",
        "new-size",
    ]


@pytest.mark.slow
def test_a_batch_that_was_acknowledged_survives_a_kill(flag_file, tmp_path):
    config = PROVIDER + EXPORTER + SERVER + '[delivery]\nspool = "spool"\n'
    events = [tracked(userKey="cy") for _ in range(300)]
    with serve(tmp_path, config) as (process, post):
        assert post(COLLECTOR, {"events": events})["ingestedContentCount"] == 300
        process.kill()
    with serve(tmp_path, config) as (process, post):
        process.terminate()
        process.wait()
    stored = {line["eventId"] for line in lines_in(tmp_path / "events")}
    assert stored == {event["eventId"] for event in events}


@pytest.mark.slow
def test_one_worker_accepts_what_another_answered(flag_file, tmp_path):
    question = {"context": {"targetingKey": "cy"}}
    with serve(tmp_path) as (_, first), serve(tmp_path) as (_, second):
        flags = first(BULK, question)["flags"]
        assert second(BULK, question)["flags"] == flags
        receipt = second(COLLECTOR, {"events": [shown(one, userKey="cy") for one in flags]})
    assert receipt == {"ingestedContentCount": len(flags), "refused": {}}


@pytest.mark.slow
def test_the_manuals_table_serves_a_domains_provider(flag_file, tmp_path):
    [table] = [block["body"] for block in blocks("docs/server.md") if block["language"] == "toml"]
    config = PROVIDER.replace("provider", "domains.web") + table + 'domain = "web"\n'
    with serve(tmp_path, config) as (_, post):
        assert post(f"{BULK}/new-size", {"context": {"targetingKey": "cy"}})["value"] == 3


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (PROVIDER, "has no API key"),
        (PROVIDER + '[server]\nflags = ["*"]\napi_keys = []', "has no API key"),
        (PROVIDER + SERVER.replace("FLAGS_KEY", "UNSET_KEY"), "not set: UNSET_KEY"),
        (PROVIDER + SERVER.replace("FLAGS_KEY", "UNSET_KEY:-"), "must not hold an empty string"),
        (PROVIDER + SERVER.replace("api_keys", "api_key"), "did you mean 'api_keys'?"),
        (PROVIDER + '[server]\nflags = ["*"]\napi_keys = "${FLAGS_KEY}"', "must be a list"),
        (PROVIDER + '[server]\napi_keys = ["${FLAGS_KEY}"]', "names no flags"),
        (SERVER, "has no [provider]"),
        (PROVIDER + SERVER, "cannot listen on port"),
    ],
)
def test_it_refuses_to_start_in_one_line(flag_file, config, cause, monkeypatch, capsys):
    monkeypatch.chdir(flag_file.parent)
    monkeypatch.setenv("FLAGS_KEY", KEY)
    (flag_file.parent / "aioopenfeature.toml").write_text(config)
    with socket.create_server((HOST, 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1])]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert KEY not in line


def test_under_any_other_asgi_server_it_runs_the_instance_itself():
    store = Store()
    api = OpenFeature(exporters=[store])
    with TestClient(FlagServer(api, flags=[], events=["*"], api_keys=[KEY])) as service:
        assert store.log == ["open"]
        service.post(COLLECTOR, json={"events": [tracked(userKey="cy")]}, headers=SERVICE)
    assert (store.names, store.log) == (["click-buy"], ["open", "close"])
