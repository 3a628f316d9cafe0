"""What a provider implements."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from aioopenfeature._model.events import Event
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.status import Metadata, ProviderEvent, ProviderEventDetails
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext

OnEmit = Callable[["Provider", ProviderEvent, ProviderEventDetails], None]

#: The typed method for each type of flag.
RESOLVERS = {kind: f"resolve_{kind.lower()}_details" for kind in FlagType}


class HeldFlags(NamedTuple):
    """Which flags a provider holds in memory, for `health()`."""

    #: Equal flags have an equal digest in every process.
    digest: str
    #: When the provider got these flags.
    updated: datetime


class Provider:
    """Resolves flags. Override `resolve`, or the five `resolve_*_details` methods.

    To support tracking, also define one of these; the first is preferred:

    - `async def track_batch(self, events)`
    - `async def track(self, tracking_event_name, evaluation_context, tracking_event_details)`

    Either may be a plain `def`, which runs in a thread.
    """

    #: True if the provider keeps state for one domain, and so cannot be bound to a second.
    domain_scoped: bool = False

    #: True promises that the resolvers never wait and are safe in any thread, so a sync caller
    #: asks them in its own. A subclass that overrides a resolver must make the promise again. False
    #: keeps them on the instance's loop. With None, a resolver that has no `await` is tried in the
    #: caller's thread; if it raises there and works on the loop, it stays on the loop.
    answers_from_memory: bool | None = None

    _on_emit: OnEmit | None = None
    #: For a provider whose `track_batch` takes exposures too: it says which events it takes.
    _accept: Callable[[Event], object] | None = None
    #: For a provider whose async `track` runs in threads of its own: how many it has.
    _track_thread_count: int | None = None
    #: For a provider that cannot start twice and is bound to no loop: a blocking shutdown. A loop's
    #: end then leaves the provider open, and this is called if the process exits without a stop.
    _final_shutdown: Callable[[], object] | None = None

    @cached_property
    def name(self) -> str:
        """The name in metadata and exposures. Set it in the class body."""
        return type(self).__name__

    def get_metadata(self) -> Metadata:
        """Return the provider's name."""
        return Metadata(self.name)

    def get_provider_hooks(self) -> Sequence[Any]:
        """Return hooks for this provider's evaluations. Asked when it is bound, and when ready."""
        return []

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        """Get ready to resolve. Runs again after `shutdown`, and for each new event loop.

        Raise `ProviderFatalError` if trying again cannot help. Any other error is retried.
        """

    async def run(self) -> None:
        """Do background work. Started after `initialize`, and cancelled before `shutdown`."""

    async def shutdown(self) -> None:
        """Release what `initialize` made."""

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        """Resolve a flag of any type. Report a failure by raising, or through `error_code`."""
        raise NotImplementedError(f"{type(self).__name__} does not resolve {flag_type} flags")

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        """Resolve every flag, for `get_all_details`. A provider that cannot need not define it.

        A flag that fails alone has its `error_code`. One that leaves the value to the caller's
        default has the value None.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot list its flags")

    async def resolve_boolean_details(
        self,
        flag_key: str,
        default_value: bool,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[bool]:
        """Resolve a boolean flag. By default this calls `resolve`."""
        context = evaluation_context or NO_CONTEXT
        return await self.resolve(flag_key, default_value, context, FlagType.BOOLEAN)

    async def resolve_string_details(
        self, flag_key: str, default_value: str, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[str]:
        """Resolve a string flag. By default this calls `resolve`."""
        context = evaluation_context or NO_CONTEXT
        return await self.resolve(flag_key, default_value, context, FlagType.STRING)

    async def resolve_integer_details(
        self, flag_key: str, default_value: int, evaluation_context: EvaluationContext | None = None
    ) -> FlagResolutionDetails[int]:
        """Resolve an integer flag. By default this calls `resolve`."""
        context = evaluation_context or NO_CONTEXT
        return await self.resolve(flag_key, default_value, context, FlagType.INTEGER)

    async def resolve_float_details(
        self,
        flag_key: str,
        default_value: float,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[float]:
        """Resolve a float flag. By default this calls `resolve`."""
        context = evaluation_context or NO_CONTEXT
        return await self.resolve(flag_key, default_value, context, FlagType.FLOAT)

    async def resolve_object_details(
        self,
        flag_key: str,
        default_value: Mapping[str, Any] | Sequence[Any] | None,
        evaluation_context: EvaluationContext | None = None,
    ) -> FlagResolutionDetails[Any]:
        """Resolve an object flag. By default this calls `resolve`."""
        context = evaluation_context or NO_CONTEXT
        return await self.resolve(flag_key, default_value, context, FlagType.OBJECT)

    def attach(self, on_emit: OnEmit) -> None:
        """Send events to `on_emit`. The SDK calls this before `initialize`."""
        self._on_emit = on_emit

    def detach(self) -> None:
        """Stop sending events. The SDK calls this when it shuts the provider down."""
        self._on_emit = None

    def emit(
        self, event: ProviderEvent, details: ProviderEventDetails | None = None, **fields: Any
    ) -> None:
        """Signal an event, from any thread. It returns at once; handlers run on the event loop.

        Give `details`, or their fields: `emit(ProviderEvent.PROVIDER_STALE, message="offline")`.
        """
        if details is not None and fields:
            raise TypeError("emit() takes details or their fields, not both")
        on_emit = self._on_emit
        if on_emit is not None:
            on_emit(self, ProviderEvent(event), details or ProviderEventDetails(**fields))

    def emit_provider_ready(self, details: ProviderEventDetails | None = None) -> None:
        """Signal `PROVIDER_READY`, as `emit` does."""
        self.emit(ProviderEvent.PROVIDER_READY, details)

    def emit_provider_configuration_changed(
        self, details: ProviderEventDetails | None = None
    ) -> None:
        """Signal `PROVIDER_CONFIGURATION_CHANGED`, as `emit` does."""
        self.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, details)

    def emit_provider_error(self, details: ProviderEventDetails | None = None) -> None:
        """Signal `PROVIDER_ERROR`, as `emit` does."""
        self.emit(ProviderEvent.PROVIDER_ERROR, details)

    def emit_provider_stale(self, details: ProviderEventDetails | None = None) -> None:
        """Signal `PROVIDER_STALE`, as `emit` does."""
        self.emit(ProviderEvent.PROVIDER_STALE, details)

    def _stop_remote_exposures(self) -> None:
        """For the command line: evaluate in a way that the provider's service does not record."""

    def _held_flags(self) -> HeldFlags | None:
        """Say which flags it answers from, if it holds any. Any thread may ask."""
        return None

    def _identity(self) -> object:
        """The object whose life this one stands for. Two wrappers of one provider are one."""
        return self


def overrides(plugin: object, base: type, method: str) -> bool:
    """Say whether `plugin` has its own `method`, in its class or on the instance."""
    return getattr(getattr(plugin, method), "__func__", None) is not getattr(base, method)
