"""A provider in use: its status, its hooks, and the ways to call it."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any
from weakref import WeakSet

import anyio

from aioopenfeature._contracts.checks import check_instance
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.provider import RESOLVERS, Provider, overrides
from aioopenfeature._core.hooks import Stages, stages_of
from aioopenfeature._core.host import Host
from aioopenfeature._core.lingering import lingering
from aioopenfeature._core.managed import Managed
from aioopenfeature._delivery.lane import Lane, Sink
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._model.events import SDK_DEFAULT
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.log import logger
from aioopenfeature._model.status import ProviderEvent, ProviderEventDetails, ProviderStatus
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature._support.failures import describe
from aioopenfeature._support.threads import ThreadPool, awaitable
from aioopenfeature.errors import ErrorCode, OpenFeatureError

Resolve = Callable[[str, Any, EvaluationContext, FlagType], Awaitable[FlagResolutionDetails[Any]]]
Listener = Callable[["ManagedProvider", ProviderEvent, ProviderEventDetails], None]

STATUS_AFTER = {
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


def as_provider(given: object) -> Provider:
    """Check a provider, and bridge one that was written for the official SDK."""
    check_instance("a provider", given)
    if not isinstance(given, Provider):
        if not (hasattr(given, "get_metadata") and hasattr(given, "resolve_boolean_details")):
            raise TypeError(f"a provider must be a Provider, not a {type(given).__name__}")
        from aioopenfeature.bridge import BridgedProvider

        return BridgedProvider(given)
    own = [name for name in ("resolve", *RESOLVERS.values()) if overrides(given, Provider, name)]
    if not own:
        raise TypeError(f"{type(given).__name__} must define resolve()")
    for name in own:
        method = getattr(given, name)
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise TypeError(f"{type(given).__name__}.{name} must be an async def")
    return given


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


class ManagedProvider(Managed):
    """One provider, however many domains it is bound to."""

    def __init__(
        self, provider: Provider, listener: Listener, members: tuple["ManagedProvider", ...]
    ) -> None:
        self.provider = provider
        self.metadata = provider.get_metadata()
        super().__init__(f"Provider {self.metadata.name!r}")
        self.resolve = _resolver(provider)
        self.hooks: tuple[Stages, ...] = stages_of(provider.get_provider_hooks() or ())
        #: The children of a MultiProvider. They may be bound on their own too.
        self.members = members
        #: Told of each event, after the status has changed: the MultiProviders that it is part of.
        self.parents: WeakSet[Any] = WeakSet()
        #: What `initialize` is given.
        self.context: Callable[[], EvaluationContext] = lambda: NO_CONTEXT
        self.domain: str | None = None
        self.needs_initialize = overrides(provider, Provider, "initialize")
        self.status = ProviderStatus.NOT_READY
        self.status_details = ProviderEventDetails()
        #: Whether `resolve` may be called: it has been initialised, and is not FATAL.
        self.is_usable = isinstance(provider, NoProvider)
        #: Until this moment of a start, evaluations wait for the provider to be usable.
        self.awaited_until = 0.0
        #: Evaluations in progress, which a shutdown waits for.
        self.evaluations = 0
        self._listener = listener
        self._threads = ThreadPool(self.metadata.name, 2)
        self._emitted: set[ProviderEvent] | None = None  # During `initialize`.

    def register(self) -> None:
        """Listen to the provider. One with no `initialize` is ready from now on."""
        owner = getattr(self.provider._on_emit, "__self__", self)
        if owner is not self and getattr(owner, "life", None) and not owner.life.is_ending:  # type: ignore[union-attr]
            logger.warning("%s is in use by another OpenFeature instance as well", self.label)
        self.provider.attach(self._on_emit)
        waiting = self.status is ProviderStatus.NOT_READY and not self.needs_initialize
        if waiting and not isinstance(self.provider, NoProvider):
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())

    def add_lanes(self, name: str, settings: Delivery) -> list[tuple["ManagedProvider", Lane]]:
        """Make a lane if the provider tracks; for a MultiProvider, one for each child that does."""
        if self.members:
            names = self.provider._member_names  # type: ignore[attr-defined]
            return [
                pair
                for child, member in zip(names, self.members, strict=True)
                for pair in member.add_lanes(f"{name}/{child}", settings)
            ]
        threads = ThreadPool(name, settings.max_concurrency)
        if callable(method := getattr(self.provider, "track_batch", None)):
            track_batch = awaitable(method, threads)
            sink = Sink(lambda entries: track_batch([event for _, event in entries]), threads)
        elif callable(method := getattr(self.provider, "track", None)):
            track = awaitable(method, threads)

            def send(entries: list[Entry]) -> Awaitable[object]:
                event: Any = entries[0][1]
                return track(event.name, event.context, event.details)

            sink, settings = (
                Sink(send, threads, repeatable=False),
                Delivery(batch_size=1)._over(settings),
            )
        else:
            return []
        if isinstance(getattr(self.provider, "effective_delivery", None), Delivery):
            self.provider.effective_delivery = settings  # type: ignore[attr-defined]
        self.lanes.append(Lane(name, settings, sink))
        return [(self, self.lanes[-1])]

    def family(self) -> Iterator["ManagedProvider"]:
        for member in self.members:
            yield from member.family()
        yield self

    def begin(self, host: Host) -> None:
        if self.life is not None and not self.life.is_ending:
            return
        still_closing = not self.is_closed()
        super().begin(host)
        if not still_closing:
            self.register()

    def start_over(self) -> None:
        """Have the provider shut down, so that its next binding initialises it afresh."""
        if self.life is not None and self.needs_initialize:
            self.end(monotonic() + self.life.host.patience)
            self._revert()
            self.update_lanes()

    def abandon(self, *, forked: bool = False) -> None:
        self._revert()
        super().abandon(forked=forked)
        if forked:
            self.evaluations = 0

    @property
    def can_try(self) -> bool:
        """Whether to ask it even so: a MultiProvider with a child that is late has the others."""
        starting = self.life is not None and not self.life.has_tried and not self.life.is_ending
        return self.is_usable or (starting and bool(self.members))

    @property
    def is_lingering(self) -> bool:
        return self in lingering

    def sink_state(self) -> tuple[bool, bool]:
        return self.is_usable and self.life is not None, self.status is ProviderStatus.FATAL

    async def open(self) -> None:
        if self.life and not self.life.has_tried:
            self.register()
        if not self.needs_initialize:
            return
        if lingering.pop(self, None):
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())
            return
        initialize = self.provider.initialize
        arguments = _accepted(initialize, self.context(), self.domain)
        self._emitted = emitted = set[ProviderEvent]()
        try:
            await awaitable(initialize, self._threads)(*arguments.args, **arguments.kwargs)
        except Exception as error:
            code = error.error_code if isinstance(error, OpenFeatureError) else ErrorCode.GENERAL
            repeated = self.life and self.life.has_tried and self.status is ProviderStatus.ERROR
            turned_fatal = (
                code == ErrorCode.PROVIDER_FATAL and self.status is not ProviderStatus.FATAL
            )
            if turned_fatal or not (repeated or ProviderEvent.PROVIDER_ERROR in emitted):
                details = ProviderEventDetails(message=message_of(error), error_code=code)
                self._change(ProviderEvent.PROVIDER_ERROR, details)
            self.is_usable = False
            self.update_lanes()
            raise
        finally:
            self._emitted = None
        self._read_hooks()
        if emitted.isdisjoint({ProviderEvent.PROVIDER_READY, ProviderEvent.PROVIDER_ERROR}):
            self._change(ProviderEvent.PROVIDER_READY, ProviderEventDetails())
        self.is_usable = self.status is not ProviderStatus.FATAL

    def should_reopen(self, error: BaseException) -> bool:
        return self.status is not ProviderStatus.FATAL

    def error(self) -> Exception | None:
        """Why the provider is not ready, if it has said."""
        if self.life and isinstance(self.life.error, Exception):
            return self.life.error
        if self.status not in (ProviderStatus.ERROR, ProviderStatus.FATAL):
            return None
        return ErrorCode.to_exception(self.status_details.error_code, self.status_details.message)

    def set_up_error(self) -> BaseException | None:
        return self.error() if self.status is ProviderStatus.FATAL else None

    async def work(self) -> None:
        if overrides(self.provider, Provider, "run"):
            await awaitable(self.provider.run, self._threads)()

    async def close(self, was_open: bool) -> None:
        self.is_usable = False
        was_open |= lingering.pop(self, None) is not None
        host = self.life and self.life.host
        final = self.provider._final_shutdown
        if final and was_open and host and host.is_ending and not host.is_stopping:
            lingering[self] = final
            self._revert()
            return
        try:
            with anyio.move_on_after(
                (anyio.current_effective_deadline() - anyio.current_time()) / 2
            ):
                while self.evaluations > 0:  # noqa: ASYNC110 (so that evaluations need not signal)
                    await anyio.sleep(0.005)
            await awaitable(self.provider.shutdown, self._threads)()
        finally:
            self._revert()
            if self.provider._on_emit in (None, self._on_emit):
                self.provider.detach()

    def _revert(self) -> None:
        self.status = ProviderStatus.NOT_READY
        self.is_usable = isinstance(self.provider, NoProvider)

    def _read_hooks(self) -> None:
        try:
            self.hooks = stages_of(self.provider.get_provider_hooks() or ())
        except Exception as error:
            logger.warning("%s gave unusable hooks: %s", self.label, describe(error))

    def _on_emit(self, _: Provider, event: ProviderEvent, details: ProviderEventDetails) -> None:
        emitted, life = self._emitted, self.life
        if emitted is not None:
            emitted.add(event)
        if event is ProviderEvent.PROVIDER_READY:
            # Providers for the official SDK often repeat the READY that it sends for them.
            echoes = emitted is not None or self.provider._identity() is not self.provider
            if echoes and self.status is ProviderStatus.READY:
                return
            if life is None and self.needs_initialize:
                return
            self._read_hooks()
        self._change(event, details)
        recovered = life and life.error and emitted is None and not life.is_ending
        if life and recovered and event is ProviderEvent.PROVIDER_READY:
            life.mark_open()

    def _change(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        self._listener(self, event, details)
        for parent in list(self.parents):
            parent._on_member_event(self, event, details)
        self.update_lanes()
        self.changed.notify()

    def apply(self, event: ProviderEvent, details: ProviderEventDetails) -> None:
        """Update the status. The listener calls this, under the lock that orders its handlers."""
        if status := STATUS_AFTER.get(event):
            if status is ProviderStatus.ERROR and details.error_code == ErrorCode.PROVIDER_FATAL:
                status = ProviderStatus.FATAL
            if status is ProviderStatus.READY or status is ProviderStatus.FATAL:
                self.is_usable = status is ProviderStatus.READY
            elif self.status is ProviderStatus.FATAL:
                return
            self.status, self.status_details = status, details


def message_of(error: Exception) -> str:
    try:
        return str(error) or type(error).__name__
    except Exception:
        return type(error).__name__
