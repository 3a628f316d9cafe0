"""Generated flags and users get the same value, variant and reason from the real engines.

Where we differ on purpose, the real engine is given a rule that spells the difference out, so the
rest of that rule is still compared. docs/compatibility.md lists the differences.
"""

import json
import os
import re
from collections import Counter
from itertools import product

import pytest

from tests.providers import engines
from tests.providers.engines.generate import VARIANTS, FlagdGenerator, GoffGenerator

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = [pytest.mark.asyncio, pytest.mark.slow]

SEEDS = range(int(os.environ.get("AIOOPENFEATURE_TEST_SEEDS", "2")))
NO_INPUT = "no input"
ORDERINGS = ("<", "<=", ">", ">=")
DERIVED = ("+", "-", "*", "/", "%", "min", "max", "abs", "cat", "substr")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


def spell_out(rule, in_split=False):
    """Write into a rule what we do about absent attributes."""
    if isinstance(rule, list):
        return [spell_out(part, in_split) for part in rule]
    if not isinstance(rule, dict) or not rule:
        return rule
    [(name, operands)] = rule.items()
    if name == "var":
        if in_split and "targetingKey" in (operands, operands[0]):
            key, default = (
                {"var": "targetingKey"},
                None if isinstance(operands, str) else operands[1],
            )
            return {"if": [key, key, default]}
        return rule
    if name in ("$ref", "reduce"):
        return rule
    operands = operands if isinstance(operands, list) else [operands]
    if name == "fractional":
        by = [] if isinstance(operands[0], list) else [spell_out(operands[0], True)]
        hashed = by[0] if by else spell_out({"var": "targetingKey"}, True)
        return unless_absent([hashed], NO_INPUT, {name: by + spell_out(operands[len(by) :])})
    operands = spell_out(operands, in_split)
    if name in ("==", "!=") and not isinstance(operands[0], dict):
        return {name: operands[::-1]}  # To the JavaScript engine null is 0, but 0 is not null.
    if name == "all":  # Only the JavaScript engine says yes to all of what is not a list.
        return {"and": [{"some": [operands[0], {"==": [1, 1]}]}, {name: operands}]}
    if name in ORDERINGS or (name == "in" and isinstance(operands[1], str)):
        return unless_absent(operands, False, {name: operands})
    if name == "in" and not isinstance(operands[1], list):
        return unless_absent(operands[1:], False, {name: operands})
    return unless_absent(operands, None, {name: operands}) if name in DERIVED else {name: operands}


def unless_absent(operands, result, rule):
    tests = [{"===": [operand, None]} for operand in operands if isinstance(operand, dict)]
    return {"if": [{"or": tests}, result, rule]} if tests else rule


def for_flagd(definition):
    flags = {
        key: flag
        | {"targeting": spell_out(flag["targeting"]), "variants": flag["variants"] | {NO_INPUT: ""}}
        for key, flag in definition["flags"].items()
    }
    return {
        "flags": flags,
        "$evaluators": {"shared": spell_out(definition["$evaluators"]["shared"])},
    }


def compare(flags, users, mine, theirs, at_least):
    """An answer of None is not compared. Each usual reason must have come up."""
    missing = engines.failed("TARGETING_KEY_MISSING")
    theirs = [missing if answer and answer[1] == NO_INPUT else answer for answer in theirs]
    cases = [c for c in zip(product(flags, users), mine, theirs, strict=True) if c[2] is not None]
    wrong = [
        f"{json.dumps(flags[key])}\n{user}\nours {ours}, theirs {real}"
        for (key, user), ours, real in cases
        if ours != real
    ]
    assert not wrong, f"{len(wrong)} of {len(cases)} differ, such as:\n{min(wrong, key=len)}"
    assert len(cases) >= at_least * len(mine)
    assert Counter(reason for _, _, reason, _ in mine).keys() >= {"TARGETING_MATCH", "DEFAULT"}


@pytest.mark.parametrize("seed", SEEDS)
async def test_v3_against_flagds_python_engine(path, seed):
    generator = FlagdGenerator(seed, letters="ab01-é🙂" if seed % 2 else "ab01-")
    definition, users = generator.definition(300), generator.several(generator.user, 40, 40)
    theirs = engines.flagd_python(for_flagd(definition), users)
    mine = await engines.ours(path, definition, definition["flags"], users)
    compare(definition["flags"], users, mine, theirs, 1)


