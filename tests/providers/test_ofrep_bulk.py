"""Every flag in one request."""

import pytest

from aioopenfeature import EvaluationContext
from aioopenfeature.errors import OpenFeatureError
from aioopenfeature.providers import GoFeatureFlagProvider, OFREPProvider
from tests.providers.support import FLAGS, client_of, together
from tests.support.http import Response

pytestmark = pytest.mark.anyio

USER = EvaluationContext("u", {"plan": "pro"})
ENTRIES = [
    {"key": "a/b", "value": {"n": 1}, "reason": "SPLIT", "variant": "b", "metadata": {"team": 1}},
    {"key": "off", "value": None, "reason": "DISABLED", "variant": "SdkDefault"},
    {"key": "bad", "value": None, "reason": "ERROR", "errorCode": "TARGETING_KEY_MISSING"},
    {"value": "no key"},
    "no entry",
]


@pytest.mark.parametrize("make", [OFREPProvider, GoFeatureFlagProvider])
async def test_one_bulk_request_gives_each_flags_own_answer(ofrep, make):
    ofrep.bulk = lambda _: Response(200, {"flags": ENTRIES})
    async with client_of(provider := make(ofrep.url)):
        first, second = await together(provider.resolve_all(USER), provider.resolve_all(USER))
    assert {key: (d.value, d.reason, d.variant, d.error_code) for key, d in first.items()} == {
        "a/b": ({"n": 1}, "SPLIT", "b", None),
        "off": (None, "DISABLED", "SdkDefault", None),
        "bad": (None, "ERROR", None, "TARGETING_KEY_MISSING"),
    }
    assert first["a/b"].flag_metadata == {"team": 1}
    assert first["a/b"].value is not second["a/b"].value
    # The relay records an exposure only for the evaluation of one flag, or from its collector.
    _, request = ofrep.requests
    assert (request.path, request.json["context"]) == (FLAGS, {"targetingKey": "u", "plan": "pro"})


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Response(400, {"errorCode": "INVALID_CONTEXT"}), "INVALID_CONTEXT"),
        (Response(200, {"key": "one", "value": {"a": 1}}), "PARSE_ERROR"),
        (Response(404), "GENERAL"),
        (Response(501), "GENERAL"),
    ],
)
async def test_a_failed_bulk_request_raises_and_is_no_outage(ofrep, answer, code):
    ofrep.bulk = lambda _: answer
    async with client_of(provider := OFREPProvider(ofrep.url)) as client:
        for _ in range(5):
            with pytest.raises(OpenFeatureError) as caught:
                await provider.resolve_all(USER)
            assert caught.value.error_code == code
        assert client.get_provider_status() == "READY"
