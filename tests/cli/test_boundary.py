"""The command line reaches an instance only through its public API and `_core/operations.py`."""

import ast

from aioopenfeature import Exporter, OpenFeature
from aioopenfeature._core.operations import Operations
from tests.support.pages import ROOT

NODES = [
    node
    for path in (ROOT / "aioopenfeature/_cli").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_bytes()))
]


class Sink(Exporter):
    async def export(self, events):
        pass


def test_it_uses_no_private_name_of_an_instance_or_of_what_that_gives_out():
    api = OpenFeature(exporters=[Sink()])
    things = api, api.get_client(), api.get_sync_client(), Operations(api), *Operations(api).sinks()
    private = {name for one in things for name in dir(one) if name[0] == "_" and name[1] != "_"}
    assert {"_runtime", "_lane", "_runner"} <= private
    used = {node.value for node in NODES if isinstance(node, ast.Constant)}  # As `getattr` takes.
    for node in NODES:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            used.add(node.attr)
    assert used & private == set()


def test_the_test_helpers_do_not_reach_into_the_runtime_either():
    paths = (ROOT / "aioopenfeature/testing").glob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]
    assert "_runtime" not in {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def test_of_the_core_it_imports_only_the_instance_its_operations_and_the_set_up():
    modules = {node.module for node in NODES if isinstance(node, ast.ImportFrom)}
    modules |= {one.name for node in NODES if isinstance(node, ast.Import) for one in node.names}
    assert {name for name in modules if name.startswith("aioopenfeature._core")} == {
        f"aioopenfeature._core.{name}"
        for name in ("config.toml", "config.entry_points", "instance", "operations")
    }
