"""`aioopenfeature spool`: what is waiting on disk, and sending it."""

import argparse
from collections import Counter
from typing import TYPE_CHECKING, Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, one_line, print_json, print_table

if TYPE_CHECKING:
    from aioopenfeature._cli.backlogs import Holding
    from aioopenfeature._cli.recovery import Recovery

_DESCRIPTION = """\
Show the events that wait in the spool or were refused and set aside, or send them to their sinks.
Files that a running process owns are left to it.

examples:
  aioopenfeature spool
  aioopenfeature spool --drain
  aioopenfeature spool --retry-refused
  aioopenfeature spool --drain --config flags.toml --timeout 120 --json
"""
#: The most causes of refusal that the table shows for one sink. A cause may name its event.
_CAUSES = 10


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
        "--retry-refused",
        action="store_true",
        help="drain, and also send the events that were refused and set aside",
    )
    add(
        "--discard-refused",
        action="store_true",
        help="delete the events that were set aside; after a drain, also those that it set aside",
    )


def run(arguments: argparse.Namespace) -> int:
    import attrs

    from aioopenfeature._cli import instances
    from aioopenfeature._cli.backlogs import Spools
    from aioopenfeature._cli.recovery import Recovery

    spools = Spools(instances.load(arguments.config))
    if not spools.directories:
        raise Failure(f'{arguments.config} has no spool: set spool = "..." under [delivery]')
    recovery = Recovery(spools)
    if arguments.retry_refused:
        recovery.queue_refused()
    if is_draining := arguments.drain or arguments.retry_refused:
        discards_backlog = arguments.drain and arguments.discard_refused
        recovery.drain(arguments.timeout, trusts_refusals=discards_backlog)
    if arguments.discard_refused:
        recovery.discard_refused(is_failure=is_draining)
        if not (is_draining or recovery.discarded or recovery.errors):
            raise Failure("nothing is set aside, so --discard-refused needs --drain")
    problems = list(recovery.errors)
    if is_draining:  # A busy application always has events in use, which is no fault of a retry.
        problems += recovery.left_over(counts_in_use=arguments.drain)
    directories = [str(directory) for directory in spools.directories]
    if arguments.json:
        document: dict[str, Any] = {
            "directories": directories,
            "backlogs": [attrs.asdict(holding) for holding in recovery.holdings],
        }
        if arguments.retry_refused:
            document["retried"] = dict(recovery.retried)
        if arguments.discard_refused:
            document["discarded"] = dict(recovery.discarded)
        if is_draining:
            document["drained"] = [attrs.asdict(one) for one in recovery.drained]
        if is_draining or arguments.discard_refused:
            document["ok"] = not problems
        print_json(document)
    else:
        _print_work(recovery)
        _print_holdings(recovery.holdings, ", ".join(directories))
    if problems:
        raise Failure("; ".join(problems))
    return 0


def _print_work(recovery: "Recovery") -> None:
    for sink, count in recovery.retried.items():
        print(f"Queued {count:,} refused event(s) of {one_line(sink)} again\n")
    if recovery.drained:
        counts = [[one.sink, one.delivered, one.failed] for one in recovery.drained]
        print_table([["SINK", "DELIVERED", "FAILED"], *counts])
        print()
    for sink, count in recovery.discarded.items():
        print(f"Deleted {count:,} refused event(s) of {one_line(sink)}\n")


def _print_holdings(holdings: "list[Holding]", where: str) -> None:
    if not holdings:
        print(f"Nothing is waiting in {where}")
        return
    causes, hidden = Counter[str](), set[int]()
    for one in sorted(holdings, key=lambda one: -(one.events or 0)):
        if one.state == "refused":
            causes[one.sink] += 1
            if causes[one.sink] > _CAUSES:
                hidden.add(id(one))
    rows = [
        [
            one.sink,
            "?" if one.events is None else one.events,
            one.bytes,
            one.state,
            one.detail or "",
        ]
        for one in holdings
        if id(one) not in hidden
    ]
    print(f"Waiting in {where}:\n")
    print_table([["SINK", "EVENTS", "BYTES", "STATE", "DETAIL"], *rows])
    if rest := sum(one.events or 0 for one in holdings if id(one) in hidden):
        print(f"\n{rest:,} more event(s) were refused for other causes, which --json lists")
