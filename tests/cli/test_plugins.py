import importlib.metadata

import pytest

from tests.cli.support import DIARY


@pytest.fixture
def without(monkeypatch):
    """Hide installed distributions."""

    def hide(*names):
        real = importlib.metadata.distributions
        monkeypatch.setattr(
            importlib.metadata,
            "distributions",
            lambda **query: [] if query.get("name") in names else real(**query),
        )

    return hide


def by_name(result):
    return {(one["kind"], one["name"]): one for one in result.json["plugins"]}


def test_built_in_and_third_party_plugins_are_listed(cli, install):
    install("acme", DIARY, providers="diary = acme:Diary")
    result = cli("plugins")
    assert (result.status, result.err) == (0, "")
    assert {"provider in-memory aioopenfeature ok", "provider diary acme ok"} <= set(result.lines)


def test_a_missing_extra_is_named(cli, without):
    without("boto3", "pyyaml", "arro3-io")
    assert "exporter sqs aioopenfeature needs aioopenfeature[sqs]" in cli("plugins").lines
    result = cli("plugins", "--json")
    plugins = by_name(result)
    assert plugins["provider", "file"]["missing_extra"] == "file"
    assert not plugins["exporter", "kinesis"]["usable"]
    assert plugins["exporter", "file"]["usable"]
    assert {"file", "kinesis", "parquet", "sqs"} <= set(result.json["missing_extras"])
    assert "all" not in result.json["missing_extras"]


def test_every_built_in_plugin_with_a_library_has_an_extra_of_its_name(cli, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "distributions", lambda **query: [])
    plugins = by_name(cli("plugins", "--json"))
    own = {key: one for key, one in plugins.items() if one["distribution"] == "aioopenfeature"}
    usable = {key for key, one in own.items() if one["usable"]}
    assert usable == {("provider", "in-memory"), ("exporter", "file"), ("exporter", "log")}


def test_a_broken_plugin_hides_no_other(cli, install):
    install("acme", "import no_such_library", exporters="acme = acme:Acme")
    plugins = by_name(cli("plugins", "--json"))
    assert "No module named 'no_such_library'" in plugins["exporter", "acme"]["error"]
    assert not plugins["exporter", "acme"]["usable"]
    assert plugins["exporter", "log"]["usable"]
