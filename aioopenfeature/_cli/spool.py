"""`aioopenfeature spool`: what is waiting on disk, and sending it."""

import argparse
from collections import Counter
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, print_json, print_table
from aioopenfeature._cli.progress import showing_progress

if TYPE_CHECKING:
    from aioopenfeature._cli.backlogs import Holding, Spools
    from aioopenfeature._cli.drain import Drained

_DESCRIPTION = """\
Show the events that wait in the spool, or send them to their sinks. Files that a running process
owns are left to it.

examples:
  aioopenfeature spool
  aioopenfeature spool --drain
  aioopenfeature spool --retry-refused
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
        "--retry-refused",
        action="store_true",
        help="drain, and also send the events that were refused and set aside",
    )
    add(
        "--discard-refused",
        action="store_true",
        help="delete the events that were set aside; with --drain, also those refused now",
    )


def run(arguments: argparse.Namespace) -> int:
    import attrs

    from aioopenfeature._cli import instances
    from aioopenfeature._cli.backlogs import Spools

    spools = Spools(instances.load(arguments.config))
    if not spools.directories:
        raise Failure(f'{arguments.config} has no spool: set spool = "..." under [delivery]')
    holdings = spools.look()
    drained: list[Drained] = []
    if is_draining := arguments.drain or arguments.retry_refused:
        drained, holdings = _drain(spools, holdings, arguments)
    discarded: Counter[str] = Counter()
    if arguments.discard_refused:
        for (_, sink), refused in spools.refused(holdings).items():
            discarded[sink] += refused.discard(inf)
        if not (discarded or is_draining):
            raise Failure("nothing is set aside, so --discard-refused needs --drain")
        if arguments.drain:  # A drain that loses events says so, whenever they were refused.
            drained = _with_discarded(drained, discarded, holdings)
        holdings = [one for one in holdings if one.state != "refused"]
    problems = _problems(drained, holdings) if is_draining else []
    if arguments.json:
        document: dict[str, Any] = {
            "directories": [str(directory) for directory in spools.directories],
            "backlogs": [attrs.asdict(holding) for holding in holdings],
        }
        if arguments.discard_refused:
            document["discarded"] = dict(discarded)
        if is_draining:
            document |= {"drained": [attrs.asdict(one) for one in drained], "ok": not problems}
        print_json(document)
    else:
        for sink, count in discarded.items():
            print(f"Deleted {count:,} refused event(s) of {sink}\n")
        _print(drained, holdings, ", ".join(map(str, spools.directories)))
    if problems:
        raise Failure("; ".join(problems))
    return 0


def _drain(
    spools: "Spools", holdings: "list[Holding]", arguments: argparse.Namespace
) -> "tuple[list[Drained], list[Holding]]":
    import anyio
    import attrs

    from aioopenfeature._cli.drain import drain
    from aioopenfeature._delivery.spool_refused import Refused

    if arguments.retry_refused:
        for place, refused in spools.refused(holdings).items():
            if spools.is_configured(place):
                refused.restore()
        holdings = spools.look()
    if (api := spools.instance_for(holdings)) is None:
        return [], holdings
    files = {h.sink: Refused(Path(h.directory), h.sink) for h in holdings if h.state == "waiting"}
    earlier = {sink: refused.last_id() for sink, refused in files.items()}
    trusts_refusals = arguments.retry_refused or arguments.discard_refused
    with showing_progress() as progress:
        drained = anyio.run(drain, api, arguments.timeout, trusts_refusals, progress)
    for index, one in enumerate(drained):
        # A sink that took nothing may be set up wrongly for this command, so its backlog stays.
        if one.failed and not (one.delivered or trusts_refusals) and one.sink in files:
            failed = max(one.failed - files[one.sink].restore(earlier[one.sink]), 0)
            error = f"refused ({one.error}): fix the cause, or pass --discard-refused"
            drained[index] = attrs.evolve(one, failed=failed, error=error)
    stuck = {one.sink: one.error for one in drained}
    return drained, [holding.explained(stuck.get(holding.sink)) for holding in spools.look()]


def _with_discarded(
    drained: "list[Drained]", discarded: Counter[str], holdings: "list[Holding]"
) -> "list[Drained]":
    from aioopenfeature._cli.drain import Drained

    results = {one.sink: one for one in drained}
    for holding in holdings:
        if holding.state == "refused":
            old = results.get(sink := holding.sink, Drained(sink, 0, 0, None))
            failed = max(old.failed, discarded[sink])
            results[sink] = Drained(sink, old.delivered, failed, old.error or holding.detail)
    return list(results.values())


def _problems(drained: "list[Drained]", holdings: "list[Holding]") -> list[str]:
    problems = [f"{d.sink}: {d.failed:,} event(s) failed: {d.error}" for d in drained if d.failed]
    for holding in holdings:
        what = "a file stays" if holding.events is None else f"{holding.events:,} event(s) stay"
        why = holding.detail or holding.state
        if holding.state == "refused":
            why = f"refused ({why}): mend that and pass --retry-refused, or pass --discard-refused"
        problems.append(f"{holding.sink}: {what} behind: {why}")
    return problems


def _print(drained: "list[Drained]", holdings: "list[Holding]", where: str) -> None:
    if drained:
        counts = [[one.sink, one.delivered, one.failed] for one in drained]
        print_table([["SINK", "DELIVERED", "FAILED"], *counts])
        print()
    if not holdings:
        print(f"Nothing is waiting in {where}")
        return
    print(f"Waiting in {where}:\n")
    rows = [
        [p.sink, "?" if p.events is None else p.events, p.bytes, p.state, p.detail or ""]
        for p in holdings
    ]
    print_table([["SINK", "EVENTS", "BYTES", "STATE", "DETAIL"], *rows])
