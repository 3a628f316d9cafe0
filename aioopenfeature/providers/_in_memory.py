"""Flags held in a dict."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from datetime import UTC, datetime
from enum import Enum, StrEnum
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, TypeVar

import attrs

from aioopenfeature._contracts.provider import HeldFlags, Provider
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType, Reason, type_of
from aioopenfeature._model.snapshot import EMPTY, Snapshot, freeze_mapping, to_plain
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature._model.structure import NO_CONTEXT, EvaluationContext
from aioopenfeature._wire.digest import digest_of
from aioopenfeature.errors import ErrorCode, GeneralError, OpenFeatureError

T_co = TypeVar("T_co", covariant=True)


class _State(StrEnum):
    ENABLED = "ENABLED"
    DISABLED = "DISABLED"


def _name(given: Any) -> Any:
    """Clients read an `Enum` as its value, so keys and variants are kept in the same way."""
    return given.value if isinstance(given, Enum) else given


def _state(given: Any) -> _State:
    if _name(given) not in list(_State):
        raise ValueError(f"state must be 'ENABLED' or 'DISABLED', not {given!r}")
    return _State(_name(given))


def _metadata(given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"flag_metadata must be a mapping, not a {type(given).__name__}")
    return freeze_mapping(given, "flag metadata")


def _variants(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"variants must map names to values, not be a {type(given).__name__}")
    return {_name(name): deepcopy(value) for name, value in given.items()}


@attrs.frozen
class InMemoryFlag(Generic[T_co]):
    """A flag's variants, and the way to choose among them.

    Args:
        default_variant: The variant served unless targeting picks another. With None, the
            caller's default is served.
        variants: The value of each variant.
        flag_metadata: Passed on with every answer.
        state: A disabled flag gives the caller's default, with the reason DISABLED.
        context_evaluator: Targeting: a `def` or `async def` of the flag and the context. It
            returns a variant's name, None for no match, or whole `FlagResolutionDetails`.
    """

    State = _State

    default_variant: str | None = attrs.field(converter=_name)
    variants: Mapping[str, T_co] = attrs.field()
    flag_metadata: Mapping[str, Any] = attrs.field(default=EMPTY, converter=_metadata)
    state: _State = attrs.field(default=_State.ENABLED, converter=_state)
    context_evaluator: Callable[["InMemoryFlag[Any]", EvaluationContext], Any] | None = None
    #: The answer of a flag that has only one, which can be shared because it is a scalar.
    _constant: FlagResolutionDetails[Any] | None = attrs.field(
        default=None, init=False, repr=False, eq=False
    )

    def __attrs_post_init__(self) -> None:
        # Not a converter, which would hide the variants' type from a type checker.
        object.__setattr__(self, "variants", _variants(self.variants))
        if self.default_variant is not None and self.default_variant not in self.variants:
            raise ValueError(
                f"default_variant {self.default_variant!r} is not one of {list(self.variants)}"
            )
        if self.context_evaluator is not None and not callable(self.context_evaluator):
            raise TypeError("context_evaluator must be a function of the flag and the context")
        if self.state is _State.ENABLED and self.context_evaluator is None:
            answer = self._serve(self.default_variant, Reason.STATIC, None)
            if isinstance(answer.value, str | int | float):
                object.__setattr__(self, "_constant", answer)

    def resolve(self, evaluation_context: EvaluationContext | None) -> FlagResolutionDetails[T_co]:
        """Answer for a context. Where the caller's default applies, the value is None."""
        return self._answer(self._target(evaluation_context or NO_CONTEXT), None)

    def _described(self) -> object:
        """Give the flag as plain data. Of a `context_evaluator`, that has only the name."""
        rule = self.context_evaluator
        name = getattr(rule, "__qualname__", type(rule).__qualname__)
        parts = self.default_variant, self.variants, self.flag_metadata, self.state, name
        return to_plain(Snapshot().field("flag", parts))

    def _target(self, context: EvaluationContext) -> Any:
        if self.context_evaluator is None or self.state is _State.DISABLED:
            return None
        return self.context_evaluator(self, context)

    def _answer(self, target: Any, default: Any) -> FlagResolutionDetails[Any]:
        if self.state is _State.DISABLED:
            return self._serve(None, Reason.DISABLED, default)
        target = _name(target)
        if target is None or target == "":
            reason = Reason.STATIC if self.context_evaluator is None else Reason.DEFAULT
            return self._serve(self.default_variant, reason, default)
        if not isinstance(target, str):
            return target  # type: ignore[no-any-return]
        if target not in self.variants:
            raise GeneralError(f"targeting chose {target!r}, not one of {list(self.variants)}")
        return self._serve(target, Reason.TARGETING_MATCH, default)

    def _serve(self, variant: str | None, reason: str, default: Any) -> FlagResolutionDetails[Any]:
        if variant is None:
            reason = Reason.DEFAULT if reason is Reason.STATIC else reason
            return FlagResolutionDetails(default, None, None, reason, None, self.flag_metadata)
        value = self.variants[variant]
        if not isinstance(value, str | int | float):  # So that no caller can edit the flag.
            value = deepcopy(value)
        return FlagResolutionDetails(value, None, None, reason, variant, self.flag_metadata)


