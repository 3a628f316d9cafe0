import json
import textwrap
from dataclasses import dataclass

import pytest

from aioopenfeature._cli import main
from tests.core.plugins.conftest import install  # noqa: F401 (a fixture)
from tests.support.http import HttpStub


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.out.splitlines()]

    def fails_with(self, text, status=1):
        [line] = self.err.splitlines()
        assert line.startswith("aioopenfeature: error: ")
        assert text in line
        assert self.status == status
        return self


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return Result(main(arguments), *capsys.readouterr())

    return run


@pytest.fixture
def config(tmp_path):
    """Write the file that the commands read by default."""

    def write(*parts):
        path = tmp_path / "aioopenfeature.toml"
        path.write_text("\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
        return path

    return write


@pytest.fixture
def server(no_authorities):
    pytest.importorskip("httpx2")
    with HttpStub() as stub:
        yield stub
