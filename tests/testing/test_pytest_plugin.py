"""The fixtures, in projects of their own, found through the entry point."""

import subprocess
import sys

import pytest

from tests.support.pages import run

PROJECT = """
import anyio, pytest
from aioopenfeature import Exporter, api
from aioopenfeature.providers import InMemoryProvider
from anyio.lowlevel import current_token

{header}
log, instances = [], []

class Provider(InMemoryProvider):
    async def initialize(self, context):
        self.loop = current_token()

    async def shutdown(self):
        log.append("closed" if self.loop == current_token() else "closed on another loop")

class Store(Exporter):
    async def export(self, events):
        log.extend(event.kind for event in events)

@mark
@pytest.mark.parametrize("turn", range(2))
async def test_it(openfeature, openfeature_flags, openfeature_events, turn):
    assert log == ["feature", "tracking", "closed"] * len(instances)
    assert openfeature not in instances and not openfeature.stats()
    assert not openfeature_flags and not openfeature_events.events
    instances.append(openfeature)
    await openfeature.set_provider(Provider())
    await openfeature.add_exporter(Store())
    openfeature_flags["checkout"] = True
    client = openfeature.get_client()
    assert await client.get_boolean_value("checkout", False, dict(targetingKey="u"))
    await client.track("purchase", dict(targetingKey="u"))
    openfeature_events.assert_exposed("checkout", value=True)
    openfeature_events.assert_tracked("purchase", targeting_key="u")

def test_afterwards():
    assert instances and log == ["feature", "tracking", "closed"] * len(instances)
"""
BACKENDS = """
mark = pytest.mark.anyio

@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
"""
SHARED_LOOP = """
@pytest.fixture(scope="module", autouse=True)
async def holds_the_loop(anyio_backend):
    yield
"""


#: With only the entry points that a test names, so that other installed plugins play no part.
PYTEST = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "aioopenfeature"]
ASYNCIO = ["-p", "asyncio", "-o", "asyncio_default_fixture_loop_scope=function"]
ANYIO = ["-p", "anyio"]


def run_pytest(folder, source, *options):
    (folder / "test_project.py").write_text(source)
    return run([*PYTEST, "-q", "-W", "error", *options], folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "options", "passed"),
    [
        ("mark = pytest.mark.asyncio", [*ASYNCIO, "--asyncio-mode=strict"], 3),
        ("mark = lambda test: test", [*ASYNCIO, *ANYIO, "--asyncio-mode=auto"], 3),
        ("mark = pytest.mark.asyncio(loop_scope='session')", ASYNCIO, 3),
        (BACKENDS, [*ASYNCIO, *ANYIO], 5),
        (BACKENDS + SHARED_LOOP, ANYIO, 6),
    ],
    ids=["strict", "auto", "session-loop", "anyio", "anyio-shared-loop"],
)
def test_under_each_async_plugin(tmp_path, header, options, passed):
    assert f"{passed} passed" in run_pytest(tmp_path, PROJECT.format(header=header), *options)


def test_sync_tests_and_the_applications_instance(tmp_path):
    source = """
import asyncio, pytest
from aioopenfeature import Exporter, OpenFeature, api

own, stored = OpenFeature(), []

def handler(instance):
    client = instance.get_client()
    if asyncio.run(client.get_boolean_value("checkout", False, {"targetingKey": "u"})):
        client.track_nowait("purchase", {"targetingKey": "u"})

def test_process_wide(openfeature_flags, openfeature_events):
    openfeature_flags["checkout"] = True
    handler(api)
    handler(own)
    openfeature_events.assert_tracked("purchase")

def test_nothing_leaks(openfeature_events):
    handler(api)
    openfeature_events.assert_not_tracked()

def test_events_queued_with_no_loop(openfeature):
    class Store(Exporter):
        async def export(self, events):
            stored.extend(events)

    asyncio.run(openfeature.add_exporter(Store()))
    openfeature.get_client().track_nowait("purchase", {"targetingKey": "u"})

def test_are_delivered_afterwards():
    assert len(stored) == 1

class TestOwnInstance:
    @pytest.fixture(params=[own, api])
    def openfeature(self, request):
        return request.param

    def test_it(self, openfeature, openfeature_flags, openfeature_events):
        openfeature_flags["checkout"] = True
        handler(openfeature)
        openfeature_events.assert_tracked("purchase")
"""
    assert "6 passed" in run_pytest(tmp_path, source)


def test_an_application_on_another_threads_loop_as_behind_a_test_client(tmp_path):
    source = """
import pytest
from anyio.from_thread import start_blocking_portal
from aioopenfeature import Exporter

stored = []

class Store(Exporter):
    async def export(self, events):
        stored.extend(events)

@pytest.fixture(scope="module", params=["asyncio", "trio"])
def portal(request):
    with start_blocking_portal(request.param) as portal:
        yield portal

def test_it(portal, openfeature, openfeature_flags, openfeature_events):
    openfeature_flags["banner"] = "red"
    portal.call(openfeature.add_exporter, Store())
    assert portal.call(openfeature.get_client().get_string_value, "banner", "") == "red"
    openfeature_events.assert_exposed("banner", value="red")

def test_each_instance_was_stopped(portal):
    assert stored.pop().value == "red"
"""
    assert "4 passed" in run_pytest(tmp_path, source)


def test_it_costs_nothing_until_used(tmp_path):
    source = """
import sys

def test_it(pytestconfig):
    plugin = pytestconfig.pluginmanager.get_plugin("aioopenfeature")
    assert plugin and not pytestconfig.pluginmanager.get_hookcallers(plugin)
    assert {name for name in sys.modules if name.startswith(("aioopenfeature.", "msgspec"))} == {
        "aioopenfeature._lazy", "aioopenfeature.testing", "aioopenfeature.testing._pytest_plugin"
    }
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_a_failure_points_at_the_test_and_lists_the_events(tmp_path):
    (tmp_path / "test_project.py").write_text("""
def test_it(openfeature, openfeature_events):
    openfeature.get_client().track_nowait("purchse", {"targetingKey": "u"})
    openfeature_events.assert_tracked("purchase")
""")
    output = subprocess.run(PYTEST, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1. tracked 'purchse': targeting_key='u'" in output
    assert "_recorder.py" not in output


def test_the_helpers_need_no_pytest():
    code = "import sys; from aioopenfeature.testing import *; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


SYNC_PROJECT = """
import anyio, pytest
from aioopenfeature import Exporter, api

log = []

class Store(Exporter):
    async def export(self, events):
        log.extend(event.kind for event in events)

    async def close(self):
        log.append("closed")

@pytest.mark.parametrize("turn", range(2))
def test_it(openfeature, openfeature_flags, openfeature_events, turn):
    assert log == ["feature", "tracking", "closed"] * turn
    openfeature_flags["checkout"] = True
    openfeature.get_sync_client().track("starts the background loop", dict(targetingKey="u"))
    anyio.run(openfeature.add_exporter, Store())
    for client in (openfeature.get_sync_client(), api.get_sync_client()):
        assert client.get_boolean_value("checkout", False, dict(targetingKey="u"))
        client.track("purchase", dict(targetingKey="u"))
    openfeature_events.assert_exposed("checkout", times=2)
    openfeature_events.assert_tracked("purchase", times=2)
"""


def test_the_fixtures_see_sync_calls_and_stop_the_background_loops_instance(tmp_path):
    (tmp_path / "test_sync.py").write_text(SYNC_PROJECT)
    assert "2 passed" in run([sys.executable, "-m", "pytest", "-q"], tmp_path)
