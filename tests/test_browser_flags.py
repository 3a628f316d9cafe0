import runpy

import pytest

from aioopenfeature.providers import InMemoryFlag
from tests.spec.support import lines_in
from tests.support.pages import ROOT


def test_only_what_was_shown_and_what_is_listed_is_recorded(tmp_path, monkeypatch):
    testclient = pytest.importorskip("fastapi.testclient")
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples" / "browser_flags.py"))
    with testclient.TestClient(example["app"]) as browser:
        assert browser.post("/events/banner-clicked").status_code == 401
        assert 'fetch("/flags")' in browser.get("/").text
        assert browser.get("/flags").json() == {"banner": "20% off", "help-button": True}
        example["provider"].update_flag("banner", InMemoryFlag("later", {"later": "Too late"}))
        statuses = {
            "/shown/banner": 204,
            "/shown/fraud-limit": 404,
            "/events/banner-clicked?targetingKey=someone-else": 204,
            "/events/purchase": 422,
        }
        assert {path: browser.post(path).status_code for path in statuses} == statuses
    [session] = example["sessions"].values()
    lines = lines_in(tmp_path / "events")
    assert {line["userKey"] for line in lines} == {session.user.targeting_key}
    assert sorted((line["key"], line.get("variation")) for line in lines) == [
        ("banner", "sale"),
        ("banner-clicked", None),
    ]
