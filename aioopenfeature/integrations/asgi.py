"""Middleware for any ASGI application."""

from aioopenfeature.integrations import _lifespan, _shared

__all__ = ["OpenFeatureMiddleware"]


class OpenFeatureMiddleware:
    """Runs an instance for as long as the server, and gives each request its own context.

    The instance starts before the application's own lifespan, if it has one, and stops after it.

    Args:
        app: The ASGI application to wrap.
        api: The instance. By default the process-wide one.
        context: A `def` or `async def` from an HTTP or WebSocket scope to an evaluation context, a
            mapping or None. It runs on the loop. If it raises, the request has no context.
    """

    def __init__(
        self,
        app: _lifespan.App,
        api: _shared.Api = None,
        context: _shared.ContextFunction[_lifespan.Scope] | None = None,
    ) -> None:
        if not callable(app):
            raise TypeError(f"app must be an ASGI application, not a {type(app).__name__}")
        self.app = app
        self._api = _shared.instance_of(api)
        self._source = None if context is None else _shared.ContextSource(self._api, context)
        _lifespan.stop_with_daphne(self._api)

    async def __call__(
        self, scope: _lifespan.Scope, receive: _lifespan.Receive, send: _lifespan.Send
    ) -> None:
        api = self._api
        if scope["type"] == "lifespan":
            return await _lifespan.Lifespan(api, receive, send).run(self.app, scope)
        # A server may start this task from the connection's last request, with that user's context
        # variables. So what is there is kept only if an outer middleware of ours put it there.
        is_nested = scope.get(_shared.SCOPE_KEY) is api
        scope[_shared.SCOPE_KEY] = api
        with api.transaction_context(api.get_transaction_context() if is_nested else None):
            if self._source is not None:
                await self._source.apply(scope)
            await self.app(scope, receive, send)
