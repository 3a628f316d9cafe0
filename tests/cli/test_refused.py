"""The events that a sink refused, as an operator meets them."""

import resource
import sqlite3
import subprocess
import threading
from contextlib import closing

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from aioopenfeature import Delivery, Exporter, OpenFeature
from aioopenfeature.errors import PermanentError
from tests.cli.support import (
    COMMAND,
    FILES,
    SPOOL,
    Down,
    accepted,
    fill,
    leave_backlog,
    stored,
    webhook,
)
from tests.cli.test_spool import users
from tests.support.sinks import Store

pytestmark = pytest.mark.slow

REFUSER = """
from aioopenfeature import Exporter
from aioopenfeature.errors import PermanentError

class Refuser(Exporter):
    async def export(self, events):
        raise PermanentError("wrong account")
"""


class Refuses(Exporter):
    cause = ""

    async def export(self, events):
        raise PermanentError(self.cause)


def set_aside(folder, sink, **causes):
    """Run an application whose sink refuses so many events for each cause."""

    async def application():
        exporter, numbers = Refuses(name=sink), iter(range(10**6))
        async with OpenFeature(
            exporters=[exporter], delivery=Delivery(spool=folder / "spool")
        ) as api:
            for exporter.cause, count in causes.items():
                for _ in range(count):
                    await api.get_client().track("a", {"targetingKey": f"user-{next(numbers)}"})
                await api.flush()

    anyio.run(application)


def held(result):
    return sorted((one["sink"], one["state"], one["events"]) for one in result.json["backlogs"])


