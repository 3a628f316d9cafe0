"""What application code calls: evaluation and tracking."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from threading import get_ident
from time import time_ns
from typing import Any, TypeVar
from uuid import UUID

import anyio

from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._core.evaluation import evaluate, failure
from aioopenfeature._core.handlers import Handler, Subscription
from aioopenfeature._core.handover import resolver
from aioopenfeature._core.hooks import HookRun, Stages, stages_of
from aioopenfeature._core.managed_provider import Resolve
from aioopenfeature._core.runtime import Runtime
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._model.events import ALIAS, TrackingEvent, ids, read_id, read_time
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
    alias_details,
    as_context,
    as_details,
    is_context_like,
    is_details,
)
from aioopenfeature._support.failures import describe
from aioopenfeature.errors import GeneralError

T = TypeVar("T")
Structure = Mapping[str, Any] | Sequence[Any] | None

# Looking a member up on its enum costs as much as a call.
_BOOLEAN, _STRING, _OBJECT = FlagType.BOOLEAN, FlagType.STRING, FlagType.OBJECT
_INTEGER, _FLOAT = FlagType.INTEGER, FlagType.FLOAT


def check_context(given: object) -> EvaluationContext:
    """Read a context at set-up, where a wrong one raises."""
    if given is not None and not is_context_like(given):
        kind = type(given).__name__
        raise TypeError(f"a context must be an EvaluationContext or a mapping, not a {kind}")
    return as_context(given)


class AsyncClient:
    """Evaluates flags and tracks events for one domain. Get one from `get_client`.

    Evaluation and tracking never raise: a failed evaluation gives its default value, and an event
    that cannot be delivered is counted in `stats()`. Cancellation always propagates.
    """

    def __init__(self, runtime: Runtime, domain: str | None, version: str | None) -> None:
        self._runtime = runtime
        self._domain = domain
        self._metadata = ClientMetadata(domain, version)
        self._context = NO_CONTEXT
        self._hooks: tuple[Stages, ...] = ()

    async def get_boolean_value(
        self,
        flag_key: str,
        default_value: bool,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> bool:
        """Return a boolean flag's value, or `default_value` if the evaluation fails."""
        details = await self._evaluate(
            _BOOLEAN, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return details.value

    async def get_boolean_details(
        self,
        flag_key: str,
        default_value: bool,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[bool]:
        """Evaluate a boolean flag, and say how it came to its value."""
        return await self._evaluate(
            _BOOLEAN, flag_key, default_value, evaluation_context, flag_evaluation_options
        )

    async def get_string_value(
        self,
        flag_key: str,
        default_value: str,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> str:
        """Return a string flag's value, or `default_value` if the evaluation fails."""
        details = await self._evaluate(
            _STRING, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return details.value

    async def get_string_details(
        self,
        flag_key: str,
        default_value: str,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[str]:
        """Evaluate a string flag, and say how it came to its value."""
        return await self._evaluate(
            _STRING, flag_key, default_value, evaluation_context, flag_evaluation_options
        )

    async def get_integer_value(
        self,
        flag_key: str,
        default_value: int,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> int:
        """Return an integer flag's value, or `default_value` if the evaluation fails."""
        details = await self._evaluate(
            _INTEGER, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return details.value

    async def get_integer_details(
        self,
        flag_key: str,
        default_value: int,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[int]:
        """Evaluate an integer flag, and say how it came to its value."""
        return await self._evaluate(
            _INTEGER, flag_key, default_value, evaluation_context, flag_evaluation_options
        )

    async def get_float_value(
        self,
        flag_key: str,
        default_value: float,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> float:
        """Return a float flag's value, or `default_value` if the evaluation fails."""
        details = await self._evaluate(
            _FLOAT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return details.value

    async def get_float_details(
        self,
        flag_key: str,
        default_value: float,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[float]:
        """Evaluate a float flag, and say how it came to its value."""
        return await self._evaluate(
            _FLOAT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )

    async def get_object_value(
        self,
        flag_key: str,
        default_value: Structure,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> Any:
        """Return an object flag's value, or `default_value` if the evaluation fails."""
        details = await self._evaluate(
            _OBJECT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return details.value

    async def get_object_details(
        self,
        flag_key: str,
        default_value: Structure,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[Any]:
        """Evaluate an object flag, and say how it came to its value."""
        return await self._evaluate(
            _OBJECT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )

    async def _evaluate(
        self,
        kind: FlagType,
        key: str,
        default: T,
        given: ContextLike | None,
        options: FlagEvaluationOptions | None,
    ) -> FlagEvaluationDetails[T]:
        runtime = self._runtime
        dispatcher = runtime.dispatcher
        context = self._merged_context(given)
        pacer = dispatcher.pacer
        pacer.calls_left -= 1
        if pacer.calls_left <= 0:
            await pacer.pace()
        if type(key) is not str:
            if (name := as_name(key)) is None:
                return failure(key, default, GeneralError("a flag's key must be a string"))
            key = name

        routes = runtime.registry.routes
        provider = (routes.get(self._domain) or routes[None]).provider
        timeout = runtime.evaluation_timeout
        deadline = None if timeout is None else anyio.current_time() + timeout
        resolve: Resolve | None = provider.resolve
        if key in runtime.overrides:
            resolve = runtime.overrides[key]
            runtime.ensure_running()
        elif runtime.thread != get_ident() or not runtime.is_running() or not provider.is_usable:
            resolve = await resolver(runtime, provider, timeout)
            if resolve is None and provider is not runtime.registry.route(self._domain).provider:
                provider = runtime.registry.route(self._domain).provider
                resolve = await resolver(runtime, provider, timeout)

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
            hooks = HookRun(
                every, hints, key, kind, default, context, self._metadata, provider.metadata
            )

        details = await evaluate(provider, resolve, key, kind, default, context, hooks, deadline)
        if dispatcher.exposure_lanes:
            if hooks is not None:
                context = hooks.context
            dispatcher.expose(details, context, self._domain, provider.metadata.name)
        return details

    def _merged_context(self, given: ContextLike | None) -> EvaluationContext:
        """API, then transaction, then client, then call: the later wins."""
        runtime = self._runtime
        context = runtime.context
        try:
            transaction = runtime.propagator.get_transaction_context()
            if transaction is not NO_CONTEXT:
                context = context.merge(transaction)
        except Exception as error:
            message = "The transaction context propagator failed: %s"
            value_warnings.warn("propagator", message, describe(error))
        if self._context is not NO_CONTEXT:
            context = context.merge(self._context)
        if context is NO_CONTEXT and type(given) is EvaluationContext:
            return given
        return context if given is None else context.merge(given)

    async def track(
        self,
        tracking_event_name: str,
        evaluation_context: ContextLike | TrackingEventDetails | None = None,
        tracking_event_details: DetailsLike | None = None,
        *,
        event_id: str | int | UUID | None = None,
        timestamp: datetime | None = None,
    ) -> None:
        """Record that a user did something. This queues the event, and waits for no sink.

        The one exception is a full queue under `Delivery(overflow="wait")`.

        `event_id` is the caller's own id, by which a repeated event counts once. `timestamp` is
        when it happened, and a naive one is in UTC.
        """
        full = self._submit(
            tracking_event_name,
            evaluation_context,
            tracking_event_details,
            event_id,
            timestamp,
            True,
        )
        if full:
            await _wait_for_room(full)
        pacer = self._runtime.dispatcher.pacer
        pacer.calls_left -= 1
        if pacer.calls_left <= 0:
            await pacer.pace()

    def track_nowait(
        self,
        tracking_event_name: str,
        evaluation_context: ContextLike | TrackingEventDetails | None = None,
        tracking_event_details: DetailsLike | None = None,
        *,
        event_id: str | int | UUID | None = None,
        timestamp: datetime | None = None,
    ) -> None:
        """Do as `track` does, from sync code and from any thread. It never waits."""
        self._submit(
            tracking_event_name,
            evaluation_context,
            tracking_event_details,
            event_id,
            timestamp,
            False,
        )

    async def alias(
        self, previous_key: object, evaluation_context: ContextLike | None = None
    ) -> None:
        """Say that an earlier targeting key, such as a visitor's cookie, is this same person."""
        await self.track(ALIAS, evaluation_context, alias_details(previous_key))

    def _submit(
        self, name: Any, context: Any, details: Any, event_id: Any, timestamp: Any, can_wait: bool
    ) -> list[tuple[Lane, Entry]] | None:
        """Make the event and queue it. Returns the full lanes to wait for, if there are any."""
        runtime = self._runtime
        if not runtime.is_running():
            runtime.ensure_running()
        routes = runtime.registry.routes
        lanes = (routes.get(self._domain) or routes[None]).lanes
        if not lanes:
            return None
        if type(context) is not EvaluationContext and context is not None and is_details(context):
            context, details = details, context
        if type(details) is not TrackingEventDetails:
            details = as_details(details)
        context = self._merged_context(context)
        if (
            type(name) is not str
            or not name
            or not context._primary
            or context._problem
            or details._problem
        ):
            name = runtime.dispatcher.vet(lanes, name, context, details)
            if name is None:
                return None
        try:
            event_id = next(ids.stream) if event_id is None else read_id(event_id)
            timestamp = time_ns() if timestamp is None else read_time(timestamp)
        except ValueError as error:
            for lane in lanes:
                lane.refuse(f"invalid event {name[:100]!r}: {error}")
            return None
        if private := runtime.dispatcher.private:
            context, details = context._without(private), details._without(private)
        event = TrackingEvent(
            name,
            details,
            context=context,
            domain=self._domain,
            id=event_id,
            _time_ns=timestamp,
        )
        full = None
        for lane in lanes:
            if (entry := lane.offer(event, can_wait)) and isinstance(lane, Lane):
                full = [*(full or ()), (lane, entry)]
        return full

    def set_evaluation_context(self, evaluation_context: ContextLike | None) -> None:
        """Set the context that this client adds to every call."""
        self._context = check_context(evaluation_context)

    def get_evaluation_context(self) -> EvaluationContext:
        return self._context

    def add_hooks(self, hooks: Iterable[Any]) -> None:
        """Add hooks to this client's evaluations, after those that it has."""
        self._hooks += stages_of(hooks)

    def add_handler(self, event: ProviderEvent, handler: Handler) -> None:
        """Call `handler`, a `def` or `async def`, when this client's provider signals `event`."""
        self._runtime.handlers.add(Subscription(event, handler, self, self._domain))

    def remove_handler(self, event: ProviderEvent, handler: Handler) -> None:
        self._runtime.handlers.remove(Subscription(event, handler, self, self._domain))

    def get_provider_status(self) -> ProviderStatus:
        return self._runtime.registry.route(self._domain).provider.status

    def get_metadata(self) -> ClientMetadata:
        return self._metadata

    def __repr__(self) -> str:
        return f"<AsyncClient domain={self._domain!r}>"


def _raising(error: Exception) -> Resolve:
    def resolve(*_: object) -> Any:
        raise GeneralError(f"unusable flag_evaluation_options: {error}")

    return resolve


async def _wait_for_room(full: list[tuple[Lane, Entry]]) -> None:
    try:
        while full:
            lane, entry = full.pop()
            await lane.wait_for_room(entry)
    finally:
        for lane, entry in full:
            lane.stop_waiting(entry)
