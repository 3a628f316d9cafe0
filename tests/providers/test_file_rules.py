"""flagd's format: absent and malformed attributes, splits, and what `strict=False` serves."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from aioopenfeature import EvaluationContext, FlagType, Split
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import SPLIT, document, flag, refusal, save, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.asyncio

X = {"var": "x"}
EVEN = [["a", 50], ["b", 50]]
USERS = [{"targetingKey": f"user-{number}"} for number in range(40)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


async def answers(path, targeting, users, **options):
    async with serving(path, document(targeting=targeting), **options) as client:
        return [await client.get_string_details("checkout", "?", user) for user in users]


@pytest.mark.parametrize("options", [{}, {"fractional": "v2"}, {"strict": False}], ids=str)
@pytest.mark.parametrize(
    ("condition", "matching"),
    [
        ({">=": [X, "2025-03-01"]}, date(2025, 3, 1)),
        ({"<": [X, 18]}, 0),
        ({">": [18, X]}, 0),
        ({"<=": [0, 1, X]}, 1),
        ({">": [{"-": [{"var": "$flagd.timestamp"}, X]}, 86_400]}, 0),
        ({"in": [X, "annulled"]}, "null"),
        ({"==": [{"substr": [X, 0, 1]}, "n"]}, "no"),
        ({"starts_with": [{"cat": [X, "!"]}, "nu"]}, "nut"),
        ({"ends_with": [X, "ll"]}, "all"),
        ({"sem_ver": [X, "!=", "1.0.0"]}, "v2"),
    ],
)
async def test_an_absent_attribute_matches_nothing(path, caplog, condition, matching, options):
    users = [{}, {"x": None}, {"x": float("nan")}, {"x": matching}]
    found = await answers(path, {"if": [condition, "b"]}, users, **options)
    assert [(a.variant, a.reason) for a in found[:3]] == [("a", "DEFAULT")] * 3
    assert found[3].variant == "b"
    assert not [message for message in caplog.messages if "checkout" in message]


async def test_a_total_goes_on_past_an_item_that_lacks_the_field(path):
    add = {"+": [{"var": "accumulator"}, {"var": "current.price"}]}
    rule = {"if": [{">": [{"reduce": [X, add]}, 10]}, "b"]}
    [found] = await answers(path, rule, [{"x": [{"price": 6}, {}, {"price": 5}]}])
    assert found.variant == "b"


@pytest.mark.parametrize(
    "condition", [{"sem_ver": [X, ">", "1.0.0"]}, {"<": [X, 18]}, {"starts_with": [[X], "s"]}]
)
async def test_a_malformed_value_warns_once_and_stays_private(path, caplog, condition):
    found = await answers(path, {"if": [condition, "b"]}, [{"x": f"secret{n}"} for n in range(50)])
    assert {(a.variant, a.error_code) for a in found} == {("a", None)}
    [message] = caplog.messages
    assert "'checkout'" in message
    assert "secret" not in message


@pytest.mark.parametrize("fractional", ["v2", "v3"])
@pytest.mark.parametrize("by", [X, {"cat": [{"var": "$flagd.flagKey"}, X]}])
async def test_a_split_without_its_input_puts_the_user_in_no_arm(path, by, fractional):
    [found] = await answers(path, {"fractional": [by, *EVEN]}, USERS[:1], fractional=fractional)
    assert (found.value, found.error_code, found.split) == ("?", "TARGETING_KEY_MISSING", None)
    assert "'x'" in found.error_message


async def test_without_strictness_a_split_without_its_input_does_as_flagd_does(path):
    by_x, lenient = {"fractional": [X, *EVEN]}, {"strict": False, "fractional": "v2"}
    by_key = await answers(path, SPLIT, USERS, **lenient)
    fallen_back = await answers(path, by_x, USERS, **lenient)
    assert [(a.variant, a.split) for a in fallen_back] == [(a.variant, a.split) for a in by_key]
    seeded = await answers(path, {"fractional": [{"cat": ["s", X]}, *EVEN]}, USERS, **lenient)
    assert len({(a.variant, a.split.unit) for a in seeded}) == 1
    for found in [
        *await answers(path, SPLIT, [{}], **lenient),
        *await answers(path, by_x, USERS[:1], strict=False),
    ]:
        assert (found.variant, found.reason, found.split) == ("a", "DEFAULT", None)


async def test_v2_hashes_utf8(path):
    from mmh3 import hash as murmur3

    keys = [f"é🙂{number}" for number in range(50)]
    found = await answers(path, SPLIT, map(EvaluationContext, keys), fractional="v2")
    hashes = [murmur3(f"checkout{key}".encode(), signed=False) for key in keys]
    assert [a.variant for a in found] == ["ab"[number >> 31] for number in hashes]


@pytest.mark.parametrize(
    ("targeting", "weights"),
    [
        (SPLIT, {"a": 50, "b": 50}),
        ({"if": [X, "a", {"fractional": [["a"], ["b", 3]]}]}, {"a": 1, "b": 3}),
        ({"and": [{"!": X}, SPLIT]}, {"a": 50, "b": 50}),
        ({"fractional": [["a", 1], ["b", 2], ["a", 3], [None, 4]]}, {"a": 8, "b": 2}),
        ({"fractional": [["a", {"var": ["x", 30]}], ["b", 70]]}, {"a": 30, "b": 70}),
        ({"fractional": [{"cat": ["salt", {"var": "targetingKey"}]}, *EVEN]}, {"a": 50, "b": 50}),
        ({"if": [True, "b"]}, None),
        ({"fractional": [["a", 0], ["b", 100]]}, None),
        ({"fractional": [["a", {"%": [{"var": "$flagd.timestamp"}, 9]}], ["b", 5]]}, None),
    ],
)
async def test_an_answer_says_whether_chance_chose_it(path, targeting, weights):
    assert {a.split for a in await answers(path, targeting, USERS)} == {weights and Split(weights)}


@pytest.mark.parametrize("weight", [50, {"+": [50]}])
@pytest.mark.parametrize("name", [lambda n: f"org-{n}", lambda n: 10**9 + n, lambda n: n + 0.5])
async def test_users_who_share_the_hashed_value_share_an_opaque_unit(path, name, weight):
    users = [user | {"x": name(number % 10)} for number, user in enumerate(USERS)]
    found = await answers(path, {"fractional": [X, ["a", weight], ["b", 50]]}, users)
    seen = {(u["x"], a.split.unit, a.variant) for u, a in zip(users, found, strict=True)}
    assert len(seen) == len({unit for _, unit, _ in seen}) == 10
    assert not any(str(value) in unit for value, unit, _ in seen)


@pytest.mark.parametrize(
    ("broken", "expected"),
    [
        ({"fractional": [["a", -5], ["b", 1]]}, ("B", "TARGETING_MATCH", None)),
        ({"fractional": [["a", 0], ["b", 0]]}, ("A", "DEFAULT", None)),
        ({"fractional": [["b", 33.3]]}, ("A", "DEFAULT", None)),
        ({"fractional": [["b", None, "note"]]}, ("B", "TARGETING_MATCH", None)),
        ({"fractional": "b"}, ("A", "DEFAULT", None)),
        ({"if": [{"contains_any": [[1, 2], [2]]}, "b"]}, ("B", "TARGETING_MATCH", None)),
        ({"endswith": []}, ("?", "ERROR", "PARSE_ERROR")),
        ({"$ref": "nowhere"}, ("?", "ERROR", "PARSE_ERROR")),
        ({"$ref": "circle"}, ("?", "ERROR", "PARSE_ERROR")),
        ("c", ("?", "ERROR", "GENERAL")),
        ({"if": [], "else": "a"}, ("?", "ERROR", "GENERAL")),
    ],
)
async def test_without_strictness_a_mistake_costs_only_who_reaches_it(path, broken, expected):
    content = {
        "$evaluators": {"circle": {"!": {"$ref": "circle"}}},
        "flags": {"checkout": flag(targeting={"if": [X, broken, "b"]})},
    }
    assert await refusal(save(path, content))
    async with serving(path, content, strict=False) as client:
        found = await client.get_string_details("checkout", "?", {"targetingKey": "u", "x": True})
        assert (found.value, found.reason, found.error_code) == expected
        assert await client.get_string_value("checkout", "?") == "B"


async def test_without_strictness_odd_flags_are_served_and_a_broken_one_fails_alone(path, caplog):
    flags = {
        "stateless": {"Variants": {"a": "A", "b": 1, "c": None}, "defaultvariant": "a"},
        "noted": flag(targetting={}, metadata={"tags": ["x"], "owner": None}),
        "dangling": flag(defaultVariant="c"),
        "bare": True,
    }
    content = json.dumps({"flags": flags}).replace('"noted"', '"noted": {}, "noted"')
    async with serving(path, content, strict=False) as client:
        found = [await client.get_string_details(key, "?") for key in flags]
    assert [a.error_code or a.value for a in found] == ["A", "A", "PARSE_ERROR", "PARSE_ERROR"]
    assert found[1].flag_metadata == {"tags": ("x",)}
    assert "flags.dangling.defaultVariant" in caplog.text


def nested(depth, rule):
    for _ in range(depth):
        rule = {"if": [{"var": "no"}, "a", rule]}
    return rule


async def test_rules_nest_128_deep_and_no_deeper(path):
    [found] = await answers(path, nested(127, "b"), [{}])
    assert found.variant == "b"
    assert "the limit is 128 levels" in await refusal(
        save(path, document(targeting=nested(128, "b")))
    )
    flags = {
        "first": flag(targeting={"$ref": "x"}),
        "deep": flag(targeting=nested(70, {"$ref": "x"})),
    }
    content = {"$evaluators": {"x": nested(70, "b")}, "flags": flags}
    assert "flags.deep.targeting" in await refusal(save(path, content))
    async with serving(path, content, strict=False) as client:
        assert [await client.get_string_value(key, "?") for key in flags] == ["B", "?"]


@pytest.mark.parametrize("operator", ["!", "cat", "and", "map", "some", "var", "missing"])
async def test_any_rule_within_the_limit_loads_and_runs(path, operator):
    rule = X
    for _ in range(126):
        rule = {operator: [rule]}
    [found] = await answers(path, {"if": [rule, "b", "b"]}, [{"x": "x"}])
    assert found.variant == "b"


async def test_every_flag_is_listed(path):
    flags = {
        "split": flag(targeting=SPLIT),
        "object": flag(variants={"a": {"n": [1]}}),
        "disabled": flag(state="DISABLED"),
        "by-x": flag(targeting={"fractional": [X, *EVEN]}),
        "dividing": flag(targeting={"/": [1, 0]}),
    }
    async with serving(path, {"flags": flags}) as client:
        (await client.get_all_details(USERS[0]))["object"].value["n"].clear()
        found = await client.get_all_details(USERS[0])
        one = await client.get_string_details("split", "?", USERS[0])
    assert (found["split"], found["split"].split) == (one, one.split)
    assert [(found[key].value, found[key].error_code or found[key].reason) for key in flags][
        1:
    ] == [
        ({"n": [1]}, "STATIC"),
        (None, "DISABLED"),
        (None, "TARGETING_KEY_MISSING"),
        (None, "GENERAL"),
    ]


async def test_threads_may_evaluate_without_a_loop(path):
    provider = FileProvider(save(path, document(targeting=SPLIT)))
    await provider.initialize(EvaluationContext())

    def variant(number):
        pending = provider.resolve("checkout", "?", EvaluationContext(number), FlagType.STRING)
        with pytest.raises(StopIteration) as ended:
            pending.send(None)
        return ended.value.value.variant

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(variant, range(500))) == list(map(variant, range(500)))
