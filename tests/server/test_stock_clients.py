"""Clients that others wrote, and our own two, against a mounted server on a real port."""

import json
import socket
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from aioopenfeature import OpenFeature, TrackingEventDetails
from aioopenfeature.providers import GoFeatureFlagProvider, OFREPProvider
from tests.server.support import KEY, SCRIPTS, SERVICE, clients_folder, node_script, serving
from tests.support.pages import run
from tests.support.servers import HOST

uvicorn = pytest.importorskip("uvicorn")
pytestmark = pytest.mark.anyio

DEFAULTS = {
    "new-checkout": False,
    "new-plan": "none",
    "new-size": 0,
    "new-ratio": 0.0,
    "new-layout": {},
    "new-a/b": "none",
    "new-retired": False,
    "fraud-limit": 0,
}
#: The value, reason and error code that the user "cy" gets, on the plan "pro".
EXPECTED = {
    "new-checkout": [True, "SPLIT", None],
    "new-plan": ["for pros", "TARGETING_MATCH", None],
    "new-size": [3, "STATIC", None],
    "new-ratio": [0.5, "STATIC", None],
    "new-layout": [{"columns": [1, "é"]}, "STATIC", None],
    "new-a/b": ["slash", "STATIC", None],
    "new-retired": [False, "DISABLED", None],
    "fraud-limit": [0, "ERROR", "FLAG_NOT_FOUND"],
}


@asynccontextmanager
async def mounted(flag_file):
    """Serve on a port, and give the server with its URL."""
    async with serving(flag_file, attributes=["plan"]) as served:
        shop = Starlette(routes=[Mount("/flags", served.app)])
        server = uvicorn.Server(uvicorn.Config(shop, lifespan="off", ws="none", log_config=None))
        with socket.create_server((HOST, 0)) as listener:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server.serve, [listener])
                try:
                    yield served, f"http://{HOST}:{listener.getsockname()[1]}/flags"
                finally:
                    server.should_exit = True


async def details_from(command, folder):
    output = await anyio.to_thread.run_sync(run, [*command, json.dumps(DEFAULTS)], folder)
    return json.loads(output.splitlines()[-1])


async def assert_each_exposure_is_recorded_once(served):
    exposures = [event for event in await served.stored() if event.kind == "feature"]
    assert [event.flag_key for event in exposures] == list(DEFAULTS)[:-1]
    assert {event.context.targeting_key for event in exposures} == {"cy"}
    assert exposures[0].split.weights == {"on": 50, "off": 50}


@pytest.mark.slow
async def test_npms_web_provider(flag_file, tmp_path):
    script = node_script("node.mjs", tmp_path)
    async with mounted(flag_file) as (served, url):
        assert await details_from([*script, "web", url, '["x-user", "cy"]'], tmp_path) == EXPECTED
        assert await served.stored() == []


@pytest.mark.slow
async def test_npms_provider_for_node(flag_file, tmp_path):
    script, header = node_script("node.mjs", tmp_path), json.dumps(["x-api-key", KEY])
    async with mounted(flag_file) as (served, url):
        found = await details_from([*script, "server", url, header], tmp_path)
        await assert_each_exposure_is_recorded_once(served)
    # This release is older than answers with no value. It gives the right default, with an error.
    assert found == {**EXPECTED, "new-retired": [False, "ERROR", "GENERAL"]}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ofrep", "go-feature-flag"])
async def test_pypis_providers(flag_file, tmp_path, kind):
    script = [clients_folder() / "python/bin/python", SCRIPTS / "official.py"]
    async with mounted(flag_file) as (served, url):
        assert await details_from([*script, kind, url, KEY], tmp_path) == EXPECTED
        await assert_each_exposure_is_recorded_once(served)


@pytest.mark.usefixtures("no_authorities")
@pytest.mark.parametrize("kind", [OFREPProvider, GoFeatureFlagProvider])
async def test_our_own_providers(flag_file, kind):
    user = {"targeting_key": "cy", "plan": "pro"}
    types = {bool: "boolean", str: "string", int: "integer", float: "float", dict: "object"}
    async with mounted(flag_file) as (served, url):
        async with OpenFeature(kind(url, headers=SERVICE)) as api:
            client = api.get_client()
            for key, default in DEFAULTS.items():
                evaluate = getattr(client, f"get_{types[type(default)]}_details")
                details = await evaluate(key, default, user)
                assert [details.value, details.reason, details.error_code] == EXPECTED[key]
            assert set(await client.get_all_details(user)) == set(DEFAULTS) - {"fraud-limit"}
            await client.track("click-buy", user, TrackingEventDetails(9.5), event_id="order-1")
        await assert_each_exposure_is_recorded_once(served)
    actions = [(e.id, e.details.value) for e in served.store.events if e.kind == "tracking"]
    assert actions == ([("order-1", 9.5)] if kind is GoFeatureFlagProvider else [])
