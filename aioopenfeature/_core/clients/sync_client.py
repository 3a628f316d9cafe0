"""The client for code that cannot await. It runs the same pipeline, in the caller's thread."""

from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar
from uuid import UUID

from aioopenfeature._concurrency.fork import notice_fork
from aioopenfeature._concurrency.inline import finish
from aioopenfeature._concurrency.uwsgi import IS_UNDER_UWSGI
from aioopenfeature._contracts.hook import FlagEvaluationOptions
from aioopenfeature._core.clients import delivery_calls
from aioopenfeature._core.clients.base import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    OBJECT,
    STRING,
    BaseClient,
    Structure,
)
from aioopenfeature._core.clients.listing import evaluate_all
from aioopenfeature._core.cross_loop.from_sync import rest_before_fork
from aioopenfeature._model.events import ALIAS
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.structure import (
    ContextLike,
    DetailsLike,
    TrackingEventDetails,
    alias_details,
)
from aioopenfeature._model.typed import Flag

T = TypeVar("T")


class SyncClient(BaseClient):
    """Has every method of `AsyncClient`, with no `await`. Get one from `get_sync_client`.

    It works in any thread, and after a fork. If no loop owns the instance, a background loop
    starts, and what is queued is delivered at exit. A provider that answers from memory is asked in
    the caller's thread. Any other is asked on the loop, so on that loop's own thread such a call
    gives its default at once, and warns.
    """

    _IS_ASYNC = False

    def get(
        self,
        flag: Flag[T],
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> T:
        """Return a declared flag's value, in the type of its default, or else that default."""
        return self.get_details(flag, evaluation_context, flag_evaluation_options).value

    def get_details(
        self,
        flag: Flag[T],
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[T]:
        """Evaluate a declared flag, and say how it came to its value."""
        if not isinstance(flag, Flag):
            return self._unfit_key(flag, None, "get takes a Flag(key, default), not only a key")
        key, default = flag.key, flag._plain_default
        pending = self._evaluate(
            flag._type, key, default, evaluation_context, flag_evaluation_options, flag
        )
        return finish(pending)

    def get_all_details(
        self, evaluation_context: ContextLike | None = None
    ) -> Mapping[str, FlagEvaluationDetails[Any]]:
        """Evaluate every flag, with no hooks and no exposures, as for a page's first load.

        A flag that fails, or that leaves its value to the caller's default, has the value None.
        The result is empty, with a warning, if the provider cannot list its flags.
        """
        context = self._merged_context(evaluation_context)
        found = finish(evaluate_all(self._runtime, self._access, self._domain, context))
        rest_before_fork(self._runtime)
        return found

    def get_boolean_value(
        self,
        flag_key: str | Enum,
        default_value: bool,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> bool:
        """Return a boolean flag's value, or `default_value` if the evaluation fails."""
        pending = self._evaluate(
            BOOLEAN, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending).value

    def get_boolean_details(
        self,
        flag_key: str | Enum,
        default_value: bool,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[bool]:
        """Evaluate a boolean flag, and say how it came to its value."""
        pending = self._evaluate(
            BOOLEAN, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending)

    def get_string_value(
        self,
        flag_key: str | Enum,
        default_value: str,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> str:
        """Return a string flag's value, or `default_value` if the evaluation fails."""
        pending = self._evaluate(
            STRING, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending).value

    def get_string_details(
        self,
        flag_key: str | Enum,
        default_value: str,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[str]:
        """Evaluate a string flag, and say how it came to its value."""
        pending = self._evaluate(
            STRING, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending)

    def get_integer_value(
        self,
        flag_key: str | Enum,
        default_value: int,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> int:
        """Return an integer flag's value, or `default_value` if the evaluation fails."""
        pending = self._evaluate(
            INTEGER, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending).value

    def get_integer_details(
        self,
        flag_key: str | Enum,
        default_value: int,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[int]:
        """Evaluate an integer flag, and say how it came to its value."""
        pending = self._evaluate(
            INTEGER, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending)

    def get_float_value(
        self,
        flag_key: str | Enum,
        default_value: float,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> float:
        """Return a float flag's value, or `default_value` if the evaluation fails."""
        pending = self._evaluate(
            FLOAT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending).value

    def get_float_details(
        self,
        flag_key: str | Enum,
        default_value: float,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[float]:
        """Evaluate a float flag, and say how it came to its value."""
        pending = self._evaluate(
            FLOAT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending)

    def get_object_value(
        self,
        flag_key: str | Enum,
        default_value: Structure,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> Any:
        """Return an object flag's value, or `default_value` if the evaluation fails."""
        pending = self._evaluate(
            OBJECT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending).value

    def get_object_details(
        self,
        flag_key: str | Enum,
        default_value: Structure,
        evaluation_context: ContextLike | None = None,
        flag_evaluation_options: FlagEvaluationOptions | None = None,
    ) -> FlagEvaluationDetails[Any]:
        """Evaluate an object flag, and say how it came to its value."""
        pending = self._evaluate(
            OBJECT, flag_key, default_value, evaluation_context, flag_evaluation_options
        )
        return finish(pending)

    def track(
        self,
        tracking_event_name: str | Enum,
        evaluation_context: ContextLike | TrackingEventDetails | None = None,
        tracking_event_details: DetailsLike | None = None,
        *,
        event_id: str | int | UUID | None = None,
        timestamp: datetime | None = None,
    ) -> None:
        """Record that a user did something. It never blocks: a full queue drops the event.

        `event_id` is the caller's own id, by which a repeated event counts once. `timestamp` is
        when it happened, and a naive one is in UTC.
        """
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

    def alias(self, previous_key: object, evaluation_context: ContextLike | None = None) -> None:
        """Say that an earlier targeting key, such as a visitor's cookie, is this same person."""
        self.track(ALIAS, evaluation_context, alias_details(previous_key))

    def flush(self, timeout: float | None = None) -> bool:
        """Do as `OpenFeature.flush` does. On the loop's own thread it cannot wait, and warns."""
        return delivery_calls.flush_blocking(self._runtime, timeout)

    def persist(self, timeout: float | None = None) -> bool:
        """Do as `OpenFeature.persist` does. On the loop's own thread it cannot wait, and warns."""
        return delivery_calls.persist_blocking(self._runtime, timeout)
