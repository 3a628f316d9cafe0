"""Compiling a JsonLogic rule."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import compress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from aioopenfeature._model.snapshot import to_plain
from aioopenfeature.errors import ParseError
from aioopenfeature.providers._engine.dialect import Absent, Dialect, Operator, predicate
from aioopenfeature.providers._engine.flag_set import failing
from aioopenfeature.providers._engine.nodes import (
    And,
    Attribute,
    Call,
    Comparison,
    Default,
    If,
    Node,
    Or,
    Pipe,
    Warn,
    always,
)
from aioopenfeature.providers._engine.spellings import Respelt, instant, other_spelling

#: Evaluation takes a frame or two of the caller's stack for each level.
MAX_DEPTH = 128
TOO_DEEP = f"nested too deeply: the limit is {MAX_DEPTH} levels"
#: The types of the parts of a rule that hold other parts.
NESTED = frozenset({list, dict})
MISNAMED_KEY = (
    "its rule reads 'targeting_key', but the targeting key's name there is 'targetingKey'"
)


def is_constant(rule: Any) -> bool:
    if type(rule) is list:
        return NESTED.isdisjoint(map(type, rule)) or all(map(is_constant, rule))
    return type(rule) is not dict or len(rule) != 1


def call_of(rule: Any) -> tuple[str | None, list[Any]]:
    """Give a rule's operator and operands. Anything else has no operator."""
    if type(rule) is not dict or len(rule) != 1:
        return None, []
    [(name, operands)] = rule.items()
    return name, operands if type(operands) is list else [operands]


def parts_of(rule: Any) -> Iterator[Any]:
    """Give every operation and list in a rule. Raise `ValueError` if they nest too deeply."""
    level, depth = [rule], 0
    while level := [part for part in level if type(part) in (list, dict)]:
        if (depth := depth + 1) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        yield from level
        level = [i for part in level for i in (part if type(part) is list else call_of(part)[1])]


