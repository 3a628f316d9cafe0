"""Flags evaluated by a server, over the OpenFeature Remote Evaluation Protocol."""

from collections import OrderedDict
from time import monotonic
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from aioopenfeature._contracts.checks import check_count, check_seconds
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType, Reason
from aioopenfeature._model.snapshot import to_plain
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._support.encoding import encode
from aioopenfeature._support.http import Headers, HttpClient
from aioopenfeature.errors import FlagNotFoundError, ProviderNotReadyError
from aioopenfeature.providers._ofrep_session import Question, Session
from aioopenfeature.providers._ofrep_wire import Answer


class OFREPProvider(Provider):
    """Asks an OFREP server about each flag. Needs the extra `ofrep`. OFREP has no tracking.

    While the server is down, evaluations give their defaults at once, with the status ERROR.

    Args:
        base_url: What comes before `/ofrep/v1/...`.
        headers: Sent with every request, such as `Authorization` or `X-API-Key`.
        timeout: Seconds allowed for a request.
        cache_ttl: Seconds for which an answer serves the same flag and context. 0 is no cache.
        cache_size: The most answers that are kept. The least recently used goes first.
    """

    name = "OFREP Provider"

    _EXTRA = "ofrep"
    _URL_SETTING = "base_url"
    #: Whether to ask about every flag and pick one from the answer. Set it before the start.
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

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        if self._session is not None:
            self._session.abandon()
        self._session = Session(self, self._http, self._timeout, self._in_bulk)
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
        session = self._session
        if session is None:
            raise ProviderNotReadyError(f"{self.name} has not been started")
        if flag_key in ("", ".", ".."):  # No escaping keeps these from changing the route.
            raise FlagNotFoundError(f"OFREP cannot carry the flag key {flag_key!r}")
        context = dict(sorted(self._context(evaluation_context).items()))
        question = (quote(flag_key, safe="", errors="replace"), encode({"context": context}))
        answer = self._cache.get(question)
        if answer is None:
            answer = await session.ask(question)
            self._cache.put(question, answer)
        value = answer.value
        if value is None:
            return replace(answer, value=default_value)
        if flag_type is FlagType.INTEGER and type(value) is float and value.is_integer():
            return replace(answer, value=int(value))  # JSON has one type of number.
        if isinstance(value, dict | list):  # Other callers have the same answer.
            return replace(answer, value=to_plain(value))
        return answer

    def _context(self, context: EvaluationContext) -> dict[str, Any]:
        """Return the fields to send. The result may be the context's own dict."""
        return context._as_mapping()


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
