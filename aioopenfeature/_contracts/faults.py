"""Codes for the warnings that blame a plugin, so that nothing has to match their words."""

from enum import StrEnum
from logging import LogRecord


class PluginFault(StrEnum):
    """A fault that the SDK survives and only logs. `check_provider` fails a provider for each."""

    CLOSE_FAILED = "close_failed"
    CLOSE_TIMED_OUT = "close_timed_out"
    BACKGROUND_WORK_FAILED = "background_work_failed"
    IGNORED_CANCELLATION = "ignored_cancellation"
    #: Its resolver raised in a sync caller's thread, and then worked on the event loop.
    WRONG_THREAD = "wrong_thread"

    def of(self, label: str) -> dict[str, str]:
        """Give the `extra` argument of a log call that blames the plugin with this label."""
        return {"plugin_fault": self.value, "plugin_label": label}


def is_fault_of(label: str, record: LogRecord) -> bool:
    """Say whether a log record blames the plugin with this label."""
    return hasattr(record, "plugin_fault") and getattr(record, "plugin_label", None) == label
