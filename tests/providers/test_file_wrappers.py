"""Flag definitions inside Kubernetes resources, and files that are something else."""

import json

import pytest

from tests.providers.flag_files import document, flag, refusal, save, serving

pytest.importorskip("aioopenfeature.providers._file.formats")
yaml = pytest.importorskip("yaml")
pytestmark = pytest.mark.asyncio

FLAGS = {"flags": {"checkout": flag()}}
GOFF = "checkout:\n  variations: {True: A}\n  defaultRule: {variation: True}\n"


def resource(kind, name="shop", **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {}}, **fields}


FEATURE_FLAG = resource("FeatureFlag", spec={"flagSpec": FLAGS})


@pytest.mark.parametrize(
    "documents",
    [
        [FEATURE_FLAG],
        [resource("FeatureFlagConfiguration", spec={"featureFlagSpec": document()})],
        [resource("ConfigMap", data={"flags.json": document(), "LOG_LEVEL": "info"})],
        [resource("ConfigMap", data={"flags.goff.yaml": GOFF})],
        [resource("List", items=[FEATURE_FLAG])],
        [resource("Deployment", spec={}), FEATURE_FLAG],
    ],
)
async def test_a_wrapped_definition_is_read(tmp_path, documents):
    async with serving(tmp_path / "flags.yaml", yaml.safe_dump_all(documents)) as client:
        details = await client.get_string_details("checkout", "?")
    assert (details.value, details.flag_metadata) == ("A", {})


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (resource("FeatureFlagSource", spec={}), "Kubernetes manifest (FeatureFlagSource)"),
        (resource("List", items=[FEATURE_FLAG] * 2), "must hold one: FeatureFlag shop, Feature"),
        (resource("ConfigMap", data={"f.json": '{"flags": '}), "in data.f.json: line 1"),
        ({"flagValues": {"checkout": True}}, "LaunchDarkly"),
        ({"flags": {"f": {"on": True, "variations": [1], "fallthrough": {}}}}, "LaunchDarkly"),
        ({"features": [{"name": "f", "enabled": True, "strategies": []}]}, "Unleash"),
        ({"features": {"f": {"defaultValue": False}}}, "GrowthBook"),
        ({"namespace": "default", "flags": [{"key": "f", "enabled": True}]}, "Flipt"),
        ({"flags": {"f": {"flagType": "boolean", "defaultValue": True}}}, "OpenFeature CLI"),
        ({"f": {"true": 1, "false": 0, "default": 0}}, "GO Feature Flag before version 1"),
        ({"retriever": {"kind": "file", "path": "f.yaml"}}, "the relay proxy's settings"),
        ({"provider": {"type": "file"}}, "OpenFeature.from_config"),
    ],
)
async def test_another_kind_of_file_is_named(tmp_path, content, message, strict):
    assert message in await refusal(save(tmp_path / "f.json", json.dumps(content)), strict=strict)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a\n", "line 1"),
        ("```toml\n", "Markdown fence"),
        ("a." * 10**6, "past 100 levels"),
        ("a = nan", "not a finite number"),
        ("a = " + "[" * 9999, "too deeply"),
    ],
    ids=lambda value: value[:12],
)
async def test_broken_toml(tmp_path, text, message):
    assert message in await refusal(save(tmp_path / "flags.toml", text))
