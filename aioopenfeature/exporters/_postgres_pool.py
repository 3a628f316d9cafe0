"""The PostgreSQL exporter's connections."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

if TYPE_CHECKING:
    import psycopg

Connection: TypeAlias = "psycopg.Connection[Any]"


class Link:
    """A connection, with a way for another thread to end a call that hangs on it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._lock = threading.Lock()
        # A descriptor of our own, because libpq may close its one at any time.
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))

    def interrupt(self) -> None:
        with self._lock, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.connection.close()
        with self._lock:
            self._socket.close()


class Pool:
    """The connections that are not in use. One is made whenever none is free."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._idle: list[Link] = []
        self._closed = False

    @contextmanager
    def transaction(self, in_use: list[Link]) -> Iterator[Connection]:
        """Lend a connection, and commit at the end. It is in `in_use` for that long."""
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        link = idle or Link(self._connect())
        in_use.append(link)
        try:
            link.connection.autocommit = False
            yield link.connection
            link.connection.commit()
        except BaseException:
            if link.connection.broken:  # Whatever ended this one has probably ended the others.
                self._close_idle()
            link.close()
            raise
        finally:
            in_use.clear()
        with self._lock:
            self._idle.append(link)
        if self._closed:
            self._close_idle()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for link in idle:
            link.close()


@contextmanager
def interrupting(in_use: list[Link]) -> Iterator[None]:
    """On cancellation, free the thread: psycopg would wait for ever on a server that hangs."""
    try:
        yield
    except anyio.get_cancelled_exc_class():
        for link in in_use.copy():
            link.interrupt()
        raise
