import threading
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import pytest

pytest.importorskip("fastapi")

from fastapi import BackgroundTasks, Depends, FastAPI, Header, Request, WebSocket
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser
from starlette.middleware.authentication import AuthenticationMiddleware

from aioopenfeature import EvaluationContext, FlagResolutionDetails, OpenFeature, Provider
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware, get_client
from tests.integrations.support import Sink, header_user, instance, warnings_in
from tests.integrations.test_asgi import Misconfigured

ADA = {"x-user": "ada"}


def shop(api, context=header_user, **options):
    app = FastAPI(**options)
    app.add_middleware(OpenFeatureMiddleware, api=api, context=context)

    @app.get("/async")
    async def in_the_loop(client: FeatureClient):
        await client.track("purchase")
        return await client.get_boolean_value("mine", False)

    @app.get("/sync")
    def in_a_thread(client: FeatureClient):
        client.track_nowait("purchase")
        return anyio.from_thread.run(client.get_boolean_value, "mine", False)

    @app.get("/background")
    async def later(client: FeatureClient, tasks: BackgroundTasks):
        tasks.add_task(client.track, "async task")
        tasks.add_task(client.track_nowait, "sync task")

    @app.get("/stream")
    async def stream(client: FeatureClient):
        async def chunks():
            yield "a"
            await client.track("streamed")

        return StreamingResponse(chunks())

    @app.websocket("/socket")
    async def socket(websocket: WebSocket, client: FeatureClient):
        await websocket.accept()
        await client.track(await websocket.receive_text())
        await websocket.send_json(await client.get_boolean_value("mine", False))

    return app


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("path", ["/async", "/sync"])
def test_sync_and_async_endpoints_see_the_user(api, sink, path, backend):
    with TestClient(shop(api), backend=backend) as http:
        assert http.get(path, headers=ADA).json() is True
        assert http.get(path, headers={"x-user": "bob"}).json() is False
    assert sink.tracked == [("purchase", "ada"), ("purchase", "bob")]
    exposures = [(e.context.targeting_key, e.variant) for e in sink.events if e.kind == "feature"]
    assert exposures == [("ada", "on"), ("bob", "off")]


def test_background_tasks_streams_and_websockets_see_the_user(api, sink):
    with TestClient(shop(api)) as http:
        http.get("/background", headers=ADA)
        http.get("/stream", headers=ADA)
        with http.websocket_connect("/socket", headers=ADA) as socket:
            socket.send_text("chat")
            assert socket.receive_json() is True
    assert sink.tracked == [(n, "ada") for n in ("async task", "sync task", "streamed", "chat")]


def test_with_no_api_it_uses_the_process_wide_instance(process_wide, sink):
    for api in (None, process_wide):
        with TestClient(shop(api)) as http:
            assert http.get("/async", headers=ADA).json() is True
    assert sink.tracked == [("purchase", "ada")] * 2


def test_one_application_starts_and_stops_many_times(api, sink, caplog):
    @asynccontextmanager
    async def lifespan(app):
        yield {"state": "is passed on"}
        await api.get_client().track("goodbye", {"targeting_key": "app"})

    app = shop(api, lifespan=lifespan)
    for run in range(1, 41):
        with TestClient(app, backend=("asyncio", "trio")[run % 2]) as http:
            assert http.app_state == {"state": "is passed on"}
            assert http.get("/async", headers=ADA).json() is True
        assert sink.tracked == [("purchase", "ada"), ("goodbye", "app")] * run
    assert sink.log == ["open", "close"] * 40
    assert not caplog.records


def test_a_test_client_outside_a_with_block_delivers_after_each_request(api, sink):
    http = TestClient(shop(api))
    for count in (1, 2, 3):
        assert http.get("/async", headers=ADA).json() is True
        assert sink.tracked == [("purchase", "ada")] * count


def test_a_fatal_provider_fails_the_start():
    with pytest.raises(ProviderFatalError, match="no such project"):
        TestClient(shop(OpenFeature(Misconfigured()))).__enter__()


def test_a_failing_context_function_does_not_fail_the_request(api, sink):
    with TestClient(shop(api, lambda scope: scope["user"])) as http:
        assert http.get("/async", headers=ADA).json() is False
    assert sink.tracked == [("purchase", None)]


def test_events_with_no_targeting_key_are_warned_of_once(api, sink, caplog):
    with TestClient(shop(api)) as http:
        http.get("/async", headers=ADA)
        assert not caplog.records
        for path in ["/async", "/sync"] * 10:
            http.get(path)
    assert len(warnings_in(caplog, "no targeting key")) == 1
    assert sink.tracked.count(("purchase", None)) == 20


