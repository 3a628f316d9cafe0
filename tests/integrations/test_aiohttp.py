import asyncio

import pytest

pytest.importorskip("aiohttp")

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from aioopenfeature import OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.integrations.aiohttp import setup
from tests.integrations.support import warnings_in
from tests.integrations.test_asgi import Misconfigured

pytestmark = pytest.mark.asyncio

ADA = {"x-user": "ada"}
APP = {"targeting_key": "app"}


def header_user(request):
    return {"targeting_key": request.headers["x-user"]}


async def async_user(request):
    await asyncio.sleep(0)
    return header_user(request)


def shop(api, **options):
    client = api.get_client()

    async def buy(request):
        await request.read()
        await client.track("purchase")
        is_on = await client.get_boolean_value("mine", False)
        return web.json_response([is_on, request.transport.get_extra_info("peername")])

    async def stream(request):
        async def chunks():
            yield b"a"
            await client.track("streamed")

        return web.Response(body=chunks())

    async def socket(request):
        websocket = web.WebSocketResponse()
        await websocket.prepare(request)
        await client.track(await websocket.receive_str())
        await websocket.close()
        return websocket

    app = web.Application(**options)
    app.add_routes([web.post("/", buy), web.get("/stream", stream), web.get("/socket", socket)])
    return app


@pytest.mark.parametrize("context", [header_user, async_user])
async def test_each_request_on_one_connection_has_its_own_user(api, sink, context, caplog):
    outside = []

    @web.middleware
    async def earlier(request, handler):
        outside.append(api.get_transaction_context().targeting_key)
        return await handler(request)

    app = shop(api, middlewares=[earlier])
    setup(app, api, context)
    async with TestClient(TestServer(app)) as http:
        answers = [
            await (await http.post("/", headers=headers, data=b"x" * 900_000)).json()
            for headers in (ADA, {}, {"x-user": "bob"}, {})
        ]
    assert [is_on for is_on, _ in answers] == [True, False, False, False]
    assert len({tuple(peer) for _, peer in answers}) == 1
    assert [user for _, user in sink.tracked] == ["ada", None, "bob", None]
    assert outside == [None] * 4
    assert len(warnings_in(caplog, "raised KeyError")) == 1
    assert len(warnings_in(caplog, "no targeting key")) == 1


async def test_generated_bodies_and_websockets_see_the_user(api, sink):
    app = shop(api)
    setup(app, api, header_user)
    async with TestClient(TestServer(app)) as http:
        await (await http.get("/stream", headers=ADA)).read()
        async with http.ws_connect("/socket", headers=ADA) as socket:
            await socket.send_str("chat")
            await socket.receive()
    assert sink.tracked == [("streamed", "ada"), ("chat", "ada")]


async def test_the_context_function_sees_what_earlier_middleware_found(api, sink):
    @web.middleware
    async def authenticate(request, handler):
        return await handler(request.clone(headers=ADA))

    app = shop(api, middlewares=[authenticate])
    setup(app, api, header_user)
    async with TestClient(TestServer(app)) as http:
        await http.post("/")
    assert sink.tracked == [("purchase", "ada")]


async def test_with_no_api_it_uses_the_process_wide_instance(process_wide, sink):
    app = shop(process_wide)
    setup(app, context=header_user)
    async with TestClient(TestServer(app)) as http:
        await http.post("/", headers=ADA)
    assert sink.tracked == [("purchase", "ada")]


async def test_the_instance_outlasts_every_handler_in_every_run(api, sink):
    def note(name):
        async def handler(app):
            sink.log.append(name)
            await api.get_client().track(name, APP)

        return handler

    async def resource(app):
        await note("enter")(app)
        yield
        await note("exit")(app)

    app = shop(api)
    app.cleanup_ctx.append(resource)
    app.on_startup.append(note("startup"))
    setup(app, api)
    app.on_shutdown.append(note("shutdown"))
    app.on_cleanup.append(note("cleanup"))
    for _ in range(5):
        async with TestServer(app):
            pass
    steps = ["enter", "startup", "shutdown", "exit", "cleanup"]
    assert sink.log == ["open", *steps, "close"] * 5
    assert [name for name, _ in sink.tracked] == steps * 5


@pytest.mark.parametrize("signal", ["on_startup", "on_cleanup"])
async def test_a_failing_handler_does_not_cost_the_events(api, sink, signal):
    async def fail(app):
        await api.get_client().track("last words", APP)
        raise ConnectionError

    app = shop(api)
    setup(app, api)
    getattr(app, signal).append(fail)
    runner = web.AppRunner(app)
    if signal == "on_startup":
        with pytest.raises(ConnectionError):
            await runner.setup()
        await runner.cleanup()
    else:
        await runner.setup()
        with pytest.raises(ConnectionError):
            await runner.cleanup()
    assert (sink.log, sink.tracked) == (["open", "close"], [("last words", "app")])


@pytest.mark.parametrize("on", [["parent"], ["child"], ["parent", "child"]], ids="+".join)
async def test_sub_applications(api, sink, on):
    apps = {"parent": web.Application(), "child": shop(api)}
    for name in on:
        setup(apps[name], api, header_user)
    apps["parent"].add_subapp("/shop", apps["child"])
    async with TestClient(TestServer(apps["parent"])) as http:
        await http.post("/shop/", headers=ADA)
    assert (sink.log, sink.tracked) == (["open", "close"], [("purchase", "ada")])


async def test_set_up_mistakes_raise_at_set_up(api):
    app = web.Application()
    with pytest.raises(TypeError, match="app must be"):
        setup(api, app)
    with pytest.raises(TypeError, match="context must be a function"):
        setup(app, api, {"targeting_key": "ada"})
    async with TestServer(app):
        with pytest.raises(RuntimeError, match="before the application starts"):
            setup(app, api)
    app = web.Application()
    setup(app, OpenFeature(Misconfigured()))
    with pytest.raises(ProviderFatalError):
        await web.AppRunner(app).setup()
