"""A provider of the official SDK, as one of ours."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from inspect import iscoroutinefunction
from typing import Any
from weakref import WeakValueDictionary

from aioopenfeature._bridge.methods import (
    Method,
    accepts,
    call,
    call_plain,
    own_method,
    plain_resolver,
    resolvers,
)
from aioopenfeature._bridge.vendors import quirks_of
from aioopenfeature._concurrency.loop import Loop
from aioopenfeature._concurrency.threads import PluginThread, ThreadPool
from aioopenfeature._contracts.checks import check_instance, check_switch
from aioopenfeature._contracts.hook import Hook
from aioopenfeature._contracts.provider import RESOLVERS, OnEmit, Provider
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.log import logger
from aioopenfeature._model.official import is_official_provider
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails
from aioopenfeature.errors import (
    GeneralError,
    PermanentError,
    ProviderFatalError,
    ProviderNotReadyError,
)

#: Evaluations that may block at once, and apart from those, tracks.
_THREADS = 64

#: Providers that are shut down for good. Binding one again would give it a new wrapper.
_spent: WeakValueDictionary[int, Any] = WeakValueDictionary()


class ServedByAnInstance:
    """The base of what `as_official_provider` returns, which must never be bridged back."""


class BridgedProvider(Provider):
    """Runs a provider that was written for `openfeature-sdk`.

    Such a provider is wrapped in this class wherever it is passed. Wrap it yourself for `inline`.

    Args:
        provider: The provider, as its vendor's manual builds it.
        inline: Call its resolvers and hooks in the caller's thread, which saves a hop to another.
            Only for a provider that answers from memory. `initialize`, `track` and `shutdown`
            run in threads either way.
    """

    def __init__(self, provider: Any, *, inline: bool = False) -> None:
        with needs_extra("bridge", "A provider written for openfeature-sdk"):
            from aioopenfeature._bridge import convert
        if isinstance(provider, BridgedProvider):
            provider = provider._identity()
        _check(provider, inline)
        self._convert = convert
        self._provider: Any = provider
        self._quirks = quirks_of(provider)
        self._resolvers = {
            (kind, on_asyncio): resolvers(provider, name, on_asyncio=on_asyncio)
            for kind, name in RESOLVERS.items()
            for on_asyncio in (False, True)
        }
        self._plain_resolvers = {
            kind: method
            for kind, name in RESOLVERS.items()
            if (method := plain_resolver(provider, name))
        }
        if inline and len(self._plain_resolvers) == len(RESOLVERS):
            self.resolve = self._resolve_inline  # type: ignore[method-assign]
            self.answers_from_memory = True
        under_gevent = PluginThread()
        self._resolve_threads = (
            None if inline else ThreadPool("bridge-resolve", _THREADS, under_gevent)
        )
        self._track_threads = ThreadPool("bridge-track", _THREADS, under_gevent)
        # More than one, since `shutdown` is what ends an `initialize` that never returns.
        self._life_threads = ThreadPool("bridge-life", 4, under_gevent)
        self.domain_scoped = getattr(provider, "domain_scoped", False) is True

        track = own_method(provider, "track")
        self._unfit_track = track is not None and not accepts(track, "name", None, None)
        if track is not None and not self._unfit_track:
            self.track = self._track
            self._track_thread_count = _THREADS

        if self._quirks.single_use:
            self._final_shutdown = own_method(provider, "shutdown")

        self._attached = False
        self._created_on: Loop | None = None
        #: Why the last `initialize` failed, and whether the provider has reported trouble since.
        self._failure: Exception | None = None
        self._recovering = False

    @cached_property
    def name(self) -> str:
        return str(self._provider.get_metadata().name)

    def get_provider_hooks(self) -> Sequence[Any]:
        from aioopenfeature._bridge.hook import BridgedHook

        ask = own_method(self._provider, "get_provider_hooks")
        inline = self._resolve_threads is None
        return [
            hook if isinstance(hook, Hook) else BridgedHook(hook, inline=inline)
            for hook in (ask and ask()) or ()
        ]

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        context = self._context_for_rules(evaluation_context)
        for method in self._resolvers[flag_type, Loop().backend == "asyncio"]:
            answer = await call(
                self._resolve_threads,
                method,
                flag_key=flag_key,
                default_value=default_value,
                evaluation_context=context,
            )
            if answer is not None:  # Some providers leave one of the two forms as an empty stub.
                return self._convert.from_official_details(answer)
        raise GeneralError(f"{self.name} gave no answer from {RESOLVERS[flag_type]}")

    async def _resolve_inline(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        """Do as `resolve` does with no `await`, which lets a sync caller run it in any thread."""
        answer = call_plain(
            self._plain_resolvers[flag_type],
            flag_key=flag_key,
            default_value=default_value,
            evaluation_context=self._context_for_rules(evaluation_context),
        )
        if answer is None:
            raise GeneralError(f"{self.name} gave no answer from {RESOLVERS[flag_type]}")
        return self._convert.from_official_details(answer)

    def _context_for_rules(self, ours: EvaluationContext) -> Any:
        context = self._convert.to_official_context(ours)
        if self._quirks.reads_datetimes:
            dates = {k: v for k, v in ours._fields.items() if type(v) is datetime}
            context.attributes = {**context.attributes, **dates}
        return context

    async def _track(
        self,
        tracking_event_name: str,
        evaluation_context: EvaluationContext | None = None,
        tracking_event_details: TrackingEventDetails | None = None,
    ) -> None:
        if id(self._provider) in _spent:
            raise PermanentError(f"{self.name} has been shut down, and would discard the event")
        await call(
            self._track_threads,
            self._provider.track,
            tracking_event_name,
            self._convert.to_official_context(evaluation_context),
            self._convert.to_official_tracking(tracking_event_details),
        )

    def attach(self, on_emit: OnEmit) -> None:
        super().attach(on_emit)
        self._failure = None  # A new life, perhaps in a forked child that lacks the old threads.

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        if self._failure is not None and self._recovering:
            # A thread of its own is trying and will emit READY. Each call would start one more.
            raise self._failure.with_traceback(None)
        self._failure, self._recovering = None, False
        if self._quirks.needs_asyncio and Loop().backend != "asyncio":
            raise ProviderFatalError(f"{type(self._provider).__name__} runs only on asyncio")
        self._warn_of_limits()
        try:
            await self._attach()
            await self._initialize(evaluation_context)
        except Exception as error:
            self._failure = error
            raise

    async def shutdown(self) -> None:
        close = own_method(self._provider, "close")
        method = own_method(self._provider, "shutdown")
        if id(self._provider) in _spent:
            method = None  # ConfigCat would raise, or evict a newer client with the same key.
        elif self._quirks.single_use:
            _spent[id(self._provider)] = self._provider
        if method is None and close and iscoroutinefunction(close) and accepts(close):
            method = close
        try:
            if method is not None:
                await call(self._life_threads, method)
        finally:
            self._detach()

    def _warn_of_limits(self) -> None:
        if self._unfit_track:
            self._unfit_track = False
            logger.warning(
                "%s gets no tracking events: its track() does not take a name, a context and "
                "details. Exporters still get them.",
                self.name,
            )
        if id(self._provider) in _spent:
            logger.warning(
                "%s cannot reconnect after a shutdown, so its flags no longer update and it takes "
                "no events. Build a new one for each start.",
                self.name,
            )

    async def _attach(self) -> None:
        """Listen for events. A provider with an `async create()` refuses until that has run."""
        create = own_method(self._provider, "create")
        if create and self._created_on is not None and not self._created_on.is_current():
            await self._create(create)
        if self._attached:
            return
        if attach := getattr(self._provider, "attach", None):
            try:
                attach(self._relay)
            except Exception:
                if not (create and iscoroutinefunction(create) and accepts(create)):
                    raise
                await self._create(create)
                attach(self._relay)
        if self._quirks.own_handlers:
            self._provider.add_handler(self._convert.OFFICIAL_CHANGE, self._relay_change)
        self._attached = True

    async def _create(self, create: Method) -> None:
        await call(None, create)
        self._created_on = Loop()

    def _detach(self) -> None:
        if not self._attached:
            return
        self._attached = False
        if self._quirks.own_handlers:
            self._provider.remove_handler(self._convert.OFFICIAL_CHANGE, self._relay_change)
        if detach := getattr(self._provider, "detach", None):
            detach()

    async def _initialize(self, context: EvaluationContext) -> None:
        method = own_method(self._provider, "initialize")
        if method is None:
            return
        args = [self._convert.to_official_context(context)] if accepts(method, None) else []
        if not args and not accepts(method):
            raise ProviderFatalError(f"{self.name}: initialize() must take a context, or nothing")
        await call(self._life_threads, method, *args)
        flag = self._quirks.ready_attribute
        if flag and not getattr(self._provider, flag, True):
            raise ProviderNotReadyError(f"{self.name} could not load its flags")

    def _relay(self, provider: object, event: Any, details: Any = None) -> None:
        ours = ProviderEvent(getattr(event, "value", event))
        if self._failure is not None and ours is not ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
            self._recovering = ours is not ProviderEvent.PROVIDER_READY
        self.emit(ours, self._convert.from_official_event(details))

    def _relay_change(self, details: Mapping[str, Any]) -> None:
        changed = details.get("flag_keys")
        self.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)

    def _identity(self) -> object:
        return self._provider

    def __repr__(self) -> str:
        # Not the provider's own repr, which may show its keys.
        return f"<BridgedProvider of {type(self._provider).__name__}>"


def _check(provider: object, inline: object) -> None:
    check_instance("provider", provider)
    kind = type(provider).__name__
    if isinstance(provider, Provider):
        raise TypeError(f"{kind} is a provider of this SDK, and needs no bridge")
    if not is_official_provider(provider):
        raise TypeError(
            f"a {kind} is not a provider: it has no get_metadata() or no resolve_boolean_details()"
        )
    if isinstance(provider, ServedByAnInstance):
        raise TypeError(
            "as_official_provider() is for openfeature.api.set_provider. Here it would ask an "
            "instance for its own flags, so pass the provider that it stands for"
        )
    check_switch("inline", inline)
