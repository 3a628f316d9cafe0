"""The public function. It loads the libraries of the extra only when it is called."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, TypeAlias

from aioopenfeature._support.extras import needs_extra
from aioopenfeature.experiments import _plan
from aioopenfeature.experiments._result import Report

if TYPE_CHECKING:
    import ibis

Source: TypeAlias = "str | os.PathLike[str] | ibis.Table"


def report(
    source: "Source | Sequence[Source]",
    *,
    flag: str,
    control: str,
    metrics: str | Iterable[str],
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
) -> Report:
    """Compare each variant of `flag` with `control`. This blocks: keep it off an event loop.

    Args:
        source: Folders, files or globs of exported events; a PostgreSQL connection string; or
            Ibis tables of one backend, where the join then runs.
        flag: The flag whose evaluations put users in arms.
        control: The variant that the others are compared with.
        metrics: `NAME` (the share of users who did it), `NAME:count` or `NAME:sum`.
        table: The `PostgresExporter` table, when `source` is a connection string.
        window: How long after a user's first exposure events count, such as `"72h"`.
        complete_windows: Leave out users whose window is still open.
        since: Ignore everything before this. A date is its midnight, and no zone means UTC.
        until: Ignore everything from this moment on.
        weights: The intended split, if it is not even.
        cap: Cap each user's count or sum at this percentile of those above zero.
        sequential: Give intervals and p-values that stay valid however often you look.
        dropped: How many events the SDK lost, to show beside a sample ratio mismatch.
        progress: Called with a description of each step as it starts.

    Raises:
        ValueError: A name is not in the data, or the data cannot be read without guessing.
        OSError: A file or the database cannot be reached.
        ImportError: The extra `[report]` is not installed.
    """
    plan = _plan.Plan(
        flag=_plan.check_name("flag", flag),
        control=_plan.check_name("control", control),
        labels=_plan.parse_labels(metrics),
        window=_plan.parse_window(window),
        complete_windows=complete_windows,
        since=_plan.parse_moment("since", since),
        until=_plan.parse_moment("until", until),
        weights=_plan.parse_weights(weights),
        cap=_plan.parse_cap(cap),
        sequential=sequential,
        dropped=dropped,
    )
    with needs_extra("report", "The experiment report"):
        from aioopenfeature.experiments._analysis import analyse
        from aioopenfeature.experiments._sources import open_events

    progress = progress or (lambda step: None)
    with open_events(source, table, progress) as (events, log):
        return analyse(events, plan, log, progress)
