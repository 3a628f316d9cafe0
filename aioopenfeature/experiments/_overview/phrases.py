"""The sentences that the overview's text and page share."""

from collections import Counter
from datetime import datetime

from aioopenfeature.experiments._overview.findings import Attention, FlagSummary, Summaries
from aioopenfeature.experiments._words import UNKNOWN, counted, joined, shares


def headline(overview: Summaries) -> str:
    needs = Counter(flag.attention for flag in overview.flags)
    running = sum(flag.running for flag in overview.flags)
    sentence = f"{counted(running, 'split')} running in {counted(len(overview.flags), 'flag')}"
    found = [
        f"{needs[attention]:,} {words}"
        for attention, words in (
            (Attention.HARMFUL, "doing harm"),
            (Attention.NO_VERDICT, "with no verdict"),
            (Attention.READY, "ready to ship"),
        )
        if needs[attention]
    ]
    if found:
        return f"{sentence}: {joined(found)}."
    is_watched = any(flag.decision for flag in overview.flags)
    return f"{sentence}: no clear harm." if is_watched else f"{sentence}."


def label(flag: FlagSummary) -> str:
    return {
        Attention.HARMFUL: "harmful",
        Attention.NO_VERDICT: "no verdict",
        Attention.READY: "ship",
        Attention.RUNNING: "wait" if flag.decision else "running",
        Attention.NOT_RUNNING: "no split",
    }[flag.attention]


def split(flag: FlagSummary) -> str:
    if flag.weights:
        return shares(flag.weights)
    return "no stated weights" if flag.running else UNKNOWN


def when(time: datetime | None) -> str:
    return "never" if time is None else f"{time:%Y-%m-%d %H:%M}"


def remarks(flag: FlagSummary) -> list[str]:
    """The lines of the decision and the note, each once."""
    lines = flag.decision.text.split("\n") if flag.decision else []
    return list(dict.fromkeys([*lines, flag.note]))
