"""Owning spool files. Each has a lock beside it, which the system frees when its owner dies."""

import os
import sys
from contextlib import suppress
from pathlib import Path


class Locks:
    """Holds any number of locks with one descriptor, by making them hard links to one file."""

    def __init__(self) -> None:
        self._descriptors: dict[Path, int] = {}

    def acquire(self, file: Path) -> bool:
        """Take the lock that goes with `file`, and say whether it was free."""
        path = file.with_suffix(".lock")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            # A dead owner's locks are one file too, so taking the first took them all.
            held = set(self._descriptors.values())
            if shared := next((one for one in held if os.path.sameopenfile(one, descriptor)), None):
                self._descriptors[path] = shared
            elif _lock(descriptor) and _is_at(descriptor, path):
                self._descriptors[path] = self._link(path) or os.dup(descriptor)
            return path in self._descriptors
        finally:
            os.close(descriptor)

    def _link(self, path: Path) -> int | None:
        for other, descriptor in self._descriptors.items():
            with suppress(OSError):  # A file system with no hard links costs a descriptor for each.
                if _is_at(descriptor, other):
                    os.link(other, staged := path.with_suffix(".link"))
                    os.replace(staged, path)
                    return descriptor
            break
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
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


def _lock(descriptor: int) -> bool:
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
