"""Django in this process, with a stand-in for authentication. `test_servers` has the real one."""

import io
from types import SimpleNamespace

import pytest

pytest.importorskip("django")
pytest.importorskip("starlette")

import django
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core import asgi
from django.core.exceptions import ImproperlyConfigured
from django.core.wsgi import get_wsgi_application
from django.http import FileResponse, JsonResponse, StreamingHttpResponse
from django.test import Client, override_settings
from django.urls import path
from django.utils.asyncio import async_unsafe
from django.utils.deprecation import MiddlewareMixin
from django.utils.functional import SimpleLazyObject
from starlette.testclient import TestClient

from aioopenfeature import api
from aioopenfeature.integrations import wsgi
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware
from aioopenfeature.integrations.django import get_asgi_application
from tests.integrations.support import Sink, delivered, instance, start, warnings_in

OURS = "aioopenfeature.integrations.django.OpenFeatureMiddleware"
ADA = {"x-user": "ada"}
client = api.get_client()


@async_unsafe  # As the ORM is.
def load_user(request):
    name = request.headers.get("x-user")
    return SimpleNamespace(pk=name, is_authenticated=bool(name))


class Authentication(MiddlewareMixin):
    def process_request(self, request):
        request.user = SimpleLazyObject(lambda: load_user(request))


def sync_only(get_response):
    return lambda request: get_response(request)


async def async_view(request):
    await client.track("purchase")
    return JsonResponse(await client.get_boolean_value("mine", False), safe=False)


def sync_view(request):
    client.track_nowait("purchase")
    return JsonResponse(async_to_sync(client.get_boolean_value)("mine", False), safe=False)


def chunks():
    yield b""
    client.track_nowait("streamed")
    yield b"body"


async def async_chunks():
    for chunk in chunks():
        yield chunk


def async_only(get_response):
    async def middleware(request):
        return await get_response(request)

    return middleware


async_only.async_capable, async_only.sync_capable = True, False


def endless():
    try:
        while True:
            yield b"more"
    finally:
        client.track_nowait("closed")


def signs_in(request, then):
    api.set_transaction_context({"targeting_key": "eve"})
    return {"streams": StreamingHttpResponse(chunks()), "ends": JsonResponse({})}[then]


urlpatterns = [
    path("endless", lambda request: StreamingHttpResponse(endless())),
    path("sign-in/<then>", signs_in),
    path("async", async_view),
    path("sync", sync_view),
    path("stream/sync", lambda request: StreamingHttpResponse(chunks())),
    path("stream/async", lambda request: StreamingHttpResponse(async_chunks())),
    path("file", lambda request: FileResponse(io.BytesIO(b"body"))),
]
MIDDLEWARE = [f"{__name__}.Authentication", OURS]


@pytest.fixture(autouse=True)
def project(process_wide):
    if not settings.configured:
        settings.configure(LOGGING_CONFIG=None)
    with override_settings(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=MIDDLEWARE):
        yield


@pytest.mark.parametrize("view", ["/async", "/sync"])
@pytest.mark.parametrize("place", [None, 0, 2])
def test_views_see_the_signed_in_user_wherever_sync_middleware_is(sink, view, place):
    middleware = list(MIDDLEWARE)
    if place is not None:
        middleware.insert(place, f"{__name__}.sync_only")
    with override_settings(MIDDLEWARE=middleware), TestClient(get_asgi_application()) as http:
        assert http.get(view, headers=ADA).json() is True
        assert http.get(view).json() is False
    assert sink.tracked == [("purchase", "ada"), ("purchase", None)]


def sync_context(request):
    return {"targeting_key": request.user.pk.upper()}


async def async_context(request):
    return {"targeting_key": request.headers["x-user"].upper()}


class CallableContext:
    async def __call__(self, request):
        return await async_context(request)


@pytest.mark.parametrize(
    "context", [sync_context, async_context, CallableContext(), f"{__name__}.sync_context"]
)
def test_a_context_function_of_the_projects_own(sink, context, caplog):
    with override_settings(OPENFEATURE_CONTEXT=context), TestClient(get_asgi_application()) as http:
        http.get("/async", headers=ADA)
        assert http.get("/async").status_code == 200
    assert sink.tracked == [("purchase", "ADA"), ("purchase", None)]
    assert len(warnings_in(caplog, "The context function raised")) == 1


def test_a_project_with_no_authentication_has_no_user(sink, caplog):
    with override_settings(MIDDLEWARE=[OURS]), TestClient(get_asgi_application()) as http:
        http.get("/async", headers=ADA)
    assert sink.tracked == [("purchase", None)]
    assert warnings_in(caplog, "no targeting key") == caplog.records != []


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume synchronous iterators")
def test_streamed_bodies_see_the_user(sink):
    with TestClient(get_asgi_application()) as http:
        for view in ("/stream/sync", "/stream/async", "/file"):
            assert http.get(view, headers=ADA).content == b"body"
    assert sink.tracked == [("streamed", "ada")] * 2


