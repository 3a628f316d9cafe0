"""Owning spool files. Each has a lock beside it, which the system frees when its owner dies."""

import os
import sys
from contextlib import suppress
from pathlib import Path


class Locks:
    """Holds any number of locks with one descriptor, by making them hard links to one file."""

    def __init__(self) -> None:
        #: The descriptor that holds each lock, by the path of the lock's file.
        self._descriptors: dict[Path, int] = {}

    def acquire(self, file: Path) -> bool:
        """Take the lock that goes with `file`, and say whether it was free."""
        path = file.with_suffix(".lock")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # A dead owner's locks are one file too, so taking the first of them took them all.
            holder = self._holder_of_same_file(descriptor)
            if holder is None and _try_lock(descriptor) and _is_at(descriptor, path):
                holder = self._link_to_first_lock(path)
                if holder is None:
                    holder = os.dup(descriptor)
            if holder is not None:
                self._descriptors[path] = holder
            return path in self._descriptors
        finally:
            os.close(descriptor)

    def _holder_of_same_file(self, descriptor: int) -> int | None:
        for held in set(self._descriptors.values()):
            if os.path.sameopenfile(held, descriptor):
                return held
        return None

    def _link_to_first_lock(self, path: Path) -> int | None:
        """Replace a lock's file with a link to one that is held, and give that one's descriptor."""
        if not self._descriptors:
            return None
        first_path, descriptor = next(iter(self._descriptors.items()))
        staged = path.with_suffix(".link")
        with suppress(OSError):  # With no hard links, each lock costs a descriptor of its own.
            if _is_at(descriptor, first_path):
                os.link(first_path, staged)
                os.replace(staged, path)
                return descriptor
        return None

    def is_intact(self, file: Path) -> bool:
        path = file.with_suffix(".lock")
        return _is_at(self._descriptors[path], path)

    def release(self, file: Path) -> None:
        path = file.with_suffix(".lock")
        if self.is_intact(file):
            with suppress(OSError):
                path.unlink()
        descriptor = self._descriptors.pop(path)
        if descriptor not in self._descriptors.values():
            os.close(descriptor)

    def close(self) -> None:
        """Let go of every lock. In a forked child, that leaves them with the parent."""
        for descriptor in set(self._descriptors.values()):
            os.close(descriptor)
        self._descriptors.clear()


def _is_at(descriptor: int, path: Path) -> bool:
    """Say whether an open file is still the one at `path`, which anybody may remove or replace."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
