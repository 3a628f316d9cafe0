"""Several small things in one column, so that a plain `min` or `max` can pick by time.

That is faster than an ordered aggregate, and every engine breaks ties in the same way.
"""

from typing import Any

import ibis

#: Small numbers are below this.
SMALL = 256
#: Added to a time in milliseconds, this gives it 16 digits, so that it sorts as text.
_DIGITS = 2 * 10**15


def packed(major: Any, small: Any) -> Any:
    """One integer that sorts by `major`, such as a time, and then by a small number."""
    return major * SMALL + small


def small_part(number: Any) -> Any:
    return number % SMALL


def major_part(number: Any) -> Any:
    return number // SMALL


def only(column: Any, where: Any) -> Any:
    """The column, and null where a condition fails, so that aggregates pass over those rows."""
    return ibis.ifelse(where, column, None)


def value_at_first(time: Any, small: Any) -> Any:
    """Aggregate to the small number at the least time, and of several to the least."""
    return small_part(packed(time, small).min())


def greatest_at_first(time: Any, small: Any) -> Any:
    """As `value_at_first`, but of several at that time to the greatest."""
    return SMALL - 1 - value_at_first(time, SMALL - 1 - small)


def value_at_last(time: Any, small: Any) -> Any:
    return small_part(packed(time, small).max())


def text_at_first(time: Any, text: Any) -> Any:
    return (time + _DIGITS).cast("string").concat(text).min().substr(len(str(_DIGITS)))
