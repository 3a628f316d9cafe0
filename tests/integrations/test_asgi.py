"""The middleware around bare ASGI applications, on asyncio and trio."""

from contextlib import asynccontextmanager
from functools import partial
from uuid import UUID

import anyio
import anyio.lowlevel
import pytest

from aioopenfeature import EvaluationContext, OpenFeature, Provider
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware
from tests.integrations.support import header_user, warnings_in

pytestmark = pytest.mark.anyio


def scope_of(user=None, kind="http"):
    return {"type": kind, "headers": [(b"x-user", user.encode())] if user else []}


async def user_seen(api, context, scope):
    async def app(scope, receive, send):
        scope["seen"] = api.get_transaction_context().targeting_key

    await OpenFeatureMiddleware(app, api, context)(scope, None, None)
    return scope["seen"]


async def async_user(scope):
    await anyio.lowlevel.checkpoint()
    return header_user(scope)


class CallableUser:
    async def __call__(self, scope):
        return header_user(scope)


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize(
    "context",
    [
        header_user,
        async_user,
        partial(async_user),
        CallableUser(),
        lambda scope: async_user(scope),
        lambda scope: EvaluationContext("ada"),
    ],
)
async def test_any_kind_of_function_gives_the_context_for_that_request_alone(api, context, kind):
    assert await user_seen(api, context, scope_of("ada", kind)) == "ada"
    assert api.get_transaction_context() == EvaluationContext()


async def test_overlapping_requests_keep_their_own_users(api, sink):
    arrived, all_here = [], anyio.Event()

    async def app(scope, receive, send):
        arrived.append(scope)
        if len(arrived) == 100:
            all_here.set()
        await all_here.wait()
        await api.get_client().track(header_user(scope)["targeting_key"])

    wrapped = OpenFeatureMiddleware(app, api, async_user)
    async with api, anyio.create_task_group() as group:
        for number in range(100):
            group.start_soon(wrapped, scope_of(f"user-{number}"), None, None)
    assert sorted(sink.tracked) == sorted((f"user-{n}", f"user-{n}") for n in range(100))


@pytest.mark.parametrize("context", [None, header_user, lambda scope: 1 / 0, lambda scope: "ada"])
async def test_a_context_that_the_task_inherited_never_reaches_the_request(api, context):
    with api.transaction_context({"targeting_key": "the connection's last user"}):
        assert await user_seen(api, context, scope_of()) is None


async def test_the_context_function_does_not_see_an_inherited_context(api):
    with api.transaction_context({"targeting_key": "the connection's last user"}):
        assert await user_seen(api, lambda _: api.get_transaction_context(), scope_of()) is None


async def test_an_applications_error_passes_through_and_leaves_no_context(api):
    async def app(scope, receive, send):
        api.set_transaction_context({"targeting_key": "bob"})
        raise LookupError

    with pytest.raises(LookupError):
        await OpenFeatureMiddleware(app, api, header_user)(scope_of("ada"), None, None)
    assert api.get_transaction_context().targeting_key is None


async def test_a_failing_context_function_is_reported_once_and_without_its_message(api, caplog):
    served = []

    async def app(scope, receive, send):
        served.append(api.get_transaction_context())

    async def context(scope):
        raise ValueError(f"bad token {scope['token']}")

    wrapped = OpenFeatureMiddleware(app, api, context)
    for _ in range(50):
        await wrapped({**scope_of(), "token": "s3cret"}, None, None)
    assert served == [EvaluationContext()] * 50
    (record,) = caplog.records
    assert "raised ValueError" in record.getMessage()
    assert __file__ in record.getMessage()
    assert "s3cret" not in caplog.text


async def test_cancellation_in_the_context_function_propagates(api):
    async def context(scope):
        cancel.cancel()
        await anyio.sleep_forever()

    scope = scope_of()
    with anyio.CancelScope() as cancel:
        await user_seen(api, context, scope)
    assert cancel.cancelled_caught
    assert "seen" not in scope


