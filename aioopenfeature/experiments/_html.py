"""The report as one page, with no script and nothing to fetch."""

from collections.abc import Iterable, Iterator
from html import escape

from aioopenfeature.experiments import _plots, _words
from aioopenfeature.experiments._result import Report

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
  max-width: 880px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin-bottom: .3rem }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
p { margin: .4rem 0 }
.alarm, .warning { padding: .7rem 1rem; border-radius: 4px; margin: .8rem 0 }
.alarm { background: #b00020; color: white; font-weight: 600; font-size: 1.1rem }
.warning { background: #fff3cd }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #ddd; text-align: right;
  white-space: nowrap }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left; white-space: normal; min-width: 6rem }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr));
  gap: 1rem 30px }
figure { margin: 0 }
figcaption { font-weight: 600 }
svg { width: 100% }
svg text { font-size: 12px; fill: #444 }
.wide svg { min-width: 640px }
.key { margin-right: 1.2rem }
.key svg { width: 26px; height: 10px }
.grid { stroke: #e6e6e6 }
.zero { stroke: #1c1c1c }
"""


def page(report: Report) -> str:
    flag = escape(_words.visible(report.flag))
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta http-equiv="Content-Security-Policy"'
            " content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Experiment: {flag}</title><style>{_STYLE}</style></head><body>",
            f"<h1>Experiment: {flag}</h1>",
            *_summary(report),
            *_results(report),
            *_over_time(report),
            *_list("Left out", _words.exclusions(report)),
            *_list("Method", report._method),
            "</body></html>\n",
        ]
    )


def _summary(report: Report) -> Iterator[str]:
    for n, warning in enumerate(report.warnings):
        style = "alarm" if n == 0 and report.sample_ratio_mismatch else "warning"
        yield f'<p class="{style}" role="alert">{escape(warning)}</p>'
    yield f"<p>{escape(_words.arms(report))}. {escape(_words.sample_ratio(report))}.</p>"
    yield "<h2>Verdicts</h2>"
    for metric, verdict in report.verdicts.items():
        yield f"<p><b>{escape(_words.visible(metric))}:</b> {escape(verdict)}</p>"


def _results(report: Report) -> Iterator[str]:
    if not report.results:
        return
    yield f"<h2>Lift over {escape(_words.visible(report.control))}</h2>"
    plot = _plots.intervals(report.results, list(report.users))
    yield f'<div class="scroll wide">{plot}</div><div class="scroll"><table>'
    for n, row in enumerate(_words.table(report)):
        tag = "td" if n else "th"
        yield f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
    yield "</table></div>"


def _over_time(report: Report) -> Iterator[str]:
    yield "<h2>Each arm over time</h2>"
    yield "<p>Each point takes in all users who were first exposed up to that time (UTC).</p><p>"
    for arm, variant in enumerate(report.users):
        line = f'<line x2="26" y1="5" y2="5" stroke-width="3" {_plots.stroke(arm)}/>'
        yield f'<span class="key"><svg>{line}</svg> {escape(_words.visible(variant))}</span>'
    yield '</p><div class="plots">'
    timeline = report._timeline.items()
    for n, metric in enumerate(report._metrics):
        means = {arm: [(p.time, p.means[n]) for p in points] for arm, points in timeline}
        label = (lambda share: f"{share * 100:g}%") if metric.measure == "share" else _words.number
        title = _words.visible(metric.label)
        yield _figure(title, _plots.over_time(title, means, label))
    users = {arm: [(p.time, float(p.users)) for p in points] for arm, points in timeline}
    yield _figure("Users", _plots.over_time("Users", users, _words.number))
    yield "</div>"


def _figure(title: str, plot: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{plot}</figure>"


def _list(heading: str, lines: Iterable[str]) -> Iterator[str]:
    if items := "".join(f"<li>{escape(line)}</li>" for line in lines):
        yield f"<h2>{heading}</h2><ul>{items}</ul>"
