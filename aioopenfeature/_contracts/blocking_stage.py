"""What a hook's stage may return when its work is a blocking call."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any


class BlockingStage(ABC):
    """The stage of a hook that was written for the official SDK, before it has run.

    An async caller awaits it, which runs it in a thread. A sync caller may block, and so can save
    that hop with `run_in_this_thread`.
    """

    @abstractmethod
    def __await__(self) -> Generator[Any, None, Any]:
        """Run the stage in another thread, and give its result."""

    @abstractmethod
    def run_in_this_thread(self) -> Any:
        """Run the stage here and now, and give its result."""