@pytest.mark.parametrize("seed", SEEDS)
async def test_v2_against_flagds_javascript_engine(path, seed):
    generator = FlagdGenerator(seed)
    definition, users = generator.definition(300), generator.several(generator.user, 40, 40)
    # That engine makes a list or a mapping of anything, and takes a list for a version.
    fit = {"cart": list, "roles": list, "org": dict, "app": str | int | float}
    users = [{k: v for k, v in user.items() if isinstance(v, fit.get(k, object))} for user in users]
    without_nulls = [{k: v for k, v in user.items() if v is not None} for user in users]
    theirs = engines.flagd_node(for_flagd(definition), without_nulls)
    mine = await engines.ours(path, definition, definition["flags"], users, fractional="v2")
    # That engine fails an evaluation that takes a word for a number, and the flagd server does not.
    theirs = [None if answer[3] == "GENERAL" else answer for answer in theirs]
    compare(definition["flags"], users, mine, theirs, 0.9)


@pytest.mark.parametrize("seed", SEEDS)
async def test_splits_that_lack_their_input_without_strictness(path, seed):
    generator = FlagdGenerator(seed)
    splits = [
        rule for rule in generator.several(generator.split, 200, 200) if "if" not in str(rule)
    ]
    flags = {f"flag-{n}": generator.flag() | {"targeting": rule} for n, rule in enumerate(splits)}
    users = generator.several(generator.user, 20, 20)
    theirs = engines.flagd_python({"flags": flags}, users)
    compare(
        flags,
        users,
        await engines.ours(path, {"flags": flags}, flags, users, strict=False),
        theirs,
        1,
    )


def for_goff(flag):
    def rewritten(rule):
        if not rule["query"].startswith("{"):
            return rule
        return rule | {"query": json.dumps(spell_out(json.loads(rule["query"])))}

    flag = flag | {"targeting": [rewritten(rule) for rule in flag.get("targeting", [])]}
    steps = [for_goff(step) for step in flag.get("scheduledRollout", [])]
    return flag | {"scheduledRollout": steps} if steps else flag


@pytest.mark.parametrize("seed", SEEDS)
async def test_against_go_feature_flags_engine(path, seed):
    generator = GoffGenerator(seed, letters="ab01-é🙂")
    flags = {f"flag-{number}": generator.flag() for number in range(200)}
    users = generator.several(generator.user, 20, 20)
    # The engine takes a name under an absent mapping for the attribute that it read last.
    users = [user | {"org": {}} if user.get("org") is None else user for user in users]
    theirs = engines.go_feature_flag({key: for_goff(flag) for key, flag in flags.items()}, users)
    mine = await engines.ours(path, flags, flags, users, strict=False)
    compare(flags, users, mine, theirs, 0.85)
    # When strict, a list of ids matches more than it does in the engine. All else is the same.
    with_lists = {
        key for key, flag in flags.items() if re.search(r' in \[|\\"in\\"', json.dumps(flag))
    }
    cases = zip(product(flags, users), theirs, strict=True)
    theirs = [None if key in with_lists else answer for (key, _), answer in cases]
    compare(flags, users, await engines.ours(path, flags, flags, users), theirs, 0.4)


@pytest.mark.parametrize("seed", SEEDS)
async def test_mistyped_queries_without_strictness(path, seed):
    generator = GoffGenerator(seed, odd=0)
    slips = [
        (" and ", " AND "),
        (" or ", "\nor "),
        (" or ", " or  "),
        ("== ", "==  "),
        ("not (", "not "),
    ]

    def flag():
        # The engine cannot read "pr" run into "or", and applies a `not` from a part it skips.
        query = re.sub(r" pr\b", " ne 1", generator.words(1))
        query = query[:4] + query[4:].replace("not (", "(").replace("NOT(", "(")
        query = query.replace(*generator.choice([s for s in slips if s[0] in query] or slips), 1)
        rule = {
            "query": query + generator.choice(["", " ", ")"]),
            "variation": "a",
        }
        return {"variations": VARIANTS, "targeting": [rule], "defaultRule": {"variation": "b"}}

    flags = {f"flag-{number}": flag() for number in range(150)}
    users = [user | {"org": {"id": "o1"}} for user in generator.several(generator.user, 6, 6)]
    theirs = engines.go_feature_flag(flags, users)
    compare(flags, users, await engines.ours(path, flags, flags, users, strict=False), theirs, 0.9)
