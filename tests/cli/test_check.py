import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.cli.support import COMMAND
from tests.providers.flag_files import SPLIT, flag
from tests.support.http import Response
from tests.support.pages import blocks, run

pytest.importorskip("aioopenfeature.providers._file.formats")

PLAN = {"var": "plan"}


def goff(*rules, **fields):
    targeting = [{"query": query, "variation": "b"} for query in rules]
    base = {"variations": {"a": "A", "b": "B"}, "defaultRule": {"variation": "a"}}
    return base | {"targeting": targeting} | fields


def split(*arms, by=()):
    return flag(targeting={"fractional": [*by, *map(list, arms)]})


def when(condition, result="b"):
    return flag(targeting={"if": [condition, result]})


def shares(**weights):
    return goff(defaultRule={"percentage": weights})


@pytest.fixture
def check(cli):
    def check(new, old=None, *options):
        for name, flags in (("new", new), ("old", old)):
            is_flagd = isinstance(flags, dict) and "variants" in str(flags)
            content = {"flags": flags} if is_flagd else flags
            Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
        return cli("check", "new", *([] if old is None else ["--against", "old"]), *options)

    return check


def test_a_sound_file_passes_with_no_set_up(check):
    result = check({"one": flag(targeting=SPLIT), "two": flag(targeting=SPLIT)})
    assert (result.status, result.out, result.err) == (0, "new has 2 flags and no mistake.\n", "")


def places(result):
    return [(one["flag"], one["message"].split(": ")[0]) for one in result.json["problems"]]


def test_every_mistake_of_a_flagd_file_is_listed_with_its_flag_and_field(check):
    rule = {"if": [{"endswith": []}, "c", {"fractional": [["a", 0.5], ["b", -1]]}]}
    flags = {
        "many": flag(state="on", defaultVariant="z", metadata={"tags": []}, targetting=rule),
        "sound": flag(),
        "bare": True,
        "snake": when({"==": [{"var": "targeting_key"}, "x"]}),
    }
    result = check(flags, None, "--json").fails_with("new has 9 mistakes and 1 warning")
    fields = ["", ".state", ".defaultVariant", ".metadata.tags", ".targeting.if"]
    fields += [".targeting.if.fractional"] * 2 + [".targeting"]
    assert places(result) == [
        *(("many", f"flags.many{field}") for field in fields),
        ("bare", "flags.bare"),
        ("snake", "snake.targeting"),
    ]
    assert (result.json["ok"], result.json["digest"]) == (False, None)


def test_every_mistake_of_a_goff_file_is_listed_once(check):
    steps = [{"date": "2030-01-01", "disable": True}, {"date": "2031-01-01", "disable": False}]
    many = goff("a eq 1 AND b eq 2", "a eq 'x'", disable="maybe", scheduledRollout=steps)
    flags = {"many": many | {"defaultRule": {"variation": "c"}}, "unit": shares(a="50%")}
    assert [place for _, place in places(check(flags, None, "--json"))] == [
        *("many.disable", "many.defaultRule.variation"),
        *("many.targeting[0].query", "many.targeting[1].query"),
        "unit.defaultRule.percentage.a",
    ]


def test_repeated_keys_do_not_hide_other_mistakes(check):
    text = "flags:\n  x:\n    state: ENABLED\n    state: DISABLED\n    variants: {}\n"
    assert check(text).lines == [
        "mistake: in x: line 4, column 5: the key 'state' appears twice",
        "mistake: flags.x.variants: must have a variant",
    ]
    text = '{"flags": {"x": {}, "x": {"state": "ENABLED", "variants": {"a": 1, "a": 2}}}}'
    assert places(check(text, None, "--json")) == [(None, "flags"), ("x", "flags.x")]


def test_no_warning_is_held_back(check):
    flags = {f"flag-{n}": flag(**SPLIT) for n in range(300)}
    assert len(check(flags).fails_with("new has 300 warnings").lines) == 300


