"""The steps of a report, in order: check the names, join, compare, and put it in words."""

from collections.abc import Callable, Iterator, Mapping

from aioopenfeature.experiments import _words
from aioopenfeature.experiments._columns import Events
from aioopenfeature.experiments._join import Survey, Totals, join, survey
from aioopenfeature.experiments._log import ReadingLog
from aioopenfeature.experiments._plan import Metric, Plan, to_datetime
from aioopenfeature.experiments._result import Comparison, Point, Report, is_mismatch
from aioopenfeature.experiments._statistics import Sample, compare, sample_ratio_p_value
from aioopenfeature.experiments._words import counted, listing, visible

#: Above this share of users in several variants, the assignment itself is in doubt.
_MOST_MIXED = 0.01
_MOST_VARIANTS = 100


def analyse(
    events: Events, plan: Plan, log: ReadingLog, progress: Callable[[str], object]
) -> Report:
    progress("Finding flags and events")
    found = survey(events, plan)
    if found.unusable:
        log.lines["rows with no kind, key or time"] += found.unusable
    metrics = tuple(Metric.parse(label, found.events) for label in plan.labels)
    if problem := _unknown_name(plan, metrics, found):
        raise ValueError(" ".join([f"{problem}.", *log.warnings()]).removesuffix("."))

    progress("Joining exposures to events")
    totals = join(events, plan, metrics, found)
    others = {*found.variants, *(plan.weights or ())} - {plan.control}
    variants = [plan.control, *sorted(others)]
    arms, timeline = {}, {}
    for variant in variants:
        arms[variant], timeline[variant] = _add_up(totals.cohorts.get(variant, {}), len(metrics))
    users = {variant: samples[0].users for variant, samples in arms.items()}
    srm_p_value = sample_ratio_p_value(users, plan.weights)
    mismatch = is_mismatch(srm_p_value)

    results: list[Comparison] = []
    verdicts = {}
    for n, metric in enumerate(metrics):
        samples = {variant: arms[variant][n] for variant in variants}
        rows = compare(metric, samples, plan.control, sequential=plan.sequential)
        verdicts[metric.label] = _words.verdict(metric, rows, plan.control, trusted=not mismatch)
        results += rows

    excluded = {name: totals.counts[name] for name in _words.EXCLUSIONS} | {
        "fallback_evaluations": found.evaluations[None],
        "skipped_lines": log.lines.total(),
        "skipped_files": len(log.files),
    }
    warnings = [*log.warnings(), *_doubts(totals, sum(users.values()))]
    if mismatch:
        warnings.insert(0, _words.mismatch(users, srm_p_value or 0, plan, excluded))
    elif plan.dropped:
        warnings.append(f"The SDK dropped {counted(plan.dropped, 'event')}.")
    return Report(
        flag=plan.flag,
        control=plan.control,
        users=users,
        excluded=excluded,
        srm_p_value=srm_p_value,
        results=tuple(results),
        verdicts=verdicts,
        warnings=tuple(warnings),
        metrics=metrics,
        method=_words.method(plan, len(variants), totals.caps),
        timeline=timeline,
    )


def _unknown_name(plan: Plan, metrics: tuple[Metric, ...], found: Survey) -> str | None:
    variants = set(found.variants)
    if not found.flags and not found.events:
        return "the source holds no events"
    if plan.flag not in found.flags:
        return f"no evaluation of the flag {plan.flag!r}; flags in the data: {listing(found.flags)}"
    if not found.evaluations:
        return f"no evaluation of {plan.flag!r} falls between since and until"
    if not variants:
        return f"every evaluation of {plan.flag!r} fell back to the default: nobody was exposed"
    if len(variants) > _MOST_VARIANTS:
        return f"{plan.flag!r} has {len(variants):,} variants; the limit is {_MOST_VARIANTS}"
    if plan.control not in variants:
        return f"nobody got the control {plan.control!r}; variants in the data: {listing(variants)}"
    if plan.weights is not None and (missing := variants - set(plan.weights)):
        return f"weights leave out {listing(missing)}; variants in the data: {listing(variants)}"
    for metric in metrics:
        if metric.event not in found.events:
            return (
                f"no event for the metric {metric.label!r} (write NAME, NAME:count or NAME:sum); "
                f"events in the data: {listing(found.events)}"
            )
    return None


def _add_up(
    cohorts: Mapping[int, list[Sample]], metrics: int
) -> tuple[list[Sample], tuple[Point, ...]]:
    """Return an arm's sample for each metric, and how it grew."""
    samples = [Sample()] * metrics
    points = []
    for start, cohort in sorted(cohorts.items()):
        samples = [so_far + new for so_far, new in zip(samples, cohort, strict=True)]
        means = tuple(sample.mean for sample in samples)
        points.append(Point(to_datetime(start), samples[0].users, means))
    return [sample.settled() for sample in samples], tuple(points)


def _doubts(totals: Totals, users: int) -> Iterator[str]:
    mixed = totals.counts["users_in_several_variants"]
    everybody = users + mixed + totals.counts["users_with_open_window"]
    if mixed > _MOST_MIXED * everybody:
        yield (
            f"{mixed / everybody:.1%} of users were seen in several variants and left out. "
            "If the split changed, use --since or --until."
        )
    if still_open := totals.counts["open_windows"]:
        yield (
            f"The window is still open for {counted(still_open, 'user')}; "
            "--complete-windows leaves them out."
        )
    for label, count in totals.valueless.items():
        if count:
            warning = f"{visible(label)} counts {counted(count, 'event')} with no number as 0."
            if not totals.valued[label]:
                warning += (
                    " None has one: either no value was tracked, or these are GO Feature Flag's "
                    "Parquet files, which lose it."
                )
            yield warning
