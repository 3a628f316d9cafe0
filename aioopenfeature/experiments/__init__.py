"""Did the variant win? `report` joins exported exposures to tracking events and compares arms."""

from aioopenfeature.experiments._report import report
from aioopenfeature.experiments._result import Report

__all__ = ["Report", "report"]
