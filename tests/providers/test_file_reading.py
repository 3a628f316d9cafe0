"""Files as people save them, and files that are broken."""

import json
import os

import pytest

from tests.providers.flag_files import document, flag, refusal, save, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.asyncio

JSON = json.dumps(
    {"$schema": "x", "flags": {"checkout": flag(variants={"a": "Grüß 🙂"}, description="Hello")}},
    ensure_ascii=False,
    indent="\t",
)
YAML = """\
# A comment
---
flags:
  checkout:
    description: Hello
    state: ENABLED
    variants:
      a: Grüß 🙂
    defaultVariant: a
---
"""


@pytest.fixture(params=["libyaml", "pure Python"])
def yml(request, tmp_path, monkeypatch):
    if request.param != "libyaml":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)
    return tmp_path / "flags.yml"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("f.json", JSON), ("f", JSON), ("f.yaml", YAML), ("f.YML", YAML), ("f.conf", YAML)],
    ids=lambda value: value[:6],
)
async def test_encodings_line_ends_and_names(tmp_path, name, text, encoding, newline):
    async with serving(tmp_path / name, text.replace("\n", newline).encode(encoding)) as client:
        assert await client.get_string_value("checkout", "?") == "Grüß 🙂"


@pytest.mark.parametrize(
    ("yes", "no"), [("on", "off"), ("yes", "no"), ("true", "false"), ("1", "0"), ("01", "02")]
)
async def test_unquoted_variant_names(yml, yes, no):
    text = f"""
    flags:
      404:
        state: ENABLED
        variants: {{{yes}: true, {no}: false}}
        defaultVariant: {no}
        targeting:
          if:
            - in: [{{var: country}}, [NO, SE]]
            - fractional: [[{yes}, 100], [{no}, 0]]
    """
    async with serving(yml, text) as client:
        norway = await client.get_boolean_details(
            "404", False, {"targetingKey": 1, "country": "NO"}
        )
        other = await client.get_boolean_details("404", True, {"country": "FR"})
    assert (norway.value, norway.variant, other.value, other.variant) == (True, yes, False, no)


async def test_yaml_scalars_mean_what_they_show(yml):
    text = """
    shared: &shared {state: DISABLED, defaultVariant: a, metadata: {since: 2024-01-02}}
    flags:
      checkout:
        <<: *shared
        state: ENABLED
        variants:
          a: [2024-01-02, 12:30, 01234, 1e3, -2, 0x1F, "7", !!str 8, True, ~, no]
          b: [{version: 2, old: yes}]
        targeting:
          if: [sem_ver: [var: app, <, 1.10], b]
    """
    async with serving(yml, text) as client:
        new = await client.get_object_details("checkout", [], {"app": "1.10.0"})
        old = await client.get_object_value("checkout", [], {"app": "1.9.0"})
    assert new.value == ["2024-01-02", "12:30", "01234", 1e3, -2, 31, "7", "8", True, None, "no"]
    assert new.flag_metadata == {"since": "2024-01-02"}
    assert old == [{"version": 2, "old": "yes"}]


async def test_flags_may_be_a_list(tmp_path):
    async with serving(tmp_path / "f.json", {"flags": [flag(key="checkout")]}) as client:
        assert await client.get_string_value("checkout", "?") == "A"


def rule(targeting):
    return document(targeting=targeting)


def doubling(step, first):
    return {"n0": first, **{f"n{n}": step(f"n{n - 1}") for n in range(1, 60)}}


