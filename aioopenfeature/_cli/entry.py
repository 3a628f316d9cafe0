"""Choosing the command, and turning whatever stops it into one line and an exit status."""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from aioopenfeature import errors
from aioopenfeature._cli.commands import (
    check,
    eval,
    flags,
    overview,
    plugins,
    report,
    serve,
    spool,
    track,
)
from aioopenfeature._cli.output import Failure, complain, showing_warnings

_COMMANDS = (plugins, check, eval, flags, track, spool, report, overview, serve)
_SHARED = ("-c", "--config", "--json", "-v", "--verbose")
_EXAMPLES = """\
examples:
  aioopenfeature plugins
  aioopenfeature check flags.yaml
  aioopenfeature eval new-checkout --user user-42 --config flags.toml
  aioopenfeature flags --user user-42 --config flags.toml
  aioopenfeature track set-up-check --config flags.toml
  aioopenfeature spool --drain --config flags.toml
  aioopenfeature overview events/ --guardrail error

`aioopenfeature COMMAND --help` has each command's options.
"""
_NAMED_IN_ERRORS = [getattr(errors, name) for name in errors.__all__]
_SDK_ERRORS = [kind for kind in _NAMED_IN_ERRORS if issubclass(kind, Exception)]
#: What a user's mistake raises. Anything else is a bug, and keeps its traceback.
_MISTAKES = (Failure, ValueError, TypeError, OSError, ImportError, *_SDK_ERRORS)

# Exit statuses. The last two are those that a shell gives for SIGINT and SIGPIPE.
_FAILED = 1
_MISUSED = 2
_INTERRUPTED = 130
_READER_GONE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        sys.exit(_MISUSED)


class _Command(_Parser):
    """Reports a stray argument itself, so that the error points at this command's help."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, strays = super().parse_known_args(args, namespace)
        if strays:
            meant = f"--{strays[0]}"  # As in `spool drain`, for `spool --drain`.
            options = re.findall(r"--[\w-]+", self.format_help())
            hint = f"; did you mean {meant}?" if meant in options else ""
            self.error(f"unrecognized arguments: {' '.join(strays)}{hint}")
        return arguments, strays


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} {version('aioopenfeature')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _Parser(
        prog="aioopenfeature",
        description="Check a set-up of flags and tracking, and read an experiment's results.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=_Command
    )
    for command in _COMMANDS:
        command.add_parser(commands)
    return parser


def _command_first(argv: Sequence[str]) -> list[str]:
    """Let the options that commands share come before the command too."""
    at = 0
    while at < len(argv) and argv[at].partition("=")[0] in _SHARED:
        at += 2 if argv[at] in ("-c", "--config") else 1
    shared, command, rest = argv[:at], argv[at : at + 1], argv[at + 1 :]
    return [*command, *shared, *rest]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(_command_first(sys.argv[1:] if argv is None else argv))
    except SystemExit as finished:
        return int(finished.code or 0)
    try:
        try:
            with showing_warnings(getattr(arguments, "verbose", False)):
                status: int = arguments.run(arguments)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        complain("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_GONE
    except _MISTAKES as error:
        complain(_describe(error))
        return _FAILED
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
