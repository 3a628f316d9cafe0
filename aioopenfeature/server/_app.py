"""The ASGI application, and its routes."""

from collections.abc import Iterable, Mapping
from importlib.resources import files

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from aioopenfeature import ErrorCode
from aioopenfeature.integrations import _private, _shared
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware
from aioopenfeature.server import _ofrep, _settings
from aioopenfeature.server._batches import BROWSER_LIMITS, SERVICE_LIMITS, read_batch
from aioopenfeature.server._bodies import Refusal, read_body
from aioopenfeature.server._callers import Browser, Gate, Service
from aioopenfeature.server._collector import Collector
from aioopenfeature.server._flags import Flags
from aioopenfeature.server._rate import RateLimit
from aioopenfeature.server._warnings import Warnings

_JSON = "application/json"


class FlagServer:
    """An ASGI application that serves flags over OFREP, and takes exposures and tracked events.

    Mount it in an application, or run it alone, when it starts and stops the instance itself. It
    needs `identify` or `api_keys`.

    Args:
        api: The instance. By default the process-wide one.
        flags: Glob patterns for the flags that callers may see.
        events: Glob patterns for the names of the events that they may send.
        identify: A `def` or `async def` from Starlette's `Request` to the user's context, or to
            None for a 401. It runs on the loop.
        attributes: The context attributes that a browser may add. They never replace what
            `identify` gave.
        origins: The other origins whose pages may call it, such as `https://shop.example`.
        api_keys: For services, which send one as a bearer token or in `X-API-Key`. Only they may
            name the user in the body.
        domain: The domain whose provider answers.
        max_events_per_minute: For each identified user, in each process.
    """

    def __init__(
        self,
        api: _shared.Api = None,
        *,
        flags: Iterable[str],
        events: Iterable[str] = (),
        identify: _shared.ContextFunction[Request] | None = None,
        attributes: Iterable[str] = (),
        origins: Iterable[str] = (),
        api_keys: Iterable[str] = (),
        domain: str | None = None,
        max_events_per_minute: int = 600,
    ) -> None:
        self._api = _shared.instance_of(api)
        flag_patterns = _settings.Patterns("flags", flags)
        event_patterns = _settings.Patterns("events", events)
        origins = _settings.check_origins(origins)
        api_keys = _settings.check_keys(api_keys)
        attributes = _settings.check_attributes(attributes)
        _settings.check_domain(domain)
        if identify is not None:
            _shared.check_function(identify, "identify")
        elif not api_keys:
            raise ValueError("FlagServer needs identify, for browsers, or api_keys, for services")

        client = self._api.get_client(domain)
        self._rate_limit = RateLimit(_settings.check_rate(max_events_per_minute))
        self._gate = Gate(self._api, identify, attributes, origins, api_keys)
        self._flags = Flags(client, flag_patterns)
        self._collector = Collector(client, self._flags, event_patterns)
        self._warnings = Warnings()
        self._script = files("aioopenfeature.server").joinpath("client.js").read_bytes()
        self._app = OpenFeatureMiddleware(self._router(origins), self._api)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def _router(self, origins: list[str]) -> Starlette:
        routes = [
            Route("/ofrep/v1/evaluate/flags", self._evaluate_all, methods=["POST"]),
            Route("/ofrep/v1/evaluate/flags/{key:path}", self._evaluate_one, methods=["POST"]),
            Route("/v1/data/collector", self._collect, methods=["POST"]),
            Route("/client.js", self._client_script),
            Route("/health", self._health),
        ]
        cors = Middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["ETag", "Retry-After"],
        )
        return Starlette(
            routes=routes,
            middleware=[cors] if origins else [],
            exception_handlers={HTTPException: _answer_refusal},
        )

    async def _evaluate_all(self, request: Request) -> Response:
        caller = await self._gate.admit(request)
        claimed = _ofrep.read_context(await read_body(request, _ofrep.MAX_REQUEST_BYTES))
        context = caller.context(claimed)
        flags = await self._flags.evaluate_all(context)
        body = _ofrep.write_all(flags, context, explains=isinstance(caller, Service))
        return _unless_unchanged(request, body, _JSON)

    async def _evaluate_one(self, request: Request) -> Response:
        caller = await self._gate.admit(request)
        claimed = _ofrep.read_context(await read_body(request, _ofrep.MAX_REQUEST_BYTES))
        if isinstance(caller, Browser):
            self._rate_limit.spend(caller, 1)  # This evaluation records an exposure.
        details = await self._flags.evaluate(request.path_params["key"], caller.context(claimed))
        body = _ofrep.write_one(details, explains=isinstance(caller, Service))
        return Response(body, 400 if details.error_code else 200, media_type=_JSON)

    async def _collect(self, request: Request) -> Response:
        caller = await self._gate.admit(request)
        limits = BROWSER_LIMITS if isinstance(caller, Browser) else SERVICE_LIMITS
        batch = read_batch(await read_body(request, limits.batch_bytes), limits)
        if isinstance(caller, Browser):
            self._rate_limit.spend(caller, len(batch.events))
        self._check_sinks()
        receipt = await self._collector.collect(caller, batch, limits)
        if isinstance(caller, Browser):
            self._rate_limit.give_back(caller, len(receipt.retry))
        if receipt.retry and len(receipt.retry) == len(batch.events):
            raise Refusal(503, "the provider cannot answer, so exposures cannot be checked")
        must_persist = isinstance(caller, Service) and _private.has_spool(self._api)
        if must_persist and not await self._api.persist():
            raise Refusal(503, "the events could not all be written to the spool")
        return _json(receipt)

    def _check_sinks(self) -> None:
        states = {sink["state"] for sink in self._api.health()["sinks"].values()}
        if states == {"stopped"}:
            raise Refusal(503, "the server has stopped taking events")
        if not states:
            message = "The server discards the events that it gets: its instance has no exporter"
            self._warnings.warn("no sink", message)

    async def _client_script(self, request: Request) -> Response:
        return _unless_unchanged(request, self._script, "text/javascript")

    async def _health(self, request: Request) -> Response:
        health = self._api.health()
        # The rest names the sinks and quotes their errors, which is not for the public.
        shown = health if self._gate.has_key(request) else {"ok": health["ok"]}
        return _json({**shown, "refused": self._collector.refused}, 200 if health["ok"] else 503)


def _unless_unchanged(request: Request, body: bytes, media_type: str) -> Response:
    etag = _ofrep.etag_of(body)
    headers = {"ETag": etag, "Cache-Control": "private, no-cache"}
    # The header may list several tags, and a proxy that compresses puts W/ before ours.
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=media_type)


async def _answer_refusal(request: Request, error: Exception) -> Response:
    """Write any refusal, the router's and `identify`'s too, as OFREP writes an error."""
    assert isinstance(error, HTTPException)
    code = error.code if isinstance(error, Refusal) else ErrorCode.GENERAL
    fields = {"errorCode": code, "errorDetails": str(error.detail)}
    if "key" in request.path_params:
        fields["key"] = str(request.path_params["key"])
    return _json(fields, error.status_code, error.headers)


def _json(data: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(data), status, headers, _JSON)
