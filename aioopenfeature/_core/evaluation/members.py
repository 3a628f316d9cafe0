"""The children of a composite provider, as that provider sees them."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from aioopenfeature._contracts.composite import Caller, CompositeProvider
from aioopenfeature._core.evaluation.pipeline import evaluate, unusable
from aioopenfeature._core.hooks import HookRun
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
        return runner.answers_from_memory and runner.lists_from_memory and not runner.hooks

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
        runner, hooks = self._runner, None
        if runner.hooks and caller:
            outer, hints = caller
            client, private = (outer.client_metadata, outer._private) if outer else (None, None)
            about = key, kind, default, context, client, runner.metadata, private
            hooks = HookRun(runner.hooks, hints, *about)
        resolve = runner.resolve if runner.can_answer else None
        return await evaluate(runner, resolve, key, kind, default, context, hooks, None)

    async def resolve_all(
        self, context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        if not self._runner.can_answer:
            raise unusable(self._runner)
        return await self._runner.provider.resolve_all(context)
