"""Middleware for any WSGI application."""

import typing as _t
from collections import abc as _abc
from inspect import iscoroutinefunction as _iscoroutinefunction
from wsgiref import types as _wsgi

from aioopenfeature.integrations import _body, _private, _shared

__all__ = ["OpenFeatureMiddleware"]

_FILE_WRAPPER = "wsgi.file_wrapper"


class OpenFeatureMiddleware:
    """Gives each request its own context, until its response is closed.

    The instance starts with the first request in each process, and delivers as that process exits.

    Args:
        app: The WSGI application to wrap.
        api: The instance. By default the process-wide one.
        context: A `def` from the environ to an evaluation context, a mapping or None. If it raises,
            the request has no context.
    """

    def __init__(
        self,
        app: _wsgi.WSGIApplication,
        api: _shared.Api = None,
        context: _shared.SyncContextFunction[_wsgi.WSGIEnvironment] | None = None,
    ) -> None:
        if not callable(app):
            raise TypeError(f"app must be a WSGI application, not a {type(app).__name__}")
        if _iscoroutinefunction(context):
            raise TypeError("context must be a plain def, because WSGI cannot await an async def")
        self.app = app
        self._api = _shared.instance_of(api)
        self._source = None if context is None else _shared.ContextSource(self._api, context)

    def __call__(
        self, environ: _wsgi.WSGIEnvironment, start_response: _wsgi.StartResponse
    ) -> _abc.Iterable[bytes]:
        api = self._api
        _private.run_in_background(api)
        # What the thread holds may be an earlier request's, unless a middleware of ours set it.
        is_nested = environ.get(_shared.SCOPE_KEY) is api
        environ[_shared.SCOPE_KEY] = api
        with api.transaction_context(api.get_transaction_context() if is_nested else None):
            if self._source is not None:
                self._source.apply_sync(environ)
            body, is_file = _call(self.app, environ, start_response)
            # A server must get these as they are, to use `sendfile` or to count a list's length.
            if is_file or type(body) in (list, tuple):
                return body
            return _Body(body, _body.BodyContext(api))


def _call(
    app: _wsgi.WSGIApplication, environ: _wsgi.WSGIEnvironment, start_response: _wsgi.StartResponse
) -> tuple[_abc.Iterable[bytes], bool]:
    """Give the application's body, and whether the server's `wsgi.file_wrapper` made it."""
    file_wrapper = environ.get(_FILE_WRAPPER)
    if file_wrapper is None:
        return app(environ, start_response), False
    if isinstance(file_wrapper, type):
        body = app(environ, start_response)
        return body, isinstance(body, file_wrapper)

    # Any callable will do. uWSGI's is a function, and uWSGI knows its result only by identity.
    files = []

    def note_file(*arguments: object, **options: object) -> object:
        file = file_wrapper(*arguments, **options)
        files.append(file)
        return file

    environ[_FILE_WRAPPER] = note_file
    try:
        body = app(environ, start_response)
    finally:
        environ[_FILE_WRAPPER] = file_wrapper
    return body, any(body is file for file in files)


class _Body:
    def __init__(self, body: _t.Any, context: _body.BodyContext) -> None:
        self._body = body
        self._context = context

    def __iter__(self) -> _abc.Iterator[bytes]:
        return self._context.chunks(self._body)

    def close(self) -> None:
        if hasattr(self._body, "close"):
            self._context.call(self._body.close)
