"""aiohttp's server. Needs the extra `aiohttp`."""

from collections import abc as _abc

from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _shared

with _needs_extra("aiohttp", __name__):
    from aiohttp import typedefs as _typedefs
    from aiohttp import web as _web

__all__ = ["setup"]


def setup(
    app: _web.Application,
    api: _shared.Api = None,
    context: _shared.ContextFunction[_web.Request] | None = None,
) -> None:
    """Run an instance for as long as `app`, and give each request its own context.

    The instance starts before the application's start-up handlers, and stops after its clean-up.

    Args:
        app: An application that has not started.
        api: The instance. By default the process-wide one.
        context: A `def` or `async def` from the request to an evaluation context, a mapping or
            None. It runs after the middlewares that `app` has so far. If it raises, the request
            has no context.
    """
    if not isinstance(app, _web.Application):
        raise TypeError(f"app must be an aiohttp.web.Application, not a {type(app).__name__}")
    if app.middlewares.frozen:
        raise RuntimeError("call setup() before the application starts, or is added to another")
    instance = _shared.instance_of(api)
    if context is not None:
        app.middlewares.append(_middleware(_shared.ContextSource(instance, context)))
    app.cleanup_ctx.insert(0, _Runner(_shared.Lifetime(instance)).run)


def _middleware(source: _shared.ContextSource[_web.Request]) -> _typedefs.Middleware:
    @_web.middleware
    async def set_context(request: _web.Request, handler: _typedefs.Handler) -> _web.StreamResponse:
        # aiohttp gives each request a task that inherits nothing from the one before. So the
        # context can stay set, for a body that is generated after the handler has returned.
        await source.apply(request)
        return await handler(request)

    return set_context


class _Runner:
    """aiohttp runs `on_cleanup` handlers after the clean-up contexts, and those may track too."""

    def __init__(self, lifetime: _shared.Lifetime) -> None:
        self._lifetime = lifetime
        self._handlers: list[_abc.Callable[[_web.Application], _abc.Awaitable[object]]] = []

    async def run(self, app: _web.Application) -> _abc.AsyncIterator[None]:
        await self._lifetime.begin()
        if not app.on_cleanup.frozen and not self._handlers:
            self._handlers = list(app.on_cleanup)
            app.on_cleanup.clear()
            app.on_cleanup.append(self._clean_up)
        yield
        # A sub-application's handlers cannot be wrapped, and after a failed start none is called.
        if not (self._handlers and app.on_cleanup.frozen):
            await self._lifetime.end()

    async def _clean_up(self, app: _web.Application) -> None:
        try:
            for handler in self._handlers:
                await handler(app)
        finally:
            await self._lifetime.end()
