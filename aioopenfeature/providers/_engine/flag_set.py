"""A set of compiled flags, whichever format they came from."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NoReturn, Protocol, TypeAlias

from msgspec.structs import replace

from aioopenfeature._model.flags import TRACK_EVENTS, FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.snapshot import EMPTY, to_plain
from aioopenfeature._model.split import Split
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.digest import digest_of
from aioopenfeature.errors import (
    ErrorCode,
    FlagNotFoundError,
    GeneralError,
    OpenFeatureError,
    ParseError,
    TypeMismatchError,
)
from aioopenfeature.providers._engine.fields import MAX_BYTES, Checker
from aioopenfeature.providers._engine.nodes import Part, Warn

#: An answer whose value is None leaves the value to the caller's default.
Answer: TypeAlias = FlagResolutionDetails[Any]
Evaluator: TypeAlias = Callable[[EvaluationContext], Answer]
Data: TypeAlias = dict[str, Any]

#: The values that need neither a check nor a copy. An object always needs a copy.
_READY_TYPE = {
    FlagType.BOOLEAN: bool,
    FlagType.STRING: str,
    FlagType.INTEGER: int,
    FlagType.FLOAT: float,
    FlagType.OBJECT: None,
}
_OTHER_TYPES = {FlagType.FLOAT: (int,), FlagType.OBJECT: (dict, list)}


class ExpansionError(ValueError):
    """Shared parts, once written out, are over the limit. It is the whole file's fault."""

    def __init__(self, place: str) -> None:
        super().__init__(f"{place}: shared rules and metadata expand past the limit of 16 MB")


class Definitions(Protocol):
    """The flags of one document, with the way to read and compile each in its format."""

    checker: Checker
    #: Each flag as it is written, which may be packed.
    flags: Mapping[str, Any]
    #: The parts of the document, besides a flag's own, that may change what the flag does.
    shared: object

    def read(self, key: str) -> tuple[Data, int]:
        """Check a flag. Give all that its answers depend on, and the bytes of its shared parts."""

    def compile(self, key: str, flag: Data, warn: Warn) -> Evaluator:
        """Compile what `read` gave."""


class _Version(Part, frozen=True):
    """What tells whether a flag has changed."""

    #: A digest of its text and of the shared parts. While that stays, it need not be read again.
    as_written: bytes
    #: A digest of what was read. While that stays, it need not be compiled again.
    as_read: bytes
    shared_bytes: int


class FlagSet:
    """One version of the flags. It never changes, so any thread may evaluate without a lock.

    Args:
        definitions: The flags. Their checker decides whether a broken one raises here.
        previous: The version before, whose unchanged flags are not built again.
    """

    def __init__(self, definitions: Definitions, previous: "FlagSet | None" = None) -> None:
        self._evaluators: dict[str, Evaluator] = {}
        self._versions: dict[str, _Version] = {}
        salt, shared_bytes = digest_of(definitions.shared), 0
        for key, written in definitions.flags.items():
            version, evaluate = _build(definitions, key, digest_of(written, salt), previous)
            self._versions[key], self._evaluators[key] = version, evaluate
            shared_bytes += version.shared_bytes
            if shared_bytes > MAX_BYTES:
                raise ExpansionError(f"flags.{key}")
        #: Equal flags have an equal digest, in whichever order and syntax they were written.
        self.digest = digest_of({key: one.as_read for key, one in self._versions.items()}).hex()

    def __contains__(self, key: str) -> bool:
        return key in self._evaluators

    def built(self, key: str) -> tuple[_Version, Evaluator] | None:
        return (self._versions[key], self._evaluators[key]) if key in self._versions else None

    def changes_from(self, other: "FlagSet") -> list[str]:
        """Return the keys of the flags that were added, removed or edited."""
        mine, theirs = self._versions, other._versions
        edited = {k for k in mine.keys() & theirs.keys() if mine[k].as_read != theirs[k].as_read}
        return sorted(edited | (mine.keys() ^ theirs.keys()))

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
        return {key: self.resolve_any(key, context) for key in self._evaluators}

    def resolve_any(self, key: str, context: EvaluationContext) -> Answer:
        """Evaluate a flag of the set, whatever its type. An error is given, and not raised."""
        try:
            answer = self._evaluators[key](context)
        except OpenFeatureError as error:
            return failure(error.error_code, str(error))
        except Exception as error:
            message = f"Flag {key!r}: its rule raised {type(error).__name__}"
            return failure(ErrorCode.GENERAL, message)
        if type(answer.value) in (dict, list):
            return replace(answer, value=to_plain(answer.value))
        return answer


def _build(
    definitions: Definitions, key: str, as_written: bytes, previous: FlagSet | None
) -> tuple[_Version, Evaluator]:
    """Read and compile one flag, as far as it differs from the one before."""
    before = previous.built(key) if previous is not None else None
    if before is not None and before[0].as_written == as_written:
        return before
    checker = definitions.checker
    checker.flag = key
    try:
        flag, shared_bytes = definitions.read(key)
        version = _Version(as_written, digest_of(flag), shared_bytes)
        if before is not None and before[0].as_read == version.as_read:
            return version, before[1]
        return version, definitions.compile(key, flag, checker.warner(key))
    except ExpansionError:
        raise
    except ValueError as error:
        checker.broken_flag(key, error)
        message = f"Flag {key!r} is broken: {error}"
        return _Version(as_written, digest_of(message), 0), failing(ParseError, message)
    finally:
        checker.flag = None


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
