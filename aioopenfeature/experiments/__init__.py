"""Did the variant win? `report` joins exported exposures to tracking events and compares arms.

`overview` does so for every split that is running, with no flag named.
"""

from typing import TYPE_CHECKING

from aioopenfeature._lazy import lazy_exports as _lazy_exports

if TYPE_CHECKING:
    from aioopenfeature.experiments._api import report
    from aioopenfeature.experiments._metric import Metric
    from aioopenfeature.experiments._overview.api import overview
    from aioopenfeature.experiments._report import Report
    from aioopenfeature.experiments._result import Decision
else:
    __getattr__, __dir__ = _lazy_exports(
        __name__,
        {
            "Decision": "._result",
            "Metric": "._metric",
            "Report": "._report",
            "overview": "._overview.api",
            "report": "._api",
        },
    )

__all__ = [
    "Decision",
    "Metric",
    "Report",
    "overview",
    "report",
]
