"""OFREPProvider against fast-feature, a server that others wrote."""

import pytest

from aioopenfeature.providers import OFREPProvider
from tests.providers.support import RelayStub, Signals, client_of, together
from tests.support.pages import run_page
from tests.support.servers import HOST, Proxy, free_port, program, server

httpx2 = pytest.importorskip("httpx2")
pytestmark = [pytest.mark.anyio, pytest.mark.slow]

VALUES = {"string": "blue", "integer": 3, "float": 0.5, "object": {"a": [1, "é"]}}
DEFINITIONS = [
    {
        "key": "banner",
        "variants": {"on": True, "off": False},
        "default_variant": "off",
        "targeting": {"if": [{"==": [{"var": "plan"}, "pro"]}, "on", None]},
        "metadata": {"team": "web"},
    },
    {
        "key": "broken",
        "variants": {"a": True},
        "default_variant": "a",
        "targeting": {"if": [True, "no such variant", None]},
    },
    *[{"key": key, "variants": {"a": VALUES[key]}, "default_variant": "a"} for key in VALUES],
]


@pytest.fixture(scope="module")
def port():
    port = free_port()
    command = [program("fast-feature", ".ci/setup/ofrep.sh"), "serve"]
    env = {"OTEL_SDK_DISABLED": "true", "FAST_FEATURE_ADMIN": "true"}
    with server([*command, "--host", HOST, "--port", port], port, env=env):
        for flag in DEFINITIONS:
            httpx2.post(f"http://{HOST}:{port}/admin/api/flags", json=flag).raise_for_status()
        yield port


async def test_types_targeting_and_errors(port):
    async with client_of(OFREPProvider(f"http://{HOST}:{port}")) as client:
        for kind, value in VALUES.items():
            assert await getattr(client, f"get_{kind}_value")(kind, type(value)()) == value
        pro = await client.get_boolean_details("banner", False, {"targetingKey": 1, "plan": "pro"})
        assert (pro.value, pro.variant, pro.reason) == (True, "on", "TARGETING_MATCH")
        assert pro.flag_metadata == {"team": "web"}
        for key, code in [
            ("nope", "FLAG_NOT_FOUND"),
            ("no pe?", "FLAG_NOT_FOUND"),
            ("broken", "PARSE_ERROR"),
            ("string", "TYPE_MISMATCH"),
        ]:
            assert (await client.get_boolean_details(key, False)).error_code == code


async def test_concurrent_users_each_get_their_own_answer(port):
    users = [{"targetingKey": n, "plan": "pro" if n % 3 else "free"} for n in range(200)]
    async with client_of(OFREPProvider(f"http://{HOST}:{port}", timeout=90)) as client:
        answers = await together(*[client.get_boolean_details("banner", False, u) for u in users])
    assert [a.variant for a in answers] == ["on" if n % 3 else "off" for n in range(200)]


async def test_a_wrong_base_url_is_not_taken_for_a_missing_flag(port):
    async with client_of(OFREPProvider(f"http://{HOST}:{port}/wrong")) as client:
        details = await client.get_boolean_details("banner", False)
    assert details.error_code == "GENERAL"
    assert "check base_url" in details.error_message


async def test_an_outage_and_the_recovery(port):
    with Proxy(port) as proxy:
        async with client_of(OFREPProvider(f"http://{proxy.address}")) as client:
            signals = Signals(client)
            await signals.next("READY")
            with proxy.outage():
                assert [await client.get_integer_value("integer", 0) for _ in range(5)] == [0] * 5
                await signals.next("ERROR")
            await signals.next("READY")
            assert await client.get_integer_value("integer", 0) == 3


async def test_every_flag_in_one_request(port):
    async with client_of(OFREPProvider(f"http://{HOST}:{port}")) as client:
        flags = await client.get_all_details({"targetingKey": "u", "plan": "pro"})
    assert flags.pop("broken").error_code == "PARSE_ERROR"
    assert {key: details.value for key, details in flags.items()} == {"banner": True, **VALUES}


def test_the_manual(port, tmp_path):
    pytest.importorskip("fnv_hash_fast")
    flag = {"variations": {"on": True}, "defaultRule": {"variation": "on"}}
    (tmp_path / "token").write_text("dummy\n")
    with RelayStub({"new-checkout": flag}) as relay:
        env = {"OFREP_URL": f"http://{HOST}:{port}", "RELAY_URL": relay.url, "FLAGS_KEY": "dummy"}
        run_page("docs/providers-remote.md", tmp_path, env)
    assert relay.collected[-1]["key"] == "purchase"
