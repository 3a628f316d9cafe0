"""Numbers and findings as words, shared by the table and the page."""

from collections.abc import Iterable, Mapping, Sequence

from aioopenfeature.experiments._plan import UNITS, Metric, Plan, to_datetime
from aioopenfeature.experiments._result import Comparison, Report

#: The keys of `Report.excluded`, each with its noun and the rest of its description.
EXCLUSIONS = {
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
UNKNOWN = "-"


def visible(name: str) -> str:
    """Spell out characters that would move the cursor, reorder the text or show as nothing."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in name)


def listing(names: Iterable[str], most: int = 50) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return (", ".join(map(repr, ordered[:most])) or "none") + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def mean(value: float | None, metric: Metric) -> str:
    if value is None:
        return UNKNOWN
    if metric.measure != "share":
        return number(value)
    return f"{value * 100:.2g}%" if 0 < value < 0.001 else f"{value:.2%}"


def lift(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:+.2%}" if abs(value) < 0.01 else f"{value:+,.1%}"


def interval(bounds: tuple[float, float] | None) -> str:
    return UNKNOWN if bounds is None else f"{lift(bounds[0])} to {lift(bounds[1])}"


def p_value(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.0001" if value < 0.0001 else f"{value:.4f}"


def _p_is(value: float) -> str:
    return "p < 0.0001" if value < 0.0001 else f"p = {p_value(value)}"


def table(report: Report) -> list[list[str]]:
    """The results as cells, under a row of headings. The first two columns are names."""
    metrics = {metric.label: metric for metric in report._metrics}
    rows = [["metric", "variant", "control", "mean", "lift", "95% interval", "p", "adjusted p"]]
    rows += [
        [
            visible(row.metric),
            visible(row.variant),
            mean(row.control_mean, metrics[row.metric]),
            mean(row.mean, metrics[row.metric]),
            lift(None if row.p_value is None else row.lift),
            "too little data" if row.p_value is None else interval(row.lift_ci),
            p_value(row.p_value),
            p_value(row.adjusted_p_value),
        ]
        for row in report.results
    ]
    return rows if len(report.users) > 2 else [row[:-1] for row in rows]


def arms(report: Report) -> str:
    sizes = ", ".join(
        f"{visible(variant)} {users:,}{' (control)' if variant == report.control else ''}"
        for variant, users in report.users.items()
    )
    return f"Users: {sizes}"


def sample_ratio(report: Report) -> str:
    if report.srm_p_value is None:
        return "Sample ratio: too little data to check"
    outcome = "MISMATCH" if report.sample_ratio_mismatch else "no mismatch"
    return f"Sample ratio: {outcome} ({_p_is(report.srm_p_value)})"


def exclusions(report: Report) -> list[str]:
    return [
        f"{counted(report.excluded[name], noun)} {rest}".rstrip()
        for name, (noun, rest) in EXCLUSIONS.items()
        if report.excluded[name]
    ]


def mismatch(users: Mapping[str, int], p: float, plan: Plan, excluded: Mapping[str, int]) -> str:
    weights = plan.weights or dict.fromkeys(users, 1.0)
    split = ", ".join(
        f"{visible(variant)} has {count / sum(users.values()):.1%} of the users instead of "
        f"{weights[variant] / sum(weights.values()):.1%}"
        for variant, count in users.items()
    )
    dropped = (
        "the SDK's stats() has the count of dropped events"
        if plan.dropped is None
        else f"the SDK dropped {counted(plan.dropped, 'event')}"
    )
    return (
        f"SAMPLE RATIO MISMATCH: {split} ({_p_is(p)}). Do not trust these results. "
        f"{'' if plan.weights else 'If the split is meant to be uneven, give its weights. '}"
        f"Lost events can cause this: {counted(excluded['skipped_lines'], 'line')} and "
        f"{counted(excluded['skipped_files'], 'file')} were skipped here, and {dropped}."
    )


def verdict(metric: Metric, rows: Sequence[Comparison], control: str, *, trusted: bool) -> str:
    """One sentence. It says higher or lower: only the reader knows which is better."""
    if not trusted:
        return "No verdict, because the sample ratio mismatch makes the comparison unreliable."
    if not rows:
        return f"Too little data: only {_quoted(control)} has users."
    clear_first = sorted(rows, key=lambda row: not row._direction)
    sentence = "; ".join(_finding(metric, row, _quoted(control)) for row in clear_first)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _quoted(variant: str) -> str:
    return f'"{visible(variant)}"'


def _finding(metric: Metric, row: Comparison, control: str) -> str:
    variant = _quoted(row.variant)
    if row.p_value is None:
        return f"too little data to compare {variant} with {control} ({row._untested})"
    if not row._direction:
        return f"no clear difference between {variant} and {control}"
    way = "higher" if row._direction > 0 else "lower"
    if row.lift is None or row.lift_ci is None:
        means = f"{mean(row.mean, metric)} against {mean(row.control_mean, metric)}"
        return f"{variant} is {way} than {control} ({means})"
    return f"{variant} is {lift(row.lift)[1:]} {way} than {control}"


def method(plan: Plan, variants: int, caps: Mapping[str, float]) -> tuple[str, ...]:
    """How the numbers were made, so that a saved report explains itself."""
    notes = [
        "Always-valid test: look as often as you like."
        if plan.sequential
        else "Fixed test: valid for one look. To look every day, use --sequential."
    ]
    if variants > 2:
        notes.append("Verdicts use p-values adjusted for several variants; intervals are not.")
    if plan.window is not None:
        whole = (unit for unit in "dhm" if plan.window % UNITS[unit] == 0)
        unit = next(whole, "s")
        notes.append(f"Window: {plan.window / UNITS[unit]:g}{unit} from a user's first exposure.")
    for word, moment in (("From", plan.since), ("Before", plan.until)):
        if moment is not None:
            notes.append(f"{word} {to_datetime(moment):%Y-%m-%d %H:%M:%S} UTC.")
    notes += [f"{visible(name)} is capped at {number(cap)} a user." for name, cap in caps.items()]
    return tuple(notes)
