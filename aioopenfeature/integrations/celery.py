"""Celery. Needs the extra `celery`."""

import functools as _functools
import inspect as _inspect
import os as _os
import typing as _t
from collections import abc as _abc
from contextvars import ContextVar as _ContextVar

from aioopenfeature import OpenFeature as _OpenFeature
from aioopenfeature._extras import needs_extra as _needs_extra
from aioopenfeature.integrations import _header, _private, _shared

with _needs_extra("celery", __name__):
    import celery as _celery
    from celery import signals as _signals
    from celery.backends.base import Backend as _Backend

__all__ = ["setup"]

#: The attribute that holds the instance on an application, and the open scope on a task's request.
_OURS = "_aioopenfeature"
#: The instance that was last set up for an application of each name.
_by_name: dict[str | None, _OpenFeature] = {}
#: The header for the message that `send_task` is sending, if its application is set up.
_outgoing: _ContextVar[str | None] = _ContextVar("aioopenfeature outgoing header", default=None)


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
        _wrap_send_task(app)
    setattr(app, _OURS, instance)
    _by_name[app.main] = instance
    _wrap_backends()
    _signals.before_task_publish.connect(_add_header)
    _signals.task_prerun.connect(_enter_task)
    _signals.task_postrun.connect(_leave_task)
    _signals.worker_process_init.connect(_prepare_child)
    _signals.worker_shutdown.connect(_flush_worker)


# Sending a task.


def _current_header(api: _OpenFeature) -> str:
    return _header.encode(_private.exportable_context(api))


def _wrap_send_task(app: _celery.Celery) -> None:
    """Choose each message's header here, where the application is known. Celery's signal adds it.

    Passing it in `headers` would make Celery drop the headers of the task's route.
    """
    earlier_wrapper = vars(app).get("send_task")

    @_functools.wraps(app.send_task)
    def send_task(*arguments: object, **options: _t.Any) -> object:
        # A retry, or the next step of a workflow, has its header already.
        if _header.NAME in (options.get("headers") or {}):
            others = dict(options.pop("headers"))
            header = others.pop(_header.NAME)
            if others:
                options["headers"] = others
        else:
            header = _current_header(getattr(app, _OURS))
        send = earlier_wrapper or _send_task_of_class(app)
        token = _outgoing.set(header)
        try:
            return send(*arguments, **options)
        finally:
            _outgoing.reset(token)

    app.send_task = send_task


def _send_task_of_class(app: _celery.Celery) -> _t.Any:
    """Look the method up for each call, because tests and tracers patch it on the class."""
    method = _inspect.getattr_static(type(app), "send_task")
    if hasattr(method, "__get__"):
        return method.__get__(app, type(app))
    return method  # A mock, which Python would not bind either.


def _add_header(headers: dict[str, object], **_: object) -> None:
    header = _outgoing.get()
    if header is not None:
        headers[_header.NAME] = header


# Running a task.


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


# Error callbacks.


@_functools.cache
def _wrap_backends() -> None:
    """Give error callbacks the caller's context. Celery has no signal for them.

    It calls them as plain functions while it records how a task ended: after the task has perhaps
    set another context, or in the main process if the task was killed. A task that succeeds or is
    revoked can also set off those of its chord. Each thread makes its own backend, so the class is
    wrapped, and it behaves as before for applications that are not set up.
    """
    for name in ("mark_as_done", "mark_as_failure", "mark_as_revoked"):
        setattr(_Backend, name, _in_callers_context(getattr(_Backend, name)))


def _in_callers_context(method: _abc.Callable[..., object]) -> _abc.Callable[..., object]:
    signature = _inspect.signature(method)

    @_functools.wraps(method)
    def wrapper(backend: _t.Any, *arguments: object, **options: object) -> object:
        api = getattr(backend.app, _OURS, None)
        request = signature.bind(backend, *arguments, **options).arguments.get("request")
        has_callbacks = getattr(request, "errbacks", None) or getattr(request, "chord", None)
        if api is None or not has_callbacks:
            return method(backend, *arguments, **options)
        headers = getattr(request, "headers", None) or {}
        with api.transaction_context(_header.decode(headers.get(_header.NAME, _header.EMPTY))):
            return method(backend, *arguments, **options)

    return wrapper


# The worker's processes.


def _prepare_child(**_: object) -> None:
    app = _celery.current_app._get_current_object()
    if _os.environ.get("FORKED_BY_MULTIPROCESSING") and app.main in _by_name:
        setup(app, _by_name[app.main])  # A child that is spawned, not forked, runs a copy of `app`.
    # Connected this late, it comes after the application's own handlers, which may track.
    _signals.worker_process_shutdown.connect(_deliver_from_child)


def _deliver_from_child(**_: object) -> None:
    _shared.deliver_from_child()


def _flush_worker(sender: _t.Any, **_: object) -> None:
    """The solo and threads pools deliver at exit, but SIGHUP replaces their process before that."""
    if (api := getattr(sender.app, _OURS, None)) is None:
        return
    if any(sink["pending"] and sink["state"] != "down" for sink in api.health()["sinks"].values()):
        api.get_sync_client().flush()
