import json
import signal
import subprocess
import threading

import pytest

from tests.cli.support import (
    COMMAND,
    DIARY,
    FILES,
    FLAGS,
    SPOOL,
    accepted,
    leave_backlog,
    stored,
    webhook,
)


def outcomes(result):
    return {one["sink"]: (one["outcome"], one["detail"]) for one in result.json["sinks"]}


def test_the_event_reaches_every_sink(cli, config, server, tmp_path):
    config('private_attributes = ["email"]', FLAGS, FILES, webhook(server))
    result = cli(
        *("track", "purchase", "--user", "user-42", "--value", "99.5", "--json"),
        *("--detail", "currency=EUR", "--detail", "items:=2", "--attribute", "email=a@b.example"),
    )
    assert (result.status, result.err, result.json["ok"]) == (0, "", True)
    assert outcomes(result) == {
        "provider": ("skipped", "does not track"),
        "local": ("delivered", None),
        "hook": ("delivered", None),
    }
    event = result.json["event"]
    assert stored(tmp_path) == accepted(server) == [event]
    assert event["evaluationContext"] == {"targetingKey": "user-42"}
    assert event["trackingEventDetails"] == {"value": 99.5, "currency": "EUR", "items": 2}


@pytest.mark.parametrize(
    ("context", "user"), [("", "aioopenfeature-cli"), ('[context]\ntargeting_key = "job"', "job")]
)
def test_the_table_and_the_default_user(cli, config, tmp_path, context, user):
    config(FILES, context)
    result = cli("track", "check", "--value", "0")
    [event] = stored(tmp_path)
    assert result.lines == [
        f"Event {event['eventId']}",
        "",
        "SINK OUTCOME DETAIL",
        "local delivered",
    ]
    assert (event["userKey"], event["trackingEventDetails"]) == (user, {"value": 0})


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "why"), [(403, "403"), (503, "503")])
def test_a_sink_that_fails_costs_the_others_nothing(cli, config, server, tmp_path, answer, why):
    config(webhook(server), FILES)
    server.respond = lambda _: answer
    result = cli("track", "check", "--json", "--timeout", "2").fails_with("hook: ")
    assert outcomes(result)["hook"][0] == "failed"
    assert why in outcomes(result)["hook"][1]
    assert (outcomes(result)["local"][0], result.json["ok"]) == ("delivered", False)
    assert len(stored(tmp_path)) == 1


def test_a_retry_is_mentioned(cli, config, server):
    config(webhook(server))
    server.respond = lambda _: 503 if len(server.requests) == 1 else 200
    outcome, detail = outcomes(cli("track", "check", "--json"))["hook"]
    assert outcome == "delivered"
    assert detail.startswith("after 1 failure(s)")


@pytest.mark.parametrize("kinds", ['["tracking"]', '["feature"]'])
def test_an_exporter_that_is_set_up_wrongly_does_not_wait(cli, config, tmp_path, kinds):
    (tmp_path / "taken").touch()
    broken = f'[[exporters]]\nplugin = "file"\ndirectory = "taken"\nname = "bad"\nkinds = {kinds}'
    config(broken, FILES)
    result = cli("track", "check", "--timeout", "inf").fails_with("bad: could not start")
    assert "local delivered" in result.lines


def test_a_provider_that_tracks(cli, config, install, tmp_path):
    install("acme", DIARY, providers="diary = acme:Diary")
    config(
        '[provider]\nplugin = "diary"\npath = "default.txt"\nfail = true',
        '[domains.shop]\nplugin = "diary"\npath = "shop.txt"',
        FILES + '\nkinds = ["feature"]',
    )
    assert outcomes(cli("track", "check", "--domain", "shop", "--user", "u", "--json")) == {
        "provider:shop": ("delivered", None),
        "local": ("skipped", "takes only exposures"),
    }
    assert (tmp_path / "shop.txt").read_text() == "check u\n"
    assert not (tmp_path / "default.txt").exists()
    cli("track", "check").fails_with("provider: RuntimeError: the vendor said no")


def test_a_log_exporter_writes_to_stderr(cli, config):
    config('[[exporters]]\nplugin = "log"\nlogger = "tests.cli.events"')
    result = cli("track", "check", "--json")
    assert (result.status, json.loads(result.err)) == (0, result.json["event"])


def test_mistakes(cli, config):
    config(FLAGS, FILES + '\nkinds = ["feature"]')
    cli("track", "check").fails_with("nothing in aioopenfeature.toml takes tracking events")
    cli("track", "check", "--detail", "value=3").fails_with("with --value")


@pytest.mark.parametrize("spool", [SPOOL, 'delivery = { spool = "spool" }'])
def test_it_neither_takes_from_the_spool_nor_adds_to_it(cli, config, server, tmp_path, spool):
    config(webhook(server), spool)
    leave_backlog(tmp_path, "hook", 3)
    assert cli("track", "check").status == 0
    assert [event["key"] for event in accepted(server)] == ["check"]
    server.stop()
    cli("track", "check", "--timeout", "0.2").fails_with("hook: ")
    assert [one["events"] for one in cli("spool", "--json").json["backlogs"]] == [3]


@pytest.mark.slow
def test_a_sink_that_never_answers_and_ctrl_c(cli, config, server, tmp_path):
    asked, released = threading.Event(), threading.Event()

    def stall(_):
        asked.set()
        released.wait(60)

    server.respond = stall
    config(webhook(server))
    try:
        with subprocess.Popen(
            [*COMMAND, "track", "check", "--timeout", "inf"],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job ignores the signal, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.stderr.read().splitlines()[-1] == "aioopenfeature: error: interrupted"
        assert process.returncode == 130
        cli("track", "check", "--timeout", "2").fails_with("hook: no answer in 2 s")
    finally:
        released.set()


@pytest.mark.parametrize(
    "time", ["2024-02-29T09:30:00Z", "2024-02-29 09:30", "2024-02-29t11:30:00+02:00"]
)
def test_the_callers_id_and_time_reach_the_sinks(cli, config, server, tmp_path, time):
    config(FILES, webhook(server))
    result = cli("track", "purchase", "--id", "0042", "--time", time)
    assert (result.status, result.lines[0]) == (0, "Event 0042")
    [event] = stored(tmp_path)
    assert accepted(server) == [event]
    assert (event["eventId"], event["creationDate"]) == ("0042", 1709199000)


def test_a_sink_that_does_not_accept_the_event_is_skipped(cli, config, server):
    config(webhook(server, 'accept = ["purchase*"]'), FILES)
    result = cli("track", "check", "--json", "--timeout", "inf")
    assert (result.status, result.err, result.json["ok"]) == (0, "", True)
    assert outcomes(result) == {
        "hook": ("skipped", "does not accept this event"),
        "local": ("delivered", None),
    }
    assert server.requests == []


def test_an_event_that_no_sink_accepts_fails_the_command(cli, config, tmp_path):
    config(FLAGS, FILES + '\naccept = ["purchase*"]')
    result = cli("track", "check", "--json", "--timeout", "inf")
    assert not result.fails_with("no sink accepts 'check'").json["ok"]
    assert stored(tmp_path) == []


@pytest.mark.parametrize(("accept", "why"), [("*", "invalid event"), ("other", "not valid")])
def test_an_event_that_is_not_valid_is_one_line(cli, config, monkeypatch, accept, why):
    config(FILES + f'\naccept = ["{accept}"]')
    # No option lets such a value through, but the SDK may come to refuse more than they do.
    monkeypatch.setattr("aioopenfeature._cli.options.number", str)
    cli("track", "check", "--value", "much").fails_with(why)
