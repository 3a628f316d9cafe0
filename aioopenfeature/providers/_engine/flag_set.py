"""A set of compiled flags, whichever format they came from."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NoReturn, TypeAlias

from msgspec.structs import replace

from aioopenfeature._model.flags import TRACK_EVENTS, FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.log import Throttle
from aioopenfeature._model.snapshot import EMPTY, to_plain
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import (
    ErrorCode,
    FlagNotFoundError,
    GeneralError,
    OpenFeatureError,
    ParseError,
    TypeMismatchError,
)
from aioopenfeature.providers._engine.nodes import Part

#: An answer whose value is None leaves the value to the caller's default.
Answer: TypeAlias = FlagResolutionDetails[Any]
Evaluator: TypeAlias = Callable[[EvaluationContext], Answer]
#: Reports a malformed value. The message never holds the value, which may be private.
Warn: TypeAlias = Callable[[str], None]

#: The values that need neither a check nor a copy. An object always needs a copy.
_READY_TYPE = {
    FlagType.BOOLEAN: bool,
    FlagType.STRING: str,
    FlagType.INTEGER: int,
    FlagType.FLOAT: float,
    FlagType.OBJECT: None,
}
_OTHER_TYPES = {FlagType.FLOAT: (int,), FlagType.OBJECT: (dict, list)}


class FlagSet:
    """One version of the flags. It never changes, so any thread may evaluate without a lock.

    Args:
        definitions: Each key, with its flag as plain data or the `ValueError` that it came to.
        compile_flag: Makes an evaluator from a key, a definition and a way to warn.
        strict: Whether a broken flag raises here. Otherwise only its own evaluations fail.
        shared: Whatever else `compile_flag` depends on, so that a change to it is noticed.
        previous: The version before, whose unchanged flags are not compiled again.
    """

    def __init__(
        self,
        definitions: Iterable[tuple[str, Any]],
        compile_flag: Callable[[str, Any, Warn], Evaluator],
        *,
        strict: bool,
        shared: object = None,
        previous: "FlagSet | None" = None,
    ) -> None:
        self._evaluators: dict[str, Evaluator] = {}
        self._digests: dict[str, bytes] = {}
        warnings, salt = Throttle(kinds=256), _digest(shared)
        for key, definition in definitions:
            self._digests[key] = digest = _digest(definition, salt)
            if previous and previous._digests.get(key) == digest:
                self._evaluators[key] = previous._evaluators[key]
                continue
            try:
                if isinstance(definition, ValueError):
                    raise definition
                evaluate = compile_flag(key, definition, _Warner(key, warnings))
            except ValueError as error:
                if strict:
                    raise
                warnings.warn(key, "Flag %r is broken, and gives its default: %s", key, error)
                evaluate = failing(ParseError, f"Flag {key!r} is broken: {error}")
            self._evaluators[key] = evaluate

    def changes_from(self, other: "FlagSet") -> list[str]:
        """Return the keys of the flags that were added, removed or edited."""
        mine, theirs = self._digests, other._digests
        return sorted(key for key in mine | theirs if mine.get(key) != theirs.get(key))

    def resolve(self, key: str, default: Any, context: EvaluationContext, kind: FlagType) -> Answer:
        evaluate = self._evaluators.get(key)
        if evaluate is None:
            raise FlagNotFoundError(f"Flag {key!r} not found")
        try:
            answer = evaluate(context)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise GeneralError(f"Flag {key!r}: its rule raised {type(error).__name__}") from error
        found = type(answer.value)
        if found is _READY_TYPE[kind]:
            return answer
        if answer.value is None:
            if not answer.flag_metadata:  # An exception could not carry it.
                answer.raise_for_error()
            return replace(answer, value=default)
        if found in _OTHER_TYPES.get(kind, ()):
            return replace(answer, value=to_plain(answer.value))
        message = f"Flag {key!r} has a value of type {found.__name__}, not {kind}"
        if TRACK_EVENTS in answer.flag_metadata:  # An exception would lose that setting.
            return failure(ErrorCode.TYPE_MISMATCH, message, answer.flag_metadata, default)
        raise TypeMismatchError(message)

    def resolve_all(self, context: EvaluationContext) -> dict[str, Answer]:
        answers = {}
        for key, evaluate in self._evaluators.items():
            try:
                answer = evaluate(context)
            except OpenFeatureError as error:
                answer = failure(error.error_code, str(error))
            except Exception as error:
                message = f"Flag {key!r}: its rule raised {type(error).__name__}"
                answer = failure(ErrorCode.GENERAL, message)
            if type(answer.value) in (dict, list):
                answer = replace(answer, value=to_plain(answer.value))
            answers[key] = answer
        return answers


def failing(kind: Callable[[str], Exception], message: str) -> Callable[[Any], NoReturn]:
    def fail(_: object) -> NoReturn:
        raise kind(message)

    return fail


def failure(
    code: ErrorCode, message: str, metadata: Mapping[str, Any] = EMPTY, value: Any = None
) -> Answer:
    return FlagResolutionDetails(value, code, message, Reason.ERROR, None, metadata)


def split_of(weights: Mapping[str, float]) -> Split | None:
    """Describe a split, unless one variant has all the weight: then chance decides nothing."""
    return _shared_split(tuple(weights.items()))


@lru_cache(256)
def _shared_split(pairs: tuple[tuple[str, float], ...]) -> Split | None:
    return Split(dict(pairs)) if sum(weight > 0 for _, weight in pairs) > 1 else None


def with_unit(answer: Answer, hashed: bytes) -> Answer:
    """Say that a split hashed something other than the targeting key, without showing what."""
    if answer.split is None:
        return answer
    unit = blake2b(hashed, digest_size=8).hexdigest()
    return replace(answer, split=Split(answer.split.weights, unit))


def whole(value: Any) -> Any:
    """Let 100.0 serve as an integer, as it does in engines that have one type of number."""
    return (
        int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value
    )


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:  # A lone surrogate is too rare to look for in advance.
        return str(to_plain(text)).encode()


def _digest(data: object, salt: bytes = b"") -> bytes:
    text = json.dumps(data, sort_keys=True, default=str)
    return blake2b(text.encode(), digest_size=16, salt=salt).digest()


class _Warner(Part, frozen=True):
    key: str
    throttle: Throttle

    def __call__(self, problem: str) -> None:
        self.throttle.warn((self.key, problem), "Flag %r: %s", self.key, problem)
