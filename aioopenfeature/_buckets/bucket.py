"""Blocking calls to an object store through obstore, with errors that are safe to log."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

from aioopenfeature._buckets import helper
from aioopenfeature._contracts.checks import check_text
from aioopenfeature._extras import needs_extra

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}
#: Answers that show the settings to be wrong. A bare refusal does not: credentials that can only
#: write are refused a listing too.
_MISTAKES = re.compile(
    r"\b(NoSuchBucket|ContainerNotFound|InvalidBucketName|InvalidResourceName"
    r"|InvalidAccessKeyId|SignatureDoesNotMatch|AuthenticationFailed)\b"
)
#: The usual cause of what obstore calls a "builder error".
_UNUSABLE_ENDPOINT = (
    "the request cannot be built: an http:// endpoint needs AWS_ALLOW_HTTP, AZURE_ALLOW_HTTP or "
    "GOOGLE_ALLOW_HTTP set to true"
)
_SECRET_SETTING = re.compile("key|secret|token|sas", re.IGNORECASE)

#: The process in which we first used obstore. Its threads do not survive a fork and cannot be
#: started again, so in a child of that process every call would hang.
_obstore_pid: int | None = None


class StoreError(Exception):
    """A call failed. The message has no credentials and nothing of the request."""

    @property
    def is_refusal(self) -> bool:
        """Whether the store answered that the object is not there, or is not ours to use."""
        return bool(re.search(r"status code: 40[0134]", str(self)))

    @property
    def is_missing(self) -> bool:
        return "status code: 404" in str(self)


class Download(NamedTuple):
    """An object. `data` is None if it is over the limit."""

    data: bytes | None
    etag: str | None
    encoding: str | None


class Bucket:
    """A bucket, or a prefix in one. `user` names whoever needs it, if its extra is missing."""

    def __init__(self, store: Any, remake: Callable[[], Any] | None = None) -> None:
        self._store = store
        self._remake = remake
        self._config: Mapping[str, Any] = getattr(store, "config", {})

    @classmethod
    def of_client(cls, client: object, *, user: str) -> Self:
        with needs_extra("object-store", user):
            from obstore.store import ObjectStoreMethods
        if not isinstance(client, ObjectStoreMethods):
            raise TypeError(f"client must be an obstore store, not a {type(client).__name__}")
        return cls(client)

    @classmethod
    def of_url(
        cls,
        url: str,
        config: Mapping[str, Any] | None = None,
        client_options: Mapping[str, Any] | None = None,
        *,
        user: str,
    ) -> Self:
        """Make no request yet. What `config` leaves out comes from the environment."""
        scheme = check_url(url)
        config, client_options = config or {}, client_options or {}
        with needs_extra(_EXTRAS[scheme], user):
            import obstore.store
        from_url: Any = obstore.store.from_url
        if any(urlsplit(endpoint).scheme == "http" for endpoint in _check_endpoints(config)):
            client_options = {"allow_http": True, **client_options}
        make = partial(
            from_url,
            url,
            config=dict(config),
            # Passing any would discard those that obstore takes from the environment.
            client_options=dict(client_options) or None,
            retry_config={"max_retries": 0},  # Retrying is the caller's job.
        )
        try:
            store = make()
        except Exception as error:
            why = _explain(str(error), config)
            raise ValueError(f"the url, config or client_options are not valid: {why}") from None
        return cls(store, make)

    def __str__(self) -> str:
        """The bucket, the prefix and any endpoint, without credentials."""
        endpoints = [value for key, value in self._config.items() if _is_endpoint(key)]
        if type(self._store).__name__ == "AzureStore" and "account_name" not in self._config:
            # obstore's `repr` panics if the account's name came from the environment.
            store = f"az://{self._config.get('container_name')}/{self._store.prefix or ''}"
        else:
            store = repr(self._store)
        return _without_credentials(" ".join([store, *sorted(endpoints)]))

    def find_mistake(self) -> str | None:
        """Say why no write can succeed, if the store's answer to a listing proves that."""
        if _can_call_obstore():
            try:
                self._store.list_with_delimiter("aioopenfeature-check")
            except Exception as error:
                if _MISTAKES.search(why := _explain(str(error), self._config)):
                    return why
        return None

    def put(self, key: str, data: bytes) -> None:
        """Store an object in one request, so that no unfinished upload is ever left behind."""
        self.call(_put, key, data)

    def get(self, key: str, etag: str | None, limit: int) -> Download | None:
        """Read an object of up to `limit` bytes. None says that it still has this ETag."""
        return self.call(_get, key, etag, limit)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Run `function(store, *arguments)`, and turn any error into a `StoreError`.

        A forked child has another process run it, so it must be a module's own function, and its
        arguments and result must pickle.
        """
        try:
            if _can_call_obstore() or type(self._store).__name__ == "MemoryStore":
                return function(self._store, *arguments)
            return helper.call(function, self._store, *arguments)
        except Exception as error:
            if self._remake and _can_call_obstore() and helper.is_refused_login(error):
                with suppress(Exception):  # The file may be half written. The next try will tell.
                    self._store = self._remake()
            raise StoreError(_explain(str(error), self._config)) from None


def _put(store: Any, key: str, data: bytes) -> None:
    store.put(key, data, use_multipart=False)


def _get(store: Any, key: str, etag: str | None, limit: int) -> Download | None:
    from obstore.exceptions import NotModifiedError

    try:
        result = store.get(key, options={"if_none_match": etag} if etag else None)
    except NotModifiedError:
        return None
    meta, encoding = result.meta, result.attributes.get("Content-Encoding")
    data = bytes(result.bytes()) if meta["size"] <= limit else None
    return Download(data, meta["e_tag"], encoding)


def is_bucket_url(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    return bool(separator) and scheme.lower() in _EXTRAS


def _can_call_obstore() -> bool:
    global _obstore_pid
    _obstore_pid = _obstore_pid or os.getpid()
    return _obstore_pid == os.getpid()


def check_url(url: str) -> str:
    """Give a URL's scheme. No error repeats the URL, which may have credentials in it."""
    scheme, _, rest = check_text("url", url).partition("://")
    if scheme.lower() not in _EXTRAS:
        raise ValueError("url must start with s3://, gs:// or az://")
    bucket = rest.partition("/")[0]
    if re.search("[?#]", rest) or re.search("[@:]", rest if ":" in bucket else bucket):
        raise ValueError(
            "url takes a bucket and a prefix, with no '?' or '#': put credentials or a host in "
            "config or in the environment"
        )
    if not re.fullmatch(r"[A-Za-z0-9$][A-Za-z0-9._-]*", bucket):
        raise ValueError(f"url must name a bucket, as in {scheme}://my-bucket/prefix")
    if re.search(r"[{}]|/\.\.?(/|$)|//|\s$", rest):
        raise ValueError("url must have a plain prefix: no '..', '//', braces or trailing space")
    return scheme.lower()