async def test_an_inner_middleware_keeps_the_outer_ones_user_unless_it_finds_its_own(api):
    seen = []

    async def outer(scope, receive, send):
        seen.append(await user_seen(api, None, scope))
        seen.append(await user_seen(api, lambda _: {"targeting_key": "bob"}, scope))
        seen.append(api.get_transaction_context().targeting_key)

    await OpenFeatureMiddleware(outer, api, header_user)(scope_of("ada"), None, None)
    assert seen == ["ada", "bob", "ada"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"app": None}, "app must be an ASGI application"),
        ({"api": OpenFeature}, "not the class OpenFeature"),
        ({"api": OpenFeature().get_client()}, "api must be an OpenFeature instance"),
        ({"api": header_user}, "api must be an OpenFeature instance"),
        ({"context": EvaluationContext("ada")}, "context must be a function"),
    ],
)
def test_set_up_mistakes_raise_at_set_up(arguments, message):
    with pytest.raises(TypeError, match=message):
        OpenFeatureMiddleware(**{"app": async_user, **arguments})


class Server:
    """The server's side of the lifespan protocol. It notes what it hears in `log`."""

    def __init__(self, app, log):
        self.app, self.log = app, log
        self.answered, self.ending = anyio.Event(), anyio.Event()
        self.has_asked = False
        self.last = self.error = None

    async def receive(self):
        if not self.has_asked:
            self.has_asked = True
            return {"type": "lifespan.startup"}
        await self.ending.wait()
        return {"type": "lifespan.shutdown"}

    async def send(self, message):
        self.last = message
        self.log.append(message["type"].removeprefix("lifespan."))
        self.answered.set()

    async def run(self):
        try:
            await self.app({"type": "lifespan"}, self.receive, self.send)
        except Exception as error:
            self.error = error


@asynccontextmanager
async def served(app, log):
    server = Server(app, log)
    async with anyio.create_task_group() as server.group:
        server.group.start_soon(server.run)
        await server.answered.wait()
        yield server
        server.ending.set()


async def test_the_instance_starts_before_the_lifespan_and_stops_after_it(api, sink):
    async def app(scope, receive, send):
        assert await receive() == {"type": "lifespan.startup"}
        sink.log.append("app starts")
        await send({"type": "lifespan.startup.complete"})
        assert await receive() == {"type": "lifespan.shutdown"}
        await api.get_client().track("goodbye", {"targeting_key": "app"})
        sink.log.append("app stops")
        await send({"type": "lifespan.shutdown.complete"})

    async with served(OpenFeatureMiddleware(app, api), sink.log) as server:
        pass
    assert server.error is None
    assert sink.log == [
        *("open", "app starts", "startup.complete"),
        *("app stops", "close", "shutdown.complete"),
    ]
    assert sink.tracked == [("goodbye", "app")]


async def raises_at_once(scope, receive, send):
    raise ValueError("HTTP only")


async def returns_at_once(scope, receive, send):
    pass


async def reads_and_raises(scope, receive, send):
    assert (await receive())["type"] == "http.request"


async def answers_as_for_http(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})


