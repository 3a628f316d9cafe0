"""The children of a composite provider, as that provider sees them."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from aioopenfeature._contracts.composite import Caller, CompositeProvider
from aioopenfeature._core.evaluation.pipeline import evaluate, unusable
from aioopenfeature._core.hooks import HookRun
from aioopenfeature._core.runners.placement import Placement
from aioopenfeature._core.runners.provider import ProviderRunner
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagResolutionDetails, FlagType
from aioopenfeature._model.status import ProviderEventDetails, ProviderStatus
from aioopenfeature._model.structure import EvaluationContext


def attach(composite: CompositeProvider, runners: Mapping[str, ProviderRunner]) -> None:
    members = {name: _Member(runner) for name, runner in runners.items()}
    composite._attach_members(members)
    for name, runner in runners.items():
        runner.parents[composite] = members[name]


class _Member(Struct, frozen=True, eq=False):
    _runner: ProviderRunner

    @property
    def status(self) -> ProviderStatus:
        return self._runner.status

    @property
    def status_details(self) -> ProviderEventDetails:
        return self._runner.status_details

    @property
    def answers_from_memory(self) -> bool:
        runner = self._runner
        placement = max(runner.placement, runner.listing_placement)
        return placement is not Placement.ON_LOOP and not runner.hooks

    async def settle(self) -> BaseException | None:
        await self._runner.changed.wait_until(self._runner.is_settled)
        return self._runner.set_up_error()

    async def evaluate(
        self,
        key: str,
        kind: FlagType,
        default: Any,
        context: EvaluationContext,
        caller: Caller | None,
    ) -> FlagEvaluationDetails[Any]:
        runner = self._runner
        hooks = None
        if runner.hooks and caller is not None:
            outer, hints = caller
            client = None if outer is None else outer.client_metadata
            private = None if outer is None else outer._private
            hooks = HookRun(
                runner.hooks, hints, key, kind, default, context, client, runner.metadata, private
            )
        # A sync caller may be running the composite in its own thread.
        resolve = runner.resolve_for_sync if runner.can_answer else None
        return await evaluate(runner, resolve, key, kind, default, context, hooks, None)

    async def resolve_all(
        self, context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        runner = self._runner
        if not runner.can_answer:
            raise unusable(runner)
        resolve_all = runner.for_sync_caller(runner.provider.resolve_all, runner.listing_placement)
        answers: Mapping[str, FlagResolutionDetails[Any]] = await resolve_all(context)
        return answers
