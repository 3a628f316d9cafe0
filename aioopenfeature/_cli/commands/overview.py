"""`aioopenfeature overview`: what is running, are events arriving, and is anything doing harm?"""

import argparse
from pathlib import Path
from typing import Any

from aioopenfeature._cli.commands import report
from aioopenfeature._cli.options import Commands
from aioopenfeature._cli.output import complain, print_json
from aioopenfeature._cli.progress import showing_progress

#: The options that a plan may set too.
_KEYWORDS = ("metrics", "guardrails", "control", "since", "until", "table", "exit_code")
_EXAMPLES = """\
examples:
  aioopenfeature overview events/
  aioopenfeature overview s3://shop/events/ --guardrail error --html overview.html
  aioopenfeature overview events/ --plan guardrails.toml --control ranking=v1 --exit-code
"""


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "overview",
        help="list every flag and event, and look for harm in all running splits",
        description="List the flags and events in exported data. Given metrics, decide on every "
        "split that is running.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    report.add_source_and_metrics(parser)
    add = parser.add_argument
    add(
        "--control",
        metavar="[FLAG=]VARIANT",
        action="append",
        help="the control of every split that has this variant; or, repeatably, of one flag",
    )
    report.add_period(parser)
    add("--json", action="store_true", help="print JSON in place of the text")
    add("--html", metavar="FILE", type=Path, help="also write one self-contained page")
    add(
        "--exit-code",
        action="store_true",
        default=None,
        help="exit 3 if any variant is harmful, or else 4 if a split has no verdict",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from aioopenfeature.experiments import overview

    given = {name: value for name in _KEYWORDS if (value := getattr(arguments, name)) is not None}
    if "control" in given:
        given["control"] = _control(given["control"])
    keywords = (_read_plan(arguments.plan) if arguments.plan else {}) | given
    keywords["metrics"] = report.take_metrics(keywords)
    has_exit_code = keywords.pop("exit_code", False)
    if has_exit_code and not keywords["metrics"]:
        raise ValueError("--exit-code needs a --guardrail or a --metric to decide on")
    report.check_page(arguments.html)

    with showing_progress() as progress:
        result = overview(arguments.source, progress=progress, **keywords)
    if arguments.html is not None:
        arguments.html.write_text(report.with_options(result.to_html()), encoding="utf-8")
    if arguments.json:
        print_json(result.to_dict())
        for warning in result.warnings:
            complain(report.with_options(warning), "warning")
    else:
        print(report.with_options(str(result)))
    decisions = [flag.decision for flag in result.flags if flag.decision is not None]
    return report.exit_status(*decisions) if has_exit_code else 0


def _read_plan(path: Path) -> dict[str, Any]:
    from aioopenfeature._cli.report_plan import read_plan

    plan = read_plan(path)
    if plan.get("sequential"):
        del plan["sequential"]  # An overview always is.
    if others := [key for key in plan if key not in _KEYWORDS]:
        raise ValueError(
            f"{path}: {others[0]!r} is only for a report on one flag; an overview takes "
            f"{', '.join(_KEYWORDS)}"
        )
    return plan


def _control(options: list[str]) -> str | dict[str, str]:
    if len(options) == 1 and "=" not in options[0]:
        return options[0]
    controls: dict[str, str] = {}
    for option in options:
        flag, equals, variant = option.partition("=")
        if not equals or flag in controls:
            raise ValueError("--control takes one VARIANT, or FLAG=VARIANT once for each flag")
        controls[flag] = variant
    return controls
