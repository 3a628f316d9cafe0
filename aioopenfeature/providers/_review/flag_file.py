"""Loading a flag file so as to find every mistake, where a provider stops at the first."""

import re
from typing import Literal

import attrs

from aioopenfeature.providers._engine.fields import Checker
from aioopenfeature.providers._engine.flag_set import Data, Definitions, FlagSet
from aioopenfeature.providers._engine.flagd.fractional import Hashing
from aioopenfeature.providers._engine.nodes import Warn
from aioopenfeature.providers._file.formats import definitions_in

#: A scheduled step is checked as the whole flag that it makes, with the mistakes that it inherits.
_STEP = re.compile(r", after scheduledRollout\[\d+\]")


@attrs.frozen
class Problem:
    """A mistake stops a strict provider from loading the file. A warning is only logged."""

    kind: Literal["mistake", "warning"]
    #: None if the problem is not in any one flag.
    flag: str | None
    message: str


class _ListingChecker(Checker):
    def __init__(self) -> None:
        super().__init__(strict=True)
        self.problems: dict[tuple[str | None, str], Problem] = {}
        self._left_out: dict[str | None, list[str]] = {}

    def mistake(self, message: str) -> None:
        self._note(Problem("mistake", self.flag, message))

    def unreadable(self, place: str, error: ValueError) -> None:
        self._left_out.setdefault(self.flag, []).append(place)
        super().unreadable(place, error)

    def lacking(self, place: str, problem: str) -> None:
        within = _STEP.sub("", place)
        if not any(field.startswith(within) for field in self._left_out.get(self.flag, ())):
            super().lacking(place, problem)

    def broken_flag(self, key: str, error: ValueError) -> None:
        self.mistake(str(error))

    def warner(self, key: str) -> Warn:
        return lambda problem: self._note(Problem("warning", key, f"{key}.targeting: {problem}"))

    def _note(self, problem: Problem) -> None:
        self.problems.setdefault((problem.flag, _STEP.sub("", problem.message)), problem)


@attrs.frozen
class LoadedFlags:
    """The flags of a file, of which some may have mistakes."""

    definitions: Definitions
    compiled: FlagSet
    broken: frozenset[str | None]

    def definition(self, key: str) -> Data:
        return self.definitions.read(key)[0]


def load(content: bytes, suffix: str) -> tuple[LoadedFlags | None, list[Problem]]:
    """Give the flags, or None if a mistake hides them all, and every problem that was found."""
    checker = _ListingChecker()
    try:
        definitions = definitions_in(suffix, Hashing.V3, content, checker)
        compiled = FlagSet(definitions)
    except (ValueError, RecursionError) as error:
        message = "nested too deeply" if isinstance(error, RecursionError) else str(error)
        return None, [*checker.problems.values(), Problem("mistake", None, message)]
    problems = list(checker.problems.values())
    broken = frozenset(problem.flag for problem in problems if problem.kind == "mistake")
    return LoadedFlags(definitions, compiled, broken), problems
