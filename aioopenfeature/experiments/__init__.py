"""Did the variant win? `report` joins exported exposures to tracking events and compares arms."""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(__name__):
    from aioopenfeature.experiments._api import report as report
    from aioopenfeature.experiments._metric import Metric as Metric
    from aioopenfeature.experiments._report import Report as Report
