import io
import threading
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import FileWrapper
from wsgiref.validate import validator

import pytest

from aioopenfeature import Delivery, Exporter, OpenFeature
from aioopenfeature.integrations.wsgi import OpenFeatureMiddleware
from tests.integrations.support import delivered, start, warnings_in


def user(environ):
    return {"targeting_key": environ["HTTP_X_USER"]} if "HTTP_X_USER" in environ else None


def who(api):
    return str(api.get_transaction_context().targeting_key).encode()


def wrap(api, respond, context=user):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return respond()

    return OpenFeatureMiddleware(app, api, context)


def get(app, name=None):
    with start(app, user=name) as body:
        return list(body)


def test_each_request_has_its_own_user_and_the_protocol_is_kept(api):
    app = validator(wrap(api, lambda: (who(api) for _ in range(2))))
    assert [get(app, name) for name in ("ada", None)] == [[b"ada"] * 2, [b"None"] * 2]


def test_with_no_api_it_uses_the_process_wide_instance(process_wide):
    assert get(wrap(None, lambda: [who(process_wide)]), "ada") == [b"ada"]


@pytest.mark.parametrize("context", [user, None])
def test_what_the_thread_held_neither_reaches_the_request_nor_is_lost(api, context):
    with api.transaction_context({"targeting_key": "earlier"}):
        assert get(wrap(api, lambda: [who(api)], context)) == [b"None"]
        assert who(api) == b"earlier"


def test_a_context_that_the_handler_or_its_body_sets_lasts_for_that_request_alone(api):
    def body():
        yield who(api)
        api.set_transaction_context({"targeting_key": "eve"})
        yield b""
        yield who(api)

    def respond():
        api.set_transaction_context({"targeting_key": "bob"})
        return body()

    with start(wrap(api, respond), user="ada") as chunks:
        assert [(chunk, who(api)) for chunk in chunks] == [
            (chunk, b"None") for chunk in (b"bob", b"", b"eve")
        ]
    assert who(api) == b"None"


@pytest.mark.parametrize("place", ["handler", "iter", "chunk", "close"])
def test_an_error_passes_through_and_leaves_no_context(api, place):
    def step(name):
        assert who(api) == b"ada"
        if name == place:
            api.set_transaction_context({"targeting_key": "eve"})
            raise LookupError(name)

    class Body:
        def __init__(self):
            step("handler")

        def __iter__(self):
            step("iter")
            return map(step, ["chunk"])

        def close(self):
            if place == "close":
                step("close")

    with pytest.raises(LookupError, match=place):
        get(wrap(api, Body), "ada")
    assert who(api) == b"None"


def test_bodies_that_are_read_in_turn_and_dropped_keep_their_own_users(api, sink):
    def endless():
        try:
            while True:
                yield who(api)
        finally:
            api.get_sync_client().track("closed")

    app = wrap(api, endless)
    with start(app, user="ada") as first, start(app, user="bob") as second:
        pairs = zip(first, second, strict=True)
        assert [next(pairs), next(pairs)] == [(b"ada", b"bob")] * 2
    assert delivered(api, sink) == [("closed", "bob"), ("closed", "ada")]


def test_overlapping_threads_keep_their_own_users(api):
    barrier, names = threading.Barrier(4, timeout=60), list("abcd")
    app = wrap(api, lambda: [barrier.wait(), who(api)])
    with ThreadPoolExecutor(4) as pool:
        assert [body[1].decode() for body in pool.map(get, [app] * 4, names)] == names


@pytest.mark.parametrize("body", [[b"text"], FileWrapper(io.BytesIO(b"text"))])
def test_a_list_or_a_file_reaches_the_server_as_it_is(api, body):
    with start(wrap(api, lambda: body), **{"wsgi.file_wrapper": FileWrapper}) as given:
        assert given is body


def test_a_subclass_of_the_servers_file_wrapper_reaches_it_as_it_is(api):
    body = type("Ranged", (FileWrapper,), {})(io.BytesIO(b"text"))
    with start(wrap(api, lambda: body), **{"wsgi.file_wrapper": FileWrapper}) as given:
        assert given is body


@pytest.mark.parametrize("returns_the_file", [True, False])
def test_a_file_wrapper_may_be_a_function(api, returns_the_file):
    file, environs = io.BytesIO(b"text"), []

    def file_wrapper(file, block_size=8192):
        return file

    def app(environ, start_response):
        environs.append(environ)
        wrapped = environ["wsgi.file_wrapper"](file, block_size=2)
        return wrapped if returns_the_file else (who(api) for _ in wrapped)

    nested = OpenFeatureMiddleware(OpenFeatureMiddleware(app, api), api, user)
    with start(nested, user="ada", **{"wsgi.file_wrapper": file_wrapper}) as body:
        assert (body is file) == returns_the_file
        assert list(body) == [b"text" if returns_the_file else b"ada"]
    assert environs[0]["wsgi.file_wrapper"] is file_wrapper


def test_an_inner_middleware_keeps_the_outer_ones_user(api):
    inner = wrap(api, lambda: (who(api) for _ in range(1)), None)
    assert get(OpenFeatureMiddleware(inner, api, user), "ada") == [b"ada"]


def test_a_propagator_of_the_applications_own_is_used(api):
    class ByThread(threading.local):
        context = None

        def get_transaction_context(self):
            return self.context

        def set_transaction_context(self, context):
            self.context = context

    api.set_transaction_context_propagator(ByThread())
    assert get(wrap(api, lambda: (who(api) for _ in range(1))), "ada") == [b"ada"]
    assert who(api) == b"None"


def test_track_nowait_is_delivered_with_no_flush():
    arrived = threading.Event()

    class Prompt(Exporter):
        async def export(self, events):
            arrived.set()

    api = OpenFeature(exporters=[Prompt(delivery=Delivery(flush_interval=0.01))])
    get(wrap(api, lambda: [api.get_client().track_nowait("visit")]), "ada")
    assert arrived.wait(60)


async def async_user(environ):
    return user(environ)


@pytest.mark.parametrize(
    ("context", "warning"),
    [
        (lambda environ: environ["secret"], "raised KeyError"),
        (lambda environ: "secret", "returned a str"),
        (lambda environ: async_user(environ), "returned a coroutine"),
    ],
)
def test_a_faulty_context_function_is_reported_once(api, caplog, context, warning):
    app = wrap(api, lambda: [who(api)], context)
    assert [get(app, "ada") for _ in range(3)] == [[b"None"]] * 3
    assert len(warnings_in(caplog, warning)) == 1
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["app"], "app must be a WSGI application"),
        ([print, OpenFeature], "api must be an OpenFeature instance"),
        ([print, None, {}], "context must be a function"),
        ([print, None, async_user], "context must be a plain def"),
    ],
)
def test_set_up_mistakes_raise_at_set_up(arguments, message):
    with pytest.raises(TypeError, match=message):
        OpenFeatureMiddleware(*arguments)
