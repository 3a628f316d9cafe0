"""Who is calling: a service that has a key, or a browser whose user `identify` knows."""

import hmac
from collections.abc import Mapping, Sequence
from hashlib import sha256
from inspect import isawaitable
from traceback import walk_tb
from typing import Any, TypeAlias

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request

from aioopenfeature import ErrorCode, EvaluationContext, OpenFeature
from aioopenfeature.integrations._shared import ContextFunction
from aioopenfeature.server._bodies import Refusal
from aioopenfeature.server._warnings import Warnings

_NOBODY = EvaluationContext()


@attrs.frozen
class Service:
    """A caller that has an API key. It is believed."""

    def context(self, claimed: Mapping[str, Any]) -> EvaluationContext:
        """Give the context that a body describes."""
        for name in ("targetingKey", "targeting_key"):
            if type(claimed.get(name)) not in (str, int, type(None)):
                raise Refusal(400, f"{name} must be a string", ErrorCode.INVALID_CONTEXT)
        return _NOBODY.merge(claimed)


@attrs.frozen
class Browser:
    """A caller that `identify` knows. Of what it says about itself, only some attributes count."""

    user: EvaluationContext
    _attributes: Sequence[str]

    def context(self, claimed: Mapping[str, Any]) -> EvaluationContext:
        """Give the user's context, with the allowed attributes that it does not have already."""
        allowed = {name: claimed[name] for name in self._attributes if name in claimed}
        return EvaluationContext(None, allowed).merge(self.user) if allowed else self.user


Caller: TypeAlias = Service | Browser


class Gate:
    """Lets a request in as a `Caller`, or refuses it."""

    def __init__(
        self,
        api: OpenFeature,
        identify: ContextFunction[Request] | None,
        attributes: Sequence[str],
        origins: Sequence[str],
        api_keys: Sequence[str],
    ) -> None:
        self._api = api
        self._identify = identify
        self._attributes = attributes
        self._origins = origins
        # Digests have one length, so the time that a comparison takes says nothing of a key's.
        self._key_digests = [_digest(key) for key in api_keys]
        self._warnings = Warnings()

    async def admit(self, request: Request) -> Caller:
        if not self._is_from_an_allowed_origin(request):
            raise Refusal(403, "this origin may not call the server: it is not in origins")
        if self.has_key(request):
            # The application's middleware took the service for a visitor, and not for the user
            # that it asks about. The server's own middleware puts that context back afterwards.
            self._api.set_transaction_context(None)
            return Service()
        if self._identify is None:
            raise _unauthorized("send an API key, as a bearer token or in X-API-Key")
        found = await self._ask(self._identify, request)
        if found is None:
            raise _unauthorized("the request has neither a known user nor a valid API key")
        user = self._api.get_transaction_context().merge(found)
        if not user.targeting_key:
            raise _unauthorized("identify gave a context with no targeting key")
        return Browser(user, self._attributes)

    def has_key(self, request: Request) -> bool:
        offered = [request.headers.get("x-api-key", "")]
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offered.append(token)
        # This is a list, so that every key is compared, whichever of them matches.
        matches = [
            hmac.compare_digest(_digest(text.strip()), known)
            for known in self._key_digests
            for text in offered
        ]
        return any(matches)

    def _is_from_an_allowed_origin(self, request: Request) -> bool:
        """CORS only keeps a foreign page from reading answers. Its posts arrive, with cookies."""
        origin = request.headers.get("origin")
        if origin in self._origins:
            return True
        # No page can forge this header, and it holds behind a proxy that rewrites Host.
        if site := request.headers.get("sec-fetch-site"):
            return site == "same-origin"
        if origin is None:  # Browsers name an origin in every POST, so this is no browser.
            return True
        return origin.partition("://")[2] == request.headers.get("host")

    async def _ask(
        self, identify: ContextFunction[Request], request: Request
    ) -> EvaluationContext | Mapping[str, Any] | None:
        try:
            found = identify(request)
            if isawaitable(found):
                found = await found
        except HTTPException:
            raise
        except Exception as error:
            # Its message may quote a token or a cookie, so the log gets its type and its place.
            *_, (frame, line) = walk_tb(error.__traceback__)
            fault = f"raised {type(error).__name__} ({frame.f_code.co_filename}, line {line})"
        else:
            if isinstance(found, EvaluationContext | Mapping | None):
                return found
            fault = (
                f'returned a {type(found).__name__}, not a context like {{"targeting_key": ...}}'
            )
        self._warnings.warn("identify", f"The server's identify {fault}, so it answered 500")
        raise Refusal(500, "the server could not identify the user: its log says why")


def _unauthorized(message: str) -> Refusal:
    return Refusal(401, message, headers={"WWW-Authenticate": "Bearer"})


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
