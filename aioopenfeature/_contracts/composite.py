"""What the SDK and a provider that is made of other providers know of each other."""

from collections.abc import Mapping
from typing import Any, Protocol

from aioopenfeature._contracts.hook import HookContext
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagResolutionDetails, FlagType
from aioopenfeature._model.status import ProviderEvent, ProviderEventDetails, ProviderStatus
from aioopenfeature._model.structure import EvaluationContext

#: The outer evaluation as its hooks see it, and their hints.
Caller = tuple[HookContext | None, Mapping[str, Any]]


class Member(Protocol):
    """A child provider, as the instance runs it."""

    @property
    def status(self) -> ProviderStatus: ...

    @property
    def status_details(self) -> ProviderEventDetails: ...

    @property
    def answers_from_memory(self) -> bool: ...

    async def settle(self) -> BaseException | None:
        """Wait for its first try at initialising, and return the error if that was fatal."""

    async def evaluate(
        self,
        key: str,
        kind: FlagType,
        default: Any,
        context: EvaluationContext,
        caller: Caller | None,
    ) -> FlagEvaluationDetails[Any]:
        """Evaluate a flag, with its own hooks if there is a `caller`. It never raises."""

    async def resolve_all(
        self, context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]: ...


class CompositeProvider(Provider):
    """The instance opens, closes and tracks to each child as it would if that were bound alone."""

    #: The providers that it is made of, by name.
    _children: Mapping[str, Provider]

    def _attach_members(self, members: Mapping[str, Member]) -> None:
        """Take the children as the instance runs them: it may be using one already."""
        raise NotImplementedError

    def _on_member_event(
        self, member: Member, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        """Hear of a child's event, after its status has changed. It may come from any thread."""
        raise NotImplementedError

    def _leave_parent(self) -> None:
        """In a forked child, replace any lock that another of the parent's threads may hold."""
