"""Several providers as one. It reuses the core's pipeline and lanes for each of its children."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from aioopenfeature._contracts.checks import check_items, check_text
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._core.evaluation import evaluate
from aioopenfeature._core.hooks import HookRun
from aioopenfeature._core.managed_provider import ManagedProvider, as_provider
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagResolutionDetails, FlagType
from aioopenfeature._model.snapshot import EMPTY
from aioopenfeature._model.status import (
    ClientMetadata,
    ProviderEvent,
    ProviderEventDetails,
    ProviderStatus,
)
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers._strategies import IsMiss, OnMismatch, Strategy, choose_strategy

#: The combined status is the first of these that any child has.
_PRECEDENCE = {
    ProviderStatus.FATAL: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.NOT_READY: None,
    ProviderStatus.ERROR: ProviderEvent.PROVIDER_ERROR,
    ProviderStatus.STALE: ProviderEvent.PROVIDER_STALE,
    ProviderStatus.READY: ProviderEvent.PROVIDER_READY,
}
_STATUS_EVENTS = frozenset(filter(None, _PRECEDENCE.values()))

_caller: ContextVar[tuple[ClientMetadata | None, Mapping[str, Any]]] = ContextVar(
    "aioopenfeature MultiProvider caller", default=(None, EMPTY)
)


class _NoteCaller(Hook):
    """`resolve` is told neither the client nor the hints, and the children's hooks need both."""

    def before(self, hook_context: HookContext, hints: Mapping[str, Any]) -> None:
        _caller.set((hook_context.client_metadata, hints))


class Child:
    """One provider's part in one evaluation, as a strategy sees it."""

    def __init__(
        self,
        name: str,
        member: ManagedProvider,
        key: str,
        default: Any,
        context: EvaluationContext,
        kind: FlagType,
    ) -> None:
        self.name = name
        self.status = member.status
        self.flag_key = key
        self.flag_type = kind
        self.default_value = default
        self.evaluation_context = context
        self._member = member

    async def evaluate(self) -> FlagEvaluationDetails[Any]:
        """Ask this provider, with its own hooks. A failure comes back in the details."""
        member, hooks = self._member, None
        call = self.flag_key, self.flag_type, self.default_value, self.evaluation_context
        if member.hooks:
            client, hints = _caller.get()
            hooks = HookRun(member.hooks, hints, *call, client, member.metadata)
        return await evaluate(
            member, member.resolve if member.is_usable else None, *call, hooks, None
        )


class MultiProvider(Provider):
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
        self._children = tuple(map(as_provider, given))
        if len({id(child._identity()) for child in self._children}) < len(given):
            raise ValueError("a MultiProvider was given the same provider twice")
        self._members: tuple[ManagedProvider, ...] = ()
        self._member_names = names = (
            [check_text("a provider's name", name) for name in providers]
            if isinstance(providers, Mapping)
            else _unique([child.get_metadata().name for child in self._children])
        )
        fallback = next(
            (n for n, one in zip(names, given, strict=True) if one is fallback), fallback
        )
        self._strategy = choose_strategy(strategy, names, is_miss, fallback, on_mismatch)
        self.domain_scoped = any(child.domain_scoped for child in self._children)
        self._lock = threading.RLock()
        self._status: ProviderStatus | None = None  # None until the children have had their try.

    def _enlist(self, members: tuple[ManagedProvider, ...]) -> None:
        """Take the children as the instance manages them: it may be using one already."""
        self._members = members
        for member in members:
            member.parents.add(self)

    def get_provider_hooks(self) -> Sequence[Any]:
        return [_NoteCaller()]

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        """Wait for the children, which the SDK is initialising side by side."""
        self._status = None
        if not self._members:
            raise ProviderFatalError("a MultiProvider cannot be wrapped: bind it directly")
        for member in self._members:
            await member.changed.wait_until(member.is_settled)
        with self._lock:
            self._status = ProviderStatus.NOT_READY
            self._combine()
        for member in self._members:
            if error := member.set_up_error():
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
        children = [
            Child(name, member, flag_key, default_value, evaluation_context, flag_type)
            for name, member in zip(self._member_names, self._members, strict=True)
        ]
        final = await self._strategy(children)
        return FlagResolutionDetails(
            final.value,
            final.error_code,
            final.error_message,
            final.reason,
            final.variant,
            final.flag_metadata,
        )

    def _on_member_event(
        self, member: ManagedProvider, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        with self._lock:
            if event not in _STATUS_EVENTS:
                self.emit(event, details)
            elif self._status is not None:
                self._combine(member)

    def _combine(self, *cause: ManagedProvider) -> None:
        order: Callable[[ProviderStatus], int] = list(_PRECEDENCE).index
        worst = min((*cause, *self._members), key=lambda member: order(member.status))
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
