"""`aioopenfeature report`: did the variant win?"""

import argparse
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aioopenfeature._cli.options import Commands
from aioopenfeature._cli.output import complain, print_json
from aioopenfeature._cli.progress import showing_progress

if TYPE_CHECKING:
    from aioopenfeature.experiments import Decision

_HARMFUL, _NO_VERDICT = 3, 4
#: A keyword in the library's advice, with any value, as text or within a page.
_KEYWORD = re.compile(
    r'`(?P<name>[a-z_]+)(?:=True|=(?:"|&quot;)(?P<value>[-+:.\w]+)(?:"|&quot;))?`'
)
_EXAMPLES = """\
examples:
  aioopenfeature report events/ --flag new-checkout --control off --metric purchase
  aioopenfeature report 'events/*.parquet' --flag new-checkout --control off \\
      --metric purchase:sum --window 7d --cap 99 --weights off=90,on=10 --html report.html
  aioopenfeature report events/ --flag new-checkout --control off --guardrail error --exit-code
  aioopenfeature report events/ --plan checkout.toml --segment country --cuped 14d
  aioopenfeature report postgresql://analyst@localhost/shop --table openfeature_events \\
      --flag new-checkout --control off --metric purchase --sequential --json
"""


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "report",
        help="compare a flag's variants on exported events",
        description="Join a flag's exposures to tracking events, and compare each variant with "
        "the control.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    # An option that is not given is None, and leaves the plan's value as it is.
    switch: dict[str, Any] = {"action": "store_true", "default": None}
    add_source_and_metrics(parser)
    add = parser.add_argument
    add("--flag", help="the flag that puts users in arms")
    add("--control", metavar="VARIANT", help="the variant to compare with")

    add = parser.add_argument_group("who is counted").add_argument
    add("--split", type=int, metavar="N", help="decide on this one of the flag's steps alone")
    add("--version", help="only exposures of this flag version")
    add("--where", metavar="NAME=VALUE", action="append", help="only users with this attribute")
    add("--enrol-until", metavar="TIME", help="take no new users from then on; outcomes go on")
    add("--new-users-only", **switch, help="leave out users who were exposed earlier")

    counted = parser.add_argument_group("what is counted")
    add = counted.add_argument
    add("--window", help="how long after a user's first exposure events count: 30m, 72h, 7d")
    add("--complete-windows", **switch, help="leave out users whose window is open")
    add_period(counted)
    add("--cap", metavar="PERCENTILE", help="cap each user's count or sum, for example at 99")

    add = parser.add_argument_group("statistics").add_argument
    add("--weights", action="append", help="the intended split, over the exposures': off=90,on=10")
    add("--sequential", **switch, help="stay valid however often you look")
    add("--detect", metavar="LIFT", help="say how much longer it takes to find this lift: 5%%")
    add("--cuped", metavar="LENGTH", help="reduce noise with this much of each user's history: 14d")
    add(
        "--segment",
        "--segments",
        dest="segments",
        metavar="NAME",
        action="append",
        help="also give the results for each value of this attribute; repeatable",
    )
    add("--dropped", type=int, metavar="N", help="events that the SDK lost, to show in warnings")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--html", metavar="FILE", type=Path, help="also write one self-contained page with plots")
    add(
        "--exit-code",
        **switch,
        help="exit 3 if a variant is harmful, or else 4 if there is no verdict; sets --sequential",
    )
    parser.set_defaults(run=partial(run, parser))


def add_source_and_metrics(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        nargs="+",
        help="folders, files, globs or a bucket's URL, or a PostgreSQL URL",
    )
    add(
        "--metric",
        dest="metrics",
        metavar="METRIC",
        action="append",
        help="NAME (the share of users who did it), NAME:count, NAME:sum, NAME:mean or NAME:p95, "
        "and then :lower if less is better; repeatable",
    )
    add(
        "--guardrail",
        dest="guardrails",
        metavar="METRIC",
        action="append",
        help="a metric that must not get worse: lower is better, unless it ends with :higher",
    )
    add("--plan", metavar="FILE", type=Path, help="these options and [[metrics]] tables, as TOML")
    add("--table", help="the PostgreSQL table (default: openfeature_events)")


def add_period(group: "argparse._ActionsContainer") -> None:
    add = group.add_argument
    add("--since", metavar="TIME", help="ignore what came before this ISO 8601 date or time (UTC)")
    add("--until", metavar="TIME", help="ignore everything from this moment on")


def run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    from aioopenfeature._cli.report_plan import KEYWORDS, read_plan
    from aioopenfeature.experiments import report

    given = {name: value for name in KEYWORDS if (value := getattr(arguments, name)) is not None}
    keywords = {} if arguments.plan is None else read_plan(arguments.plan)
    required = {"flag": "--flag", "control": "--control", "metrics": "--metric"}
    if (keywords | given).get("guardrails"):
        del required["metrics"]
    if missing := [option for name, option in required.items() if name not in keywords | given]:
        parser.error(f"the following arguments are required: {', '.join(missing)}")
    page: Path | None = arguments.html
    check_page(page)
    if "weights" in given:
        given["weights"] = _weights(",".join(given["weights"]))
    if "cap" in given:
        given["cap"] = _number("--cap", given["cap"])
    if "where" in given:
        given["where"] = keywords.get("where", {}) | _where(given["where"])
    keywords |= given
    keywords["metrics"] = take_metrics(keywords)
    has_exit_code = keywords.pop("exit_code", False)
    if has_exit_code:
        keywords["sequential"] = True  # A job looks again and again.

    with showing_progress() as progress:
        result = report(arguments.source, progress=progress, **keywords)
    if page is not None:
        page.write_text(with_options(result.to_html()), encoding="utf-8")
    if arguments.json:
        print_json(result.to_dict())
        for warning in result.warnings:
            complain(with_options(warning), "warning")
    else:
        print(with_options(str(result)))
    return exit_status(result.decision) if has_exit_code else 0


def check_page(page: Path | None) -> None:
    """Refuse before the work, and not after it, a page that could not be written."""
    if page is not None and (page.is_dir() or not page.parent.is_dir()):
        raise ValueError(f"--html must name a file in a folder that exists, not {str(page)!r}")


def take_metrics(keywords: dict[str, Any]) -> list[Any]:
    """Take out the metrics and the guardrails, which the library gets as one list."""
    from aioopenfeature.experiments._metric import GuardrailText

    guardrails = map(GuardrailText, _listed(keywords.pop("guardrails", [])))
    return [*_listed(keywords.pop("metrics", [])), *guardrails]


def exit_status(*decisions: "Decision") -> int:
    if any(decision.harmful for decision in decisions):
        return _HARMFUL
    return _NO_VERDICT if any(decision.action == "unknown" for decision in decisions) else 0


def with_options(text: str) -> str:
    """Turn the keywords that the library's advice names into this command's options."""
    from aioopenfeature._cli.report_plan import KEYWORDS

    def as_option(match: re.Match[str]) -> str:
        if match["name"] not in KEYWORDS:
            return match[0]
        option = f"--{match['name'].replace('_', '-')}"
        return f"{option} {match['value']}" if match["value"] else option

    return _KEYWORD.sub(as_option, text)


def _listed(metrics: str | list[Any]) -> list[Any]:
    return [metrics] if isinstance(metrics, str) else metrics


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


def _where(conditions: list[str]) -> dict[str, list[str]]:
    """Read each `country=DE`. A name that is given twice may have either value."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise ValueError(f"--where needs NAME=VALUE, as in country=DE, not {condition!r}")
        where.setdefault(name, []).append(value)
    return where
