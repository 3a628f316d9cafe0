"""The overview: what is running, whether events arrive, and whether anything does harm."""

import json
import zlib

import pytest

from aioopenfeature import Split
from aioopenfeature._cli import main
from aioopenfeature.experiments import Metric, overview
from aioopenfeature.exporters import PostgresExporter
from tests.experiments.events import (
    HOUR,
    alias,
    ask,
    did,
    export,
    moment,
    placed,
    rolled_out,
    saw,
    write,
)

DAY = 24 * HOUR
ERRORS = Metric("error", guardrail=True, better="lower")
END = moment(10 * DAY)
HOSTILE = "<script>x</script>'\"; DROP TABLE t --\x1b"


def user_of(flag, n):
    """All flags' users have keys of one form, or the report would suspect a change at login."""
    return f"user-{zlib.crc32(flag.encode()):08x}-{n:03}"


def split(flag, errors, users=400, days=(0, 10), weights=None):
    """Users of the flag's own, in even arms. `errors` gives the share of each arm that has one."""
    events, arms = [], list(errors)
    for n in range(users):
        user, variant = user_of(flag, n), arms[n % len(arms)]
        at = (days[0] + (days[1] - days[0]) * n / users) * DAY
        events.append(placed(user, variant, at, weights or dict.fromkeys(arms, 50), flag=flag))
        if n // len(arms) % 100 < 100 * errors[variant]:
            events.append(did(user, at=at + 1, name="error"))
    return events


def afterwards(flag, variant, reason):
    """The flag's first users come back in the last days."""
    return [
        saw(user_of(flag, n), variant, 8 * DAY + n * 900, flag, reason=reason) for n in range(99)
    ]


def everything():
    return [
        *split("calm", {"off": 0.1, "on": 0.1}),
        *split("harm", {"control": 0.05, "new": 0.5}),
        *split("lopsided", {"off": 0.1, "on": 0.1}, weights={"off": 90, "on": 10}),
        *split("finished", {"off": 0.05, "on": 0.5}, days=(0, 7)),
        *afterwards("finished", "on", "STATIC"),
        *split("killed", {"off": 0.05, "on": 0.5}, days=(0, 7)),
        *afterwards("killed", None, "DISABLED"),
        *split("removed", {"off": 0.05, "on": 0.5}, days=(0, 2)),
        *afterwards("static", "on", "STATIC"),
        *afterwards("rules", "on", "TARGETING_MATCH"),
        saw("other", "off", 9 * DAY, "rules", reason="DEFAULT"),
        saw("a", None, 9 * DAY, "misspelt", error_code="FLAG_NOT_FOUND"),
        *[did(user_of("calm", 1), at=9 * DAY, name="view")] * 2,
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("events"), everything())


@pytest.fixture(scope="module")
def watched(folder):
    return overview(folder, metrics=ERRORS, until=END)


def by_key(result):
    return {flag["flag"]: flag for flag in result.to_dict()["flags"]}


def test_with_no_metrics_it_lists_flags_and_events(folder):
    result = overview(folder, until=END)
    document, flags = json.loads(json.dumps(result.to_dict())), by_key(result)
    assert list(document) == ["flags", "events", "warnings"]
    assert flags["calm"] == {
        "flag": "calm",
        "running": True,
        "users": {"off": 200, "on": 200},
        "weights": {"off": 50, "on": 50},
        "last_exposure": "2026-03-10T23:24:00+00:00",
        "control": "off",
        "decision": None,
        "note": 'The control is "off", going by its name.',
        "warnings": [],
    }
    assert flags["static"]["users"] == {"on": 99}
    assert flags["misspelt"]["last_exposure"] is None
    assert [(e["name"], e["count"]) for e in document["events"]] == [("error", 520), ("view", 1)]
    assert document["events"][1]["last"] == "2026-03-10T00:00:00+00:00"


def test_it_decides_on_running_splits_and_puts_harm_first(watched, folder):
    decided = [(f.flag, f.decision.action, f.decision.harmful) for f in watched.flags[:3]]
    assert decided == [
        ("harm", "stop", ("new",)),
        ("lopsided", "unknown", ()),
        ("calm", "wait", ()),
    ]
    own = ask(folder, ERRORS, flag="harm", control="control", until=END, sequential=True)
    assert watched.flags[0].users == own.users
    assert watched.flags[0].report.results[0].p_value == pytest.approx(own.results[0].p_value)


