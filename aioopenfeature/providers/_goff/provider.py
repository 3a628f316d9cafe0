"""GO Feature Flag's relay proxy: its flags, evaluated there or here, and its collector."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlsplit

from msgspec.structs import asdict

from aioopenfeature._contracts.checks import check_seconds, check_switch, check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import KINDS
from aioopenfeature._contracts.provider import HeldFlags
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.events import Event, ExposureEvent, ExposureWire
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._model.text import known_text
from aioopenfeature._wire.http_headers import Headers, check_header_value
from aioopenfeature.errors import ProviderNotReadyError
from aioopenfeature.exporters._webhook import WebhookExporter, check_meta
from aioopenfeature.providers._ofrep.provider import OFREPProvider

if TYPE_CHECKING:
    from aioopenfeature.providers._polling.live_flags import LiveFlags

#: GO Feature Flag asks this of its providers.
_FAILURES_BEFORE_STALE = 3


class GoFeatureFlagProvider(OFREPProvider):
    """Evaluates and tracks through a relay proxy. Needs the extra `go-feature-flag`.

    By default the relay evaluates, and records an exposure for each request. This then sends no
    exposures, and keeps no answers.

    Args:
        endpoint: The relay's URL.
        api_key: Sent as a bearer token. It also selects the flag set.
        headers: Sent with every request; or a `def` or `async def` that returns them each time.
        timeout: Seconds allowed for an evaluation, or for fetching the flags.
        meta: The relay's `exporterMetadata`, which it writes into the exposures that it records.
        in_process: True fetches the flags, evaluates them here, and sends the relay the exposures.
        poll_interval: Seconds between checks for changed flags, with `in_process`.
        cache: With `in_process`, a file in which to keep the last good flags. A start that cannot
            get flags serves these, with the status STALE.
    """

    name = "GO Feature Flag Provider"
    #: True with `in_process`.
    answers_from_memory = False

    _EXTRA = "go-feature-flag"
    _URL_SETTING = "endpoint"

    def __init__(
        self,
        endpoint: str,
        api_key: str | None = None,
        *,
        headers: Headers | None = None,
        timeout: float = 10.0,
        meta: Mapping[str, Any] | None = None,
        in_process: bool = False,
        poll_interval: float = 120,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(endpoint, headers, timeout)
        self._enriches = bool(meta)
        self._meta = {**check_meta(meta), "provider": "python", "openfeature": True}
        url = urlsplit((known_text(endpoint) or endpoint).strip())
        url = url._replace(path=f"{url.path.rstrip('/')}/v1/data/collector")
        self._collector = _Collector(url.geturl(), headers=headers, meta=self._meta)
        if api_key is not None:
            key = check_text("api_key", check_header_value("api_key", api_key))
            conflict = "give api_key or an Authorization header, not both"
            for http in (self._http, self._collector._http):
                http.headers.reserve("Authorization", conflict, f"Bearer {key}")
        interval = check_seconds("poll_interval", poll_interval)
        self._local: LiveFlags | None = None
        if check_switch("in_process", in_process):
            self._local = self._relay_flags(interval, cache)
            self.kinds = KINDS
            self._accept = self._is_for_the_relay
            self.answers_from_memory = True
        elif cache is not None:
            raise ValueError("cache needs in_process=True, without which no flags are held here")

    def _relay_flags(self, interval: float, cache: object) -> "LiveFlags":
        with needs_extra(self._EXTRA, "GoFeatureFlagProvider(in_process=True)"):
            from aioopenfeature.providers._goff.relay_flags import Relay
            from aioopenfeature.providers._polling.cache import Cache
            from aioopenfeature.providers._polling.live_flags import LiveFlags
        relay = Relay(self._http, self._timeout)
        return LiveFlags(
            self,
            relay,
            relay.build,
            interval=interval,
            cache=None if cache is None else Cache(cache, relay.identity),
            failures_before_stale=_FAILURES_BEFORE_STALE,
        )

    @property
    def effective_delivery(self) -> Delivery:
        """The lane sets this, and the collector needs its limit on an event's size."""
        return self._collector.effective_delivery

    @effective_delivery.setter
    def effective_delivery(self, settings: Delivery) -> None:
        self._collector.effective_delivery = settings

    async def _connect(self) -> None:
        await self._collector.open()
        await (super()._connect() if self._local is None else self._local.start())

    async def run(self) -> None:
        if self._local is not None:
            await self._local.poll()

    async def shutdown(self) -> None:
        try:
            await (super().shutdown() if self._local is None else self._local.close())
        finally:
            await self._collector.close()

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        if self._local is None:
            return await super().resolve(flag_key, default_value, evaluation_context, flag_type)
        flags = self._local.current or self._not_ready()
        return flags.resolve(flag_key, default_value, evaluation_context, flag_type)

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        """Resolve every flag. The relay records no exposure for this."""
        if self._local is None:
            return await super().resolve_all(evaluation_context)
        return (self._local.current or self._not_ready()).resolve_all(evaluation_context)

    async def track_batch(self, events: Sequence[Event]) -> None:
        """Post a batch to the relay's collector."""
        await self._collector.export(events)

    def _stop_remote_exposures(self) -> None:
        self._in_bulk = True  # The relay records an exposure for any other evaluation.

    def _held_flags(self) -> HeldFlags | None:
        return self._local.held if self._local else None

    def _not_ready(self) -> NoReturn:
        raise ProviderNotReadyError(f"{self.name} has no flags from {self._http.origin} yet")

    def _is_for_the_relay(self, event: Event) -> bool:
        """Turn away the exposures of flags that other members of a MultiProvider serve."""
        if event.kind == "tracking" or event.provider_name == self.name:
            return True
        flags = self._local.current if self._local else None
        return flags is not None and event.flag_key in flags

    def _context(self, context: EvaluationContext) -> dict[str, Any]:
        fields = super()._context(context)
        if not self._enriches:
            return fields
        given = fields.get("gofeatureflag")
        siblings = given if isinstance(given, dict) else {}
        return {**fields, "gofeatureflag": {**siblings, "exporterMetadata": self._meta}}


class _InProcessExposure(ExposureEvent, frozen=True, gc=False):
    """An exposure as GO Feature Flag asks a provider to report one."""

    def _wire(self) -> ExposureWire:
        wire = super()._wire()
        wire.userKey = wire.userKey or "undefined-targetingKey"
        wire.source = "INPROCESS"
        return wire


class _Collector(WebhookExporter):
    async def _request(self, events: Sequence[Event]) -> tuple[bytes, list[tuple[str, str]]]:
        return await super()._request(
            [e if e.kind == "tracking" else _InProcessExposure(**asdict(e)) for e in events]
        )
