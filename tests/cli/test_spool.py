import os
import pty
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.providers import InMemoryProvider
from tests.cli.support import (
    COMMAND,
    DIARY,
    FILES,
    SPOOL,
    Down,
    accepted,
    fill,
    leave_backlog,
    stored,
    webhook,
)


def backlogs(result):
    return {(one["sink"], one["state"]): one["events"] for one in result.json["backlogs"]}


def users(events):
    return sorted(int(event["userKey"].removeprefix("user-")) for event in events)


def test_looking_changes_nothing(cli, config, tmp_path):
    config(FILES, SPOOL)
    assert cli("spool").lines == [f"Nothing is waiting in {tmp_path / 'spool'}"]
    assert cli("spool", "--drain").status == 0
    assert not (tmp_path / "spool").exists()
    leave_backlog(tmp_path, "local", 1200)
    leave_backlog(tmp_path, "local", 34)
    leave_backlog(tmp_path, "old", 5)
    for _ in range(2):
        result = cli("spool", "--json")
        assert backlogs(result) == {("local", "waiting"): 1234, ("old", "not configured"): 5}
        assert (result.status, result.err) == (0, "")
    assert any(line.startswith("local 1,234 ") for line in cli("spool").lines)
    assert not (tmp_path / "events").exists()


def test_draining_delivers_each_event_once(cli, config, server, tmp_path):
    broken = '[provider]\nplugin = "ofrep"\nbase_url = "http://127.0.0.1:1"'
    config(broken, FILES, webhook(server), SPOOL)
    leave_backlog(tmp_path, "local", 25_000)
    leave_backlog(tmp_path, "hook", 7)
    result = cli("spool", "--drain")
    assert (result.status, result.err) == (0, "")
    assert result.lines[:3] == ["SINK DELIVERED FAILED", "local 25,000 0", "hook 7 0"]
    assert users(stored(tmp_path)) == list(range(25_000))
    assert users(accepted(server)) == list(range(7))
    assert cli("spool", "--drain", "--json").json["drained"] == []


def test_a_default_name_is_the_same_from_another_folder(cli, config, tmp_path, monkeypatch):
    path = config('[[exporters]]\nplugin = "file"\ndirectory = "events"', SPOOL)
    [name] = OpenFeature.from_config(path).stats()
    leave_backlog(tmp_path, name, 2)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("spool", "--drain", "--config", "../aioopenfeature.toml").status == 0
    assert len(stored(tmp_path)) == 2


def test_what_stays_behind_is_named(cli, config, tmp_path):
    config(FILES, SPOOL)
    leave_backlog(tmp_path, "old", 5)
    leave_backlog(tmp_path, "local", 3)
    [newer] = (tmp_path / "spool").glob("local*.sqlite3")
    with closing(sqlite3.connect(newer)) as db:
        db.execute("PRAGMA user_version = 99")
    (tmp_path / "spool" / "broken-0.1.damaged").write_bytes(b"junk")
    live = OpenFeature(exporters=[Down(name="local")], delivery=Delivery(spool=tmp_path / "spool"))
    with start_blocking_portal() as portal:
        portal.call(fill, live, 4)
        result = cli("spool", "--drain", "--json")
        portal.call(live.stop, 0)
    result.fails_with("old: 5 event(s) stay behind: no sink has this name")
    result.fails_with("local: 4 event(s) stay behind: a running process owns them")
    result.fails_with("has spool format 99")
    result.fails_with("broken-0.1.damaged was set aside")
    assert not result.json["ok"]

    result = cli("spool", "--drain", "--json").fails_with("format 99")
    assert result.json["drained"] == [{"sink": "local", "delivered": 4, "failed": 0, "error": None}]
    assert users(stored(tmp_path)) == [0, 1, 2, 3]
    assert newer.exists()


@pytest.mark.slow
def test_an_outage_keeps_the_events(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    leave_backlog(tmp_path, "hook", 9)
    server.respond = lambda _: 503
    result = cli("spool", "--drain", "--timeout", "2", "--json").fails_with("503")
    assert backlogs(result) == {("hook", "waiting"): 9}


def test_a_sink_that_is_set_up_wrongly_holds_up_no_other(cli, config, server, tmp_path):
    config(FILES, webhook(server), SPOOL)
    (tmp_path / "events").touch()
    leave_backlog(tmp_path, "local", 2)
    leave_backlog(tmp_path, "hook", 3)
    cli("spool", "--drain", "--timeout", "inf").fails_with(
        "2 event(s) stay behind: could not start"
    )
    assert len(accepted(server)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 404, 413])
def test_a_sink_that_refuses_everything_costs_no_event(cli, config, server, tmp_path, status):
    config(webhook(server), SPOOL)
    leave_backlog(tmp_path, "hook", 50)
    server.respond = lambda _: status
    cli("spool", "--drain", "--timeout", "3").fails_with("hook: 50 event(s) stay behind")
    server.respond = lambda _: 200
    assert cli("spool", "--drain").status == 0
    assert users(accepted(server)) == list(range(50))


def test_refused_events_are_discarded_on_request(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    leave_backlog(tmp_path, "hook", 20)
    server.respond = lambda request: 400 if b'"user-7"' in request.body else 200
    cli("spool", "--drain").fails_with("or pass --discard-refused")
    result = cli("spool", "--drain", "--discard-refused", "--json")
    assert result.fails_with("hook: 1 event(s) failed").json["backlogs"] == []
    assert users(accepted(server)) == [n for n in range(20) if n != 7]


def test_a_providers_backlog_is_kept_and_not_resent_when_track_raises(
    cli, config, install, tmp_path
):
    install("acme", DIARY, providers="diary = acme:Diary")
    shop = '[domains.shop]\nplugin = "diary"\npath = "diary.txt"'
    config(shop, "fail = true", SPOOL)

    async def application():
        class Stalled(InMemoryProvider):
            async def track(self, *event):
                await anyio.sleep_forever()

        api = OpenFeature(delivery=Delivery(spool=tmp_path / "spool"))
        await api.set_provider(Stalled(), "shop")
        await fill(api, 3, "shop")
        await api.stop(0)

    anyio.run(application)
    cli("spool", "--drain").fails_with("provider:shop: 3 event(s) stay behind: refused")
    tried = (tmp_path / "diary.txt").read_text().splitlines()
    assert len(tried) == len(set(tried))
    config(shop, SPOOL)
    assert "provider:shop 3 0" in cli("spool", "--drain").lines


def test_a_terminal_shows_a_bar_and_sigterm_loses_nothing(cli, config, server, tmp_path):
    config(webhook(server, "delivery = { batch_size = 10, max_concurrency = 1 }"), SPOOL)
    leave_backlog(tmp_path, "hook", 40)
    released = threading.Event()
    server.respond = lambda _: 200 if len(server.requests) <= 1 else released.wait(60) and 503
    screen, terminal = pty.openpty()
    command = [*COMMAND, "spool", "--drain"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        while b"[#######-----------------------] 10 of 40 events" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGTERM)
        output = " ".join(process.stdout.read().decode().split())
    os.close(screen)
    assert process.returncode == 1
    assert "hook 10 0" in output
    assert "waiting interrupted" in output
    released.set()
    server.respond = lambda _: 200
    assert cli("spool", "--drain").status == 0
    assert users(accepted(server)) == list(range(40))


def test_mistakes(cli, config, tmp_path):
    config(FILES)
    cli("spool").fails_with("has no spool")
    config(FILES, SPOOL)
    cli("spool", "--discard-refused").fails_with("needs --drain")
    (tmp_path / "spool").touch()
    cli("spool").fails_with("spool: Not a directory")