def test_a_flag_with_no_running_split_says_why(watched):
    assert all(f.decision is f.weights is f.control is None for f in watched.flags[3:])
    assert {flag.flag: flag.note.partition(". ")[0] for flag in watched.flags[3:]} == {
        "finished": 'Its split ended at 2026-03-07T23:34:48, for "on".',
        "killed": "It is disabled.",
        "misspelt": "Every evaluation fell back to the default.",
        "removed": "It has had no exposure for over a week.",
        "rules": "No exposure says that a split chose its variant",
        "static": 'Everybody gets "on".',
    }


def test_an_earlier_look_sees_what_was_running_then(folder):
    flags = by_key(overview(folder, since=moment(DAY), until=moment(6 * DAY)))
    assert flags["killed"]["running"]
    assert flags["calm"]["users"] == {"off": 100, "on": 100}
    assert "static" not in flags


def test_a_flag_that_cannot_be_analysed_does_not_stop_the_others(tmp_path):
    write(tmp_path, split("harm", {"off": 0, "on": 0.5}) + split("odd", {"off": 0, "on": 0}))
    row = saw("u", "on", 9 * DAY, "broken", split=Split({"on": 1})).to_dict()
    (tmp_path / "more.jsonl").write_text(json.dumps(row | {"assignment": {"weights": [1]}}) + "\n")
    flags = by_key(overview(tmp_path, metrics=ERRORS, control={"odd": "nobody"}))
    assert [flag["decision"]["action"] for flag in flags.values()] == ["stop", *["unknown"] * 2]
    assert "weights must map variants to numbers" in flags["broken"]["decision"]["text"]
    assert "nobody got the control 'nobody'" in flags["odd"]["note"]


def test_a_split_that_a_metric_does_not_suit_is_still_shown_as_running(tmp_path):
    write(tmp_path, rolled_out())
    creep = by_key(overview(tmp_path, metrics="call:p95"))["creep"]
    assert "cannot be compared in a progressive rollout" in creep["decision"]["text"]
    assert (creep["running"], creep["control"]) == (True, "off")


def test_the_control_is_given_or_named_or_guessed(tmp_path):
    events = split("given", {"off": 0, "v1": 0}, 20) + split("named", {"A": 0, "Control": 0}, 20)
    events += split("ramp", {"a": 0, "z": 0}, 20, weights={"a": 5, "z": 95})
    events += [saw(f"u{n}", "z", n - 30 * DAY, "earlier", reason="STATIC") for n in range(5)]
    events += split("earlier", {"a": 0, "z": 0}, 20) + split("even", {"b": 0, "a": 0}, 20)
    events += split("model", {"new-model": 0, "old-model": 0}, 20)
    events.append(placed("u", "on", 9 * DAY, {"off": 10, "on": 90}, flag="begun"))
    flags = overview(write(tmp_path, events), control="v1").flags
    assert {
        flag.flag: flag.note.split(".")[0].removeprefix("The control is ") for flag in flags
    } == {
        "given": '"v1", as given',
        "named": '"Control", going by its name',
        "ramp": '"z", which began with the largest share',
        "earlier": '"z", which was served first',
        "model": '"old-model", going by a part of its name',
        "begun": '"off", going by its name',
        "even": '"a", the first in alphabetical order',
    }


def test_harm_that_a_guessed_control_would_hide_leaves_no_verdict(tmp_path):
    write(tmp_path, split("model", {"large": 0.5, "small": 0.05}))
    (flag,) = overview(tmp_path, metrics=ERRORS).flags
    assert flag.decision.action == "unknown"
    assert 'If "small" is the control, that is harm' in flag.decision.text
    (flag,) = overview(tmp_path, metrics=ERRORS, control={"model": "small"}).flags
    assert flag.decision.harmful == ("large",)


def test_a_second_split_that_lacks_the_control_leaves_no_verdict(tmp_path):
    events = split("f", {"off": 0.05, "on": 0.5})
    events += [placed(f"k{n}", "ab"[n % 2], n * DAY / 10, {"a": 1, "b": 1}) for n in range(101)]
    (flag,) = overview(write(tmp_path, events), metrics=ERRORS).flags
    assert (flag.control, flag.decision.action) == ("a", "unknown")
    assert 'between "off" and "on" runs without the control' in flag.decision.text
    (flag,) = overview(tmp_path, metrics=ERRORS, control={"f": "off"}).flags
    assert flag.decision.harmful == ("on",)


