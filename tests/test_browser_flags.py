"""examples/browser_flags.py in Chromium, with two uvicorn workers and the stock web provider."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.spec.support import lines_in
from tests.support.pages import ROOT, run
from tests.support.servers import HOST, free_port, program, server

pytest.importorskip("fastapi")
pytestmark = pytest.mark.slow

#: The example, with a file from each worker once it has started, and once its flags have changed.
#: Its provider fails for a user who has a file named `down-<user>`.
WATCHED_SHOP = """
import os, pathlib
from aioopenfeature import ProviderEvent
from aioopenfeature.providers import FileProvider

async def resolve_all(self, context, resolve_all=FileProvider.resolve_all):
    if os.path.exists(f"down-{context.targeting_key}"):
        raise ConnectionError
    return await resolve_all(self, context)

FileProvider.resolve_all = resolve_all

from browser_flags import api, app

def note(what):
    return lambda details: pathlib.Path(f"{what}-{os.getpid()}").touch()

api.add_handler(ProviderEvent.PROVIDER_READY, note("ready"))
api.add_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, note("changed"))
"""
#: Seven pages that are left at once, a sign-in with its alias, an outage, and an edit.
EVENTS = 7 * 2 + 5 + 1 + 3


def bundle_as_the_example_says(folder):
    text = (folder / "browser_flags.py").read_text()
    command = text[text.index("echo 'export") : text.index("SESSION_SECRET=")]
    run(command.replace("npx ", "node_modules/.bin/"), folder)


def wait_for_events(folder):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.jsonl")) >= EVENTS:
            return
        time.sleep(0.1)


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """Run every page once, and give what they showed with all that was stored."""
    from tests.server.support import node_script

    folder = tmp_path_factory.mktemp("shop")
    driver = [*node_script("browser.mjs", folder), program("chromium", ".ci/setup/server.sh")]
    for path in (ROOT / "examples").glob("browser_flags.*"):
        shutil.copy(path, folder)
    (folder / "shop.py").write_text(WATCHED_SHOP)
    bundle_as_the_example_says(folder)
    port, listed, foreign = free_port(), free_port(), free_port()
    with (
        server(
            [sys.executable, "-m", "uvicorn", "shop:app", "--workers", 2, "--port", port],
            port,
            env={"SESSION_SECRET": "for tests", "OTHER_ORIGINS": f"http://{HOST}:{listed}"},
            ready=lambda: len(list(folder.glob("ready-*"))) == 2,
            stop=signal.SIGTERM,
            cwd=folder,
        ),
        subprocess.Popen(
            [*driver, f"http://{HOST}:{port}", str(listed), str(foreign)],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as browser,
    ):
        seen = json.loads(browser.stdout.readline())
        wait_for_events(folder / "events")
    return seen, lines_in(folder / "events")


def story_of(page, events):
    """List what was stored of a page's user in the order of time: texts shown, and names."""
    own = [event for event in events if event["userKey"] == page["user"]]
    own.sort(key=lambda event: (event["creationDateMs"], event["kind"]))
    return [event.get("value", event["key"]) for event in own]


def test_a_page_that_is_left_at_once_has_its_exposure_and_then_its_click(visit):
    seen, events = visit
    for page in seen["left"]:
        assert story_of(page, events) == [page["text"], "click-banner"]
    assert len({event["eventId"] for event in events}) == len(events) == EVENTS


def test_a_listed_origin_works_and_a_foreign_one_stores_nothing(visit):
    seen, events = visit
    listed, foreign = seen["listed"], seen["foreign"]
    assert story_of(listed, events) == [listed["text"], "click-banner"]
    assert (foreign["status"], foreign["isShown"], story_of(foreign, events)) == (403, False, [])


def test_across_a_sign_in_each_user_has_their_own_events(visit):
    seen, events = visit
    visitor, customer = seen["signIn"]
    assert customer["user"] == "customer-ada"
    assert story_of(visitor, events) == [visitor["text"], "click-banner"]
    assert story_of(customer, events) == ["$alias", customer["text"], "click-banner"]


def test_a_click_is_stored_though_its_exposure_cannot_be_checked(visit):
    seen, events = visit
    assert story_of(seen["outage"], events) == ["click-banner"]


def test_after_an_edit_only_the_current_answer_is_an_exposure(visit):
    seen, events = visit
    page = seen["edit"]
    assert page["receipt"]["refused"] == {"stale": 1}
    assert story_of(page, events) == ["click-banner", page["text"], "click-banner"]
    [exposure] = [event for event in events if event.get("value") == page["text"]]
    assert exposure["assignment"]["weights"] == {"sale": 10, "shipping": 90}
