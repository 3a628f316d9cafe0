"""The places that a flag file can come from: a disk, a web server and an object store."""

import gzip
import os
import re
import zlib
from io import BytesIO
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import anyio

from aioopenfeature._buckets.bucket import Bucket, StoreError, check_url, is_bucket_url
from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._model.text import known_text
from aioopenfeature._wire.http import HttpClient, Reply
from aioopenfeature._wire.http_headers import Headers
from aioopenfeature.providers._engine.fields import MAX_BYTES
from aioopenfeature.providers._polling.cache import as_path
from aioopenfeature.providers._polling.source import Source

TOO_LARGE = "larger than the limit of 16 MB"

_URL = re.compile(r"\s*([a-zA-Z][\w+.-]+)://")
#: What `Path` makes of a URL: it keeps one of the two slashes.
_URL_AS_PATH = re.compile(r"(https?|s3|gs|az):[/\\]", re.IGNORECASE)
#: A changed file must read the same after this long: half of a YAML file can be valid YAML.
_SETTLE_SECONDS = 0.05
#: The time for a whole download, with its redirects.
_DOWNLOAD_SECONDS = 30.0
_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
#: The answers below 500 that waiting can mend.
_BUSY = (408, 425, 429)


class FileSource(Source):
    #: The end of the file's name, such as ".yaml", which may say what its syntax is.
    suffix: str


def source_of(path: object, headers: Headers | None = None) -> FileSource:
    if isinstance(path, PurePath) and _URL_AS_PATH.match(str(path)):
        raise ValueError("path is a URL, so pass it as a string: a Path drops one of its slashes")
    path = known_text(path) or path  # A settings library may give a URL as an object.
    url = _URL.match(path) if isinstance(path, str) else None
    if url and url[1].lower() in ("http", "https"):
        return _WebFile(url.string, headers)
    if headers is not None:
        raise ValueError("headers are only for a path that starts with http:// or https://")
    if url is None:
        return _LocalFile(as_path("path", path))
    if not is_bucket_url(url.string.strip()):
        raise ValueError("path must be a file, or an https://, http://, s3://, gs:// or az:// URL")
    return _StoredFile(url.string.strip())


class _LocalFile(FileSource):
    is_remote = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = self.identity = str(path)
        self.suffix = path.suffix
        self._thread = ThreadPool("flag-file")
        #: The last look that had settled: the content, or why there was none.
        self._settled: bytes | str | None = None

    async def fetch(self) -> bytes:
        seen = await self._thread.run(self._look)
        if self._settled is None:
            self._settled = seen
        elif seen != self._settled:
            await anyio.sleep(_SETTLE_SECONDS)
            if seen == await self._thread.run(self._look):
                self._settled = seen
        if isinstance(self._settled, str):
            raise OSError(f"{self.name}: {self._settled}")
        return self._settled

    def _look(self) -> bytes | str:
        try:
            if self._path.exists() and not self._path.is_file():  # A pipe would never open.
                return "not a file"
            with self._path.open("rb") as file:
                # Asking for the limit outright would allocate it for each look at a small file.
                data = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES) + 1)
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        return TOO_LARGE if len(data) > MAX_BYTES else data


class _Download(NamedTuple):
    content: bytes
    etag: str | None
    #: The URL that the ETag is of, which a redirect may have led to. A signed query is left out.
    url: str