def test_a_file_that_cannot_be_read_fails(check, cli):
    assert "line 1, column 12" in check('{"flags": {').fails_with("1 mistake").out
    assert "nested too deeply" in check('{"a":' * 100_000).fails_with("1 mistake").out
    cli("check", "missing.yaml").fails_with("missing.yaml: No such file")
    check({"x": flag()})
    cli("check", "new", "--against", "missing.yaml").fails_with("missing.yaml: No such file")
    os.truncate("new", 2**30)
    cli("check", "new").fails_with("limit of 16 MB")


def test_added_removed_and_changed_flags(check):
    old = {"same": flag(), "gone": flag(), "swapped": split(("a", 50), ("b", 50)), "v": flag()}
    new = {"same": flag(description="Hi"), "born": flag(), "swapped": split(("b", 50), ("a", 50))}
    result = check(new | {"v": flag(variants={"a": "new"})}, old)
    assert (result.status, result.lines) == (
        0,
        [
            "FLAG CHANGE WOULD MOVE OF",
            "born added - -",
            "gone removed - -",
            "swapped changed 100% all users",
            "v changed 0% all users",
            "v changed - users of 'a' get a new value",
            "note: swapped: the edit moves users between the arms of a running split, with the "
            "same weights",
            "new has 4 flags and no mistake.",
        ],
    )
    assert check(old, old).lines[0] == "No flag has changed."


def older_than(age):
    return when({"and": [{">": [{"var": "age"}, age]}, {"==": [PLAN, "pro"]}]})


def staff(*arms):
    by_email = {"fractional": [{"var": "email"}, *map(list, arms)]}
    return when({"ends_with": [{"var": "email"}, "@shop.test"]}, by_email)


def listing(count):
    users = [f"user-{number}" for number in range(count)]
    return when({"in": [{"var": "targetingKey"}, users]})


def app(version):
    return when({"sem_ver": [{"var": "app.v"}, ">=", version]})


PRO, IN_US = {"==": [PLAN, "pro"]}, {"==": [{"var": "country"}, "US"]}
GOFF_RULES = [{"query": f'{name} eq "x"', "variation": name} for name in "ab"]


def chain(*steps):
    return flag(targeting={"if": list(steps)})


def behind_two_guards(*arms):
    in_split = {"fractional": list(map(list, arms))}
    return chain({"!": IN_US}, "a", {"!": {"var": "adult"}}, "a", PRO, in_split)


@pytest.mark.parametrize(
    ("old", "new", "attributes", "moved"),
    [
        (split(("a", 90), ("b", 10)), split(("a", 60), ("b", 40)), {}, 0.3),
        (shares(a=90, b=10), shares(a=60, b=40), {}, 0.3),
        (flag(targeting=SPLIT), split(("a", 1), ("b", 1), by=[{"var": "org"}]), {}, 0.5),
        (flag(), flag(state="DISABLED"), {}, 1),
        (flag(), when({"==": [PLAN, "pro"]}, SPLIT), {"plan": "pro"}, 0.5),
        (when({"in": [PLAN, ["x"]]}), when({"in": [PLAN, ["x", "y"]]}), {"plan": "y"}, 1),
        (older_than(18), older_than(19), {"age": 19, "plan": "pro"}, 1),
        (staff(("a", 9), ("b", 1)), staff(("a", 7), ("b", 3)), {"email": "@shop.test"}, 0.2),
        (listing(5000), listing(5001), {"targetingKey": "user-5000"}, 1),
        (app("1.2.0"), app("2.0.0"), {"app.v": "1.2.0"}, 1),
        (flag(), when({"in": ["admin", {"var": "roles"}]}), {"roles": ["admin"]}, 1),
        (
            chain(PRO, "a", IN_US, "b"),
            chain(IN_US, "b", PRO, "a"),
            {"plan": "pro", "country": "US"},
            1,
        ),
        (goff(targeting=GOFF_RULES), goff(targeting=GOFF_RULES[::-1]), {"a": "x", "b": "x"}, 1),
        (
            behind_two_guards(("a", 9), ("b", 1)),
            behind_two_guards(("b", 1), ("a", 9)),
            {"country": "US", "adult": True, "plan": "pro"},
            0.2,
        ),
        (flag(), when({"var": "beta"}), {"beta": True}, 1),
        (goff('key in ["x"]'), goff('key in ["x", "y"]'), {"targetingKey": "y"}, 1),
        (goff(), goff('n gt 5 and org.id eq "x"'), {"n": 6, "org.id": "x"}, 1),
        (goff(), goff(json.dumps({"==": [PLAN, "pro"]})), {"plan": "pro"}, 1),
    ],
)
def test_the_share_of_users_who_would_move(check, old, new, attributes, moved):
    [change] = check({"x": new}, {"x": old}, "--json").json["changes"]
    [group] = [group for group in change["groups"] if group["moved"]]
    assert (group["attributes"], change["unknown_rules"]) == (attributes, [])
    assert change["moved"] == group["moved"] == pytest.approx(moved, abs=0.02)


