"""The answers that FileProvider gives."""

import subprocess
import sys
from uuid import UUID

import pytest

from aioopenfeature import EvaluationContext
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import SPLIT, document, flag, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


async def test_users_stay_in_their_arms(path):
    """The expected arms are flagd-core 2.0.0's. If this fails, an upgrade has moved users."""
    async with serving(path, document(targeting=SPLIT)) as client:
        users = [EvaluationContext(f"user-{number}") for number in range(10_000)]
        arms = "".join([await client.get_string_value("checkout", "?", user) for user in users])
    assert arms[:60] == "BBBBBBBABAAAAAAABAAAABAABAABAABBABBAABABABBABBBABAAABBBBBAAB"
    assert (arms.count("A"), arms.count("B")) == (4_965, 5_035)


async def test_a_number_or_uuid_is_bucketed_as_its_text(path):
    async with serving(path, document(targeting=SPLIT)) as client:
        for key in [*range(20), *(UUID(int=number) for number in range(20))]:
            details = await client.get_string_details("checkout", "?", {"targetingKey": key})
            assert details.reason == "TARGETING_MATCH"
            assert details.value == await client.get_string_value(
                "checkout", "?", {"targetingKey": str(key)}
            )


@pytest.mark.parametrize(
    "by",
    [
        [],
        [{"var": "targetingKey"}],
        [{"cat": [{"var": "$flagd.flagKey"}, {"var": "targetingKey"}]}],
    ],
)
async def test_a_split_with_no_user_is_an_error_and_not_an_arm(path, by):
    rule = {"if": [{"var": "staff"}, "b", {"fractional": [*by, ["a", 50.0], ["b"]]}]}
    async with serving(path, document(targeting=rule)) as client:
        for nobody in (None, {"targetingKey": ""}):
            details = await client.get_string_details("checkout", "?", nobody)
            assert (details.value, details.error_code) == ("?", "TARGETING_KEY_MISSING")
        assert await client.get_string_value("checkout", "?", {"staff": True}) == "B"
        assert await client.get_string_value("checkout", "?", {"targetingKey": "u"}) != "?"


async def test_a_split_by_another_attribute_needs_no_targeting_key(path):
    rule = {"fractional": [{"var": "team"}, ["a", 0], ["b", {"var": "weight"}]]}
    async with serving(path, document(targeting=rule)) as client:
        assert await client.get_string_value("checkout", "?", {"team": "x", "weight": 1}) == "B"


async def test_targeting_sees_lists_nested_fields_and_shared_rules(path):
    content = {
        "$evaluators": {
            "admin": {"in": ["corp\\admin", {"var": "roles"}]},
            "eligible": {"and": [{"$ref": "admin"}, {"sem_ver": [{"var": "app.v"}, ">", "1.9"]}]},
        },
        "metadata": {"team": "web", "version": 1},
        "flags": {
            "checkout": flag(targeting={"if": [{"$ref": "eligible"}, "b"]}, metadata={"version": 2})
        },
    }
    user = {"roles": {"corp\\admin"}, "app": {"v": "1.10.0"}}
    async with serving(path, content) as client:
        match = await client.get_string_details("checkout", "?", user)
        miss = await client.get_string_details("checkout", "?", {**user, "roles": []})
    assert (match.value, match.variant, match.reason) == ("B", "b", "TARGETING_MATCH")
    assert (miss.value, miss.variant, miss.reason) == ("A", "a", "DEFAULT")
    assert match.flag_metadata == {"team": "web", "version": 2}


@pytest.mark.parametrize(
    ("kind", "value", "default", "fits"),
    [
        ("boolean", True, False, True),
        ("integer", 0, 1, True),
        ("float", 2, 1.0, True),
        ("object", [1], [], True),
        ("boolean", 1, False, False),
        ("integer", True, 5, False),
        ("integer", 1.5, 5, False),
        ("float", True, 5.0, False),
        ("string", 1, "", False),
    ],
)
async def test_types(path, kind, value, default, fits):
    async with serving(path, document(variants={"a": value})) as client:
        details = await getattr(client, f"get_{kind}_details")("checkout", default)
    expected = (value, "STATIC", None) if fits else (default, "ERROR", "TYPE_MISMATCH")
    assert (details.value, details.reason, details.error_code) == expected


async def test_disabled_unknown_and_defaultless_flags_give_the_callers_default(path):
    flags = {"disabled": flag(state="DISABLED"), "defaultless": flag(defaultVariant=None)}
    async with serving(path, {"flags": flags}) as client:
        answers = [await client.get_string_details(key, "?") for key in [*flags, "unknown"]]
    assert [(a.value, a.variant, a.reason, a.error_code) for a in answers] == [
        ("?", None, "DISABLED", None),
        ("?", None, "DEFAULT", None),
        ("?", None, "ERROR", "FLAG_NOT_FOUND"),
    ]


async def test_a_rule_that_computes_an_unknown_variant_is_an_error(path):
    async with serving(path, document(targeting={"var": "arm"})) as client:
        assert await client.get_string_value("checkout", "?", {"arm": "b"}) == "B"
        details = await client.get_string_details("checkout", "?", {"arm": "c"})
    assert (details.value, details.error_code) == ("?", "GENERAL")


async def test_editing_a_returned_object_does_not_edit_the_flag(path):
    async with serving(path, document(variants={"a": {"steps": [{"n": 1}]}})) as client:
        (await client.get_object_value("checkout", {}))["steps"][0]["n"] = 2
        assert await client.get_object_value("checkout", {}) == {"steps": [{"n": 1}]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": None}, "path must be a string"),
        ({"path": ""}, "path must not be empty"),
        ({"path": "f.json", "poll_interval": -1}, "poll_interval must be 0 or more"),
        ({"path": "f.json", "fractional": 2}, 'fractional must be "v2" or "v3"'),
        ({"path": "f.json", "strict": "false"}, "strict must be True or False"),
    ],
)
def test_bad_settings_raise_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FileProvider(**options)


@pytest.mark.parametrize("library", ["yaml", "mmh3", "cbor2", "semver"])
def test_a_missing_extra_is_named(library):
    script = (
        f"import sys; sys.modules[{library!r}] = None\n"
        "from aioopenfeature.providers import FileProvider; FileProvider('f.json')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: FileProvider needs the extra aioopenfeature[file]" in done.stderr


def test_flagds_format_needs_no_library_that_0_1_0_lacked(tmp_path):
    (tmp_path / "flagd.json").write_text(document(targeting=SPLIT))
    (tmp_path / "goff.json").write_text('{"a": {"variations": {"on": true}}}')
    script = """
import anyio, sys
sys.modules["fnv_hash_fast"] = None
from aioopenfeature import OpenFeature
from aioopenfeature.providers import FileProvider
async def main(path):
    async with OpenFeature(FileProvider(path)) as api:
        print(await api.get_client().get_string_value("checkout", "?", {"targetingKey": "user-0"}))
anyio.run(main, "flagd.json")
anyio.run(main, "goff.json")
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "B\n"
    assert "GO Feature Flag's format needs the extra aioopenfeature[file]" in done.stderr
