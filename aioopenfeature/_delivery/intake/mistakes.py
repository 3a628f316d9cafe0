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
#: The most characters of a message that are logged.
_LONGEST_MESSAGE = 300


def without_values(message: object, *holders: object) -> str:
    """Put a message in one line, without credentials or any value that is in `holders`."""
    try:
        text = str(message)
    except Exception:
        return type(message).__name__
    # A value that is longer than the message cannot be in it, and would be costly to look for.
    values = (value for value in map(str, scalars(holders)) if len(value) <= len(text))
    one_line = " ".join(redact(text, values).split())
    return one_line[:_LONGEST_MESSAGE]


def _flag_name(key: object) -> str:
    """Name a flag for a message. A caller may have passed anything as its key."""
    return repr(key[:100]) if isinstance(key, str) else f"<{type(key).__name__}>"


def _failure_of(flag_name: str, code: ErrorCode | None, *, stopped: bool) -> object:
    """Give what tells one failed evaluation from another that is worth its own warning."""
    return flag_name, code, stopped


class Mistakes:
    """Warns of each mistake once, at a limited rate and in bounded memory."""

    def __init__(self) -> None:
        #: The hashes of the mistakes that have been warned of.
        self._warned: set[int] = set()
        self._throttle = Throttle(kinds=_PER_MINUTE)

    def _is_new(self, mistake: object, *, limited: bool = True) -> bool:
        """Say whether to warn of a mistake now, and if so remember it."""
        key = hash(mistake)
        if key in self._warned:
            return False
        if limited and not self._throttle.allows(key):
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
        for code in ErrorCode:
            self._warned.add(hash(_failure_of(_flag_name(flag_key), code, stopped=False)))

    def failed_evaluation(
        self, details: FlagEvaluationDetails[Any], context: EvaluationContext, *, stopped: bool
    ) -> None:
        name = _flag_name(details.flag_key)
        if not self._is_new(_failure_of(name, details.error_code, stopped=stopped)):
            return
        why = "the instance is stopped"
        if not stopped:
            why = without_values(details.error_message, context.targeting_key, context._fields)
        logger.warning(
            "Flag %s gave its default value: %s: %s. This is said once for each flag and code.",
            name,
            details.error_code,
            why.rstrip("."),
        )

    def failed_listing(self, provider: str, error: Exception, context: EvaluationContext) -> None:
        if self._is_new((provider, type(error))):
            why = without_values(error, context.targeting_key, context._fields)
            logger.warning(
                "get_all_details got no flags from %r: %s", provider, why or type(error).__name__
            )
