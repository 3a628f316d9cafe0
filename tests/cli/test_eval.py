import pytest

from tests.cli.support import FILES, FLAGS, SPOOL, leave_backlog
from tests.providers.conftest import ofrep  # noqa: F401 (a fixture)
from tests.support.http import Response


def remote(stub, plugin="ofrep", setting="base_url"):
    return f'[provider]\nplugin = "{plugin}"\n{setting} = "{stub.url}"'


@pytest.mark.parametrize(
    ("flag", "kind", "value"),
    [
        ("new-checkout", "boolean", True),
        ("banner", "string", "blü"),
        ("seats", "integer", 10),
        ("ratio", "float", 0.5),
        ("layout", "object", {"columns": [1, 2]}),
    ],
)
def test_the_type_is_found(cli, config, flag, kind, value):
    config(FLAGS)
    result = cli("eval", flag, "--json")
    assert (result.status, result.err) == (0, "")
    assert (result.json["type"], result.json["value"]) == (kind, value)


def test_the_answer_is_explained(cli, config):
    config(FLAGS)
    assert cli("eval", "banner").lines == [
        'value "blü"',
        "variant a",
        "reason STATIC",
        "provider In-Memory Provider",
        'metadata {"version": 3}',
    ]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["--default", "blue"], '"blue"'),
        (["--default", "true"], "true"),
        (["--default", "true", "--type", "string"], '"true"'),
        (["--default", "2", "--type", "float"], "2.0"),
        (["--default", "0"], "0"),
        (["--default", "[]"], "[]"),
        (["--type", "string"], '""'),
    ],
)
def test_a_disabled_flag_gives_the_default(cli, config, options, shown):
    config(FLAGS)
    assert cli("eval", "retired", *options).lines[0] == f"value {shown} (the default)"


def test_failures(cli, config):
    config(FLAGS)
    assert cli("eval", "nope").fails_with("nope: FLAG_NOT_FOUND").out == ""
    assert cli("eval", "nope", "--json").fails_with("nope").json["error_code"] == "FLAG_NOT_FOUND"
    cli("eval", "seats", "--type", "boolean").fails_with("TYPE_MISMATCH")
    cli("eval", "seats", "--type", "integer", "--default", "1.5").fails_with("type integer")
    cli("eval", "a", "--attribute", "a=1", "--attribute", "a=2").fails_with("names 'a' twice")


def test_domains(cli, config):
    shop = FLAGS.replace("[provider]", "[domains.shop]").replace("a = 10", "a = 20")
    config(shop)
    cli("eval", "seats").fails_with("has no [provider]; --domain can be shop")
    cli("eval", "seats", "--domain", "shp").fails_with("--domain can be shop")
    config(FLAGS, shop)
    assert cli("eval", "seats", "--domain", "shop").lines[0] == "value 20"
    result = cli("eval", "seats", "--domain", "shp")
    assert result.lines[0] == "value 10"
    assert "warning: there is no [domains.shp]" in result.err


def test_it_writes_no_exposure_and_leaves_the_backlog(cli, config, tmp_path):
    config(FLAGS, FILES, SPOOL)
    leave_backlog(tmp_path, "local", 3)
    assert cli("eval", "new-checkout", "--user", "user-42").status == 0
    assert not (tmp_path / "events").exists()
    assert cli("spool", "--json").json["backlogs"][0]["events"] == 3


def test_the_context_reaches_the_provider_in_one_request(cli, config, ofrep):  # noqa: F811
    config(remote(ofrep), '[context]\nregion = "eu"\nplan = "free"')
    ofrep.serve(value={"a": 1}, reason="SPLIT", variant="b")
    result = cli(
        *("eval", "flag", "--user", "007", "--context", '{"targetingKey": "x", "tags": [1]}'),
        *("--attribute", "plan=pro=max", "--attribute", "version=1.10", "--attribute", "age:=31"),
    )
    assert result.lines[:3] == ['value {"a": 1}', "variant b", "reason SPLIT"]
    [request] = ofrep.evaluations
    assert request.json["context"] == {
        **{"targetingKey": "007", "region": "eu", "tags": [1]},
        **{"plan": "pro=max", "version": "1.10", "age": 31},
    }


def test_a_relay_is_asked_in_bulk_because_it_records_other_evaluations(cli, config, ofrep):  # noqa: F811
    config(remote(ofrep, "go-feature-flag", "endpoint"))
    flags = [
        {"key": "other", "value": 1, "reason": "STATIC", "variant": "a"},
        {"key": "banner", "value": "red", "reason": "SPLIT", "variant": "b"},
        {"key": "bad", "errorCode": "TARGETING_KEY_MISSING"},
    ]
    ofrep.bulk = lambda _: Response(200, {"flags": flags})
    assert cli("eval", "banner", "--user", "u").lines[:2] == ['value "red"', "variant b"]
    assert ofrep.requests[-1].json["context"] == {"targetingKey": "u"}
    cli("eval", "bad").fails_with("TARGETING_KEY_MISSING")
    cli("eval", "nope").fails_with("FLAG_NOT_FOUND")
    ofrep.bulk = lambda _: Response(200, b"<html>")
    cli("eval", "banner").fails_with("PARSE_ERROR")
    assert ofrep.evaluations == []


def test_a_provider_that_cannot_start_is_one_line(cli, config, ofrep):  # noqa: F811
    config(remote(ofrep))
    ofrep.bulk = lambda _: 401
    cli("eval", "flag").fails_with("401")
    assert "warning: " in cli("eval", "flag", "--verbose").err
    ofrep.stop()
    cli("eval", "flag").fails_with("could not start")


def test_a_default_may_be_spelt_as_in_python(cli, config):
    config(FLAGS)
    assert cli("eval", "new-checkout", "--default", "False").lines[0] == "value true"
    as_text = cli("eval", "retired", "--type", "string", "--default", "False")
    assert as_text.lines[0] == 'value "False" (the default)'
