"""A provider in use: its life, its status, and the ways to call it."""

import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from aioopenfeature._concurrency.native import RLock
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.composite import CompositeProvider, Member
from aioopenfeature._contracts.delivery import Delivery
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
from aioopenfeature._core.runners.provider_lanes import lane_for
from aioopenfeature._core.runners.trial import Trial
from aioopenfeature._delivery.lane import Lane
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
    answers_from_memory = True

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        return FlagResolutionDetails(default_value, None, None, Reason.DEFAULT, SDK_DEFAULT)


def _resolver(provider: Provider) -> Resolve:
    """Give one function for every type of flag, whichever methods the provider has defined."""
    if not any(overrides(provider, Provider, name) for name in RESOLVERS.values()):
        return provider.resolve
    typed = {kind: getattr(provider, name) for kind, name in RESOLVERS.items()}
    return lambda key, default, context, kind: typed[kind](key, default, context)


def _arguments_for(
    initialize: Callable[..., object], context: EvaluationContext, domain: str | None
) -> inspect.BoundArguments:
    """Pass `initialize` as much as it takes: many have no use for the domain."""
    signature = inspect.signature(initialize)
    with suppress(TypeError):
        return signature.bind(context, domain=domain)
    with suppress(TypeError):
        return signature.bind(context, domain)
    with suppress(TypeError):
        return signature.bind(context)
    return signature.bind()


