"""Django, under WSGI or ASGI. Needs the extra `django`.

Two optional settings, each an object or its dotted path:

- `OPENFEATURE_API`: the instance. By default the process-wide one.
- `OPENFEATURE_CONTEXT`: a `def` or `async def` from the request to an evaluation context, a mapping
  or None. A `def` runs in Django's thread, where it may use `request.user` and the ORM. By default
  the targeting key is the primary key of the user who is signed in, or whom the view signs in.
"""

import typing as _t
from collections import abc as _abc
from contextlib import AbstractContextManager as _AbstractContextManager
from contextlib import nullcontext as _nullcontext
from functools import partial as _partial
from inspect import isawaitable as _isawaitable

from aioopenfeature import EvaluationContext as _EvaluationContext
from aioopenfeature import OpenFeature as _OpenFeature
from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _body, _private, _shared
from aioopenfeature.integrations import asgi as _asgi

with _needs_extra("django", __name__):
    from asgiref import sync as _sync
    from django.conf import settings as _settings
    from django.core.asgi import get_asgi_application as _get_django_application
    from django.core.exceptions import ImproperlyConfigured as _ImproperlyConfigured
    from django.http import FileResponse as _FileResponse
    from django.utils.module_loading import import_string as _import_string

    from aioopenfeature.integrations import _sign_in

__all__ = ["OpenFeatureMiddleware", "get_asgi_application"]

_AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"


def get_asgi_application() -> _asgi.OpenFeatureMiddleware:
    """Django's function of this name, with a lifespan that starts and stops the instance."""
    application = _get_django_application()
    return _asgi.OpenFeatureMiddleware(application, _instance())


class OpenFeatureMiddleware:
    """Gives each request its own context. List it in `MIDDLEWARE`, after authentication."""

    async_capable = True
    sync_capable = True

    def __init__(self, get_response: _abc.Callable[[_t.Any], _t.Any]) -> None:
        _check_order(f"{type(self).__module__}.{type(self).__qualname__}")
        self._get_response = get_response
        self._api = _instance()
        self._has_warned = False
        function = _setting("OPENFEATURE_CONTEXT", _shared.check_function)
        self._has_default_context = function is None
        if function is None:
            function = _sign_in.signed_in_user
        self._respond: _abc.Callable[[_t.Any], _t.Any]
        if _sync.iscoroutinefunction(get_response):
            _sync.markcoroutinefunction(self)
            self._respond, function = self._respond_async, _for_the_loop(function)
        else:
            self._respond, function = self._respond_sync, _for_a_thread(function)
        self._source = _shared.ContextSource(self._api, function)

    def __call__(self, request: _t.Any) -> _t.Any:
        return self._respond(request)

    def _respond_sync(self, request: _t.Any) -> _t.Any:
        with self._begin(request):
            self._source.apply_sync(request)
            with self._following_sign_ins(request):
                response = self._keep_context(self._get_response(request))
        if _is_from_sync_test_client(request):
            self._api.get_sync_client().flush()
        return response

    async def _respond_async(self, request: _t.Any) -> _t.Any:
        with self._begin(request):
            await self._source.apply(request)
            with self._following_sign_ins(request):
                response = self._keep_context(await self._get_response(request))
        if _is_from_sync_test_client(request):
            await self._api.flush()
        return response

    def _begin(self, request: _t.Any) -> _AbstractContextManager[_EvaluationContext]:
        api, scope = self._api, getattr(request, "scope", None)
        # A context is kept only if an ASGI or WSGI middleware of ours has vouched for it.
        is_nested = (request.META if scope is None else scope).get(_shared.SCOPE_KEY) is api
        if scope is None:
            _private.run_in_background(api)
        elif not (is_nested or self._has_warned or _is_from_test_client(request)):
            self._has_warned = True
            _shared.logger.warning(
                "Nothing starts the OpenFeature instance with this server, or delivers its events "
                "at shutdown. In asgi.py, import get_asgi_application from %s. This is said once.",
                __name__,
            )
        return api.transaction_context(api.get_transaction_context() if is_nested else None)

    def _following_sign_ins(self, request: _t.Any) -> _AbstractContextManager[None]:
        """A project's own function is not called again: it may need the ORM, or to be awaited."""
        if self._has_default_context:
            return _sign_in.following(self._api, request)
        return _nullcontext()

    def _keep_context(self, response: _t.Any) -> _t.Any:
        """A streamed body is generated, and closed, after every middleware has returned."""
        if response.streaming and not isinstance(response, _FileResponse):
            context = _body.BodyContext(self._api)
            stream = context.async_chunks if response.is_async else context.chunks
            response.streaming_content = stream(response.streaming_content)
            response.close = _partial(context.call, response.close)
        return response


def _is_from_test_client(request: object) -> bool:
    return hasattr(request, "_dont_enforce_csrf_checks")  # Django's test clients set it on each.


def _is_from_sync_test_client(request: object) -> bool:
    """Such a request's events are delivered at once, because the test may look for them next."""
    return _is_from_test_client(request) and not hasattr(request, "scope")


def _for_the_loop(function: _shared.ContextFunction[_t.Any]) -> _shared.ContextFunction[_t.Any]:
    if _sync.iscoroutinefunction(function):
        return function
    # Through a lambda, because `sync_to_async` refuses an object with an async `__call__`.
    in_thread: _abc.Callable[..., _t.Any] = _sync.sync_to_async(lambda request: function(request))
    return in_thread


def _for_a_thread(function: _shared.ContextFunction[_t.Any]) -> _shared.ContextFunction[_t.Any]:
    async def wait(found: _t.Any) -> _t.Any:
        return await found

    def call(request: _t.Any) -> _t.Any:
        found = function(request)
        return _sync.async_to_sync(wait)(found) if _isawaitable(found) else found

    return call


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