class Logic(Struct, frozen=True):
    """Compiles the rules of one flag, in one scope."""

    dialect: Dialect
    #: The names that the format defines, which hide attributes of the same name.
    builtins: Mapping[str, Node]
    warn: Warn
    #: The format's own operators that need more than their operands' values.
    forms: Mapping[str, Callable[["Logic", list[Any]], Node]]
    #: Whether `in` finds the id 42 in a list that has "42", and the reverse.
    matches_ids: bool
    #: Whether text or a number that is made from an absent attribute is absent too.
    keeps_absence: bool = True
    #: The compiler of the scope outside this one, if there is one.
    outer: "Logic | None" = None
    sees_outward: bool = False

    def value(self, rule: Any) -> Node:
        if is_constant(rule):
            return always(rule)
        name, operands = call_of(rule)
        if name is None:
            items = list(map(self.value, rule))
            return lambda scope: [item(scope) for item in items]
        if form := FORMS.get(name) or self.forms.get(name):
            return form(self, operands)
        operator = self.dialect.operators.get(name)
        if operator is None:
            what = f"$ref {rule[name]!r}" if name == "$ref" else f"operator {name!r}"
            return failing(ParseError, f"A rule has the unknown {what}")
        if name == "in":
            if member := self._member(operands):
                return member
            operator = predicate(partial(self._within, operator.function))
        return self._call(operator, operands, self.dialect.spreads and type(rule[name]) is dict)

    def condition(self, rule: Any) -> Node:
        """Compile a rule to something whose truth in Python is the rule's truth."""
        name, operands = call_of(rule)
        if name in ("and", "or") and operands:
            return joined(name, list(map(self.condition, operands)))
        node, truthy = self.value(rule), self.dialect.truthy
        operator = self.dialect.operators.get(name or "")
        if truthy is bool or (operator and operator.is_test):
            return node
        return Pipe(node, truthy).run

    def choice(self, operands: list[Any], branch: Callable[[Any], Node]) -> Node:
        """Compile an `if`, whose branches `branch` compiles."""
        if len(operands) in (2, 3):
            test, then, other = (*operands, None)[:3]
            return If(self.condition(test), branch(then), branch(other)).run
        conditions = map(self.condition, operands[:-1:2])
        cases = list(zip(conditions, map(branch, operands[1::2]), strict=True))
        otherwise = branch(operands[-1] if len(operands) % 2 else None)

        def choose(scope: Any) -> Any:
            for holds, then in cases:
                if holds(scope):
                    return then(scope)
            return otherwise(scope)

        return choose

    def variable(self, name: Any, default: Any = None) -> Node:
        """Compile the reading of a dotted name. An empty one reads the whole scope."""
        parts = [] if name in (None, "") else self.dialect.text(name).split(".")
        read = self._item(parts) if self.outer else self._attribute(parts)
        if default is not None:
            read = Default(read, always(default)).run
        if self.outer and self.sees_outward and parts and parts[0]:
            read = Default(self.outer._from_inside(name, default), read).run
        return read

    def _from_inside(self, name: Any, default: Any) -> Node:
        read = self.variable(name, default)
        return lambda scope: read(scope[0])

    def _item(self, parts: list[str]) -> Node:
        walk = self.dialect.walk
        return lambda scope: walk(scope[1], parts)

    def _attribute(self, parts: list[str]) -> Node:
        builtins, walk = self.builtins, self.dialect.walk
        if not parts:
            return lambda context: (
                to_plain(context._fields)
                | {n: read(context) for n, read in builtins.items() if "." not in n}
            )
        if builtin := builtins.get(".".join(parts)):
            return builtin
        name, rest = parts[0], parts[1:]
        if not rest:
            return _attribute(name)
        if builtin := builtins.get(name):
            return lambda context: walk(builtin(context), rest)
        return lambda context: to_plain(walk(context._fields, parts))

    def _member(self, operands: list[Any]) -> Node | None:
        """Compile `in` with a fixed list to take constant time, if the list allows that."""
        if len(operands) != 2 or type(items := operands[1]) is not list:
            return None
        contains = self.dialect.index(items) if NESTED.isdisjoint(map(type, items)) else None
        if contains is None:
            return None
        if respelt := Respelt.of(items, self.matches_ids, self.warn):
            contains = Or(contains, respelt.has).run
        return Pipe(self.value(operands[0]), contains).run

    def _within(self, is_within: Callable[..., bool], *values: Any) -> bool:
        """Work out `in` for a list that is known only now."""
        if is_within(*values):
            return True
        if len(values) < 2 or type(values[1]) is not list:
            return False
        if other_spelling(values[0]) is None and instant(values[0]) is None:
            return False
        respelt = Respelt.of(values[1], self.matches_ids, self.warn)
        return respelt is not None and respelt.has(values[0])

    def _call(self, operator: Operator, operands: list[Any], spreads: bool) -> Node:
        if_absent: tuple[bool | None, ...] = ()
        if operator.absent is Absent.NO_MATCH:
            if_absent = (False,)
        elif operator.absent is Absent.STAYS_ABSENT and self.keeps_absence:
            if_absent = (None,)
        operation = operator.function, if_absent, self.warn
        if operator.shortcut and len(operands) == 2:
            name, constant = self._attribute_name(operands[0]), operands[1]
            if name and type(constant) in operator.shortcut_types and instant(constant) is None:
                return Comparison(*operation, name, constant, type(constant), operator.shortcut).run
        places = tuple(n for n, rule in enumerate(operands) if not is_constant(rule))
        constants = tuple(rule if is_constant(rule) else None for rule in operands)
        computed = tuple(map(self.value, map(operands.__getitem__, places)))
        call = Call(*operation, constants, places, computed)
        return call.spread if spreads and computed else call.run

    def _attribute_name(self, rule: Any) -> str | None:
        """Give the name that a rule reads, if all that it does is read one of the context's own."""
        operator, operands = call_of(rule)
        if operator != "var" or len(operands) != 1 or self.outer is not None:
            return None
        name = operands[0]
        return name if type(name) is str and "." not in name and name not in self.builtins else None


@lru_cache(1024)
def _attribute(name: str) -> Node:
    return Attribute(name).run


def joined(word: str, tests: list[Node]) -> Node:
    """Join tests with `and` or `or`."""
    if len(tests) == 2:
        return And(*tests).run if word == "and" else Or(*tests).run
    decisive = word == "or"

    def test(scope: Any) -> bool:
        for holds in tests:
            if bool(holds(scope)) is decisive:
                return decisive
        return not decisive

    return test