def _is_endpoint(key: object) -> bool:
    pattern = r"(aws_|azure_|azure_storage_|google_)?(endpoint|endpoint_url|base_url)(_s3)?"
    return bool(re.fullmatch(pattern, str(key).lower()))


def _check_endpoints(config: Mapping[str, Any]) -> list[str]:
    endpoints = [check_text(key, value) for key, value in config.items() if _is_endpoint(key)]
    if not all(re.fullmatch(r"(?i)https?://[^\s/]+\S*", endpoint) for endpoint in endpoints):
        raise ValueError("the endpoint in config must be an http:// or https:// URL")
    return endpoints


def _without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^\s/]*@", "", re.sub(r"(://[^\s?]*)\?\S*", r"\1", text))


def _explain(error: str, config: Mapping[str, Any]) -> str:
    # Of a server's answer keep only the code: S3 echoes the request, session token included.
    summary = re.sub(r"(status code: \d+[\w ]*).*", r"\1", error.partition("\n")[0])
    # Without the time that it took, a fault that goes on reads the same each time.
    summary = re.sub(r" in [\d.]+[mµn]?s\b", "", summary)
    for key, value in config.items():
        if _SECRET_SETTING.search(str(key)) and isinstance(value, str) and len(value) > 7:
            summary = summary.replace(value, "...")
    summary = summary.replace("HTTP error: builder error", _UNUSABLE_ENDPOINT)
    cause = re.search(r'<Code>(\w+)</Code>|kind: \w+,\s+message: "([\w ]+)"', error)
    return _without_credentials(summary)[:500] + (f" ({cause[1] or cause[2]})" if cause else "")
