"""A provider in use: its status, its hooks, and the ways to call it."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.composite import CompositeProvider, Member
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._contracts.provider import RESOLVERS, Provider, overrides
from aioopenfeature._core.hooks import Stages, stages_of
from aioopenfeature._core.runners.placement import (
    Placement,
    placement_of_listing,
    placement_of_resolvers,
)
from aioopenfeature._core.runners.plugin import (
    CLOSED,
    CLOSING,
    OPEN,
    OPENING,
    SUSPENDED,
    PluginRunner,
    PluginState,
)
from aioopenfeature._delivery.entries import Entry
from aioopenfeature._delivery.lane import Lane, Sink, for_batches
from aioopenfeature._model.events import SDK_DEFAULT
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.log import logger
from aioopenfeature._model.status import ProviderEvent, ProviderEventDetails, ProviderStatus
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.failures import describe
from aioopenfeature.errors import ErrorCode, OpenFeatureError

Resolve = Callable[[str, Any, EvaluationContext, FlagType], Awaitable[FlagResolutionDetails[Any]]]
Listener = Callable[["ProviderRunner", ProviderEvent, ProviderEventDetails], None]

#: The providers that a loop's end has left open. An exit shuts them down.
suspended: set["ProviderRunner"] = set()

_STATUS_AFTER = {
    ProviderEvent.PROVIDER_READY: ProviderStatus.READY,
    ProviderEvent.PROVIDER_ERROR: ProviderStatus.ERROR,
    ProviderEvent.PROVIDER_STALE: ProviderStatus.STALE,
}


class NoProvider(Provider):
    """Stands in until a provider is set. Its answers put nobody in an experiment's arm."""

    name = "No-op Provider"

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        return FlagResolutionDetails(default_value, None, None, Reason.DEFAULT, SDK_DEFAULT)


def _resolver(provider: Provider) -> Resolve:
    if not any(overrides(provider, Provider, name) for name in RESOLVERS.values()):
        return provider.resolve
    typed = {kind: getattr(provider, name) for kind, name in RESOLVERS.items()}
    return lambda key, default, context, kind: typed[kind](key, default, context)


def _accepted(
    initialize: Callable[..., object], context: EvaluationContext, domain: str | None
) -> inspect.BoundArguments:
    """Pass `initialize` as much as it takes: many have no use for the domain."""
    signature = inspect.signature(initialize)
    with suppress(TypeError):
        return signature.bind(context, domain=domain)
    for arguments in ((context, domain), (context,)):
        with suppress(TypeError):
            return signature.bind(*arguments)
    return signature.bind()


