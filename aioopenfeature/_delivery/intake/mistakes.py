"""Warnings about callers' mistakes, which would otherwise pass in silence."""

from typing import Any

from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import Throttle, logger
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.redact import redact, scalars
from aioopenfeature.errors import ErrorCode

#: The most warnings in a minute. One that is held back is given when its mistake recurs.
_PER_MINUTE = 20
#: Past this many, the mistakes that were warned of are forgotten, and so warned of again.
_REMEMBERED = 10_000


def without_values(message: object, *holders: object) -> str:
    """Put a message in one line, without credentials or any value that is in `holders`."""
    try:
        text = str(message)
    except Exception:
        return type(message).__name__
    # A value that is longer than the message cannot be in it, and would be costly to look for.
    values = (value for value in map(str, scalars(holders)) if len(value) <= len(text))
    return " ".join(redact(text, values).split())[:300]


class Mistakes:
    """Warns of each mistake once, at a limited rate and in bounded memory."""

    def __init__(self) -> None:
        self._warned: set[int] = set()
        self._throttle = Throttle(kinds=_PER_MINUTE)

    def _is_new(self, mistake: object, *, limited: bool = True) -> bool:
        key = hash(mistake)
        if key in self._warned or (limited and not self._throttle.allows(key)):
            return False
        if len(self._warned) >= _REMEMBERED:
            self._warned.clear()
        self._warned.add(key)
        return True

    def warn_once(self, message: str, *args: object) -> None:
        """Give a fixed message once, whatever its arguments."""
        if self._is_new(message, limited=False):
            logger.warning(f"{message} This is said once.", *args)

    def no_targeting_key(self, name: str) -> None:
        self.warn_once(
            "An event (%.100r) has no targeting key, so it cannot be joined to an experiment. "
            "Pass a context, or set a transaction context.",
            name,
        )

    def expect_failures(self, flag_key: str) -> None:
        """Never warn of this flag, because the caller reports its failures itself."""
        self._warned.update(hash((repr(flag_key[:100]), code, False)) for code in ErrorCode)

    def failed_evaluation(
        self, details: FlagEvaluationDetails[Any], context: EvaluationContext, *, stopped: bool
    ) -> None:
        key = details.flag_key
        name = repr(key[:100]) if isinstance(key, str) else f"<{type(key).__name__}>"
        if self._is_new((name, details.error_code, stopped)):
            why = without_values(details.error_message, context._targeting_key, context._fields)
            logger.warning(
                "Flag %s gave its default value: %s: %s. This is said once for each flag and code.",
                name,
                details.error_code,
                "the instance is stopped" if stopped else why.rstrip("."),
            )

    def failed_listing(self, provider: str, error: Exception, context: EvaluationContext) -> None:
        if self._is_new((provider, type(error))):
            why = (
                without_values(error, context._targeting_key, context._fields)
                or type(error).__name__
            )
            logger.warning("get_all_details got no flags from %r: %s", provider, why)