class _WebFile(FileSource):
    def __init__(self, url: str, headers: Headers | None) -> None:
        self._http = _client(url, headers)
        self.name = self._http.origin
        self.identity = self._http.url
        self.suffix = PurePosixPath(self._http.path).suffix
        self._thread = ThreadPool("flag-file")
        self._last: _Download | None = None

    async def fetch(self) -> bytes:
        self.retry_after = 0
        with anyio.move_on_after(_DOWNLOAD_SECONDS):
            return await self._download()
        raise ConnectionError(f"no answer from {self.name} within {_DOWNLOAD_SECONDS:g} s")

    async def close(self) -> None:
        await self._http.close()

    async def _download(self) -> bytes:
        url, reply = await self._follow_redirects()
        if reply.status == 304 and self._last is not None:
            return self._last.content
        body = self._body(reply)
        # Where only the connection's end marks the body's, a cut shows only as a difference.
        if not reply.is_delimited and body != self._body((await self._follow_redirects())[1]):
            raise ConnectionError(f"{self.name} gave a body that was cut off, or was changing")
        encoding = reply.headers.get("content-encoding")
        content = await self._thread.run(_decompressed, self.name, body, encoding)
        self._last = _Download(content, reply.etag, _without_query(url))
        return content

    def _body(self, reply: Reply) -> bytes:
        self.retry_after = reply.retry_after or 0
        if reply.status >= 500 or reply.status in _BUSY:
            raise ConnectionError(self._http.describe(reply.status))
        if reply.status != 200:
            raise OSError(self._http.describe(reply.status))
        if reply.body is None:
            raise ValueError(f"{self.name}: {TOO_LARGE}")
        return reply.body

    async def _follow_redirects(self) -> tuple[str, Reply]:
        url, is_trusted = self._http.url, True
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await (self._get(self._http, url) if is_trusted else self._get_elsewhere(url))
            location = reply.headers.get("location")
            if reply.status not in _REDIRECTS or not location:
                return url, reply
            url = self._redirected(url, location)
            is_trusted = is_trusted and self._http.is_own_origin(url)
        raise OSError(f"{self.name} redirected more than {_MAX_REDIRECTS} times")

    def _redirected(self, url: str, location: str) -> str:
        try:
            target = urljoin(url, location)
            _client(target, None)
        except ValueError:  # Its message could quote the URL.
            raise OSError(f"{self.name} redirected to something that is no HTTP URL") from None
        if (urlsplit(url).scheme, urlsplit(target).scheme) == ("https", "http"):
            raise OSError(f"{self.name} redirected from https to http, which is not followed")
        return target

    async def _get_elsewhere(self, url: str) -> Reply:
        """Ask another host through a client of its own, which has no header or password of ours."""
        http = _client(url, None)
        try:
            return await self._get(http, url)
        finally:
            with anyio.CancelScope(shield=True):
                await http.close()

    async def _get(self, http: HttpClient, url: str) -> Reply:
        headers = [("accept-encoding", "gzip")]
        if self._last and self._last.etag and self._last.url == _without_query(url):
            headers.append(("if-none-match", self._last.etag))
        await http.open()
        return await http.get(url, headers=headers, read=MAX_BYTES)


def _client(url: str, headers: Headers | None) -> HttpClient:
    return HttpClient(url, headers, setting="path", extra="file", user="A flag file's URL")


def _without_query(url: str) -> str:
    return url.partition("?")[0]


class _StoredFile(FileSource):
    def __init__(self, url: str) -> None:
        scheme = check_url(url)
        bucket, _, self._key = url.partition("://")[2].partition("/")
        if not self._key or self._key.endswith("/"):
            raise ValueError(f"path must name an object, as in {scheme}://my-bucket/flags.yaml")
        self._bucket = Bucket.of_url(f"{scheme}://{bucket}", user="A flag file in a bucket")
        self.name = self.identity = url
        self.suffix = PurePosixPath(self._key).suffix
        # With two, a call that hangs does not hold up the next.
        self._threads = ThreadPool("flag-file", 2)
        self._last: _Download | None = None

    async def fetch(self) -> bytes:
        etag = self._last.etag if self._last else None
        try:
            found = await self._threads.run(self._bucket.get, self._key, etag, MAX_BYTES)
        except StoreError as error:
            kind = OSError if error.is_refusal else ConnectionError
            raise kind(f"{self.name} cannot be read: {error}") from None
        if found is not None:
            if found.data is None:
                raise ValueError(f"{self.name}: {TOO_LARGE}")
            content = await self._threads.run(_decompressed, self.name, found.data, found.encoding)
            self._last = _Download(content, found.etag, self.name)
        assert self._last is not None  # Only its ETag can have kept the object from being sent.
        return self._last.content


def _decompressed(name: str, body: bytes, encoding: str | None) -> bytes:
    encoding = (encoding or "identity").strip().lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "x-gzip"):
        raise ValueError(f"{name}: its Content-Encoding must be gzip, or none")
    try:
        content = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BYTES + 1)
    except (EOFError, OSError, zlib.error):
        raise ConnectionError(f"{name} gave gzip that was cut off or damaged") from None
    if len(content) > MAX_BYTES:
        raise ValueError(f"{name}: {TOO_LARGE}")
    return content
