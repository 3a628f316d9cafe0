"""What the table and the page both say."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta

from aioopenfeature.experiments import _verdicts, _words
from aioopenfeature.experiments._result import (
    ALPHA,
    Comparison,
    Findings,
    Outcome,
    Segment,
    SplitSummary,
)
from aioopenfeature.experiments._words import counted, quoted, visible

#: The keys of `Report.excluded`, each with its noun and the rest of its description.
_EXCLUSIONS = {
    "users_not_randomised": ("user", "whom no split placed"),
    "users_in_other_splits": ("user", "in another step or flag version"),
    "users_after_enrolment": ("user", "first exposed after enrolment ended"),
    "users_exposed_earlier": ("user", "exposed earlier"),
    "users_filtered_out": ("user", "with other attributes than `where` asks for"),
    "users_in_several_variants": ("user", "seen in several variants"),
    "users_with_open_window": ("user", "whose window is still open"),
    "fallback_evaluations": ("evaluation", "that fell back to the default"),
    "exposures_without_user": ("exposure", "with no user key"),
    "duplicate_events": ("duplicate event", ""),
    "events_before_exposure": ("event", "before the user's first exposure"),
    "events_after_window": ("event", "after the window"),
    "events_without_exposure": ("event", "with no exposure"),
    "skipped_lines": ("unreadable line", ""),
    "skipped_files": ("skipped file", ""),
}


def outcome(report: Findings, row: Comparison) -> Outcome:
    """What a comparison of the latest step, or of one of its segments, shows by itself."""
    if report.trusted:
        return _verdicts.outcome(row, report._formulas[row.metric])
    step = next(step for step in report.splits if step.analysed)
    is_harm = row in step.results and step_outcome(report, step, row) is Outcome.WORSE
    return Outcome.WORSE if is_harm and row.variant in report.decision.harmful else Outcome.WITHHELD


def sizes(users: Mapping[str, int], control: str | None = None) -> str:
    return ", ".join(
        f"{visible(variant)} {count:,}{' (control)' if variant == control else ''}"
        for variant, count in users.items()
    )


def exclusions(report: Findings) -> list[str]:
    return [
        f"{counted(report.excluded[name], noun)} {rest}".rstrip()
        for name, (noun, rest) in _EXCLUSIONS.items()
        if report.excluded[name]
    ]


def step_outcome(report: Findings, step: SplitSummary, row: Comparison) -> Outcome:
    """What a step's comparison counts for in the decision."""
    if step._fault or row in step._disputed:
        return Outcome.WITHHELD
    if row._is_doubtful:
        return Outcome.UNCLEAR
    return _verdicts.outcome(row, report._formulas[row.metric], step._correction)


def step_shares(step: SplitSummary) -> str:
    weights = _words.shares(step.weights) if step.weights else "no stated weights"
    return f"{weights}, with {step._remark}" if step._remark else weights


def step_dates(report: Findings, step: SplitSummary) -> str:
    span = max(s.last for s in report.splits) - report.splits[0].first
    return " to ".join(dict.fromkeys(when(time, span) for time in (step.first, step.last)))


def when(time: datetime, span: timedelta) -> str:
    """A time, as exactly as one within this span needs."""
    if span > timedelta(days=5):
        return f"{time:%Y-%m-%d}"
    return f"{time:%Y-%m-%d %H:%M}" if span > timedelta(minutes=10) else f"{time:%Y-%m-%d %X}"


def latest_step(report: Findings) -> SplitSummary | None:
    """The step that `results` is about, if there are others to tell it from."""
    return next(s for s in report.splits if s.analysed) if len(report.splits) > 1 else None


def difference(report: Findings, row: Comparison) -> str:
    """The absolute difference with its interval. A share's is in percentage points."""
    if row.difference is None:
        return _words.UNKNOWN
    scale, unit = (100, " points") if report._formulas[row.metric].is_share else (1, "")
    middle, *bounds = (
        f"{'+' * (value >= 0)}{_words.number(float(f'{scale * value:.3g}'))}"
        for value in (row.difference, *(row.difference_ci or ()))
    )
    return f"{middle}{unit} ({' to '.join(bounds)})" if bounds else f"{middle}{unit}"


def needs(report: Findings, row: Comparison) -> str | None:
    """What it takes to find the lift that was asked about, if one was."""
    if report._detect is None:
        return None
    lift = f"a lift of {report._detect * 100:.4g}%"
    if row.users_needed is None:
        return f"too little data to tell how long it takes to detect {lift}"
    if row.days_needed == 0:
        return f"there is enough data to detect {lift}"
    users = counted(row.users_needed, "more user")
    if row.days_needed is None:
        return f"to detect {lift} takes {users}, and the data gives no date for that"
    return f"to detect {lift} takes {users} and about {_duration(row.days_needed)} at this rate"


def _duration(days: float) -> str:
    if days < 1:
        return counted(math.ceil(days * 24), "more hour")
    return counted(math.ceil(days), "more day")


def interaction(
    report: Findings, attribute: str, segments: Mapping[str, Segment], of: Comparison
) -> str:
    """Say whether one metric and variant have the same lift in all of an attribute's segments."""
    rows = (row for segment in segments.values() for row in segment.results)
    same = (row for row in rows if (row.metric, row.variant) == (of.metric, of.variant))
    p = next((row.interaction_p_value for row in same), None)
    subject, name = f"the effect of {quoted(of.variant)}", visible(attribute)
    if not report.trusted:
        return f"No verdict on whether {subject} differs by {name}."
    if p is None:
        return f"Too little data to tell whether {subject} differs by {name}."
    if p < ALPHA:
        return f"The effect of {quoted(of.variant)} differs by {name} ({_words.p_is(p)})."
    return f"No clear sign that {subject} differs by {name} ({_words.p_is(p)})."
