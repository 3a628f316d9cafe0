"""Django under ASGI. Needs the extra `django`.

Two optional settings, each an object or its dotted path:

- `OPENFEATURE_API`: the instance. By default the process-wide one.
- `OPENFEATURE_CONTEXT`: a `def` or `async def` from the request to an evaluation context, a mapping
  or None. A `def` runs in Django's thread, where it may use `request.user` and the ORM. By default
  the targeting key is the primary key of the user who is signed in.
"""

import typing as _t
from collections import abc as _abc

from aioopenfeature import EvaluationContext as _EvaluationContext
from aioopenfeature import OpenFeature as _OpenFeature
from aioopenfeature._support.extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _shared
from aioopenfeature.integrations import asgi as _asgi

with _needs_extra("django", __name__):
    from asgiref import sync as _sync
    from django.conf import settings as _settings
    from django.core.asgi import get_asgi_application as _get_django_application
    from django.core.exceptions import ImproperlyConfigured as _ImproperlyConfigured
    from django.http import FileResponse as _FileResponse
    from django.utils.module_loading import import_string as _import_string

__all__ = ["OpenFeatureMiddleware", "get_asgi_application"]

_AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"


def get_asgi_application() -> _asgi.OpenFeatureMiddleware:
    """Django's function of this name, with a lifespan that starts and stops the instance."""
    application = _get_django_application()
    return _asgi.OpenFeatureMiddleware(application, _instance())


class OpenFeatureMiddleware:
    """Gives each request its own context. List it in `MIDDLEWARE`, after authentication."""

    async_capable = True
    sync_capable = False

    def __init__(self, get_response: _abc.Callable[[_t.Any], _abc.Awaitable[_t.Any]]) -> None:
        _check_order(f"{type(self).__module__}.{type(self).__qualname__}")
        self._get_response = get_response
        self._api = _instance()
        self._source = _shared.ContextSource(self._api, _context_function())
        self._has_warned = False
        _sync.markcoroutinefunction(self)

    async def __call__(self, request: _t.Any) -> _t.Any:
        api = self._api
        # As in the ASGI middleware, a context is kept only if that one has vouched for it.
        is_nested = getattr(request, "scope", {}).get(_shared.SCOPE_KEY) is api
        if not (is_nested or self._has_warned or _is_from_test_client(request)):
            self._has_warned = True
            _shared.logger.warning(
                "Nothing starts the OpenFeature instance with this server, or delivers its events "
                "at shutdown. Serve under ASGI, and in asgi.py import get_asgi_application from "
                "%s. This is said once.",
                __name__,
            )
        with api.transaction_context(api.get_transaction_context() if is_nested else None):
            await self._source.apply(request)
            response = await self._get_response(request)
            if response.streaming and not isinstance(response, _FileResponse):
                # The body is generated after every middleware has returned.
                stream = _async_stream if response.is_async else _stream
                chunks = response.streaming_content
                response.streaming_content = stream(chunks, api, api.get_transaction_context())
            return response


def _is_from_test_client(request: object) -> bool:
    return hasattr(request, "_dont_enforce_csrf_checks")  # Django's test clients set it on each.


def _stream(
    chunks: _abc.Iterator[bytes], api: _OpenFeature, context: _EvaluationContext
) -> _abc.Iterator[bytes]:
    while True:
        with api.transaction_context(context):
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk


async def _async_stream(
    chunks: _abc.AsyncIterator[bytes], api: _OpenFeature, context: _EvaluationContext
) -> _abc.AsyncIterator[bytes]:
    while True:
        with api.transaction_context(context):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk


def _signed_in_user(request: _t.Any) -> _EvaluationContext | None:
    user = getattr(request, "user", None)
    return _EvaluationContext(user.pk) if user is not None and user.is_authenticated else None


def _context_function() -> _shared.ContextFunction[_t.Any]:
    given = _setting("OPENFEATURE_CONTEXT", _shared.check_function)
    function: _shared.ContextFunction[_t.Any] = given or _signed_in_user
    if _sync.iscoroutinefunction(function):
        return function
    # Through a lambda, because `sync_to_async` refuses an object with an async `__call__`.
    in_thread: _abc.Callable[..., _t.Any] = _sync.sync_to_async(lambda request: function(request))
    return in_thread


def _instance() -> _OpenFeature:
    return _shared.instance_of(_setting("OPENFEATURE_API", _shared.instance_of))


def _setting(name: str, check: _abc.Callable[[_t.Any, str], object]) -> _t.Any:
    value = getattr(_settings, name, None)
    try:
        value = _import_string(value) if isinstance(value, str) else value
    except ImportError as error:
        raise _ImproperlyConfigured(f"{name} cannot be imported: {error}") from error
    try:
        return None if value is None else check(value, name)
    except TypeError as error:
        raise _ImproperlyConfigured(str(error)) from None


def _check_order(ours: str) -> None:
    listed = list(_settings.MIDDLEWARE)
    if ours in listed and _AUTHENTICATION in listed[listed.index(ours) :]:
        raise _ImproperlyConfigured(
            f"In MIDDLEWARE, {ours} must come after {_AUTHENTICATION}, to see request.user"
        )
