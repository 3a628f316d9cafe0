"""Flags evaluated by a server, over the OpenFeature Remote Evaluation Protocol."""

from collections import OrderedDict
from collections.abc import Mapping
from time import monotonic
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from aioopenfeature._contracts.checks import check_count, check_seconds
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.encoding import encode
from aioopenfeature._wire.http import HttpClient
from aioopenfeature._wire.http_headers import Headers
from aioopenfeature.errors import (
    ErrorCode,
    FlagNotFoundError,
    GeneralError,
    ProviderFatalError,
    ProviderNotReadyError,
)
from aioopenfeature.providers._ofrep.session import ALL_FLAGS, Question, Session
from aioopenfeature.providers._ofrep.wire import Answer, failure

#: What a URL's path may hold as it is. GO Feature Flag's router would not unescape these.
_PLAIN_IN_PATH = "$&+,:;=@"


class OFREPProvider(Provider):
    """Asks an OFREP server about each flag. Needs the extra `ofrep`. OFREP has no tracking.

    While the server is down, evaluations give their defaults at once, with the status ERROR.

    Args:
        base_url: What comes before `/ofrep/v1/...`.
        headers: Sent with every request, such as `Authorization` or `X-API-Key`; or a `def` or
            `async def` that returns them, which is asked for each request.
        timeout: Seconds allowed for a request.
        cache_ttl: Seconds for which an answer serves the same flag and context. 0 is no cache.
        cache_size: The most answers that are kept. The least recently used goes first.
    """

    name = "OFREP Provider"
    answers_from_memory: bool | None = False

    _EXTRA = "ofrep"
    _URL_SETTING = "base_url"
    #: Whether to ask about every flag and pick one from the answer.
    _in_bulk = False

    def __init__(
        self,
        base_url: str,
        headers: Headers | None = None,
        timeout: float = 10.0,
        cache_ttl: float = 0,
        *,
        cache_size: int = 10_000,
    ) -> None:
        self._http = HttpClient(
            base_url,
            headers,
            setting=self._URL_SETTING,
            extra=self._EXTRA,
            user=type(self).__name__,
        )
        self._timeout = check_seconds("timeout", timeout)
        self._cache = _Cache(
            check_seconds("cache_ttl", cache_ttl, zero=True), check_count("cache_size", cache_size)
        )
        self._session: Session | None = None
        #: What refused credentials raise. Once a start has worked, they are only an outage.
        self._refused: type[ProviderFatalError | GeneralError] = ProviderFatalError

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        try:
            await self._connect()
        except PermissionError as error:
            raise self._refused(str(error)) from None
        except ConnectionError as error:
            raise GeneralError(str(error)) from None
        self._refused = GeneralError

    async def _connect(self) -> None:
        if self._session is not None:
            self._session.abandon()
        self._session = Session(self, self._http, self._timeout)
        await self._session.open()

    async def shutdown(self) -> None:
        session, self._session = self._session, None
        self._cache.clear()
        if session is not None:
            await session.close()

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        session = self._open_session()
        if flag_key in ("", ".", ".."):  # No escaping keeps these from changing the route.
            raise FlagNotFoundError(f"OFREP cannot carry the flag key {flag_key!r}")
        if self._in_bulk:
            missing = failure("the server has no such flag", ErrorCode.FLAG_NOT_FOUND)
            answer = (await self.resolve_all(evaluation_context)).get(flag_key, missing)
        else:
            key = quote(flag_key, safe=_PLAIN_IN_PATH, errors="replace")
            question = (key, self._body(evaluation_context))
            if (cached := self._cache.get(question)) is not None:
                answer = cached
            else:
                answer = await session.ask(question)
                self._cache.put(question, answer)
        value = answer.value
        if value is None:
            return replace(answer, value=default_value)
        if flag_type is FlagType.INTEGER and type(value) is float and value.is_integer():
            return replace(answer, value=int(value))  # JSON has one type of number.
        return _unshared(answer)

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        """Ask the bulk endpoint. The cache plays no part."""
        bulk = await self._open_session().ask((ALL_FLAGS, self._body(evaluation_context)))
        if bulk.error_code:
            raise ErrorCode.to_exception(bulk.error_code, bulk.error_message)
        return {key: _unshared(answer) for key, answer in bulk.value.items()}

    def _open_session(self) -> Session:
        if self._session is None:
            raise ProviderNotReadyError(f"{self.name} has not been started")
        return self._session

    def _body(self, context: EvaluationContext) -> bytes:
        return encode({"context": dict(sorted(self._context(context).items()))})

    def _context(self, context: EvaluationContext) -> dict[str, Any]:
        """Return the fields to send. The result may be the context's own dict."""
        return context._as_mapping()


def _unshared(answer: Answer) -> Answer:
    """Copy a value that the caller could change: other callers have the same answer."""
    if isinstance(answer.value, dict | list):
        return replace(answer, value=to_plain(answer.value))
    return answer


class _Cache:
    """Recent answers, with the least recently used first."""

    def __init__(self, ttl: float, size: int) -> None:
        self._ttl = ttl
        self._size = size
        self._entries: OrderedDict[Question, tuple[float, Answer]] = OrderedDict()

    def get(self, question: Question) -> Answer | None:
        entry = self._entries.pop(question, None)
        if entry is None or entry[0] <= monotonic():
            return None
        self._entries[question] = entry
        return entry[1]

    def put(self, question: Question, answer: Answer) -> None:
        if not self._ttl or answer.error_code:
            return
        # These two keep their reasons, which say that the user was put in no arm.
        if answer.value is not None and answer.reason != Reason.DISABLED:
            answer = replace(answer, reason=Reason.CACHED)
        self._entries[question] = (monotonic() + self._ttl, answer)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)

    def clear(self) -> None:
        self._entries.clear()
