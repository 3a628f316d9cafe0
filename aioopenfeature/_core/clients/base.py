"""What the two clients share: the way to the pipeline, events, contexts, hooks and handlers."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum
from time import time_ns
from typing import Any, NoReturn, TypeVar
from uuid import UUID

from msgspec.structs import replace

from aioopenfeature._concurrency.fork import notice_fork
from aioopenfeature._concurrency.native import thread_id
from aioopenfeature._concurrency.uwsgi import IS_UNDER_UWSGI
from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._core.clients.delivery_calls import wait_for
from aioopenfeature._core.cross_loop.access import Access
from aioopenfeature._core.cross_loop.from_async import AsyncAccess
from aioopenfeature._core.cross_loop.from_sync import SyncAccess, rest_before_fork
from aioopenfeature._core.evaluation.pipeline import evaluate, failure
from aioopenfeature._core.hooks import HookRun, Stages, stages_of
from aioopenfeature._core.lifetime.handlers import Handler, Subscription
from aioopenfeature._core.lifetime.runtime import Runtime
from aioopenfeature._core.registry import Route
from aioopenfeature._core.runners.provider import Resolve
from aioopenfeature._delivery.lane import Holds
from aioopenfeature._model.events import TrackingEvent, ids, read_answer, read_id, read_time
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.log import value_warnings
from aioopenfeature._model.snapshot import EMPTY, as_name, freeze_mapping
from aioopenfeature._model.status import ClientMetadata, ProviderEvent, ProviderStatus
from aioopenfeature._model.structure import (
    NO_CONTEXT,
    ContextLike,
    DetailsLike,
    EvaluationContext,
    TrackingEventDetails,
    as_context,
    as_details,
    check_context,
    is_details,
)
from aioopenfeature._model.typed import Flag
from aioopenfeature._wire.failures import describe
from aioopenfeature.errors import GeneralError

T = TypeVar("T")
Structure = Mapping[str, Any] | Sequence[Any] | None

# Looking a member up on its enum costs as much as a call.
BOOLEAN, STRING, OBJECT = FlagType.BOOLEAN, FlagType.STRING, FlagType.OBJECT
INTEGER, FLOAT = FlagType.INTEGER, FlagType.FLOAT


#: A default of one of these types, with no context, is a context in the wrong place.
_CONTEXTS = dict, EvaluationContext
_CONTEXT_AS_DEFAULT = (
    "Flag %.100r was given a context as its default value. Pass the default second, and the "
    "context third."
)
_VALUE_IN_CONTEXT = (
    "track(%.100r, {'value': ...}) takes the mapping as the context, so the event has no value. "
    "Pass the details third, or as TrackingEventDetails."
)


class _HookList(list[Any]):
    """A copy of a client's hooks. Changing it would have no effect, so that is refused."""

    def _refuse(self, *args: object) -> NoReturn:
        raise TypeError("call add_hooks, or assign a new list to the client's hooks")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse


class BaseClient:
    """What every client has, whether its evaluations are awaited or not."""

    #: False for the client whose calls run to their end without a loop.
    _IS_ASYNC = True

    def __init__(self, runtime: Runtime, domain: str | None, version: str | None) -> None:
        self._runtime = runtime
        self._access: Access = AsyncAccess(runtime) if self._IS_ASYNC else SyncAccess(runtime)
        # The hot paths read these two, and an instance's own attribute is the quickest to read.
        self._is_async = self._IS_ASYNC
        self._is_time_to_pace = runtime.dispatcher.is_time_to_pace
        self._domain = domain
        self._metadata = ClientMetadata(domain, version)
        self._context = NO_CONTEXT
        self._hooks: tuple[Stages, ...] = ()
        #: The four contexts that were last merged, and then the result.
        self._last_merge = (NO_CONTEXT,) * 5

    def _merged_context(self, given: ContextLike | None) -> EvaluationContext:
        """API, then transaction, then client, then call: the later wins."""
        runtime = self._runtime
        if type(given) is not EvaluationContext:
            given = as_context(given)
        try:
            transaction = runtime.propagator.get_transaction_context()
            if transaction is runtime.context is self._context is NO_CONTEXT:
                return given
            if type(transaction) is not EvaluationContext:
                transaction = as_context(transaction)
        except Exception as error:
            message = "The transaction context propagator failed: %s"
            value_warnings.warn("propagator", message, describe(error))
            transaction = NO_CONTEXT
        shared = runtime.context
        own = self._context
        # Contexts never change, and a request's calls tend to follow each other with the same ones.
        last_given, last_transaction, last_shared, last_own, last_merged = self._last_merge
        if (
            given is last_given
            and transaction is last_transaction
            and shared is last_shared
            and own is last_own
        ):
            return last_merged
        merged = shared if transaction is NO_CONTEXT else shared.merge(transaction)
        if own is not NO_CONTEXT:
            merged = merged.merge(own)
        if given is not NO_CONTEXT:
            merged = merged.merge(given)
        self._last_merge = given, transaction, shared, own, merged
        return merged

    async def _evaluate(
        self,
        kind: FlagType,
        key: Any,
        default: T,
        given: ContextLike | None,
        options: FlagEvaluationOptions | None,
        flag: Flag[T] | None = None,
    ) -> FlagEvaluationDetails[T]:
        """Find the provider, run the pipeline, and record the exposure."""
        runtime, is_async = self._runtime, self._is_async
        context = self._merged_context(given)
        if not is_async:
            notice_fork()
        elif next(self._is_time_to_pace):
            await runtime.dispatcher.pacer.pace()
        if type(key) is not str:
            if (name := as_name(key)) is None:
                hint = ": pass a Flag to client.get" if isinstance(key, Flag) else ""
                return self._unfit_key(key, default, f"a flag's key must be a string{hint}")
            key = name

        routes = runtime.registry.routes
        route = routes.get(self._domain) or routes[None]
        provider = route.provider
        deadline = None if runtime.evaluation_timeout is None else self._access.deadline()
        # Usually the provider is open, and can be called from here as it is.
        resolve: Resolve | None
        if is_async:
            is_at_hand = runtime.thread == thread_id()
            resolve = provider.resolve
        else:
            is_at_hand = provider.answers_from_memory
            resolve = provider.resolve_for_sync
        if key in runtime.overrides:
            resolve = runtime.overrides[key]
            self._access.ensure_running()
        elif not (is_at_hand and provider.is_usable and runtime.is_running()):
            route, resolve = await self._reach(route, deadline)
            provider = route.provider

        hooks = None
        if runtime.hooks or self._hooks or provider.hooks or options is not None:
            own: tuple[Stages, ...] = ()
            hints = EMPTY
            if options is not None:
                try:
                    own = stages_of(options.hooks or ())
                    hints = freeze_mapping(options.hook_hints, "hook hints")
                except Exception as error:
                    resolve = _raising(error)
            every = runtime.hooks + self._hooks + own + provider.hooks
            client, private = self._metadata, runtime.dispatcher.private_attributes
            hooks = HookRun(
                every, hints, key, kind, default, context, client, provider.metadata, private
            )
            if not is_async:
                hooks.wait = self._access.hook_wait(deadline)

        loops_deadline = deadline if is_async else None
        details = await evaluate(
            provider, resolve, key, kind, default, context, hooks, loops_deadline, flag
        )
        if hooks is not None:
            context = hooks.context
        if runtime.on_evaluation is not None:
            runtime.on_evaluation(details)
        if details.error_code is not None:
            mistakes = runtime.dispatcher.mistakes
            mistakes.failed_evaluation(details, context, stopped=runtime.is_stopped)

        lanes = route.exposure_lanes
        if given is None and type(default) in _CONTEXTS and kind is not OBJECT:
            runtime.dispatcher.mistakes.warn_once(_CONTEXT_AS_DEFAULT, key)
            if details.value is default:  # An exposure would hold it, private attributes and all.
                lanes = ()
        # The official SDK's options have no `record_exposure`.
        if lanes and (options is None or getattr(options, "record_exposure", True)):
            name = provider.metadata.name
            holds = runtime.dispatcher.expose(details, context, self._domain, name, lanes)
            if holds and is_async:
                await wait_for(runtime, holds)
        if not is_async and IS_UNDER_UWSGI:
            rest_before_fork(runtime)
        return details

    async def _reach(self, route: Route, deadline: float | None) -> tuple[Route, Resolve | None]:
        """Wait for a provider that is starting or elsewhere, and follow a swap meanwhile."""
        provider = route.provider
        resolve = await self._access.reach(provider, provider.resolve, provider.placement, deadline)
        latest = self._runtime.registry.route(self._domain)
        if resolve is None and latest.provider is not provider:
            return await self._reach(latest, deadline)
        return route, resolve

    def _unfit_key(self, key: Any, default: Any, why: str) -> FlagEvaluationDetails[Any]:
        details = failure(key, default, GeneralError(why))
        self._runtime.dispatcher.mistakes.failed_evaluation(details, NO_CONTEXT, stopped=False)
        return details

    # Events.

    def track_nowait(
        self,
        tracking_event_name: str | Enum,
        evaluation_context: ContextLike | TrackingEventDetails | None = None,
        tracking_event_details: DetailsLike | None = None,
        *,
        event_id: str | int | UUID | None = None,
        timestamp: datetime | None = None,
    ) -> None:
        """Do as `track` does, from sync code and from any thread. It never waits."""
        notice_fork()
        self._submit(
            tracking_event_name,
            evaluation_context,
            tracking_event_details,
            event_id,
            timestamp,
            can_wait=False,
        )
        if IS_UNDER_UWSGI:
            rest_before_fork(self._runtime)

    def _submit(
        self, name: Any, context: Any, details: Any, event_id: Any, timestamp: Any, can_wait: bool
    ) -> Holds:
        """Make the event and queue it. Returns what a caller who can should wait for."""
        runtime = self._runtime
        if not runtime.is_running():
            self._access.ensure_running()
        routes = runtime.registry.routes
        lanes = (routes.get(self._domain) or routes[None]).lanes
        if not lanes:
            return ()
        dispatcher = runtime.dispatcher
        if type(context) is not EvaluationContext and context is not None:
            if is_details(context):  # The details may come second, in place of the context.
                context, details = details, context
            elif details is None:
                given, context = context, as_context(context)
                if "value" in context._fields and issubclass(type(given), Mapping):
                    dispatcher.mistakes.warn_once(_VALUE_IN_CONTEXT, name)
        if type(details) is not TrackingEventDetails:
            details = as_details(details)
        context = self._merged_context(context)
        event: Any = TrackingEvent(
            name,
            details,
            context=context,
            domain=self._domain,
            id=next(ids.stream),
            _time_ns=time_ns(),
        )
        has_name = type(name) is str and name
        has_problem = context._problem or details._problem
        if has_problem or not has_name or not context._targeting_key:
            event = dispatcher.vet(event, lanes)
            if event is None:
                return ()
        if event_id is not None or timestamp is not None:
            try:
                event = _with_identity(event, event_id, timestamp)
            except ValueError as error:
                dispatcher.fail(event, lanes, f"invalid event {event.name[:100]!r}: {error}")
                return ()
        if dispatcher.before_send is not None or dispatcher.private_attributes is not None:
            event = dispatcher.screen(event, lanes)
            if event is None:
                return ()
        holds: Holds = ()
        for lane in lanes:
            if lane.accept is not None and not dispatcher.accepts(lane, event):
                continue
            if hold := lane.offer(event, can_wait):
                holds += (hold,)
        return holds

    def record_exposure(
        self,
        details: FlagEvaluationDetails[Any],
        evaluation_context: ContextLike | None = None,
        *,
        timestamp: datetime | None = None,
    ) -> None:
        """Record that a user saw what an earlier evaluation gave. It never waits.

        Use it after `get_all_details`, or `FlagEvaluationOptions(record_exposure=False)`. Pass the
        context that the evaluation had. `timestamp` is when the user saw it, if that was not now,
        and a naive one is in UTC.
        """
        notice_fork()
        runtime = self._runtime
        if not runtime.is_running():
            self._access.ensure_running()
        dispatcher, route = runtime.dispatcher, runtime.registry.route(self._domain)
        try:
            details = read_answer(details)
            seen_at_ns = None if timestamp is None else read_time(timestamp)
        except (TypeError, ValueError) as error:
            for lane in route.exposure_lanes:
                lane.refuse(f"invalid exposure: {error}")
            return
        if route.exposure_lanes:
            context, name = self._merged_context(evaluation_context), route.provider.metadata.name
            lanes = route.exposure_lanes
            dispatcher.expose(details, context, self._domain, name, lanes, seen_at_ns)
        if IS_UNDER_UWSGI:
            rest_before_fork(runtime)

    # Its context, hooks and handlers.

    @property
    def context(self) -> EvaluationContext:
        """The context that this client adds to every call. It can be assigned."""
        return self._context

    @context.setter
    def context(self, evaluation_context: ContextLike | None) -> None:
        self.set_evaluation_context(evaluation_context)

    def set_evaluation_context(self, evaluation_context: ContextLike | None) -> None:
        """Set the context that this client adds to every call."""
        self._context = check_context(evaluation_context)

    def get_evaluation_context(self) -> EvaluationContext:
        """Return the context that this client adds to every call."""
        return self._context

    @property
    def hooks(self) -> list[Any]:
        """This client's own hooks. Assign a list to replace them."""
        return _HookList(stages.hook for stages in self._hooks)

    @hooks.setter
    def hooks(self, hooks: Iterable[Any]) -> None:
        self._hooks = stages_of(hooks)

    def add_hooks(self, hooks: Iterable[Any]) -> None:
        """Add hooks to this client's evaluations, after those that it has."""
        self._hooks += stages_of(hooks)

    def add_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Call `handler`, a `def` or `async def`, when this client's provider signals `event`."""
        self._runtime.handlers.add(Subscription(event, handler, self, self._domain))

    def remove_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Stop calling a handler that this client added."""
        self._runtime.handlers.remove(Subscription(event, handler, self, self._domain))

    # What it is.

    @property
    def domain(self) -> str | None:
        """The domain that this client was asked for."""
        return self._domain

    @property
    def provider(self) -> Any:
        """The provider that serves this client now, as it was given."""
        return self._runtime.registry.route(self._domain).given

    def get_provider_status(self) -> ProviderStatus:
        """Say whether this client's provider can answer."""
        return self._runtime.registry.route(self._domain).provider.status

    def get_metadata(self) -> ClientMetadata:
        """Return this client's domain and version."""
        return self._metadata

    def __repr__(self) -> str:
        return f"<{type(self).__name__} domain={self._domain!r}>"


def _with_identity(event: TrackingEvent, event_id: object, timestamp: object) -> TrackingEvent:
    return replace(
        event,
        id=event.id if event_id is None else read_id(event_id),
        _time_ns=event._time_ns if timestamp is None else read_time(timestamp),
    )


def _raising(error: Exception) -> Resolve:
    def resolve(*_: object) -> Any:
        raise GeneralError(f"unusable flag_evaluation_options: {error}")

    return resolve
