"""The public function. It loads the libraries of the extra only when it is called."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, TypeAlias

from aioopenfeature._extras import needs_extra
from aioopenfeature.experiments import _options, _plan
from aioopenfeature.experiments._metric import Metric
from aioopenfeature.experiments._report import Report

if TYPE_CHECKING:
    import ibis

Source: TypeAlias = "str | os.PathLike[str] | ibis.Table"


def report(
    source: "Source | Sequence[Source]",
    *,
    flag: str,
    control: str,
    metrics: str | Metric | Iterable[str | Metric],
    table: str | None = None,
    window: timedelta | str | None = None,
    complete_windows: bool = False,
    since: date | str | None = None,
    until: date | str | None = None,
    weights: Mapping[str, float] | None = None,
    cap: float | None = None,
    sequential: bool = False,
    dropped: int | None = None,
    progress: Callable[[str], object] | None = None,
    split: int | None = None,
    version: str | int | None = None,
    where: Mapping[str, object] | None = None,
    segments: str | Iterable[str] = (),
    cuped: timedelta | str | None = None,
    enrol_until: date | str | None = None,
    new_users_only: bool = False,
    detect: float | str | None = None,
) -> Report:
    """Compare each variant of `flag` with `control`. This blocks: keep it off an event loop.

    Args:
        source: Folders, files or globs of exported events; a PostgreSQL connection string; or
            Ibis tables of one backend, where the join then runs.
        flag: The flag whose evaluations put users in arms.
        control: The variant that the others are compared with.
        metrics: `NAME` (the share of users who did it), `NAME:count`, `NAME:sum`, `NAME:mean`,
            `NAME:p95` (any percentile), or a `Metric`. `:lower` or `:higher` at the end of a name
            says which way is better.
        table: The `PostgresExporter` table, when `source` is a connection string.
        window: How long after a user's first exposure events count, such as `"72h"`.
        complete_windows: Leave out users whose window is still open.
        since: Ignore everything before this. A date is its midnight, and no zone means UTC.
        until: Ignore everything from this moment on.
        weights: The intended split. The default is what the exposures say, or else even.
        cap: Cap each user's count or sum at this percentile, on each side of zero.
        sequential: Give intervals and p-values that stay valid however often you look.
        dropped: How many events the SDK lost, to show beside a sample ratio mismatch.
        progress: Called with a description of each stage of the work as it starts.
        split: Decide on this one of the flag's steps alone, by its number in the report.
        version: Use only exposures of this flag version.
        where: Keep the users whose first exposure has these attributes.
        segments: Break the results down by these attributes of each user's first exposure.
        cuped: How far before a user's first exposure to take each metric as its own covariate.
        enrol_until: Take no new users from this moment on, while their events go on counting.
        new_users_only: Leave out users who were exposed before `since`, or before their step.
        detect: A lift, such as `0.05` or `"5%"`. Each result then has the further `users_needed`
            and `days_needed` to find it 80% of the time.

    Raises:
        ValueError: A name is not in the data, or the data cannot be read without guessing.
        OSError: A file or the database cannot be reached.
        ImportError: The extra `[report]` is not installed.
    """
    plan = _plan.Plan(
        flag=_options.check_name("flag", flag),
        control=_options.check_name("control", control),
        metrics=_plan.parse_metrics(metrics),
        window=_options.parse_length("window", window),
        complete_windows=complete_windows,
        since=_options.parse_moment("since", since),
        until=_options.parse_moment("until", until),
        weights=_options.parse_weights(weights),
        cap=_options.parse_cap(cap),
        sequential=sequential,
        dropped=dropped,
        split=split,
        version=_plan.parse_version(version),
        where=_options.parse_where(where),
        segments=_plan.parse_segments(segments),
        cuped=_options.parse_length("cuped", cuped),
        enrol_until=_options.parse_moment("enrol_until", enrol_until),
        new_users_only=new_users_only,
        detect=_options.parse_detect(detect),
    )
    with needs_extra("report", "The experiment report"):
        from aioopenfeature.experiments._analysis import analyse
        from aioopenfeature.experiments._reading.sources import open_events

    progress = progress or (lambda step: None)
    with open_events(source, table, plan.detailed, progress) as (events, log):
        return analyse(events, plan, log, progress)
