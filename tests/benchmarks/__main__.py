"""Run the benchmarks: `python -m tests.benchmarks [--quick] [NAME ...]`."""

import argparse
import platform
from importlib import import_module
from os import cpu_count

NAMES = ["evaluation", "tracking", "web", "imports", "load", "spool", "faults"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that they work")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark named {min(unknown)}")
    print(f"Python {platform.python_version()} on {cpu_count()} {platform.machine()} cores")
    for name in arguments.names or NAMES:
        import_module(f"tests.benchmarks.{name}").run(arguments.quick)
