"""Fail if a program that was written against a release could no longer call it."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

#: The commit of each release. A new release is added here, and none is ever taken out.
RELEASES = {"0.1.0": "758714c", "0.2.0": "8dcb70c"}
ROOT = Path(__file__).resolve().parents[1]

#: Changes that look like breaks, and are not.
_HARMLESS = {
    # Given an async `get_response`, which is all that the release took, it returns a coroutine.
    "aioopenfeature.integrations.django.OpenFeatureMiddleware.__call__ was an async function, "
    "and is a function",
}
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
_VARIADIC = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}

#: Each parameter's name, its kind, and whether it lacks a default.
Parameters = list[tuple[str, str, bool]]


def read(tree: Path) -> dict[str, dict[str, Any]]:
    """Describe a tree in a process of its own, since both packages have the same name."""
    command = [sys.executable, ROOT / ".ci/public_api.py"]
    return json.loads(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(tree)}))


def read_commit(commit: str) -> dict[str, dict[str, Any]]:
    with TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", commit, "aioopenfeature"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        return read(Path(folder))


def breaks(old: dict[str, dict[str, Any]], new: dict[str, dict[str, Any]]) -> Iterator[str]:
    for path, was in old.items():
        if path not in new:
            owner = path.rpartition(".")[0]
            if owner in new or owner not in old:  # A class that is gone is named once.
                yield f"{path} is gone"
        elif new[path]["kind"] != was["kind"]:
            yield f"{path} was {was['kind']}, and is {new[path]['kind']}"
        elif not path.endswith("__"):  # Python calls special methods, and only by position.
            for fault in parameter_breaks(was["parameters"], new[path]["parameters"]):
                yield f"{path}: {fault}"


def parameter_breaks(old: Parameters, new: Parameters) -> Iterator[str]:
    kinds = {name: kind for name, kind, _ in new}
    positional = [name for name, kind, _ in new if kind in _POSITIONAL]
    required = set()
    for position, (name, kind, has_no_default) in enumerate(old):
        if kind == "POSITIONAL_ONLY" and position < len(positional):
            name = positional[position]  # No caller can see its name.
        if kind in _VARIADIC:
            if kind not in kinds.values():
                yield f"{_VARIADIC[kind]}{name} is gone"
        elif name not in kinds:
            yield f"the parameter {name!r} is gone"
        elif kind in _KEYWORD and kinds[name] not in _KEYWORD:
            yield f"{name!r} can no longer be passed by name"
        elif kind in _POSITIONAL and positional[position : position + 1] != [name]:
            yield f"{name!r} is no longer at position {position + 1}"
        if has_no_default:
            required.add(name)
    for name, kind, has_no_default in new:
        if has_no_default and kind not in _VARIADIC and name not in required:
            yield f"{name!r} is newly required"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=Path, help="a tree to use in place of the releases")
    parser.add_argument("--new", type=Path, default=ROOT, help="a tree to use in place of this one")
    arguments = parser.parse_args()
    if arguments.old:
        releases = {str(arguments.old): read(arguments.old)}
    else:
        releases = {version: read_commit(commit) for version, commit in RELEASES.items()}
    new = read(arguments.new)
    for version, old in releases.items():
        if found := [one for one in breaks(old, new) if one not in _HARMLESS]:
            sys.exit("\n  ".join([f"These changes break programs written for {version}:", *found]))
        sys.stdout.write(f"All {len(old)} released names and members of {version} are there.\n")


if __name__ == "__main__":
    main()
