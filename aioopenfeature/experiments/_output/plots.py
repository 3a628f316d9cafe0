"""The page's plots, as inline SVG."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from html import escape

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._output.phrases import when
from aioopenfeature.experiments._result import Interval

#: Okabe and Ito's colours, which stay distinct for colour-blind readers. Their green and red
#: are left out, because on this page those mean better and worse.
_COLOURS = ("#0072b2", "#e69f00", "#cc79a7", "#56b4e9")
_DASHES = ("none", "7 3", "2 3")


def stroke(arm: int) -> str:
    """The attributes of an arm's line. Arm 0 is the control."""
    dashes = _DASHES[max(arm - 1, 0) // len(_COLOURS) % len(_DASHES)]
    return f'stroke="{colour(arm)}" stroke-dasharray="{dashes}"'


def colour(arm: int) -> str:
    return _COLOURS[(arm - 1) % len(_COLOURS)] if arm else "#666"


def interval_bar(
    middle: float, bounds: Interval, reach: float, label: Callable[[float], str]
) -> str:
    """A dot on a bar, on an axis from `-reach` to `reach`. It takes its row's colour."""
    limit = _ticks([0, reach])[-1]
    x = _scale(-limit, limit, 6, 234)
    parts = [
        _line(6, 14, 234, 14, 'class="grid"'),
        _line(120, 2, 120, 26, 'class="zero"'),
        '<g class="interval">',
        _line(x(bounds[0]), 14, x(bounds[1]), 14, 'stroke-width="9"'),
        f'<circle cx="{x(middle):.1f}" cy="14" r="5.5" fill="white" stroke-width="2.5"/></g>',
        _text(0, 39, label(-limit), "start"),
        _text(120, 39, "0", "middle"),
        _text(240, 39, label(limit), "end"),
    ]
    return _svg(240, 42, f"95% interval: {label(bounds[0])} to {label(bounds[1])}", parts)


def percent(value: float) -> str:
    return f"{'+' * (value > 0)}{_words.number(value * 100)}%" if value else "0"


class _Axes:
    """A plot's frame: time from left to right, and round values from bottom to top."""

    def __init__(
        self, times: Sequence[datetime], values: Sequence[float], label: Callable[[float], str]
    ) -> None:
        start, end, ticks = min(times), max(times), _ticks([0, *values])
        self._x = _scale(start.timestamp(), end.timestamp(), 58, 392)
        self._y = _scale(ticks[0], ticks[-1], 150, 10)
        self._range = ticks[0], ticks[-1]
        self.parts = []
        for tick in ticks:
            y = self._y(tick)
            self.parts.append(_line(58, y, 392, y, f'class="{"grid" if tick else "zero"}"'))
            self.parts.append(_text(52, y + 4, label(tick), "end"))
        for time, anchor in {start: "start", end: "end" if end > start else "middle"}.items():
            self.parts.append(
                _text(self._x(time.timestamp()), 170, when(time, end - start), anchor)
            )

    def path(self, points: Iterable[tuple[datetime, float]]) -> list[str]:
        """Give coordinates. A value beyond the frame is drawn at its edge."""
        low, high = self._range
        return [
            f"{self._x(time.timestamp()):.1f},{self._y(min(max(value, low), high)):.1f}"
            for time, value in points
        ]

    def add_line(
        self, kind: str, arm: int, name: str, line: Iterable[tuple[datetime, float]]
    ) -> None:
        if path := self.path(line):
            x, y = path[-1].split(",")
            self.parts.append(
                f'<g class="{kind}" {stroke(arm)} stroke-width="2" fill="none">'
                f"<title>{escape(_words.visible(name))}</title>"
                f'<polyline points="{" ".join(path)}"/><circle cx="{x}" cy="{y}" r="3"/></g>'
            )


def arms_over_time(
    title: str,
    series: Mapping[str, Sequence[tuple[datetime, float]]],
    label: Callable[[float], str],
) -> str:
    """A line for each arm, in the order of `series`."""
    points = [point for line in series.values() for point in line]
    if not points:
        return "<p>No users to plot.</p>"
    axes = _Axes([time for time, _ in points], [value for _, value in points], label)
    for arm, (variant, line) in enumerate(series.items()):
        axes.add_line("arm", arm, variant, line)
    return _svg(400, 178, f"{title} over time", axes.parts)


def lift_over_time(
    title: str, series: Mapping[str, Sequence[tuple[datetime, float, Interval]]]
) -> str:
    """A line in its band for each arm but the first, which is the control."""
    if not any(series.values()):
        return "<p>There is no lift to plot.</p>"
    # The first intervals are very wide, and would flatten the rest.
    settled = [
        b for line in series.values() for *_, bounds in line[len(line) // 5 :] for b in bounds
    ]
    axes = _Axes([time for line in series.values() for time, *_ in line], settled, percent)
    for arm, (variant, line) in enumerate(series.items()):
        lows, highs = ([(time, bounds[n]) for time, _, bounds in line] for n in (0, 1))
        if outline := " ".join(axes.path([*lows, *reversed(highs)])):
            paint = colour(arm)
            axes.parts.append(
                f'<polygon class="band" points="{outline}" fill="{paint}" stroke="{paint}"/>'
            )
        axes.add_line("lift", arm, variant, [(time, lift) for time, lift, _ in line])
    return _svg(400, 178, f"{title} over time", axes.parts)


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
