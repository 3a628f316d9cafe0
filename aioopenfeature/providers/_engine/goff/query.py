"""Compiling GO Feature Flag's queries, in JsonLogic or the language of nikunjy/rules."""

import json
import operator
import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from math import isfinite
from typing import Any, NoReturn, TypeAlias

from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ParseError
from aioopenfeature.providers._engine.fields import operation_problem
from aioopenfeature.providers._engine.flag_set import failing
from aioopenfeature.providers._engine.jsonlogic.compiler import (
    FORMS,
    MAX_DEPTH,
    MISNAMED_KEY,
    TOO_DEEP,
    Logic,
    call_of,
    joined,
    parts_of,
)
from aioopenfeature.providers._engine.jsonlogic.go import GO
from aioopenfeature.providers._engine.nodes import PLAIN, Node, Part, Warn, always
from aioopenfeature.providers._engine.spellings import Respelt, instant
from aioopenfeature.providers._engine.versions import precedence

#: A comparison's attribute, its word such as "eq", and the values that it compares with.
Seen: TypeAlias = tuple[str, str, list[Any]]


def _key(context: EvaluationContext) -> str:
    return context._targeting_key or ""


_BUILTINS: dict[str, Node] = {
    "key": _key,
    "targetingKey": _key,
    "anonymous": lambda context: context._fields.get("anonymous") is True,
}
_LOGIC_OPERATORS = {*FORMS, *GO.operators}

_INTEGER = r"(?:0|[1-9][0-9]*)"
_DECIMAL = rf"-?{_INTEGER}\.[0-9]+(?:[eE][-+]?{_INTEGER})?"
_TEXT = r'"(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_VERSION = rf"{_INTEGER}\.{_INTEGER}\.{_INTEGER}(?:[-+][-+.0-9A-Za-z]+)?"
_NAME = r"[A-Za-z][-\w:]*+"
_END = r"(?![-\w:])"


def _pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


_LINE_BREAK = _pattern(r"\n *")
#: The engine takes a space, with or without a `not`, for an opening bracket that was left out.
_OPENING = _pattern(r"(not|NOT)?(?: {0,2}\( ?| )")
_CLOSE = _pattern(r" {0,2}\)")
_JOIN = _pattern(r" (and|or) ")
_PATH = _pattern(rf"({_NAME}(?:\.{_NAME})*+) ")
_PRESENT = _pattern(rf"pr{_END}")
_SIGNS = {"==": "eq", "!=": "ne", ">": "gt", "<": "lt", ">=": "ge", "<=": "le"}
_WORDS = [*_SIGNS.values(), "co", "sw", "ew", "in"]
_UPPER = [word.upper() for word in _WORDS]
_COMPARISON = _pattern(rf"([=!<>]=|[<>]|(?:{'|'.join(_WORDS + _UPPER)}){_END}) {{0,2}}")
#: Each kind of value, in the order in which they are tried, and how to read it.
_SCALARS: dict[str, tuple[re.Pattern[str], Callable[[str], Any]]] = {
    # The engine does not undo escapes: it compares what stands between the quotes.
    "text": (_pattern(_TEXT), lambda quoted: quoted[1:-1]),
    "a version": (_pattern(_VERSION), precedence),
    "a decimal": (_pattern(_DECIMAL), float),
    "an integer": (_pattern(rf"-?{_INTEGER}"), int),
    "a boolean": (_pattern(rf"(?:true|false){_END}"), "true".__eq__),
    "null": (_pattern(rf"null{_END}"), always(None)),
}
_ITEMS = {"text": _TEXT, "a decimal": _DECIMAL, "an integer": _INTEGER}
_LISTS = {kind: _pattern(rf"\[(?:{item}, *+)*+{item}\]") for kind, item in _ITEMS.items()}

_EQUALITY = {"eq": operator.eq, "ne": operator.ne}
_ORDER = _EQUALITY | {"gt": operator.gt, "lt": operator.lt, "ge": operator.ge, "le": operator.le}
_TEXT_TESTS = _ORDER | {"co": operator.contains, "sw": str.startswith, "ew": str.endswith}


def _only(*types: type, convert: Callable[[Any], Any]) -> Node:
    return lambda value: convert(value) if type(value) in types else None


def _folded(value: Any) -> str | None:
    """Go lowers each letter alone. Python looks at its neighbours, and may make two of one."""
    if type(value) is not str:
        return None
    return value.lower() if value.isascii() else "".join([letter.lower()[0] for letter in value])


