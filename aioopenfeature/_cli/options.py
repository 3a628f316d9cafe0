"""The options that several commands share, and the reading of their values."""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from math import inf, isfinite
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from aioopenfeature._model.structure import EvaluationContext


class Commands(Protocol):
    """What `add_subparsers` returns, whose class argparse keeps private."""

    @property
    def add_parser(self) -> Callable[..., argparse.ArgumentParser]: ...


def add_command(
    commands: Commands,
    name: str,
    run: Callable[[argparse.Namespace], int],
    summary: str,
    description: str,
) -> argparse.ArgumentParser:
    """Add a command. `description` ends with its examples, which `--help` shows last."""
    about, examples = description.split("examples:\n")
    parser = commands.add_parser(
        name,
        help=summary,
        description=about,
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.set_defaults(run=run)
    return parser


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-c",
        "--config",
        metavar="FILE",
        default="aioopenfeature.toml",
        help="the file that `from_config` reads (default: %(default)s)",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show warnings as they come")


def add_context(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("who it is for").add_argument
    add("--domain", type=text, metavar="NAME", help="use the provider of [domains.NAME]")
    add("--user", "--targeting-key", type=text, metavar="KEY", help="the targeting key")
    add(
        "--attribute",
        type=field,
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="an attribute of the context; NAME:=JSON for other types; can be repeated",
    )
    add("--context", type=_object, default={}, metavar="JSON", help="the context as one object")


def context_of(arguments: argparse.Namespace) -> "EvaluationContext":
    from aioopenfeature._model.structure import EvaluationContext, as_context

    context = as_context(arguments.context).merge(fields_of("--attribute", arguments.attribute))
    return context.merge(EvaluationContext(arguments.user))


def fields_of(option: str, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{option} names {name!r} twice")
        fields[name] = value
    return fields


def text(given: str) -> str:
    if not given.strip():  # Most likely a shell variable that is not set.
        raise argparse.ArgumentTypeError("must not be empty")
    try:
        given.encode()
    except UnicodeEncodeError:
        raise argparse.ArgumentTypeError(f"{os.fsencode(given)!r} is not UTF-8") from None
    return given


def field(given: str) -> tuple[str, Any]:
    """Read NAME=TEXT or NAME:=JSON. Nothing is guessed: a version of 1.10 is not the number 1.1."""
    name, equals, value = text(given).partition("=")
    if not equals or not name.removesuffix(":").strip():
        raise argparse.ArgumentTypeError(f"write NAME=TEXT or NAME:=JSON, not {given!r}")
    return (name[:-1].strip(), read_json(value)) if name.endswith(":") else (name.strip(), value)


def read_json(given: str) -> Any:
    try:
        return json.loads(given, parse_constant=number, parse_float=number)
    except (ValueError, RecursionError) as error:
        why = getattr(error, "msg", "too large")
        hint = 'text goes in "double quotes"; true, false and null in lower case'
        raise argparse.ArgumentTypeError(f"{given[:80]!r} is not JSON ({why}): {hint}") from None


def _object(given: str) -> dict[str, Any]:
    if re.match(r"[\w.-]+:?=", given):
        raise argparse.ArgumentTypeError("takes a JSON object: for NAME=TEXT use --attribute")
    value = read_json(given)
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError('must be a JSON object, such as \'{"plan": "pro"}\'')
    return value


def number(given: str) -> float:
    try:
        value = int(given) if given.lstrip("+-").isdecimal() else float(given)
        if isfinite(value):
            return value
    except (ValueError, OverflowError):
        pass
    raise argparse.ArgumentTypeError(f"needs a number such as 99.5, not {given[:80]!r}")


def seconds(given: str) -> float:
    value = inf if given == "inf" else number(given.removesuffix("s"))
    if value <= 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {given}")
    return value


def event_id(given: str) -> str:
    from aioopenfeature._model.events import MAX_ID_LENGTH

    if len(text(given)) > MAX_ID_LENGTH:
        raise argparse.ArgumentTypeError(f"is too long: the limit is {MAX_ID_LENGTH} characters")
    return given


def moment(given: str) -> datetime:
    from aioopenfeature._model.events import read_time

    # Some Unix times would pass for a date and an hour that are written without separators.
    if not re.fullmatch(r"[\d.]{9,}", given := given.strip()):
        with suppress(ValueError):
            read_time(value := datetime.fromisoformat(given.upper()))
            return value
    example = "2026-03-01T09:30:00Z"
    raise argparse.ArgumentTypeError(f"needs a time such as {example}, not {given[:80]!r}")
