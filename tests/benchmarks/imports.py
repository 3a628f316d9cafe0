"""Import time, each in a fresh interpreter with compiled files in place."""

import os
import subprocess
import sys

from tests.benchmarks.measure import interleave, show
from tests.support.pages import ROOT

STATEMENTS = {
    "anyio and attrs": "import anyio, attrs",
    "our three packages": "import aioopenfeature.exporters, aioopenfeature.providers",
    "every name of the quickstart": (
        "from aioopenfeature import OpenFeature; from aioopenfeature.exporters import FileExporter;"
        "from aioopenfeature.providers import InMemoryProvider"
    ),
    "the official SDK": "import openfeature.api",
}


def milliseconds(statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env)) * 1000


def run(quick):
    contenders = {name: lambda s=s: milliseconds(s) for name, s in STATEMENTS.items()}
    interleave(1, contenders)
    show(
        "Import",
        "ms",
        interleave(1 if quick else 21, contenders),
        ("our three packages", "anyio and attrs"),
        ("every name of the quickstart", "anyio and attrs"),
    )
