"""One helper process that calls obstore for a forked child, in which obstore would hang.

obstore starts its threads once in a process, with no way to start them again after a fork.
`multiprocessing` will not do for the helper: a daemonic worker may not use it, and it would import
the application's main module again.

Each call hands the helper a socket of its own, so calls overlap and need no numbering. The
helper ends when its parent does, however that ends, because its standard input then closes.
"""

import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar, cast

from aioopenfeature._concurrency import green, native
from aioopenfeature._concurrency.fork import abandon, after_fork
from aioopenfeature._concurrency.uwsgi import IS_UNDER_UWSGI

T = TypeVar("T")


def _python() -> str:
    """Give this interpreter's program. uWSGI puts its own in `sys.executable`."""
    if IS_UNDER_UWSGI and not os.path.basename(sys.executable).startswith("python"):
        return os.path.join(sys.exec_prefix, "bin", f"python{sysconfig.get_python_version()}")
    return sys.executable


class _Helper:
    def __init__(self) -> None:
        self.control, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [_python(), "-P", "-c", f"from {__name__} import serve; serve()"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
                start_new_session=True,  # Ctrl-C must leave it there for the last uploads.
            )
        abandon(self)  # It serves until the exit, where its finalisers would only warn.


_lock = native.Lock()
_helper: _Helper | None = None


def call(function: Callable[..., T], store: object, *arguments: object) -> T:
    """Have the helper run `function(store, *arguments)`. This starts it, if it is not running."""
    request = function, pickle.dumps(store), arguments
    ours, theirs = socket.socketpair()
    with ours:
        try:
            with theirs:
                _hand_over(theirs)
            ours.settimeout(None)  # Whatever default the application has set.
            ours.sendall(pickle.dumps(request))
            with ours.makefile("rb") as answer:
                result, error = pickle.load(answer)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            error = "the process that calls the object store ended"
    if error is not None:
        raise OSError(error)
    return cast(T, result)


def is_refused_login(error: Exception) -> bool:
    """Whether to make the store anew: it reads a file of credentials only when it is made."""
    return bool(re.search(r"status code: 40[013]", str(error)))


def _hand_over(connection: socket.socket) -> None:
    global _helper
    with _lock:
        if _helper is None or _helper.process.poll() is not None:
            if _helper is not None:
                _helper.control.close()
            _helper = green.start_program(_Helper)
        socket.send_fds(_helper.control, [b"."], [connection.fileno()])


def _forget_helper() -> None:
    global _lock, _helper
    if _helper is not None:
        _helper.control.close()  # Or the parent's helper would live as long as this child.
    _lock, _helper = native.Lock(), None


after_fork(_forget_helper)


def serve() -> None:
    """Be the helper."""
    # A service manager sends this to every process at once, and the parent has yet to flush.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with socket.socket(fileno=sys.stdin.fileno()) as control:
        control.settimeout(None)
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            threading.Thread(target=_answer, args=descriptors, daemon=True).start()
    os._exit(0)  # Nobody waits for the calls that are under way.


#: The same settings give the same store, and so its connections and credentials are reused.
_load_store = lru_cache(maxsize=32)(pickle.loads)


def _answer(descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as connection, suppress(OSError):
        connection.settimeout(None)
        result = why = None
        try:
            with connection.makefile("rb") as request:
                function, store, arguments = pickle.load(request)
            result = function(_load_store(store), *arguments)
        except Exception as error:
            why = str(error) or type(error).__name__
            if is_refused_login(error):
                _load_store.cache_clear()
        connection.sendall(pickle.dumps((result, why)))