_exact_text = _only(str, convert=str)
_text_or_number = _only(str, int, float, convert=lambda value: value)
_exact_number = _only(int, float, convert=operator.pos)
#: For each kind of value: its comparisons, and how an attribute is read to compare with it.
_KINDS: dict[str, tuple[dict[str, Any], Node]] = {
    "text": (_TEXT_TESTS, _folded),
    "a version": (_ORDER, _only(str, convert=precedence)),
    "a decimal": (_ORDER, _only(int, float, convert=float)),
    "an integer": (_ORDER, _only(int, float, convert=int)),
    "a boolean": (_EQUALITY, _only(bool, convert=bool)),
}


#: What a query raises when it fails for a user, for whom its rule then does not match.
QUERY_FAILURES = (ArithmeticError, LookupError, TypeError, ValueError, ParseError)


def compile_query(query: str, warn: Warn, *, strict: bool) -> Node:
    """Compile a query into a test of a context."""
    text = on_one_line(query)
    if not text:
        return always(True)
    if text.lstrip().startswith("{"):
        return _json_logic(text, warn, strict)
    return _Parser(text, warn, strict).parse()


def on_one_line(query: str) -> str:
    """GO Feature Flag joins a query's lines with nothing between them."""
    return _LINE_BREAK.sub("", query).lstrip(" ")


def comparisons_in(query: str) -> list[Seen]:
    """Give each comparison of a query that is not JsonLogic."""
    found: list[Seen] = []
    _Parser(on_one_line(query), lambda _: None, True, found).parse()
    return found


def _json_logic(text: str, warn: Warn, strict: bool) -> Node:
    try:
        rule = json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    for part in parts_of(rule):
        if part == {"var": "targeting_key"}:
            warn(MISNAMED_KEY)
        # The first operand of `set` is the one place where an object is data.
        is_checked = strict and type(part) is dict and '"set"' not in text
        if is_checked and (problem := operation_problem(part, _LOGIC_OPERATORS)):
            raise ValueError(f"JsonLogic: {problem}")
    result = Logic(GO, _BUILTINS, warn, {}, strict).value(rule)
    known = GO.operators.get(call_of(rule)[0] or "")
    if known and known.is_test:
        return result

    def holds(context: EvaluationContext) -> bool:
        value = result(context)
        return (bool(value) or value == {}) and (type(value) is not float or isfinite(value))

    return holds


class _SyntaxError(ValueError):
    """A query is not in the language."""


