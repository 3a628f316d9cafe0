"""Builds and installs examples/plugin, into a folder of its own, and uses it from there."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from aioopenfeature import OpenFeature, ProviderEvent, load_provider
from tests.bridge.events import Inbox
from tests.support.pages import ROOT, run, run_page

CONFIG = """
[provider]
plugin = "folder"
folder = "flags"
poll_interval = 0.01

[[exporters]]
plugin = "sqlite"
path = "events.db"
name = "db"
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(ROOT / "examples/plugin", folder / "source")
    if shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = [sys.executable, "-m", "pip", "install"]
    options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", "site"]
    run([*installer, *options, "./source"], folder)
    return folder / "site"


@pytest.mark.anyio
async def test_the_installed_package_serves_flags_and_stores_events(site, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="unknown provider plugin 'folder'"):
        load_provider("folder")
    monkeypatch.syspath_prepend(site)
    flag = tmp_path / "flags/checkout.json"
    flag.parent.mkdir()
    flag.write_text('"B"')
    (tmp_path / "flags.toml").write_text(CONFIG)

    async with OpenFeature.from_config(tmp_path / "flags.toml") as api:
        client, user = api.get_client(), {"targetingKey": "u1"}
        changes = Inbox(api, ProviderEvent.PROVIDER_CONFIGURATION_CHANGED)
        stale = Inbox(api, ProviderEvent.PROVIDER_STALE)
        flag.write_text("{")
        await stale.next()
        assert await client.get_string_value("checkout", "A", user) == "B"
        flag.write_text('"C"')
        assert (await changes.next()).flags_changed == ["checkout"]
        assert await client.get_string_value("checkout", "A", user) == "C"
        await client.track("purchase", user, {"value": 9.5})

    with closing(sqlite3.connect(tmp_path / "events.db")) as database:
        rows = [json.loads(body) for [body] in database.execute("select body from events")]
    assert [(row["key"], row.get("value")) for row in rows] == [
        ("checkout", "B"),
        ("checkout", "C"),
        ("purchase", None),
    ]


def test_the_page_on_plugins_runs_with_the_package_installed(site, tmp_path):
    run_page("docs/plugins.md", tmp_path, {"PYTHONPATH": str(site)})