def test_an_instance_of_the_projects_own_starts_and_stops_many_times(sink, monkeypatch):
    own_sink = Sink()
    own = instance(own_sink)
    monkeypatch.setitem(globals(), "client", own.get_client())
    with override_settings(OPENFEATURE_API=own):
        application = get_asgi_application()
    for _ in range(5):
        with TestClient(application) as http:
            http.get("/sync", headers=ADA)
    assert (own_sink.log, own_sink.tracked) == (["open", "close"] * 5, [("purchase", "ada")] * 5)
    assert sink.log == []


@pytest.mark.parametrize("view", ["/async", "/sync"])
def test_djangos_own_test_client_works_and_is_left_with_no_context(sink, view):
    django.setup()
    assert Client().get(view, headers=ADA).json() is True
    assert api.get_transaction_context().targeting_key is None
    assert sink.tracked == [("purchase", "ada")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"OPENFEATURE_API": "no.such.thing"}, "OPENFEATURE_API cannot be imported"),
        ({"OPENFEATURE_API": client}, "OPENFEATURE_API must be an OpenFeature instance"),
        ({"OPENFEATURE_CONTEXT": {}}, "OPENFEATURE_CONTEXT must be a function"),
        (
            {"MIDDLEWARE": [OURS, "django.contrib.auth.middleware.AuthenticationMiddleware"]},
            "must come after",
        ),
    ],
)
def test_set_up_mistakes_raise_at_set_up(given, message):
    apps = ["django.contrib.contenttypes", "django.contrib.auth"]
    django.setup()
    with (
        override_settings(INSTALLED_APPS=apps, **given),
        pytest.raises(ImproperlyConfigured, match=message),
    ):
        get_asgi_application()


def test_djangos_own_application_is_warned_of_once_because_it_has_no_lifespan(sink, caplog):
    django.setup()
    Client().get("/async", headers=ADA)
    with TestClient(get_asgi_application()) as http:
        http.get("/async", headers=ADA)
    assert not caplog.records
    http = TestClient(asgi.get_asgi_application())
    for _ in range(3):
        http.get("/async", headers=ADA)
    assert len(warnings_in(caplog, "import get_asgi_application from aioopenfeature")) == 1


def test_a_visitor_keeps_the_context_that_the_asgi_middleware_gave(sink):
    application = OpenFeatureMiddleware(
        asgi.get_asgi_application(), context=lambda scope: {"targeting_key": "cookie"}
    )
    with TestClient(application) as http:
        http.get("/async")
        http.get("/async", headers=ADA)
    assert sink.tracked == [("purchase", "cookie"), ("purchase", "ada")]


def get(application, path, user=None):
    with start(application, path, user) as body:
        return b"".join(body)


@pytest.mark.parametrize("view", ["/async", "/sync"])
@pytest.mark.parametrize("inner", [[], [f"{__name__}.async_only"]])
def test_under_wsgi_views_see_the_user_and_the_plugins_open_once(sink, view, inner, caplog):
    with override_settings(MIDDLEWARE=MIDDLEWARE + inner):
        application = get_wsgi_application()
    assert [get(application, view, user) for user in ("ada", "bob")] == [b"true", b"false"]
    assert delivered(api, sink) == [("purchase", "ada"), ("purchase", "bob")]
    assert (sink.log, caplog.records) == (["open"], [])


@pytest.mark.parametrize("context", [sync_context, async_context, CallableContext()])
def test_under_wsgi_any_kind_of_context_function_works(sink, context):
    with override_settings(OPENFEATURE_CONTEXT=context):
        application = get_wsgi_application()
    assert [get(application, "/sync", user) for user in ("ada", None)] == [b"false"] * 2
    assert delivered(api, sink) == [("purchase", "ADA"), ("purchase", None)]


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume asynchronous iterators")
def test_under_wsgi_streams_see_the_user_and_leave_no_context(sink):
    application = get_wsgi_application()
    for view in ("/stream/sync", "/stream/async", "/file", "/sign-in/streams"):
        assert get(application, view, "ada") == b"body"
    with start(application, "/endless", "bob") as body:
        next(iter(body))
        assert api.get_transaction_context().targeting_key is None
    streamed = [("streamed", user) for user in ("ada", "ada", "eve")]
    assert delivered(api, sink) == [*streamed, ("closed", "bob")]


@pytest.mark.parametrize("then", ["ends", "streams", "raises"])
def test_under_wsgi_a_views_own_context_ends_with_its_request(sink, then):
    application = get_wsgi_application()
    get(application, f"/sign-in/{then}")
    assert api.get_transaction_context().targeting_key is None
    get(application, "/sync")
    assert delivered(api, sink)[-1] == ("purchase", None)


def test_a_visitor_keeps_the_context_that_the_wsgi_middleware_gave(sink):
    application = wsgi.OpenFeatureMiddleware(
        get_wsgi_application(), context=lambda environ: {"targeting_key": "cookie"}
    )
    get(application, "/sync")
    get(application, "/sync", "ada")
    assert delivered(api, sink) == [("purchase", "cookie"), ("purchase", "ada")]
