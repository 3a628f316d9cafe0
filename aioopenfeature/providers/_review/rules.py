"""A flag's rules, in either format, with the values of attributes that might meet them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

import attrs

from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import OpenFeatureError
from aioopenfeature.providers._engine.flag_set import Data, Definitions
from aioopenfeature.providers._engine.flagd.compiler import FlagdDefinitions
from aioopenfeature.providers._engine.goff.query import (
    QUERY_FAILURES,
    comparisons_in,
    compile_query,
    on_one_line,
)
from aioopenfeature.providers._engine.jsonlogic.compiler import call_of, parts_of
from aioopenfeature.providers._engine.spellings import instant
from aioopenfeature.providers._review.flag_file import LoadedFlags

TARGETING_KEY = "targetingKey"

#: The values that are worth trying, by an attribute's dotted name.
Candidates: TypeAlias = dict[str, list[Any]]

_INEQUALITIES = {"<", "<=", ">", ">=", "!=", "!==", "lt", "le", "gt", "ge", "ne", "sem_ver"}
_OVER_ITEMS = {"some", "all", "none", "filter", "contains_any", "contains_all", "contains_none"}
#: After these, what a rule compares is no longer the attribute itself.
_COMPUTATIONS = {"+", "-", "*", "/", "%", "min", "max", "cat", "substr", "map", "reduce"}
_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?")


@attrs.frozen
class Rule:
    text: str
    test: Callable[[EvaluationContext], object]
    candidates: Candidates
    #: Whether it computes with an attribute, as `id % 10 < 3` does.
    computes: bool

    def is_met_by(self, context: EvaluationContext) -> bool:
        with suppress(OpenFeatureError, *QUERY_FAILURES):
            return bool(self.test(context))
        return False


@attrs.frozen
class Targeting:
    rules: list[Rule]
    #: The attributes that the flag's splits hash. It is empty if there is no split.
    hashed: frozenset[str]
    #: The parts that make its answers change with time. It is empty if they never do.
    timing: list[Any]


def targeting_of(flags: LoadedFlags, key: str) -> Targeting:
    flag = flags.definition(key)
    if isinstance(flags.definitions, FlagdDefinitions):
        return _of_flagd(flags.definitions, key, flag)
    return _of_goff(flag)


def _of_flagd(definitions: Definitions, key: str, flag: Data) -> Targeting:
    rules = []
    for condition in _conditions(flag["targeting"], []):
        # The condition becomes a flag of its own, so that it means just what it does in this one.
        alone = {"variants": {"met": True}, "defaultVariant": None, "state": "ENABLED"}
        alone_flag = flag | alone | {"targeting": {"if": [condition, "met"]}}
        evaluate = definitions.compile(key, alone_flag, _ignore)
        text = json.dumps(condition, ensure_ascii=False)
        candidates = _logic_candidates(condition)
        rules.append(Rule(text, _value_of(evaluate), candidates, _computes(condition)))
    hashed = set()
    for name, operands in map(call_of, parts_of(flag["targeting"])):
        if name == "fractional":
            hashed |= {TARGETING_KEY, *_attributes(operands[:1])}
    reads_the_clock = "$flagd.timestamp" in json.dumps(flag["targeting"])
    return Targeting(rules, frozenset(hashed), [flag["targeting"]] if reads_the_clock else [])


def _value_of(evaluate: Callable[[EvaluationContext], Any]) -> Callable[[EvaluationContext], Any]:
    return lambda context: evaluate(context).value


def _conditions(rule: Any, outer: list[Any]) -> Iterator[Any]:
    """Give each condition that leads to a result, together with the `outer` ones that it is in."""
    name, operands = call_of(rule)
    if name in (None, "fractional"):
        return
    if name in ("if", "?:"):
        for condition, branch in zip(operands[::2], operands[1::2], strict=False):
            yield _all_of([*outer, condition])
            yield from _conditions(branch, [*outer, condition])
        if len(operands) % 2:
            yield from _conditions(operands[-1], outer)
    elif name in ("and", "or") and operands and call_of(operands[-1])[0] == "fractional":
        yield _all_of([*outer, {name: operands[:-1]}])
    else:
        yield _all_of([*outer, rule])


def _all_of(conditions: list[Any]) -> Any:
    return conditions[0] if len(conditions) == 1 else {"and": conditions}


def _of_goff(flag: Data) -> Targeting:
    rules, hashed = [], set()
    timing = [flag[name] for name in ("scheduledRollout", "experimentation") if flag.get(name)]
    for stage in (flag, *flag.get("scheduledRollout", ())):
        for rule in (*stage.get("targeting", ()), stage.get("defaultRule", {})):
            if rule.get("percentage") or "progressiveRollout" in rule:
                hashed = {TARGETING_KEY, flag.get("bucketingKey") or TARGETING_KEY}
            if "progressiveRollout" in rule:
                timing.append(rule["progressiveRollout"])
            if rule.get("query") and not rule.get("disable"):
                with suppress(ValueError):  # Only a query that never applies can be broken here.
                    rules.append(_query_rule(on_one_line(rule["query"])))
    return Targeting(rules, frozenset(hashed), timing)


def _query_rule(query: str) -> Rule:
    test = compile_query(query, _ignore, strict=True)
    candidates: Candidates = {}
    computes = False
    if query.lstrip().startswith("{"):
        logic = json.loads(query)
        candidates, computes = _logic_candidates(logic), _computes(logic)
    else:
        for attribute, word, values in comparisons_in(query):
            candidates.setdefault(attribute, []).extend(_worth_trying(word, values))
    if "key" in candidates:  # GO Feature Flag's other name for the targeting key.
        candidates.setdefault(TARGETING_KEY, []).extend(candidates.pop("key"))
    return Rule(query, test, candidates, computes)


def _computes(rule: Any) -> bool:
    calls = map(call_of, parts_of(rule))
    return any(name in _COMPUTATIONS and _attributes(operands) for name, operands in calls)


def _logic_candidates(rule: Any) -> Candidates:
    candidates: Candidates = {}
    for name, operands in map(call_of, parts_of(rule)):
        values: list[Any]
        if name in (None, "if", "?:", "and", "or", "!", "!!"):
            values = [True]
        elif name in _OVER_ITEMS:
            values = [[item] for item in _worth_trying("<", _constants(operands[1:]))]
            operands = operands[:1]
        elif name == "in" and len(operands) == 2 and call_of(operands[1])[0] == "var":
            values = [[item] for item in _constants(operands[:1])]
        else:
            compared = operands[::2] if name == "sem_ver" else operands
            values = _worth_trying(name, _constants([c for c in compared if type(c) is not dict]))
        for attribute in filter(None, map(_attribute, operands)):
            candidates.setdefault(attribute, []).extend(values)
    if bare := _attribute(rule):
        candidates[bare] = [True]
    return candidates


def _attribute(rule: Any) -> str | None:
    """Give the attribute that a rule reads, if that is all that it does."""
    name, operands = call_of(rule)
    if name == "var" and operands and type(operands[0]) is str:
        return None if operands[0].startswith("$flagd") else operands[0]
    return None


def _attributes(rule: Any) -> list[str]:
    return list(filter(None, map(_attribute, parts_of(rule))))


def _constants(operands: list[Any]) -> list[Any]:
    found: list[Any] = []
    for part in parts_of(operands):
        name, inner = (None, part) if type(part) is list else call_of(part)
        if name != "var":
            found += [item for item in inner if isinstance(item, str | int | float)]
    return found


def _worth_trying(operator: str | None, values: list[Any]) -> list[Any]:
    """Give the values that are compared with and, for an inequality, those on either side."""
    if operator not in _INEQUALITIES:
        return values
    return [each for value in values for each in (value, *_neighbours(value))]


def _neighbours(value: Any) -> list[Any]:
    if type(value) is bool or value is None:
        return [not value]
    if not isinstance(value, str):
        return [value + 1, value - 1]
    if (moment := instant(value)) and 1 < moment.year < 9999:
        return [(moment + timedelta(seconds=seconds)).isoformat() for seconds in (1, -1)]
    if version := _VERSION.match(value):
        return [f"{version[1]}.{version[2]}.{int(version[3] or 0) + 1}", "0.0.0"]
    return [f"{value}-other", value[:-1]]


def _ignore(problem: str) -> None:
    """Made-up users provoke warnings that real ones would not."""
