"""Tasks that belong to no request, and that a loop's end cannot cut short."""

import signal
from collections.abc import Callable

import anyio

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.interrupts import is_interrupt
from aioopenfeature._concurrency.loop import Loop, TaskFunction, uncancel
from aioopenfeature._concurrency.native import Latch
from aioopenfeature._concurrency.signal import Signal
from aioopenfeature._model.log import Throttle
from aioopenfeature._wire.failures import describe

#: Every task's name begins with this.
TASK_PREFIX = "aioopenfeature"


class _Task:
    def __init__(self, name: str) -> None:
        self.name = name
        #: The loop's own task, once it has begun. asyncio holds its tasks only weakly.
        self.native: object = None


class Tasks:
    """A group of tasks on one loop, which only `cancel` can end early.

    As it ends, a loop cancels every task. These are started again when that happens, and resume
    from their owners' states, so that there is still someone to drain the lanes.
    """

    def __init__(self, loop: Loop, on_end: Callable[[], object] = lambda: None) -> None:
        self.loop = loop
        #: Set by `cancel`. No task begins after that.
        self.over = Latch()
        #: Notified when a task ends, and by `cancel`.
        self.changed = Signal()
        self._on_end = on_end
        self._tasks: set[_Task] = set()
        self._scopes: set[anyio.CancelScope] = set()
        self._throttle = Throttle()

    @property
    def names(self) -> list[str]:
        """The names of the tasks that have not ended."""
        return sorted({task.name for task in self._tasks.copy()})

    @property
    def is_empty(self) -> bool:
        return not self._tasks

    def spawn(self, function: TaskFunction, name: str, *, outlasts_run: bool = False) -> None:
        """From any thread, start a task that runs `function` until it returns.

        With `outlasts_run`, the loop's end waits for the task, and does not cancel it.
        """
        task = _Task(name)
        self._tasks.add(task)

        async def run() -> None:
            try:
                await self.run_to_the_end(function)
            except (KeyboardInterrupt, SystemExit):
                # This goes on to end the loop, and the work is still needed for the drain.
                self.spawn(function, name, outlasts_run=outlasts_run)
                raise
            finally:
                self._forget(task)

        def start() -> None:
            if self.over.is_set():
                self._forget(task)
            else:
                task.native = self.loop.spawn(
                    run, f"{TASK_PREFIX} {name}", outlasts_run=outlasts_run
                )

        self.loop.call(start)

    def _forget(self, task: _Task) -> None:
        self._tasks.discard(task)
        self.changed.notify()
        self._on_end()

    async def run_to_the_end(self, function: TaskFunction) -> None:
        """Await `function()`, and call it again whenever it is cancelled from outside or fails."""
        pause: float | None = None
        while not self.over.is_set():
            scope = anyio.CancelScope(shield=True)
            self._scopes.add(scope)
            try:
                with scope:
                    if pause is not None:
                        await anyio.sleep(pause)
                    await function()
                return
            except BaseException as error:
                if isinstance(error, GeneratorExit) or is_interrupt(error):
                    raise
                pause = self._recover_from(error)
            finally:
                self._scopes.discard(scope)

    def _recover_from(self, error: BaseException) -> float:
        """Make the task fit to go on, and give the seconds to wait before it does."""
        is_from_trio = isinstance(error, BaseExceptionGroup) and self.loop.backend == "trio"
        if is_from_trio and error.subgroup(KeyboardInterrupt):  # type: ignore[attr-defined]
            # Ctrl-C has landed inside one of our task groups. Raised anew, it reaches the program.
            signal.raise_signal(signal.SIGINT)
        uncancel()
        if isinstance(error, Exception):
            self._throttle.warn("bug", "A background task failed: %s", describe(error))
            return durations.RESTART_DELAY
        return 0

    def cancel(self) -> None:
        """From any thread, cancel them all. If their loop has paused, they end when it resumes."""
        self.over.set()
        for scope in self._scopes.copy():
            self.loop.call(scope.cancel)
        self.changed.notify()

    def disown(self) -> None:
        """In a forked child: the loop and its tasks are the parent's, and must not be touched."""
        self.over = Latch()
        self.over.set()
