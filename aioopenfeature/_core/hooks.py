"""Running hooks around one evaluation."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from inspect import isawaitable
from typing import Any, TypeVar

import anyio
from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._concurrency.durations import HOOK_GRACE
from aioopenfeature._concurrency.loop import is_stray_cancellation
from aioopenfeature._contracts.checks import check_instance
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._contracts.provider import overrides
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.log import value_warnings
from aioopenfeature._model.official import is_official
from aioopenfeature._model.private import PrivateAttributes
from aioopenfeature._model.status import ClientMetadata, Metadata
from aioopenfeature._model.structure import EvaluationContext, is_context_like
from aioopenfeature._wire.failures import describe
from aioopenfeature.errors import GeneralError

_STAGES = ("before", "after", "error", "finally_after")

T = TypeVar("T")
Stage = Callable[..., Any] | None
#: How the awaitable that a stage has returned is waited for.
StageWait = Callable[["HookRun", Awaitable[Any]], Awaitable[Any]]


class Stages(Struct, frozen=True):
    """A hook, looked at once: the types that it runs for, and the stages that it has."""

    hook: object
    types: frozenset[FlagType]
    before: Stage
    after: Stage
    error: Stage
    finally_after: Stage


def stages_of(hooks: Any) -> tuple[Stages, ...]:
    """Check one hook or several, bridging those that were written for the official SDK."""
    several = isinstance(hooks, Iterable) and not isinstance(hooks, str | type)
    return tuple(map(_stages, hooks if several else [hooks]))


def _stages(given: Any) -> Stages:
    check_instance("a hook", given)
    hook = given
    if is_official(given):
        from aioopenfeature._bridge.hook import BridgedHook

        hook = BridgedHook(given)
    if not isinstance(hook, Hook) and not any(hasattr(hook, name) for name in _STAGES):
        raise TypeError(f"a hook must be a Hook, not a {type(given).__name__}")
    supports = getattr(hook, "supports_flag_value_type", lambda _: True)
    stages = [
        getattr(hook, name) if hasattr(hook, name) and overrides(hook, Hook, name) else None
        for name in _STAGES
    ]
    return Stages(given, frozenset(filter(supports, FlagType)), *stages)


def simply_await(run: object, result: Awaitable[Any]) -> Awaitable[Any]:
    return result


class HookRun:
    """The hooks of one evaluation, each with its own `HookContext`."""

    __slots__ = ("_error_stages_left", "_final_stages_left", "_hints", "_pairs", "context", "wait")

    def __init__(
        self,
        hooks: tuple[Stages, ...],
        hints: Mapping[str, Any],
        key: str,
        kind: FlagType,
        default: Any,
        context: EvaluationContext,
        client: ClientMetadata | None,
        provider: Metadata,
        private: PrivateAttributes | None = None,
    ) -> None:
        self.context = context
        #: A sync caller replaces this by a function that has the loop await a stage's result.
        self.wait: StageWait = simply_await
        self._hints = hints
        self._pairs: list[tuple[Stages, HookContext]] = []
        # These two are None until their stage begins. They remember how far it has got.
        self._error_stages_left: Iterator[tuple[Stages, HookContext]] | None = None
        self._final_stages_left: Iterator[tuple[Stages, HookContext]] | None = None
        for hook in hooks:
            if kind in hook.types:
                about = HookContext(key, kind, default, context, client, provider, {}, private)
                self._pairs.append((hook, about))

    @property
    def grace(self) -> float:
        """The seconds past the deadline that the stage in progress may take."""
        is_closing = self._error_stages_left is not None or self._final_stages_left is not None
        return HOOK_GRACE if is_closing else 0

    async def finish_interrupted(self, details: FlagEvaluationDetails[Any]) -> None:
        """Run the last stage of an evaluation that was cancelled, or that Ctrl-C has ended."""
        deadline = anyio.current_time() if self.wait is simply_await else None
        await self.within(deadline, self.finally_after, details, shield=True)

    async def before(self) -> None:
        hints = self._hints
        for hook, about in self._pairs:
            if (stage := hook.before) is not None:
                added = stage(about, hints)
                if added is not None:
                    if isawaitable(added):
                        added = await self.wait(self, added)
                    if is_context_like(added):
                        self._add_to_context(added)

    def _add_to_context(self, added: Any) -> None:
        self.context = self.context.merge(added)
        # The list is changed in place, so that `before` gives the later hooks the new context.
        self._pairs[:] = [
            (hook, replace(about, evaluation_context=self.context)) for hook, about in self._pairs
        ]

    async def after(self, details: FlagEvaluationDetails[Any]) -> None:
        hints = self._hints
        for hook, about in reversed(self._pairs):
            if (stage := hook.after) is not None:
                result = stage(about, details, hints)
                if result is not None and isawaitable(result):
                    await self.wait(self, result)

    async def error(self, error: Exception) -> None:
        """Run this stage, or if it was interrupted, the rest of it."""
        if self._error_stages_left is None:
            self._error_stages_left = reversed(self._pairs)
        for hook, about in self._error_stages_left:
            if hook.error is not None:
                try:
                    result = hook.error(about, error, self._hints)
                    if result is not None and isawaitable(result):
                        await self.wait(self, result)
                except BaseException as raised:
                    _warn(hook, "error", as_failure(raised))

    async def finally_after(self, details: FlagEvaluationDetails[Any]) -> None:
        """Run this stage, or if it was interrupted, the rest of it."""
        hints = self._hints
        if self._final_stages_left is None:
            self._final_stages_left = reversed(self._pairs)
        for hook, about in self._final_stages_left:
            if (stage := hook.finally_after) is not None:
                try:
                    result = stage(about, details, hints)
                    if result is not None and isawaitable(result):
                        await self.wait(self, result)
                except BaseException as raised:
                    _warn(hook, "finally_after", as_failure(raised))

    async def within(
        self,
        deadline: float | None,
        stage: Callable[[T], Awaitable[None]],
        argument: T,
        *,
        shield: bool = False,
    ) -> None:
        """Run a closing stage, with some grace past `deadline`. After that, no hook may wait."""
        if deadline is None:
            return await stage(argument)
        while True:  # Each pass cancels the hook that is waiting, and goes on with the next.
            with anyio.CancelScope(deadline=deadline + HOOK_GRACE, shield=shield):
                return await stage(argument)


def as_failure(raised: BaseException) -> Exception:
    """Return what an evaluation must absorb; raise what it must not, such as its cancellation."""
    if isinstance(raised, Exception):
        return raised
    if is_stray_cancellation(raised):
        return GeneralError("something that the evaluation was waiting for was cancelled")
    raise raised


def _warn(hook: Stages, stage: str, error: Exception) -> None:
    name = f"{type(hook.hook).__name__}.{stage}"
    value_warnings.warn(name, "The hook %s failed: %s", name, describe(error))
