"""What the table and the page both say."""

from collections.abc import Iterator, Mapping

from aioopenfeature.experiments import _verdicts, _words
from aioopenfeature.experiments._result import ALPHA, Comparison, Findings, Outcome, Segment
from aioopenfeature.experiments._words import counted, quoted, visible

#: The keys of `Report.excluded`, each with its noun and the rest of its description.
_EXCLUSIONS = {
    "users_not_randomised": ("user", "whom no split placed"),
    "users_in_other_splits": ("user", "in another split or flag version"),
    "users_after_enrolment": ("user", "first exposed after enrolment ended"),
    "users_exposed_earlier": ("user", "exposed earlier"),
    "users_filtered_out": ("user", "with other attributes than --where asks for"),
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
    return (
        _verdicts.outcome(row, report._formulas[row.metric]) if report.trusted else Outcome.WITHHELD
    )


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


def splits(report: Findings) -> Iterator[str]:
    """Describe each split, if there are several."""
    for split in report.splits if len(report.splits) > 1 else ():
        weights = _words.shares(split.weights) if split.weights else "no stated weights"
        yield (
            f"{split.number}: {weights}; {split.first.date()} to {split.last.date()}; users: "
            f"{sizes(split.users)}{'; analysed here' if split.analysed else ''}"
        )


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