BROKEN_JSON = [
    ("", "the file is empty"),
    ('{\n"flags": {\n', "line 3, column 1"),
    ('{"flags": {},\n}', "a comma too many"),
    ('// Ours\n{"flags": {}}', "line 1, column 1: Expecting value (JSON has no comments"),
    ('{"flags":\n {"é": 1}}'.encode("cp1252"), "line 2: not valid utf-8"),
    ('{"flags": {"a": {}, "a": {}}}', "the key 'a' appears twice"),
    ('{"a": "NaN",\n"flags": NaN}', "line 2, column 10: NaN is not a finite number"),
    ('{"flags": 1e999}', "1e999 is not a finite number"),
    ("[" * 100_000, "nested too deeply"),
    ("[]", "the top level must be a mapping"),
    ("{}", 'the top level has no "flags"'),
    ({"Flag": {}}, "unknown key 'Flag'; did you mean 'flags'?"),
    ({"flags": None}, "flags: must be a mapping"),
    ({"flags": {"checkout": True}}, "flags.checkout: must be a mapping, but is a bool"),
    ({"flags": [flag(key="a"), flag(key="a")]}, "flags[1].key"),
    (document(state="on"), 'flags.checkout.state: must be "ENABLED"'),
    (document(variants={}), "flags.checkout.variants: must have a variant"),
    (document(variants={"a": None}), "flags.checkout.variants.a: must have"),
    (document(variants={"a": 1, "b": "2"}), "'a' is a number, 'b' is text"),
    (document(defaultVariant="c"), "flags.checkout.defaultVariant: 'c' is not one of ['a', 'b']"),
    (document().replace("defaultV", "default_v"), "did you mean 'defaultVariant'?"),
    (document(targetting={}), "flags.checkout: unknown key 'targetting'"),
    (document(metadata={"tags": []}), "flags.checkout.metadata.tags"),
    (rule("a"), "flags.checkout.targeting: must be a mapping"),
    (rule({"if": [{"endswith": []}, "a"]}), "targeting.if: unknown operator 'endswith'; did you"),
    (rule({"if": [], "else": "a"}), "a rule has one operator"),
    (rule({"if": [True, "a", "c"]}), "flags.checkout.targeting: 'c' is not one of"),
    (rule({"fractional": [["a", 1], ["c", 1]]}), "'c' is not one of"),
    (rule({"fractional": [["a", 33.3], ["b", 66.7]]}), "the weight 33.3 must be a whole number"),
    (rule({"fractional": [["a", "50%"]]}), "the weight '50%'"),
    (rule({"fractional": [["a", 0]]}), "a weight above 0"),
    (rule({"fractional": ["a", 50, "b", 50]}), "each arm must be a [variant, weight] pair"),
    (rule({"fractional": []}), "must be a list of"),
    (rule({"$ref": "staff"}), "$evaluators has no 'staff'"),
    (
        {"$evaluators": {"x": {"!": {"$ref": "x"}}}, "flags": {"f": flag(targeting={"$ref": "x"})}},
        "$evaluators.x: refers to itself",
    ),
    (
        {
            "$evaluators": doubling(lambda name: {"or": [{"$ref": name}] * 2}, {"var": "x"}),
            "flags": {"f": flag(targeting={"$ref": "n59"})},
        },
        "expand past the limit of 16 MB",
    ),
]
BOMB = doubling(lambda name: f"[*{name}, *{name}]", "{a: b}")
BROKEN_YAML = [
    ("# Nothing\n", "the top level must be a mapping"),
    ("flags:\n", "flags: must be a mapping, but is missing or empty"),
    ("flags:\n\ta: 1", "indent with spaces"),
    ("flags:\n  a:\xa0b\n  c: d", "no-break space"),
    ("flags:\n  a: [1\n", "line 3, column 1"),
    ("flags:\n  a: \0", "line 2"),
    ("flags:\n  a: 1\n  a: 2", "line 3, column 3: the key 'a' appears twice"),
    ("flags: {}\n---\nflags: {}", "line 3, column 1: a second document"),
    ("flags: !!python/object/apply:os.getcwd []", "is not supported"),
    ("flags: !include other.yaml", "the tag !include is not supported"),
    ("flags: !!binary aGk=", "is not supported"),
    ("flags: &a [*a]", "*a names no complete anchor"),
    ("flags: {[a]: b}", "a key must be text"),
    ("flags: {<<: a}", "<< takes a mapping"),
    ("flags: 1e999", "the number is too large"),
    ("[" * 500, "nested past 100 levels"),
    ("[" * 100_000, "line 1, column"),
    (
        "".join(f"{k}: &{k} {v}\n" for k, v in BOMB.items()),
        "aliases expand the file past the limit",
    ),
    (f"a: &a {'x' * 2**16}\nflags: [{'*a, ' * 256}]", "aliases expand the file past the limit"),
]


@pytest.mark.parametrize(("content", "message"), BROKEN_JSON, ids=[m for _, m in BROKEN_JSON])
async def test_a_broken_file_fails_the_start_and_names_the_place(tmp_path, content, message):
    assert message in await refusal(save(tmp_path / "flags.json", content))


@pytest.mark.parametrize(("content", "message"), BROKEN_YAML, ids=[m for _, m in BROKEN_YAML])
async def test_broken_yaml(yml, content, message):
    assert message in await refusal(save(yml, content))


async def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "No such file" in await refusal(tmp_path / "missing.json")
    assert "not a file" in await refusal(tmp_path)
    assert "not a file" in await refusal(tmp_path / "pipe")


async def test_the_limit_is_16_mb(tmp_path):
    path = tmp_path / "flags.json"
    async with serving(path, document().ljust(2**24)) as client:
        assert await client.get_string_value("checkout", "?") == "A"
    for size in (2**24 + 1, 2**36):
        os.truncate(path, size)
        assert "larger than the limit of 16 MB" in await refusal(path)
