"""A hook of the official SDK, as one of ours."""

from collections.abc import Generator, Mapping
from contextvars import Context, ContextVar, Token, copy_context
from functools import partial
from inspect import isawaitable
from typing import Any
from weakref import WeakKeyDictionary

from aioopenfeature._bridge.methods import Method, call, call_plain, is_plain, own_method
from aioopenfeature._concurrency.threads import PluginThread, ThreadPool
from aioopenfeature._contracts.blocking_stage import BlockingStage
from aioopenfeature._contracts.hook import Hook, HookContext
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.flags import FlagEvaluationDetails, FlagType
from aioopenfeature._model.structure import EvaluationContext

_UNSET = object()

# By class, because a hook in `FlagEvaluationOptions` is wrapped anew for each evaluation.
_pools: WeakKeyDictionary[type, ThreadPool] = WeakKeyDictionary()


class BridgedHook(Hook):
    """Runs an official hook's own stages, by keyword and with official types.

    Such a hook has no way to wait but to block, so its stages run in threads unless `inline`.
    """

    def __init__(self, hook: Any, *, inline: bool = False) -> None:
        with needs_extra("bridge", "A hook written for openfeature-sdk"):
            from aioopenfeature._bridge import convert
        self._convert = convert
        self._hook = hook
        self._threads = None if inline else _pool_for(type(hook))
        stages: dict[str, Method] = {
            "before": self._before,
            "after": self._with_details,
            "error": self._error,
            "finally_after": self._with_details,
        }
        for stage, run in stages.items():
            if method := own_method(hook, stage):
                setattr(self, stage, partial(run, method))

    def supports_flag_value_type(self, flag_type: FlagType) -> bool:
        ask = own_method(self._hook, "supports_flag_value_type")
        return ask is None or bool(ask(self._convert.to_official_flag_type(flag_type)))

    def _before(self, method: Method, hook_context: HookContext, hints: Mapping[str, Any]) -> Any:
        def changes(result: object) -> object:
            # The official SDK also honours changes that a hook makes to the context it was given.
            edited = self._evaluation(hook_context).official.evaluation_context
            return self._convert.context_changes(hook_context.evaluation_context, edited, result)

        return self._run(method, hook_context, changes, hints=hints)

    def _with_details(
        self,
        method: Method,
        hook_context: HookContext,
        details: FlagEvaluationDetails[Any],
        hints: Mapping[str, Any],
    ) -> Any:
        official = self._convert.to_official_details(details)
        return self._run(method, hook_context, _ignore, details=official, hints=hints)

    def _error(
        self,
        method: Method,
        hook_context: HookContext,
        exception: Exception,
        hints: Mapping[str, Any],
    ) -> Any:
        official = self._convert.to_official_error(exception)
        return self._run(method, hook_context, _ignore, exception=official, hints=hints)

    def _run(
        self, method: Method, hook_context: HookContext, read: Method, **arguments: Any
    ) -> Any:
        """Give what `read` makes of a stage's result, or something to await for that."""
        evaluation = self._evaluation(hook_context)
        stage = partial(method, hook_context=evaluation.official, **arguments)
        if self._threads is not None and is_plain(method):
            return _OfficialStage(stage, read, partial(evaluation.in_thread, self._threads))
        return _run_here(stage, read)

    def _evaluation(self, hook_context: HookContext) -> "_Evaluation":
        context = hook_context.evaluation_context
        evaluation: _Evaluation | None = hook_context.hook_data.get("bridge")
        if evaluation is None:
            official = self._convert.to_official_hook_context(hook_context)
            evaluation = hook_context.hook_data["bridge"] = _Evaluation(official, context)
        elif evaluation.context is not context:
            evaluation.official.evaluation_context = self._convert.to_official_context(context)
            evaluation.context = context
        return evaluation

    def __repr__(self) -> str:
        return f"<BridgedHook of {type(self._hook).__name__}>"


class _OfficialStage(BlockingStage):
    """A call to an official hook's stage, and the function that reads its result."""

    def __init__(self, stage: Method, read: Method, in_thread: Method) -> None:
        self._stage, self._read, self._in_thread = stage, read, in_thread

    def __await__(self) -> Generator[Any, None, Any]:
        return self._read((yield from self._in_thread(self._stage).__await__()))

    def run_in_this_thread(self) -> Any:
        return _run_here(self._stage, self._read)


def _run_here(stage: Method, read: Method) -> Any:
    result = call_plain(stage)
    if not isawaitable(result):
        return read(result)

    async def finish() -> Any:
        return read(await call(None, lambda: result))

    return finish()


def _ignore(result: object) -> None:
    pass


class _Evaluation:
    """What one hook keeps from stage to stage of one evaluation."""

    def __init__(self, official: Any, context: EvaluationContext) -> None:
        self.official = official
        self.context = context
        self._variables: Context | None = None
        self._tokens: dict[ContextVar[Any], Token[Any]] = {}

    async def in_thread(self, threads: ThreadPool, stage: Method) -> Any:
        """Run a stage so that context variables behave as if it ran in the caller's task.

        A hook may set one in `before`, say the current span, and reset it in `finally_after`.
        A token is valid only in the `Context` that made it, so the stages share one.
        """
        variables = copy_context() if self._variables is None else self._variables
        # If this is cancelled, the stage runs on in that context, and no other can enter it.
        self._variables = None
        before = variables.copy()
        try:
            result = await call(threads, variables.run, stage)
        except Exception:
            self._carry_back(before, variables)
            raise
        self._carry_back(before, variables)
        return result

    def _carry_back(self, before: Context, after: Context) -> None:
        self._variables = after
        for variable, value in after.items():
            if before.get(variable, _UNSET) is not value:
                self._tokens.setdefault(variable, variable.set(value))
        for variable in [variable for variable in self._tokens if variable not in after]:
            variable.reset(self._tokens.pop(variable))


def _pool_for(kind: type) -> ThreadPool:
    return _pools.get(kind) or _pools.setdefault(
        kind, ThreadPool("bridge-hook", 64, PluginThread())
    )
