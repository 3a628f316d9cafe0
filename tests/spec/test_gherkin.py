"""The specification's five Gherkin suites, compiled by Cucumber's own parser."""

import json
import os
import re
from pathlib import Path

import pytest
from gherkin import Compiler, Parser

from aioopenfeature import OpenFeature
from tests.spec.gherkin_steps import STEPS, World, read_flags
from tests.support.pages import ROOT

pytestmark = pytest.mark.anyio

DATA = os.environ.get("AIOOPENFEATURE_TEST_DATA")
FOLDER = "specification/assets/gherkin"
SUITES = ["contextMerging", "evaluation", "evaluation_v2", "hooks", "metadata"]


def compile_suite(name):
    text = Path(DATA, "openfeature-spec", FOLDER, f"{name}.feature").read_text(encoding="utf-8")
    return Compiler().compile({**Parser().parse(text), "uri": name})


SCENARIOS = [one for name in SUITES for one in compile_suite(name)] if DATA else []


@pytest.fixture(scope="module")
def flags(specification):
    return read_flags(json.loads((specification / FOLDER / "test-flags.json").read_bytes()))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=[f"{s['uri']}: {s['name']}" for s in SCENARIOS])
async def test_scenario(scenario, flags):
    assert scenario["steps"][-1]["type"] == "Outcome"
    async with OpenFeature() as api:
        world = World(api, flags)
        for step in scenario["steps"]:
            await world.run(step)


def count_scenarios(text):
    """Count without the parser: each plain scenario, and each row of examples under its header."""
    count, in_examples = 0, False
    for line in map(str.strip, text.splitlines()):
        if line.startswith(("Scenario", "Examples")):
            in_examples = line.startswith("Examples")
            count += line.startswith("Scenario:") - in_examples
        count += in_examples and line.startswith("|")
    return count


def test_no_suite_or_scenario_is_left_out(specification):
    in_files = {
        path.stem: count_scenarios(path.read_text(encoding="utf-8"))
        for path in specification.rglob("*.feature")
    }
    [parameters] = [mark for mark in test_scenario.pytestmark if mark.name == "parametrize"]
    run = [scenario["uri"] for scenario in parameters.args[1]]
    assert {name: run.count(name) for name in SUITES} == in_files
    manual = (ROOT / "docs/specification.md").read_text(encoding="utf-8")
    assert f"{len(run)} scenarios" in manual


@pytest.mark.usefixtures("specification")
def test_every_step_definition_is_used():
    texts = {step["text"] for scenario in SCENARIOS for step in scenario["steps"]}
    assert [one for one in STEPS if not any(re.fullmatch(one, text) for text in texts)] == []
