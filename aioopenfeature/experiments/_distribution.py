"""An arm's values near a percentile, and that percentile's error.

The error is found as Deng, Knoblich and Lu do (2018): the share of events below the percentile is a
ratio over users, whose error the delta method gives, and the distribution turns that into a value.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy

#: Data with fewer distinct values, such as ratings, is on a scale of its own and is not rounded.
_FEWEST_DISTINCT = 10
#: An interval is lopsided if one side is this many times as long as half of the whole.
_LOPSIDED = 1.5


class Band(NamedTuple):
    """Some neighbours among an arm's values in order. Near the percentile it is one value."""

    #: How many events come before it, and how many up to its end.
    start: int
    end: int
    least: float
    greatest: float
    distinct: int
    #: The least distance from one of its values to the one before.
    gap: float | None


@attrs.frozen
class Rounding:
    """How a metric's values seem to have been rounded, as to whole milliseconds."""

    unit: float
    #: Ties at either end of the range are taken as real: they are zeros, or timeouts.
    ends: tuple[float, float]

    @classmethod
    def of(cls, arms: Sequence[Sequence[Band]]) -> "Rounding":
        bands = [band for arm in arms for band in arm]
        ends = min(band.least for band in bands), max(band.greatest for band in bands)
        if max(sum(band.distinct for band in arm) for arm in arms) < _FEWEST_DISTINCT:
            return cls(0.0, ends)
        return cls(min(band.gap for band in bands if band.gap is not None), ends)

    def spread(self, band: Band) -> tuple[float, float]:
        """A band's first and last values, once each tie is spread evenly over its unit."""
        if band.least in self.ends or band.greatest in self.ends:
            return band.least, band.greatest
        margin = self.unit / 2 * (1 - band.distinct / (band.end - band.start))
        return band.least - margin, band.greatest + margin


@attrs.frozen
class Distribution:
    #: The share of events that the percentile has below it.
    share: float
    events: int
    #: Places among the events in order, counted from 0, and the value at each.
    places: Sequence[int]
    values: Sequence[float]
    #: The standard error, by user or unit, of the share that is below the percentile.
    share_error: float

    @classmethod
    def of(
        cls, share: float, bands: Sequence[Band], rounding: Rounding, share_error: float
    ) -> "Distribution":
        points: dict[int, float] = {}
        for band in bands:
            points[band.start], points[band.end - 1] = rounding.spread(band)
        return cls(share, bands[-1].end, list(points), list(points.values()), share_error)

    @property
    def percentile(self) -> float:
        return self._at(self.share)

    def error(self, reach: float, towards: float) -> float:
        """The percentile's standard error, from its interval of `reach` errors each way.

        Beside a gap in the values, that interval is lopsided. If its longer side faces the value
        that it is compared with, then that side gives the error, or chance would look clear.
        """
        low = max(self.share - reach * self.share_error, 0)
        high = min(self.share + reach * self.share_error, 1)
        facing = high if towards > self.percentile else low
        slope, facing_slope = self._slope(low, high), self._slope(self.share, facing)
        error = self.share_error * (facing_slope if facing_slope > _LOPSIDED * slope else slope)
        # A value that lies in the interval must not be more errors away than its share is. After a
        # jump in the values, such as one to a timeout, the slope alone would put it at the edge.
        if error and self._at(low) <= towards <= self._at(high):
            errors_away = abs(self._share_at(towards) - self.share) / self.share_error
            error = max(error, abs(towards - self.percentile) / max(errors_away, 1))
        return error

    def _share_at(self, value: float) -> float:
        """The share at which the values first reach this one, going out from the percentile."""
        if value > self.percentile:
            after = bisect_left(self.values, value)
        else:
            after = bisect_right(self.values, value)
        around = slice(max(after - 1, 0), after + 1)
        place = numpy.interp(value, self.values[around], self.places[around])
        return float(place) / max(self.events - 1, 1)

    def _at(self, share: float) -> float:
        return float(numpy.interp(share * (self.events - 1), self.places, self.values))

    def _slope(self, start: float, end: float) -> float:
        return (self._at(end) - self._at(start)) / (end - start) if end != start else 0.0
