"""The overview for a terminal."""

from aioopenfeature.experiments._output.phrases import sizes
from aioopenfeature.experiments._output.text import aligned
from aioopenfeature.experiments._overview import phrases
from aioopenfeature.experiments._overview.findings import FlagSummary, Summaries
from aioopenfeature.experiments._words import counted, visible


def text(overview: Summaries) -> str:
    events = [[visible(e.name), f"{e.count:,}", phrases.when(e.last)] for e in overview.events]
    paragraphs = [
        [phrases.headline(overview)],
        [f"Warning: {warning}" for warning in overview.warnings],
        *(_flag(flag) for flag in overview.flags),
        aligned([["event", "count", "last"], *events], 1) if events else [],
        list(overview.method),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def _flag(flag: FlagSummary) -> list[str]:
    lines = phrases.remarks(flag)
    if flag.running:
        lines.append(f"Split: {phrases.split(flag)}")
    last = phrases.when(flag.last_exposure)
    lines.append(f"Users: {sizes(flag.users) or 'none'}; last exposure: {last}")
    if unsaid := [warning for warning in flag.warnings if warning not in lines]:
        lines.append(f"The page and the JSON have {counted(len(unsaid), 'warning')} about it.")
    return [f"{visible(flag.flag)}: {phrases.label(flag)}", *(f"  {line}" for line in lines)]
