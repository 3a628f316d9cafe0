"""What OFREPProvider sends, and what it makes of each answer."""

import logging
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from aioopenfeature import EvaluationContext
from aioopenfeature.providers import GoFeatureFlagProvider, OFREPProvider
from tests.providers.support import FLAGS, client_of
from tests.support.http import HANG_UP, HttpStub, Response

pytest.importorskip("httpx2")
pytestmark = pytest.mark.anyio

DEFAULTS = {"boolean": False, "string": "mine", "integer": -1, "float": -1.5, "object": {"mine": 1}}


async def evaluate(stub, kind="boolean", key="flag"):
    async with client_of(OFREPProvider(stub.url)) as client:
        return await getattr(client, f"get_{kind}_details")(key, DEFAULTS[kind])


async def test_the_request_has_the_prefix_headers_and_a_flat_context(ofrep):
    attributes = {"at": datetime(2024, 1, 2, tzinfo=UTC), "cart": {"sum": Decimal("1.5")}}
    async with client_of(OFREPProvider(f"{ofrep.url}/api/?env=1", {"X-API-Key": "k"})) as client:
        await client.get_boolean_value("flag", False, EvaluationContext(7, attributes))
        await client.get_boolean_value("flag", False)
    first, second = ofrep.evaluations
    assert (first.method, first.path) == ("POST", f"/api{FLAGS}/flag?env=1")
    assert first.json == {
        "context": {"targetingKey": "7", "at": "2024-01-02T00:00:00Z", "cart": {"sum": 1.5}}
    }
    assert second.json == {"context": {}}
    assert {request.headers["X-API-Key"] for request in ofrep.requests} == {"k"}


@pytest.mark.parametrize(
    ("key", "escaped"),
    [
        ("a/../b", "a%2F..%2Fb"),
        ("a b?c=d#e", "a%20b%3Fc=d%23e"),
        ("team:$&+,;=@", "team:$&+,;=@"),
        ("100%2F", "100%252F"),
        ("é\r\n", "%C3%A9%0D%0A"),
        ("...", "..."),
    ],
)
async def test_keys_are_escaped(ofrep, key, escaped):
    assert (await evaluate(ofrep, key=key)).value is True
    assert [request.path for request in ofrep.evaluations] == [f"{FLAGS}/{escaped}"]


@pytest.mark.parametrize("key", ["", ".", "..", "x" * 100_000], ids=len)
async def test_a_key_that_no_url_can_carry_is_not_sent(ofrep, key):
    assert (await evaluate(ofrep, key=key)).error_code
    assert [request.path for request in ofrep.requests] == [FLAGS]


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        ("boolean", True, True),
        ("string", "", ""),
        ("integer", 0, 0),
        ("integer", 100.0, 100),
        ("integer", 2**70, 2**70),
        ("float", 100, 100.0),
        ("float", 0.5, 0.5),
        ("object", {"a": [1, None]}, {"a": [1, None]}),
        ("object", [1, 2], [1, 2]),
    ],
)
async def test_values(ofrep, kind, sent, expected):
    ofrep.serve(value=sent, reason="SPLIT", variant="b", metadata={"team": {"id": 1}})
    details = await evaluate(ofrep, kind)
    assert (details.value, type(details.value)) == (expected, type(expected))
    assert (details.reason, details.variant, details.error_code) == ("SPLIT", "b", None)
    assert details.flag_metadata == {"team": {"id": 1}}


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        ("integer", 1.5),
        ("integer", True),
        ("float", True),
        ("boolean", 1),
        ("boolean", "true"),
        ("string", 1),
        ("object", "text"),
    ],
)
async def test_a_value_of_another_type_is_a_mismatch(ofrep, kind, sent):
    ofrep.serve(value=sent, reason="STATIC")
    details = await evaluate(ofrep, kind)
    assert (details.value, details.error_code) == (DEFAULTS[kind], "TYPE_MISMATCH")


@pytest.mark.parametrize("value", [{}, {"value": None}], ids=["absent", "null"])
@pytest.mark.parametrize("reason", ["DEFAULT", "DISABLED", "STATIC"])
async def test_no_value_means_the_callers_default(ofrep, value, reason):
    ofrep.serve(reason=reason, variant="v", metadata={"a": 1}, **value)
    details = await evaluate(ofrep, "string")
    assert (details.value, details.error_code, details.reason) == ("mine", None, reason)
    assert (details.variant, details.flag_metadata) == ("v", {"a": 1})


