"""FastAPI: the middleware, and a dependency that gives the client. Needs the extra `fastapi`."""

from functools import cache as _cache
from typing import Annotated as _Annotated

from aioopenfeature import AsyncClient as _AsyncClient
from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _shared
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware

with _needs_extra("fastapi", __name__):
    from fastapi import Depends as _Depends
    from fastapi.requests import HTTPConnection as _HTTPConnection

__all__ = ["FeatureClient", "OpenFeatureMiddleware", "get_client"]


async def get_client(connection: _HTTPConnection) -> _AsyncClient:
    """A dependency that gives a client of the middleware's instance, for this request alone."""
    api = connection.scope.get(_shared.SCOPE_KEY)
    if api is None:
        _warn_of_no_middleware()
        api = _shared.instance_of(None)
    return api.get_client()


#: Annotate a parameter of an endpoint or a dependency with this to receive the client.
FeatureClient = _Annotated[_AsyncClient, _Depends(get_client)]


@_cache
def _warn_of_no_middleware() -> None:
    _shared.logger.warning(
        "The application has no OpenFeatureMiddleware, so FeatureClient uses the process-wide "
        "instance, and nothing delivers its events at shutdown. "
        "Call app.add_middleware(OpenFeatureMiddleware). This is said once."
    )