def on_a_full_disk(folder, *arguments):
    """Run the command where no file can grow."""
    return subprocess.run(
        [*COMMAND, "spool", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )


def test_they_are_listed_by_sink_and_cause_and_retried_once(cli, config, server, tmp_path):
    config(FILES, webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=3, quota=1200)
    set_aside(tmp_path, "local", schema=2)
    listed = cli("spool", "--json").json["backlogs"]
    assert [(one["sink"], one["state"], one["events"], one["detail"]) for one in listed] == [
        ("hook", "refused", 3, "PermanentError: schema"),
        ("hook", "refused", 1200, "PermanentError: quota"),
        ("local", "refused", 2, "PermanentError: schema"),
    ]
    on_disk = sum(path.stat().st_size for path in (tmp_path / "spool").glob("*.refused"))
    assert sum(one["bytes"] for one in listed) == pytest.approx(on_disk, abs=2)
    cli("spool", "--drain").fails_with(
        "hook: 1,203 event(s) stay behind: refused (PermanentError: quota, and 1 other cause(s))"
    )
    assert server.requests == []

    result = cli("spool", "--retry-refused", "--json")
    assert (result.status, result.err, held(result)) == (0, "", [])
    assert result.json["retried"] == {"hook": 1203, "local": 2}
    assert cli("spool", "--retry-refused").status == 0
    assert (users(accepted(server)), users(stored(tmp_path))) == (list(range(1203)), [0, 1])


def test_the_table_shows_the_commonest_causes(cli, config, tmp_path):
    config(FILES, SPOOL)
    set_aside(tmp_path, "local", **{f"row_{number}": 1 for number in range(12)}, common=5)
    lines = cli("spool").lines
    assert len([line for line in lines if " refused PermanentError" in line]) == 10
    assert lines[-3].endswith("common")
    assert lines[-1].startswith("3 more event(s) were refused for other causes")


def test_discarding_sends_nothing_and_leaves_the_backlog(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=3, quota=1)
    set_aside(tmp_path, "old", schema=2)
    leave_backlog(tmp_path, "hook", 5)
    result = cli("spool", "--discard-refused", "--json")
    assert (result.status, result.json["discarded"]) == (0, {"hook": 4, "old": 2})
    assert held(result) == held(cli("spool", "--json")) == [("hook", "waiting", 5)]
    assert server.requests == []


@pytest.mark.parametrize("also", [[], ["--discard-refused"]])
def test_a_retry_keeps_those_of_a_sink_that_is_not_configured(cli, config, tmp_path, also):
    config(FILES, SPOOL)
    set_aside(tmp_path, "old", schema=2)
    set_aside(tmp_path, "local", schema=1)
    cli("spool", "--retry-refused", *also).fails_with("old: 2 ").fails_with("no sink has this name")
    assert held(cli("spool", "--json")) == [("old", "refused", 2)]
    assert len(stored(tmp_path)) == 1


def test_what_is_refused_again_is_set_aside_with_the_new_cause(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=6)
    server.respond = lambda _: 400
    result = cli("spool", "--retry-refused", "--json", "--timeout", "inf").fails_with("400")
    assert held(result) == [("hook", "refused", 6)]
    assert result.err.count("hook:") == 1
    server.respond = lambda request: 422 if b'"user-4"' in request.body else 200
    result = cli("spool", "--retry-refused", "--discard-refused", "--json")
    assert result.fails_with("hook: 1 event(s) failed").json["discarded"] == {"hook": 1}
    assert (users(accepted(server)), held(cli("spool", "--json"))) == ([0, 1, 2, 3, 5], [])


@pytest.mark.parametrize("also", [[], ["--discard-refused"]])
def test_a_retry_does_not_cost_a_backlog_that_was_never_refused(
    cli, config, server, tmp_path, also
):
    config(webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=2)
    leave_backlog(tmp_path, "hook", 30)
    server.respond = lambda _: 400
    result = cli("spool", "--retry-refused", *also, "--json", "--timeout", "inf")
    assert held(result.fails_with("like every event")) == [("hook", "waiting", 32)]


def test_a_retry_during_an_outage_leaves_them_waiting(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=4)
    server.respond = lambda _: 503
    result = cli("spool", "--retry-refused", "--discard-refused", "--timeout", "1", "--json")
    assert held(result.fails_with("503")) == [("hook", "waiting", 4)]
    server.respond = lambda _: 200
    assert cli("spool", "--retry-refused").status == 0
    assert users(accepted(server)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("status", "count"), [(400, 2), (400, 3000), (413, 20)])
def test_a_drain_soon_gives_up_on_a_sink_that_refuses_everything(
    cli, config, server, tmp_path, status, count
):
    config(webhook(server), FILES, SPOOL)
    leave_backlog(tmp_path, "hook", count)
    leave_backlog(tmp_path, "local", 3)
    server.respond = lambda _: status
    result = cli("spool", "--drain", "--timeout", "inf", "--json")
    result.fails_with("refused, like every event that was tried").fails_with(str(status))
    assert (held(result), len(stored(tmp_path))) == ([("hook", "waiting", count)], 3)


@pytest.mark.parametrize("status", [308, 401, 404])
def test_a_drain_soon_gives_up_on_a_wrong_login_or_address(cli, config, server, tmp_path, status):
    config(webhook(server), SPOOL)
    leave_backlog(tmp_path, "hook", 5)
    server.respond = lambda _: status
    result = cli("spool", "--drain", "--discard-refused", "--timeout", "inf", "--json")
    result.fails_with("the sink refuses every request").fails_with(str(status))
    assert held(result) == [("hook", "waiting", 5)]


def test_a_drain_waits_for_a_sink_that_is_only_busy(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    leave_backlog(tmp_path, "hook", 5)
    server.respond = lambda _: 429 if len(server.requests) < 12 else 200
    assert (cli("spool", "--drain", "--timeout", "inf").status, len(accepted(server))) == (0, 5)


def test_a_drain_gets_past_a_run_of_bad_events(cli, config, server, tmp_path):
    config(webhook(server, "delivery = { batch_size = 10, max_concurrency = 1 }"), SPOOL)
    leave_backlog(tmp_path, "hook", 200)
    server.respond = lambda request: 400 if users(request.json["events"])[0] < 120 else 200
    result = cli("spool", "--drain", "--timeout", "inf", "--json").fails_with("--retry-refused")
    assert held(result) == [("hook", "refused", 120)]
    assert users(accepted(server)) == list(range(120, 200))


def test_permanent_errors_cost_nothing_of_a_spool_that_is_over_its_limit(
    cli, config, install, tmp_path
):
    install("acme", REFUSER, exporters="refuser = acme:Refuser")
    config('[[exporters]]\nplugin = "refuser"\nname = "acme"', SPOOL, "spool_max_bytes = 200_000")
    leave_backlog(tmp_path, "acme", 8000)
    result = cli("spool", "--drain", "--timeout", "inf", "--json")
    assert held(result.fails_with("wrong account")) == [("acme", "waiting", 8000)]
    assert result.err.count("like every event") == 1


def test_a_retry_beside_a_running_application(cli, config, tmp_path):
    config(FILES, SPOOL)
    set_aside(tmp_path, "local", schema=5)
    sink, delivery = Store(name="local"), Delivery(spool=tmp_path / "spool")
    live = OpenFeature(exporters=[sink, Down(name="other")], delivery=delivery)
    with start_blocking_portal() as portal:
        portal.call(fill, live, 1)
        result = cli("spool", "--retry-refused", "--json")
        # Whichever of the two comes to them first sends them.
        portal.call(sink.until, lambda: len(sink.events) + len(stored(tmp_path)) >= 6)
        portal.call(live.stop, 0)
    assert (result.status, result.json["retried"]) == (0, {"local": 5})
    assert ("other", "in use", 1) in held(result)
    sent = [*stored(tmp_path), *(event.to_dict() for event in sink.events)]
    assert users(sent) == [0, 0, 1, 2, 3, 4]


def test_a_kill_during_a_retry_loses_nothing(cli, config, server, tmp_path):
    config(webhook(server, "delivery = { batch_size = 10, max_concurrency = 1 }"), SPOOL)
    set_aside(tmp_path, "hook", schema=40)
    stalled, killed = threading.Event(), threading.Event()

    def respond(_):
        if len(server.requests) == 2:
            stalled.set()
            killed.wait(60)
            return 503

    server.respond = respond
    with subprocess.Popen([*COMMAND, "spool", "--retry-refused"], cwd=tmp_path) as process:
        assert stalled.wait(60)
        process.kill()
    killed.set()
    result = cli("spool", "--retry-refused", "--json")
    assert (result.status, held(result)) == (0, [])
    by_id = {event["eventId"]: event for event in accepted(server)}
    assert users(by_id.values()) == list(range(40))


def test_a_full_disk_fails_a_retry_and_loses_nothing(cli, config, server, tmp_path):
    config(webhook(server), SPOOL)
    set_aside(tmp_path, "hook", schema=3)
    done = on_a_full_disk(tmp_path, "--retry-refused", "--discard-refused")
    [line] = done.stderr.splitlines()
    assert (done.returncode, "hook: cannot retry the events" in line) == (1, True)
    assert cli("spool", "--retry-refused").status == 0
    assert users(accepted(server)) == [0, 1, 2]


def test_discarding_makes_room_on_a_full_disk(cli, config, tmp_path):
    config(FILES, SPOOL)
    set_aside(tmp_path, "local", schema=3)
    assert on_a_full_disk(tmp_path, "--discard-refused").stderr == ""
    assert held(cli("spool", "--json")) == []


def test_a_file_of_them_that_cannot_be_read_holds_up_no_backlog(cli, config, tmp_path):
    config(FILES, SPOOL)
    set_aside(tmp_path, "local", schema=3)
    leave_backlog(tmp_path, "local", 2)
    [path] = (tmp_path / "spool").glob("*.refused")
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    cli("spool", "--retry-refused", "--discard-refused").fails_with("format 99")
    assert (len(stored(tmp_path)), path.exists()) == (2, True)
