import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from aioopenfeature._cli import entry
from aioopenfeature._cli.commands import plugins
from aioopenfeature.errors import PermanentError, ProviderFatalError
from tests.cli.support import COMMAND, FLAGS

COMMANDS = ["plugins", "check", "eval", "flags", "track", "spool", "report", "serve"]


@pytest.mark.parametrize("program", [COMMAND, [Path(sys.executable).with_name("aioopenfeature")]])
def test_both_ways_to_run_it(program, tmp_path):
    done = subprocess.run([*program, "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"aioopenfeature {version('aioopenfeature')}\n")
    done = subprocess.run([*program, "eval", "a"], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_has_examples_that_parse(cli, command):
    result = cli(*command, "--help")
    assert result.status == 0
    assert "--json" in result.out or not command
    examples = result.out.partition("examples:\n")[2].replace("\\\n", "")
    lines = re.findall(r"^  aioopenfeature (.*)", examples, re.MULTILINE)
    assert len(lines) >= 2
    for line in lines:
        assert entry._parser().parse_args(shlex.split(line)).run


def test_help_imports_none_of_the_sdk():
    code = "import sys, aioopenfeature._cli as c; c.main(['-h']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anyio", "aioopenfeature._core"} & set(modules)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["evl"], "invalid choice: 'evl'"),
        (["eval"], "required: FLAG (see `aioopenfeature eval --help`)"),
        (["eval", ""], "must not be empty"),
        (["eval", "a", "--user", ""], "must not be empty"),
        (["eval", "a", "--user", "\udcff"], "is not UTF-8"),
        (["eval", "a", "--attribute", "plan"], "write NAME=TEXT"),
        (["eval", "a", "--attribute", ":=1"], "write NAME=TEXT"),
        (["eval", "a", "--attribute", "pro:=True"], "in lower case"),
        (["eval", "a", "--attribute", "n:=NaN"], "needs a number"),
        (["eval", "a", "--context", "{plan: pro}"], "is not JSON"),
        (["eval", "a", "--context", "[1]"], "must be a JSON object"),
        (["eval", "a", "--context", "[" * 100_000], "is not JSON"),
        (["eval", "a", "--context", "plan=pro"], "use --attribute"),
        (["spool", "drain"], "did you mean --drain? (see `aioopenfeature spool --help`)"),
        (["eval", "a", "b"], "unrecognized arguments: b (see `aioopenfeature eval --help`)"),
        (["spool", "config"], "did you mean --config?"),
        (["eval", "a", "flag"], "unrecognized arguments: flag (see"),
        (["spool", "-"], "unrecognized arguments: - (see"),
        (["spool", ""], "unrecognized arguments:"),
        (["--config"], "required: COMMAND"),
        (["track", "a", "--value", "99,5"], "needs a number such as 99.5"),
        (["track", "a", "--value", "nan"], "needs a number"),
        (["track", "a", "--value", "9" * 400], "needs a number"),
        (["track", "a", "--id", " "], "--id: must not be empty"),
        (["track", "a", "--id", "x" * 201], "the limit is 200 characters"),
        (["track", "a", "--time", "yesterday"], "needs a time such as"),
        (["track", "a", "--time", "17010101123"], "needs a time such as"),
        (["track", "a", "--time", "0001-01-01T00:00+05:00"], "needs a time such as"),
        (["track", "a", "--timeout", "0"], "must be above 0"),
    ],
)
def test_a_wrong_argument_is_one_line(cli, arguments, message):
    assert cli(*arguments).fails_with(message, status=2).out == ""


@pytest.mark.parametrize("command", [["eval", "a"], ["flags"], ["track", "a"], ["spool"]])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "there is no file 'aioopenfeature.toml'"),
        ("[provider", "not valid TOML"),
        ('[provider]\nplugin = "in-memry"', "did you mean 'in-memory'"),
        ('[context]\nregion = "${NO_SUCH_VARIABLE}"', "NO_SUCH_VARIABLE"),
        (f'private_attributes = ["targetingKey"]\n{FLAGS}', "cannot be private"),
    ],
)
def test_a_wrong_file_is_one_line(cli, config, command, text, message):
    if text:
        config(text)
    assert cli(*command, "--json").fails_with(message).out == ""


def test_a_folder_for_a_file(cli):
    cli("spool", "--config", ".").fails_with(".: Is a directory")


@pytest.mark.parametrize("kind", [ValueError, ImportError, ProviderFatalError, PermanentError])
def test_an_error_of_several_lines_is_one_and_cannot_drive_the_terminal(cli, monkeypatch, kind):
    def fail():
        raise kind("first\n  second \x1b[2J")

    monkeypatch.setattr(plugins, "_missing_extras", fail)
    cli("plugins").fails_with(r"first second \x1b[2J")


def test_a_bug_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr(plugins, "_missing_extras", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("plugins")


def test_a_reader_that_has_gone_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "plugins"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_that_takes_only_ascii(config, tmp_path):
    config(FLAGS)
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    output = subprocess.check_output([*COMMAND, "eval", "banner"], cwd=tmp_path, env=env)
    assert rb'"bl\xfc"' in output


@pytest.mark.parametrize("options", [["-c", "eval"], ["--config", "eval"], ["--config=eval", "-v"]])
def test_shared_options_may_come_before_the_command(cli, options):
    Path("eval").write_text(FLAGS)
    assert json.loads(cli(*options, "--json", "eval", "seats").out)["value"] == 10
