"""GO Feature Flag's format. test_file_engines.py compares its answers with the real engine's."""

import json

import pytest

from aioopenfeature import Exporter, OpenFeature, Split
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import refusal, save, serving
from tests.providers.support import Signals

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.asyncio

USERS = [{"targetingKey": f"user-{number}"} for number in range(40)]
EVEN = {"percentage": {"a": 50, "b": 50}}
RAMP = {
    "initial": {"variation": "a", "date": "2030-01-01T00:00:00Z"},
    "end": {"variation": "b", "date": "2030-01-11T00:00:00Z"},
}
YAML = """\
checkout:
  version: 1.10
  disable: no
  variations:
    True: {name: 1, version: 2}
    False: {}
  targeting:
    - name: 7
      query: plan eq "pro"
      variation: True
  defaultRule:
    variation: False
  experimentation:
    start: 2020-01-01
    end: 2999-01-01 09:00:00.1-05:00
  metadata:
    name: 3
"""
TOML = """\
# A comment
[checkout]
version = "1.10"
variations = { True = { name = 1, version = 2 }, False = {} }
defaultRule.variation = "False"
experimentation = { start = 2020-01-01, end = 2999-01-01T09:00:00.1-05:00 }
metadata.name = 3

[[checkout.targeting]]
name = "7"
query = 'plan eq "pro"'
variation = "True"
"""
DATA = {
    "version": "1.10",
    "variations": {"True": {"name": 1, "version": 2}, "False": {}},
    "targeting": [{"name": "7", "query": 'plan eq "pro"', "variation": "True"}],
    "defaultRule": {"variation": "False"},
    "experimentation": {"start": "2020-01-01T00:00:00Z", "end": None},
    "metadata": {"name": 3},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


def flag(**fields):
    return {"variations": {"a": "A", "b": "B"}, "defaultRule": {"variation": "a"}, **fields}


def asking(query):
    return flag(targeting=[{"query": query, "variation": "b"}])


def at(moment, user=USERS[0]):
    return user | {"gofeatureflag": {"currentDateTime": moment}}


async def answers(path, definition, users, **options):
    async with serving(path, {"checkout": definition}, **options) as client:
        return [await client.get_string_details("checkout", "?", user) for user in users]


@pytest.mark.parametrize("suffix", [True, False])
@pytest.mark.parametrize(
    ("syntax", "text"), [("yaml", YAML), ("toml", TOML), ("json", json.dumps({"checkout": DATA}))]
)
async def test_each_syntax_gives_the_same_flag(tmp_path, syntax, text, suffix):
    content = text.replace("\n", "\r\n").encode("utf-8-sig")
    async with serving(tmp_path / (f"f.{syntax}" if suffix else "f"), content) as client:
        found = await client.get_object_details("checkout", {}, {"plan": "PRO"})
        other = await client.get_object_details("checkout", [])
    assert (found.value, found.variant) == ({"name": 1, "version": 2}, "True")
    assert found.flag_metadata == {"name": 3, "version": "1.10", "evaluatedRuleName": "7"}
    assert (other.value, other.variant, other.reason) == ({}, "False", "DEFAULT")


async def test_the_relays_configuration_brings_its_enrichment(path):
    content = {
        "flags": {"f": asking('env eq "live"')},
        "evaluationContextEnrichment": {"env": "live"},
    }
    async with serving(path, content) as client:
        signals = Signals(client)
        assert await client.get_string_value("f", "?", {"env": "test"}) == "B"
        save(path, content | {"evaluationContextEnrichment": {}})
        assert (await signals.next("CONFIGURATION_CHANGED")).flags_changed == ["f"]
        assert await client.get_string_value("f", "?", {"env": "test"}) == "A"


async def test_splits_are_described_and_progressive_rollouts_are_not(path):
    found = await answers(path, flag(defaultRule=EVEN), USERS)
    assert {(a.reason, a.split) for a in found} == {("SPLIT", Split({"a": 50, "b": 50}))}
    users = [at("2030-01-06T00:00:00Z", user) for user in USERS]
    found = await answers(path, flag(defaultRule={"progressiveRollout": RAMP}), users)
    assert {(a.variant, a.reason, a.split) for a in found} == {(v, "SPLIT", None) for v in "ab"}


async def test_a_bucketing_key_gives_an_opaque_unit(path):
    users = [user | {"org": {"id": f"org-{n % 5}"}} for n, user in enumerate(USERS)]
    definition = flag(defaultRule=EVEN, bucketingKey="org.id")
    *found, without = await answers(path, definition, [*users, USERS[0]])
    assert len({(a.variant, a.split.unit) for a in found}) == 5
    assert not any("org" in a.split.unit for a in found)
    assert without.error_code == "TARGETING_KEY_MISSING"


async def test_the_clock_decides_unless_the_context_names_a_time(path):
    steps = [
        {"date": "2999-01-01T00:00:00Z", "disable": True},
        {"date": "2020-01-01T00:00:00Z", "defaultRule": {"variation": "b"}, "version": "2"},
    ]
    users = [at("2019-12-31T23:59:59Z"), {}, at("soon"), at("2999-01-01T00:00:00Z")]
    found = await answers(path, flag(version="1", scheduledRollout=steps), users)
    assert [a.value + a.flag_metadata["version"] for a in found] == ["A1", "B2", "B2", "?2"]


async def test_exposures_carry_the_version_and_obey_track_events(path):
    class Keep(Exporter):
        async def export(self, events):
            seen.extend(event.to_dict() for event in events)

    seen, flags = [], {"loud": flag(version=3), "quiet": flag(trackEvents=False, defaultRule=EVEN)}
    async with OpenFeature(FileProvider(save(path, flags)), exporters=[Keep()]) as api:
        client = api.get_client()
        for key in flags:
            assert await client.get_string_value(key, "?", USERS[0]) != "?"
        assert (await client.get_string_details("quiet", "?")).error_code
        assert (await client.get_integer_details("quiet", 0, USERS[0])).error_code
    assert [(event["key"], event["version"]) for event in seen] == [("loud", "3")]


async def test_a_whole_decimal_serves_as_an_integer(path):
    flags = {"whole": flag(variations={"a": 100.0}), "half": flag(variations={"a": 0.5})}
    async with serving(path, flags) as client:
        assert [await client.get_integer_value(key, -1) for key in flags] == [100, -1]


@pytest.mark.parametrize(
    "query", ["a pr and x.y eq 1", "a pr and x.y pr", '{"<": [{"var": "x"}, 1]}']
)
async def test_an_absent_attribute_matches_nothing_and_logs_nothing(path, caplog, query):
    assert [a.value for a in await answers(path, asking(query), [{"a": 1}])] == ["A"]
    assert not caplog.messages


@pytest.mark.parametrize("query", ["x gt 1", "x gt 1.2.3", "x.y eq 1", '{"+": [[{"var": "x"}]]}'])
async def test_a_malformed_value_warns_once(path, caplog, query):
    assert {a.value for a in await answers(path, asking(query), [{"x": "secret"}] * 9)} == {"A"}
    [message] = caplog.messages
    assert "'checkout'" in message
    assert "secret" not in message


async def test_long_queries_are_not_deep(path):
    keys = [f"user-{number}" for number in range(1, 20_000, 2)]
    for query in [f"key in {json.dumps(keys)}", " or ".join(f'key eq "{key}"' for key in keys)]:
        assert [a.variant for a in await answers(path, asking(query), USERS[:2])] == ["a", "b"]
    assert (await answers(path, asking(f"{'not (' * 126}x pr{')' * 126}"), [{"x": 1}]))[
        0
    ].value == "B"


BROKEN = [
    (asking("a eq 1 AND b eq 2"), "query: expected ' and ' or ' or ', in lower case", "B"),
    (asking("a eq 1\nand b eq 2"), "at 'and b eq 2'", "B"),
    (asking("not a eq 2 or a eq 1"), "'(' after 'not'", "A"),
    (asking("a ==1 or b pr"), "expected a space at '1 or", "B"),
    (asking("(a eq 1"), "expected ')'", "B"),
    (asking("a co 1"), "a value that 'co' can compare with, not an integer", "A"),
    (asking("a in 1"), "a list after 'in'", "A"),
    (asking("a eq 1 or b is 2"), "expected pr or one of", "B"),
    (asking("a eq 'x'"), "expected a value such as", "PARSE_ERROR"),
    (asking("a eq 1.0.0-01"), "expected a semantic version", "PARSE_ERROR"),
    (asking('{"=": [1, 1]}'), "unknown operator '='", "A"),
    (asking('{"==": '), "not valid JSON", "PARSE_ERROR"),
    (asking("(" * 100_000), "query: nested too deeply: the limit is 128", "PARSE_ERROR"),
    (asking('{"!":' * 129 + "1" + "}" * 129), "the limit is 128 levels", "PARSE_ERROR"),
    (asking('{"!":' * 100_000), "nested too deeply", "PARSE_ERROR"),
    (asking({"==": [1, 1]}), "must be text, but is a dict; quote it", "PARSE_ERROR"),
    (asking(""), "targeting[0]: must have a query", "B"),
    (flag(targeting=[{"name": "x", "query": "a pr", **EVEN}] * 2), "another rule is named", None),
    (flag(targeting={}), "targeting: must be a list", "PARSE_ERROR"),
    (flag(targetting=[]), "did you mean 'targeting'?", "A"),
    (flag(disable="maybe"), "must be true or false", "PARSE_ERROR"),
    (flag(variations={"a": "A", "b": 1}), "must be of one type", "A"),
    (flag(defaultRule=None), "checkout.defaultRule: must be a mapping", "GENERAL"),
    (flag(defaultRule={"variation": "c"}), "'c' is not one of ['a', 'b']", "GENERAL"),
    (flag(defaultRule={"percentage": {"a": "50%"}}), "must be a plain number", "PARSE_ERROR"),
    (flag(defaultRule={"percentage": {"a": 0}}), "with one above 0", "GENERAL"),
    (flag(defaultRule={"percentage": {"a": -1, "b": 9}}), "must be 0 or more", "GENERAL"),
    (flag(defaultRule={"progressiveRollout": {}}), "'initial' must have a date", "GENERAL"),
    (
        flag(defaultRule={"progressiveRollout": RAMP | {"end": RAMP["initial"]}}),
        "must end after it starts",
        "GENERAL",
    ),
    (flag(experimentation={"end": "01/02/2030"}), "must be a date such as", "PARSE_ERROR"),
    (flag(scheduledRollout=[{"disable": True}]), "scheduledRollout[0]: must have a date", "A"),
    (
        flag(scheduledRollout=[{"date": "2999-01-01", "defaultRule": {"variation": "c"}}]),
        "after scheduledRollout[0].defaultRule.variation",
        "A",
    ),
    (
        flag(variations=dict.fromkeys(map(str, range(999)), "x") | {"a": "A"})
        | {"scheduledRollout": [{"date": "2999-01-01"}] * 101},
        "more than 100,000 rules and variations",
        "PARSE_ERROR",
    ),
]


@pytest.mark.parametrize(("broken", "message", "served"), BROKEN, ids=[m for _, m, _ in BROKEN])
async def test_a_mistake_is_refused_or_else_costs_one_flag(path, broken, message, served):
    content = {"checkout": broken, "other": flag()}
    assert message in await refusal(save(path, content))
    async with serving(path, content, strict=False) as client:
        found = await client.get_string_details("checkout", "?", USERS[0] | {"a": 1})
        assert await client.get_string_value("other", "?") == "A"
    assert (found.error_code or found.value) in ([served] if served else ["A", "B"])
