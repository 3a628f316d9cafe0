"""Flask. Needs the extra `flask`."""

from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _shared
from aioopenfeature.integrations import wsgi as _wsgi

with _needs_extra("flask", __name__):
    import flask as _flask

__all__ = ["setup"]


def setup(
    app: _flask.Flask,
    api: _shared.Api = None,
    context: _shared.ContextFunction[_flask.Request] | None = None,
) -> None:
    """Give each request its own context, and every template the sync client as `feature_flags`.

    The instance starts with the first request in each process, and delivers as that process exits.

    Args:
        app: An application that has not served a request.
        api: The instance. By default the process-wide one.
        context: A function from the request to an evaluation context, a mapping or None. It runs
            after the `before_request` functions that `app` has so far. If it raises, the request
            has no context. An `async def` needs `flask[async]`, as an async view does.
    """
    if not isinstance(app, _flask.Flask):
        raise TypeError(f"app must be a flask.Flask, not a {type(app).__name__}")
    if _shared.SCOPE_KEY in app.extensions:
        raise RuntimeError("setup() has been called for this application already")
    instance = _shared.instance_of(api)
    if context is not None:
        source = _shared.ContextSource(instance, app.ensure_sync(_shared.check_function(context)))
        app.before_request(lambda: source.apply_sync(_flask.request))
    app.add_template_global(instance.get_sync_client(), "feature_flags")  # type: ignore[arg-type]
    app.wsgi_app = _wsgi.OpenFeatureMiddleware(app.wsgi_app, instance)  # type: ignore[method-assign]
    app.extensions[_shared.SCOPE_KEY] = instance
