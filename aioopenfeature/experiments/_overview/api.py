"""The public function. It loads the libraries of the extra only when it is called."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date

from aioopenfeature._extras import needs_extra
from aioopenfeature.experiments import _options, _plan
from aioopenfeature.experiments._api import Source
from aioopenfeature.experiments._metric import Metric
from aioopenfeature.experiments._overview.control import parse_controls
from aioopenfeature.experiments._overview.result import Overview


def overview(
    source: "Source | Sequence[Source]",
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    metrics: str | Metric | Iterable[str | Metric] = (),
    control: str | Mapping[str, str] | None = None,
    table: str | None = None,
    progress: Callable[[str], object] | None = None,
) -> Overview:
    """Say what is running, whether events are arriving, and whether anything is doing harm.

    The result has `flags`, `events` and `warnings`, and `to_dict()`, `to_html()` and `str()` as a
    report has. This blocks: keep it off an event loop.

    Args:
        source: Where the events are, as for `report`.
        since: Ignore everything before this. A date is its midnight, and no zone means UTC.
        until: Ignore everything from this moment on.
        metrics: What to decide each running split on, as for `report`. The tests are sequential,
            and share one 5% chance of a false alarm.
        control: The control of every split that has this variant, or a control for each flag's
            key. For any other flag the overview chooses one, and says why.
        table: The `PostgresExporter` table, when `source` is a connection string.
        progress: Called with a description of each stage of the work as it starts.

    Raises:
        ValueError: A name is not in the data, or the data cannot be read without guessing.
        OSError: A file, the bucket or the database cannot be reached.
        ImportError: The extra `[report]` is not installed.
    """
    controls = parse_controls(control)
    # Each flag gets a copy of this plan, with its own key and control.
    plan = _plan.Plan(
        flag="",
        control="",
        metrics=_plan.parse_metrics(metrics, may_be_empty=True),
        since=_options.parse_moment("since", since),
        until=_options.parse_moment("until", until),
        sequential=True,
    )
    with needs_extra("report", "The overview"):
        from aioopenfeature.experiments._overview.analysis import look_over
        from aioopenfeature.experiments._reading.sources import open_events

    progress = progress or (lambda step: None)
    with open_events(source, table, plan.detailed, progress) as (events, log):
        return look_over(events, plan, controls, log, progress)
