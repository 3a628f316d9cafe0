"""Run the benchmarks: `python -m tests.benchmarks [--quick] [NAME ...]`.

A benchmark is any module in this folder that defines `run(quick)`, or a script whose `main()`
takes `--quick`.
"""

import argparse
import ast
import platform
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from os import cpu_count
from pathlib import Path

# The modules are parsed, because importing one fails if a library that it measures is missing.
SOURCES = {
    path.stem: ast.parse(path.read_bytes())
    for path in sorted(Path(__file__).parent.glob("*.py"))
    if not path.name.startswith(("_", "test_"))
}


def defines(name, function):
    return any(isinstance(n, ast.FunctionDef) and n.name == function for n in SOURCES[name].body)


NAMES = [name for name in SOURCES if defines(name, "run") or defines(name, "main")]


def missing_for(name):
    """Say which of the libraries that a benchmark imports are missing, if any are."""
    imported = set()
    for node in ast.walk(SOURCES[name]):
        if isinstance(node, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    if missing := sorted(module for module in imported if not find_spec(module)):
        return f"{name} needs {', '.join(missing)}: install `.[test]` and the group `benchmarks`"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that they work")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    arguments = parser.parse_args()
    names = arguments.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"no benchmark named {min(unknown)}")
    if missing := [message for name in names if (message := missing_for(name))]:
        sys.exit("\n".join(missing))
    print(f"Python {platform.python_version()} on {cpu_count()} {platform.machine()} cores")
    for name in names:
        module = f"tests.benchmarks.{name}"
        if defines(name, "main"):
            sys.stdout.flush()
            options = ["--quick"] if arguments.quick else []
            subprocess.run([sys.executable, "-m", module, *options], check=True)
        else:
            import_module(module).run(arguments.quick)


if __name__ == "__main__":
    main()
