"""Celery. Needs the extra `celery`."""

import functools as _functools
import os as _os
import signal as _signal
import typing as _t
from collections import abc as _abc

from aioopenfeature import OpenFeature as _OpenFeature
from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _header, _private, _shared

with _needs_extra("celery", __name__):
    import celery as _celery
    from celery import signals as _signals

__all__ = ["setup"]

#: The attribute that holds the instance on an application, and the open scope on a task's request.
_OURS = "_aioopenfeature"
#: The instance that was last set up for an application of each name.
_by_name: dict[str | None, _OpenFeature] = {}


def setup(app: _celery.Celery, api: _shared.Api = None) -> None:
    """Run each task with the transaction context of whoever queued it, less `private_attributes`.

    Call it where `app` is made, so that both the callers and the workers do. The instance starts
    with the first task in each process, and delivers before that process exits.

    Args:
        app: The Celery application.
        api: The instance. By default the process-wide one.
    """
    if not isinstance(app, _celery.Celery):
        raise TypeError(f"app must be a celery.Celery, not a {type(app).__name__}")
    instance = _shared.instance_of(api)
    if not hasattr(app, _OURS):
        # Celery's signal for this does not say which application is sending.
        app.send_task = _with_header(app, app.send_task)
    setattr(app, _OURS, instance)
    _by_name[app.main] = instance
    _signals.task_prerun.connect(_enter_task)
    _signals.task_postrun.connect(_leave_task)
    _signals.worker_process_init.connect(_prepare_child)
    _signals.worker_shutdown.connect(_flush_worker)


def _current_header(api: _OpenFeature) -> str:
    return _header.encode(_private.without_private_attributes(api, api.get_transaction_context()))


def _with_header(
    app: _celery.Celery, send: _abc.Callable[..., object]
) -> _abc.Callable[..., object]:
    @_functools.wraps(send)
    def send_task(*arguments: object, headers: _t.Any = None, **options: object) -> object:
        # A retry, or the next step of a workflow, has its header already.
        headers = {_header.NAME: _current_header(getattr(app, _OURS)), **(headers or {})}
        return send(*arguments, headers=headers, **options)

    return send_task


def _enter_task(task: _t.Any, **_: object) -> None:
    if (api := getattr(task.app, _OURS, None)) is None:
        return
    request = task.request
    if not request.is_eager:
        _private.run_in_background(api)
    otherwise = _current_header(api) if request.is_eager else _header.EMPTY
    request.headers = {_header.NAME: otherwise, **(request.headers or {})}
    header = request.headers[_header.NAME]
    scope = api.transaction_context(_header.decode(header))
    scope.__enter__()
    setattr(request, _OURS, scope)
    # The worker sends these for the caller, so they must not get a context that this task sets.
    for name in ("callbacks", "errbacks", "chord"):
        setattr(request, name, _stamped(getattr(request, name), header))
    if request.chain:  # The next step is the last in the list, and passes the header on in turn.
        request.chain = [*request.chain[:-1], _stamped(request.chain[-1], header)]


def _leave_task(task: _t.Any, **_: object) -> None:
    if scope := vars(task.request).pop(_OURS, None):
        scope.__exit__(None, None, None)


def _stamped(work: _t.Any, header: str) -> _t.Any:
    """Copy a signature, or a list of them, with the header on each task in it."""
    if isinstance(work, list | tuple):
        return [_stamped(one, header) for one in work]
    if not isinstance(work, dict):
        return work
    if work.get("subtask_type"):  # A chain, group or chord.
        parts = work["kwargs"].keys() & {"tasks", "header", "body"}
        stamped = {part: _stamped(work["kwargs"][part], header) for part in parts}
        copy = {**work, "kwargs": {**work["kwargs"], **stamped}}
    else:
        options = work.get("options") or {}
        headers = {_header.NAME: header, **(options.get("headers") or {})}
        copy = {**work, "options": {**options, "headers": headers}}
    return _celery.signature(copy, app=work._app) if isinstance(work, _celery.Signature) else copy


def _prepare_child(**_: object) -> None:
    app = _celery.current_app._get_current_object()
    if _os.environ.get("FORKED_BY_MULTIPROCESSING") and app.main in _by_name:
        setup(app, _by_name[app.main])  # A child that is spawned, not forked, runs a copy of `app`.
    # Connected this late, it comes after the application's own handlers, which may track.
    _signals.worker_process_shutdown.connect(_deliver_from_child)


def _deliver_from_child(**_: object) -> None:
    """A child of the prefork pool skips `atexit`. It is leaving anyway, so SIGTERM can wait."""
    handler = _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
    try:
        _private.deliver_before_exit()
    finally:
        _signal.signal(_signal.SIGTERM, handler)


def _flush_worker(sender: _t.Any, **_: object) -> None:
    """The solo and threads pools deliver at exit, but SIGHUP replaces their process before that."""
    if (api := getattr(sender.app, _OURS, None)) is None:
        return
    if any(sink["pending"] and sink["state"] != "down" for sink in api.health()["sinks"].values()):
        api.get_sync_client().flush()
