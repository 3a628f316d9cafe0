"""The overview as one page, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._output.marks import document, html_name, mark
from aioopenfeature.experiments._output.phrases import sizes, step_outcome
from aioopenfeature.experiments._overview import phrases
from aioopenfeature.experiments._overview.findings import (
    Attention,
    EventSummary,
    FlagSummary,
    Summaries,
)
from aioopenfeature.experiments._report import Report

#: A class that gives the colour, and a sign for colour-blind readers and for print.
_TONES = {
    Attention.HARMFUL: ("worse", "\N{BALLOT X}"),
    Attention.NO_VERDICT: ("caution", "!"),
    Attention.READY: ("better", "\N{CHECK MARK}"),
    Attention.RUNNING: ("unclear", ""),
    Attention.NOT_RUNNING: ("note", ""),
}
_STYLE = """
.flag { display: grid; grid-template-columns: 1.15fr 1fr; gap: .3rem 2rem; margin: .6rem 0;
  padding: .6rem .9rem; border: 1px solid #dfe2e6; border-left: 6px solid var(--tone);
  border-radius: 4px; break-inside: avoid; font-variant-numeric: tabular-nums }
.flag > *, .line > * { min-width: 0 }
.flag h3 { margin: 0 }
.flag details { grid-column: 1 / -1; font-size: .85rem }
.flag summary { color: #8a5a00; cursor: pointer }
.result strong { color: var(--tone) }
.line { display: grid; grid-template-columns: 1fr 2fr 8.5rem; gap: .1rem 1rem; padding: .4rem 0;
  border-bottom: 1px solid #dfe2e6; font-variant-numeric: tabular-nums }
.line > :last-child { text-align: right }
@media screen and (max-width: 720px) {
  .flag { grid-template-columns: 1fr }
  .line { grid-template-columns: 1fr 8.5rem }
  .line > :nth-child(2) { grid-column: 1 / -1; grid-row: 2 }
}
"""


def page(overview: Summaries) -> str:
    def those(*needs: Attention) -> list[FlagSummary]:
        return [flag for flag in overview.flags if flag.attention in needs]

    tone = _TONES[min((flag.attention for flag in overview.flags), default=Attention.RUNNING)][0]
    urgent = those(Attention.HARMFUL, Attention.NO_VERDICT, Attention.READY)
    body = [
        f'<header class="{tone}"><p class="decision">{phrases.headline(overview)}</p></header>',
        *(f'<p class="warning" role="alert">{escape(text)}</p>' for text in overview.warnings),
        *_section("Needs attention", [_card(flag) for flag in urgent]),
        *_section("Running", [_card(flag) for flag in those(Attention.RUNNING)]),
        *_section("Events", [_event(event) for event in overview.events]),
        *_section("Flags with no running split", [_idle(f) for f in those(Attention.NOT_RUNNING)]),
        f'<p class="aside">{escape(" ".join(overview.method))}</p>',
    ]
    return document("Overview of flags and events", body, _STYLE)


def _section(heading: str, parts: Sequence[str]) -> list[str]:
    return [f"<h2>{heading}</h2>", *parts] if parts else []


def _card(flag: FlagSummary) -> str:
    tone, sign = _TONES[flag.attention]
    first, *rest = remarks = phrases.remarks(flag)
    facts = [
        *([f"Split: {phrases.split(flag)}"] if flag.running else []),
        f"Users: {sizes(flag.users) or 'none'}",
        f"Last exposure: {phrases.when(flag.last_exposure)}",
    ]
    parts = [
        f'<section class="flag {tone}"><div><h3>{html_name(flag.flag)} ',
        f'<span class="mark">{sign} {phrases.label(flag)}</span></h3><p>{escape(first)}</p>',
        *(f"<small>{escape(line)}</small>" for line in rest),
        "</div><div>",
        *(_results(flag.report) if flag.report else ()),
        *(f"<small>{escape(fact)}</small>" for fact in facts),
        "</div>",
    ]
    if unsaid := [warning for warning in flag.warnings if warning not in remarks]:
        parts.append(f"<details><summary>{_words.counted(len(unsaid), 'warning')}</summary>")
        parts += [*(f"<p>{escape(warning)}</p>" for warning in unsaid), "</details>"]
    return "".join([*parts, "</section>"])


def _results(report: Report) -> Iterator[str]:
    """The latest step's comparisons, each marked with what it counts for in the decision."""
    step = next(step for step in report.splits if step.analysed)
    if len(report.splits) > 1:
        yield f"<small>In step {step.number} of {len(report.splits)}:</small>"
    for row in step.results:
        formula, outcome = report._formulas[row.metric], step_outcome(report, step, row)
        variant = f" with {html_name(row.variant)}" if len(report.users) > 2 else ""
        yield (
            f'<p class="result {outcome.name.lower()}">{html_name(row.metric)}{variant}: '
            f"{formula.show(row.control_mean)} \N{RIGHTWARDS ARROW} "
            f"<strong>{formula.show(row.mean)}</strong> {mark(outcome)}</p>"
        )


def _event(event: EventSummary) -> str:
    stopped = ' <span class="mark caution">! stopped</span>' if event.stopped else ""
    count = _words.counted(event.count, "event")
    return _line(f"<b>{html_name(event.name)}</b>{stopped}", count, phrases.when(event.last))


def _idle(flag: FlagSummary) -> str:
    about = f"{escape(flag.note)}<small>Users: {escape(sizes(flag.users)) or 'none'}</small>"
    return _line(f"<b>{html_name(flag.flag)}</b>", about, phrases.when(flag.last_exposure))


def _line(name: str, about: str, last: str) -> str:
    return f'<div class="line"><div>{name}</div><div>{about}</div><small>{last}</small></div>'
