"""`aioopenfeature check`: is this flag file sound, and whom would its edit move?"""

import argparse
import json
import os
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, one_line, print_json, print_table
from aioopenfeature._extras import needs_extra

if TYPE_CHECKING:
    from aioopenfeature.providers._review.changes import Change

_DESCRIPTION = """\
List every mistake in a flag file, and every warning that loading it would log. The exit status is 1
if there is either. A note, such as one about two splits that put the same users together, does not
fail the check.

examples:
  aioopenfeature check flags.yaml
  git show main:flags.yaml | aioopenfeature check flags.yaml --against /dev/stdin
  aioopenfeature check flags.yaml --against https://flags.example.com/flags.yaml --json
"""
#: The most characters in a cell of the table, so that one long rule cannot widen every row.
_WIDTH = 70


def add_parser(commands: options.Commands) -> None:
    summary = "find the mistakes in a flag file, and whom an edit would move"
    add = options.add_command(commands, "check", run, summary, _DESCRIPTION).add_argument
    add("file", type=options.text, metavar="FILE", help="the flag file, or its URL")
    add(
        "--against",
        type=options.text,
        metavar="OLD",
        help="the version before: say what share of users each changed flag would move",
    )


def run(arguments: argparse.Namespace) -> int:
    import attrs

    with needs_extra("file", "aioopenfeature check"):
        from aioopenfeature.providers._review.changes import changes_between
        from aioopenfeature.providers._review.flag_file import load
        from aioopenfeature.providers._review.overlaps import overlaps_in

    name, content, suffix = _read(arguments.file)
    flags, problems = load(content, suffix)
    changes: list[Change] | None = None
    notes: list[str] = []
    if arguments.against is not None:
        old_name, old_content, old_suffix = _read(arguments.against)
        old, old_problems = load(old_content, old_suffix)
        if old is None and old_content.strip():  # An empty file is one that did not exist yet.
            notes.append(f"nothing is compared with {old_name}: {old_problems[-1].message}")
        elif flags is not None:
            changes = changes_between(old, flags)
            notes += [note for change in changes for note in change.notes]
    if flags is not None:
        notes += overlaps_in(flags, first=[change.flag for change in changes or ()])
    result = {
        "file": name,
        "ok": not problems,
        "flags": None if flags is None else len(flags.definitions.flags),
        "digest": None if flags is None or flags.broken else flags.compiled.digest,
        "problems": [attrs.asdict(problem) for problem in problems],
        "changes": None if changes is None else [_as_json(change) for change in changes],
        "notes": notes,
    }
    if arguments.json:
        print_json(result)
    else:
        _print(result)
    if problems:
        kinds = [problem.kind for problem in problems]
        counts = [_count(kinds.count(kind), kind) for kind in dict.fromkeys(sorted(kinds))]
        raise Failure(f"{name} has {' and '.join(counts)}")
    return 0


def _read(place: str) -> tuple[str, bytes, str]:
    """Give a file's name, which has no secret, with its content and its suffix."""
    import anyio

    from aioopenfeature.providers._engine.fields import MAX_BYTES
    from aioopenfeature.providers._file.sources import TOO_LARGE, source_of

    source = source_of(place)

    async def download() -> bytes:
        try:
            return await source.fetch()
        finally:
            await source.close()

    if source.is_remote:
        return source.name, anyio.run(download), source.suffix
    with open(os.path.expanduser(place), "rb") as file:  # Unlike a provider's, it may be a pipe.
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise Failure(f"{place}: {TOO_LARGE}")
    return place, content, PurePath(place).suffix


def _as_json(change: "Change") -> dict[str, Any]:
    return {
        "flag": change.flag,
        "change": change.change,
        "moved": max((group.moved for group in change.groups), default=None),
        "groups": [
            {"attributes": group.attributes, "users": group.users, "moved": group.moved}
            for group in change.groups
        ],
        "unknown_rules": change.unknown_rules,
        "new_values": change.new_values,
    }


def _print(result: dict[str, Any]) -> None:
    for problem in result["problems"]:
        flag, message = problem["flag"], problem["message"]
        where = f"in {flag}: " if flag is not None and flag not in message else ""
        print(one_line(f"{problem['kind']}: {where}{message}"))
    if result["changes"]:
        rows = [row for change in result["changes"] for row in _rows(change)]
        print_table([["FLAG", "CHANGE", "WOULD MOVE", "OF"], *rows])
    elif result["changes"] is not None:
        print("No flag has changed.")
    for note in result["notes"]:
        print(one_line(f"note: {note}"))
    if result["ok"]:
        print(one_line(f"{result['file']} has {_count(result['flags'], 'flag')} and no mistake."))


def _rows(change: dict[str, Any]) -> list[list[str]]:
    """Give a row for each group of users whom the edit treats differently from all the others."""
    if not change["groups"]:
        is_unknown = change["change"] == "changed"
        cells = [["unknown", "all users: a version has a mistake"] if is_unknown else ["-", "-"]]
    else:
        others, *groups = change["groups"]
        cells = [
            [_percent(group["moved"]), f"users with {_attributes(group['attributes'])}"]
            for group in groups
            if group["moved"] != others["moved"]
        ]
        cells += [["unknown", f"users who meet {rule}"] for rule in change["unknown_rules"]]
        cells.append([_percent(others["moved"]), "other users" if cells else "all users"])
        cells += [["-", f"users of {name!r} get a new value"] for name in change["new_values"]]
    return [[change["flag"], change["change"], moved, _short(who)] for moved, who in cells]


def _attributes(attributes: dict[str, Any]) -> str:
    pairs = (f"{name}={json.dumps(one, ensure_ascii=False)}" for name, one in attributes.items())
    return ", ".join(pairs)


def _percent(share: float) -> str:
    """Never round away the few users who move, or the few who stay."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def _short(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
