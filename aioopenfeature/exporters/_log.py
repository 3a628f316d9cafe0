"""Events as records of a standard logger."""

import json
import logging
from collections.abc import Iterable, Sequence

from aioopenfeature._contracts.checks import check_count, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS, Accept
from aioopenfeature._model.events import Event
from aioopenfeature.errors import PermanentError
from aioopenfeature.exporters._requests import LocalExporter, Message, Unstored, one_by_one


class LogExporter(LocalExporter[logging.Logger]):
    """Logs each event: its JSON is the message, and its dict the record's `openfeature_event`.

    Args:
        logger: A logger or its name. Its handlers run in a thread.
        level: The records' level, as a name or a number.
    """

    def __init__(
        self,
        logger: logging.Logger | str = "aioopenfeature.events",
        level: int | str = logging.INFO,
        *,
        name: str | None = None,
        kinds: Iterable[str] = KINDS,
        delivery: Delivery | None = None,
        accept: Accept = None,
    ) -> None:
        if not isinstance(logger, logging.Logger):
            logger = logging.getLogger(check_text("logger", logger))
        super().__init__(logger, name=name, kinds=kinds, delivery=delivery, accept=accept)
        if isinstance(level, str):
            levels = logging.getLevelNamesMapping()
            if level.upper() not in levels:
                raise ValueError(f"level must be a number or one of {list(levels)}, not {level!r}")
            level = levels[level.upper()]
        self._level = check_count("level", level)
        self._logger_name = logger.name

    def _destination(self) -> str:
        return self._logger_name

    def _send(self, client: logging.Logger, messages: Sequence[Message]) -> Unstored | None:
        if not _is_heard(client, self._level):
            level = logging.getLevelName(self._level)
            raise PermanentError(
                f"the logger {client.name!r} discards {level} records: set its level and give it "
                "a handler, for example with logging.basicConfig(level=...)"
            )

        def log(content: tuple[Event, str]) -> None:
            _, text = content
            client.log(self._level, text, extra={"openfeature_event": json.loads(text)})

        return one_by_one(messages, log, "a logging handler")


def _is_heard(logger: logging.Logger, level: int) -> bool:
    handlers: list[logging.Handler | None] = []
    ancestor: logging.Logger | None = logger
    while ancestor is not None:
        handlers += ancestor.handlers
        ancestor = ancestor.parent if ancestor.propagate else None
    return logger.isEnabledFor(level) and any(
        handler and not isinstance(handler, logging.NullHandler) and handler.level <= level
        for handler in handlers or [logging.lastResort]
    )