@pytest.mark.parametrize(
    ("fields", "reason", "variant"),
    [
        ({"reason": "TARGETING_MATCH_SPLIT"}, "TARGETING_MATCH_SPLIT", None),
        ({"variant": 0, "metadata": None}, "UNKNOWN", "0"),
        ({"reason": [], "variant": {}, "metadata": 3, "errorCode": ""}, "UNKNOWN", None),
    ],
)
async def test_reasons_are_open_and_the_rest_optional(ofrep, fields, reason, variant):
    ofrep.serve(value=True, **fields)
    details = await evaluate(ofrep)
    assert (details.value, details.reason, details.variant) == (True, reason, variant)


def error(status, code, **more):
    return Response(status, {"key": "flag", "errorCode": code, **more})


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        *[
            (error(400, code, errorDetails="why"), code, "why")
            for code in ["PARSE_ERROR", "TARGETING_KEY_MISSING", "INVALID_CONTEXT", "GENERAL"]
        ],
        (error(400, "INVALID_CONTEXT"), "INVALID_CONTEXT", "INVALID_CONTEXT"),
        (error(400, "FLAG_CONFIG", errorDetails="why"), "GENERAL", "FLAG_CONFIG: why"),
        (error(400, "PROVIDER_FATAL"), "GENERAL", "PROVIDER_FATAL"),
        (error(404, "FLAG_NOT_FOUND"), "FLAG_NOT_FOUND", "FLAG_NOT_FOUND"),
        (error(200, "FLAG_NOT_FOUND", value=True), "FLAG_NOT_FOUND", "FLAG_NOT_FOUND"),
        (Response(200, {"value": True, "reason": "ERROR"}), "GENERAL", "reason ERROR"),
        (Response(400, b"<html>"), "GENERAL", "HTTP 400"),
        (Response(401), "GENERAL", "check the credentials"),
        (Response(403), "GENERAL", "check the credentials"),
        (Response(404, {"detail": "Not Found"}), "GENERAL", "check base_url"),
        (Response(429), "GENERAL", "HTTP 429"),
        (Response(500, {"errorDetails": "why"}), "GENERAL", "HTTP 500 (why)"),
        (Response(503), "GENERAL", "HTTP 503"),
        (Response(204), "GENERAL", "HTTP 204"),
        (Response(304), "GENERAL", "HTTP 304"),
        (HANG_UP, "GENERAL", "no answer from"),
        *[
            (Response(200, body), "PARSE_ERROR", "no OFREP evaluation")
            for body in [b"", b"<html>", b"[]", b"{}", b'{"value":"\xff"}', b'{"a":' * 100_000]
        ],
        (Response(200, b" " * (2**24 + 1)), "PARSE_ERROR", "over 16 MB"),
    ],
)
async def test_errors(ofrep, answer, code, message):
    ofrep.answer = lambda _: answer
    details = await evaluate(ofrep)
    assert (details.value, details.reason, details.error_code) == (False, "ERROR", code)
    assert message in details.error_message
    assert len(ofrep.evaluations) == (2 if answer is HANG_UP else 1)  # Its connection was reused.


async def test_a_redirect_is_not_followed(ofrep):
    with HttpStub() as elsewhere:
        ofrep.serve(307, {"Location": elsewhere.url}, value=True)
        assert "redirect" in (await evaluate(ofrep)).error_message
    assert elsewhere.requests == []


async def test_secrets_stay_out_of_logs_and_errors(ofrep, caplog):
    caplog.set_level(logging.DEBUG)
    provider = OFREPProvider(f"{ofrep.url}/HUSH?HUSH", {"Authorization": "HUSH"})
    async with client_of(provider) as client:
        shown = [provider]
        for answer in [401, 404, HANG_UP, HANG_UP, HANG_UP, HANG_UP]:
            ofrep.answer = lambda _, answer=answer: answer
            shown.append(await client.get_boolean_details("flag", False, {"email": "HUSH"}))
    assert "check the credentials" in caplog.text
    assert "HUSH" not in f"{caplog.text} {shown}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base_url": "flags.test:8016"}, "base_url must start with http"),
        ({"timeout": 0}, "timeout must be above 0"),
        ({"cache_ttl": "60"}, "cache_ttl must be a number"),
        ({"cache_size": 0}, "cache_size must be at least 1"),
    ],
)
def test_bad_settings_raise_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        OFREPProvider(**{"base_url": "https://x.test", **options})


@pytest.mark.parametrize(
    ("provider", "extra"), [(OFREPProvider, "ofrep"), (GoFeatureFlagProvider, "go-feature-flag")]
)
def test_a_missing_extra_is_named(monkeypatch, provider, extra):
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(ImportError, match=rf"aioopenfeature\[{extra}\]"):
        provider("https://x.test")
