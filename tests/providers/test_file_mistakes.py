"""Rules that are served as written, with a warning at load."""

import json

import pytest

from tests.providers.flag_files import SPLIT, document, flag, save, serving
from tests.providers.support import Signals

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.anyio

ARMS = SPLIT["fractional"]
SNAKE = {"==": [{"var": "targeting_key"}, "user-1"]}
USERS = [{"targeting_key": f"user-{n}", "email": f"{n}@example.com"} for n in range(40)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


async def served(client):
    return {await client.get_string_value("checkout", "?", user) for user in USERS}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("fields", "mend", "value"),
    [
        ({"targeting": {"fractional": ["email", *ARMS]}}, "write {'var': 'email'}", "B"),
        ({"targeting": {"if": [SPLIT, "b", "a"]}}, "a branch of the if", "B"),
        ({"targeting": {"if": [False, "a", {"or": [False, SPLIT]}, "b"]}}, "a branch of", "B"),
        ({"targeting": {"if": [{"!": SPLIT}, "b", "a"]}}, "a branch of the if", "A"),
        ({"targeting": {"and": [SPLIT, "b"]}}, "a branch of the if", "B"),
        (SPLIT, "put it under targeting", "A"),
        ({"targeting": {"if": [SNAKE, "b", "a"]}}, "'targetingKey'", "A"),
        ({"targeting": {"if": [SNAKE, "b", SNAKE, "b"]}}, "'targetingKey'", "A"),
    ],
)
async def test_one_warning_names_the_flag_and_the_mend(path, caplog, fields, mend, value, strict):
    async with serving(path, document(**fields), strict=strict) as client:
        [warning] = caplog.messages
        assert await served(client) == {value}
    assert caplog.messages == [warning]
    assert warning.startswith("Flag 'checkout': ")
    assert mend in warning


@pytest.mark.parametrize(
    "rule",
    [
        {"fractional": [{"var": "email"}, *ARMS]},
        {"if": [{"fractional": [[True, 50], [False, 50]]}, "a", "b"]},
        {"if": [{"fractional": [["in", 50], [None, 50]]}, "a", "b"]},
        {"if": [{"==": [SPLIT, "a"]}, "a", "b"]},
        {"if": [False, "a", SPLIT]},
        {"and": [True, SPLIT]},
        {"or": [SPLIT, "a"]},
        {"if": [{"some": [{"var": "friends"}, SNAKE]}, "a", SPLIT]},
    ],
)
async def test_a_sound_rule_gets_no_warning(path, caplog, rule):
    async with serving(path, document(targeting=rule)) as client:
        assert await served(client) == {"A", "B"}
    assert caplog.messages == []


@pytest.mark.parametrize("query", ['targeting_key eq "user-1"', json.dumps(SNAKE)])
async def test_go_feature_flags_queries_get_the_warning_too(path, caplog, query):
    checkout = {
        "variations": {"a": "A", "b": "B"},
        "targeting": [{"query": query, "variation": "b"}],
        "defaultRule": {"variation": "a"},
    }
    async with serving(path, {"checkout": checkout}) as client:
        assert await served(client) == {"A"}
    assert ["'targetingKey'" in line for line in caplog.messages] == [True]


async def test_an_edit_to_another_flag_does_not_repeat_the_warning(path, caplog):
    flags = {"checkout": flag(targeting={"if": [SNAKE, "b"]})}
    async with serving(path, {"flags": flags}) as client:
        signals = Signals(client)
        save(path, {"flags": flags | {"other": flag()}})
        await signals.next("CONFIGURATION_CHANGED")
    assert len(caplog.messages) == 1