class ProviderRunner(PluginRunner):
    """One provider, however many domains it is bound to.

    Args:
        listener: Hears of each of the provider's events, and calls `apply` with it.
        context: Gives the instance's context, for `initialize`.
        members: For a composite provider, the runners of its children, by name.
    """

    # `refresh` works these out, so that an evaluation need only read an attribute.
    #: Whether an evaluation may begin at once. If not, the client waits, and then asks `can_try`.
    is_usable: bool
    #: Whether a composite's evaluation may ask it. That stays true as it begins to close.
    can_answer: bool
    #: Where a sync caller may run its resolvers, and its `resolve_all`.
    placement: Placement
    listing_placement: Placement
    #: Whether a sync caller asks it in its own thread, through `resolve_for_sync`.
    answers_from_memory: bool
    resolve_for_sync: Resolve
    #: Whether an async caller on another loop must have the owning loop ask it.
    is_loop_bound: bool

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
        self.members = members
        #: The composites that this one is a child of, each with its view of this one.
        self.parents: WeakKeyDictionary[CompositeProvider, Member] = WeakKeyDictionary()
        #: Itself, and the composites at any level whose evaluations may come to ask it.
        self._askers = WeakSet[ProviderRunner]()
        for one in self.family():
            one._askers.add(self)
        #: What `initialize` is given. The registry writes it.
        self.domain: str | None = None
        self.status = ProviderStatus.NOT_READY
        self.status_details = ProviderEventDetails()
        #: Until this moment of a start, evaluations wait for the provider to be usable.
        self.awaited_until = 0.0
        #: One item for each evaluation in progress, which a shutdown waits for. Threads can append
        #: and pop without a lock, whereas `+=` on a number loses counts where there is no GIL.
        self.evaluations: deque[None] = deque()
        #: One item for each of those that is itself waiting for the next loop to open it again.
        self._awaiting_reopening: deque[None] = deque()
        self._needs_initialize = overrides(provider, Provider, "initialize")
        self._is_initialized = False
        self._initialized_domain: str | None = None
        #: Whether `initialize` has been called, with or without success, since the last shutdown.
        self._is_owed_a_shutdown = False
        #: While `initialize` is running, the events that it has emitted.
        self._emitted: set[ProviderEvent] | None = None
        self._listener = listener
        self._context = context
        self._trial = Trial(self.label, lambda: self._host, on_move=self._refresh_askers)
        # Two, because `shutdown` may be what ends an `initialize` or a `run` that never returns.
        self._threads = ThreadPool(self.metadata.name, 2, self._under_gevent)
        self._lock = RLock()  # A provider may emit from any thread.
        self.refresh()

    def refresh(self) -> None:
        self._refresh_usability()
        self._refresh_placement()
        super().refresh()

    def _refresh_usability(self) -> None:
        with self._lock:
            is_ready = self.status not in (ProviderStatus.NOT_READY, ProviderStatus.FATAL)
            is_open = self._is_initialized or not self._needs_initialize
            can_answer = is_ready and is_open and not self._must_reopen()
            is_placeholder = isinstance(self.provider, NoProvider)
            self.is_usable = is_placeholder or (can_answer and self.state is not CLOSING)
            self.can_answer = can_answer or self.state is SUSPENDED

    def _refresh_placement(self) -> None:
        self.placement = placement = placement_of_resolvers(self.provider)
        self.listing_placement = placement_of_listing(self.provider)
        self.resolve_for_sync = self.for_sync_caller(self.resolve, placement)
        self.answers_from_memory = (
            placement is not Placement.ON_LOOP and not self.has_moved_to_the_loop
        )
        if self.provider.answers_from_memory is False:
            self.is_loop_bound = True
        elif placement is Placement.ANY_THREAD and not self.members:
            self.is_loop_bound = False
        else:  # What `initialize` has made, such as a connection, may belong to its loop.
            self.is_loop_bound = self._needs_initialize

    def for_sync_caller(
        self, method: Callable[..., Awaitable[Any]], placement: Placement
    ) -> Callable[..., Awaitable[Any]]:
        """Give a method of the provider in the form in which sync code may run it."""
        if placement is Placement.TRY_CALLERS_THREAD:
            return partial(self._trial.call, method)
        return method

    @property
    def has_moved_to_the_loop(self) -> bool:
        """Whether it, or a child at any level, has turned out to need its loop."""
        return any(one._trial.needs_the_loop for one in self.family())

    def _refresh_askers(self) -> None:
        for one in list(self._askers):
            one.refresh()

    def is_settled(self) -> bool:
        if not super().is_settled():
            return False
        # Another thread can see it OPEN a moment before it has the status that goes with that.
        return self.state is not OPEN or self.is_usable or self._is_fatal()

    def await_start(self, timeout: float) -> None:
        """Have evaluations wait this long for the provider to start, and no longer."""
        self.awaited_until = monotonic() + timeout

    @property
    def can_try(self) -> bool:
        """Whether it is usable, or is a composite with a late child, whose others can answer."""
        if self.is_usable:
            return True
        is_starting = self._host is not None and self.state in (CLOSED, OPENING)
        return bool(self.members) and is_starting and self.open_error is None

    def begin_evaluation(self) -> None:
        self.evaluations.append(None)

    def end_evaluation(self) -> None:
        self.evaluations.pop()
        self.changed.notify()

    @contextmanager
    def awaiting_reopening(self) -> Iterator[None]:
        """Excuse an evaluation from holding up the shutdown, since it is waiting for just that."""
        waiting = self._awaiting_reopening
        waiting.append(None)
        self.changed.notify()
        try:
            yield
        finally:
            waiting.pop()

    def _is_being_evaluated(self) -> bool:
        return len(self.evaluations) > len(self._awaiting_reopening)

    def family(self) -> Iterator["ProviderRunner"]:
        for member in self.members.values():
            yield from member.family()
        yield self

    def make_lanes(
        self, name: str, stats_key: str, settings: Delivery
    ) -> Iterator[tuple["ProviderRunner", Lane]]:
        """Make a lane if the provider tracks; for a composite, one for each child that does."""
        if self.members:
            for child, member in self.members.items():
                yield from member.make_lanes(f"{name}/{child}", stats_key, settings)
        elif lane := lane_for(self.provider, name, stats_key, settings, self._under_gevent):
            yield self, lane

    def error(self) -> Exception | None:
        """Say why the provider is not ready, if it has said."""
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
        if self._is_in_use_elsewhere():
            logger.warning("%s is in use by another OpenFeature instance as well", self.label)
        self.provider.attach(self._on_emit)
        is_waiting = self.status is ProviderStatus.NOT_READY and not self._needs_initialize
        if is_waiting and not isinstance(self.provider, NoProvider):
            self._announce(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    def _is_in_use_elsewhere(self) -> bool:
        listener = getattr(self.provider._on_emit, "__self__", None)
        if listener is self or not isinstance(listener, ProviderRunner):
            return False
        return listener.state not in (CLOSED, CLOSING, SUSPENDED)

    def _prepare(self) -> None:
        self.register()

    def _move(self, state: PluginState) -> None:
        is_resuming = self.state is SUSPENDED and state is OPEN
        if state in (CLOSED, SUSPENDED):
            self.status = ProviderStatus.NOT_READY
            self._is_initialized = False
        if is_resuming:
            self._note_initialized(self.domain)
        if state is SUSPENDED:
            suspended.add(self)
        else:
            suspended.discard(self)
        super()._move(state)
        if is_resuming and self.status is ProviderStatus.NOT_READY:
            self._announce(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    def _note_initialized(self, domain: str | None) -> None:
        self._initialized_domain = domain
        self._is_initialized = True

    def leave_parent(self) -> None:
        self.evaluations = deque()
        self._awaiting_reopening = deque()
        self._emitted = None
        self._is_owed_a_shutdown = False
        self._lock = RLock()
        if isinstance(self.provider, CompositeProvider):
            self.provider._leave_parent()
        super().leave_parent()

    async def _open(self) -> None:
        if not self._needs_initialize:
            return
        initialize, domain = self.provider.initialize, self.domain
        arguments = _arguments_for(initialize, self._context(), domain)
        self._emitted = emitted = set[ProviderEvent]()
        self._is_owed_a_shutdown = True
        try:
            await awaitable(initialize, self._threads)(*arguments.args, **arguments.kwargs)
        except Exception as error:
            self._is_initialized = False
            self._announce_failure(error, emitted)
            raise
        finally:
            self._emitted = None
        self._read_hooks()
        self._note_initialized(domain)
        if emitted.isdisjoint({ProviderEvent.PROVIDER_READY, ProviderEvent.PROVIDER_ERROR}):
            self._announce(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    def _announce_failure(self, error: Exception, emitted: set[ProviderEvent]) -> None:
        """Signal that `initialize` has failed, unless the handlers know as much already."""
        code = error.error_code if isinstance(error, OpenFeatureError) else ErrorCode.GENERAL
        is_repeat = self.open_error is not None and self.status is ProviderStatus.ERROR
        is_known = is_repeat or ProviderEvent.PROVIDER_ERROR in emitted
        turns_fatal = code == ErrorCode.PROVIDER_FATAL and not self._is_fatal()
        if turns_fatal or not is_known:
            details = ProviderEventDetails(message=message_of(error), error_code=code)
            self._announce(ProviderEvent.PROVIDER_ERROR, details)

    async def _work(self) -> None:
        if overrides(self.provider, Provider, "run"):
            await awaitable(self.provider.run, self._threads)()

    async def _close(self, timeout: float, *, was_open: bool) -> None:
        # Each test of the state asks whether a later loop has opened the provider meanwhile.
        try:
            await self._wait_for_evaluations(timeout / 2)
            if self.state is CLOSING:
                self._is_initialized = False
                self.refresh()
            if self._is_owed_a_shutdown or not self._needs_initialize:
                self._is_owed_a_shutdown = False
                await awaitable(self.provider.shutdown, self._threads)()
        finally:
            is_ours = self.provider._on_emit in (None, self._on_emit)
            if self.state is CLOSING and is_ours:
                self.provider.detach()

    async def _wait_for_evaluations(self, timeout: float) -> None:
        """Wait for its own evaluations, and for those of any composite that is closing with it."""
        askers = [one for one in self._askers if one.state is CLOSING]
        await Signal.wait_for_any(
            [one.changed for one in askers],
            lambda: not any(one._is_being_evaluated() for one in askers),
            timeout,
        )

    def _can_send(self) -> bool:
        return self.is_usable and self._host is not None

    def _is_fatal(self) -> bool:
        return self.status is ProviderStatus.FATAL

    def _has_recovered(self) -> bool:
        return self.open_error is not None and self.is_usable

    def _must_reopen(self) -> bool:
        """A provider that keeps state for one domain starts afresh when it is bound to another."""
        has_moved = self._is_initialized and self._initialized_domain != self.domain
        return has_moved and self.provider.domain_scoped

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
            if self._is_repeated_ready():
                return
            if self._needs_initialize and self._host is None:  # It has been shut down.
                return
            if self._needs_initialize and not self._is_initialized:
                self._note_initialized(self.domain)
            self._read_hooks()
        self._announce(event, details)

    def _is_repeated_ready(self) -> bool:
        """A provider may say READY twice as it starts, and a bridged one at any time."""
        is_bridged = self.provider._identity() is not self.provider
        may_repeat = self._emitted is not None or is_bridged
        return may_repeat and self.status is ProviderStatus.READY and self.is_usable

    def _announce(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        """Change the status, and tell the handlers and the composites that it is a child of."""
        self._listener(self, event, details)
        self.refresh()
        for parent, member in list(self.parents.items()):
            parent._on_member_event(member, event, details)

    def apply(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        """Update the status. The listener calls this, under the lock that orders its handlers."""
        status = _STATUS_AFTER.get(event)
        if status is None:
            return
        if status is ProviderStatus.ERROR and details.error_code == ErrorCode.PROVIDER_FATAL:
            status = ProviderStatus.FATAL
        if self._is_fatal() and status not in (ProviderStatus.READY, ProviderStatus.FATAL):
            return  # Only READY ends a fatal error.
        self.status = status
        self.status_details = details
        self.refresh()


def message_of(error: Exception) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:
        return type(error).__name__
