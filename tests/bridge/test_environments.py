"""Runs the bridge against each version of the official SDK, and the real providers on two."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import ROOT, run

OWN_TESTS = [
    f"test_{name}.py" for name in ("as_official", "evaluation", "hooks", "life", "sync", "tracking")
]


def run_in(version, *arguments):
    folder = os.environ.get("AIOOPENFEATURE_TEST_VENDORS")
    if not folder:
        pytest.skip("the vendors' environments are missing: .ci/setup/vendors.sh makes them")
    done = subprocess.run(
        [Path(folder, version, "bin/python"), *arguments],
        cwd=ROOT / "tests/bridge",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=170,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def passed_in(version, *files):
    shown = run_in(version, "-c", "import openfeature.version as v; print(v.__version__)")
    assert shown.startswith(f"{version}.")
    output = run_in(version, "-m", "pytest", "-v", "-m", "", "-p", "no:cacheprovider", *files)
    assert "skipped" not in output.splitlines()[-1]
    return output


@pytest.mark.parametrize("version", ["0.9", "0.10", "0.11"])
@pytest.mark.slow
def test_the_bridge_works_with_this_version_of_the_sdk(version):
    assert " passed" in passed_in(version, *OWN_TESTS)


@pytest.mark.parametrize(("version", "vendors"), [("0.9", 11), ("0.11", 9)])
@pytest.mark.slow
def test_the_real_providers_work(version, vendors):
    output = passed_in(version, "real_providers.py")
    rows = set(re.findall(r"table_says\[asyncio-(.+)\] PASSED", output))
    assert len(rows - {"Split async"}) == vendors


def test_without_the_official_sdk_the_error_names_the_extra(tmp_path):
    script = """
import sys
sys.modules["openfeature"] = None
from aioopenfeature.bridge import BridgedProvider
try:
    BridgedProvider(object())
except ImportError as error:
    print(error)
"""
    assert "aioopenfeature[bridge]" in run([sys.executable, "-c", script], tmp_path)
