"""The report as a table for a terminal."""

import textwrap
from unicodedata import combining, east_asian_width

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._result import Report

_WIDTH = 88


def text(report: Report) -> str:
    warnings = list(report.warnings)
    alarm = []
    if report.sample_ratio_mismatch:
        alarm = ["!" * _WIDTH, *textwrap.wrap(warnings.pop(0), _WIDTH), "!" * _WIDTH]
    left_out = _words.exclusions(report)
    paragraphs = [
        alarm,
        [f"Flag: {_words.visible(report.flag)}", _words.arms(report), _words.sample_ratio(report)],
        _aligned(_words.table(report)) if report.results else [],
        [f"{_words.visible(metric)}: {verdict}" for metric, verdict in report.verdicts.items()],
        [f"Warning: {warning}" for warning in warnings],
        ["Left out:", *(f"  {line}" for line in left_out)] if left_out else [],
        report._method,
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - _width(cell))
        return cell + space if column < 2 else space + cell

    return ["  ".join(pad(*cell) for cell in enumerate(row)) for row in rows]


def _width(cell: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in cell if not combining(c))
