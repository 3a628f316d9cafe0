"""The base of exporters that send through a blocking client library."""

import logging
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Generic, TypeVar, TypeVarTuple

from aioopenfeature._concurrency.fork import abandon, after_fork
from aioopenfeature._concurrency.threads import PluginThread, ThreadPool
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import Accept, Exporter
from aioopenfeature.errors import (
    BatchRejectedError,
    BatchTooLargeError,
    PartialError,
    PermanentError,
    RetryableError,
)

C = TypeVar("C")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_SINK_ERRORS = (RetryableError, PartialError, BatchRejectedError, BatchTooLargeError)
#: Client libraries take no endless timeout.
_LONGEST_WAIT = 3600.0


class SetupError(PermanentError):
    """The destination is missing, or refuses our credentials.

    It fails `open`. Later it is retried: the events are not at fault, and someone may mend it.
    """


class CredentialsError(RetryableError):
    """The credentials have expired, or are not there yet. It is an outage even in `open`."""


class ClientExporter(Exporter, Generic[C]):
    """Owns a client from `open` to `close`, and calls it in threads.

    The methods that subclasses define are blocking, and run in those threads. A client reads its
    credentials only once, so it is replaced after a `SetupError` or a `CredentialsError`.
    """

    max_concurrency: int | None = 16

    def __init__(
        self,
        given: C | None,
        *,
        name: str | None,
        kinds: Iterable[str],
        delivery: Delivery | None,
        accept: Accept,
    ) -> None:
        super().__init__(name=name, kinds=kinds, delivery=delivery, accept=accept)
        self._given = given
        self._own: C | None = None
        self._warned = False
        # One more than the lane can use, so that `close` does not wait behind calls that hang.
        size = (self.max_concurrency or 1) + 1
        self._threads = ThreadPool(type(self).__name__, size, PluginThread())
        _exporters[id(self)] = self

    @cached_property
    def _lock(self) -> threading.Lock:
        """Made at first use, which is after gevent's patch: it is held while a client connects."""
        return threading.Lock()

    def _connect(self) -> C:
        """Make a client, unless the user gave one."""
        raise NotImplementedError

    def _check(self, client: C) -> None:
        """Raise if the destination cannot take events."""
        raise NotImplementedError

    def _disconnect(self, client: C) -> None:
        """Close a client that `_connect` made."""
        raise NotImplementedError

    def _translate(self, error: Exception) -> Exception | None:
        """Give the sink error for one of the library's, without event contents or secrets."""
        raise NotImplementedError

    @property
    def _timeout(self) -> float:
        """Seconds for the library: less than the lane's, so that the cause is known by then."""
        return min(self.effective_delivery.timeout, _LONGEST_WAIT) * 0.8

    def _warn_once(self, message: str) -> None:
        with self._lock:
            warned, self._warned = self._warned, True
        if not warned:
            logging.getLogger("aioopenfeature").warning("%s: %s", self.name, message)

    async def open(self) -> None:
        given_up = threading.Event()
        try:
            await self._threads.run(self._open, given_up)
        finally:
            given_up.set()

    async def close(self) -> None:
        await self._threads.run(self._close)

    async def _call(self, function: Callable[[C, *Ts], T], *args: *Ts) -> T:
        """Call `function` with the client, in a thread."""
        try:
            return await self._threads.run(lambda: self._translated(function, *args))
        except SetupError as error:
            raise RetryableError(str(error)) from None

    def _translated(self, function: Callable[[C, *Ts], T], *args: *Ts) -> T:
        client = None
        try:
            client = self._client()
            return function(client, *args)
        except (SetupError, *_SINK_ERRORS) as error:
            failure: Exception = error
        except Exception as error:
            if (translated := self._translate(error)) is None:
                raise
            failure = translated
        if client is not None and isinstance(failure, SetupError | CredentialsError):
            self._discard(client)
        # Outside the `except`, so that no traceback shows the library's text.
        raise failure

    def _client(self) -> C:
        if self._given is not None:
            return self._given
        with self._lock:
            if self._own is None:
                self._own = self._connect()
            return self._own

    def _open(self, given_up: threading.Event) -> None:
        # No `close` follows an `open` that failed or was cancelled.
        try:
            self._translated(self._check)
        except Exception as error:
            self._close()
            if isinstance(error, BatchRejectedError):  # No event was sent: the settings are bad.
                raise SetupError(f"{error}: check the destination") from None
            raise
        if given_up.is_set():
            self._close()

    def _close(self) -> None:
        with self._lock:  # Waits for a client that is being made.
            client = self._own
        if client is not None:
            self._discard(client)

    def _discard(self, client: C) -> None:
        """Close a client of our own, unless another thread has. The next call makes another."""
        with self._lock:
            if client is not self._own:
                return
            self._own = None
        self._disconnect(client)

    def _abandon(self) -> None:
        """In a forked child: forget the parent's client, and keep its finaliser from running."""
        vars(self).pop("_lock", None)
        client, self._own = self._own, None
        if client is not None:
            abandon(client)  # Or librdkafka would wait, at exit, for threads that the child lacks.


_exporters: weakref.WeakValueDictionary[int, ClientExporter[Any]] = weakref.WeakValueDictionary()


def _abandon_clients() -> None:
    for exporter in list(_exporters.values()):
        exporter._abandon()


after_fork(_abandon_clients)


def check_client(client: object, method: str, description: str, **options: object) -> None:
    """Refuse a `client` of the wrong sort, or one that comes with options for making one."""
    if client is None:
        return
    if isinstance(client, type) or not callable(getattr(client, method, None)):
        raise TypeError(f"client must be {description}, not a {type(client).__name__}")
    if passed := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"{' and '.join(passed)} cannot be combined with client")