class InMemoryProvider(Provider):
    """Serves flags from memory, for tests, scripts and first steps. It does not track.

    Args:
        flags: An `InMemoryFlag` for each key, or a mapping of that class's arguments.
    """

    name = "In-Memory Provider"
    #: What `health()` was last told. It is worked out only when asked for.
    _held: HeldFlags | None = None

    def __init__(self, flags: Mapping[str, InMemoryFlag[Any] | Mapping[str, Any]] = EMPTY) -> None:
        self._flags = _checked(flags)
        self._updated = datetime.now(UTC)

    @property
    def answers_from_memory(self) -> bool | None:  # type: ignore[override]
        """True, unless a flag's `context_evaluator` is an `async def`."""
        evaluators = [f.context_evaluator for f in self._flags.values() if f.context_evaluator]
        return None if any(map(iscoroutinefunction, evaluators)) else True

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        flag = self._flags.get(flag_key)
        if flag is None:
            message = f"Flag {flag_key!r} not found"
            return FlagResolutionDetails(
                default_value, ErrorCode.FLAG_NOT_FOUND, message, Reason.ERROR
            )
        if flag._constant is not None:
            return flag._constant
        target = flag._target(evaluation_context)
        if target is not None and type(target) is not str and isawaitable(target):
            target = await target
        return flag._answer(target, default_value)

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        answers = {}
        for key, flag in self._flags.items():
            kind = type_of(next(iter(flag.variants.values()), None))
            try:
                answers[key] = await self.resolve(key, None, evaluation_context, kind)
            except Exception as error:  # One flag's targeting must not cost the others.
                code = (
                    error.error_code if isinstance(error, OpenFeatureError) else ErrorCode.GENERAL
                )
                message = str(error) or type(error).__name__
                answers[key] = FlagResolutionDetails(None, code, message, Reason.ERROR)
        return answers

    def flag(self, flag_key: str) -> InMemoryFlag[Any] | None:
        """Return a flag's definition, or None."""
        return self._flags.get(_name(flag_key))

    def update_flags(self, flags: Mapping[str, InMemoryFlag[Any] | Mapping[str, Any]]) -> None:
        """Replace every flag, and emit a configuration change for the old and new keys."""
        old, self._flags = self._flags, _checked(flags)
        self._changed(sorted({*old, *self._flags}))

    def update_flag(self, flag_key: str, flag: InMemoryFlag[Any] | Mapping[str, Any]) -> None:
        """Add or replace one flag, and emit a configuration change for it."""
        self._flags = {**self._flags, **_checked({flag_key: flag})}
        self._changed([_name(flag_key)])

    def _held_flags(self) -> HeldFlags | None:
        held, updated = self._held, self._updated
        if held is None or held.updated is not updated:
            described = {key: flag._described() for key, flag in self._flags.items()}
            held = self._held = HeldFlags(digest_of(described).hex(), updated)
        return held

    def _changed(self, keys: list[str]) -> None:
        self._updated = datetime.now(UTC)
        self.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=keys)


def _checked(flags: Mapping[str, Any]) -> dict[str, InMemoryFlag[Any]]:
    if not isinstance(flags, Mapping):
        raise TypeError(f"flags must map keys to InMemoryFlag, not be a {type(flags).__name__}")
    checked = {}
    for given, flag in flags.items():
        if not isinstance(key := _name(given), str):
            raise TypeError(f"a flag's key must be a string, not {given!r}")
        if not isinstance(flag, InMemoryFlag | Mapping):
            kind = f"{type(flag).__module__}.{type(flag).__name__}".removeprefix("builtins.")
            raise TypeError(
                f"flag {key!r} must be an InMemoryFlag of this package, or a mapping with "
                f"default_variant and variants, not a {kind}"
            )
        known = [field.name for field in attrs.fields(InMemoryFlag) if field.init]
        if isinstance(flag, Mapping) and (unknown := [name for name in flag if name not in known]):
            raise TypeError(f"flag {key!r}: unknown key {unknown[0]!r}; the keys are {known}")
        try:
            checked[key] = flag if isinstance(flag, InMemoryFlag) else InMemoryFlag(**flag)
        except (TypeError, ValueError) as error:
            raise type(error)(f"flag {key!r}: {error}") from None
    return checked
