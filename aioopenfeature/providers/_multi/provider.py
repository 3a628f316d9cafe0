"""Several providers as one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from aioopenfeature._bridge.adapt import as_provider
from aioopenfeature._concurrency.native import RLock
from aioopenfeature._contracts.checks import check_items, check_text
from aioopenfeature._contracts.composite import CompositeProvider, Member
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._contracts.provider import HeldFlags
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.status import (
    ProviderEvent,
    ProviderEventDetails,
    ProviderStatus,
)
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.digest import digest_of
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers._multi.child import Child, current_caller
from aioopenfeature.providers._multi.listing import list_flags
from aioopenfeature.providers._multi.strategies import (
    IsMiss,
    OnMismatch,
    Strategy,
    choose_strategy,
    may_wait,
)

#: The combined status is the first of these that any child has.
_PRECEDENCE = {
    ProviderStatus.FATAL: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.NOT_READY: None,
    ProviderStatus.ERROR: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.STALE: ProviderEvent.PROVIDER_STALE,
    ProviderStatus.READY: ProviderEvent.PROVIDER_READY,
}
_STATUS_EVENTS = frozenset(filter(None, _PRECEDENCE.values()))


class _NoteCaller(Hook):
    """`resolve` is told neither the client nor the hints, and the children's hooks need both."""

    def before(self, hook_context: HookContext, hints: Mapping[str, Any]) -> None:
        current_caller.set((hook_context, hints))


class MultiProvider(CompositeProvider):
    """Consults several providers for each flag, and tracks to every one that tracks.

    Args:
        providers: In order of precedence; or a mapping, to give them names.
        strategy: `"first-match"`, `"first-successful"`, `"comparison"`, or an `async def` that
            takes the children and returns the details to use.
        is_miss: For the first two: given a child's name and its successful details, says whether it
            does not know the flag after all. Some vendors never report FLAG_NOT_FOUND.
        fallback: For comparison: the provider, or its name, that decides a disagreement.
        on_mismatch: For comparison: a `def` or `async def`, given each child's details by name.
    """

    name = "MultiProvider"

    def __init__(
        self,
        providers: Iterable[object] | Mapping[str, object],
        strategy: str | Strategy = "first-match",
        *,
        is_miss: IsMiss | None = None,
        fallback: object = None,
        on_mismatch: OnMismatch | None = None,
    ) -> None:
        given = check_items(
            "providers", providers.values() if isinstance(providers, Mapping) else providers
        )
        if not given:
            raise ValueError("a MultiProvider needs at least one provider")
        children = tuple(map(as_provider, given))
        if len({id(child._identity()) for child in children}) < len(given):
            raise ValueError("a MultiProvider was given the same provider twice")
        names = (
            [check_text("a provider's name", name) for name in providers]
            if isinstance(providers, Mapping)
            else _unique([child.get_metadata().name for child in children])
        )
        self._children = dict(zip(names, children, strict=True))
        self._members: Mapping[str, Member] = {}
        fallback = next(
            (n for n, one in zip(names, given, strict=True) if one is fallback), fallback
        )
        self._strategy = choose_strategy(
            strategy, names, is_miss, fallback, on_mismatch, self._are_instant
        )
        self._may_wait = may_wait(strategy, on_mismatch)
        self.domain_scoped = any(child.domain_scoped for child in children)
        self._lock = RLock()
        self._status: ProviderStatus | None = None  # None until the children have had their try.

    def _attach_members(self, members: Mapping[str, Member]) -> None:
        self._members = members

    def _leave_parent(self) -> None:
        self._lock = RLock()

    @property
    def answers_from_memory(self) -> bool:  # type: ignore[override]
        """True if neither a child nor the strategy ever waits."""
        return not self._may_wait and self._are_instant()

    def _are_instant(self) -> bool:
        return all(one.answers_from_memory for one in self._members.values())

    def get_provider_hooks(self) -> Sequence[Any]:
        return [_NoteCaller()]

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        """Wait for the children, which the SDK is initialising side by side."""
        self._status = None
        if not self._members:
            raise ProviderFatalError("a MultiProvider cannot be wrapped: bind it directly")
        errors = [await member.settle() for member in self._members.values()]
        with self._lock:
            self._status = ProviderStatus.NOT_READY
            if self._worst().status is ProviderStatus.STALE:
                # Unless it has signalled READY itself, a provider is made READY after its start.
                self.emit(ProviderEvent.PROVIDER_READY)
            self._combine()
        if error := next(filter(None, errors), None):
            raise error

    async def shutdown(self) -> None:
        self._status = None

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        question = flag_key, flag_type, default_value, evaluation_context
        caller = current_caller.get()
        return await self._choose(
            Child(name, member.status, *question, partial(member.evaluate, *question, caller))
            for name, member in self._members.items()
        )

    async def _choose(self, children: Iterable[Child]) -> FlagResolutionDetails[Any]:
        final = await self._strategy(list(children))
        return FlagResolutionDetails(
            final.value,
            final.error_code,
            final.error_message,
            final.reason,
            final.variant,
            final.flag_metadata,
            split=final.split,
        )

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        """List each child's flags once, and let the strategy choose among the answers for each."""
        return await list_flags(self._members, self._choose, evaluation_context)

    def _on_member_event(
        self, member: Member, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        with self._lock:
            if event not in _STATUS_EVENTS:
                self.emit(event, details)
            elif self._status is not None:
                self._combine(member)

    def _held_flags(self) -> HeldFlags | None:
        held = [flags for child in self._children.values() if (flags := child._held_flags())]
        if not held:
            return None
        digest = digest_of([flags.digest for flags in held]).hex()
        return HeldFlags(digest, max(flags.updated for flags in held))

    def _worst(self, *cause: Member) -> Member:
        order: Callable[[ProviderStatus], int] = list(_PRECEDENCE).index
        return min((*cause, *self._members.values()), key=lambda member: order(member.status))

    def _combine(self, *cause: Member) -> None:
        worst = self._worst(*cause)
        if worst.status is not self._status:
            self._status = worst.status
            if event := _PRECEDENCE[worst.status]:
                self.emit(event, worst.status_details)


def _unique(names: list[str]) -> list[str]:
    totals, seen = Counter(names), Counter[str]()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if totals[name] == 1 else f"{name}_{seen[name]}")
    return unique
