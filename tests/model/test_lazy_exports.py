"""A package imports each export at first use, and tools that read its source see them all."""

import ast
import compileall
import importlib.util
import inspect
import shutil
import sys

import pytest

from tests.support.pages import ROOT, run

PACKAGES = ["bridge", "exporters", "hooks", "providers", "testing"]
LAZY_PACKAGES = [
    ".".join(path.parent.relative_to(ROOT).parts)
    for path in sorted((ROOT / "aioopenfeature").rglob("__init__.py"))
    if "lazy_exports" in path.read_text(encoding="utf-8")
]


def test_these_packages_are_lazy():
    assert {"aioopenfeature", *(f"aioopenfeature.{n}" for n in PACKAGES)} <= set(LAZY_PACKAGES)


@pytest.mark.parametrize("name", LAZY_PACKAGES)
def test_the_three_lists_of_exports_agree(name):
    package = importlib.import_module(name)
    *_, choice, assignment = ast.parse(inspect.getsource(package)).body
    for_type_checkers = {alias.name: line.module for line in choice.body for alias in line.names}
    [call] = choice.orelse
    table = ast.literal_eval(call.value.args[1])
    homes = {export: importlib.util.resolve_name(home, name) for export, home in table.items()}
    assert homes == for_type_checkers
    assert sorted(ast.literal_eval(assignment.value)) == sorted(package.__all__) == sorted(table)


def test_a_package_imports_only_the_name_that_is_used(tmp_path):
    script = f"""
import sys
from aioopenfeature import {", ".join(PACKAGES)}
def loaded():
    return [name for name in sys.modules if name.startswith("aioopenfeature.exporters.")]
assert "KafkaExporter" in exporters.__all__ and "KafkaExporter" in dir(exporters)
assert "anyio" not in sys.modules and not loaded()
exporters.LogExporter
assert "aioopenfeature.exporters._log" in loaded()
assert "aioopenfeature.exporters._kafka" not in loaded()
from aioopenfeature.testing import *
print(Recorder.__name__)
"""
    assert run([sys.executable, "-c", script], tmp_path) == "Recorder\n"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["zipped", "compiled"])
def test_exports_work_without_source_files(form, tmp_path):
    site = tmp_path / "site"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "aioopenfeature", site / "aioopenfeature", ignore=ignore)
    if form == "zipped":
        site = shutil.make_archive(site, "zip", site)
    else:
        compileall.compile_dir(site, legacy=True, quiet=1)
        for source in list(site.rglob("*.py")):
            source.unlink()
    script = """
import sys
from aioopenfeature import OpenFeature, exporters
from aioopenfeature.bridge import BridgedProvider
from aioopenfeature.providers import MultiProvider
from aioopenfeature.testing import Recorder
assert "aioopenfeature.exporters._kafka" not in sys.modules
print(exporters.FileExporter.__name__, exporters.__file__)
"""
    output = run([sys.executable, "-c", script], tmp_path, {"PYTHONPATH": str(site)})
    assert output.startswith(f"FileExporter {site}")
