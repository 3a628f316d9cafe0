"""Copying the objects that a bucket's URL names into a folder, where they are read as files."""

import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeVar

from aioopenfeature._buckets.bucket import Bucket, StoreError, check_url
from aioopenfeature.experiments._words import counted, visible

_T = TypeVar("_T")

_DOWNLOADS_AT_ONCE = 8
#: A larger object comes in parts, so that neither memory nor a request's time limits its size.
_PART = 8 * 2**20
#: The seconds to wait before each new try of a request that failed.
_PAUSES = (0.2, 1.0, 3.0)
_BAR_WIDTH = 20
#: obstore cannot list a folder in which one key has `//`, `..` or a control character.
_ILLEGAL_KEY = "object with invalid path"


class _Object(NamedTuple):
    key: str
    size: int


def download(url: str, scratch: Path, progress: Callable[[str], object]) -> dict[str, str]:
    """Copy a folder of objects, one object, or those that match a glob. Give each URL's copy."""
    scheme = check_url(url)
    name, _, path = url.partition("://")[2].partition("/")
    root = f"{scheme}://{name}"
    bucket = Bucket.of_url(root, user="A report from a bucket")
    try:
        progress(f"Listing {url}")
        objects = _find(bucket, path.rstrip("/"))
        if not objects:
            raise FileNotFoundError(f"no object matches {url!r}")
        # The copies are numbered, because a key may be anything that a file's name must not be.
        folder = Path(mkdtemp(dir=scratch))
        copies = {found: folder / str(n) for n, found in enumerate(objects)}
        _copy_all(bucket, copies, progress)
    except StoreError as error:
        advice = "; move that object out of the folder" if _ILLEGAL_KEY in str(error) else ""
        raise OSError(f"cannot read {url}: {visible(str(error))}{advice}") from None
    return {f"{root}/{found.key}": str(copy) for found, copy in copies.items()}


def _find(bucket: Bucket, path: str) -> list[_Object]:
    """As on a disk, a path is first taken as it stands, and only then as a glob."""
    if "*" not in path and (inside := _retried(bucket, _list, path)):
        return sorted(inside)
    plain_start = re.split(r"[*\[]", path)[0]
    nearby = _retried(bucket, _list, plain_start.rpartition("/")[0])
    pattern = path.split("/")
    return sorted(o for o in nearby if o.key == path or _matches(o.key.split("/"), pattern))


def _matches(names: list[str], pattern: list[str]) -> bool:
    """Whether a glob matches a key, or one of the folders that it lies in."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(names[n:], pattern[1:]) for n in range(len(names)))
    return bool(names) and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _copy_all(
    bucket: Bucket, copies: Mapping[_Object, Path], progress: Callable[[str], object]
) -> None:
    """Download several parts at once. Only the caller's thread reports the progress.

    An object that has gone since the listing has no copy, so the reader skips it with a warning.
    """
    total = sum(found.size for found in copies)
    what = f"{counted(len(copies), 'object')}, {total / 1e6:,.1f} MB"
    progress(f"Downloading {_bar(0)} of {what}")
    pool, parts, done = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE), {}, 0
    gone = set()
    try:
        for found, copy in copies.items():
            copy.touch()
            for start in range(0, found.size, _PART):
                end = min(start + _PART, found.size)
                part = pool.submit(_copy_part, bucket, found.key, start, end, copy)
                parts[part] = copy, end - start
        for part in as_completed(parts):
            copy, size = parts[part]
            if not part.result():
                gone.add(copy)
            done += size
            progress(f"Downloading {_bar(done / total)} of {what}")
    finally:
        pool.shutdown(cancel_futures=True)
    for copy in gone:
        copy.unlink()


def _copy_part(bucket: Bucket, key: str, start: int, end: int, copy: Path) -> bool:
    """Say whether the object was still there."""
    try:
        data = _retried(bucket, _read, key, start, end)
    except StoreError as error:
        if error.is_missing:
            return False
        raise
    with copy.open("r+b") as file:
        file.seek(start)
        file.write(data)
    return True


def _bar(share: float) -> str:
    return f"[{('#' * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, '-')}] {int(share * 100):3}%"


def _retried(bucket: Bucket, function: Callable[..., _T], *arguments: object) -> _T:
    for pause in _PAUSES:
        try:
            return bucket.call(function, *arguments)
        except StoreError as error:
            if error.is_refusal or _ILLEGAL_KEY in str(error):
                raise
        time.sleep(pause)
    return bucket.call(function, *arguments)


def _list(store: Any, folder: str) -> list[_Object]:
    """The objects in a folder, at any depth. Empty ones, which mark folders, are left out."""
    found = (entry for page in store.list(folder or None) for entry in page)
    return [_Object(entry["path"], entry["size"]) for entry in found if entry["size"]]


def _read(store: Any, key: str, start: int, end: int) -> bytes:
    return bytes(store.get_range(key, start=start, end=end))
