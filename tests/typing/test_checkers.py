"""The public types, as mypy and pyright see them from a caller's code."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.pages import ROOT, run

pytestmark = pytest.mark.slow

CALLER = Path(__file__).with_name("caller.py")


def test_mypy(tmp_path):
    pytest.importorskip("mypy")
    shutil.copy(CALLER, tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", CALLER.name]
    assert "no issues found in 1 source file" in run(command, tmp_path, {"MYPYPATH": str(ROOT)})


def test_pyright(tmp_path):
    if not shutil.which("pyright"):
        pytest.skip("pyright is missing: .ci/setup/pyright.sh installs it")
    shutil.copy(CALLER, tmp_path)
    settings = {
        "typeCheckingMode": "standard",
        "reportUnnecessaryTypeIgnoreComment": "error",
        "extraPaths": [str(ROOT)],
    }
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = ["pyright", "--pythonpath", sys.executable, "--outputjson"]
    summary = json.loads(run(command, tmp_path))["summary"]
    assert (summary["filesAnalyzed"], summary["errorCount"], summary["warningCount"]) == (1, 0, 0)