def test_a_flag_with_many_rules_shares_its_users_among_them(check):
    def ruled(*names):
        rules = [{"query": f'n eq "{name}"', "percentage": {"a": 50, "b": 50}} for name in names]
        return {"x": goff(targeting=rules)}

    [change] = check(ruled(*range(20)), ruled(*range(19)), "--json").json["changes"]
    assert sum(group["users"] for group in change["groups"]) <= 100_000
    assert change["moved"] == pytest.approx(0.5, abs=0.03)


def test_what_cannot_be_known_is_not_called_zero(check):
    rule = when({"==": [{"%": [{"var": "n"}, 7]}, 3]})
    assert check({"x": rule}, {"x": flag()}).lines[1].startswith("x changed unknown users who meet")
    few, more = (when({"<": [{"%": [{"var": "id"}, 10]}, share]}) for share in (3, 5))
    assert len(check({"x": more}, {"x": few}, "--json").json["changes"][0]["unknown_rules"]) == 2
    assert "x changed unknown" in check({"x": flag()}, {"x": flag(state="on")}).lines[1]
    result = check({"x": flag()}, "{", "--json")
    assert (result.status, result.json["changes"]) == (0, None)
    assert "nothing is compared with old: line 1" in result.json["notes"][0]
    assert check({"x": flag()}, "").lines[1] == "x added - -"


@pytest.mark.parametrize(
    ("new", "note"),
    [
        (shares(a=20, b=80), "changes the weights"),
        (shares(a=50, b=50) | {"variations": {"a": "A", "b": "new"}}, "changes the value of 'b'"),
        (shares(a=50, c=50) | {"variations": {"a": "A", "c": "B"}}, "to ['a', 'c']"),
        (shares(a=50, b=50) | {"bucketingKey": "org"}, "with the same weights"),
        (shares(a=100, b=0), "takes users out of a running split"),
        (shares(a=50, b=50) | {"disable": True}, "takes users out of a running split"),
        (shares(a=50, b=50) | {"version": "2"}, None),
    ],
)
def test_an_edit_of_a_running_split_gets_a_note(check, new, note):
    result = check({"x": new}, {"x": shares(a=50, b=50)}, "--json")
    assert result.status == 0
    assert [note in found for found in result.json["notes"]] == ([True] if note else [])


def scheduled(year):
    return goff(scheduledRollout=[{"date": f"{year}-01-01", "defaultRule": {"variation": "b"}}])


def gradual(year):
    initial = {"variation": "a", "date": "2200-01-01"}
    end = {"variation": "b", "date": f"{year}-01-01"}
    return goff(defaultRule={"progressiveRollout": {"initial": initial, "end": end}})


def experiment(year):
    return goff(experimentation={"start": "2000-01-01", "end": f"{year}-01-01"})


def timed(year):
    return when({">": [{"var": "$flagd.timestamp"}, (year - 1970) * 365 * 86400]})