def test_a_flag_that_is_disabled_only_elsewhere_is_still_watched(tmp_path):
    def disabled(flag, times):
        return [saw("tester", None, at, flag, reason="DISABLED") for at in times]

    harm, hourly = {"off": 0.05, "on": 0.5}, range(0, 10 * DAY + 1, HOUR)
    events = split("staging", harm) + disabled("staging", hourly)
    events += split("clock", harm) + disabled("clock", [4e9])
    events += split("then-everywhere", harm, days=(0, 9)) + disabled("then-everywhere", hourly)
    events += split("just-now", harm) + disabled("just-now", [10 * DAY])
    flags = overview(write(tmp_path, events)).flags
    assert [flag.flag for flag in flags if flag.running] == ["clock", "staging"]
    assert [flag.note for flag in flags if not flag.running] == ["It is disabled."] * 2


def test_a_split_of_one_variant_beside_a_rule_is_no_fault(tmp_path):
    """GO Feature Flag calls 100% a split."""
    events = afterwards("f", "on", "SPLIT")
    events.append(saw("staff", "off", 9 * DAY, reason="TARGETING_MATCH"))
    (flag,) = overview(write(tmp_path, events), metrics=ERRORS).flags
    assert (flag.decision, flag.note) == (None, 'Its split gives everybody "on".')


def test_it_warns_if_the_provider_may_call_its_splits_rules(tmp_path, watched):
    events = [saw(f"u{n}", ["off", "on"][n % 2], n, reason="TARGETING_MATCH") for n in range(20)]
    result = overview(write(tmp_path, [*events, did("u1", name="error")]), until=moment(20))
    (warning,) = result.warnings
    assert warning.startswith("No harm is looked for in 'f'")
    assert not any("No harm is looked for" in warning for warning in watched.warnings)


def test_a_launchdarkly_rollout_is_watched(tmp_path):
    events = []
    for n in range(2000):
        variant = "on" if n % 5 == 0 else "off"
        events.append(saw(f"u{n:04}", variant, n * 60, reason="FALLTHROUGH"))
        if n % 7 < (4 if variant == "on" else 1):
            events.append(did(f"u{n:04}", at=n * 60 + 1, name="error"))
    (flag,) = overview(write(tmp_path, events), metrics=ERRORS).flags
    assert flag.decision.harmful == ("on",)


def test_it_warns_if_a_running_split_has_begun_to_fail(tmp_path):
    events = [*split("f", {"off": 0, "on": 0}, 20), did("u", at=10 * DAY)]
    events.append(saw("u", None, 10 * DAY, error_code="PROVIDER_NOT_READY"))
    assert overview(write(tmp_path, events), until=moment(11 * DAY)).warnings == (
        'Every evaluation of "f" since 2026-03-10T12:00 fell back to the default.',
    )


def test_a_split_with_no_user_keys_does_not_stop_the_others(tmp_path):
    events = [placed(None, variant, 9 * DAY) for variant in ("off", "on")]
    write(tmp_path, events + split("harm", {"off": 0, "on": 0.5}))
    harm, keyless = overview(tmp_path, metrics=ERRORS).flags
    assert harm.decision.harmful == ("on",)
    assert (keyless.flag, sum(keyless.users.values())) == ("f", 0)


def test_the_flags_share_one_allowance_of_false_alarms(tmp_path):
    write(tmp_path, split("close", {"off": 0.1, "on": 0.29}))
    assert overview(tmp_path, metrics=ERRORS).flags[0].decision.action == "stop"
    for n in range(7):
        write(tmp_path, split(f"other-{n}", {"off": 0.1, "on": 0.1}, 20))
    decision = by_key(overview(tmp_path, metrics=ERRORS))["close"]["decision"]
    assert decision["action"] == "wait"
    assert "among 8 comparisons that could be luck" in decision["text"]