@pytest.mark.parametrize("path", ["/async", "/sync"])
@pytest.mark.parametrize(
    ("way", "user"),
    [("async def", "ada"), ("async def after def", "ada"), ("def, client", "ada"), ("def", None)],
)
def test_the_user_from_an_authentication_dependency(api, sink, caplog, way, user, path):
    """A plain `def` runs in a copy of the context variables. The docs name that trap."""

    def authenticate(x_user: Annotated[str | None, Header()] = None):
        return EvaluationContext(x_user)

    async def in_async_def(x_user: Annotated[str | None, Header()] = None):
        api.set_transaction_context(EvaluationContext(x_user))

    async def after_def(user: Annotated[EvaluationContext, Depends(authenticate)]):
        api.set_transaction_context(user)

    def on_client(user: Annotated[EvaluationContext, Depends(authenticate)], client: FeatureClient):
        client.set_evaluation_context(user)

    def in_def(user: Annotated[EvaluationContext, Depends(authenticate)]):
        api.set_transaction_context(user)

    ways = {"async def": in_async_def, "async def after def": after_def}
    ways |= {"def, client": on_client, "def": in_def}
    with TestClient(shop(api, None, dependencies=[Depends(ways[way])])) as http:
        assert http.get(path, headers=ADA).json() is (user == "ada")
        assert bool(warnings_in(caplog, "no targeting key")) is (user is None)
        assert http.get(path).json() is False
    assert sink.tracked == [("purchase", user), ("purchase", None)]


def test_the_user_passes_through_other_middleware_and_into_mounted_applications(api, sink):
    app = shop(api)
    app.mount("/inner", shop(api, None))

    @app.middleware("http")
    async def other(request, call_next):
        return await call_next(request)

    with TestClient(app) as http:
        assert http.get("/inner/sync", headers=ADA).json() is True
    assert sink.tracked == [("purchase", "ada")]


def test_the_context_function_sees_what_middleware_added_later_has_found(api, sink):
    class Backend(AuthenticationBackend):
        async def authenticate(self, connection):
            return AuthCredentials(), SimpleUser("ada")

    app = shop(api, lambda scope: EvaluationContext(scope["user"].username))
    app.add_middleware(AuthenticationMiddleware, backend=Backend())
    with TestClient(app) as http:
        http.get("/async")
    assert sink.tracked == [("purchase", "ada")]


def test_the_dependency_can_be_overridden(api, sink):
    app, other_sink = shop(api), Sink()
    other = instance(other_sink)
    app.dependency_overrides[get_client] = lambda: other.get_client()
    with TestClient(app) as http:
        http.get("/async")
    assert (sink.tracked, other_sink.tracked) == ([], [("purchase", None)])


def test_the_dependency_adds_nothing_to_the_schema(api):
    assert "parameters" not in shop(api).openapi()["paths"]["/async"]["get"]


def test_forgetting_the_middleware_is_warned_of_once(process_wide, sink, caplog):
    app = shop(None)
    app.user_middleware.clear()
    with TestClient(app) as http:
        assert [http.get("/async").status_code for _ in range(3)] == [200] * 3
    assert len(warnings_in(caplog, "no OpenFeatureMiddleware")) == 1
    assert len(sink.tracked) == 3


def with_sync_client(api):
    jinja2 = pytest.importorskip("jinja2")
    from fastapi.templating import Jinja2Templates

    page = "{% if feature_flags.get_boolean_value('mine', false) %}new{% else %}old{% endif %}"
    environment = jinja2.Environment(loader=jinja2.DictLoader({"page": page}))
    client = environment.globals["feature_flags"] = api.get_sync_client()
    templates, app = Jinja2Templates(env=environment), shop(api)

    @app.get("/page/def")
    def in_a_thread(request: Request):
        client.track("view")
        return templates.TemplateResponse(request, "page")

    @app.get("/page/async")
    async def on_the_loop(request: Request):
        return in_a_thread(request)

    return app


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("path", ["/page/def", "/page/async"])
def test_the_sync_client_shares_the_running_instance(api, sink, path, backend, caplog):
    with TestClient(with_sync_client(api), backend=backend) as http:
        assert [http.get(path, headers={"x-user": u}).text for u in ("ada", "bob")] == [
            "new",
            "old",
        ]
    assert sink.tracked == [("view", "ada"), ("view", "bob")]
    exposures = [(e.context.targeting_key, e.variant) for e in sink.events if e.kind == "feature"]
    assert exposures == [("ada", "on"), ("bob", "off")]
    assert (sink.log, caplog.records) == (["open", "close"], [])


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_provider_that_waits_is_asked_on_the_applications_loop(backend, caplog):
    threads = []

    class Remote(Provider):
        async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
            await anyio.sleep(0.001)
            threads.append(threading.get_ident())
            return FlagResolutionDetails(evaluation_context.targeting_key == "ada")

    with TestClient(with_sync_client(OpenFeature(Remote())), backend=backend) as http:
        assert http.get("/page/def", headers=ADA).text == "new"
        assert threads == [http.portal.call(threading.get_ident)]
        assert http.get("/page/async", headers=ADA).text == "old"
    assert len(warnings_in(caplog, "cannot wait for that loop")) == 1


@pytest.mark.parametrize("path", ["/async", "/sync"])
def test_a_request_with_no_lifespan_gets_real_answers_after_one_that_had(api, sink, path, caplog):
    app = shop(api)
    for count in (1, 2):
        with TestClient(app):
            pass
        assert TestClient(app).get(path, headers=ADA).json() is True
        assert sink.tracked == [("purchase", "ada")] * count
    assert not caplog.records


def test_a_direct_call_gets_real_answers_after_a_lifespan(process_wide, sink):
    with TestClient(shop(None)):
        pass
    assert sink.log == ["open", "close"]
    assert process_wide.get_sync_client().get_boolean_value("mine", False, EvaluationContext("ada"))
