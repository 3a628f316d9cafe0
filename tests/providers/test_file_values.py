"""Rules see a time as an instant in any zone, and an id whether it is a number or text."""

import json
import operator
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from tests.providers.flag_files import document, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.asyncio

X = {"var": "x"}
MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)
SIGNS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
ENGINES = ["v3", "v2", "GOFF JsonLogic", "GOFF words"]


@pytest.fixture
def matches(tmp_path):
    async def matches(engine, logic, words, users, **options):
        if engine.startswith("GOFF"):
            rule = {"query": words if "words" in engine else json.dumps(logic), "variation": "b"}
            flag = {"variations": {"a": "A", "b": "B"}, "defaultRule": {"variation": "a"}}
            content = {"checkout": flag | {"targeting": [rule]}}
        else:
            content, options["fractional"] = document(targeting={"if": [logic, "b"]}), engine
        async with serving(tmp_path / "flags.json", content, **options) as client:
            return [await client.get_string_value("checkout", "?", user) == "B" for user in users]

    return matches


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("text", ["2026-03-01T00:00:00Z", "2026-03-01", "2026-02-28 16:00-08:00"])
async def test_times_compare_as_instants(matches, engine, text):
    given = [(date(2026, 3, 1), MIDNIGHT), (date(2026, 2, 28), MIDNIGHT - timedelta(days=1))]
    for seconds in (-3600, -1, 0, 0.5, 3600):
        moment = MIDNIGHT + timedelta(seconds=seconds)
        zoned = [moment.astimezone(timezone(timedelta(hours=hours))) for hours in (-8, 0, 5.5)]
        spellings = [*zoned, *(one.isoformat() for one in zoned), moment.replace(tzinfo=None)]
        given += [(spelling, moment) for spelling in spellings]
    users = [{"x": value} for value, _ in given]
    for sign, word in SIGNS.items():
        expected = [getattr(operator, word)(moment, MIDNIGHT) for _, moment in given]
        assert await matches(engine, {sign: [X, text]}, f'x {word} "{text}"', users) == expected
    listed = await matches(engine, {"in": [X, [text]]}, f'x in ["{text}"]', users)
    assert listed == [moment == MIDNIGHT for _, moment in given]


@pytest.mark.parametrize("engine", ENGINES[:3])
async def test_a_time_between_two_others(matches, engine):
    tokyo = (MIDNIGHT - timedelta(hours=1)).astimezone(timezone(timedelta(hours=9)))
    users = [{"x": tokyo, "end": MIDNIGHT}, {"x": MIDNIGHT, "end": tokyo}]
    assert await matches(engine, {"<": ["2026-01-01", X, {"var": "end"}]}, "", users) == [1, 0]


@pytest.mark.parametrize("engine", ENGINES)
async def test_what_is_no_time_still_compares_as_text(matches, engine):
    users = [{"x": x} for x in ("2026-13-45", "2025", "later", "0001-01-01T00:00+23:00")]
    found = await matches(engine, {">": [X, "2026-03-01"]}, 'x gt "2026-03-01"', users)
    assert found == [True, False, True, False]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("ids", [[7, 2**60 + 1], ["7", str(2**60 + 1)]])
@pytest.mark.parametrize("name", ["x", "org.id", "targetingKey"])
async def test_an_id_matches_as_a_number_or_as_text(matches, caplog, engine, ids, name):
    values = [7, "7", 2**60 + 1, str(2**60 + 1), 8, "8", "07", "7.0", "ada"]
    users = [{"x": value, "org": {"id": value}, "targetingKey": value} for value in values]
    logic, words = {"in": [{"var": name}, ids]}, f"{name} in {json.dumps(ids)}"
    assert await matches(engine, logic, words, users) == [True] * 4 + [False] * 5
    assert caplog.messages == []


@pytest.mark.parametrize("engine", ENGINES[:3])
async def test_an_id_matches_a_list_that_the_user_has(matches, engine):
    users = [{"x": [42]}, {"x": ["42"]}, {"x": [43, "042"]}, {"x": [True]}]
    assert await matches(engine, {"in": ["42", X]}, "", users) == [True, True, False, False]


@pytest.mark.parametrize("engine", ENGINES)
async def test_without_strictness_the_engine_is_followed_with_a_warning(matches, caplog, engine):
    logic, users = {"in": [X, [4242]]}, [{"x": "4242"}] * 3 + [{"x": 4242}]
    assert await matches(engine, logic, "x in [4242]", users, strict=False) == [0, 0, 0, 1]
    [warning] = caplog.messages
    assert "'checkout'" in warning
    assert "4242" not in warning
