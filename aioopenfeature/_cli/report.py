"""`aioopenfeature report`: did the variant win?"""

import argparse
from pathlib import Path

from aioopenfeature._cli.output import complain, print_json
from aioopenfeature._cli.progress import showing_progress

_EXAMPLES = """\
examples:
  aioopenfeature report events/ --flag new-checkout --control off --metric purchase
  aioopenfeature report 'events/*.parquet' --flag new-checkout --control off \\
      --metric purchase:sum --window 7d --cap 99 --weights off=90,on=10 --html report.html
  aioopenfeature report postgresql://analyst@localhost/shop --table openfeature_events \\
      --flag new-checkout --control off --metric purchase --sequential --json
"""


def add_parser(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = commands.add_parser(
        "report",
        help="compare a flag's variants on exported events",
        description="Join a flag's exposures to tracking events, and compare each variant with "
        "the control.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("source", nargs="+", help="folders, files or globs of events, or a PostgreSQL URL")
    add("--flag", required=True, help="the flag that puts users in arms")
    add("--control", required=True, metavar="VARIANT", help="the variant to compare with")
    add(
        "--metric",
        required=True,
        action="append",
        help="NAME (the share of users who did it), NAME:count or NAME:sum; can be repeated",
    )
    add("--table", help="the PostgreSQL table (default: openfeature_events)")

    add = parser.add_argument_group("what is counted").add_argument
    add("--window", help="how long after a user's first exposure events count: 30m, 72h, 7d")
    add("--complete-windows", action="store_true", help="leave out users whose window is open")
    add("--since", metavar="TIME", help="ignore what came before this ISO 8601 date or time (UTC)")
    add("--until", metavar="TIME", help="ignore everything from this moment on")
    add("--cap", metavar="PERCENTILE", help="cap each user's count or sum, for example at 99")

    add = parser.add_argument_group("statistics").add_argument
    add("--weights", action="append", help="the intended split, if uneven: off=90,on=10")
    add("--sequential", action="store_true", help="stay valid however often you look")
    add("--dropped", type=int, metavar="N", help="events that the SDK lost, to show in warnings")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--html", metavar="FILE", type=Path, help="also write one self-contained page with plots")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from aioopenfeature.experiments import report

    page: Path | None = arguments.html
    if page is not None and (page.is_dir() or not page.parent.is_dir()):
        raise ValueError(f"--html must name a file in a folder that exists, not {str(page)!r}")
    with showing_progress() as progress:
        result = report(
            arguments.source,
            flag=arguments.flag,
            control=arguments.control,
            metrics=arguments.metric,
            table=arguments.table,
            window=arguments.window,
            complete_windows=arguments.complete_windows,
            since=arguments.since,
            until=arguments.until,
            weights=None if arguments.weights is None else _weights(",".join(arguments.weights)),
            cap=None if arguments.cap is None else _number("--cap", arguments.cap),
            sequential=arguments.sequential,
            dropped=arguments.dropped,
            progress=progress,
        )
    if page is not None:
        page.write_text(result.to_html(), encoding="utf-8")
    if arguments.json:
        print_json(result.to_dict())
        for warning in result.warnings:
            complain(warning, "warning")
    else:
        print(result)
    return 0


def _number(option: str, text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise ValueError(f"{option} needs a number, not {text!r}") from None


def _weights(text: str) -> dict[str, float]:
    """Read `off=90,on=10`. A variant's name may itself hold commas."""
    weights: dict[str, float] = {}
    pending = ""
    for part in text.split(","):
        pending += part
        name, equals, weight = pending.rpartition("=")
        if not equals:
            pending += ","
            continue
        if name.strip() in weights:
            raise ValueError(f"--weights names {name.strip()!r} twice")
        weights[name.strip()], pending = _number("--weights", weight), ""
    if pending:
        raise ValueError(f"--weights must name each variant, as in off=90,on=10, not {text!r}")
    return weights