class _Parser:
    """Reads the language of nikunjy/rules, in which `and` and `or` apply from left to right.

    The engine's own parser passes over some mistakes, and ignores whatever follows others. So does
    this one, unless it is strict. It notes each comparison in `seen`, if that is given.
    """

    def __init__(self, text: str, warn: Warn, strict: bool, seen: list[Seen] | None = None) -> None:
        self._seen = seen
        self._text = text.strip(" ")
        self._at = 0
        self._warn = warn
        self._strict = strict

    def parse(self) -> Node:
        holds = self._query(1)
        if self._at < len(self._text):
            self._mistake("' and ' or ' or ', in lower case and with one space on each side")
        return holds

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _problem(self, expected: str, at: int | None = None) -> str:
        rest = self._text[(at := self._at if at is None else at) : at + 30]
        return f"expected {expected} at {repr(rest) if rest else 'the end'}"

    def _refuse(self, expected: str) -> NoReturn:
        raise _SyntaxError(self._problem(expected))

    def _mistake(self, expected: str, at: int | None = None) -> None:
        if self._strict:
            raise _SyntaxError(self._problem(expected, at))
        self._warn(f"a query may not mean what it says: {self._problem(expected, at)}")

    def _query(self, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        first, steps = self._term(depth), []
        while word := self._take(_JOIN):
            steps.append((word[1] == "or", self._later_term(depth)))
        if len(steps) < 2:
            return joined("or" if steps[0][0] else "and", [first, steps[0][1]]) if steps else first

        def chain(context: EvaluationContext) -> bool:
            result: bool = first(context)
            for decisive, holds in steps:
                if result is not decisive:
                    result = holds(context)
            return result

        return chain

    def _later_term(self, depth: int) -> Node:
        """The engine fails on a broken term only for the users who get as far as it."""
        try:
            return self._term(depth)
        except _SyntaxError as error:
            if self._strict:
                raise
            self._warn(f"a query is broken: {error}")
            self._at = len(self._text)
            return failing(ParseError, str(error))

    def _term(self, depth: int) -> Node:
        start = self._at
        opening = self._take(_OPENING)
        if opening is None:
            return self._comparison()
        holds = self._query(depth + 1)
        closed, implied = self._take(_CLOSE), "(" not in opening[0]
        # Before the last comparison, the missing bracket changes nothing.
        if implied and (closed or _JOIN.search(self._text, start)):
            self._mistake("'(' after 'not', and single spaces,", start)
        elif not implied and not closed:
            self._mistake("')', ' and ' or ' or '")
        return (lambda context: not holds(context)) if opening[1] else holds

    def _comparison(self) -> Node:
        path = (self._take(_PATH) or self._refuse("an attribute's name and a space"))[1]
        if path == "targeting_key":
            self._warn(MISNAMED_KEY)
        read = _reader(path)
        if self._take(_PRESENT):
            if self._seen is not None:
                self._seen.append((path, "pr", [True]))
            return lambda context: read(context) is not None
        sign = (self._take(_COMPARISON) or self._refuse(f"pr or one of {', '.join(_WORDS)}"))[1]
        word, start = _SIGNS.get(sign, sign.lower()), self._at
        kind, value = self._value()
        if self._seen is not None:
            written = self._text[start : self._at] if kind == "a version" else value
            values = sorted(value) if type(value) is frozenset else [written]
            self._seen.append((path, word, values))
        if self._text[start - 1] != " " and self._at < len(self._text):
            self._mistake("a space", start)  # The engine does without it only at the end.
        tests, convert = _KINDS.get(kind, (_EQUALITY, None))
        if word not in tests and not (word == "in" and kind in _ITEMS):
            self._mistake(f"a value that {sign!r} can compare with, not {kind},", start)
            return failing(TypeError, "no such comparison")
        if (word == "in") != (type(value) is frozenset):
            self._mistake("a list after 'in', and only there,", start)
            return always(False)
        if convert is None:
            return lambda context: (read(context) is None) is (word == "eq")
        if word == "in":
            return self._membership(path, kind, value)
        holds = tests[word]
        if kind == "text":
            if word in _ORDER and (moment := instant(value)):
                holds = _AsTimes(holds, moment)
            value = _folded(value)
        return _Comparison(path, read, kind, convert, holds, value, self._warn).run

    def _membership(self, path: str, kind: str, members: frozenset[Any]) -> Node:
        """Compile `in`, which minds case and does not round, unlike the other comparisons."""
        convert = _exact_text if kind == "text" else _exact_number
        if self._strict and kind != "a decimal":
            convert = _text_or_number
        elif kind == "an integer" and "." in path:
            # The relay proxy decodes nested numbers as decimals, which no list of integers holds.
            convert = always(None)
        respelt = Respelt.of(members, self._strict, self._warn)
        holds = _is_in if respelt is None else _IsInOrRespelt(respelt)
        return _Comparison(path, _reader(path), kind, convert, holds, members, self._warn).run

    def _value(self) -> tuple[str, Any]:
        if self._text.startswith("[", self._at):
            for kind, pattern in _LISTS.items():
                if found := self._take(pattern):
                    item, read = _SCALARS[kind]
                    return kind, frozenset(read(each[0]) for each in item.finditer(found[0]))
        for kind, (pattern, read) in _SCALARS.items():
            if found := self._take(pattern):
                if (value := read(found[0])) is not None or kind == "null":
                    return kind, value
                self._at = found.start()
                self._refuse("a semantic version")
        self._refuse('a value such as "text", 1, 1.5, 1.2.3, true or ["a", "b"]')


class _Comparison(Part, frozen=True):
    path: str
    read: Node
    kind: str
    convert: Node
    holds: Callable[[Any, Any], bool]
    operand: Any
    warn: Warn

    def run(self, context: EvaluationContext) -> bool:
        value = self.read(context)
        if value is None:
            return False
        value = self.convert(value)
        if value is None:
            self.warn(f"a query compares {self.path!r} with {self.kind}, which it is not")
            return False
        return self.holds(value, self.operand)


def _is_in(value: Any, members: frozenset[Any]) -> bool:
    return value in members


class _IsInOrRespelt(Part, frozen=True):
    respelt: Respelt

    def __call__(self, value: Any, members: frozenset[Any]) -> bool:
        return value in members or self.respelt.has(value)


class _AsTimes(Part, frozen=True):
    """Compares with text that is a time: as instants, if the attribute is a time too."""

    holds: Callable[[Any, Any], bool]
    moment: datetime

    def __call__(self, value: str, text: str) -> bool:
        given = instant(value)
        return self.holds(value, text) if given is None else self.holds(given, self.moment)


@lru_cache(1024)
def _reader(path: str) -> Node:
    name, *rest = path.split(".")
    builtin = _BUILTINS.get(name)
    if builtin and not rest:
        return builtin

    def read(context: EvaluationContext) -> Any:
        value = builtin(context) if builtin else context._fields.get(name)
        for part in rest:
            if value is None:
                break
            if not isinstance(value, dict):
                raise TypeError("not a mapping")
            value = value.get(part)
        return value if type(value) in PLAIN else to_plain(value)

    return read
