"""Showing that long work is going on."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Seconds between updates of progress on a terminal, and between its lines in a log.
_TERMINAL_PAUSE, _LOG_PAUSE = 0.5, 10.0


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None]]:
    """Show the current step and the time on stderr, from a thread: the work may block."""
    step, shown = "Starting", ""
    done = threading.Event()
    terminal = sys.stderr.isatty()
    started = time.monotonic()

    def update(text: str) -> None:
        nonlocal step
        step = text

    def show() -> None:
        nonlocal shown
        while not done.wait(_TERMINAL_PAUSE if terminal else _LOG_PAUSE):
            shown = f"{step} ({time.monotonic() - started:.0f} s)".ljust(len(shown))
            if terminal:  # A line that wraps cannot be written over.
                shown = shown[: shutil.get_terminal_size().columns - 1]
            sys.stderr.write(f"\r{shown}" if terminal else f"{shown.rstrip()}\n")
            sys.stderr.flush()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield update
    finally:
        done.set()
        thread.join()
        if terminal and shown:
            sys.stderr.write(f"\r{' ' * len(shown)}\r")
            sys.stderr.flush()
