"""The checks in .ci can fail. Each is tried on a small package that stands in for ours."""

import os
import subprocess
import sys

import pytest

from tests.support.pages import ROOT

pytest.importorskip("griffe", reason="griffe is missing: the dependency group `lint` has it")

INIT = """
from importlib import import_module

__all__ = ["Client", "Limits", "Refused", "configure", "load", "stop"]

def __getattr__(name):
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("aioopenfeature._things"), name)
"""
THINGS = '''
from typing import TypedDict, Unpack
import attrs

class _Base:
    def flush(self, timeout: float = 1.5) -> bool:
        """Wait for the queue."""

class Client(_Base):
    def __init__(self): self.domain = self._secret = None
    async def track(self, name, context=None): ...
    def stop(self, grace=1): ...
    def close(self): ...
    def _helper(self): ...
    def __enter__(self): ...

@attrs.frozen
class Limits:
    seats: int = 1
    rows: int = 2

class Refused(ValueError): ...

class _Settings(TypedDict, total=False):
    hooks: list

def configure(**settings: Unpack[_Settings]): ...
def load(plugin, /, first=1, second=2, third=3, **options): ...
stop = Client().stop
'''


def package(folder, changes=()):
    (folder / "aioopenfeature").mkdir(parents=True)
    for name, text in {"__init__.py": INIT, "_things.py": THINGS}.items():
        for old, new in changes:
            text = text.replace(old, new)
        (folder / "aioopenfeature" / name).write_text(text)
    return folder


def compare(tmp_path, *changes):
    trees = ["--old", package(tmp_path / "old"), "--new", package(tmp_path / "new", changes)]
    command = [sys.executable, ROOT / ".ci/check_released_api.py", *trees]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, {line.strip() for line in done.stderr.splitlines()[1:]}


def test_additions_and_private_changes_break_nothing(tmp_path):
    assert compare(
        tmp_path,
        ("_helper", "helper"),
        ("_secret", "_hidden"),
        ("_Base", "_Shared"),
        ("plugin, /", "name, /"),
        ("context=None", "context=None, *, event_id=None"),
    ) == (0, set())


def test_each_kind_of_break_is_named(tmp_path):
    status, found = compare(
        tmp_path,
        ('"Limits", ', ""),
        ("def flush", "def _flush"),
        ("self.domain = ", ""),
        ("__enter__", "_enter"),
        ("async def track", "def track"),
        ("grace=1", "timeout=1"),
        ("close(self)", "close(self, force)"),
        ("hooks: list", "handlers: list"),
        ("/, first=1, second=2, third=3, **options", "first, /, *, second=2"),
        ("(ValueError)", "(Exception)"),
    )
    assert status == 1
    assert {line.removeprefix("aioopenfeature.") for line in found} == {
        "Limits is gone",
        "Client.flush is gone",
        "Client.domain is gone",
        "Client.__enter__ is gone",
        "Client.track was an async function, and is a function",
        "Client.stop: the parameter 'grace' is gone",
        "Client.close: 'force' is newly required",
        "stop: the parameter 'grace' is gone",
        "configure: the parameter 'hooks' is gone",
        "load: 'first' can no longer be passed by name",
        "load: 'first' is newly required",
        "load: 'second' is no longer at position 3",
        "load: the parameter 'third' is gone",
        "load: **options is gone",
        "Refused's base ValueError is gone",
    }


def test_the_fields_of_a_generated_constructor_count(tmp_path):
    status, found = compare(tmp_path, ("rows: int", "lines: int"))
    assert status == 1
    assert "aioopenfeature.Limits: the parameter 'rows' is gone" in found


def test_the_reference_lists_inherited_methods_and_notices_a_change(tmp_path):
    page = tmp_path / "reference.md"

    def reference(tree, *options):
        command = [sys.executable, ROOT / ".ci/reference.py", "--page", page, *options]
        env = {**os.environ, "PYTHONPATH": str(tree)}
        return subprocess.run(command, capture_output=True, text=True, env=env)

    old = package(tmp_path / "old")
    assert "aioopenfeature.Client.close has no docstring" in reference(old).stdout
    text = page.read_text()
    assert "`Client.flush`\n\n    def flush(timeout: float = 1.5) -> bool\n\nWait for the" in text
    assert "class Limits(seats: int = 1, rows: int = 2)" in text
    assert not any(private in text for private in ("_Base", "_helper", "_secret"))
    assert reference(old, "--check").returncode == 0

    stale = reference(package(tmp_path / "new", [("= 1.5", "= 2.5")]), "--check")
    assert stale.returncode == 1
    assert "Run `python .ci/reference.py`" in stale.stderr
    assert page.read_text() == text
