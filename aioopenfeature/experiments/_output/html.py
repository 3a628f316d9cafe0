"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from html import escape

from aioopenfeature.experiments import _verdicts, _words
from aioopenfeature.experiments._metric import Formula
from aioopenfeature.experiments._output import phrases, plots, steps
from aioopenfeature.experiments._output.marks import document, html_name, mark
from aioopenfeature.experiments._result import (
    Comparison,
    Findings,
    Health,
    Interval,
    Outcome,
    SegmentComparison,
)

_ACTIONS = {"ship": "better", "stop": "worse", "wait": "unclear", "unknown": "withheld"}
_HEALTH = {
    Health.INVALID: ("invalid", "\N{BALLOT X} failed"),
    Health.WARNING: ("caution", "! warning"),
    Health.NOTE: ("note", "not checked"),
    Health.PASSED: ("passed", "\N{CHECK MARK} passed"),
}


def page(report: Findings) -> str:
    guardrails = [row for row in report.results if report._formulas[row.metric].metric.guardrail]
    return document(
        f"Experiment: {_words.visible(report.flag)}",
        [
            *_summary(report),
            *steps.section(report),
            *_results(report, "Metrics", [row for row in report.results if row not in guardrails]),
            *_results(report, "Guardrails", guardrails),
            *_over_time(report),
            *_segments(report),
            *_checks(report),
            *_list("Left out", phrases.exclusions(report)),
            *_list("Method", report._method),
        ],
    )


def _summary(report: Findings) -> Iterator[str]:
    if not report.trusted:
        tone, trust = "invalid", "\N{BALLOT X} Do not trust this data"
    elif report.warnings:
        tone, trust = (
            "caution",
            f"! Data trusted, with {_words.counted(len(report.warnings), 'warning')}",
        )
    else:
        tone, trust = "passed", "\N{CHECK MARK} Data trusted"
    dates = f'<span class="dates">{escape(report._dates)}</span>'
    decision = report.decision
    headline, *reasons = decision.text.split("\n")
    is_alarm = decision.harmful and decision.action != "ship"
    yield f'<header class="{"worse" if is_alarm else _ACTIONS[decision.action]}">'
    yield f'<p class="decision">{escape(headline)}</p>'
    for variant in decision.harmful:
        yield f'<span class="mark worse">\N{BALLOT X} harmful: {html_name(variant)}</span>'
    yield from (f"<p>{escape(line)}</p>" for line in reasons if line not in report.warnings)
    yield f'<p><span class="mark {tone}">{trust}</span> {dates}</p>'
    sizes = escape(phrases.sizes(report.users, report.control))
    yield f"<p>Users{_of_step(report)}: {sizes}</p></header>"
    for check in report._checks:
        if check.health <= Health.WARNING:
            style = "alarm" if check.health is Health.INVALID else "warning"
            yield f'<p class="{style}" role="alert">{escape(check.text)}</p>'


def _results(report: Findings, heading: str, rows: Sequence[Comparison]) -> Iterator[str]:
    if rows:
        yield f"<h2>{heading}{_of_step(report)}</h2>"
    for label in dict.fromkeys(row.metric for row in rows):
        yield f"<h3>{html_name(label)}<small>{_direction(report._formulas[label])}</small></h3>"
        arms = [row for row in rows if row.metric == label]
        for row in arms:
            remark = f"against {html_name(report.control)}"
            yield _row(report, row, report.users, row.variant, remark, arms)


def _of_step(report: Findings) -> str:
    latest = phrases.latest_step(report)
    return f" in step {latest.number}" if latest else ""


def _direction(formula: Formula) -> str:
    if formula.lacks_direction:
        return "no direction given"
    if formula.is_direction_assumed:
        return "higher is assumed to be better"
    return f"{formula.metric.better} is better"


def _who(formula: Formula) -> str:
    """What the users did who count for a metric. Only a goal that should rise is a conversion."""
    if formula.measure.reads_values:
        return "with a value"
    is_conversion = formula.metric.better == "higher" and not formula.is_direction_assumed
    return "converted" if is_conversion and not formula.metric.guardrail else "with the event"


def _reach(intervals: Iterable[Interval | None]) -> float:
    """How far an axis must go for these intervals."""
    return max((abs(bound) for bounds in intervals for bound in bounds or ()), default=0.0)


