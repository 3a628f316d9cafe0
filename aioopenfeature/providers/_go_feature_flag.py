"""GO Feature Flag's relay proxy: OFREP for evaluations, and its collector for tracking events."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._model.events import TrackingEvent
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._support.http_headers import Headers, check_header_value
from aioopenfeature.exporters._webhook import WebhookExporter, check_meta
from aioopenfeature.providers._ofrep import OFREPProvider


class GoFeatureFlagProvider(OFREPProvider):
    """Evaluates and tracks through a relay proxy. Needs the extra `go-feature-flag`.

    The relay records an exposure for each request, so this sends none, and has no cache.

    Args:
        endpoint: The relay's URL.
        api_key: Sent as a bearer token. It also selects the flag set.
        headers: Sent with every request.
        timeout: Seconds allowed for an evaluation.
        meta: The relay's `exporterMetadata`, which it writes into the exposures that it records.
    """

    name = "GO Feature Flag Provider"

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
    ) -> None:
        super().__init__(endpoint, headers, timeout)
        self._enriches = bool(meta)
        self._meta = {**check_meta(meta), "provider": "python", "openfeature": True}
        url = urlsplit(endpoint.strip())
        url = url._replace(path=f"{url.path.rstrip('/')}/v1/data/collector")
        self._collector = WebhookExporter(url.geturl(), headers=headers, meta=self._meta)
        if api_key is not None:
            key = check_text("api_key", check_header_value("api_key", api_key))
            conflict = "give api_key or an Authorization header, not both"
            for http in (self._http, self._collector._http):
                http.headers.reserve("Authorization", conflict, f"Bearer {key}")

    @property
    def effective_delivery(self) -> Delivery:
        """The lane sets this, and the collector needs its limit on an event's size."""
        return self._collector.effective_delivery

    @effective_delivery.setter
    def effective_delivery(self, settings: Delivery) -> None:
        self._collector.effective_delivery = settings

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        await self._collector.open()
        await super().initialize(evaluation_context, domain)

    async def shutdown(self) -> None:
        try:
            await super().shutdown()
        finally:
            await self._collector.close()

    async def track_batch(self, events: Sequence[TrackingEvent]) -> None:
        await self._collector.export(events)

    def _context(self, context: EvaluationContext) -> dict[str, Any]:
        fields = super()._context(context)
        if not self._enriches:
            return fields
        given = fields.get("gofeatureflag")
        siblings = given if isinstance(given, dict) else {}
        return {**fields, "gofeatureflag": {**siblings, "exporterMetadata": self._meta}}