async def only_starts(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.complete"})


async def never_says_goodbye(scope, receive, send):
    await only_starts(scope, receive, send)
    await receive()


@pytest.mark.parametrize(
    "app",
    [
        *(raises_at_once, returns_at_once, reads_and_raises),
        *(answers_as_for_http, only_starts, never_says_goodbye),
    ],
)
async def test_an_application_with_no_lifespan_or_half_of_one_still_delivers(api, sink, app):
    async with served(OpenFeatureMiddleware(app, api), sink.log) as server:
        await anyio.wait_all_tasks_blocked()
        await api.get_client().track("purchase", {"targeting_key": "ada"})
    assert server.error is None
    assert sink.log == ["open", "startup.complete", "close", "shutdown.complete"]
    assert sink.tracked == [("purchase", "ada")]


async def test_having_no_lifespan_is_no_cause_for_a_warning(api, caplog):
    async with served(OpenFeatureMiddleware(raises_at_once, api), []):
        pass
    assert not caplog.records


@pytest.mark.parametrize("says_so", [True, False])
async def test_a_lifespan_that_breaks_while_serving_leaves_the_instance_running(
    api, sink, says_so, caplog
):
    async def app(scope, receive, send):
        await only_starts(scope, receive, send)
        if says_so:  # As Starlette does.
            await send({"type": "lifespan.shutdown.failed", "message": "ConnectionError"})
        raise ConnectionError("a task of the lifespan died")

    async with served(OpenFeatureMiddleware(app, api), sink.log) as server:
        await anyio.wait_all_tasks_blocked()
        assert "a task of the lifespan died" in caplog.text
        assert await api.get_client().get_boolean_value("mine", False, {"targeting_key": "ada"})
    assert sink.log == ["open", "startup.complete", "close", "shutdown.failed"]
    assert "ConnectionError" in server.last["message"]


@pytest.mark.parametrize("phase", ["startup", "shutdown"])
async def test_a_failed_lifespan_is_passed_on_after_the_stop(api, sink, phase):
    async def app(scope, receive, send):
        await (receive() if phase == "startup" else never_says_goodbye(scope, receive, send))
        await api.get_client().track("last words", {"targeting_key": "app"})
        await send({"type": f"lifespan.{phase}.failed", "message": "no database"})
        raise ConnectionError

    async with served(OpenFeatureMiddleware(app, api), sink.log) as server:
        pass
    assert sink.log[-2:] == ["close", f"{phase}.failed"]
    assert server.last["message"] == "no database"
    assert isinstance(server.error, ConnectionError)
    assert sink.tracked == [("last words", "app")]


class Misconfigured(Provider):
    name = "misconfigured"

    async def initialize(self, evaluation_context, domain=None):
        raise ProviderFatalError("no such project")

    async def resolve(self, *arguments):
        raise AssertionError


async def test_a_set_up_mistake_fails_the_start_before_the_application_runs():
    log = []

    async def app(scope, receive, send):
        log.append("app")

    async with served(OpenFeatureMiddleware(app, OpenFeature(Misconfigured())), log) as server:
        pass
    assert log == ["startup.failed"]
    assert "no such project" in server.last["message"]
    assert isinstance(server.error, ProviderFatalError)


async def test_a_cancelled_lifespan_still_delivers(api, sink):
    async with served(OpenFeatureMiddleware(never_says_goodbye, api), sink.log) as server:
        await api.get_client().track("purchase", {"targeting_key": "ada"})
        server.group.cancel_scope.cancel()
        await anyio.sleep_forever()
    assert sink.log == ["open", "startup.complete", "close"]
    assert sink.tracked == [("purchase", "ada")]


async def test_of_two_applications_on_one_instance_the_last_to_end_stops_it(api, sink):
    client, ada = api.get_client(), {"targeting_key": "ada"}
    async with served(OpenFeatureMiddleware(raises_at_once, api), []):
        async with served(OpenFeatureMiddleware(raises_at_once, api), []):
            await client.track("first", ada)
        assert (sink.log, sink.tracked) == (["open"], [("first", "ada")])
        await client.track("second", ada)
    assert (sink.log, sink.tracked) == (["open", "close"], [("first", "ada"), ("second", "ada")])


async def test_an_application_wrapped_twice_starts_and_stops_once(api, sink):
    app = OpenFeatureMiddleware(OpenFeatureMiddleware(raises_at_once, api), api)
    async with served(app, sink.log):
        pass
    assert sink.log == ["open", "startup.complete", "close", "shutdown.complete"]


async def test_with_no_lifespan_from_the_server_the_first_request_starts_it(api, sink, caplog):
    async def app(scope, receive, send):
        scope["is_on"] = await api.get_client().get_boolean_value("mine", False)

    scope = scope_of("ada")
    await OpenFeatureMiddleware(app, api, header_user)(scope, None, None)
    await api.stop()
    assert scope["is_on"]
    assert [event.context.targeting_key for event in sink.events] == ["ada"]
    assert not warnings_in(caplog, "no targeting key")


@pytest.mark.parametrize("key", ["s3cret", b"s3cret", 42, UUID(int=1)])
async def test_a_bare_key_in_place_of_a_context_is_explained(api, caplog, key):
    assert await user_seen(api, lambda scope: key, scope_of()) is None
    (record,) = caplog.records
    assert f"returned a {type(key).__name__}" in record.getMessage()
    assert '{"targeting_key": ...}' in record.getMessage()
    assert "s3cret" not in caplog.text
