"""The built-in providers that need an extra, through the sync client."""

import json
import threading

import pytest

from aioopenfeature import OpenFeature, providers
from tests.support.http import HttpStub, Response
from tests.support.sinks import USER


@pytest.mark.anyio
@pytest.mark.parametrize("as_child", [False, True])
async def test_a_file_answers_even_on_the_loops_own_thread(as_child, tmp_path):
    pytest.importorskip("mmh3", reason="the `file` extra is missing")
    flag = {"state": "ENABLED", "defaultVariant": "b", "variants": {"b": "B"}}
    (tmp_path / "flags.json").write_text(json.dumps({"flags": {"checkout": flag}}))
    provider = providers.FileProvider(tmp_path / "flags.json")
    async with OpenFeature(providers.MultiProvider([provider]) if as_child else provider) as api:
        assert api.get_sync_client().get_string_value("checkout", "A", USER) == "B"
        assert api.get_sync_client().get_all_details(USER)["checkout"].value == "B"


def test_ofrep_answers_over_one_connection_and_keeps_to_the_timeout():
    pytest.importorskip("httpx2")
    release = threading.Event()

    def respond(request):
        key = request.path.rpartition("/")[2]
        if key == "slow":
            release.wait(60)
        user = request.json["context"].get("targetingKey") if request.body else None
        return Response(200, {"key": key, "value": user})

    with HttpStub(respond) as stub:
        with OpenFeature(providers.OFREPProvider(stub.url)) as api:
            for user in "abc":
                with api.transaction_context({"targetingKey": user}):
                    assert api.get_sync_client().get_string_value("flag", "") == user
        assert len({one.connection for one in stub.requests if one.path.endswith("/flag")}) == 1
        with OpenFeature(providers.OFREPProvider(stub.url), evaluation_timeout=0.2) as api:
            details = api.get_sync_client().get_string_details("slow", "default", USER)
            release.set()
    assert (details.value, details.error_message) == ("default", "the evaluation timed out")
