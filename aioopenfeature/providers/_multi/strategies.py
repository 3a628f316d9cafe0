"""How a MultiProvider chooses among its children's answers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeAlias

import anyio
from msgspec.structs import replace

from aioopenfeature._model.flags import FlagEvaluationDetails, Reason
from aioopenfeature._model.log import value_warnings
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers._multi.child import Child

Details: TypeAlias = FlagEvaluationDetails[Any]
Strategy: TypeAlias = Callable[[Sequence[Child]], Awaitable[Details]]
IsMiss: TypeAlias = Callable[[str, Details], bool]
OnMismatch: TypeAlias = Callable[[Mapping[str, Details]], object]

_OPTIONS = {
    "first-match": {"is_miss"},
    "first-successful": {"is_miss"},
    "comparison": {"fallback", "on_mismatch"},
}


def choose_strategy(
    strategy: str | Strategy,
    names: Sequence[str],
    is_miss: IsMiss | None,
    fallback: object,
    on_mismatch: OnMismatch | None,
    are_instant: Callable[[], bool],
) -> Strategy:
    """Check the options. `are_instant` says whether every child answers from memory."""
    name = strategy.replace("_", "-") if isinstance(strategy, str) else "a custom strategy"
    if name not in _OPTIONS and not callable(strategy):
        raise ValueError(f"strategy must be one of {[*_OPTIONS]} or a function, not {strategy!r}")
    options = {"is_miss": is_miss, "fallback": fallback, "on_mismatch": on_mismatch}
    for option, value in options.items():
        if value is not None and option not in _OPTIONS.get(name, ()):
            raise ValueError(f"{option} has no meaning for {name}")
        if value is not None and option != "fallback" and not callable(value):
            raise TypeError(f"{option} must be a function, not a {type(value).__name__}")
    if callable(strategy):
        return strategy
    if name != "comparison":
        return partial(_first, is_miss=is_miss, past_errors=name == "first-successful")
    if fallback is not None and fallback not in names:
        raise ValueError(f"fallback must be one of the providers {list(names)}")
    chosen = str(fallback or names[0])
    return partial(_compare, fallback=chosen, on_mismatch=on_mismatch, are_instant=are_instant)


def may_wait(strategy: str | Strategy, on_mismatch: OnMismatch | None) -> bool:
    """Say whether a strategy may need a loop even if none of the children does."""
    forms = on_mismatch, type(on_mismatch).__call__
    return callable(strategy) or any(map(iscoroutinefunction, forms))


async def _first(
    children: Sequence[Child], *, is_miss: IsMiss | None, past_errors: bool
) -> Details:
    failures = {}
    for child in children:
        details = await child.evaluate()
        if not details.error_code:
            if is_miss is None or not is_miss(child.name, details):
                return details
            details = replace(details, error_code=ErrorCode.FLAG_NOT_FOUND, error_message="a miss")
        failures[child.name] = details
        if details.error_code is not ErrorCode.FLAG_NOT_FOUND and not past_errors:
            break
    return _failure(failures)


async def _compare(
    children: Sequence[Child],
    *,
    fallback: str,
    on_mismatch: OnMismatch | None,
    are_instant: Callable[[], bool],
) -> Details:
    found: dict[str, Details] = {}

    async def ask(child: Child) -> None:
        found[child.name] = await child.evaluate()

    if are_instant():  # Sync code then needs no loop.
        for child in children:
            await ask(child)
    else:
        async with anyio.create_task_group() as group:
            for child in children:
                group.start_soon(ask, child)
    answers = {child.name: found[child.name] for child in children}
    if failures := {name: details for name, details in answers.items() if details.error_code}:
        return _failure(failures)
    first = answers[children[0].name]
    if all(details.value == first.value for details in answers.values()):
        return first
    try:
        if on_mismatch is not None and isawaitable(result := on_mismatch(dict(answers))):
            await result
    except Exception as error:  # Watching must not change the answer.
        value_warnings.warn("on_mismatch", "on_mismatch raised %s", type(error).__name__)
    return answers[fallback]


def _failure(failures: Mapping[str, Details]) -> Details:
    """Name every child's error, under the first code that is not FLAG_NOT_FOUND."""
    main = min(failures.values(), key=lambda one: one.error_code is ErrorCode.FLAG_NOT_FOUND)
    message = "; ".join(f"{name}: {one.error_message}" for name, one in failures.items())
    return replace(main, reason=Reason.ERROR, error_message=message)
