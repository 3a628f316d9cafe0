"""Writes that happen whole or not at all, in a directory that other processes write to as well.

No file stays open between writes, so a fork, or a file that was moved away, needs no care.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    import msvcrt

    def _set_lock(file: FileIO, held: bool) -> None:
        file.seek(2**31 - 2)  # Windows keeps readers out of locked bytes, so lock a distant one.
        msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if held else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(file: FileIO, held: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX if held else fcntl.LOCK_UN)


def append(
    path: Path,
    head: bytes,
    body: bytes,
    ending: bytes,
    can_continue: Callable[[BinaryIO], bool],
    max_bytes: int,
    shared: bool,
) -> bool:
    """Add `body` to a file, after `head` if it is new. False if it must go to another file."""
    with _opened(path, shared) as (file, size):
        if size and (size + len(body) > max_bytes or not _is_sound(file, ending, can_continue)):
            return False
        try:
            _write(file, body if size else head + body)
        except BaseException:
            with suppress(OSError):
                file.truncate(size)
                if not size and not path.is_symlink():  # Some readers fail on an empty file.
                    path.unlink()
            raise
        return True


@contextmanager
def _opened(path: Path, shared: bool) -> Iterator[tuple[FileIO, int]]:
    while True:
        with _open(path, "a+") as file:
            if shared:
                _set_lock(file, True)
            try:
                status = os.fstat(file.fileno())
                if status.st_nlink or not shared:
                    yield file, status.st_size
                    return
                # It was deleted while we waited for the lock.
            finally:
                if shared:  # Closing is not enough: a child forked just now would keep the lock.
                    with suppress(OSError):
                        _set_lock(file, False)


def _is_sound(file: FileIO, ending: bytes, can_continue: Callable[[BinaryIO], bool]) -> bool:
    """Whether a file has our columns, and was not cut short by the death of its last writer."""
    with open(file.fileno(), "rb", closefd=False) as reader:
        reader.seek(max(0, reader.seek(0, os.SEEK_END) - len(ending)))
        if reader.read(len(ending)) != ending:
            return False
        reader.seek(0)
        return can_continue(reader)


@contextmanager
def staged(folder: Path, data: bytes) -> Iterator[Path]:
    """Write a whole file under a hidden name, which lasts until the block ends."""
    path = folder / f".{os.urandom(12).hex()}.tmp"
    try:
        with _open(path, "x") as file:
            _write(file, data)
            os.fsync(file.fileno())  # Or a power cut could leave the name with half the file.
        yield path
    finally:
        with suppress(OSError):
            path.unlink()


def publish(hidden: Path, path: Path, shared: bool) -> bool:
    """Give a staged file its name. False if that is taken."""
    try:
        # A rename would overwrite, but works on file systems that have no hard links.
        (os.link if shared else os.rename)(hidden, path)
    except FileExistsError:
        return False
    return True


def check_writable(folder: Path, links: bool) -> None:
    with staged(folder, b"") as hidden:
        if links:
            os.link(hidden, link := hidden.with_suffix(".link"))
            link.unlink()


def _open(path: Path, mode: str) -> FileIO:
    try:
        return FileIO(path, mode)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileIO(path, mode)


def _write(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
