"""The page's section on the flag's steps: each on one calendar, with its share and its result."""

from collections.abc import Iterator
from datetime import datetime
from html import escape

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._output import phrases, plots
from aioopenfeature.experiments._output.marks import html_name, mark
from aioopenfeature.experiments._result import Comparison, Findings, SplitSummary


def section(report: Findings) -> Iterator[str]:
    if len(report.splits) < 2:
        return
    start, end = report.splits[0].first, max(step.last for step in report.splits)
    dates = "".join(f"<span>{phrases.when(time, end - start)}</span>" for time in (start, end))
    yield '<h2>Steps</h2><p class="aside">Each step is a comparison of its own. Its bar shows when '
    yield "it ran (UTC), and is filled as high as the share that did not get the control.</p>"
    yield f'<div class="step"><div></div><div class="calendar">{dates}</div><div></div></div>'
    for step in report.splits:
        results = "".join(_result(report, step, row) for row in step.results)
        if step._fault:
            results += f"<small>Because of {escape(step._fault)}.</small>"
        yield (
            f'<div class="step"><div><b>Step {step.number}</b> {escape(phrases.step_shares(step))}'
            f"<small>{phrases.step_dates(report, step)}</small>"
            f"<small>{_words.counted(sum(step.users.values()), 'user')}</small></div>"
            f'<div class="track">{_bar(report, step, start, end)}</div>'
            f"<div>{results or '<small>Nothing to compare.</small>'}</div></div>"
        )


def _bar(report: Findings, step: SplitSummary, start: datetime, end: datetime) -> str:
    def place(time: datetime) -> float:
        return 100 * (min(time, end) - start) / (end - start) if end > start else 0.0

    left, right = min(place(step.first), 99), place(step._end or step.last)
    # An arm has the colour of its line in the plots, which are of the latest step.
    arms = list(dict.fromkeys([*report.users, *(v for s in report.splits for v in s.users)]))
    shares = step.weights or step.users
    fills = "".join(
        f'<i style="height:{100 * shares[variant] / sum(shares.values()):.1f}%;'
        f'background:{plots.colour(arm)}"></i>'
        for arm, variant in enumerate(arms)
        if variant != report.control and shares.get(variant)
    )
    position = f"left:{left:.2f}%;width:{max(right - left, 0):.2f}%"
    return f'<div class="span" style="{position}">{fills}</div>'


def _result(report: Findings, step: SplitSummary, row: Comparison) -> str:
    outcome, formula = phrases.step_outcome(report, step, row), report._formulas[row.metric]
    has_several_arms = len({other.variant for other in step.results}) > 1
    arm = f" with {html_name(row.variant)}" if has_several_arms else ""
    if row.lift_ci is not None:
        size = _words.lift(row.lift)
    else:
        size = f"{formula.show(row.control_mean)} \N{RIGHTWARDS ARROW} {formula.show(row.mean)}"
    return (
        f'<p class="{outcome.name.lower()}">{html_name(row.metric)}{arm} '
        f"<strong>{size}</strong> {mark(outcome)}</p>"
    )
