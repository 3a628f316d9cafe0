"""Who may call, and what a browser may say about itself."""

import logging
import sys

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware
from aioopenfeature.server import FlagServer
from tests.server.support import ADA, BULK, COLLECTOR, KEY, SERVICE, call, serving, shown, tracked
from tests.support.pages import run

pytestmark = pytest.mark.anyio

ROUTES = [BULK, f"{BULK}/new-size", COLLECTOR]
PARTNER = "https://partner.test"


async def statuses(served, headers):
    body = {"context": {"targetingKey": "cy"}, "events": [tracked()]}
    return {(await served.post(route, body, headers)).status for route in ROUTES}


async def test_the_user_comes_from_identify_and_only_listed_attributes_pass(flag_file):
    claimed = {"targetingKey": "bob", "targeting_key": "bob", "country": "US", "admin": True}
    async with serving(flag_file, attributes=["plan", "country"]) as served:
        assert await served.flags(**claimed) == await served.flags()
        claimed["plan"] = "pro"
        answer = (await served.flags(**claimed))["new-plan"]
        lies = {"userKey": "bob", "evaluationContext": claimed, "contextKind": "anonymousUser"}
        await served.report(shown(answer, **lies), tracked(**lies))
        await served.one("new-size", ADA, **claimed)
        contexts = [event.context.to_dict() for event in await served.stored()]
    assert answer["value"] == "for pros"
    assert contexts == [{"targetingKey": "ada", "country": "NZ", "plan": "pro"}] * 3


async def test_the_middlewares_context_serves_a_browser_and_not_a_service(flag_file):
    def visitor(scope):
        return {"targeting_key": "visitor", "plan": "free"}

    async with serving(flag_file, attributes=["plan"]) as served:
        shop = Starlette(routes=[Mount("/flags", served.app)])
        app = OpenFeatureMiddleware(shop, served.api, visitor)
        batch = {"events": [tracked(evaluationContext={"plan": "pro"})]}
        await call(app, f"/flags{COLLECTOR}", batch, ADA)
        await call(app, f"/flags{COLLECTOR}", {"events": [tracked()]}, SERVICE)
        browser, service = await served.stored()
    assert browser.context.to_dict() == {"targetingKey": "ada", "country": "NZ", "plan": "free"}
    assert service.context.to_dict() == {}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"x-api-key": ""}, 401),
        ({"x-api-key": KEY[:-1]}, 401),
        ({"x-api-key": f"{KEY}é"}, 401),
        ({"authorization": f"Basic {KEY}"}, 401),
        ({"authorization": f"bearer  {KEY}"}, 200),
        ({"x-api-key": KEY}, 200),
        ({"x-api-key": "the-next-key"}, 200),
        ({"authorization": "Bearer a-session-token", **ADA}, 200),
    ],
)
async def test_keys_are_checked_and_never_logged(flag_file, headers, status, caplog):
    caplog.set_level(logging.DEBUG)
    async with serving(flag_file, api_keys=[KEY, "the-next-key\n"]) as served:
        assert await statuses(served, headers) == {status}
        assert bool(await served.stored()) == (status == 200)
    assert KEY[:-1] not in caplog.text + repr(served.app)


async def test_a_server_for_services_takes_no_browser(flag_file):
    async with serving(flag_file, identify=None) as served:
        assert await statuses(served, ADA) == {401}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://shop.test"}, 200),
        ({"origin": PARTNER, "sec-fetch-site": "cross-site"}, 200),
        ({"origin": "https://public.test", "sec-fetch-site": "same-origin"}, 200),
        ({"origin": "https://other.test"}, 403),
        ({"origin": "https://shop.test:8443"}, 403),
        ({"origin": f"{PARTNER}.other.test"}, 403),
        ({"origin": "http://shop.test", "sec-fetch-site": "cross-site"}, 403),
        ({"origin": "https://blog.shop.test", "sec-fetch-site": "same-site"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "https://other.test", **SERVICE}, 403),
    ],
)
async def test_a_foreign_origin_is_refused(flag_file, headers, status):
    async with serving(flag_file, origins=["https://Partner.test:443/"]) as served:
        assert await statuses(served, {**ADA, **headers}) == {status}
        assert bool(await served.stored()) == (status == 200)


async def test_a_listed_origin_may_read_answers_and_refusals(flag_file):
    async with serving(flag_file, origins=[PARTNER]) as served:
        for caller in (ADA, {}):
            headers = (await served.post(BULK, {}, {**caller, "origin": PARTNER})).headers
            assert headers["access-control-allow-origin"] == PARTNER
            assert headers["access-control-expose-headers"] == "ETag, Retry-After"


async def test_identify_may_be_async_and_may_refuse_in_its_own_way(flag_file):
    async def identify(request):
        if "x-user" not in request.headers:
            raise HTTPException(403, "no trial accounts")
        return EvaluationContext(request.headers["x-user"] or None)

    async with serving(flag_file, identify=identify) as served:
        assert await statuses(served, ADA) == {200}
        assert await statuses(served, {}) == {403}
        assert await statuses(served, {"x-user": ""}) == {401}


@pytest.mark.parametrize(
    ("identify", "fault"),
    [(lambda _: int("secret-cookie"), "raised ValueError"), (lambda _: "ada", "returned a str")],
)
async def test_a_broken_identify_is_logged_once_with_no_secret(flag_file, identify, fault, caplog):
    async with serving(flag_file, identify=identify) as served:
        assert await statuses(served, ADA) == {500}
    assert caplog.text.count(fault) == 1
    assert "secret-cookie" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"api_keys": []}, ValueError, "needs identify, for browsers, or api_keys"),
        ({"api_keys": KEY}, TypeError, "api_keys must be a list of strings, not a str"),
        ({"api_keys": [None]}, TypeError, "api_keys must hold strings, not a NoneType"),
        ({"api_keys": [" "]}, ValueError, "api_keys must not hold an empty string"),
        ({"api_keys": [f"Bearer {KEY}"]}, ValueError, "api_keys must be ASCII with no spaces"),
        ({"flags": "new-*"}, TypeError, "flags must be a list"),
        ({"identify": "session"}, TypeError, "identify must be a function"),
        ({"attributes": ["targetingKey"]}, ValueError, "the user comes from identify"),
        ({"attributes": ["*"]}, ValueError, "whole names"),
        ({"origins": ["*"]}, ValueError, "origins must be such as"),
        ({"origins": ["shop.test"]}, ValueError, "origins must be such as"),
        ({"origins": ["https://shop.test/cart"]}, ValueError, "with no path"),
        ({"domain": 7}, TypeError, "domain must be a string"),
        ({"max_events_per_minute": 0}, ValueError, "1 or more"),
        ({"max_events_per_minute": True}, TypeError, "a whole number"),
        ({"api": OpenFeature}, TypeError, "not the class OpenFeature"),
    ],
)
def test_a_mistake_raises_at_set_up(arguments, error, message):
    with pytest.raises(error, match=message) as raised:
        FlagServer(**{"flags": ["*"], "api_keys": [KEY], **arguments})
    assert KEY not in str(raised.value)


def test_a_missing_starlette_names_the_extra(tmp_path):
    script = """
import sys
sys.modules["starlette"] = None
try:
    import aioopenfeature.server
except ImportError as error:
    print(error)
"""
    assert "aioopenfeature[server]" in run([sys.executable, "-c", script], tmp_path)
