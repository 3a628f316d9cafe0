"""Every rule of the specification has a test, or a reason in the manual for having none."""

import ast
import json
import re

import pytest

from tests.support.pages import ROOT


def leaves(rules, condition=""):
    for rule in rules:
        if rule.get("children"):
            yield from leaves(rule["children"], rule["content"])
        else:
            yield rule["id"].split()[-1], f"{condition} {rule['content']}"


@pytest.fixture(scope="module")
def rules(specification):
    text = (specification / "specification.json").read_text(encoding="utf-8")
    return dict(leaves(json.loads(text)["rules"]))


@pytest.fixture(scope="module")
def marked():
    """Read from the source, so that the answer does not depend on which tests were selected."""
    return {
        argument.value
        for path in ROOT.glob("tests/**/test_*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
        for mark in node.decorator_list
        if isinstance(mark, ast.Call) and ast.unparse(mark.func) == "pytest.mark.spec"
        for argument in mark.args
    }


@pytest.fixture(scope="module")
def manual():
    return (ROOT / "docs/specification.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def exempt(manual):
    section = manual.split("## Rules that do not apply")[1].split("\n## ")[0]
    rows = re.findall(r"^\| ([\d., ]+) \| \S.* \|$", section, re.MULTILINE)
    return {rule for row in rows for rule in row.split(", ")}


def test_every_applicable_rule_has_a_test_and_every_marker_names_one(rules, marked, exempt):
    assert marked == rules.keys() - exempt


def test_only_the_rules_of_static_contexts_are_exempt(rules, exempt):
    static = re.compile("static-context paradigm|MAY define an `on context changed`|if its `on con")
    assert exempt == {rule for rule, text in rules.items() if static.search(text)}


def test_the_manual_gives_the_right_counts(rules, exempt, manual):
    assert f"{len(rules) - len(exempt)} of its {len(rules)} rules" in manual