def test_it_says_when_events_stop_arriving(tmp_path):
    events = [did("u", at=n * HOUR, name="buy") for n in range(48)] + [did("u", name="rare")]
    events += [did("u", at=4e9, name="buy"), *split("f", {"off": 1, "on": 1}, 20)]
    (tmp_path / "torn.jsonl").write_text('{"kind": "tracking", "userKey"\n')
    result = overview(write(tmp_path, events), until=moment(15 * DAY))
    stale, stopped, torn = result.warnings
    assert stale.startswith("Nothing has arrived for 5 days")
    assert stopped.startswith('The events "buy" stopped at 2026-03-02T23:00')
    assert torn.startswith("Skipped 1 ")
    assert [event.name for event in overview(tmp_path).events if event.stopped] == ["buy"]


def test_mistakes_are_refused(folder, tmp_path):
    with pytest.raises(ValueError, match=r"no event 'biy'.* 'error', 'view'"):
        overview(folder, metrics="biy")
    with pytest.raises(ValueError, match="nobody got the control 'of'"):
        overview(folder, control="of")
    with pytest.raises(ValueError, match="control names the flag 'clam'"):
        overview(folder, control={"clam": "off"})
    assert overview(tmp_path).warnings == ("The source holds no events.",)
    with pytest.raises(ValueError, match="holds no events"):
        overview(tmp_path, metrics=ERRORS)


def test_files_are_read_once_and_aliases_are_followed(tmp_path):
    events = split("a", {"off": 0, "on": 0}, 40) + split("b", {"off": 0, "on": 0}, 40)
    events += [alias(user_of("a", 1), "id", DAY), did("id", at=2 * DAY, name="error")]

    def remove_the_files(step):
        if step == "Finding flags and events":
            for file in tmp_path.iterdir():
                file.unlink()

    a, b = overview(write(tmp_path, events), metrics="error", progress=remove_the_files).flags
    assert (a.report.results[0].mean, b.report.results[0].mean) == (1 / 20, 0)


def test_names_stay_text(tmp_path):
    events = [*split(HOSTILE, {"off": 0, HOSTILE: 0.5}), did("u", name=HOSTILE)]
    events += afterwards(f"{HOSTILE}2", HOSTILE, "STATIC")
    result = overview(write(tmp_path, events), metrics=[ERRORS, HOSTILE])
    assert result.flags[0].decision.harmful == (HOSTILE,)
    assert "<script" not in result.to_html()
    assert "\x1b" not in result.to_html() + str(result)


def test_the_command(folder, tmp_path, capsys):
    plan, page = tmp_path / "plan.toml", tmp_path / "page.html"
    plan.write_text('guardrails = ["error"]\nexit_code = true\nsequential = true\n')
    assert main(["overview", str(folder), "--plan", str(plan), "--html", str(page)]) == 3
    out = capsys.readouterr().out
    assert out.startswith("3 splits running in 9 flags: 1 doing harm and 1 with no verdict.")
    assert "give the --weights to a report" in out
    assert page.read_text().index("<h3>harm") < page.read_text().index("<h3>calm")

    options = ["--guardrail", "error", "--exit-code", "--json", "--control", "harm=new"]
    assert main(["overview", str(folder), *options]) == 4
    assert json.loads(capsys.readouterr().out)["flags"][0]["flag"] == "lopsided"

    plan.write_text('guardrails = ["error"]\nexit_code = true\ncontrol.harm = "new"\n')
    assert main(["overview", str(folder), "--plan", str(plan)]) == 4
    assert main(["report", str(folder), "--plan", str(plan), "--flag", "harm"]) == 1
    assert "control must be" in capsys.readouterr().err

    plan.write_text('flag = "calm"\n')
    for wrong, message in [
        (["--plan", str(plan)], "'flag' is only for a report"),
        (["--exit-code"], "needs a --guardrail"),
        (["--control", "a", "--control", "b"], "FLAG=VARIANT once for each flag"),
    ]:
        assert main(["overview", str(folder), *wrong]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.slow
def test_postgres_gives_the_same_overview(postgres_dsn, watched):
    export(PostgresExporter(postgres_dsn), everything())
    assert overview(postgres_dsn, metrics=ERRORS, until=END).to_dict() == watched.to_dict()


@pytest.mark.slow
def test_harmless_flags_seldom_raise_an_alarm():
    from tests.benchmarks.overview import count_alarms

    assert count_alarms(runs=10, flags=5)["shared"] <= 1
