"""`aioopenfeature spool`: what is waiting on disk, and sending it."""

import argparse
from typing import TYPE_CHECKING, Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, print_json, print_table
from aioopenfeature._cli.progress import showing_progress

if TYPE_CHECKING:
    from aioopenfeature._cli.backlogs import Pile
    from aioopenfeature._cli.drain import Drained

_DESCRIPTION = """\
Show the events that wait in the spool, or send them to their sinks. Files that a running process
owns are left to it.

examples:
  aioopenfeature spool
  aioopenfeature spool --drain
  aioopenfeature spool --drain --config flags.toml --timeout 120 --json
"""


def add_parser(commands: options.Commands) -> None:
    summary = "show or drain the events that wait on disk"
    parser = options.add_command(commands, "spool", run, summary, _DESCRIPTION)
    options.add_config(parser)
    add = parser.add_argument_group("draining").add_argument
    add("--drain", action="store_true", help="send what is waiting; fails if anything stays behind")
    add(
        "--timeout",
        type=options.seconds,
        default=30.0,
        metavar="SECONDS",
        help="give up once nothing has been delivered for this long (default: 30)",
    )
    add(
        "--discard-refused",
        action="store_true",
        help="delete the events that a sink refuses, as the application does, and go on",
    )


def run(arguments: argparse.Namespace) -> int:
    import anyio
    import attrs

    from aioopenfeature._cli import instances
    from aioopenfeature._cli.backlogs import Spools
    from aioopenfeature._cli.drain import drain

    if arguments.discard_refused and not arguments.drain:
        raise Failure("--discard-refused needs --drain")
    spools = Spools(instances.load(arguments.config))
    if not spools.directories:
        raise Failure(f'{arguments.config} has no spool: set spool = "..." under [delivery]')
    piles = spools.look()
    drained: list[Drained] = []
    if arguments.drain and (api := spools.instance_for(piles)):
        with showing_progress() as progress:
            drained = anyio.run(drain, api, arguments.timeout, arguments.discard_refused, progress)
        stuck = {one.sink: one.error for one in drained}
        piles = [pile.explained(stuck.get(pile.sink)) for pile in spools.look()]
    problems = _problems(drained, piles) if arguments.drain else []
    if arguments.json:
        document: dict[str, Any] = {
            "directories": [str(directory) for directory in spools.directories],
            "backlogs": [attrs.asdict(pile) for pile in piles],
        }
        if arguments.drain:
            document |= {"drained": [attrs.asdict(one) for one in drained], "ok": not problems}
        print_json(document)
    else:
        _print(drained, piles, ", ".join(map(str, spools.directories)))
    if problems:
        raise Failure("; ".join(problems))
    return 0


def _problems(drained: "list[Drained]", piles: "list[Pile]") -> list[str]:
    problems = [f"{d.sink}: {d.failed:,} event(s) failed: {d.error}" for d in drained if d.failed]
    for pile in piles:
        what = "a file stays" if pile.events is None else f"{pile.events:,} event(s) stay"
        problems.append(f"{pile.sink}: {what} behind: {pile.detail or pile.state}")
    return problems


def _print(drained: "list[Drained]", piles: "list[Pile]", where: str) -> None:
    if drained:
        counts = [[one.sink, one.delivered, one.failed] for one in drained]
        print_table([["SINK", "DELIVERED", "FAILED"], *counts])
        print()
    if not piles:
        print(f"Nothing is waiting in {where}")
        return
    print(f"Waiting in {where}:\n")
    rows = [
        [p.sink, "?" if p.events is None else p.events, p.bytes, p.state, p.detail or ""]
        for p in piles
    ]
    print_table([["SINK", "EVENTS", "BYTES", "STATE", "DETAIL"], *rows])
