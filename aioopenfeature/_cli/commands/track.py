"""`aioopenfeature track`: does an event reach every sink?"""

import argparse
from functools import partial
from typing import Any

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, one_line, print_json, print_table
from aioopenfeature._cli.progress import showing_progress

_DESCRIPTION = """\
Send one real event to the provider and every exporter, and print what became of it in each.
The spool is not used, so the application's backlog stays where it is.

examples:
  aioopenfeature track set-up-check
  aioopenfeature track purchase --user user-42 --value 99.5 --detail currency=EUR
  aioopenfeature track purchase --user user-42 --id order-1042 --time 2026-03-01T09:30:00Z
  aioopenfeature track set-up-check --config flags.toml --timeout 30 --json
"""
#: Some sinks refuse an event that has no targeting key.
_NOBODY = "aioopenfeature-cli"


def add_parser(commands: options.Commands) -> None:
    summary = "send an event, and print each sink's outcome"
    parser = options.add_command(commands, "track", run, summary, _DESCRIPTION)
    add = parser.add_argument
    add("event", type=options.text, metavar="EVENT", help="the event's name")
    options.add_config(parser)
    add("--value", type=options.number, metavar="NUMBER", help="the event's value")
    add(
        "--detail",
        type=options.field,
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="a field of the event's details; NAME:=JSON for other types; can be repeated",
    )
    add("--id", type=options.event_id, help="the event's id, by which a repeat counts once")
    add("--time", type=options.moment, help="when it happened, in ISO 8601; UTC if it has no zone")
    add(
        "--timeout",
        type=options.seconds,
        default=10.0,
        metavar="SECONDS",
        help="how long to wait for the sinks, retries included (default: 10)",
    )
    options.add_context(parser)


def run(arguments: argparse.Namespace) -> int:
    import anyio
    import attrs

    from aioopenfeature._cli import instances
    from aioopenfeature._cli.outcomes import send
    from aioopenfeature._core.operations import Operations
    from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails

    fields = options.fields_of("--detail", arguments.detail)
    if "value" in fields:
        raise Failure("give the event's value with --value, not --detail")
    context = options.context_of(arguments)
    config = instances.load(arguments.config)
    providers = instances.provider_for(config, arguments.domain)
    api = instances.build(config, providers, config.arguments.get("exporters", ()), spooled=False)
    if not Operations(api).takes_tracking_events(arguments.domain):
        raise Failure(
            f"nothing in {arguments.config} takes tracking events: add [[exporters]], or use a "
            "provider that tracks"
        )
    context = EvaluationContext(_NOBODY).merge(api.get_evaluation_context()).merge(context)
    track = partial(
        api.get_client(arguments.domain).track,
        arguments.event,
        context,
        TrackingEventDetails(arguments.value, fields),
        event_id=arguments.id,
        timestamp=arguments.time,
    )
    with showing_progress() as progress:
        event, outcomes = anyio.run(send, api, arguments.domain, track, arguments.timeout, progress)
    is_taken = any(one.outcome == "delivered" for one in outcomes)
    failed = [one for one in outcomes if one.outcome == "failed"]
    if arguments.json:
        sinks: list[dict[str, Any]] = [attrs.asdict(one) for one in outcomes]
        print_json({"ok": is_taken and not failed, "event": event.to_dict(), "sinks": sinks})
    else:
        print(f"Event {one_line(event.id)}\n")
        rows = [[one.sink, one.outcome, one.detail or ""] for one in outcomes]
        print_table([["SINK", "OUTCOME", "DETAIL"], *rows])
    if failed:
        raise Failure("; ".join(f"{one.sink}: {one.detail}" for one in failed))
    if not is_taken:
        raise Failure(f"no sink accepts {arguments.event!r}: see `accept` in {arguments.config}")
    return 0
