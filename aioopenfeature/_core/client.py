"""What application code calls: evaluation and tracking."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum
from threading import get_ident
from typing import Any, TypeVar
from uuid import UUID

import anyio

from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._core.base_client import BaseClient
from aioopenfeature._core.evaluation import evaluate, failure
from aioopenfeature._core.handover import resolver
from aioopenfeature._core.hooks import HookRun, Stages, stages_of
from aioopenfeature._core.listing import evaluate_all
from aioopenfeature._core.managed_provider import Resolve
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._delivery.ledger import Entry
from aioopenfeature._model.events import ALIAS
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.snapshot import EMPTY, as_name, freeze_mapping
from aioopenfeature._model.structure import (
    NO_CONTEXT,
    ContextLike,
    DetailsLike,
    TrackingEventDetails,
    alias_details,
)
from aioopenfeature._model.structure import check_context as check_context
from aioopenfeature._model.typed import Flag
from aioopenfeature.errors import GeneralError

T = TypeVar("T")
Structure = Mapping[str, Any] | Sequence[Any] | None

# Looking a member up on its enum costs as much as a call.
_BOOLEAN, _STRING, _OBJECT = FlagType.BOOLEAN, FlagType.STRING, FlagType.OBJECT
_INTEGER, _FLOAT = FlagType.INTEGER, FlagType.FLOAT


class AsyncClient(BaseClient):
    """Evaluates flags and tracks events for one domain. Get one from `get_client`.

    Evaluation and tracking never raise: a failed evaluation gives its default value, and an event
    that cannot be delivered is counted in `stats()`. Cancellation always propagates.
    """

    async def get(
        self,
        flag: Flag[T],
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> T:
        """Return a declared flag's value, in the type of its default, or else that default."""
        return (await self.get_details(flag, evaluation_context, flag_evaluation_options)).value

    async def get_details(
        self,
        flag: Flag[T],
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[T]:
        """Evaluate a declared flag, and say how it came to its value."""
        if not isinstance(flag, Flag):
            return self._unfit_key(flag, None, "get takes a Flag(key, default), not only a key")
        key, default = flag.key, flag._plain_default
        return await self._evaluate(
            flag._type, key, default, evaluation_context, flag_evaluation_options, flag
        )

    async def get_all_details(
        self, evaluation_context: ContextLike | None = None
    ) -> Mapping[str, FlagEvaluationDetails[Any]]:
        """Evaluate every flag, with no hooks and no exposures, as for a page's first load.

        A flag that fails, or that leaves its value to the caller's default, has the value None.
        The result is empty, with a warning, if the provider cannot list its flags.
        """
        context = self._merged_context(evaluation_context)
        return await evaluate_all(self._runtime, self._domain, context)

    async def get_boolean_value(
        self,
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        flag_key: str | Enum,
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
        key: Any,
        default: T,
        given: ContextLike | None,
        options: FlagEvaluationOptions | None,
        flag: Flag[T] | None = None,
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
                return self._unfit_key(key, default, "a flag's key must be a string")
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
            client, private = self._metadata, dispatcher.private_attributes
            hooks = HookRun(
                every, hints, key, kind, default, context, client, provider.metadata, private
            )

        details = await evaluate(
            provider, resolve, key, kind, default, context, hooks, deadline, flag
        )
        if hooks is not None:
            context = hooks.context
        if details.error_code is not None:
            dispatcher.mistakes.failed_evaluation(details, context, stopped=runtime.is_stopped)
        # The official SDK's options have no such field.
        if dispatcher.exposure_lanes and (
            options is None or getattr(options, "record_exposure", True)
        ):
            dispatcher.expose(details, context, self._domain, provider.metadata.name)
        return details

    def _unfit_key(self, key: Any, default: Any, why: str) -> FlagEvaluationDetails[Any]:
        details = failure(key, default, GeneralError(why))
        self._runtime.dispatcher.mistakes.failed_evaluation(details, NO_CONTEXT, stopped=False)
        return details

    async def track(
        self,
        tracking_event_name: str | Enum,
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

    async def alias(
        self, previous_key: object, evaluation_context: ContextLike | None = None
    ) -> None:
        """Say that an earlier targeting key, such as a visitor's cookie, is this same person."""
        await self.track(ALIAS, evaluation_context, alias_details(previous_key))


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
