"""The report as a table for a terminal."""

import textwrap
from collections.abc import Iterator
from unicodedata import combining, east_asian_width

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._output import phrases
from aioopenfeature.experiments._result import Comparison, Findings, Health, Outcome, SplitSummary
from aioopenfeature.experiments._words import visible

_WIDTH = 88
_HEADINGS = ["metric", "variant", "control", "mean", "lift", "95% interval", "p", "adjusted p"]


def text(report: Findings) -> str:
    def of(health: Health) -> list[str]:
        return [check.text for check in report._checks if check.health is health]

    alarms = [
        line
        for alarm in of(Health.INVALID)
        for line in (*textwrap.wrap(alarm, _WIDTH, break_on_hyphens=False), "!" * _WIDTH)
    ]
    table = [_HEADINGS, *(_cells(report, row) for row in report.results)]
    if len(report.users) <= 2:
        table = [row[:-1] for row in table]
    users = f"Users: {phrases.sizes(report.users, report.control)}"
    latest = phrases.latest_step(report)
    which = [f"Step {latest.number} of {len(report.splits)}"] if latest else []
    # Harm that a sound step shows is reported even when the rest cannot be trusted.
    has_decision = report.trusted or report.decision.harmful
    notes = [
        c.text for c in report._checks if (c.subject, c.health) == ("Randomisation", Health.NOTE)
    ]
    paragraphs = [
        ["!" * _WIDTH, *alarms] if alarms else [],
        [f"Flag: {visible(report.flag)}", *which, users, _sample_ratio(report)],
        aligned(table, 2) if report.results else [],
        [f"{visible(metric)}: {verdict}" for metric, verdict in report.verdicts.items()],
        *(_step(report, step) for step in report.splits if latest),
        [report.decision.text, *_still_possible(report)] if has_decision else [],
        list(_needs(report)),
        *_segments(report),
        [f"Warning: {warning}" for warning in of(Health.WARNING)],
        _list("Left out:", phrases.exclusions(report)),
        [report._dates, *notes, *report._method],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _sample_ratio(report: Findings) -> str:
    if report.srm_p_value is None:
        is_progressive = all(check.subject != "Sample ratio" for check in report._checks)
        return f"Sample ratio: {'no steady one' if is_progressive else 'too little data'} to check"
    outcome = "MISMATCH" if report.sample_ratio_mismatch else "no mismatch"
    return f"Sample ratio: {outcome} ({_words.p_is(report.srm_p_value)})"


def _cells(report: Findings, row: Comparison) -> list[str]:
    formula = report._formulas[row.metric]
    return [
        visible(row.metric),
        visible(row.variant),
        formula.show(row.control_mean),
        formula.show(row.mean),
        _words.lift(None if row.p_value is None else row.lift),
        _interval(row),
        _words.p_value(row.p_value),
        _words.p_value(row.adjusted_p_value),
    ]


def _interval(row: Comparison) -> str:
    if row.p_value is None:
        return "too little data"
    return "exact test" if row._affected.ceiling is not None else _words.interval(row.lift_ci)


def _step(report: Findings, step: SplitSummary) -> list[str]:
    heading = (
        f"Step {step.number}: {phrases.step_shares(step)}; {phrases.step_dates(report, step)}; "
        f"users: {phrases.sizes(step.users) or 'none'}"
    )
    table = [
        [*_cells(report, row)[:-2], phrases.step_outcome(report, step, row).value]
        for row in step.results
    ]
    return [heading, *(f"  {line}" for line in aligned(table, 2))]


def _still_possible(report: Findings) -> Iterator[str]:
    for row in report.results:
        if phrases.outcome(report, row) is Outcome.UNCLEAR and row.difference_ci is not None:
            line = (
                f"{visible(row.metric)}: {_words.quoted(row.variant)} differs by "
                f"{phrases.difference(report, row)}"
            )
            if row.detectable_lift is not None:
                line += f"; this data could detect a lift of {_words.lift(row.detectable_lift)[1:]}"
            yield f"{line}."


def _needs(report: Findings) -> Iterator[str]:
    for row in report.results:
        if needs := phrases.needs(report, row):
            arm = f" with {_words.quoted(row.variant)}" if len(report.users) > 2 else ""
            yield f"{visible(row.metric)}{arm}: {needs}."


def _segments(report: Findings) -> Iterator[list[str]]:
    for attribute, segments in report.segments.items():
        table = [[visible(attribute), *_HEADINGS[:2], "users", *_HEADINGS[2:]]]
        for metric in report._formulas:
            for value, segment in segments.items():
                for row in (row for row in segment.results if row.metric == metric):
                    cells = _cells(report, row)
                    users = f"{segment.users[report.control] + segment.users[row.variant]:,}"
                    table.append([visible(value), *cells[:2], users, *cells[2:]])
        yield aligned(table, 3)
        yield [
            f"{visible(row.metric)}: {phrases.interaction(report, attribute, segments, row)}"
            for row in report.results
        ]


def _list(heading: str, lines: list[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in lines)] if lines else []


def aligned(rows: list[list[str]], names: int) -> list[str]:
    """Align cells in columns. The first few are names, and the rest are numbers."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return cell + space if column < names else space + cell

    return ["  ".join(pad(*cell) for cell in enumerate(row)) for row in rows]


def _width(cell: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in cell if not combining(c))