@pytest.mark.parametrize("until", [scheduled, gradual, experiment, timed])
def test_an_edit_that_moves_users_only_later_gets_a_note(check, until):
    result = check({"x": until(2201)}, {"x": until(2202)}, "--json").json
    assert result["changes"][0]["moved"] == 0
    assert ["only for the present" in note for note in result["notes"]] == [True]
    labelled = until(2201) | {"metadata": {"team": "shop"}}
    assert check({"x": labelled}, {"x": until(2201)}, "--json").json["notes"] == []


def test_a_value_of_another_type_is_a_new_value(check):
    result = check({"x": flag(variants={"a": 1})}, {"x": flag(variants={"a": True})}, "--json")
    assert result.json["changes"][0]["new_values"] == ["a"]


def test_splits_that_put_the_same_users_together_get_a_note(check):
    by_email = split(("a", 50), ("b", 50), by=[{"var": "email"}])
    by_org = split(("a", 50), ("b", 50), by=[{"var": "org"}])
    flags = {f"flag-{n}": split(("a", 5), ("b", 95)) for n in range(12)}
    ruled = when({"==": [PLAN, "pro"]}, by_email["targeting"])
    result = check(flags | {"first": by_email, "org": by_org, "ruled": ruled}, None, "--json")
    [note] = result.json["notes"]
    assert note.startswith("first: its split puts the same users together as that of ruled, so")
    result = check(dict.fromkeys(["free-pricing", "simple-shipping"], shares(a=50, b=50)))
    assert result.status == 0
    assert "simple-shipping, if their ids are numbers" in result.lines[0]


def test_the_old_version_may_be_a_url(check, cli, server):
    server.respond = lambda _: Response(200, {"flags": {"x": flag(defaultVariant="b")}})
    check({"x": flag()})
    assert cli("check", "new", "--against", server.url).lines[1] == "x changed 100% all users"
    server.respond = lambda _: 403
    assert "hush" not in cli("check", f"{server.url}/?hush").fails_with("HTTP 403").err


@pytest.mark.slow
def test_a_pipe_is_read_and_each_process_gives_the_same_result(check):
    result = check({"x": shares(a=70, b=30)}, {"x": shares(a=50, b=50)}, "--json")
    command = [*COMMAND, "check", "new", "--against", "/dev/stdin", "--json"]
    output = subprocess.check_output(command, input=Path("old").read_bytes())
    assert json.loads(output) == result.json


def test_eval_shows_the_split(check, cli, config):
    check({"x": split(("a", 1), ("b", 3))})
    config('[provider]\nplugin = "file"\npath = "new"')
    assert "split a 25%, b 75%" in cli("eval", "x", "--user", "ada").lines
    found = cli("eval", "x", "--user", "ada", "--json").json["split"]
    assert found == {"weights": {"a": 1, "b": 3}, "unit": None}


@pytest.mark.slow
def test_the_manuals_hook_and_ci_step(tmp_path):
    """They are in docs/providers.md. Their commands are run here, without their runners."""
    yaml = pytest.importorskip("yaml")
    owned = [block["body"] for block in blocks("docs/providers.md") if block["owner"]]
    settings, [step] = map(yaml.safe_load, owned)
    [hook] = settings["repos"][0]["hooks"]
    assert re.search(hook["files"], "flags.yaml")
    commit = "git add . && git -c user.name=A -c user.email=a@shop.test commit -qm A --allow-empty"
    run(f"git init -qb main . && git remote add origin . && {commit}", tmp_path)
    for default, expected in [("a", "added"), ("b", "100%")]:
        (tmp_path / "flags.yaml").write_text(
            json.dumps({"flags": {"x": flag(defaultVariant=default)}})
        )
        assert "no mistake" in run(f"{hook['entry']} flags.yaml", tmp_path)
        assert expected in run(["bash", "-ec", step["run"]], tmp_path, {"GITHUB_BASE_REF": "main"})
        run(commit, tmp_path)
