"""Catches blocking calls that a plugin makes on the event loop, without measuring time."""

import io
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_FUNCTIONS = {
    *("sleep", "select", "getaddrinfo", "gethostbyname"),
    *("open", "fsync", "fdatasync", "mkdir", "rename", "replace"),
}
_MODULES = {"time", "select", "_socket", "io", "_io", "posix", "nt"}
_TRANSFERS = {"connect", "read", "recv", "recv_into", "send", "sendall", "write"}
_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)


@contextmanager
def blocking_calls(plugin: object) -> Iterator[set[str]]:
    """Collect the sleeps and the file and socket calls under `plugin`'s methods in this thread.

    A wait inside a C library is out of sight, and imports are let through.
    """
    found: set[str] = set()

    def watch(frame: FrameType, event: str, function: object) -> None:
        if event == "c_call" and _blocks(function, frame) and (method := _method_of(plugin, frame)):
            found.add(f"{getattr(function, '__qualname__', function)}() under {method}()")

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(previous)


def _blocks(function: object, caller: FrameType) -> bool:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if name == "getaddrinfo" and caller.f_locals.get("flags", 0) & socket.AI_NUMERICHOST:
        return False  # It asks no resolver. trio parses an IP address in this way.
    if name in _FUNCTIONS:
        return getattr(function, "__module__", None) in _MODULES
    if name not in _TRANSFERS:
        return False
    if isinstance(owner, socket.socket):
        return owner.gettimeout() != 0
    return isinstance(owner, _FILES) and owner is not sys.stderr


def _method_of(plugin: object, frame: FrameType | None) -> str | None:
    while frame is not None:
        code = frame.f_code
        if code.co_filename.startswith("<frozen importlib"):
            return None
        if code.co_argcount and frame.f_locals.get(code.co_varnames[0]) is plugin:
            return code.co_qualname
        frame = frame.f_back
    return None
