import pytest

from tests.cli.support import FILES, FLAGS, SPOOL, leave_backlog
from tests.cli.test_eval import remote
from tests.providers.conftest import ofrep  # noqa: F401 (a fixture)
from tests.support.http import Response

SINGLE = """
from aioopenfeature import Provider

class Single(Provider):
    async def resolve(self, *question):
        raise KeyError
"""


def test_every_flag_is_listed_and_nothing_is_recorded(cli, config, tmp_path):
    config(FLAGS, FILES, SPOOL)
    leave_backlog(tmp_path, "local", 3)
    result = cli("flags", "--user", "user-42")
    assert (result.status, result.err) == (0, "")
    assert result.lines == [
        "FLAG VALUE VARIANT REASON",
        'banner "blü" a STATIC',
        'layout {"columns": [1, 2]} a STATIC',
        "new-checkout true on STATIC",
        "ratio 0.5 a STATIC",
        "retired (the default) - DISABLED",
        "seats 10 a STATIC",
    ]
    assert not (tmp_path / "events").exists()
    assert cli("spool", "--json").json["backlogs"][0]["events"] == 3


def test_its_json_agrees_with_evals(cli, config):
    config(FLAGS)
    document = cli("flags", "--json").json
    flags = {one["flag"]: one for one in document["flags"]}
    retired = flags.pop("retired")
    assert (retired["type"], retired["value"], len(flags)) == (None, None, 5)
    for key, listed in flags.items():
        assert {**listed, "provider": document["provider"]} == cli("eval", key, "--json").json


@pytest.mark.parametrize("plugin", [("ofrep", "base_url"), ("go-feature-flag", "endpoint")])
def test_a_server_is_asked_only_in_bulk(cli, config, ofrep, plugin):  # noqa: F811
    config(remote(ofrep, *plugin), '[context]\nregion = "eu"')
    flags = [
        {"key": "long\n", "value": "x" * 500, "reason": "SPLIT", "variant": "b"},
        {"key": "bad", "errorCode": "PARSE_ERROR", "errorDetails": "no such rule"},
        {"key": "worse", "errorCode": "GENERAL"},
    ]
    ofrep.bulk = lambda _: Response(200, {"flags": flags})
    result = cli("flags", "--user", "u", "--attribute", "age:=31", "--context", '{"plan": "pro"}')
    result.fails_with("bad: PARSE_ERROR: no such rule (and 1 more failed)")
    assert result.lines[1:] == [
        "bad (the default) - PARSE_ERROR",
        f'long "{"x" * 56}... b SPLIT',
        "worse (the default) - GENERAL",
    ]
    context = {"targetingKey": "u", "region": "eu", "age": 31, "plan": "pro"}
    assert ofrep.requests[-1].json["context"] == context
    assert all(
        request.path.endswith("/evaluate/flags") for request in ofrep.requests if request.body
    )


def test_no_flags_is_told_from_a_failure(cli, config, install, ofrep):  # noqa: F811
    config(remote(ofrep))
    ofrep.bulk = lambda _: Response(200, {"flags": []})
    result = cli("flags")
    assert (result.status, result.lines) == (0, ["OFREP Provider has no flags"])
    ofrep.bulk = lambda request: 503 if b"user-1" in request.body else Response(200, {"flags": []})
    cli("flags", "--user", "user-1").fails_with("did not list its flags").fails_with("503")
    ofrep.bulk = lambda _: 401
    cli("flags").fails_with("could not start")
    install("acme", SINGLE, providers="single = acme:Single")
    config('[provider]\nplugin = "single"')
    cli("flags").fails_with("Single cannot list its flags")


def test_domains(cli, config):
    config(FLAGS.replace("[provider]", "[domains.shop]"))
    cli("flags").fails_with("has no [provider]; --domain can be shop")
    assert "seats 10 a STATIC" in cli("flags", "--domain", "shop").lines