def _var(logic: Logic, operands: list[Any]) -> Node:
    name, default = [*operands, None, None][:2]
    if is_constant(name) and is_constant(default):
        return logic.variable(name, default)
    named, fallback = logic.value(name), logic.value(default)
    return lambda scope: logic.variable(named(scope), fallback(scope))(scope)


def _absent_among(logic: Logic, names: list[Any], scope: Any) -> list[Any]:
    return [name for name in names if logic.variable(name)(scope) in logic.dialect.blanks]


def _missing(logic: Logic, operands: list[Any]) -> Node:
    listed = logic.value(operands)

    def missing(scope: Any) -> list[Any]:
        names = listed(scope)
        return _absent_among(logic, names[0] if names and type(names[0]) is list else names, scope)

    return missing


def _missing_some(logic: Logic, operands: list[Any]) -> Node:
    listed, add = logic.value([*operands, 0, 0][:2]), logic.dialect.operators["+"].function

    def missing_some(scope: Any) -> list[Any]:
        needed, names = listed(scope)
        if type(names) is not list:
            return []
        absent = _absent_among(logic, names, scope)
        return [] if len(names) - len(absent) >= add(needed) else absent

    return missing_some


def _first_that_is(decisive: bool) -> Callable[[Logic, list[Any]], Node]:
    """Make `or` or `and`, which give the operand that decides."""

    def form(logic: Logic, operands: list[Any]) -> Node:
        nodes, truthy = list(map(logic.value, operands)), logic.dialect.truthy

        def first(scope: Any) -> Any:
            value = None
            for node in nodes:
                if truthy(value := node(scope)) is decisive:
                    break
            return value

        return first

    return form


def _items(logic: Logic, operands: list[Any]) -> Node:
    listed = logic.value(operands[0] if operands else None)
    return lambda scope: items if type(items := listed(scope)) is list else []


def _over_items(
    combine: Callable[[list[Any], Iterator[Any]], Any],
) -> Callable[[Logic, list[Any]], Node]:
    """Make an operator from a function of a list's items, and of whether each passes a test."""

    def form(logic: Logic, operands: list[Any]) -> Node:
        listed = _items(logic, operands)
        inner = replace(logic, outer=logic, sees_outward=logic.dialect.sees_outward)
        holds = inner.condition(operands[1] if len(operands) > 1 else None)

        def over_items(scope: Any) -> Any:
            items = listed(scope)
            return combine(items, (holds((scope, item)) for item in items))

        return over_items

    return form


def _map(logic: Logic, operands: list[Any]) -> Node:
    listed = _items(logic, operands)
    change = replace(logic, outer=logic, sees_outward=False).value([*operands, None, None][1])
    return lambda scope: [change((scope, item)) for item in listed(scope)]


def _reduce(logic: Logic, operands: list[Any]) -> Node:
    # A total that starts from null, or one item without a price, must not make the sum absent.
    inner = replace(logic, outer=logic, sees_outward=False, keeps_absence=False)
    listed, step = _items(logic, operands), inner.value([*operands, None, None][1])
    initial = logic.value(operands[2] if len(operands) > 2 else None)

    def reduce(scope: Any) -> Any:
        total = initial(scope)
        for item in listed(scope):
            total = step((scope, {"accumulator": total, "current": item}))
        return total

    return reduce


def _if(logic: Logic, operands: list[Any]) -> Node:
    return logic.choice(operands, logic.value)


#: The operators that decide for themselves which operands to evaluate, and in which scope.
FORMS: dict[str, Callable[[Logic, list[Any]], Node]] = {
    "var": _var,
    "missing": _missing,
    "missing_some": _missing_some,
    "if": _if,
    "?:": _if,
    "and": _first_that_is(False),
    "or": _first_that_is(True),
    "map": _map,
    "reduce": _reduce,
    "filter": _over_items(lambda items, passes: list(compress(items, passes))),
    "all": _over_items(lambda items, passes: bool(items) and all(passes)),
    "some": _over_items(lambda _, passes: any(passes)),
    "none": _over_items(lambda _, passes: not any(passes)),
}