class ProviderRunner(PluginRunner):
    """One provider, however many domains it is bound to."""

    def __init__(
        self,
        provider: Provider,
        listener: Listener,
        context: Callable[[], EvaluationContext],
        members: Mapping[str, "ProviderRunner"],
    ) -> None:
        self.provider = provider
        self.metadata = provider.get_metadata()
        super().__init__(f"Provider {self.metadata.name!r}")
        self.resolve = _resolver(provider)
        self.hooks: tuple[Stages, ...] = stages_of(provider.get_provider_hooks() or ())
        #: The children of a composite provider, which may be bound on their own too; and the
        #: composites that this one is a child of, each with its view of it.
        self.members = members
        self.parents: WeakKeyDictionary[CompositeProvider, Member] = WeakKeyDictionary()
        #: Itself, and the composites at any level whose evaluations may come to ask it.
        self._askers = WeakSet([self])
        for one in self.family():
            one._askers.add(self)
        #: What `initialize` is given. The registry writes it.
        self.domain: str | None = None
        self.status = ProviderStatus.NOT_READY
        self.status_details = ProviderEventDetails()
        #: Until this moment of a start, evaluations wait for the provider to be usable.
        self.awaited_until = 0.0
        #: Evaluations in progress, which a shutdown waits for.
        self.evaluations = 0
        self._needs_initialize = overrides(provider, Provider, "initialize")
        self._initialized_for: tuple[str | None] | None = None
        self._listener, self._context = listener, context
        self._threads = ThreadPool(self.metadata.name, 2)
        self._emitted: set[ProviderEvent] | None = None  # During `initialize`.
        self._lock = threading.RLock()  # A provider may emit from any thread.
        self.refresh()

    def refresh(self) -> None:
        """Work out what every evaluation has to know, so that it need only read an attribute."""
        provider = self.provider
        with self._lock:
            is_ready = self.status not in (ProviderStatus.NOT_READY, ProviderStatus.FATAL)
            is_open = self._initialized_for is not None or not self._needs_initialize
            can_answer = is_ready and is_open and not self._must_reopen()
            #: Whether an evaluation may begin, and whether one that is under way may ask it.
            self.is_usable = isinstance(provider, NoProvider) or (
                can_answer and self.state is not CLOSING
            )
            self.can_answer = can_answer or self.state is SUSPENDED
        self.placement = placement_of_resolvers(provider)
        self.answers_from_memory = self.placement is not Placement.ON_LOOP
        is_promised = self.placement is Placement.ANY_THREAD and not self.members
        self.is_loop_bound = provider.answers_from_memory is False or (
            self._needs_initialize and not is_promised
        )
        super().refresh()

    @property
    def lists_from_memory(self) -> bool:
        return placement_of_listing(self.provider) is not Placement.ON_LOOP

    def is_settled(self) -> bool:
        # Another thread can see it open a moment before it has its status.
        return super().is_settled() and (
            self.state is not OPEN or self.is_usable or self._is_fatal()
        )

    def await_start(self, timeout: float) -> None:
        self.awaited_until = monotonic() + timeout

    @property
    def can_try(self) -> bool:
        """Whether to ask it even so: a composite with a child that is late has the others."""
        is_starting = self._host and self.state in (CLOSED, OPENING) and not self.open_error
        return self.is_usable or bool(is_starting and self.members)

    def end_evaluation(self) -> None:
        self.evaluations -= 1
        self.changed.notify()

    def family(self) -> Iterator["ProviderRunner"]:
        for member in self.members.values():
            yield from member.family()
        yield self

    def make_lanes(
        self, name: str, stats_key: str, settings: Delivery
    ) -> Iterator[tuple["ProviderRunner", Lane]]:
        """Make a lane if the provider tracks; for a composite, one for each child that does."""
        provider: Any = self.provider
        for child, member in self.members.items():
            yield from member.make_lanes(f"{name}/{child}", stats_key, settings)
        if self.members:
            return
        threads = ThreadPool(name, settings.max_concurrency)
        if callable(method := getattr(provider, "track_batch", None)):
            kinds = ("tracking",) if provider._accept is None else KINDS
            sink = Sink(for_batches(method, threads), threads, True, kinds, provider._accept)
        elif callable(method := getattr(provider, "track", None)):
            track = awaitable(method, threads)

            def send(entries: list[Entry]) -> Awaitable[object]:
                event: Any = entries[0].event
                return track(event.name, event.context, event.details)

            sink = Sink(send, threads, repeatable=False)
            settings = Delivery(batch_size=1)._over(settings)
        else:
            return
        if isinstance(getattr(provider, "effective_delivery", None), Delivery):
            provider.effective_delivery = settings
        yield self, Lane(name, stats_key, settings, sink)

    def error(self) -> Exception | None:
        """Why the provider is not ready, if it has said."""
        if isinstance(self.open_error, Exception) and not self._has_recovered():
            return self.open_error
        if self.status not in (ProviderStatus.ERROR, ProviderStatus.FATAL):
            return None
        return ErrorCode.to_exception(self.status_details.error_code, self.status_details.message)

    def set_up_error(self) -> BaseException | None:
        return self.error() if self._is_fatal() else None

    # Its life.

    def register(self) -> None:
        """Listen to the provider. One with no `initialize` is ready from now on."""
        other = getattr(self.provider._on_emit, "__self__", self)
        if other is not self and getattr(other, "state", CLOSED) not in (
            CLOSED,
            CLOSING,
            SUSPENDED,
        ):
            logger.warning("%s is in use by another OpenFeature instance as well", self.label)
        self.provider.attach(self._on_emit)
        is_waiting = self.status is ProviderStatus.NOT_READY and not self._needs_initialize
        if is_waiting and not isinstance(self.provider, NoProvider):
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    _prepare = register

    def _move(self, state: PluginState) -> None:
        is_resuming = self.state is SUSPENDED and state is OPEN
        if state in (CLOSED, SUSPENDED):
            self.status, self._initialized_for = ProviderStatus.NOT_READY, None
        if is_resuming:
            self._initialized_for = (self.domain,)
        (suspended.add if state is SUSPENDED else suspended.discard)(self)
        super()._move(state)
        if is_resuming and self.status is ProviderStatus.NOT_READY:
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    def leave(self, *, forked: bool) -> None:
        if forked:
            self.evaluations, self._emitted, self._lock = 0, None, threading.RLock()
        super().leave(forked=forked)

    async def _open(self) -> None:
        if not self._needs_initialize:
            return
        initialize, domain = self.provider.initialize, self.domain
        arguments = _accepted(initialize, self._context(), domain)
        self._emitted = emitted = set[ProviderEvent]()
        try:
            await awaitable(initialize, self._threads)(*arguments.args, **arguments.kwargs)
        except Exception as error:
            self._initialized_for = None
            code = error.error_code if isinstance(error, OpenFeatureError) else ErrorCode.GENERAL
            is_repeat = self.open_error is not None and self.status is ProviderStatus.ERROR
            turns_fatal = code == ErrorCode.PROVIDER_FATAL and not self._is_fatal()
            if turns_fatal or not (is_repeat or ProviderEvent.PROVIDER_ERROR in emitted):
                details = ProviderEventDetails(message=message_of(error), error_code=code)
                self._change(ProviderEvent.PROVIDER_ERROR, details)
            raise
        finally:
            self._emitted = None
        self._read_hooks()
        self._initialized_for = (domain,)
        if emitted.isdisjoint({ProviderEvent.PROVIDER_READY, ProviderEvent.PROVIDER_ERROR}):
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    async def _work(self) -> None:
        if overrides(self.provider, Provider, "run"):
            await awaitable(self.provider.run, self._threads)()

    async def _close(self, timeout: float, *, was_open: bool) -> None:
        askers = [one for one in self._askers if one.state is CLOSING]
        try:
            await Signal.wait_for_any(
                [one.changed for one in askers],
                lambda: all(one.evaluations <= 0 for one in askers),
                timeout / 2,
            )
            if self.state is CLOSING:
                self._initialized_for = None
                self.refresh()
            await awaitable(self.provider.shutdown, self._threads)()
        finally:
            if self.state is CLOSING and self.provider._on_emit in (None, self._on_emit):
                self.provider.detach()

    def _can_send(self) -> bool:
        return self.is_usable and self._host is not None

    def _is_fatal(self) -> bool:
        return self.status is ProviderStatus.FATAL

    def _has_recovered(self) -> bool:
        return self.open_error is not None and self.is_usable

    def _must_reopen(self) -> bool:
        """A provider that keeps state for one domain starts afresh when it is bound to another."""
        return self.provider.domain_scoped and self._initialized_for not in (None, (self.domain,))

    def _starts_once(self) -> bool:
        return self.provider._final_shutdown is not None

    # Its events.

    def _read_hooks(self) -> None:
        try:
            self.hooks = stages_of(self.provider.get_provider_hooks() or ())
        except Exception as error:
            logger.warning("%s gave unusable hooks: %s", self.label, describe(error))

    def _on_emit(self, _: Provider, event: ProviderEvent, details: ProviderEventDetails) -> None:
        if (emitted := self._emitted) is not None:
            emitted.add(event)
        if event is ProviderEvent.PROVIDER_READY:
            # Providers for the official SDK often repeat the READY that it sends for them.
            echoes = emitted is not None or self.provider._identity() is not self.provider
            if echoes and self.status is ProviderStatus.READY and self.is_usable:
                return
            if self._needs_initialize:
                if self._host is None:
                    return
                self._initialized_for = self._initialized_for or (self.domain,)
            self._read_hooks()
        self._change(event, details)

    def _change(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        self._listener(self, event, details)
        self.refresh()
        for parent, member in list(self.parents.items()):
            parent._on_member_event(member, event, details)

    def apply(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        """Update the status. The listener calls this, under the lock that orders its handlers."""
        if status := _STATUS_AFTER.get(event):
            if status is ProviderStatus.ERROR and details.error_code == ErrorCode.PROVIDER_FATAL:
                status = ProviderStatus.FATAL
            if not self._is_fatal() or status in (ProviderStatus.READY, ProviderStatus.FATAL):
                self.status, self.status_details = status, details
                self.refresh()


def message_of(error: Exception) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:
        return type(error).__name__