def _row(
    report: Findings,
    row: Comparison,
    users: Mapping[str, int],
    title: str,
    remark: str,
    neighbours: Collection[Comparison],
) -> str:
    """One comparison. It shares its axis with its neighbours, of which it is one."""
    formula, outcome = report._formulas[row.metric], phrases.outcome(report, row)
    means = (
        f"{formula.show(row.control_mean)} \N{RIGHTWARDS ARROW} <b>{formula.show(row.mean)}</b>"
        f"<small>{row._active[0]:,} of {users[report.control]:,} \N{RIGHTWARDS ARROW} "
        f"{row._active[1]:,} of {users[row.variant]:,} users {_who(formula)}</small>"
    )
    bar, lines = "", []
    if row.p_value is None:
        size, lines = "", [row._untested or ""]
    else:
        means += f"<small>{phrases.difference(report, row)}</small>"
        size = "" if row.lift is None else f"<strong>{_words.lift(row.lift)}</strong> "
        adjusted = "" if row.adjusted_p_value == row.p_value else "adjusted "
        lines.append(f"{adjusted}{_words.p_is(row.adjusted_p_value or 0)}")
    if row.lift is not None and row.lift_ci is not None:
        lines.insert(0, f"95%: {_words.interval(row.lift_ci)}")
        reach = _reach(other.lift_ci for other in neighbours)
        bar = plots.interval_bar(row.lift, row.lift_ci, reach, plots.percent)
    elif row.difference is not None and row.difference_ci is not None:
        # Without a lift, the bar is of the difference, in the metric's own units.
        limit = _reach(other.difference_ci for other in neighbours if other.lift_ci is None)
        label = plots.percent if formula.is_share else _words.number
        bar = plots.interval_bar(row.difference, row.difference_ci, limit, label)
        bar += "<small>The bar shows the difference.</small>"
    elif row._affected.ceiling is not None:
        limit_in_words = _verdicts.bound(row) if outcome is Outcome.UNCLEAR else None
        bar = f"<small>Exact test{f': {escape(limit_in_words)}' if limit_in_words else ''}.</small>"
    if outcome is Outcome.UNCLEAR and row.detectable_lift is not None:
        lines.append(f"could detect \N{PLUS-MINUS SIGN}{_words.lift(row.detectable_lift)[1:]}")
    if not isinstance(row, SegmentComparison) and (needs := phrases.needs(report, row)):
        lines.append(needs)
    details = "".join(f"<small>{escape(line)}</small>" for line in lines)
    return (
        f'<div class="row {outcome.name.lower()}"><div><b>{html_name(title)}</b>'
        f"<small>{remark}</small></div>"
        f"<div>{means}</div><div>{size}{mark(outcome)}{details}</div><div>{bar}</div></div>"
    )


def _over_time(report: Findings) -> Iterator[str]:
    yield f"<h2>Over time{_of_step(report)}</h2>"
    yield '<p class="aside">Each point takes in all users who were first exposed '
    yield 'up to that time (UTC). A band is the 95% interval.</p><p class="aside">'
    for arm, variant in enumerate(report.users):
        line = f'<line x2="26" y1="5" y2="5" stroke-width="3" {plots.stroke(arm)}/>'
        yield f'<span class="key"><svg>{line}</svg> {html_name(variant)}</span>'
    yield '</p><div class="plots">'
    timeline = report._timeline.items()
    for n, formula in enumerate(report._formulas.values()):
        if not formula.measure.is_additive:
            continue  # A percentile is known only for all users together.
        name = _words.visible(formula.label)
        lifts = {
            arm: [(p.time, *lift) for p in points if p.lifts and (lift := p.lifts[n])]
            for arm, points in timeline
        }
        yield _figure(f"{name}: lift", plots.lift_over_time(f"The lift in {name}", lifts))
        means = {
            arm: [(p.time, mean) for p in points if (mean := p.means[n]) is not None]
            for arm, points in timeline
        }
        label = (lambda share: f"{share * 100:g}%") if formula.is_share else _words.number
        yield _figure(f"{name}: each arm", plots.arms_over_time(name, means, label))
    users = {arm: [(p.time, float(p.users)) for p in points] for arm, points in timeline}
    yield _figure("Users", plots.arms_over_time("Users", users, _words.number))
    yield "</div>"


def _figure(title: str, plot: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{plot}</figure>"


def _segments(report: Findings) -> Iterator[str]:
    for attribute, segments in report.segments.items():
        yield f"<h2>By {html_name(attribute)}{_of_step(report)}</h2>"
        for whole in report.results:
            arms = f"{html_name(whole.variant)} against {html_name(report.control)}"
            yield f"<h3>{html_name(whole.metric)}<small>{arms}</small></h3>"
            sentence = phrases.interaction(report, attribute, segments, whole)
            yield f'<p class="aside">{escape(sentence)}</p>'
            rows = {
                value: row
                for value, segment in segments.items()
                for row in segment.results
                if (row.metric, row.variant) == (whole.metric, whole.variant)
            }
            for value, row in rows.items():
                users = segments[value].users
                size = _words.counted(users[report.control] + users[row.variant], "user")
                yield _row(report, row, users, value, size, rows.values())


def _checks(report: Findings) -> Iterator[str]:
    yield "<h2>Health checks</h2>"
    for check in report._checks:
        tone, word = _HEALTH[check.health]
        yield (
            f'<div class="check {tone}"><div><span class="mark">{word}</span></div>'
            f"<b>{check.subject}</b><div>{escape(check.text)}</div></div>"
        )


def _list(heading: str, lines: Iterable[str]) -> Iterator[str]:
    if items := "".join(f"<li>{escape(line)}</li>" for line in lines):
        yield f"<h2>{heading}</h2><ul>{items}</ul>"
