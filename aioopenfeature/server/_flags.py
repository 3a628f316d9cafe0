"""Evaluating the flags that callers may see, through the client's public methods."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from aioopenfeature import (
    AsyncClient,
    ErrorCode,
    EvaluationContext,
    FlagEvaluationDetails,
    FlagEvaluationOptions,
    ProviderEvent,
    ProviderStatus,
    Reason,
)
from aioopenfeature.integrations._private import FailedListing
from aioopenfeature.providers import MultiProvider
from aioopenfeature.server._bodies import Refusal
from aioopenfeature.server._settings import Patterns

Details: TypeAlias = FlagEvaluationDetails[Any]
_Getter: TypeAlias = Callable[..., Awaitable[Details]]

_CAN_ANSWER = (ProviderStatus.READY, ProviderStatus.STALE)
_NO_EXPOSURE = FlagEvaluationOptions(record_exposure=False)
#: A provider may answer for any key that a caller makes up, so only this many types are kept.
_MAX_KNOWN_TYPES = 10_000


class Flags:
    """One domain's flags, less those that the patterns hide."""

    def __init__(self, client: AsyncClient, patterns: Patterns) -> None:
        self._client = client
        self._patterns = patterns
        #: An integer is also a float, so it has to be tried first.
        self._getters: dict[type, _Getter] = {
            bool: client.get_boolean_details,
            str: client.get_string_details,
            int: client.get_integer_details,
            float: client.get_float_details,
            object: client.get_object_details,
        }
        self._known_types: dict[str, type] = {}
        client.add_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, self._forget_types)

    async def evaluate_all(self, context: EvaluationContext) -> dict[str, Details]:
        """Evaluate every visible flag, and record nothing."""
        if self._patterns.is_empty:  # A server that only takes events needs no provider.
            return {}
        listed = await self._client.get_all_details(context)
        if not self._is_from_a_fallback(listed):
            self._require_provider()
        # An empty answer wipes a browser's flags, so it is given only if there truly are none.
        if not listed and self._may_have_failed(listed):
            if not context.targeting_key:
                # Clients ask this at their start, and would take a 503 for an outage.
                message = "the provider could not list its flags for a context with no targetingKey"
                raise Refusal(400, message, ErrorCode.TARGETING_KEY_MISSING)
            raise Refusal(503, "the provider could not list its flags")
        return {key: listed[key] for key in self._patterns.select(listed)}

    async def evaluate(self, key: str, context: EvaluationContext) -> Details:
        """Evaluate one flag with the instance's hooks, and record its exposure."""
        if key in self._patterns:
            details = await self._evaluate_as_its_own_type(key, context)
            # A failure has no value, and neither has the answer of an instance with no provider.
            if details.value is None and details.reason != Reason.DISABLED:
                self._require_provider()
            if details.error_code is not ErrorCode.FLAG_NOT_FOUND:
                self._client.record_exposure(details, context)
                return details
        raise Refusal(404, "there is no such flag", ErrorCode.FLAG_NOT_FOUND)

    async def _evaluate_as_its_own_type(self, key: str, context: EvaluationContext) -> Details:
        """OFREP does not name a flag's type, and a client has to. Try the likeliest type first."""
        likeliest = self._known_types.get(key) or await self._listed_type(key, context)
        others = [kind for kind in self._getters if kind is not likeliest]
        for kind in (likeliest, *others):
            details = await self._getters[kind](key, None, context, _NO_EXPOSURE)
            if details.error_code is not ErrorCode.TYPE_MISMATCH:
                break
        if details.error_code is None:
            if len(self._known_types) >= _MAX_KNOWN_TYPES:
                self._forget_types()
            self._known_types[key] = kind
        return details

    async def _listed_type(self, key: str, context: EvaluationContext) -> type:
        """Learn a type from the listing, because a wrong guess warns and runs the error hooks."""
        details = (await self._client.get_all_details(context)).get(key)
        if details is None or details.value is None:
            return bool
        return next(kind for kind in self._getters if isinstance(details.value, kind))

    def _forget_types(self, _: object = None) -> None:
        self._known_types.clear()

    def _may_have_failed(self, listed: Mapping[str, Details]) -> bool:
        """A MultiProvider does not tell if one child failed, as long as another gave a listing."""
        return isinstance(listed, FailedListing) or isinstance(self._client.provider, MultiProvider)

    def _is_from_a_fallback(self, listed: Mapping[str, Details]) -> bool:
        """A MultiProvider has its worst child's status, even while another answers in its place."""
        if not listed or not isinstance(self._client.provider, MultiProvider):
            return False
        return all(details.error_code is None for details in listed.values())

    def _require_provider(self) -> None:
        if (status := self._client.get_provider_status()) not in _CAN_ANSWER:
            raise Refusal(503, f"the provider cannot answer: its status is {status}")
