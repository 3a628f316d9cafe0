"""Every flag of a MultiProvider, each with the answer that evaluating it alone would give."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from msgspec.structs import replace

from aioopenfeature._contracts.composite import Member
from aioopenfeature._model.flags import (
    FlagEvaluationDetails,
    FlagResolutionDetails,
    FlagType,
    Reason,
    type_of,
)
from aioopenfeature._model.snapshot import as_name
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ErrorCode, GeneralError, OpenFeatureError
from aioopenfeature.providers._multi.child import Child, current_caller

Answer: TypeAlias = FlagResolutionDetails[Any]
Choose: TypeAlias = Callable[[Iterable[Child]], Awaitable[Answer]]

_MISSING: Answer = FlagResolutionDetails(
    None, ErrorCode.FLAG_NOT_FOUND, "no such flag", Reason.ERROR
)
#: Called for a default value, since a vendor's SDK may refuse None.
_DEFAULTS = {
    FlagType.BOOLEAN: bool,
    FlagType.STRING: str,
    FlagType.INTEGER: int,
    FlagType.FLOAT: float,
    FlagType.OBJECT: dict,
}


class _Listing(dict[str, Answer]):
    """The chosen answers. An outer MultiProvider can also ask it about flags that it lacks."""

    def __init__(
        self, members: Mapping[str, Member], choose: Choose, context: EvaluationContext
    ) -> None:
        self._members, self._choose, self._context = members, choose, context
        self._lists: dict[str, Mapping[str, Answer] | Exception] = {}

    async def fill(self) -> None:
        for name, member in self._members.items():
            try:
                self._lists[name] = _checked(await member.resolve_all(self._context))
            except Exception as error:
                self._lists[name] = error
        errors = [one for one in self._lists.values() if isinstance(one, Exception)]
        if len(errors) == len(self._lists):
            raise min(errors, key=lambda error: isinstance(error, NotImplementedError))
        values: dict[str, object] = {}
        for answers in self._lists.values():
            for key, answer in answers.items() if isinstance(answers, Mapping) else ():
                if values.get(key) is None:
                    values[key] = getattr(answer, "value", None)
        for key, value in values.items():
            self[key] = await self.choose(key, type_of(value))

    async def choose(self, key: str, kind: FlagType) -> Answer:
        question = key, kind, None, self._context
        try:
            return await self._choose(
                Child(name, member.status, *question, partial(self._answer, name, key, kind))
                for name, member in self._members.items()
            )
        except Exception as error:  # From the user's strategy. The flag fails alone.
            return _failure(error)

    async def _answer(self, name: str, key: str, kind: FlagType) -> FlagEvaluationDetails[Any]:
        answers = self._lists[name]
        if isinstance(answers, NotImplementedError):
            return await _ask(self._members[name], key, kind, self._context)
        if isinstance(answers, Exception):  # To ask a failing server for each flag would not help.
            answer = _failure(answers)
        elif isinstance(answers, _Listing) and key not in answers:
            answer = await answers.choose(key, kind)
        elif not isinstance(answer := answers.get(key, _MISSING), FlagResolutionDetails):
            answer = _failure(GeneralError(f"it gave a {type(answer).__name__}, not details"))
        if answer.error_code:  # A provider may give it as text, and strategies expect the enum.
            answer = _failure(ErrorCode.to_exception(answer.error_code, answer.error_message))
        return answer.to_flag_evaluation_details(key)


async def list_flags(
    members: Mapping[str, Member], choose: Choose, context: EvaluationContext
) -> Mapping[str, Answer]:
    listing, token = _Listing(members, choose, context), current_caller.set(None)
    try:
        await listing.fill()
    finally:
        current_caller.reset(token)
    return listing


def _checked(answers: object) -> Mapping[str, Answer]:
    if isinstance(answers, _Listing):
        return answers
    if not isinstance(answers, Mapping):
        raise GeneralError(f"resolve_all gave a {type(answers).__name__}, not a mapping")
    return {as_name(key) or str(key): answer for key, answer in answers.items()}


async def _ask(
    member: Member, key: str, likely: FlagType, context: EvaluationContext
) -> FlagEvaluationDetails[Any]:
    """Evaluate a flag in a child that cannot list its own. No caller has said what type it is."""
    for kind in dict.fromkeys([likely, *_DEFAULTS]):
        default = _DEFAULTS[kind]()
        details = await member.evaluate(key, kind, default, context, None)
        if details.error_code is not ErrorCode.TYPE_MISMATCH:
            break
    declined = details.reason in (Reason.DISABLED, Reason.DEFAULT) and not details.variant
    is_ours = details.error_code or (declined and details.value == default)
    return replace(details, value=None) if is_ours else details


def _failure(error: Exception) -> Answer:
    code = error.error_code if isinstance(error, OpenFeatureError) else ErrorCode.GENERAL
    return FlagResolutionDetails(None, code, str(error) or type(error).__name__, Reason.ERROR)
