"""The page's two kinds of plot, as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from html import escape

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._result import Comparison

#: Okabe and Ito's colours, which stay distinct for colour-blind readers. The control is grey.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DASHES = ("none", "7 3", "2 3")


def stroke(arm: int) -> str:
    """The attributes of an arm's line. Arm 0 is the control."""
    round_, colour = divmod(max(arm - 1, 0), len(_COLOURS))
    dashes = _DASHES[round_ % len(_DASHES)]
    return f'stroke="{_COLOURS[colour] if arm else "#666"}" stroke-dasharray="{dashes}"'


def intervals(rows: Sequence[Comparison], variants: Sequence[str]) -> str:
    """A dot for each lift, on a bar for its interval, beside a line at zero."""
    ticks = _ticks([0, *(bound for row in rows for bound in row.lift_ci or ())])
    labels = [f"{_short(r.metric, 22)} \N{MIDDLE DOT} {_short(r.variant, 18)}" for r in rows]
    left = 30 + 7 * max(map(len, labels))
    x = _scale(ticks[0], ticks[-1], left, 840)
    bottom = 34 * len(rows) + 14
    parts = []
    for tick in ticks:
        parts.append(_line(x(tick), 0, x(tick), bottom, f'class="{"grid" if tick else "zero"}"'))
        parts.append(_text(x(tick), bottom + 18, f"{tick * 100:+g}%" if tick else "0", "middle"))
    for n, row in enumerate(rows):
        y = 34 * n + 24
        parts.append(_text(0, y + 4, labels[n], "start"))
        if row.lift is None or row.lift_ci is None:
            why = "too little data" if row.p_value is None else "no interval"
            parts.append(_text(left + 6, y + 4, why, "start"))
            continue
        paint = stroke(variants.index(row.variant))
        tip = escape(f"{_words.lift(row.lift)} ({_words.interval(row.lift_ci)})")
        bar = _line(x(row.lift_ci[0]), y, x(row.lift_ci[1]), y, 'stroke-width="3"')
        dot = f'<circle cx="{x(row.lift):.1f}" cy="{y}" r="5" fill="white" stroke-width="3"/>'
        parts.append(f'<g class="interval" {paint}><title>{tip}</title>{bar}{dot}</g>')
    return _svg(880, bottom + 28, "Lifts with their 95% intervals", parts)


def over_time(
    title: str,
    series: Mapping[str, Sequence[tuple[datetime, float]]],
    label: Callable[[float], str],
) -> str:
    """A line for each arm, in the order of `series`."""
    points = [point for line in series.values() for point in line]
    if not points:
        return "<p>No users to plot.</p>"
    start, end = min(time for time, _ in points), max(time for time, _ in points)
    ticks = _ticks([0, *(value for _, value in points)])
    x = _scale(start.timestamp(), end.timestamp(), 70, 415)
    y = _scale(ticks[0], ticks[-1], 190, 10)
    parts = []
    for tick in ticks:
        parts.append(_line(70, y(tick), 415, y(tick), 'class="grid"'))
        parts.append(_text(62, y(tick) + 4, label(tick), "end"))
    for time, anchor in {start: "start", end: "end" if end > start else "middle"}.items():
        parts.append(_text(x(time.timestamp()), 212, _when(time, end - start), anchor))
    for arm, (variant, line) in enumerate(series.items()):
        if line:
            path = [(f"{x(time.timestamp()):.1f}", f"{y(value):.1f}") for time, value in line]
            parts.append(
                f'<g class="arm" {stroke(arm)} stroke-width="2" fill="none">'
                f"<title>{escape(_words.visible(variant))}</title>"
                f'<polyline points="{" ".join(map(",".join, path))}"/>'
                f'<circle cx="{path[-1][0]}" cy="{path[-1][1]}" r="3"/></g>'
            )
    return _svg(425, 222, f"{title} over time", parts)


def _when(time: datetime, span: timedelta) -> str:
    if span > timedelta(days=5):
        return f"{time:%Y-%m-%d}"
    return f"{time:%Y-%m-%d %H:%M}" if span > timedelta(minutes=10) else f"{time:%Y-%m-%d %X}"


def _short(name: str, most: int) -> str:
    name = _words.visible(name)
    return name if len(name) <= most else name[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _ticks(values: Sequence[float]) -> list[float]:
    """About five round numbers that span the values."""
    low, high = min(values), max(values)
    high = high if high - low > 1e-200 else low + 1
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(m * power for m in (1, 2, 5, 10) if (high - low) / (m * power) <= 6)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda v: start + (end - start) * ((v - low) / (high - low) if high > low else 0.5)


def _line(x1: float, y1: float, x2: float, y2: float, attributes: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" {attributes}/>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(width: int, height: int, description: str, parts: list[str]) -> str:
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}">'
        f"{''.join(parts)}</svg>"
    )
